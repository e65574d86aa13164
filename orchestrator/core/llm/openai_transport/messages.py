"""Converts LangChain messages to the Chat Completions format, and completions to LangChain messages."""

import json
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    InvalidToolCall,
    convert_to_openai_data_block,
    is_data_content_block,
)
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import ToolCall, invalid_tool_call, tool_call

from orchestrator.core.types.json_codec import decode_json

type JsonObject = dict[str, Any]

REASONING_TEXT_FIELDS = ("reasoning_content", "reasoning")
REASONING_BLOCK_FIELDS = ("reasoning_details", "thinking_blocks")
"""The signed or encrypted reasoning of OpenRouter and LiteLLM."""
SIGNATURE_FIELD = "extra_content"
"""The field of a message or a tool call that holds Gemini's thought signature."""
STATE_KEY = "chat_completions_state"
"""The key in `additional_kwargs` of the reasoning state, which the server requires back with the tool calls."""

_STATE_FIELDS = (*REASONING_TEXT_FIELDS, *REASONING_BLOCK_FIELDS, SIGNATURE_FIELD)
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_NORMALIZED_FINISH_REASONS = {
    "stop": "stop",
    "length": "length",
    "tool_calls": "tool_call",
    "content_filter": "content_filter",
}
_USAGE_DETAILS = {
    "audio_tokens": "audio",
    "cached_tokens": "cache_read",
    "cache_write_tokens": "cache_creation",
    "reasoning_tokens": "reasoning",
}
_ARGUMENTS_DECODER = json.JSONDecoder(strict=False)
_ARGUMENTS_ENCODER = json.JSONEncoder(ensure_ascii=False)


def serialize_message(message: BaseMessage) -> JsonObject:
    """Return `message` in the Chat Completions format, with the reasoning state of its tool calls."""
    fields, extras = vars(message), message.additional_kwargs
    role = _ROLES.get(message.type) or fields.get("role") or message.type
    content: Any = message.content
    if not isinstance(content, str):
        content = _serialize_blocks(content, text_only=role == "assistant") or ""
    if role == "tool":
        return {"role": role, "content": content, "tool_call_id": fields["tool_call_id"]}
    serialized: JsonObject = {"role": extras.get("__openai_role__", role), "content": content}
    if name := message.name or extras.get("name"):
        serialized["name"] = name
    if role == "assistant" and (calls := [*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ())]):
        serialized["content"] = content or None
        serialized["tool_calls"] = [_serialize_tool_call(call) for call in calls]
        if state := extras.get(STATE_KEY):
            serialized |= state["message"]
            for call, signature in zip(serialized["tool_calls"], state["signatures"], strict=False):
                if signature:
                    call[SIGNATURE_FIELD] = signature
    return serialized


def _serialize_blocks(content: Sequence[str | JsonObject], *, text_only: bool) -> list[JsonObject]:
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    if text_only:
        return [{"type": "text", "text": block["text"]} for block in blocks if block.get("type") == "text"]
    return [convert_to_openai_data_block(block) if is_data_content_block(block) else block for block in blocks]


def _serialize_tool_call(call: ToolCall | InvalidToolCall) -> JsonObject:
    arguments = call["args"] if isinstance(call["args"], str) else _ARGUMENTS_ENCODER.encode(call["args"])
    return {"type": "function", "id": call["id"], "function": {"name": call["name"], "arguments": arguments}}


def decode_json_object(data: bytes) -> JsonObject:
    """Decode the response body or stream event `data`. Raise `ValueError` if it is not a JSON object."""
    try:
        value = decode_json(data)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ValueError(f"The model server's response is not a JSON object: {data[:200]!r}")
    return value


def get_first_choice(completion: JsonObject) -> JsonObject:
    """Return the first choice. Without one, raise `ValueError` with the body, which holds the server's reason."""
    if completion.get("error"):
        raise ValueError(completion["error"])
    if not completion.get("choices"):
        raise ValueError(f"The model's response has no choices: {_ARGUMENTS_ENCODER.encode(completion)[:500]}")
    choice: JsonObject = completion["choices"][0]
    return choice


def parse_completion(completion: JsonObject, model: str) -> AIMessage:
    """Return the first choice of `completion` as a message with the metadata that `ChatOpenAI` sets."""
    choice = get_first_choice(completion)
    message, finish_reason = choice.get("message") or {}, choice.get("finish_reason")
    usage, tier = completion.get("usage"), completion.get("service_tier")
    calls = message.get("tool_calls") or ()
    valid, invalid = parse_tool_calls(
        (call.get("id"), call["function"].get("name"), call["function"].get("arguments")) for call in calls
    )
    text, reasoning = split_message_text(message)
    extras = {"refusal": message.get("refusal")}
    if reasoning:
        extras["reasoning_content"] = reasoning
    if calls:
        # An empty `reasoning_content` is included, because DeepSeek rejects a tool call without that field.
        state = {name: message[name] for name in _STATE_FIELDS if message.get(name) is not None}
        signatures = [call.get(SIGNATURE_FIELD) for call in calls]
        if state or any(signatures):
            extras[STATE_KEY] = {"message": state, "signatures": signatures}
    metadata = {
        "token_usage": usage,
        "model_provider": "openai",
        "model_name": completion.get("model") or model,
        "system_fingerprint": completion.get("system_fingerprint"),
        "id": completion.get("id"),
        **({"service_tier": tier} if tier else {}),
        "finish_reason": finish_reason,
        "logprobs": choice.get("logprobs"),
    }
    if finish_reason:
        reason = "tool_calls" if calls and finish_reason == "stop" else finish_reason
        normalized = "refusal" if extras["refusal"] else _NORMALIZED_FINISH_REASONS.get(reason, "other")
        metadata["normalized_finish_reason"] = normalized
    return AIMessage(
        text,
        id=None,  # LangChain assigns the run's id, and would otherwise generate a temporary one first.
        additional_kwargs=extras,
        response_metadata=metadata,
        tool_calls=valid,
        invalid_tool_calls=invalid,
        usage_metadata=_parse_usage(usage) if usage else None,
    )


def _parse_usage(usage: JsonObject) -> UsageMetadata:
    input_tokens, output_tokens = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    input_details = usage.get("prompt_tokens_details") or {
        "cached_tokens": usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")  # DeepSeek, Moonshot
    }
    return UsageMetadata(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        total_tokens=usage.get("total_tokens") or input_tokens + output_tokens,
        input_token_details=_parse_usage_details(input_details),
        output_token_details=_parse_usage_details(usage.get("completion_tokens_details") or {}),
    )


def _parse_usage_details(details: JsonObject) -> Any:
    return {_USAGE_DETAILS[key]: count for key, count in details.items() if key in _USAGE_DETAILS and count is not None}


def split_message_text(message: JsonObject) -> tuple[str, str]:
    """Return the text and the reasoning of a message or delta. Mistral sends both as a list of content blocks."""
    content, reasoning = message.get("content") or "", message.get("reasoning_content") or message.get("reasoning")
    if isinstance(content, str):
        return content, reasoning if isinstance(reasoning, str) else ""
    thinking = "".join(join_block_text(block.get("thinking") or "") for block in content if isinstance(block, dict))
    return join_block_text(content), thinking or (reasoning if isinstance(reasoning, str) else "")


def join_block_text(content: str | Sequence[str | JsonObject]) -> str:
    """Return the text of `content`, which is a string or a list of strings and content blocks."""
    if isinstance(content, str):
        return content
    return "".join(block if isinstance(block, str) else block.get("text") or "" for block in content)


def parse_tool_calls(
    calls: Iterable[tuple[str | None, str | None, Any]],
) -> tuple[list[ToolCall], list[InvalidToolCall]]:
    """Split `(id, name, arguments)` tuples into valid and invalid calls. Truncated JSON is never repaired."""
    valid, invalid = [], []
    for original_id, name, arguments in calls:
        call_id = original_id or generate_call_id()
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        try:
            parsed = (_ARGUMENTS_DECODER.decode(text) if text.strip() else None) or {}
            if not isinstance(parsed, dict):
                raise ValueError("Expecting an object")
        except ValueError as error:
            cause = f"The arguments are not a valid JSON object: {error}"
            invalid.append(invalid_tool_call(name=name, args=text, id=call_id, error=cause))
        else:
            valid.append(tool_call(name=name or "", args=parsed, id=call_id))
    return valid, invalid


def generate_call_id() -> str:
    """Generate an id for a tool call that has none, because the tool's result must reference one."""
    return f"call_{uuid4().hex[:24]}"
