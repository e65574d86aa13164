"""Compares `FastChatOpenAI` with `ChatOpenAI` on the same responses."""

import copy

import httpx2
import openai
import pytest
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from orchestrator.core.llm.openai_transport.chat_model import FastChatOpenAI
from orchestrator.core.llm.openai_transport.invocation import complete_chat
from tests.core.llm.openai_transport.replies import (
    ADD_TOOL,
    MESSAGES,
    build_tool_call,
    collect_chunks,
    complete_buffered,
    complete_streaming,
    create_model,
    encode_completion,
    encode_delta,
    encode_stream,
    invoke_model,
)

HISTORY = [
    SystemMessage("Be brief."),
    SystemMessage("Really.", additional_kwargs={"__openai_role__": "developer"}),
    HumanMessage("Grüße 🐍", name="ada"),
    HumanMessage("Named otherwise", additional_kwargs={"name": "bob"}),
    HumanMessage([{"type": "text", "text": "See"}, {"type": "image", "base64": "AAAA", "mime_type": "image/png"}]),
    HumanMessage([{"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}}]),
    AIMessage("", tool_calls=[{"name": "add", "args": {"a": "é"}, "id": "1"}]),
    ToolMessage("2", tool_call_id="1", name="add"),
    AIMessage("Hm", invalid_tool_calls=[{"name": "add", "args": "{", "id": "2", "error": "cut"}]),
    ToolMessage([{"type": "text", "text": "no"}], tool_call_id="2"),
    AIMessage([{"type": "thinking", "thinking": "so"}, {"type": "text", "text": "Two"}]),
    AIMessage("Two", name="worker", additional_kwargs={"refusal": None, "reasoning_content": "so"}),
    ChatMessage("Hm", role="critic"),
]


def get_comparable_fields(message):
    keys = ("finish_reason", "normalized_finish_reason", "model_name", "model_provider", "system_fingerprint")
    return (
        message.content,
        message.tool_calls,
        [(tool_call["id"], tool_call["name"], tool_call["args"]) for tool_call in message.invalid_tool_calls],
        message.usage_metadata,
        [message.response_metadata[key] for key in keys],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": "o3-mini", "max_tokens": 5, "reasoning_effort": "low"},
        {"temperature": 0, "stop": ["x"], "logit_bias": {1: 2}, "stream_usage": True, "extra_body": {"top_k": 3}},
        {"organization": "org", "default_headers": {"Authorization": "Own", "X-A": "1"}, "default_query": {"v": "a b"}},
    ],
)
async def test_requests_match_chat_openai(server, settings):
    reference = create_model(server, ChatOpenAI, **settings).bind_tools([ADD_TOOL], tool_choice="add")
    fast = create_model(server, **settings)
    await reference.ainvoke(HISTORY)
    await complete_chat(fast, HISTORY, tools=[ADD_TOOL], force="add")
    await fast.bind_tools([ADD_TOOL], tool_choice="add").ainvoke(HISTORY)
    [_ async for _ in reference.astream(HISTORY)]
    await complete_chat(fast, HISTORY, tools=[ADD_TOOL], force="add", on_token=len)
    [_ async for _ in fast.bind_tools([ADD_TOOL], tool_choice="add").astream(HISTORY)]
    assert server.requests == [server.requests[0]] * 3 + [server.requests[3]] * 3
    assert len(set(server.targets)) == 1
    for name in ("authorization", "openai-organization", "x-a", "content-type"):
        assert len({headers.get(name) for headers in server.headers}) == 1
    assert ["x-stainless-lang" in headers for headers in server.headers] == [True, False, False] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "raw",
    [
        encode_completion(content="Grüße 🐍"),
        encode_completion("length", content="Cut"),
        encode_completion(refusal="No."),
        encode_completion(
            "tool_calls", tool_calls=[build_tool_call('{"a": 1}', "add", id="1"), build_tool_call("", "now", id="2")]
        ),
        encode_completion("tool_calls", tool_calls=[build_tool_call('{"a": ', "add", id="1")]),
    ],
)
@pytest.mark.parametrize("call_model", [complete_buffered, invoke_model])
async def test_parsed_completions_match_chat_openai(server, raw, call_model):
    server.set_rules({"raw": raw})
    expected, answer = await invoke_model(create_model(server, ChatOpenAI)), await call_model(create_model(server))
    assert get_comparable_fields(answer) == get_comparable_fields(expected)
    assert answer.additional_kwargs == expected.additional_kwargs
    assert answer.response_metadata.keys() == expected.response_metadata.keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    "raw",
    [
        encode_stream(encode_delta(content="Grüße "), encode_delta(content="🐍")),
        encode_stream(
            encode_delta(content="a"), ": keep alive\n\n", encode_delta(content="b"), finish="length"
        ).replace("\n", "\r\n"),
        encode_stream(
            encode_delta(
                tool_calls=[
                    build_tool_call('{"a"', "add", id="1", index=0),
                    build_tool_call("", "now", id="2", index=1),
                ]
            ),
            encode_delta(tool_calls=[build_tool_call(": 1}", index=0)]),
            finish="tool_calls",
        ),
        encode_stream(
            encode_delta(tool_calls=[build_tool_call("nonsense", "add", id="1", index=0)]), finish="tool_calls"
        ),
    ],
    ids=["text", "crlf", "parallel", "invalid"],
)
@pytest.mark.parametrize("call_model", [complete_streaming, collect_chunks])
async def test_parsed_streams_match_chat_openai_for_any_chunking(server, raw, call_model):
    server.set_rules({"raw": raw, "times": 1}, {"raw": [bytes([byte]) for byte in raw.encode()]})
    expected = await collect_chunks(create_model(server, ChatOpenAI))
    assert get_comparable_fields(await call_model(create_model(server))) == get_comparable_fields(expected)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("call_model", [complete_buffered, invoke_model, complete_streaming, collect_chunks])
async def test_reasoning_and_refusals_are_preserved(server, call_model, field):
    pieces = encode_stream(
        encode_delta(**{field: "Let me "}),
        encode_delta(**{field: "see."}),
        encode_delta(refusal="N"),
        encode_delta(refusal="o."),
    )
    body = encode_completion(refusal="No.", **{field: "Let me see."})
    server.set_rules({"raw": body if call_model in (complete_buffered, invoke_model) else pieces})
    answer = await call_model(create_model(server))
    assert answer.additional_kwargs == {"reasoning_content": "Let me see.", "refusal": "No."}
    assert answer.response_metadata["normalized_finish_reason"] == "refusal"


@pytest.mark.parametrize(
    "pieces",
    [
        [build_tool_call('{"a":', "add", id="1"), build_tool_call("1}"), build_tool_call("{}", "now", id="2")],
        [build_tool_call('{"a":1}', "add", id="1", index=0), build_tool_call("{}", "now", id="2", index=0)],
        [
            build_tool_call('{"a":', "add", id="1", index=0),
            build_tool_call("1}", "add", id="1", index=0),
            build_tool_call("", "now", id="2", index=1),
        ],
        [build_tool_call({"a": 1}, "add"), build_tool_call({}, "now")],
        [build_tool_call('{"a":1}', "add", id="1", index=0), build_tool_call("{}", "now", id="1", index=0)],
        [build_tool_call('{"a":', "add", id="1", index=0), build_tool_call("1}", index=1), build_tool_call("", "now")],
        [
            build_tool_call('{"a":', "add", id="1"),
            build_tool_call("{", "now", id="2"),
            build_tool_call("1}", id="1"),
            build_tool_call("}", id="2"),
        ],
        [*[build_tool_call('{"a":1}', "add", id="1", index=0)] * 2, build_tool_call("", "now", id="2", index=1)],
        [build_tool_call("{}", "add", id="1"), build_tool_call('{"a":1}'), build_tool_call("", "now", id="2")],
    ],
    ids=[
        "no index",
        "one index",
        "repeated name",
        "no id and parsed arguments",
        "one id",
        "changing index",
        "interleaved",
        "resent",
        "placeholder",
    ],
)
@pytest.mark.parametrize("call_model", [complete_streaming, collect_chunks])
async def test_nonstandard_tool_call_fragments_are_merged(server, pieces, call_model):
    server.set_rules({"raw": encode_stream(*(encode_delta(tool_calls=[piece]) for piece in pieces))})
    calls = (await call_model(create_model(server))).tool_calls
    assert [(tool_call["name"], tool_call["args"]) for tool_call in calls] == [("add", {"a": 1}), ("now", {})]
    assert len({tool_call["id"] for tool_call in calls if tool_call["id"]}) == 2


@pytest.mark.parametrize("fields", [{}, {"index": 0}, {"index": 0, "id": "1"}], ids=str)
@pytest.mark.parametrize("call_model", [complete_streaming, collect_chunks])
async def test_streamed_calls_of_one_tool_stay_separate(server, fields, call_model):
    fragments = [("", "add"), ('{"a": "}', None), ('{"}', "add"), ("", "add"), ('{"a":', None), ("2}", None)]
    deltas = (encode_delta(tool_calls=[build_tool_call(*fragment, **fields)]) for fragment in fragments)
    server.set_rules({"raw": encode_stream(*deltas)})
    calls = (await call_model(create_model(server))).tool_calls
    assert [(call["name"], call["args"]) for call in calls] == [("add", {"a": "}{"}), ("add", {"a": 2})]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("finish", "error"),
    [("length", openai.LengthFinishReasonError), ("content_filter", openai.ContentFilterFinishReasonError)],
)
@pytest.mark.parametrize("model_class", [ChatOpenAI, FastChatOpenAI])
@pytest.mark.parametrize("on_token", [None, len])
async def test_truncated_structured_output_raises_error(server, model_class, on_token, finish, error):
    server.set_rules({"text": '{"a": 1', "finish": finish})
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
    with pytest.raises(error):
        await complete_chat(create_model(server, model_class), MESSAGES, response_format=schema, on_token=on_token)


async def test_sdk_clients_are_built_lazily(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(openai, "OpenAI")
        patch.delattr(openai, "AsyncOpenAI")
        model = copy.deepcopy(create_model(server))
        assert (await invoke_model(model)).content == "A scripted answer."
    assert (
        model.invoke(MESSAGES).content
        == "".join(chunk.text for chunk in model.stream(MESSAGES))
        == "A scripted answer."
    )


@pytest.mark.slow
async def test_unsupported_options_fall_back_to_sdk(server):
    class Sum(BaseModel):
        total: int

    assert await create_model(server).with_structured_output(Sum).ainvoke(MESSAGES) == Sum(total=1)
    async with httpx2.AsyncClient(headers={"x-own": "yes"}) as client:
        await complete_streaming(create_model(server, http_async_client=client))
    await complete_buffered(create_model(server, api_key=lambda: "fresh"))
    assert "headers" in (await complete_buffered(create_model(server, include_response_headers=True))).response_metadata
    assert server.headers[1]["x-own"] == "yes"
    assert server.headers[2]["authorization"] == "Bearer fresh"
    for call_model in (complete_buffered, complete_streaming):
        with pytest.raises(openai.NotFoundError, match="/v1/responses"):
            await call_model(create_model(server, use_responses_api=True))


@pytest.mark.parametrize("settings", [{}, {"base_url": "http://127.0.0.1/v1"}, {"stream_usage": False}])
def test_defaults_match_chat_openai(settings):
    fast, reference = FastChatOpenAI(api_key="key", **settings), ChatOpenAI(api_key="key", **settings)
    assert fast.model_dump() == reference.model_dump()


@pytest.mark.parametrize("call_model", [complete_buffered, complete_streaming])
async def test_sdk_transport_applies_dialect_and_preserves_reasoning(server, call_model):
    body = encode_completion(reasoning_content="Hm")
    server.set_rules({"raw": body if call_model is complete_buffered else encode_stream(encode_delta(reasoning="Hm"))})
    async with httpx2.AsyncClient() as client:
        model = create_model(server, http_async_client=client, dialect=lambda payload: payload.update(top_k=3))
        assert (await call_model(model)).additional_kwargs["reasoning_content"] == "Hm"
    assert (server.requests[0]["top_k"], server.requests[0]["messages"][0]["content"]) == (3, "Hi")


def test_missing_api_key_raises_openai_error():
    with pytest.raises(openai.OpenAIError, match="OPENAI_API_KEY"):
        FastChatOpenAI()
