"""A database failure raises an error with the cause, and loses no stored data."""

import asyncio
import secrets
import sqlite3
import traceback
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from orchestrator import FlowError, RunError, StorageError
from tests.support.durable import (
    FLOWS,
    build_payment_rules,
    load_flow,
    load_sessions,
    load_turns,
    query_database,
    read_payments,
    run_in_subprocess,
)
from tests.support.flowise import build_chat
from tests.support.server import wait_until


@pytest.fixture(autouse=True)
def _shorten_busy_timeout(monkeypatch):
    monkeypatch.setattr("orchestrator.storage.sqlite._BUSY_TIMEOUT_SECONDS", 0.05)


def store_first_turn(db):
    """Store a turn through another location, so that the test opens a new connection to `db`."""
    if "://" in db:
        load_flow(build_chat(), f"{db}?application_name=first").run("First", session="s")
    else:
        load_flow(build_chat(), "first.db").run("First", session="s")
        with open_connection("first.db") as first, open_connection(db) as copy:
            first.backup(copy)


def load_questions(flow):
    return [turn.question for turn in load_turns(flow, "s")]


def execute_sql(flow, *statements):
    """Execute `statements` on the connection of `flow`."""
    query_database(flow, lambda backend: [backend.execute(sql) for sql in statements], write="SET" not in statements[0])


@contextmanager
def open_connection(db):
    if "://" in db:
        import psycopg

        connection = psycopg.connect(db, autocommit=True)
    else:
        connection = sqlite3.connect(db, isolation_level=None)
    with closing(connection):
        yield connection


def test_locked_database_raises_storage_error(db, model):
    flow, is_sqlite = load_flow(build_chat(), db), "://" not in db
    flow.run("First", session="s")
    if not is_sqlite:
        execute_sql(flow, "SET lock_timeout = 50")
    with open_connection(db) as other:
        other.execute("BEGIN IMMEDIATE" if is_sqlite else "BEGIN; LOCK canvas_sessions IN EXCLUSIVE MODE")
        with pytest.raises(StorageError, match="keeps it locked"):
            flow.run("Second", session="s")
    flow.run("Third", session="s")
    assert load_questions(flow) == ["First", "Third"]


def test_full_disk_raises_storage_error_with_the_result(db, model):
    flow = load_flow(build_chat(), db)
    flow.run("First", session="s")
    fill, free = ["PRAGMA max_page_count = 1"], ["PRAGMA max_page_count = 100000"]
    if "://" in db:
        fill = [
            "CREATE FUNCTION raise_disk_full() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'",
            "CREATE TRIGGER raise_disk_full BEFORE INSERT ON canvas_turns EXECUTE FUNCTION raise_disk_full()",
        ]
        free = ["DROP FUNCTION raise_disk_full CASCADE"]
    execute_sql(flow, *fill)
    with pytest.raises(StorageError, match="Free some disk space") as raised:
        flow.run(secrets.token_hex(50_000), session="s")  # Compression cannot make it fit.
    assert raised.value.result.text == "A scripted answer."
    execute_sql(flow, *free)
    flow.run("Third", session="s")
    assert load_questions(flow) == ["First", "Third"]


@pytest.mark.slow
def test_file_size_limit_raises_storage_error(model):
    store_first_turn("memory.db")
    code = """if True:
        import os, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            flow.run(os.urandom(250_000).hex(), session="s")  # Repetitive text would be compressed.
        except o.StorageError as error:
            print(error)"""
    with run_in_subprocess("memory.db", code) as process:
        assert "free space" in process.stdout.read()
    assert load_questions(load_flow(build_chat(), "memory.db")) == ["First"]


def test_read_only_database_raises_storage_error(db, model):
    store_first_turn(db)
    if "://" in db:
        db += "?options=-c%20default_transaction_read_only%3Don"
    else:
        with Path(db).open("r+b") as file:  # Root ignores permissions. This byte has SQLite open the file read-only.
            file.seek(18)
            file.write(b"\x03")
    flow = load_flow(build_chat(), db)
    with pytest.raises(StorageError, match="writable"):
        flow.run("Second", session="s")
    assert load_questions(flow) == ["First"]


def test_newer_format_is_refused_and_left_unchanged(db, model):
    store_first_turn(db)
    with open_connection(db) as other:
        other.execute("UPDATE canvas_format SET version = 99")
        with pytest.raises(StorageError, match=r"format 99.*Upgrade"):
            load_flow(build_chat(), db).run("Second", session="s")
        assert other.execute("SELECT version, turns FROM canvas_format, canvas_sessions").fetchall() == [(99, 1)]


@pytest.mark.parametrize(("intact_size", "expected_fix"), [(0, "Name another file"), (4096, "backup")])
def test_damaged_file_is_refused_and_left_unchanged(model, intact_size, expected_fix):
    store_first_turn("memory.db")
    original = Path("memory.db").read_bytes()
    Path("memory.db").write_bytes(damaged := original[:intact_size].ljust(len(original), b"\xa5"))
    with pytest.raises(StorageError, match=expected_fix):
        load_flow(build_chat(), "memory.db").run("Second", session="s")
    assert (Path("memory.db").read_bytes(), len(model.requests)) == (damaged, 1)


async def test_damaged_record_fails_only_its_session(db, model):
    flow = load_flow(build_chat(), db)
    await flow.arun("First", session="s")
    await flow.get_database().write(lambda backend: backend.execute("UPDATE canvas_turns SET messages = ?", [b"[{"]))
    before, damaged, after = await asyncio.gather(
        *(flow.arun("Hi", session=name) for name in "rst"), return_exceptions=True
    )
    assert (before.text, damaged.problems[0].code, after.text) == (
        "A scripted answer.",
        "damaged",
        "A scripted answer.",
    )


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tester:s3cret@{host}/postgres",
        "postgresql://tester@{host}/postgres?password=s3cret",
        "postgresql://tester:p@s3cret@{host}/postgres",
        "postgresql://tester:s3cret/p@{host}/postgres",
        "postgresql://tester:s3cret%zz@{host}/postgres",
        "postgresql://tester:s3cret?p@{host}/postgres",
        "postgresql://tester:s3cret@{host}/postgres?nonsense",
        "mysql://tester:s3cret@{host}/postgres",
    ],
)
@pytest.mark.slow
def test_errors_do_not_contain_the_database_password(postgres_server, model, url):
    with pytest.raises((FlowError, StorageError)) as raised:
        load_flow(build_chat(), url.format(host=f"127.0.0.1:{postgres_server.port}")).run("Hi", session="s")
    assert "s3cret" not in "".join(traceback.format_exception(raised.value.with_traceback(None)))


@pytest.mark.slow
async def test_run_survives_a_postgres_restart(postgres, postgres_server, model):
    model.set_rules(*build_payment_rules({"last": "Receipt for", "text": "Paid in full.", "delay": 0.3}))
    flow = load_flow(FLOWS["team"], postgres)
    task = asyncio.create_task(flow.arun("Pay Ada", session="s"))
    await asyncio.to_thread(wait_until, lambda: len(model.requests) >= 3)
    await asyncio.to_thread(postgres_server.restart)
    assert ((await task).text, read_payments(), load_questions(flow)) == ("Paid in full.", ["ada"], ["Pay Ada"])


@pytest.mark.slow
async def test_turn_that_lost_its_lock_cannot_overwrite_the_next_turn(postgres, postgres_server, model):
    model.set_rules({"last": "Slow", "text": "Late.", "delay": 3})
    slow, other = load_flow(build_chat(), postgres), load_flow(build_chat(), f"{postgres}?application_name=other")
    task = asyncio.create_task(slow.arun("Slow", session="s"))
    await asyncio.to_thread(wait_until, lambda: model.requests and "s" in load_sessions(slow))
    with open_connection(postgres) as admin:
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        admin.execute(f"SELECT pg_terminate_backend(pid) FROM {others}")
    await other.arun("Quick", session="s")
    with pytest.raises(RunError, match="took over"):
        await task
    assert load_questions(other) == ["Quick"]


@pytest.mark.slow
def test_sqlite_imports_no_cluster_dependency(model):
    load_flow(build_chat(), "memory.db")
    code = "flow.run('Hi', session='s'); print({'dbos', 'psycopg', 'orchestrator.server.cluster'} & set(sys.modules))"
    with run_in_subprocess("memory.db", code) as process:
        assert process.stdout.read() == "set()\n"
