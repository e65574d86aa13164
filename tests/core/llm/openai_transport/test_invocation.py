import asyncio

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.language_models import BaseChatModel, FakeListChatModel, ParrotFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from orchestrator.core.llm.openai_transport.chat_model import FastChatOpenAI
from orchestrator.core.llm.openai_transport.invocation import complete_chat
from tests.core.llm.openai_transport.replies import (
    ADD_TOOL,
    MESSAGES,
    complete_buffered,
    complete_streaming,
    create_model,
    encode_completion,
    encode_delta,
    encode_stream,
)

parametrize_model_classes = pytest.mark.parametrize("model_class", [ChatOpenAI, FastChatOpenAI])


class RecordingHandler(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.received = []

    def on_chat_model_start(self, serialized, messages, **kwargs):
        self.received.append(messages[0][0].content)

    def on_llm_new_token(self, token, **kwargs):
        self.received.append(token)

    def on_llm_end(self, response, **kwargs):
        self.received.append(response.generations[0][0].text)


class ContentBlockModel(BaseChatModel):
    _llm_type = "blocks"
    _generate = None

    def _stream(self, *args, **kwargs):
        for index, block_type, text in [(0, "thinking", "Hm"), (1, "text", "One "), (1, "text", "two")]:
            yield ChatGenerationChunk(message=AIMessageChunk([{"type": block_type, block_type: text, "index": index}]))


async def collect_tokens(model):
    tokens, thoughts = [], []
    answer = await complete_chat(model, MESSAGES, on_token=tokens.append, on_thought=thoughts.append)
    assert type(answer) is AIMessage
    assert answer.text == "".join(tokens)
    return tokens, thoughts


def build_graph(model):
    async def generate_reply(state):
        return {"messages": [await complete_streaming(model)]}

    return StateGraph(MessagesState).add_node(generate_reply).add_edge(START, "generate_reply").compile()


@parametrize_model_classes
async def test_token_is_forwarded_before_next_is_sent(server, model_class):
    server.set_rules({"text": "One two", "gap": 600})
    first = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(complete_chat(create_model(server, model_class), MESSAGES, on_token=first.set_result))
    assert await asyncio.wait_for(first, 30) == "One "
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


@pytest.mark.parametrize("settings", [{}, {"callbacks": [RecordingHandler()]}])
async def test_text_and_reasoning_use_separate_callbacks(server, settings):
    server.set_rules(
        {
            "raw": encode_stream(
                encode_delta(reasoning_content="Hm"), encode_delta(content="One "), encode_delta(content="two")
            )
        }
    )
    assert await collect_tokens(create_model(server, **settings)) == (["One ", "two"], ["Hm"])


@pytest.mark.parametrize(
    "settings", [{"streaming": False}, {"disable_streaming": True, "callbacks": [RecordingHandler()]}]
)
async def test_non_streaming_model_emits_text_once(server, settings):
    server.set_rules({"raw": encode_completion(content="One two", reasoning_content="Hm")})
    assert await collect_tokens(create_model(server, **settings)) == (["One two"], ["Hm"])
    assert not server.requests[0]["stream"]


async def test_other_langchain_models_are_supported():
    assert await collect_tokens(ContentBlockModel()) == (["One ", "two"], ["Hm"])
    assert await collect_tokens(FakeListChatModel(responses=["ab"])) == (["a", "b"], [])
    assert (await complete_buffered(FakeListChatModel(responses=["ab"]))).content == "ab"
    assert (await complete_streaming(ParrotFakeChatModel())).content == "Hi"


@pytest.mark.parametrize("on_token", [None, len])
async def test_tools_are_bound_beneath_wrappers(server, on_token):
    server.set_rules({"status": 400, "times": 1}, {"calls": [{"name": "add", "args": {"a": 1}}]})
    model = create_model(server).bind(seed=1).with_fallbacks([create_model(server).with_retry()])
    answer = await complete_chat(model, MESSAGES, tools=[ADD_TOOL], force="add", on_token=on_token, stop=["x"])
    assert answer.tool_calls[0]["args"] == {"a": 1}
    sent = [(item.get("seed"), item["tool_choice"]["function"]["name"], item["stop"]) for item in server.requests]
    assert sent == [(1, "add", ["x"]), (None, "add", ["x"])]


@parametrize_model_classes
@pytest.mark.parametrize("arguments", ['{"path": "/home/ad', "[1]"])
async def test_invalid_arguments_are_not_repaired(server, model_class, arguments):
    server.set_rules({"calls": [{"name": "add", "args": arguments}], "finish": "length"})
    answer = await complete_streaming(create_model(server, model_class))
    assert (answer.tool_calls, [item["args"] for item in answer.invalid_tool_calls]) == ([], [arguments])


@pytest.mark.parametrize("call_model", [complete_buffered, complete_streaming])
async def test_callback_handlers_receive_same_events_as_with_chat_openai(server, call_model):
    reference, on_model, inherited = RecordingHandler(), RecordingHandler(), RecordingHandler()
    await call_model(create_model(server, ChatOpenAI, callbacks=[reference]))
    await call_model(create_model(server, callbacks=[on_model]))
    await RunnableLambda(call_model).ainvoke(create_model(server), {"callbacks": [inherited]})
    assert reference.received == on_model.received == inherited.received != []


async def test_config_callbacks_and_hooks_are_called(server):
    recorder = RecordingHandler()
    await complete_chat(create_model(server), MESSAGES, config={"callbacks": [recorder]})
    assert recorder.received == ["Hi", "A scripted answer."]
    with get_usage_metadata_callback() as usage:
        await complete_buffered(create_model(server))
    assert usage.usage_metadata["m"]["total_tokens"] == 15


async def test_graph_streams_tokens_in_messages_mode(server):
    events = build_graph(create_model(server)).astream({"messages": MESSAGES}, stream_mode="messages")
    assert [chunk.text async for chunk, _ in events if chunk.text] == ["A ", "scripted ", "answer."]


async def test_graph_without_handlers_bypasses_callback_manager(server, monkeypatch):
    monkeypatch.delattr(AsyncCallbackManager, "on_chat_model_start")
    state = await build_graph(create_model(server)).ainvoke({"messages": MESSAGES})
    assert state["messages"][-1].content == "A scripted answer."


async def test_cache_serves_streamed_calls(server):
    model = create_model(server, cache=InMemoryCache())
    assert await collect_tokens(model) == (["A ", "scripted ", "answer."], [])
    assert await collect_tokens(model) == (["A scripted answer."], [])
    assert len(server.requests) == 1


async def test_rate_limiter_delays_request(server):
    model = create_model(server, rate_limiter=InMemoryRateLimiter(requests_per_second=0.001))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(complete_buffered(model), 0.1)
    assert server.requests == []
