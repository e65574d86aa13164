"""Replies whose chunks split a character or have invalid framing."""

import asyncio
import json
import re

import openai
import pytest
from langchain_core.caches import InMemoryCache
from langchain_openai import ChatOpenAI

from orchestrator.core.llm.openai_transport.chat_model import FastChatOpenAI
from orchestrator.core.llm.openai_transport.invocation import complete_chat
from tests.core.llm.openai_transport.replies import ADD_TOOL, MESSAGES


def encode_event(delta, finish_reason=None):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish_reason}]})}\n\n"


def build_delta(text, arguments, **call):
    tool_call = {"index": 0, **call, "function": {"name": "add" if call else None, "arguments": arguments}}
    return {"role": "assistant", "content": text, "reasoning_content": text, "tool_calls": [tool_call]}


@pytest.mark.parametrize(
    ("model_class", "cache"), [(FastChatOpenAI, None), (FastChatOpenAI, InMemoryCache()), (ChatOpenAI, None)]
)
async def test_surrogate_pair_is_joined(model_class, cache, model):
    first, second = build_delta("Hi \ud83d", '{"a": "\ud83d', id="call_1"), build_delta("\ude00\ud83d", '\ude00"}')
    model.set_rules({"raw": [encode_event(first), encode_event(second), encode_event({}, "stop"), "data: [DONE]\n\n"]})
    tokens, thoughts = [], []

    reply = await complete_chat(
        model_class(model="m", cache=cache),
        MESSAGES,
        tools=[ADD_TOOL],
        on_token=tokens.append,
        on_thought=thoughts.append,
    )

    assert tokens == ["Hi ", "\U0001f600", "\ufffd"]
    assert thoughts == (tokens if model_class is FastChatOpenAI else [])
    assert reply.content == "".join(tokens)
    assert reply.tool_calls[0]["args"] == {"a": "\U0001f600"}


@pytest.mark.slow
@pytest.mark.parametrize(("streaming", "expected_request_count"), [(False, 2), (True, 1)])
async def test_invalid_chunk_framing_fails_without_timeout(streaming, expected_request_count):
    """A plain request is retried. A stream is not, because its first token has been passed on."""
    requests = []

    async def handle_connection(reader, writer):
        header = await reader.readuntil(b"\r\n\r\n")
        requests.append(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", header)[1])))
        data = encode_event({"content": "Hel"}).encode()
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(data), data))
        for _ in range(20):  # The client shares this event loop, and parses the valid chunk meanwhile.
            await asyncio.sleep(0)
        writer.write(b"INVALID\r\n")
        writer.close()

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server:
        base_url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        chat_model = FastChatOpenAI(model="m", base_url=base_url, api_key="key", max_retries=1)
        with pytest.raises(openai.APIConnectionError) as caught:
            await complete_chat(chat_model, MESSAGES, on_token=[].append if streaming else None)

    assert "framing is invalid" in str(caught.value.__cause__)
    assert len(requests) == expected_request_count
