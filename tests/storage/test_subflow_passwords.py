"""A password that one sub-flow asks for stays masked in the other sub-flows of the run."""

import sqlite3
from contextlib import closing

from orchestrator import Settings
from tests.support.durable import load_flow
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import SequentialBuilder

PASSWORD = "open-sesame"


def build_login():
    builder = FastGPTBuilder()
    form = builder.add_form("Who?", [{"key": "pin", "type": "password"}], builder.start)
    builder.add_answer(f"{form['formInputResult']}", form)
    return builder


def build_chat():
    builder = SequentialBuilder()
    return builder.add_end(builder.add_llm("Clerk"))


def build_caller(*subflows):
    builder = SequentialBuilder()
    previous = builder.start
    for name in subflows:
        inputs = {"seqExecuteFlowName": name, "selectedFlow": name, "seqExecuteFlowInput": "userQuestion"}
        previous = builder.add_node("seqExecuteFlow", sequentialNode=[previous], **inputs)
    return builder.add_end(previous)


def test_password_is_not_stored_with_the_turn_of_a_subflow(model):
    model.set_rules({"text": f"The PIN is {PASSWORD}."})
    load_flow(build_login(), ":memory:", file="login.json")
    load_flow(build_chat(), ":memory:", file="chat.json")
    settings = Settings(subflows={"login": "login.json", "chat": "chat.json"})
    flow = load_flow(build_caller("login", "chat"), "runs.db", settings=settings)

    assert flow.run("Go", session="ada").pauses
    result = flow.resume({"pin": PASSWORD}, session="ada")

    assert PASSWORD not in repr([step.model_calls for step in result.steps])
    with closing(sqlite3.connect("runs.db")) as connection:
        rows = connection.execute("SELECT messages FROM canvas_turns").fetchall()
    assert "The PIN is [secret]." in repr(rows)
    assert PASSWORD not in repr(rows)
