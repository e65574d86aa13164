"""Conversion of a graph's input, config and resume values to the requests of a turn."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import ValidationError

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.messages import Message
from orchestrator.core.types.pause import Pending
from orchestrator.core.types.request import Request, ResumeRequest
from orchestrator.engine.loader import describe_validation_errors

type RequestValidator = Callable[[Request], Awaitable[None]]
_CONFIGURABLE_FIELDS = ("vars", "overrides", "uploads", "form")


def build_graph_request(
    configurable: Mapping[str, Any], question: BaseMessage | None = None, history: Sequence[Message] = ()
) -> Request:
    """Return the request for `question`, with the fields that `configurable` sets."""
    message = Message.from_langchain(question) if question else Message("user", "")
    fields = {name: configurable[name] for name in _CONFIGURABLE_FIELDS if configurable.get(name) is not None}
    images = [{"type": "url", "mime": "image/*", "data": url} for url in message.images]
    fields["uploads"] = [*fields.get("uploads", ()), *images]
    fields["history"] = [item for item in history if item.role != "tool" and item.content]
    try:
        return Request(question=message.content, **fields)
    except ValidationError as error:
        raise FlowError.from_problems(describe_validation_errors(error, "The request's", "bad-request")) from None


def build_reply(pending: Pending, value: Any) -> ResumeRequest:
    """Return the reply for the resume `value`. An approval also accepts `{"answer": ..., "feedback": ...}`."""
    if pending.kind == "approval" and isinstance(value, dict) and "answer" in value:
        return ResumeRequest(answer=value["answer"], feedback=str(value.get("feedback") or ""), to=pending.id)
    return ResumeRequest(answer=value, to=pending.id)
