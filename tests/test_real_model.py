"""Opt-in: run a team and a tool agent against a real model, as a check that is independent of the scripted model.

ORCHESTRATOR_TEST_URL=http://127.0.0.1:8080/v1 pytest tests/test_real_model.py -s

ORCHESTRATOR_TEST_MODEL and ORCHESTRATOR_TEST_KEY are for servers that want a model's name or a key.
"""

import os

import pytest

from orchestrator import load
from tests.support.flowise import FlowiseBuilder

URL = os.environ.get("ORCHESTRATOR_TEST_URL")
KEY = os.environ.get("ORCHESTRATOR_TEST_KEY", "none")
MODEL = os.environ.get("ORCHESTRATOR_TEST_MODEL", "default")

pytestmark = pytest.mark.skipif(not URL, reason="ORCHESTRATOR_TEST_URL names no server")


@pytest.fixture(autouse=True)
def _configure_server(_isolated, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", URL)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.mark.slow
def test_team_finishes_with_one_call_per_decision_after_the_first():
    canvas = FlowiseBuilder()
    prompt = "You lead: {team_members}. Pass each new question to the geographer. Once it is answered, finish."
    model = canvas.add_model(modelName=MODEL, temperature=0, maxTokens=200)
    supervisor = canvas.add_node("supervisor", model=model, supervisorPrompt=prompt, recursionLimit=8)
    canvas.add_node(
        "worker", supervisor=supervisor, workerName="Geographer", workerPrompt="Answer in one full sentence."
    )
    events = list(load(canvas.to_export(), db=":memory:").stream("What is the capital of France?"))
    result = events[-1].result
    print(*result.reasoning, sep="\n")
    decisions = [step for step in result.steps if step.type == "supervisor"]
    assert (decisions[0].next, decisions[-1].next) == ("geographer", "FINISH")
    assert {step.usage.calls for step in decisions[1:]} == {1}
    assert sum(event.type == "token" for event in events) > 1
    assert "Paris" in result.text


def test_tool_agent_finishes():
    canvas = FlowiseBuilder()
    model = canvas.add_model(modelName=MODEL, temperature=0, maxTokens=60)
    canvas.add_node("toolAgent", model=model, tools=[canvas.add_node("calculator")], maxIterations=2)
    result = load(canvas.to_export(), db=":memory:").run("What is 6 times 7?")
    print(result.text, result.tools, result.notices)
    assert "42" in result.text
