"""What the first release stored opens whole, and its pauses and unfinished runs continue.

The tests use only the public API. The files in `format-1` were written by that release: do not edit them.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator import FlowError
from orchestrator.cli import main
from orchestrator.recording import replay
from tests.release.scenarios import (
    ANSWER,
    FIXTURE_DIRECTORY,
    GREETING,
    KINDS,
    QUESTION,
    SETTINGS,
    get_used_rules,
    load_flow,
    read_tool_calls,
    set_script,
)

SESSIONS = json.loads((FIXTURE_DIRECTORY / "sessions.json").read_text())
RECORDINGS = sorted(path.name for path in (FIXTURE_DIRECTORY / "recordings").iterdir())
REJECTABLE = [name for name, entry in SESSIONS.items() if entry["pause"] and entry["pause"]["answer"] == "approve"]


def select_sessions(*states):
    return [name for name, entry in SESSIONS.items() if entry["state"] in states]


@pytest.fixture(scope="module")
def postgres_urls():
    """Return the database URL cache, by test function. A function's cases use distinct sessions, so they share one."""
    return {}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request, model, capsys, postgres_urls):
    """Return the stored database in the working directory, or the URL of its copy in PostgreSQL."""
    shutil.copytree(FIXTURE_DIRECTORY / "flows", "flows")
    with closing(sqlite3.connect("sessions.db")) as connection:
        connection.executescript((FIXTURE_DIRECTORY / "database.sql").read_text())
    set_script(model)
    if request.param == "sqlite":
        return "sessions.db"
    if request.function not in postgres_urls:
        url = postgres_urls[request.function] = request.getfixturevalue("postgres")
        assert main(["sessions", "copy", "--db", "sessions.db", "--to", url]) == 0
        capsys.readouterr()
    return postgres_urls[request.function]


@pytest.fixture
def run_command(db, capsys):
    def run(*arguments):
        status, output = main(["sessions", *arguments, "--db", db]), capsys.readouterr()
        assert status == 0, output.err
        return output.out

    return run


def select_expected_keys(actual, expected):
    """Return `actual` without the keys that `expected` lacks, because a later release may add fields."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_expected_keys(value, expected[key]) for key, value in actual.items() if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_expected_keys, actual, expected, strict=True))
    return actual


def index_exports(text):
    return {(entry["flow"], entry["session"]): entry for entry in map(json.loads, text.splitlines())}


def assert_completed_without_repeats(session, result, model):
    entry = SESSIONS[session]
    assert (result.text, result.pending) == (ANSWER, None)
    assert entry["finished_tool_calls"] + read_tool_calls() == ["get_balance:ada", "pay:ada"]
    assert not set(entry["finished_model_calls"]) & set(get_used_rules(model))


@pytest.mark.slow
def test_every_session_is_listed_and_reads_as_the_release_read_it(run_command):
    expected = index_exports((FIXTURE_DIRECTORY / "export.jsonl").read_text())

    listed = json.loads(run_command("list", "--json"))
    exported = index_exports(run_command("export"))

    assert {(entry["flow"], entry["session"]) for entry in listed} == expected.keys()
    for key, entry in expected.items():
        for turn in entry["turns"][: -1 if entry["paused"] else None]:
            del turn["pauses"]  # The release also listed the pauses that were closed.
        assert select_expected_keys(exported[key], entry) == entry
    for session in select_sessions("finished", "paused"):
        assert QUESTION in run_command("show", session, "--reasoning")


@pytest.mark.parametrize("session", select_sessions("finished"))
def test_a_finished_session_continues_with_its_history(db, model, session):
    model.set_rules({"when": "[boss]", "data": {"reasoning": "Done.", "next": "FINISH", "instructions": "Bye."}})

    load_flow(SESSIONS[session]["flow"], db).run("Thank you", session=session)

    first_request = json.dumps(model.requests[0])
    assert [text for text in (GREETING, QUESTION, ANSWER, "Thank you") if text not in first_request] == []


def test_stored_turns_have_no_model_calls_and_can_be_forked_but_not_rerun(db):
    flow = load_flow("team", db)
    turns = flow.sessions.get("team-finished").turns
    step = turns[-1].result.steps[-1]

    fork = flow.sessions.fork("team-finished", to="copy", turn=turns[0].id)

    assert (step.model_calls, [turn.question for turn in fork.turns]) == ([], [GREETING])
    with pytest.raises(FlowError, match="no complete trace"):
        flow.rerun(session="team-finished", step=step.id)


@pytest.mark.slow
@pytest.mark.parametrize("session", select_sessions("paused", "stepping"))
def test_an_open_pause_continues_when_answered(db, model, session):
    flow, pause = load_flow(SESSIONS[session]["flow"], db), SESSIONS[session]["pause"]

    result = flow.resume(pause["answer"], session=session, to=pause["id"])

    assert_completed_without_repeats(session, result, model)
    with pytest.raises(FlowError):
        flow.resume(pause["answer"], session=session, to=pause["id"])


@pytest.mark.slow
@pytest.mark.parametrize("session", REJECTABLE)
def test_a_rejected_pause_runs_no_tool(db, model, session):
    entry = SESSIONS[session]
    model.set_rules({"text": "Not paid."})

    result = load_flow(entry["flow"], db).resume("reject", session=session, to=entry["pause"]["id"])

    assert (result.pending, read_tool_calls()) == (None, [])
    # A sequential flow starts again with the rejection in its history. No flow repeats a request from before the tools.
    assert all("tool" in {message["role"] for message in request["messages"]} for request in model.requests)


@pytest.mark.slow
@pytest.mark.parametrize("session", select_sessions("failed", "answered_then_failed"))
def test_an_unfinished_run_continues(db, model, run_command, session):
    result = load_flow(SESSIONS[session]["flow"], db).resume(session=session)

    assert_completed_without_repeats(session, result, model)
    listed = json.loads(run_command("list", "--json"))
    assert {entry["unfinished"] for entry in listed if entry["session"] == session} == {False}


@pytest.mark.parametrize("session", [f"{kind}-failed" for kind in KINDS])
def test_a_new_question_abandons_an_unfinished_run(db, model, session):
    load_flow(SESSIONS[session]["flow"], db).run("Never mind", session=session)

    assert (QUESTION in json.dumps(model.requests), read_tool_calls()) == (False, [])
    assert GREETING in json.dumps(model.requests[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_replays(name):
    shutil.copytree(FIXTURE_DIRECTORY, ".", dirs_exist_ok=True)

    results = replay(Path("recordings", name), settings=SETTINGS)

    assert (results[-1].text, read_tool_calls()) == (ANSWER, [])
