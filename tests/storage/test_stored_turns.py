"""Turns stay readable and reachable across unusual values, forks, deployments and upgrades."""

import json
import math
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator import load
from orchestrator.cli import main
from orchestrator.core.types.result import Result
from orchestrator.recording.file_format import RecordedCall, RecordedTurn, Recording
from orchestrator.storage.backend import FORMAT_VERSION, GRAPH_TABLES
from orchestrator.storage.database import open_database
from orchestrator.storage.sessions import Session
from tests.support.durable import list_sessions, load_flow, load_sessions, load_turns, query_database, run_in_subprocess
from tests.support.flowise import build_chat
from tests.support.server import save_flows

FORK_SCRIPT = """
import os
flow.run("Warm-up", session="parent")
ready_reader, ready_writer = os.pipe()
exit_reader, exit_writer = os.pipe()
if os.fork():
    os.read(ready_reader, 1)
else:
    os.close(exit_writer)
    flow.run("First", session="child")
    os.write(ready_writer, b"1")
    os.read(exit_reader, 1)  # Returns when the parent has exited.
    flow.run("Second", session="child")
    print("answered", flush=True)
    os._exit(0)
"""


def get_questions(flow, session="ada"):
    return [turn.question for turn in load_turns(flow, session)]


def retarget_symlink(version):
    save_flows(f"version-{version}", chat=build_chat())
    Path("current").unlink(missing_ok=True)
    Path("current").symlink_to(f"version-{version}")


def downgrade_to_format_1(flow):
    """Remove what format 2 adds, and return a location that opens a new connection to the same database."""
    indexes = ["turns_by_time", "turns_by_id", "turns_by_alias", "rated_turns", "sessions_by_time"]
    statements = [f"DROP INDEX canvas_{name}" for name in indexes]
    statements += ["DROP TABLE canvas_identities", "DROP TABLE canvas_upload_stores"]
    statements += [f"ALTER TABLE canvas_turns DROP COLUMN {name}" for name in ("failed", "details")]
    statements += [
        f"DROP TABLE canvas_{name}" for name in ("shared_values", "files", "executions", "leads", "request_counts")
    ]
    statements += [f"DROP TABLE {definition.split()[0]}" for definition in GRAPH_TABLES]
    statements += ["UPDATE canvas_format SET version = 1"]
    query_database(flow, lambda backend: [backend.execute(sql) for sql in statements], write=True)
    if "://" in flow.location:
        return f"{flow.location}?application_name=upgraded"
    with closing(sqlite3.connect(flow.location)) as connection:
        connection.execute("VACUUM INTO 'upgraded.db'")
    return "upgraded.db"


def test_session_names_and_questions_with_any_characters_read_back_equal(db, model):
    flow = load_flow(build_chat(), db)
    names = ["a\0b", "a\0c", "a\x01\x02\n", "\ufdd0escaped:a\\x00b"]
    for name in names:
        flow.run(f"\ud83d {name}", session=name)
    assert set(load_sessions(flow)) == set(names)
    assert [get_questions(flow, name) for name in names] == [[f"\ud83d {name}"] for name in names]


async def test_surrogate_in_a_name_and_special_numbers_read_back_equal(db):
    numbers = [10**30, math.inf, -math.inf, math.nan]
    session, database = Session("flow\udce9", "ada"), open_database(db)
    await database.write(session.prepare_append("Hi", Result(json=numbers), [], {"numbers": numbers}))
    [turn], state = await database.read(session.load_turns), await database.read(session.load_state)
    assert repr(turn.result.json) == repr(state["numbers"]) == repr(numbers)
    assert [info.flow for info in await database.read(list_sessions)] == [session.flow]


def test_sessions_commands_print_a_lone_surrogate(model, capfd):
    load_flow(build_chat(), "orchestrator.db").run("Half \ud83d", session="ada")
    assert main(["sessions", "export"]) == 0
    assert json.loads(capfd.readouterr().out)["turns"][0]["question"] == "Half \ud83d"
    assert main(["sessions", "show", "ada"]) == 0


def test_recorded_reply_reads_back_equal():
    reply = [10**30, math.inf, math.nan, "a\ud83d\nb", "a\0\x01\r\nb", {"\ud83d": 1e22}]
    turn = RecordedTurn(request={}, calls=[RecordedCall(kind="search", reply=reply)])
    Recording(recording=1, flow="flow.json", turns=[turn]).write_file(Path("recording.yaml"))
    assert repr(Recording.from_file(Path("recording.yaml")).turns[0].calls[0].reply) == repr(reply)


@pytest.mark.slow
def test_forked_child_keeps_turns_after_parent_exits(db, model):
    flow = load_flow(build_chat(), db)
    with run_in_subprocess(db, FORK_SCRIPT) as process:
        assert process.stdout.read() == "answered\n"
    assert get_questions(flow, "child") == ["First", "Second"]


def test_sessions_survive_a_retargeted_symlink(db, model):
    for version in (1, 2):
        retarget_symlink(version)
        flow = load("current/chat.json", db=db)
        flow.run(f"Version {version}", session="ada")
    assert get_questions(flow) == ["Version 1", "Version 2"]


def test_symlink_above_both_flow_and_database_does_not_change_the_identity():
    retarget_symlink(1)
    assert load("current/chat.json", db="current/memory.db").id == "chat.json"


def test_loading_through_a_symlink_does_not_open_the_database():
    retarget_symlink(1)
    Path("empty.db").touch()
    load("current/chat.json", db="empty.db")
    assert {path.name: path.stat().st_size for path in Path().glob("empty.db*")} == {"empty.db": 0}


def test_format_1_is_migrated_and_its_resolved_path_stays_reachable(db, model):
    retarget_symlink(1)
    original_flow = load("version-1/chat.json", db=db)
    original_flow.run("Before", session="ada")
    db = downgrade_to_format_1(original_flow)

    load("current/chat.json", db=db).run("After", session="ada")
    retarget_symlink(2)

    for path in ("current/chat.json", "version-1/chat.json"):
        flow = load(path, db=db)
        assert get_questions(flow) == ["Before", "After"]
    assert query_database(flow, lambda backend: backend.execute("SELECT version FROM canvas_format")) == [
        (FORMAT_VERSION,)
    ]
