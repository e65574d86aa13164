"""Adds Anthropic's cache markers to a request.

A marked prefix costs 1.25 times the input price when it is written, and at most a tenth when it is read. So a marker
goes only at the end of a prefix that a later request is likely to repeat.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.core.llm.request_form import ModelRequest, is_openai_protocol, move_name_into_text
from orchestrator.core.types.messages import Message

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

_MIN_PREFIX_LENGTH = 2048
"""In characters. No model caches fewer than 512 tokens."""
_LOOKBACK_MESSAGES = 18
"""A marker finds an entry only within the 20 blocks before it, so a second marker extends that range."""
_MAX_PREFIX_HASHES = 2048


def build_marked_messages(request: ModelRequest, prefix_hashes: dict[int, None]) -> list[BaseMessage]:
    """Return the messages of `request` with at most four markers, and update the calling node's `prefix_hashes`."""
    # A marked message cannot have a name, and a message must not change when a marker moves to it.
    messages = list(map(move_name_into_text, request.messages))
    converted = [message.to_langchain() for message in messages]
    indexes = _select_prefix_ends(messages[: len(messages) - request.appended_count], prefix_hashes)
    prefix_length, markable_index = len(str(request.tools)), None
    # LangChain removes a marker from an assistant message in OpenAI's format.
    unmarkable_role = "assistant" if is_openai_protocol(request.model) else None
    for index, message in enumerate(messages):
        prefix_length += len(message.model_text)
        has_other_blocks = message.tool_calls or message.images or message.is_paused
        if message.content.strip() and not (has_other_blocks or message.role == unmarkable_role):
            markable_index = index if prefix_length >= _MIN_PREFIX_LENGTH else None
        if index in indexes and markable_index is not None:
            converted[markable_index] = _add_marker(messages[markable_index])
    return converted


def _select_prefix_ends(messages: Sequence[Message], prefix_hashes: dict[int, None]) -> set[int]:
    """Return the indexes at which the system prompt, the conversation and a running tool loop end."""
    system_count = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    # Retrieved passages change the system prompt in every call, and a window memory changes the first message.
    is_first_call = not prefix_hashes
    is_system_stable = _record_prefix(messages[:system_count], prefix_hashes) or is_first_call
    is_history_stable = _record_prefix(messages[: system_count + 1], prefix_hashes) or is_first_call
    indexes = {system_count - 1} if is_system_stable else set()
    if is_history_stable:
        # The last user message holds what changes: the question, or a supervisor's instructions.
        end = max((index for index, message in enumerate(messages) if message.role == "user"), default=0) - 1
        indexes |= {end, end - _LOOKBACK_MESSAGES}
    if messages and messages[-1].role == "tool":
        indexes.add(len(messages) - 1)
    return indexes


def _record_prefix(messages: Sequence[Message], prefix_hashes: dict[int, None]) -> bool:
    """Add the hash of `messages` to `prefix_hashes`, and return whether it was already there."""
    prefix_hash = hash(tuple(message.content for message in messages))
    is_known = prefix_hashes.pop(prefix_hash, False) is None
    prefix_hashes[prefix_hash] = None
    if len(prefix_hashes) > _MAX_PREFIX_HASHES:
        del prefix_hashes[next(iter(prefix_hashes))]
    return is_known


def _add_marker(message: Message) -> BaseMessage:
    block = {"type": "text", "text": message.model_text, "cache_control": {"type": "ephemeral"}}
    return message.to_langchain().model_copy(update={"content": [block]})
