"""A served flow as a record of Flowise's API. No record has a secret, and only an operator's has prompts."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from orchestrator.apis.flowise.flow_config import get_json_type
from orchestrator.core.config.limits import Limits
from orchestrator.core.config.redaction.redactor import MASK
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.engine.export_file import ExportFile
from orchestrator.engine.flow import Flow
from orchestrator.importing.secret_extraction import SecretExtractor
from orchestrator.server.encoding import format_timestamp
from orchestrator.server.flow_registry import ServedFlow

WORKSPACE_ID = "default"
_FLOW_TYPES = {"chain": "CHATFLOW", "team": "MULTIAGENT", "sequential": "MULTIAGENT"}
_FORM_INPUT_NAMES = ("startInputType", "formTitle", "formDescription", "formInputTypes")
_UNUSED_COLUMNS = (
    *("apikeyid", "apiConfig", "analytic", "speechToText", "textToSpeech"),
    *("followUpPrompts", "category", "mcpServerConfig"),
)


def get_flow_id(served: ServedFlow) -> str:
    return next(iter(served.ids), served.name)


def get_flow_type(flow: Flow) -> str:
    return _FLOW_TYPES.get(flow.kind, "AGENTFLOW")


def serialize_flow(served: ServedFlow, flow_data: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the record of `served`. Without `flow_data`, its nodes have no inputs other than the start form."""
    info, modified = served.flow.info, format_timestamp(served.modified_at)
    flow_data = flow_data or {
        "nodes": [serialize_node(node.spec) for node in info.nodes.values()],
        "edges": _serialize_edges(served.flow),
    }
    return {
        "id": get_flow_id(served),
        "name": info.title or served.name,
        "flowData": encode_json(flow_data).decode(),
        "deployed": True,
        "isPublic": served.settings.server.public,
        "chatbotConfig": encode_json(build_chatbot_config(served)).decode(),
        "type": get_flow_type(served.flow),
        "createdDate": modified,
        "updatedDate": modified,
        "webhookSecretConfigured": bool(served.flow.info.webhook and served.flow.info.webhook.webhook_enable_auth),
        "workspaceId": WORKSPACE_ID,
        **dict.fromkeys(_UNUSED_COLUMNS),
    }


def serialize_node(spec: NodeSpec) -> dict[str, Any]:
    inputs = {name: spec.inputs.get(name) for name in _FORM_INPUT_NAMES if "startInputType" in spec.inputs}
    data = {"id": spec.id, "name": spec.type, "label": spec.label, "category": spec.category, "inputs": inputs}
    return {"id": spec.id, "position": {"x": spec.box[0], "y": spec.box[1]}, "data": data}


def build_chatbot_config(served: ServedFlow) -> dict[str, Any]:
    """Return the widget's settings, which anyone may read."""
    # FastGPT's `chatConfig` is not for the widget, and has prompts and the defaults of private variables.
    exported_config = {} if served.flow.kind == "workflow" else served.flow.info.chat_config
    config = {
        name: value
        for name, value in {**exported_config, **served.settings.server.chatbot}.items()
        if not name.startswith(("allowedOrigins", "postProcessing"))
    }
    return config | {"followUpPrompts": {"status": bool(served.settings.follow_ups.model)}}


def mask_secrets(flow: Flow, value: Any) -> Any:
    """Return the JSON data `value` without the secrets that `flow` has read or that `import` would extract."""
    masked = flow.environment.credentials.redact_value(value)  # First, because a pattern may match part of a secret.
    return SecretExtractor(is_available=lambda _name, _value: True).extract_secrets(masked, owner="")


async def read_flow_data(served: ServedFlow) -> dict[str, Any] | None:
    """Return the nodes with their inputs and the edges, with secrets masked, or None for a FastGPT or a broken flow."""
    if served.error:
        return None
    cache = served.flow.environment.shared_cache
    if "flow_data" not in cache:
        cache["flow_data"] = await asyncio.to_thread(_read_masked_flow_data, served)
    flow_data: dict[str, Any] | None = cache["flow_data"]
    return flow_data


def _read_masked_flow_data(served: ServedFlow) -> dict[str, Any] | None:
    specs = [node.spec for node in served.flow.info.nodes.values()]
    if any(spec.origin != "flowise" for spec in specs):
        return None
    if exported := _find_exported_flow_data(served):
        nodes, edges = list(map(_mask_password_inputs, exported["nodes"])), exported.get("edges", [])
    elif served.changed_files:  # Only the version that was loaded says which of its inputs are passwords.
        return None
    else:  # A YAML flow has no export.
        nodes, edges = list(map(_serialize_node_with_inputs, specs)), _serialize_edges(served.flow)
    return dict(mask_secrets(served.flow, {"nodes": nodes, "edges": edges}))


def _find_exported_flow_data(served: ServedFlow) -> Any:
    with suppress(FlowError):
        export = _read_export(served.path, served.file_signatures[served.path], served.settings.limits)
        for record in export.list_flow_records():
            if served.selected_name in (None, record.get("id"), record.get("name")):
                flow_data = try_parse_json_container(record["flowData"])
                return flow_data if isinstance(flow_data["nodes"], list) else None
    return None


def _serialize_node_with_inputs(spec: NodeSpec) -> dict[str, Any]:
    node = serialize_node(spec)
    parameters = [{"name": name, "label": name, "type": get_json_type(value)} for name, value in spec.inputs.items()]
    return node | {"data": node["data"] | {"inputs": dict(spec.inputs), "inputParams": parameters}}


def _serialize_edges(flow: Flow) -> list[dict[str, str]]:
    return [{"source": link.source, "target": link.target} for link in flow.info.connections]


@lru_cache(maxsize=1)
def _read_export(path: Path, _signature: object, limits: Limits) -> ExportFile:
    """Parse `path` once for all the flows of a workspace."""
    return ExportFile.from_path(path, limits)


def _mask_password_inputs(node: dict[str, Any]) -> dict[str, Any]:
    data = node["data"]
    names = {entry.get("name") for entry in data.get("inputParams") or () if entry.get("type") == "password"}
    inputs = {name: MASK if value and name in names else value for name, value in (data.get("inputs") or {}).items()}
    return node | {"data": data | {"inputs": inputs}}
