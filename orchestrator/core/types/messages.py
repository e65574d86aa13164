"""Conversation messages as plain data that is cheap to store, to pass to user code and to convert for LangChain."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NotRequired, Self, TypedDict
from uuid import uuid4

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

type Role = Literal["system", "user", "assistant", "tool"]
_ROLES: dict[str, Role] = {"system": "system", "ai": "assistant", "AIMessageChunk": "assistant", "tool": "tool"}
_OPTIONAL_FIELDS = ("name", "node", "images", "files", "tool_calls", "tool_call_id", "native", "attachment", "id")


class ToolCall(TypedDict):
    id: str
    name: str
    args: dict[str, Any]
    error: NotRequired[str]
    """The reason why the model's arguments could not be parsed."""


class LogPosition(NamedTuple):
    """The location of a message in the message log of a session."""

    log: str
    turn: int
    offset: int
    """The index among the messages of the turn."""
    ordinal: int
    """The index among the messages that were read together, which is consecutive for adjacent messages."""


@dataclass
class Message:
    """One message of a conversation. Do not mutate it, because its LangChain conversion is cached."""

    role: Role
    content: str
    name: str = ""
    node: str = ""
    """The id of the node that added the message."""
    images: Sequence[str] = ()
    files: Mapping[str, Any] | None = field(default=None, repr=False)
    """The message's uploads by URL, for a flow that reads them in later turns. They are not sent to models."""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str = ""
    native: dict[str, Any] | None = field(default=None, repr=False)
    """Provider-specific data, such as the signed thinking blocks that must be sent back with the tool calls."""
    position: LogPosition | None = field(default=None, repr=False, compare=False)
    """Where the message was read from, so that a trace can refer to it."""
    attachment: str = field(default="", repr=False, compare=False)
    """The full-text uploads of an earlier question. Models receive them before `content`, and transcripts omit them."""
    provider_calls: Sequence[dict[str, Any]] = field(default=(), repr=False, compare=False)
    """The calls of built-in tools that the provider executed for this reply."""
    is_paused: bool = field(default=False, repr=False, compare=False)
    """Whether the provider paused its built-in tools, and continues the reply when it is sent back."""
    id: str = field(default="", repr=False, compare=False)
    """The message's id in the state of the flow's graph, if it has been there. It is not sent to models."""

    @property
    def model_text(self) -> str:
        """The text that a model receives."""
        return f"{self.attachment}\n\n{self.content}" if self.attachment else self.content

    def to_dict(self) -> dict[str, Any]:
        """Return the non-empty fields, from which `Message(**data)` restores the message."""
        optional = {name: value for name in _OPTIONAL_FIELDS if (value := getattr(self, name))}
        return {"role": self.role, "content": self.content, **optional}

    def to_openai(self) -> dict[str, Any]:
        """Return the message in OpenAI's format. Stored traces depend on this format, so it must not change."""
        data: dict[str, Any] = {"role": self.role, "content": self.model_text}
        if self.role == "tool":
            data["tool_call_id"] = self.tool_call_id
        elif self.name and self.role != "system":
            data["name"] = self.name
        if self.tool_calls:
            data |= {"content": self.content or None, "tool_calls": list(map(format_openai_tool_call, self.tool_calls))}
        elif self.images:
            image_blocks = ({"type": "image_url", "image_url": {"url": url}} for url in self.images)
            data["content"] = [{"type": "text", "text": self.model_text}, *image_blocks]
        return data

    @classmethod
    def from_langchain(cls, message: BaseMessage) -> Self:
        """Convert a LangChain `message`, reducing content blocks to their text and image URLs."""
        content = message.content
        calls = [
            ToolCall(id=call["id"] or "", name=call["name"], args=call["args"])
            for call in getattr(message, "tool_calls", ())
        ] + [
            ToolCall(id=call["id"] or "", name=call["name"] or "unnamed", args={}, error="not valid JSON")
            for call in getattr(message, "invalid_tool_calls", ())
        ]
        used_ids = {""}
        for call in calls:
            if call["id"] in used_ids:  # Some servers omit the id, or repeat it within one reply.
                call["id"] = f"call_{uuid4().hex[:24]}"
            used_ids.add(call["id"])
        extras = {key: value for key, value in message.additional_kwargs.items() if value and key != "tool_calls"}
        is_text = isinstance(content, str)
        return cls(
            _ROLES.get(message.type, "user"),
            content if isinstance(content, str) else str(message.text),
            name=message.name or "",
            images=() if is_text else _extract_image_urls(message),
            tool_calls=calls,
            tool_call_id=getattr(message, "tool_call_id", ""),
            native={"content": content, "additional_kwargs": extras} if calls and (extras or not is_text) else None,
        )

    @cached_property
    def _langchain(self) -> BaseMessage:
        from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

        # Without `id=None`, LangChain generates an id, which costs as much as the rest of the message.
        identifiers: dict[str, Any] = {"name": self.name or None, "id": None}
        if self.role == "system":
            return SystemMessage(self.content, id=None)
        if self.role == "tool":
            return ToolMessage(self.content, tool_call_id=self.tool_call_id, **identifiers)
        if self.role == "assistant":
            calls = [{"id": call["id"], "name": call["name"], "args": call["args"]} for call in self.tool_calls]
            return AIMessage(**self.native or {"content": self.content}, tool_calls=calls, **identifiers)
        if not self.images:
            return HumanMessage(self.model_text, **identifiers)
        image_blocks = ({"type": "image_url", "image_url": {"url": url}} for url in self.images)
        return HumanMessage([{"type": "text", "text": self.model_text}, *image_blocks], **identifiers)

    def to_langchain(self) -> BaseMessage:
        """Return the LangChain message. It is cached, because every model call resends the conversation."""
        return self._langchain


def format_openai_tool_call(call: Mapping[str, Any]) -> dict[str, Any]:
    """Return `call` in OpenAI's format. Arguments that are not valid JSON are a string, which is left unchanged."""
    arguments = call["args"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
    return {"type": "function", "id": call["id"], "function": {"name": call["name"], "arguments": text}}


def _extract_image_urls(message: BaseMessage) -> list[str]:
    return [
        block.get("url") or f"data:{block.get('mime_type')};base64,{block.get('base64')}"
        for block in message.content_blocks
        if block["type"] == "image"
    ]


def build_system_messages(text: str) -> list[Message]:
    """Return a list with one system message, or an empty list if `text` is empty."""
    return [Message("system", text)] if text else []


def format_transcript(messages: Iterable[Message]) -> str:
    role_labels = {"user": "Human", "assistant": "Assistant", "system": "System", "tool": "Tool"}
    return "\n".join(f"{role_labels[message.role]}: {message.content}" for message in messages)


def split_turns(messages: Iterable[Message]) -> list[list[Message]]:
    """Group `messages` into turns, each of which starts at a user's question and includes the agents' messages."""
    turns: list[list[Message]] = []
    for message in messages:
        if not turns or (message.role == "user" and not message.node):
            turns.append([])
        turns[-1].append(message)
    return turns


def normalize_tool_messages(messages: Sequence[Message]) -> list[Message]:
    """Return `messages` with distinct tool call ids and each call followed by its result, as providers require.

    A result belongs to the latest earlier message that has a call with its id. A result with no call is user text.
    """
    if not any(message.tool_calls or message.role == "tool" for message in messages):
        return list(messages)
    groups: list[tuple[Message, list[Message]]] = []
    results_by_id: dict[str, list[Message]] = {}
    for message in messages:
        if message.role != "tool":
            groups.append((message, results := list[Message]()))
            results_by_id |= {call["id"]: results for call in message.tool_calls}
        elif message.tool_call_id in results_by_id:
            results_by_id[message.tool_call_id].append(message)
        else:
            groups.append((Message("user", message.content, node=message.node), []))
    used_ids: set[str] = set()
    return [item for message, results in groups for item in _match_calls_to_results(message, results, used_ids)]


def _match_calls_to_results(message: Message, results: Sequence[Message], used_ids: set[str]) -> list[Message]:
    """Return `message` and one result per call, or only its text if a result is missing. Updates `used_ids`."""
    if not message.tool_calls:
        return [message]
    unmatched, calls, matched = list(results), list[ToolCall](), list[Message]()
    for call in message.tool_calls:
        result = next((result for result in unmatched if result.tool_call_id == call["id"]), None)
        if result is None:
            return [replace(message, tool_calls=(), native=None)] if message.content else []
        unmatched.remove(result)
        call_id = f"repeated_{len(used_ids)}" if call["id"] in used_ids else call["id"]
        used_ids.add(call_id)
        calls.append({**call, "id": call_id})
        matched.append(result if call_id == call["id"] else replace(result, tool_call_id=call_id))
    return [message if calls == list(message.tool_calls) else replace(message, tool_calls=calls), *matched]
