"""Conversion between a flow's messages and the LangChain messages in the `messages` key of its graph."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage

from orchestrator.core.types.messages import Message


def to_graph_message(message: Message) -> BaseMessage:
    """Return `message` as a graph's caller expects it. A worker's reply has the role `user` only within its team."""
    if not message.node:
        return message.to_langchain().model_copy(update={"id": message.id, "response_metadata": {}})
    converted = (
        AIMessage(message.content, name=message.name or None) if message.role == "user" else message.to_langchain()
    )
    metadata = {"node": message.node, "role": message.role}
    return converted.model_copy(update={"id": message.id, "response_metadata": metadata})


def from_graph_message(message: BaseMessage) -> Message:
    """Reverse `to_graph_message`."""
    converted = replace(Message.from_langchain(message), id=message.id or "")
    if node := get_author_node(message):
        return replace(converted, node=node, role=message.response_metadata["role"])
    return converted


def get_author_node(message: BaseMessage) -> str:
    """Return the id of the node that added `message`, or an empty string."""
    metadata = message.response_metadata
    return str(metadata.get("node", "")) if "role" in metadata else ""


def is_same_message(graph_message: BaseMessage, message: Message) -> bool:
    """Return whether the two are equal in the fields that a session stores and a graph shows."""

    def get_fields(item: Message) -> object:
        calls = [(call["id"], call["name"], call["args"]) for call in item.tool_calls]
        return item.role, item.model_text, item.name, item.node, item.tool_call_id, calls

    return get_fields(from_graph_message(graph_message)) == get_fields(message)


def find_question(messages: Sequence[BaseMessage], question_id: str | None = None) -> int | None:
    """Return the index of the message with `question_id`, or else of the user's last message, or else None."""
    indexes = [index for index, message in enumerate(messages) if message.type == "human"]
    return next((index for index in indexes if messages[index].id == question_id), max(indexes, default=None))
