"""The tools that one caller sees: their names, descriptions and schemas."""

import re
from collections import Counter
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from fastapi import Request as HttpRequest

from orchestrator.apis.pause_answers import build_answer_schema
from orchestrator.server.auth import Caller, is_origin_allowed
from orchestrator.server.dependencies import FlowAccess, ServerContext
from orchestrator.server.flow_registry import ServedFlow

_INVALID_NAME_CHARACTERS = re.compile(r"[^A-Za-z0-9_.-]+")
_MAX_NAME_LENGTH = 128
_ANNOTATIONS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}
"""The hints with which a client asks its user before a call. Any flow may call a tool, or be edited to call one."""
_ARGUMENT_SCHEMAS = {
    "question": {
        "type": "string",
        "description": "The complete question or task. For a paused session, the user's answer.",
    },
    "session": {
        "type": "string",
        "description": "The conversation to start or continue. Without it, a new conversation starts.",
    },
}
_OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "answer": {"type": "string", "description": "The answer, or the question of a paused run."},
        "session": {"type": "string"},
        "pauses": {"type": "array", "items": {"type": "object"}, "description": "The open requests for human input."},
        "notices": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["answer", "session"],
}


@dataclass(frozen=True)
class ToolCatalog:
    context: ServerContext
    http_request: HttpRequest
    caller: Caller
    only_flow: ServedFlow | None = None
    """The flow of a per-flow endpoint, or None for all flows that `caller` may call."""

    def describe_tools(self) -> list[dict[str, Any]]:
        return [
            _describe_tool(name, served)
            for name, served in self._index_flows().items()
            if served.loaded_flow and not served.flow.info.webhook
            if is_origin_allowed(self.http_request.headers, served.settings.server.origins)
        ]

    def authorize_tool(self, name: str) -> FlowAccess | None:
        """Return access to the flow whose tool or own name is `name`, or None if the caller has no such tool."""
        flows = self._index_flows()
        served = flows.get(name) or next((served for served in flows.values() if served.name == name), None)
        return self.context.authorize_flow(self.http_request, self.caller, served.name) if served else None

    def _index_flows(self) -> dict[str, ServedFlow]:
        if served := self.only_flow:
            return {served.settings.server.mcp_tool or _derive_tool_names([served.name])[0]: served}
        flows = self.context.list_flows(self.caller)
        return dict(zip(_derive_tool_names([served.name for served in flows]), flows, strict=True))


def _derive_tool_names(flow_names: list[str]) -> list[str]:
    """Return a name that MCP allows for each flow. A digest, unlike a number, survives the addition of a flow."""
    names = [_INVALID_NAME_CHARACTERS.sub("_", flow_name) for flow_name in flow_names]
    counts = Counter(names)
    return [
        name
        if len(name) <= _MAX_NAME_LENGTH and (name == flow_name or (flow_name.isascii() and counts[name] == 1))
        else _append_digest(name, flow_name)
        for name, flow_name in zip(names, flow_names, strict=True)
    ]


def _append_digest(name: str, flow_name: str) -> str:
    suffix = f"_{sha256(ascii(flow_name).encode()).hexdigest()[:8]}"
    return (name.strip("_") or "flow")[: _MAX_NAME_LENGTH - len(suffix)] + suffix


def _describe_tool(name: str, served: ServedFlow) -> dict[str, Any]:
    input_schema: dict[str, Any] = {"type": "object", "properties": _ARGUMENT_SCHEMAS, "required": ["question"]}
    if form := served.flow.info.start_screen.form:
        form_schema = build_answer_schema(form) | {"description": "The form that starts the flow."}
        input_schema = {"type": "object", "properties": _ARGUMENT_SCHEMAS | {"form": form_schema}}
    title = served.flow.info.title or served.name
    return {
        "name": name,
        "title": title,
        "description": served.settings.server.mcp_description or f'Ask the flow "{title}" a question.',
        "inputSchema": input_schema,
        "outputSchema": _OUTPUT_SCHEMA,
        "annotations": _ANNOTATIONS,
    }
