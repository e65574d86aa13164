"""`flow.sessions`, and the commands that use it."""

import json

import pytest

from orchestrator import FlowError, ModelCall, Sessions, SessionSummary, Settings, StoredSession, StoredTurn
from orchestrator.cli import main
from orchestrator.storage.turn_queries import TurnQuery
from tests.support.durable import (
    APPROVAL,
    FLOWS,
    build_payment_rules,
    build_subflow_caller,
    load_flow,
    query_database,
)
from tests.support.flowise import SequentialBuilder, build_chat, get_request_text
from tests.support.trace import load_stored_requests


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return "sessions.db" if request.param == "sqlite" else request.getfixturevalue("postgres")


def run_questions(flow, *questions, session="ada"):
    return [flow.run(question, session=session) for question in questions]


@pytest.mark.slow
def test_sessions_are_listed_read_and_deleted(model, db):
    model.set_rules(*build_payment_rules())
    flow = load_flow(APPROVAL, db)
    flow.run("Pay Ada.", session="ada")
    flow.resume("approve", session="ada")
    paused = flow.run("Pay Bob.", session="bob")

    summaries = [(summary.id, summary.status, summary.turn_count) for summary in flow.sessions.list()]
    assert summaries == [("bob", "paused", 1), ("ada", "answered", 2)]
    assert (flow.sessions.get("bob").pending, flow.sessions.get("ada").pending) == (paused.pending, None)
    assert flow.sessions.get("bob").turns[0].id == paused.id

    flow.sessions.delete("bob")

    assert (flow.sessions.get("bob"), len(flow.sessions.list())) == (None, 1)


@pytest.mark.slow
def test_system_prompt_is_stored_once_and_deleted_with_its_session(model, db):
    flow = load_flow(build_chat(), db)
    for _ in range(3):
        flow.run("Hi.", session="ada", overrides={"systemMessagePrompt": "Be brief. " * 50})

    def list_owners(backend):
        return backend.execute("SELECT session FROM canvas_shared_values")

    assert query_database(flow, list_owners) == [("ada",)]
    flow.sessions.delete("ada")
    assert query_database(flow, list_owners) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["chat", "subflow"])
def test_fork_continues_from_its_turn_and_outlives_the_original(model, db, kind):
    load_flow(build_chat(), db, file="inner.json")
    export = build_chat() if kind == "chat" else build_subflow_caller("inner")
    flow = load_flow(export, db, settings=Settings(subflows={"inner": "inner.json"}))
    _, second, _ = run_questions(flow, "One.", "Two.", "Three.")

    fork = flow.sessions.fork("ada", to="bob", turn=second.id)

    assert [(turn.question, turn.result.session) for turn in fork.turns] == [("One.", "bob"), ("Two.", "bob")]
    assert load_stored_requests(flow, "bob") == model.requests[:2]
    flow.sessions.delete("ada")
    flow.run("Four.", session="bob")
    assert [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "user"] == ["One.", "Two.", "Four."]
    flow.sessions.delete("bob")
    assert query_database(flow, lambda backend: backend.execute("SELECT flow FROM canvas_sessions")) == []


@pytest.mark.slow
def test_fork_and_rerun_start_from_the_state_of_their_turn(model, db):
    rows = [
        {"key": "log", "type": "Append", "defaultValue": ""},
        {"key": "last", "type": "Replace", "defaultValue": ""},
    ]
    builder = SequentialBuilder(state={"stateMemoryUI": rows})
    updates = [{"key": key, "value": "$flow.input"} for key in ("log", "last")]
    flow = load_flow(builder.add_end(builder.add_llm("Writer", updateStateMemoryUI=updates)), db)
    results = run_questions(flow, "One.", "Two.", "Three.")

    assert flow.sessions.get("ada").state == {"log": ["One.", "Two.", "Three."], "last": "Three."}
    assert flow.sessions.fork("ada", turn=results[0].id).state == {"log": ["One."], "last": "One."}
    assert flow.rerun(session="ada", step=results[1].steps[-1].id).state == results[1].state


async def test_deleting_a_turn_removes_its_text_from_later_calls(model):
    flow = load_flow(build_chat(), "sessions.db")
    for question in ("One.", "Two.", "Three."):
        await flow.arun(question, session="ada")
    entry = (await flow.get_database().read(TurnQuery([flow.id]).find_turns))[1]

    await flow.delete_sessions({entry.session: [entry]})

    [call] = (await flow.sessions.aget("ada")).turns[-1].result.steps[-1].model_calls
    assert [message["content"] for message in call.messages if message["role"] == "user"] == ["One.", "Three."]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [({"session": "nobody"}, "nobody"), ({"turn": "no-such-turn"}, "no-such-turn"), ({"to": "taken"}, "taken")],
)
def test_bad_fork_is_named_and_changes_nothing(model, arguments, name):
    flow = load_flow(build_chat(), "sessions.db")
    flow.run("Hi.", session="ada")
    flow.run("Mine.", session="taken")
    sessions = flow.sessions.list()

    with pytest.raises(FlowError, match=name):
        flow.sessions.fork(**{"session": "ada", "to": "bob"} | arguments)

    assert flow.sessions.list() == sessions


def test_deleting_an_unknown_session_names_it():
    with pytest.raises(FlowError, match="nobody"):
        load_flow(build_chat(), "sessions.db").sessions.delete("nobody")


@pytest.mark.slow
def test_commands_fork_and_rerun(model, capsys):
    flow = load_flow(build_chat(), "orchestrator.db")
    first, second = run_questions(flow, "One.", "Two.")
    step = second.steps[-1]

    assert main(["sessions", "show", "ada", "--steps"]) == 0
    assert step.id in capsys.readouterr().out
    assert main(["sessions", "fork", "ada", "--to", "bob", "--turn", first.id]) == 0
    assert main(["sessions", "fork", "ada", "--to", "bob"]) == 2
    overrides = json.dumps({"systemMessagePrompt": "Be brief."})
    assert main(["rerun", "flow.json", "-s", "ada", "--step", step.id, "--to", "eve", "--overrides", overrides]) == 0
    assert "Be brief." in get_request_text(model.requests[-1])
    assert main(["rerun", "flow.json", "-s", "ada", "--step", step.id, "--overrides", "[]"]) == 2
    assert {summary.id: summary.turn_count for summary in flow.sessions.list()} == {"ada": 2, "bob": 1, "eve": 2}


def test_classes_of_the_session_api_are_exported(model):
    model.set_rules(*build_payment_rules())
    flow = load_flow(FLOWS["chain"], "sessions.db")
    call = flow.run("Pay Ada.", session="ada").steps[0].model_calls[0]
    session = flow.sessions.get("ada")

    types = list(map(type, [call, flow.sessions, flow.sessions.list()[0], session, session.turns[0]]))
    assert types == [ModelCall, Sessions, SessionSummary, StoredSession, StoredTurn]
