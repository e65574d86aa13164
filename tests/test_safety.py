"""Safe defaults that span several packages."""

import json
import logging
import pickle
import re
import socket
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from orchestrator import FlowError, OrchestratorError, Settings, StorageError, check, load
from tests.fuzz.exports import read_example_exports
from tests.support.agentflow import AgentflowBuilder, build_rows
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_chat, get_request_text
from tests.support.retrieval import build_qa_flow
from tests.support.vendor import serve_vendor

SECRET = "shop-0123456789abcdef"


def test_loading_and_checking_open_no_connection_and_start_no_program(monkeypatch):
    attempts = []
    for owner, name in ((socket.socket, "connect"), (socket, "getaddrinfo"), (subprocess.Popen, "__init__")):
        monkeypatch.setattr(owner, name, lambda *arguments, **_: attempts.append(arguments))
    assert {load(text).kind for text in read_example_exports() if check(text).ok} == {
        "chain",
        "team",
        "sequential",
        "agentflow",
        "workflow",
    }
    assert attempts == []


def test_loader_reads_only_allowed_directories(model, tmp_path):
    Path("diary.txt").write_text("Private.")
    canvas = FlowiseBuilder()
    export = build_qa_flow(canvas=canvas, document=canvas.add_node("folderFiles", folderPath=str(tmp_path)))
    with pytest.raises(FlowError, match=r"\[files\]"):
        load(export).run("Private?")
    assert model.embedded == []
    assert "Private." not in str(load(export, dry_run=True).run("Private?"))


@pytest.mark.parametrize(("code", "final_event_type"), [("return 1", "done"), ("throw new Error($got)", "error")])
def test_secret_that_a_server_repeats_is_in_no_event_log_error_or_file(monkeypatch, caplog, code, final_event_type):
    monkeypatch.setenv("SHOP", SECRET)
    caplog.set_level(logging.DEBUG)
    events = []
    with serve_vendor() as shop:
        shop.set_responses(lambda request: {"got": request.headers["x-key"]})
        flow = AgentflowBuilder()
        http_node = flow.add_node(
            "http", flow.start, method="GET", url=shop.url, headers=build_rows(**{"X-Key": "{{$vars.shop}}"})
        )
        flow.add_function(code, http_node, variables={"got": str(http_node)})
        loaded = load(flow.to_export(), db="sessions.db", settings=Settings(variables={"shop": {"env": "SHOP"}}))
        with suppress(OrchestratorError):
            events.extend(loaded.stream("Hi", session="ada"))
    assert shop.requests[0].headers["x-key"] == SECRET
    assert events[-1].type == final_event_type
    assert SECRET not in f"{events}{caplog.text}"
    assert [
        path for path in Path().glob("sessions.db*") if path.is_file() and SECRET.encode() in path.read_bytes()
    ] == []


class FileCreatingPickle:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_pickle_in_database_is_never_loaded(model):
    model.set_rules({"when": "[ask]", "text": "May I?"}, {"calls": [{"name": "calculator", "args": {"input": "1"}}]})
    canvas = SequentialBuilder()
    canvas.add_end(
        canvas.add_agent("Payer", tools=[canvas.add_node("calculator")], interrupt=True, approvalPrompt="[ask]")
    )
    flow = load(canvas.to_export(), db="sessions.db")
    assert flow.run("Pay", session="ada").pending
    assert flow.resume("approve", session="ada").pending  # Only a resumed run has a checkpoint.
    with closing(sqlite3.connect("sessions.db")) as database, database:
        statements = (
            "UPDATE checkpoints SET type = 'pickle', checkpoint = ?",
            "UPDATE writes SET type = 'pickle', value = ?",
        )
        assert sum(
            database.execute(statement, [pickle.dumps(FileCreatingPickle())]).rowcount for statement in statements
        )
    with pytest.raises(StorageError, match="damaged"):
        flow.resume("approve", session="ada")
    assert not Path("unpickled").exists()


def test_variable_that_is_no_secret_stays_in_the_history(model, monkeypatch):
    monkeypatch.setenv("REGION", "europe-north1-a")
    settings = Settings(variables={"region": {"env": "REGION", "secret": False}})
    flow = load(build_chat().to_export(), db="sessions.db", settings=settings)
    model.set_rules({"text": "Noted."})
    for question in ("We run in europe-north1-a", "Where?"):
        flow.run(question, session="ada")
    assert "We run in europe-north1-a" in get_request_text(model.requests[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("secret", "text", "expected"),
    [
        ("hunter2", "hunter2 is refused", "[secret] is refused"),
        ("pa$$word", "Tried 'pa$$word'", "Tried '[secret]'"),
        ("abc123", "Order abc1234 by abc123", "Order abc1234 by [secret]"),
        ("postgres", "postgres://app:postgres@db is postgres", "postgres://app:[secret]@db is postgres"),
        ("tiger", "A tiger, password=tiger", "A tiger, password=[secret]"),
        ("tiger", '{"api_key": "tiger", "pet": "tiger"}', '{"api_key": "[secret]", "pet": "tiger"}'),
        ("2024", "At http://a:2024 Bearer 2024", "At http://a:2024 Bearer [secret]"),
        ("none", "There are none", "There are none"),
    ],
)
def test_short_secret_is_masked_where_it_cannot_be_ordinary_text(monkeypatch, secret, text, expected):
    monkeypatch.setenv("SHOP", secret)
    flow, events = AgentflowBuilder(), []
    flow.add_function("throw new Error($flow.input)", flow.start, variables={"password": "{{$vars.shop}}"})
    loaded = load(flow.to_export(), db="sessions.db", settings=Settings(variables={"shop": {"env": "SHOP"}}))
    with pytest.raises(OrchestratorError) as failure:
        events.extend(loaded.stream(text, session="ada"))
    assert expected in str(failure.value)
    assert expected in events[-1].message
    assert failure.value.result.steps[-1].input == {"inputVariables": {"password": "[secret]"}}
    stored = b"".join(path.read_bytes() for path in Path().glob("sessions.db*") if path.is_file())
    assert (json.dumps(text)[1:-1].encode() in stored) == (text == expected)
    with pytest.raises(OrchestratorError, match=re.escape(expected)):
        loaded.resume(session="ada")
