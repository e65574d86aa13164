"""A tool call that a model writes as text is executed or reported."""

import pytest

from orchestrator import load
from tests.support.vendor import build_tool_agent

ARGUMENTS = '{"input": "6*7"}'
CALL = f'{{"name": "calculator", "arguments": {ARGUMENTS}}}'


def stream_agent(model, text):
    model.set_rules({"times": 1, "text": text}, {"text": "It is 42."})
    events = list(load(build_tool_agent("calculator")).stream("6 times 7?"))
    return events[-1].result, "".join(event.text for event in events if event.type == "token")


@pytest.mark.parametrize(
    ("text", "call_count"),
    [
        (CALL, 1),
        (f"```json\n{CALL}\n```", 1),
        (f"<think>I multiply.</think>\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>", 2),
        (f"[TOOL_CALLS] [{CALL}, {CALL}]", 2),
        (f"[TOOL_CALLS]calculator[ARGS]{ARGUMENTS}", 1),
        (f'<|python_tag|>{{"type": "function", "name": "calculator", "parameters": {ARGUMENTS}}}', 1),
        (f"<function=calculator>{ARGUMENTS}</function>", 1),
        (r'{"tool_calls": [{"function": {"name": "calculator", "arguments": "{\"input\": \"6*7\"}"}}]}', 1),
    ],
)
def test_reply_that_consists_of_calls_is_executed_and_not_streamed(model, text, call_count):
    result, streamed_text = stream_agent(model, text)

    assert [use.output for use in result.tools] == ["42"] * call_count
    assert (result.text, streamed_text, result.notices) == ("It is 42.", "It is 42.", [])


@pytest.mark.parametrize(
    "text",
    [
        f"You would send {CALL}",
        f"<tool_call>{CALL[:-2]}",
        '<tool_call>{"name": "unknown", "arguments": {}}</tool_call>',
        "<function=calculator><parameter=input>6*7</parameter></function>",
        '[calculator(input="6*7")]',
    ],
)
def test_other_call_is_reported_and_not_executed(model, text):
    result, streamed_text = stream_agent(model, text)

    assert (result.text, streamed_text, result.tools) == (text, text, [])
    assert "written as text" in result.notices[0]


@pytest.mark.parametrize("text", ['{"name": "Ada", "arguments": {}}', "{", "The calculator (a tool) is not needed."])
def test_answer_that_resembles_a_call_is_unchanged(model, text):
    result, streamed_text = stream_agent(model, text)

    assert (result.text, streamed_text, result.notices) == (text, text, [])
