"""The migration from storage format 1 is atomic, and keeps a paused run's journal."""

import signal
import subprocess
import sys

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from orchestrator.storage import backend as backend_module
from orchestrator.storage.checkpointer import StoredRun
from orchestrator.storage.database import open_database
from orchestrator.storage.sessions import Session

THREAD_ID = Session("flow", "ada").thread_id
PAGES = {1: b'{"run":1}', 2: b'{"progress":2}'}
KILL_DURING_MIGRATION = """
import os, sys
from orchestrator.storage import backend
from orchestrator.storage.database import open_database

class FatalStatement:
    def format(self, **names):
        os.kill(os.getpid(), 9)

format_1, format_2 = backend._MIGRATIONS
index = next(index for index, statement in enumerate(format_2) if statement.startswith("DELETE FROM checkpoints"))
backend._MIGRATIONS = format_1, (*format_2[:index], FatalStatement())
open_database(sys.argv[1]).write_blocking(lambda _: None)
"""


def write_format_1_journal(backend):
    config = {"configurable": {"thread_id": THREAD_ID, "checkpoint_ns": "journal"}}
    config = backend.saver.put(config, {**empty_checkpoint(), "id": "journal"}, {}, {})
    for number, page in PAGES.items():
        backend.saver.put_writes(config, [("journal", page)], str(number))
    backend.execute("UPDATE canvas_format SET version = 1")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_migration_survives_sigkill_after_the_old_pages_are_deleted(db, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(backend_module, "_MIGRATIONS", backend_module._MIGRATIONS[:1])
        open_database(db).write_blocking(write_format_1_journal)

    assert subprocess.run([sys.executable, "-c", KILL_DURING_MIGRATION, db], check=False).returncode == -signal.SIGKILL

    database = open_database(db)
    assert database.write_blocking(lambda backend: StoredRun.from_backend(backend, THREAD_ID)).pages == PAGES
    assert database.write_blocking(lambda backend: list(backend.saver.list(None))) == []
