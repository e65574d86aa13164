import asyncio
import json
import time
from pathlib import Path

import pytest

from orchestrator import load
from orchestrator.core.types.request import Request


@pytest.fixture
def stored_sessions(cli, model):
    model.set_rules({"last": "Fail", "status": 400}, {"text": "Noted."})
    for session, question in [("ada", "One"), ("ada", "Two"), ("bob", "Three"), ("cut", "Fail")]:
        cli("run", "chat.json", question, "--session", session)


def list_session_names(cli):
    return sorted(entry["session"] for entry in cli("sessions", "list", "--json").json)


def test_listing_does_not_create_database(cli):
    assert (cli("sessions").status, list(Path().glob("*.db*"))) == (0, [])
    assert cli("sessions", "--db", "absent.db").status == 2


@pytest.mark.slow
def test_sessions_are_listed_newest_first(cli, stored_sessions):
    rows = [line.split() for line in cli("sessions").stdout.splitlines()[1:]]
    assert [(row[0], row[1], row[2], row[-1]) for row in rows] == [
        ("cut", "chat.json", "1", "unfinished"),
        ("bob", "chat.json", "1", "answered"),
        ("ada", "chat.json", "2", "answered"),
    ]


@pytest.mark.slow
def test_show_and_export_include_every_turn(cli, stored_sessions):
    assert cli("sessions", "show", "ada").stdout.count("Noted.") == 2
    assert "● Chat" in cli("sessions", "show", "ada", "--reasoning").stdout
    exported = cli("sessions", "export", "ada").json
    assert [(turn["question"], turn["answer"]) for turn in exported["turns"]] == [("One", "Noted."), ("Two", "Noted.")]
    assert [json.loads(line)["session"] for line in cli("sessions", "export").stdout.splitlines()] == [
        "cut",
        "bob",
        "ada",
    ]


@pytest.mark.slow
def test_delete_removes_nothing_if_a_session_is_unknown(cli, stored_sessions):
    assert (cli("sessions", "delete", "ada", "eve").status, list_session_names(cli)) == (2, ["ada", "bob", "cut"])
    assert (cli("sessions", "delete", "ada", "cut").stdout, list_session_names(cli)) == (
        "Deleted 2 sessions.\n",
        ["bob"],
    )


@pytest.mark.slow
def test_ambiguous_session_name_requires_flow_option(cli, stored_sessions):
    cli("run", "chat.json", "Hi", "--session", "ada", "--id", "other")
    assert "--flow" in cli("sessions", "delete", "ada").stderr
    cli("sessions", "--flow", str(Path("chat.json").resolve()), "delete", "ada")
    assert cli("sessions", "export", "ada").json["flow"] == "other"


@pytest.mark.slow
def test_prune_deletes_only_sessions_older_than_cutoff(cli, stored_sessions, monkeypatch):
    later = time.time() + 2 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    cli("run", "chat.json", "Back", "--session", "bob")
    assert cli("sessions", "prune", "--older-than", "30").status == 2
    assert cli("sessions", "prune", "--older-than", "3d").stdout == "Deleted 0 sessions.\n"
    cli("sessions", "prune", "--older-than", "36h")
    assert list_session_names(cli) == ["bob"]


@pytest.mark.slow
def test_flow_filter_includes_sessions_of_api_keys(cli, stored_sessions):
    flow = load("chat.json")
    for session in ("ada", "eve"):
        asyncio.run(flow.execute_request(Request(question="Hi", session=session, owner="shop")))
    cli("run", "chat.json", "Hi", "--session", "else", "--id", "chat.json.old")

    def list_flow_sessions(flow):
        return sorted(entry["session"] for entry in cli("sessions", "--flow", flow, "--json").json)

    assert (list_flow_sessions("chat.json"), list_flow_sessions("chat.json@shop")) == (
        ["ada", "ada", "bob", "cut", "eve"],
        ["ada", "eve"],
    )
    assert cli("sessions", "delete", "ada", "eve", "--flow", "chat.json").status == 0
    assert list_flow_sessions("chat.json@shop") == ["ada"]


def test_empty_list_suggests_dry_runs_option(cli):
    assert "--dry-runs" not in cli("sessions").stderr
    cli("run", "chat.json", "Hi", "--session", "ada", "--dry-run")
    assert "--dry-runs" in cli("sessions").stderr
