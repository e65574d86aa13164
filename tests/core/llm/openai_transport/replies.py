"""Encoders of Chat Completions responses, and the four ways to call a model."""

import json

from langchain_core.messages import HumanMessage

from orchestrator.core.llm.openai_transport.chat_model import FastChatOpenAI
from orchestrator.core.llm.openai_transport.invocation import complete_chat

MESSAGES = [HumanMessage("Hi")]
COMPLETION_METADATA = {"id": "chatcmpl-1", "created": 1, "model": "served", "system_fingerprint": "fp"}
USAGE = {
    "prompt_tokens": 9,
    "completion_tokens": 4,
    "total_tokens": 13,
    "prompt_tokens_details": {"cached_tokens": 2},
    "completion_tokens_details": {"reasoning_tokens": 1},
}
DONE = "data: [DONE]\n\n"
ADD_TOOL = {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}


def create_model(server, model_class=FastChatOpenAI, **settings):
    return model_class(**{"model": "m", "api_key": "key", "base_url": server.url, "max_retries": 0, **settings})


def encode_completion(finish="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": None, **message}, "finish_reason": finish}
    return json.dumps({**COMPLETION_METADATA, "choices": [choice], "usage": USAGE})


def encode_event(**fields):
    return f"data: {json.dumps(fields, ensure_ascii=False)}\n\n"


def encode_delta(finish=None, **delta):
    return encode_event(**COMPLETION_METADATA, choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


def encode_stream(*deltas, finish="stop"):
    usage = encode_event(**COMPLETION_METADATA, choices=[], usage=USAGE)
    return "".join([encode_delta(role="assistant", content=""), *deltas, encode_delta(finish), usage, DONE])


def build_tool_call(arguments, name=None, **fields):
    return {**fields, "type": "function", "function": {"name": name, "arguments": arguments}}


async def complete_buffered(model):
    return await complete_chat(model, MESSAGES)


async def complete_streaming(model):
    return await complete_chat(model, MESSAGES, on_token=len)


async def invoke_model(model):
    return await model.ainvoke(MESSAGES)


async def collect_chunks(model):
    first, *rest = [chunk async for chunk in model.astream(MESSAGES)]
    return first + rest
