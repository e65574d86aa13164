"""A value that no step changes is stored once per turn, in the trace and in the journal."""

import random

import pytest

from orchestrator.storage.checkpointer import StoredRun
from orchestrator.storage.sessions import Session
from tests.support.agentflow import AgentflowBuilder
from tests.support.durable import load_flow, query_database
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import SequentialBuilder

DOCUMENT = random.Random(0).randbytes(50_000).hex()
STEP_COUNT = 8


def build_agentflow():
    canvas = AgentflowBuilder({"document": DOCUMENT})
    node = canvas.start
    for index in range(STEP_COUNT):
        node = canvas.add_llm(f"Step {index}", node)
    canvas.add_human_input(node)
    return canvas


def build_fastgpt_flow():
    builder = FastGPTBuilder()
    node = builder.start
    for _ in range(STEP_COUNT):
        node = builder.add_chat(node, systemPrompt=DOCUMENT)
    builder.add_user_select("Go on?", ["yes"], node)
    return builder


def build_sequential_flow():
    canvas = SequentialBuilder(
        state={"stateMemoryUI": [{"key": "document", "type": "Replace", "defaultValue": DOCUMENT}]}
    )
    node = canvas.start
    for index in range(STEP_COUNT):
        node = canvas.add_llm(f"Step {index}", node, updateStateMemoryUI=[{"key": "document", "value": DOCUMENT}])
    return canvas.add_end(canvas.add_agent("Payer", node, tools=[canvas.add_node("calculator")], interrupt=True))


@pytest.mark.parametrize("build_flow", [build_agentflow, build_fastgpt_flow, build_sequential_flow])
@pytest.mark.slow
def test_unchanged_value_is_not_stored_for_each_step(model, build_flow):
    # The delay spreads the steps over several journal pages.
    call = {"offered": "calculator", "times": 1, "calls": [{"name": "calculator", "args": {"input": "1+1"}}]}
    model.set_rules(call, {"text": "Done.", "delay": 0.06})
    flow = load_flow(build_flow(), "memory.db")
    assert flow.run("Start", session="ada").pending

    pages = query_database(
        flow, lambda backend: StoredRun.from_backend(backend, Session(flow.id, "ada").thread_id).pages
    )
    [(trace,)] = query_database(flow, lambda backend: backend.execute("SELECT trace FROM canvas_turns"))

    assert len(trace) < len(DOCUMENT)
    assert sum(map(len, pages.values())) < 2 * len(DOCUMENT)
    assert flow.resume("yes", session="ada").pending is None
