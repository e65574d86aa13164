"""One small flow of each kind, for tests of behaviour that all kinds share."""

from typing import Any, NamedTuple

from langchain_openai import ChatOpenAI

from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_team


class KindSample(NamedTuple):
    export: dict[str, Any]
    agent: str
    """The name of the step that calls the model for the answer."""
    tool: str | None
    """The key under which `replace` substitutes that step's tool. FastGPT's tools are nodes, which have none."""


def _build_chain():
    canvas = FlowiseBuilder()
    tools, memory = [canvas.add_node("calculator")], canvas.add_node("bufferMemory")
    canvas.add_node("toolAgent", label="Clerk", model=canvas.add_model(), tools=tools, memory=memory)
    return KindSample(canvas.to_export(), "Clerk", "calculator_0")


def _build_team():
    canvas = FlowiseBuilder()
    build_team({"workerName": "Clerk", "tools": [canvas.add_node("calculator")]}, canvas=canvas)
    return KindSample(canvas.to_export(), "Clerk", "calculator_0")


def _build_sequential():
    canvas = SequentialBuilder()
    canvas.add_end(canvas.add_agent("Clerk", tools=[canvas.add_node("calculator")]))
    return KindSample(canvas.to_export(), "Clerk", "calculator_0")


def _build_agentflow():
    canvas = AgentflowBuilder()
    canvas.add_agent("Clerk", canvas.start, tools=["calculator"])
    return KindSample(canvas.to_export(), "Clerk", "Clerk/calculator")


def _build_workflow():
    canvas = FastGPTBuilder()
    canvas.add_chat(canvas.start, id="Clerk")
    return KindSample(canvas.to_export(), "Clerk", None)


SAMPLES = {
    "chain": _build_chain(),
    "team": _build_team(),
    "sequential": _build_sequential(),
    "agentflow": _build_agentflow(),
    "workflow": _build_workflow(),
}
SAMPLES_WITH_TOOLS = {kind: sample for kind, sample in SAMPLES.items() if sample.tool}


def create_chat_model(name):
    """Return LangChain's own client for the scripted model. It keeps no connection, which would outlive the test."""
    return ChatOpenAI(model=name, stream_usage=True, default_headers={"Connection": "close"})


def build_answer_rules(*rules, text="Done."):
    """Return `rules`, between a supervisor's two decisions and the fallback answer `text`."""
    finish = {"offered": "route", "last": "Who acts", "when": text, "data": {"next": "FINISH"}}
    return [finish, {"offered": "route", "data": {"next": "clerk"}}, *rules, {"text": text}]
