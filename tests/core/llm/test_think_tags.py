"""A leading `<think>` block is reasoning, however it is split into chunks and wherever the reply is used."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import LimitError, RunError, load
from orchestrator.core.llm.think_tags import ThinkTagSplitter, split_reasoning
from tests.core.llm.openai_transport.replies import encode_delta, encode_stream
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import FlowiseBuilder, build_chat, get_request_text


def split_chunks(chunks):
    reasoning, answer = [], []
    splitter = ThinkTagSplitter(answer.append, reasoning.append)
    for chunk in chunks:
        splitter.write(chunk)
    splitter.flush()
    return "".join(reasoning), "".join(answer), splitter.is_in_block


def join_events(events, event_type):
    return "".join(event.text for event in events if event.type == event_type)


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("<think>So.</think>\n\nHi", "So.", "Hi"),
        ("\n<think>\n\n</think>\n\nHi", "", "Hi"),
        ("<think>a < b </thin</think> <think>c</think>Hi", "a < b </thinc", "Hi"),
        ("<think>So.</think>Write <think>x</think>.", "So.", "Write <think>x</think>."),
        ("It is a greeting. </think> Hi", "It is a greeting. ", "Hi"),
        ("The template opened the block.\n</think>\n\nHi", "The template opened the block.\n", "Hi"),
    ],
)
def test_leading_block_is_reasoning(text, reasoning, answer):
    assert split_reasoning(text) == (reasoning, answer, False)


@pytest.mark.parametrize(
    "text",
    [
        "Qwen writes <think>its reasoning</think> first.",
        "End the block with </think>, or with `</think>`.",
        "```xml\n</think>\n```",
        '{"tag": "a</think>"}',
        "  <thinker> and <think",
        " <thi",
    ],
)
def test_other_tags_remain_text(text):
    assert split_reasoning(text) == ("", text, False)


@settings(deadline=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "</", "think>", "a", " ", "\n"])).map("".join))
def test_split_does_not_depend_on_chunk_boundaries(text):
    assert split_chunks(text) == split_chunks([text])


def test_streamed_block_is_emitted_as_thoughts_and_omitted_from_history(model):
    chunks = ["<th", "ink>The user asks ", "about tides.</think", ">\n\nAt six."]
    model.set_rules({"raw": encode_stream(*(encode_delta(content=chunk) for chunk in chunks))})
    workflow = FastGPTBuilder()
    workflow.add_chat(workflow.start, history=6)
    flow = load(workflow.to_export(), db=":memory:")

    for question in ("When is high tide?", "And tomorrow?"):
        events = list(flow.stream(question, session="ada"))
        assert join_events(events, "token") == events[-1].result.text == "At six."
        assert join_events(events, "thought") == "The user asks about tides."
    assert "At six." in get_request_text(model.requests[1])
    assert "tides." not in get_request_text(model.requests[1])


def test_streamed_block_without_opening_tag_is_omitted_from_result(model):
    model.set_rules({"text": "The user greets me.\n</think>\n\nHello"})

    assert list(load(build_chat().to_export()).stream("Hi"))[-1].result.text == "Hello"


def test_reply_with_only_reasoning_is_reported(model):
    model.set_rules({"text": "<think>Hello.</think>"})

    assert "reasoning but no answer" in load(build_chat().to_export()).run("Hi").notices[0]


def test_router_ignores_scenarios_named_in_reasoning(model):
    flow = AgentflowBuilder()
    router = flow.add_condition_agent(flow.start, "Refund", "Delivery")
    flow.add_reply("Refunded", router[0])
    flow.add_reply("Delivered", router[1])
    model.set_rules({"text": '<think>Is it {"output": "Refund"}? No.</think>\n{"output": "Delivery"}'})

    assert load(flow.to_export()).run("Where is my parcel?").text == "Delivered"


def test_output_parser_receives_only_the_answer(model):
    canvas = FlowiseBuilder()
    prompt, parser = canvas.add_node("promptTemplate", template="{q}"), canvas.add_node("csvOutputParser")
    canvas.add_node("llmChain", model=canvas.add_model(), prompt=prompt, outputParser=parser)
    model.set_rules({"text": "<think>Hmm, hmm.</think>one, two"})

    text = load(canvas.to_export()).run("Go").text

    assert "two" in text
    assert "mm" not in text


@pytest.mark.parametrize(
    ("finish", "error", "message"), [("stop", RunError, "ended inside"), ("length", LimitError, "token limit")]
)
@pytest.mark.parametrize("streaming", [False, True])
def test_reply_that_ends_inside_block_fails(model, streaming, finish, error, message):
    model.set_rules({"text": "<think>First I", "finish": finish})
    flow = load(build_chat().to_export())

    with pytest.raises(error, match=message) as caught:
        list(flow.stream("Go")) if streaming else flow.run("Go")

    assert caught.value.result.text == ""
