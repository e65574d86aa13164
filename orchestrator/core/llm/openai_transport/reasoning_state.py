"""Restricts the reasoning state of a tool call, such as a signature, to requests in which its provider accepts it.

A reply is tagged with its issuer, which is the model and its server. Claude's thinking blocks are also bound to the
tools and messages that preceded them, so their tag includes a digest of that prefix.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables.base import RunnableBindingBase

from orchestrator.core.llm.openai_transport.messages import STATE_KEY

_ISSUER_KEY, _PREFIX_KEY = "state_issuer", "state_prefix"
_ISSUER_FIELDS = ("model", "model_name", "model_id", "base_url", "openai_api_base", "anthropic_api_url")
_SIGNED_BLOCK_TYPES = ("thinking", "redacted_thinking", "reasoning_content")


def tag_reasoning_state(
    reply: AIMessage, model: object, messages: Sequence[BaseMessage], tools: Sequence[dict[str, Any]]
) -> None:
    """Tag `reply`, which `model` returned for `messages` and `tools`, if it has state to send back."""
    extras = reply.additional_kwargs
    has_state = any(extras.values()) or not isinstance(reply.content, str)
    is_paused = reply.response_metadata.get("stop_reason") == "pause_turn"
    if has_state and (reply.tool_calls or reply.invalid_tool_calls or is_paused):
        tags = {_ISSUER_KEY: _identify_issuer(model)}
        if _is_bound_to_prefix(reply):
            tags[_PREFIX_KEY] = _PrefixHash(tools).compute_digest(messages)
        reply.additional_kwargs = extras | tags


def drop_invalid_state(
    messages: Sequence[BaseMessage], model: object, tools: Sequence[dict[str, Any]]
) -> Sequence[BaseMessage]:
    """Return `messages` without the reasoning state that another model issued, or whose prefix has changed."""
    indexes = [index for index, message in enumerate(messages) if _ISSUER_KEY in message.additional_kwargs]
    if not indexes:
        return messages
    filtered, issuer, prefix_hash = list(messages), _identify_issuer(model), _PrefixHash(tools)
    for index in indexes:
        message = filtered[index]
        prefix = message.additional_kwargs.get(_PREFIX_KEY)
        is_valid = message.additional_kwargs[_ISSUER_KEY] == issuer
        if not is_valid or (prefix and prefix != prefix_hash.compute_digest(filtered, index)):
            filtered[index] = message.model_copy(update={"content": str(message.text), "additional_kwargs": {}})
    return filtered


def _identify_issuer(model: object) -> str:
    """Return a digest of the name and URL of `model`. It is stored, and a URL can contain a secret."""
    fields = vars(model.bound if isinstance(model, RunnableBindingBase) else model)
    return hashlib.sha256(repr([fields.get(name) for name in _ISSUER_FIELDS]).encode()).hexdigest()[:16]


def _is_bound_to_prefix(reply: AIMessage) -> bool:
    """Return whether `reply` has Claude's thinking blocks, directly or through LiteLLM or OpenRouter."""
    if state := reply.additional_kwargs.get(STATE_KEY):
        formats = (str(block.get("format")) for block in state["message"].get("reasoning_details", ()))
        return bool(state["message"].get("thinking_blocks")) or any(name.startswith("anthropic") for name in formats)
    if isinstance(reply.content, str) or reply.response_metadata.get("model_provider") == "google_genai":
        return False
    return any(isinstance(block, dict) and block.get("type") in _SIGNED_BLOCK_TYPES for block in reply.content)


def _list_blocks(message: BaseMessage) -> list[dict[str, Any]]:
    """Return the content blocks of `message` without cache markers, which move between requests."""
    content = [message.content] if isinstance(message.content, str) else message.content
    blocks = ({"type": "text", "text": block} if isinstance(block, str) else block for block in content)
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]


class _PrefixHash:
    """Hashes increasingly long prefixes of one conversation, reading each message once."""

    def __init__(self, tools: Sequence[dict[str, Any]]) -> None:
        self._tools, self._hash, self._message_count = tools, hashlib.sha256(), 0

    def compute_digest(self, messages: Sequence[BaseMessage], end: int | None = None) -> str:
        values: list[object] = [] if self._message_count else [self._tools]
        for message in messages[self._message_count : end]:
            state = message.additional_kwargs.get(STATE_KEY)
            values.append([message.type, message.name, _list_blocks(message), vars(message).get("tool_calls"), state])
            self._message_count += 1
        for value in values:
            self._hash.update(json.dumps(value, sort_keys=True, default=str).encode())
        return self._hash.hexdigest()[:16]
