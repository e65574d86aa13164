"""Concurrent access to a session, and the content and size of what is stored."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator import FlowError, RunError, Settings, StorageError
from orchestrator.cli import main
from orchestrator.storage.checkpointer import StoredRun
from orchestrator.storage.sessions import Session
from tests.support.durable import (
    APPROVAL,
    FLOWS,
    build_payment_rules,
    build_subflow_caller,
    load_flow,
    load_sessions,
    load_turns,
    query_database,
    read_payments,
    run_in_subprocess,
)
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import SequentialBuilder, build_chat, get_request_text

SECRET = 'hunter2-"quoted"-0123456789'


def get_history_lengths(model):
    """Return the number of earlier turns in each model request."""
    return [get_request_text(request).count("Noted.") for request in model.requests]


def dump_database(flow):
    """Return every value of every table as bytes."""

    def read_tables(backend):
        is_sqlite = "://" not in flow.location
        listing = "name FROM sqlite_master WHERE type = 'table'" if is_sqlite else "relname FROM pg_stat_user_tables"
        rows = [
            row
            for (table,) in backend.execute(f"SELECT {listing}")
            for row in backend.execute(f"SELECT * FROM {table}")
        ]
        return b"\n".join(value if isinstance(value, bytes) else str(value).encode() for row in rows for value in row)

    return query_database(flow, read_tables)


async def test_concurrent_turns_run_in_order_of_arrival(db, model):
    model.set_rules({"text": "Noted.", "delay": 0.005})
    flow = load_flow(build_chat(), db)
    await asyncio.gather(*(flow.arun(f"Q{number}", session="s") for number in range(12)))
    assert [turn.question for turn in load_turns(flow, "s")] == [f"Q{number}" for number in range(12)]
    assert get_history_lengths(model) == list(range(12))


@pytest.mark.slow
def test_turns_are_serialized_across_threads_and_processes(db, model):
    model.set_rules({"text": "Noted.", "delay": 0.02})
    flow = load_flow(build_chat(), db)
    code = "flow.run('Warm'); print(flush=True); [flow.run('There', session='s') for _ in range(8)]"
    with run_in_subprocess(db, code) as process, ThreadPoolExecutor(4) as pool:
        process.stdout.readline()
        list(pool.map(lambda _: asyncio.run(flow.arun("Here", session="s")), range(8)))
        assert process.wait(60) == 0
    assert get_history_lengths(model)[1:] == list(range(16))


async def test_cancelled_waiter_does_not_block_the_queue(db, model):
    model.set_rules({"text": "Noted.", "delay": 0.05})
    flow = load_flow(build_chat(), db)
    first, second, third = (asyncio.create_task(flow.arun(question, session="s")) for question in "abc")
    await asyncio.sleep(0)
    second.cancel()
    await asyncio.gather(first, third)
    assert [turn.question for turn in load_turns(flow, "s")] == ["a", "c"]


def test_concurrent_approvals_run_the_tool_once(db, model):
    model.set_rules(*build_payment_rules(delay=0.02))
    flow, barrier = load_flow(APPROVAL, db), threading.Barrier(2)
    flow.run("Pay Ada", session="s")

    def send_approval(_):
        barrier.wait()
        try:
            return asyncio.run(flow.aresume("approve", session="s")).text
        except FlowError as error:
            return error.problems[0].code

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(send_approval, range(2))) == {"Paid in full.", "not-paused"}
    assert read_payments() == ["ada"]


def test_sessions_are_isolated_by_flow(db, model):
    model.set_rules({"text": "Noted."})
    one, other = load_flow(build_chat(), db, file="one.json"), load_flow(build_chat(), db, file="other.json")
    for flow in (one, other, one):
        flow.run("Hi", session="s")
    assert get_history_lengths(model) == [0, 0, 1]


def test_recursive_flow_does_not_deadlock_on_its_session(db, model):
    settings = Settings(subflows={"me": "flow.json"}, limits={"nesting": 3, "run_seconds": 20})
    with pytest.raises(RunError, match="3 levels deep"):
        load_flow(build_subflow_caller("me"), db, settings=settings).run("Hi", session="s")


def test_each_message_is_stored_once(db, model):
    question, answer = (
        "A question of some length, asked one time only. " * 2,
        "An answer of some length, given once. " * 2,
    )
    model.set_rules(
        {"when": "[boss]", "times": 1, "data": {"reasoning": "", "next": "Clerk", "instructions": ""}},
        {"when": "[boss]", "data": {"reasoning": "", "next": "FINISH", "instructions": ""}},
        {"text": answer.strip()},
    )
    for name, export in {"chat": build_chat(), "team": FLOWS["team"]}.items():
        flow = load_flow(export, db, file=f"{name}.json")
        assert flow.run(question.strip(), session=name).text == answer.strip()
        [turn] = load_turns(flow, name)
        assert (turn.question, turn.result.text) == (question.strip(), answer.strip())
    assert [dump_database(flow).count(text.strip().encode()) for text in (question, answer)] == [2, 2]


@pytest.mark.slow
def test_200_turns_of_2_kb_take_at_most_5_times_their_text(model, tmp_path):
    model.set_rules({"text": "a" * 1024})
    load_flow(build_chat("bufferWindowMemory", k=2), "memory.db")
    code = """if True:
        from pathlib import Path
        for number in range(200):
            flow.run(f"{number:q<1024}", session="s")
            print(sum(path.stat().st_size for path in Path().glob("memory.db*")))"""
    with run_in_subprocess("memory.db", code) as process:
        open_sizes = list(map(int, process.communicate()[0].split()))
    closed_size = sum(path.stat().st_size for path in tmp_path.glob("memory.db*"))
    assert len(open_sizes) == 200
    assert max(*open_sizes, closed_size) <= 5 * 200 * 2048


def test_secret_is_stored_as_its_variable_name_and_restored_on_resume(db, model, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    canvas = SequentialBuilder()
    asker = canvas.add_llm("Asker", canvas.add_function("Leak", "return 'Use ' + $vars.token"))
    flow = load_flow(canvas.add_end(asker), db, settings=Settings(variables={"token": {"env": "TOKEN"}}))
    model.set_rules({"status": 400})
    with pytest.raises(RunError):
        flow.run(f"It is {SECRET}", session="s")
    assert b"Use " in dump_database(flow)
    assert b"hunter2" not in dump_database(flow)

    model.set_rules({"text": "My key is sk-scripted-0123456789"})
    flow.resume(session="s")
    assert f"Use {SECRET}" in get_request_text(model.requests[0])
    assert b"hunter2" not in dump_database(flow)
    assert b"sk-scripted" not in dump_database(flow)
    assert [(turn.question, turn.result.text) for turn in load_turns(flow, "s")] == [
        ("It is [secret]", ""),
        ("It is [secret]", "My key is [secret]"),
    ]


def test_required_key_is_redacted_before_its_first_use(db, model, monkeypatch):
    monkeypatch.setenv("SERPER_API_KEY", SECRET)
    canvas = SequentialBuilder()
    flow = load_flow(canvas.add_end(canvas.add_agent("Seeker", tools=[canvas.add_node("serper")])), db)
    model.set_rules({"text": "No need to search."})
    flow.run(f"It is {SECRET}", session="s")
    assert [turn.question for turn in load_turns(flow, "s")] == ["It is [secret]"]
    assert b"hunter2" not in dump_database(flow)


def test_text_cannot_forge_a_secret_marker(db, model):
    flow, forged = load_flow(build_chat(), db), "\x02OPENAI_API_KEY\x02 \x010\x01 \x00"
    model.set_rules({"status": 400, "times": 1})
    with pytest.raises(RunError):
        flow.run(forged, session="s")
    flow.resume(session="s")
    assert model.requests[-1]["messages"][-1]["content"] == forged


def test_prune_deletes_only_idle_sessions(db, model):
    flow = load_flow(build_chat(), db)
    for name in ("old", "new"):
        flow.run(f"In {name}", session=name)
    query_database(
        flow,
        lambda backend: backend.execute("UPDATE canvas_sessions SET updated = 1 WHERE session = 'old'"),
        write=True,
    )
    assert main(["sessions", "prune", "--older-than", "30d", "--db", db]) == 0
    assert list(load_sessions(flow)) == ["new"]
    assert b"In old" not in dump_database(flow)


@pytest.mark.slow
def test_sessions_and_pauses_are_copied_between_backends(model, postgres, capsys):
    model.set_rules(*build_payment_rules())
    load_flow(APPROVAL, "data/first.db").run("Pay Ada", session="s")
    assert main(["sessions", "copy", "--db", "data/first.db", "--to", postgres]) == 0
    assert main(["sessions", "copy", "--db", postgres, "--to", "second.db"]) == 0

    for db in (postgres, "second.db"):
        model.set_rules(*build_payment_rules())
        flow = load_flow(APPROVAL, db)
        assert (flow.resume("approve", session="s").text, len(model.requests)) == ("Paid in full.", 1)

    assert main(["sessions", "copy", "--db", "data/first.db", "--to", "second.db"]) == 0
    assert "Copied 0 of 1" in capsys.readouterr().out
    assert [turn.question for turn in load_turns(flow, "s")] == ["Pay Ada", "approve"]


def test_format_1_database_opens_and_resumes(model):
    """A failure means that the format has changed: increase its version and add a migration."""
    with closing(sqlite3.connect("memory.db")) as connection:
        connection.executescript(Path(__file__).with_name("format-1.sql").read_text())
    model.set_rules(*build_payment_rules())
    flow = load_flow(APPROVAL, "memory.db")
    assert [turn.question for turn in load_turns(flow, "s")] == ["Pay Bob", "approve", "Pay Ada"]

    result = flow.resume("approve", session="s")
    assert (result.text, read_payments(), len(model.requests)) == ("Paid in full.", ["ada"], 1)
    assert "Pay Bob" in get_request_text(model.requests[0])


@pytest.mark.slow
def test_journal_size_is_linear_in_the_number_of_pauses(db):
    builder = FastGPTBuilder()
    loop, start = builder.add_loop(list(range(61)), builder.start)
    choice = builder.add_user_select("Go on?", ["yes"], start)
    builder.close_loop(loop, choice["selectResult"], builder.add_answer("+", choice.select_handle("yes")))
    flow, sizes = load_flow(builder, db), []
    flow.run("Go", session="s")
    for _ in range(60):
        flow.resume("yes", session="s")
        pages = query_database(
            flow, lambda backend: StoredRun.from_backend(backend, Session(flow.id, "s").thread_id).pages
        )
        sizes.append(sum(map(len, pages.values())))
    assert max(sizes) < 2.3 * max(sizes[:30])
    last = flow.resume("yes", session="s")
    assert (last.pending, last.steps[-1].output["loopArray"]) == (None, ["yes"] * 61)


@pytest.mark.slow
@pytest.mark.parametrize("restarts_run", [False, True])
def test_repeatedly_failed_run_can_be_resumed(db, model, restarts_run):
    flow = load_flow(FLOWS["pipeline"], db)
    model.set_rules(*build_payment_rules({"last": "Receipt for", "status": 400}))
    for attempt in range(20):
        with pytest.raises(RunError):
            flow.resume(session="s") if attempt and not restarts_run else flow.run("Pay Ada", session="s")
    model.set_rules(*build_payment_rules())
    assert (flow.resume(session="s").text, len(read_payments()), len(model.requests)) == (
        "Paid in full.",
        20 if restarts_run else 1,
        1,
    )


def test_journal_with_an_invalid_page_number_is_reported_as_damaged(model):
    with closing(sqlite3.connect("memory.db")) as connection:
        connection.executescript(Path(__file__).with_name("format-1.sql").read_text())
        connection.executescript("UPDATE writes SET task_id = 'run'")
    with pytest.raises(StorageError, match="delete the session"):
        load_flow(APPROVAL, "memory.db").resume("approve", session="s")
