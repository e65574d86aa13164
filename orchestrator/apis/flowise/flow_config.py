"""The response of Flowise's `flow-config` route, which lists the inputs that `overrideConfig` can name."""

from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.core.types.javascript_values import try_parse_json_container

_JSON_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_CREDENTIAL_KEYS = ("credential", "FLOWISE_CREDENTIAL_ID")


def list_configurable_inputs(nodes: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the name and the type of each input of the exported `nodes`. Credentials cannot be overridden."""
    return [
        {"node": node["data"].get("label"), "nodeId": node["id"], **description}
        for node in nodes
        for parameter in _list_objects(node["data"].get("inputParams"))
        if (description := _describe_parameter(parameter, node["data"]["inputs"]))
    ]


def get_json_type(value: Any) -> str:
    return _JSON_TYPE_NAMES.get(type(value), "string")


def _list_objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _describe_parameter(parameter: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any] | None:
    name = parameter.get("name")
    description = {"label": parameter.get("label"), "name": name, "type": _describe_type(parameter)}
    match parameter.get("type"):
        case "credential":
            return None
        case "file":
            return description | {"name": "files"}
        case "array":
            schema = {
                str(item.get("name")): f"({_describe_type(item)})" if item.get("options") else _describe_type(item)
                for item in _list_objects(parameter.get("array"))
            }
            return description | {"schema": schema}
    if not parameter.get("loadConfig"):
        return description
    if not isinstance(config := try_parse_json_container(inputs.get(f"{name}Config")), dict):
        return None
    schema = {key: get_json_type(value) for key, value in config.items() if key not in (name, *_CREDENTIAL_KEYS)}
    return {"label": f"{parameter.get('label')} Config", "name": f"{name}Config", "type": "json", "schema": schema}


def _describe_type(parameter: Mapping[str, Any]) -> str:
    match parameter.get("type"):
        case "options":
            return ", ".join(str(option.get("name")) for option in _list_objects(parameter.get("options"))) or "string"
        case "file":
            return str(parameter.get("fileType") or "file")
        case "password" | None:
            return "string"
        case type_name:
            return str(type_name)
