"""At Max Iterations an agent answers from the results that it has."""

import pytest

from orchestrator import load
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_routing_rules, build_team, get_request_text


def build_chatflow():
    canvas = FlowiseBuilder()
    tools = [canvas.add_node("calculator")]
    canvas.add_node(
        "toolAgent", model=canvas.add_model(), memory=canvas.add_node("bufferMemory"), tools=tools, maxIterations=2
    )
    return canvas


def build_limited_team():
    canvas = FlowiseBuilder()
    return build_team(
        {"workerName": "Counter", "tools": [canvas.add_node("calculator")], "maxIterations": 2}, canvas=canvas
    )


def build_sequential():
    canvas = SequentialBuilder()
    return canvas.add_end(canvas.add_agent("Counter", tools=[canvas.add_node("calculator")], maxIterations=2))


@pytest.mark.parametrize("build_canvas", [build_chatflow, build_limited_team, build_sequential])
def test_agent_answers_from_its_results_with_a_notice(model, build_canvas):
    endless_calls = {"offered": "calculator", "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}
    model.set_rules(*build_routing_rules("Counter"), endless_calls, {"when": "No more tools", "text": "So far: 42."})

    result = load(build_canvas().to_export()).run("Count")

    assert ([use.output for use in result.tools], "Max Iterations" in result.notices[0]) == (["42", "42"], True)
    assert "So far: 42." in [step.text for step in result.steps]
    final_request = next(request for request in model.requests if "No more tools" in get_request_text(request))
    assert get_request_text(final_request).count("Result of calculator: 42") == 2
    assert "tools" not in final_request
    assert "tool" not in [message["role"] for message in final_request["messages"]]


@pytest.mark.parametrize("final_reply", [{"text": " "}, {"calls": [{"name": "calculator", "args": {"input": "1"}}]}])
def test_last_result_is_the_answer_if_the_model_gives_none(model, final_reply):
    model.set_rules({"offered": "calculator", "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}, final_reply)

    result = load(build_chatflow().to_export()).run("Count")

    assert result.text == "The agent was still calling tools after 2 rounds. Result of calculator: 42"
    assert (len(result.tools), "Max Iterations" in result.notices[0]) == (2, True)
