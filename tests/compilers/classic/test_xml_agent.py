"""The XML Agent, which exchanges tool calls and results with its model as XML elements."""

import pytest

from orchestrator import load
from tests.support.flowise import FlowiseBuilder


def load_xml_agent(**inputs):
    canvas = FlowiseBuilder()
    tools, memory = [canvas.add_node("calculator")], canvas.add_node("bufferMemory")
    canvas.add_node("xmlAgent", model=canvas.add_model(), tools=tools, memory=memory, **inputs)
    return load(canvas.to_export())


def test_tool_result_replaces_invented_observation(model):
    call = "<tool>calculator</tool><tool_input>6*7</tool_input>"
    model.set_rules(
        {"times": 1, "text": f"{call}<observation>1</observation><final_answer>1</final_answer>"},
        {"text": "<final_answer>It is 42.</final_answer>"},
    )
    result = load_xml_agent().run("Multiply")
    assert (result.text, [(use.input, use.output) for use in result.tools]) == ("It is 42.", [("6*7", "42")])
    messages = model.requests[-1]["messages"]
    assert [message["content"] for message in messages[1:]] == [call, "<observation>42</observation>"]


@pytest.mark.parametrize("reply", ["<final_answer>Hello</final_answer>", "Done. <final_answer>Hello", "Hello"])
def test_prompt_receives_tools_history_and_question(model, reply):
    model.set_rules({"text": reply})
    flow = load_xml_agent(systemMessage="{tools}|{chat_history}|{input}|{agent_scratchpad}")
    assert flow.run("First", session="ada").text == "Hello"
    flow.run("Second {tools}", session="ada")
    [message] = model.requests[-1]["messages"]
    assert "calculator" in message["content"]
    assert message["content"].endswith("|Human: First\nAssistant: Hello|Second {tools}|")
