"""Conversion of each kind of external call to and from human-readable data."""

import json
import re
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import urlencode
from uuid import uuid4

from pydantic import TypeAdapter

from orchestrator.core.http.messages import FilePart, HttpResponse
from orchestrator.core.runtime.environment import CallKind
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.messages import Message
from orchestrator.core.types.result import Source, ToolUse
from orchestrator.core.types.search import SearchHit
from orchestrator.core.types.tools import Offer
from orchestrator.recording.redaction import SECRET_NAME

SETUP_CALL_KINDS: tuple[CallKind, ...] = ("tools", "documents")
"""A loaded flow makes these calls once, so the turn that contains them depends on when the flow was loaded."""
_VOLATILE_HEADER = re.compile(r"date|age|expires|server|connection|content-length|.*(?:-id|-ray|ratelimit.*)")


def to_json_data(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_encode_object))


def _encode_object(value: Any) -> Any:
    if isinstance(value, FilePart):
        return f"{value.filename} {_summarize_bytes(value.content)}"
    return dict(value) if isinstance(value, Mapping) else vars(value) if isinstance(value, Message) else str(value)


def _summarize_bytes(content: bytes) -> str:
    return f"({len(content)} bytes, {sha256(content).hexdigest()[:12]})"


def _drop_empty_fields(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [], (), {})}


def serialize_request(kind: CallKind, request: dict[str, Any]) -> Any:
    if kind == "model":
        tools = [to_json_text(tool.get("function", tool)) for tool in request.get("tools", ())]
        request = request | {"messages": list(map(_serialize_message, request["messages"])), "tools": tools}
    elif kind == "http":  # Headers are omitted, because they carry credentials.
        query = urlencode(request.get("params") or {}, doseq=True)
        url = request["url"] + ("&" if "?" in request["url"] else "?") * bool(query) + query
        body = request.get("body")
        request = {
            "to": f"{request['method']} {url}",
            "json": request.get("json"),
            "form": request.get("form"),
            "body": _decode_text(body, _summarize_bytes) if isinstance(body, bytes) else body,
        }
    return to_json_data(_drop_empty_fields(**request))


def convert_to_version_0_1(request: Any) -> Any:
    """Return a worker's serialized `request` as version 0.1 recorded it, with the instructions in the system prompt."""
    messages = request.get("messages", []) if isinstance(request, dict) else []
    for index, message in reversed(list(enumerate(messages))):
        text = message.get("user", "")
        if text.startswith("Your supervisor asks: ") and "system" in messages[0]:
            system_message = {"system": f"{messages[0]['system']}\n\n{text}"}
            return request | {"messages": [system_message, *messages[1:index], *messages[index + 1 :]]}
    return request


def _serialize_message(message: Message) -> dict[str, Any]:
    """Serialize `message` without its tool call ids, which differ in every response."""
    calls = [{key: value for key, value in call.items() if key != "id"} for call in message.tool_calls]
    images = [_summarize_bytes(image.encode()) if image.startswith("data:") else image for image in message.images]
    return {message.role: message.content, **_drop_empty_fields(name=message.name, calls=calls, images=images)}


def _decode_text(content: bytes, fallback: Callable[[bytes], str | bytes]) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return fallback(content)


def serialize_reply(kind: CallKind, value: Any) -> Any:
    match kind:
        case "model":
            provider_fields = {"provider_calls": value[0].provider_calls, "is_paused": value[0].is_paused or None}
            return to_json_data(_serialize_message(value[0]) | _drop_empty_fields(thought=value[1], **provider_fields))
        case "http":
            stable_names = (name for name in sorted(value.headers) if not _VOLATILE_HEADER.fullmatch(name))
            headers = {name: value.headers[name] for name in stable_names if not SECRET_NAME.search(name)}
            body = _decode_text(value.body, bytes)
            return {"status": value.status, **_drop_empty_fields(url=value.url, headers=headers, body=body)}
        case "tool":
            sources = [source.to_flowise_dict() for source in value.sources]
            optional_fields = _drop_empty_fields(sources=sources, artifacts=value.artifacts, error=value.error)
            return to_json_data({"output": value.output, **optional_fields})
        case "search":
            return to_json_data(
                [
                    hit.source.to_flowise_dict() | _drop_empty_fields(score=hit.score and round(float(hit.score), 6))
                    for hit in value
                ]
            )
        case "documents":
            return to_json_data([source.to_flowise_dict() for source in value])
        case "tools":
            return to_json_data([definition._asdict() for definition in value])
    return to_json_data(value) if kind == "function" else None


def deserialize_reply(kind: CallKind, data: Any, request: dict[str, Any]) -> Any:
    match kind:
        case "model":
            calls = [{"id": f"call_{uuid4().hex[:24]}", **call} for call in data.get("calls", ())]
            fields = {
                "role": "assistant",
                "content": data["assistant"],
                "name": data.get("name", ""),
                "tool_calls": calls,
                "provider_calls": data.get("provider_calls", ()),
                "is_paused": data.get("is_paused", False),
            }
            return TypeAdapter(Message).validate_python(fields), data.get("thought", "")
        case "http":
            body = data.get("body", "")
            content = body if isinstance(body, bytes) else body.encode()
            return HttpResponse(data["status"], data.get("headers", {}), content, data.get("url", ""))
        case "tool":
            sources = list(map(_deserialize_source, data.get("sources", ())))
            artifacts, error = data.get("artifacts", []), data.get("error", "")
            return ToolUse(request["tool"], request["arguments"], data["output"], sources, artifacts, error=error)
        case "search":
            return [SearchHit(_deserialize_source(hit), hit.get("score")) for hit in data]
        case "documents":
            return list(map(_deserialize_source, data))
        case "tools":
            return [Offer(**definition) for definition in data]
    return data


def _deserialize_source(data: dict[str, Any]) -> Source:
    return Source(data["pageContent"], data["metadata"])
