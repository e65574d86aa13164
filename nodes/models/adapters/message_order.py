"""Normalizes the messages of teams and sequential flows for providers that restrict the order of roles."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

_CONTINUE_PROMPT = "Go on, as your instructions say."


class OrderedChatModel(BaseChatModel):
    """Normalizes the messages of asynchronous calls. It must precede the provider's class among a model's bases."""

    def prepare_messages(self, messages: Sequence[BaseMessage], options: dict[str, Any]) -> list[BaseMessage]:
        """Return the messages to send in a call whose keyword arguments are `options`."""
        return normalize_turn_order(messages)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return await super()._agenerate(self.prepare_messages(messages, kwargs), stop, run_manager, **kwargs)

    def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        return super()._astream(self.prepare_messages(messages, kwargs), stop, run_manager, **kwargs)


def normalize_turn_order(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return `messages` with one leading system message, no empty turn, and no assistant turn at either end.

    Providers reject a final assistant message, or treat it as a prefill of the reply.
    """
    system_count = next((index for index, message in enumerate(messages) if message.type != "system"), len(messages))
    instructions = "\n\n".join(message.text for message in messages[:system_count] if message.text.strip())
    turns = [_convert_to_turn(message) for message in messages[system_count:] if not _is_empty(message)]
    if not turns or turns[0].type == "ai":
        turns.insert(0, HumanMessage(_CONTINUE_PROMPT))
    if turns[-1].type == "ai" and not _is_paused(turns[-1]):
        turns.append(HumanMessage(_CONTINUE_PROMPT))
    if instructions and not isinstance(blocks := messages[system_count - 1].content, str):  # It has a cache marker.
        earlier = [{"type": "text", "text": item.text} for item in messages[: system_count - 1] if item.text.strip()]
        return [SystemMessage([*earlier, *blocks]), *turns]
    return [SystemMessage(instructions), *turns] if instructions else turns


def _is_paused(message: BaseMessage) -> bool:
    """Return whether `message` has blocks of Claude's built-in tools. Claude continues such a final turn."""
    blocks = (block for block in message.content if isinstance(block, dict))
    return any(str(block.get("type")).endswith(("server_tool_use", "_tool_result")) for block in blocks)


def _is_empty(message: BaseMessage) -> bool:
    content = message.content.strip() if isinstance(message.content, str) else message.content
    return not (content or message.type == "tool" or (isinstance(message, AIMessage) and message.tool_calls))


def _convert_to_turn(message: BaseMessage) -> BaseMessage:
    """Convert a system message to a user turn, and move a user's name into the text, where a supervisor sees it."""
    if message.type == "system":
        return HumanMessage(message.content)
    if message.type == "human" and message.name and isinstance(message.content, str):
        return HumanMessage(f"{message.name}: {message.content}")
    return message
