"""A Flowise installation on PostgreSQL is imported, and its password appears nowhere."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from orchestrator.cli import main
from tests.importing.installation import PostgresInstallation
from tests.importing.test_history import KEY, get_conversation
from tests.importing.test_secrets import SECRET, find_files_containing, with_credential
from tests.support.flowise import build_chat

PASSWORD = "hunter2-hunter2"


@pytest.fixture
def flowise(_isolated, postgres):
    installation = PostgresInstallation("flowise", postgres)
    with closing(installation.db):
        yield installation


@pytest.mark.slow
def test_conversation_continues_after_import(flowise, postgres, run_import, serve_imported, model):
    canvas = with_credential(build_chat(), flowise.add_credential("openAIApi", openAIApiKey=SECRET))
    flow = flowise.add_flow("Chat", canvas, apikeyid=flowise.insert_row("apikey", apiKey=KEY, keyName="Web"))
    messages = [("userMessage", "One"), ("apiMessage", "1"), ("userMessage", "Två"), ("apiMessage", "2")]
    # The physical order of rows is arbitrary, so only the dates give the order of the messages.
    for index, (role, content) in reversed([*enumerate(messages)]):
        date = f"2026-03-01 10:00:00.{index}"
        flowise.insert_row("chat_message", chatflowid=flow, chatId="c", role=role, content=content, createdDate=date)
    flowise.insert_row("lead", chatflowid=flow, chatId="c", name="Ada")
    flowise.insert_row("user", credential="a password hash")

    report = run_import("flowise", postgres)
    [imported] = report["flows"]
    assert (imported["ready"], imported["turns_added"], imported["leads_added"]) == (True, 2, 1)
    assert report["notes"] == ["These items are not supported and were not imported: user accounts (1)."]
    assert run_import(postgres, "flowise")["flows"][0]["turns_added"] == 0
    password = urlsplit(postgres).password
    assert password not in json.dumps(report) and not find_files_containing(password)
    with serve_imported() as server:
        server.post_prediction(flow, "Three", key=KEY, chatId="c").raise_for_status()
    assert [text for _, text in get_conversation(model.requests[-1])] == ["One", "1", "Två", "2", "Three"]
    assert model.headers[-1]["authorization"] == f"Bearer {SECRET}"


@pytest.mark.slow
def test_pipeline_state_is_read_from_data_directory(flowise, postgres, run_import):
    flow = flowise.add_flow("Pipeline", build_chat())
    flowise.add_turn(flow, "One", "1", agentReasoning=[{"nodeName": "seqAgent"}], memoryType="Agent Memory")
    assert "state is not in the source" in run_import(postgres)["flows"][0]["notes"][0]
    with closing(sqlite3.connect("flowise/database.sqlite", isolation_level=None)) as database:
        database.execute("CREATE TABLE checkpoints (thread_id, checkpoint_id, parent_id, checkpoint)")
        database.execute("INSERT INTO checkpoints VALUES ('c', '1', NULL, ?)", [b'{"channel_values": {"mood": "up"}}'])
    flowise.add_turn(flow, "Two", "2", agentReasoning=[{"nodeName": "seqAgent"}], memoryType="Agent Memory")
    assert run_import(postgres, "flowise")["flows"][0]["notes"] == []
    with closing(sqlite3.connect("imported/orchestrator.db")) as database:
        assert database.execute("SELECT 1 FROM canvas_sessions WHERE instr(state, 'mood')").fetchall()


@pytest.mark.slow
def test_unusable_database_is_reported_without_password(postgres, capsys):
    password = urlsplit(postgres).password
    cases = [
        ([postgres], "is not a Flowise database"),
        ([postgres.replace(password, PASSWORD)], "password authentication failed"),
        ([f"{postgres}x?password={password}"], "does not exist"),
    ]
    for sources, cause in cases:
        assert main(["import", *sources]) == 2
        output = " ".join("".join(capsys.readouterr()).split())
        assert cause in output and password not in output and PASSWORD not in output
    assert not Path("flows").exists()


@pytest.mark.parametrize(
    "source",
    [
        f"postgresql://flowise:a@{PASSWORD}@127.0.0.1/flowise",
        f"postgresql://flowise:{PASSWORD}/a@127.0.0.1/flowise",
        f"postgresql://flowise:%{PASSWORD}@127.0.0.1/flowise",
        f"postgresql://flowise:{PASSWORD}",
        f"postgresql:/flowise:{PASSWORD}@127.0.0.1/flowise",
        f"mysql://flowise:{PASSWORD}@127.0.0.1/flowise",
        f"flowise:{PASSWORD}@127.0.0.1",
        f"host=127.0.0.1 password={PASSWORD}",
    ],
)
def test_malformed_source_is_not_quoted(run_import, source):
    message = run_import(source, status=2)["message"]
    assert "postgresql://USER" in message and PASSWORD not in message


def test_missing_driver_names_extra(run_import, monkeypatch):
    monkeypatch.delitem(sys.modules, "orchestrator.importing.postgres_source", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "[import,postgres]" in run_import("postgresql://127.0.0.1/flowise", status=2)["message"]
