"""Parsing of an OpenAPI document into operations with JSON schemas for their arguments."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from orchestrator.core.llm.json_schema import Schema, object_of
from orchestrator.core.templating.schema_dialects import transform_schema
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import flatten_list
from orchestrator.core.types.javascript_values import to_text

_METHODS = ("get", "post", "put", "delete", "patch")
_GROUPS_BY_LOCATION = {"path": "PathParameters", "query": "QueryParameters"}
_DELIMITERS_BY_STYLE = {"spaceDelimited": " ", "pipeDelimited": "|"}
_MAX_SCHEMA_VALUES = 200_000


@dataclass(frozen=True)
class Operation:
    name: str
    description: str
    method: str
    path: str
    parameters: Schema
    media_type: str
    query_parameters: dict[str, dict[str, Any]]
    """The Parameter Object of each query parameter, by name."""

    def serialize_query(self, name: str, value: Any) -> list[tuple[str, Any]]:
        """Return the query pairs for the `value` of the parameter `name`, in its `style` and `explode` form."""
        parameter = self.query_parameters.get(name, {})
        style = parameter.get("style", "form")
        if value is None:
            return []
        if "content" in parameter or not isinstance(value, list | dict):
            return [(name, value)]
        if isinstance(value, dict) and style == "deepObject":
            return [(f"{name}[{key}]", item) for key, item in value.items()]
        if parameter.get("explode", style not in _DELIMITERS_BY_STYLE):
            pairs = value.items() if isinstance(value, dict) else [(name, value)]
            return [(key, item) for key, items in pairs for item in flatten_list(items)]
        return [(name, join_values(value, _DELIMITERS_BY_STYLE.get(style, ",")))] if value else []


def join_values(value: Any, delimiter: str = ",") -> Any:
    """Join the items of a list, or the keys and values of an object. Any other `value` is returned unchanged."""
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    return delimiter.join(map(to_text, value)) if isinstance(value, list) else value


def index_servers(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the Server Objects of `document` by URL."""
    return {str(server.get("url", "")): server for server in document.get("servers") or () if isinstance(server, dict)}


def resolve_server_url(document: dict[str, Any], selected_url: str = "") -> str:
    """Return `selected_url`, or else the first server's URL, with each server variable set to its default."""
    servers = index_servers(document)
    url = selected_url or next(iter(servers), "")
    variables = servers.get(url, {}).get("variables") or {}

    def get_default(match: re.Match[str]) -> str:
        if (default := (variables.get(match[1]) or {}).get("default")) is None:
            cause = f"The variable {match[1]!r} in the server URL {url!r} has no default."
            raise FlowError(cause, "Add its `default` to the OpenAPI document.", code="bad-file")
        return to_text(default)

    return re.sub(r"\{([^{}]+)\}", get_default, url)


def parse_openapi_document(text: str | bytes) -> dict[str, Any]:
    import yaml

    try:
        try:
            document = json.loads(text)
        except ValueError:
            document = yaml.safe_load(text)
    except yaml.YAMLError, RecursionError:
        document = None
    if not isinstance(document, dict) or not isinstance(document.get("paths"), dict):
        raise FlowError("The document is not OpenAPI in YAML or JSON.", "Check the file or the link.", code="bad-file")
    return document


def iter_operations(document: dict[str, Any], selected_ids: list[str]) -> Iterator[Operation]:
    """Yield the operations that have an ID. A non-empty `selected_ids` restricts the result to those IDs."""
    for path, item in document["paths"].items():
        for method in filter(item.get, _METHODS):
            name = item[method].get("operationId")
            if name and (not selected_ids or name in selected_ids):
                definition = {key: item[method].get(key) for key in ("parameters", "requestBody")}
                path_parameters, definition = _ReferenceInliner(document).inline_references(
                    [item.get("parameters", []), definition]
                )
                parameters = path_parameters + (definition["parameters"] or [])
                schema, media_type = _build_arguments_schema(parameters, definition["requestBody"] or {})
                query = {parameter["name"]: parameter for parameter in parameters if parameter.get("in") == "query"}
                description = item[method].get("description") or item[method].get("summary") or name
                yield Operation(name, description, method.upper(), path, schema, media_type, query)


def _build_arguments_schema(parameters: list[dict[str, Any]], body: dict[str, Any]) -> tuple[Schema, str]:
    groups, required = {}, []
    for location, group in _GROUPS_BY_LOCATION.items():
        if members := {parameter["name"]: parameter for parameter in parameters if parameter.get("in") == location}:
            fields = {name: _build_parameter_schema(parameter) for name, parameter in members.items()}
            groups[group] = object_of(
                fields, (name for name in members if members[name].get("required") or location == "path")
            )
            required += [group] if groups[group]["required"] else []
    content = body.get("content", {})
    media_type = next((kind for kind in content if "json" in kind), next(iter(content), "application/json"))
    if content:
        groups["RequestBody"] = transform_schema(content[media_type].get("schema", {}), _relax_read_only)
        required += ["RequestBody"] if body.get("required") else []
    return object_of(groups, required), media_type


def _relax_read_only(schema: Schema) -> Schema:
    """Make each `readOnly` property optional, because `required` applies to it only in a response."""
    if isinstance(required := schema.get("required"), list):
        properties = (schema.get("properties") or {}).items()
        read_only = {name for name, item in properties if isinstance(item, dict) and item.get("readOnly")}
        schema["required"] = [name for name in required if name not in read_only]
    return schema


def _build_parameter_schema(parameter: dict[str, Any]) -> Schema:
    description = {"description": parameter["description"]} if parameter.get("description") else {}
    owner = next(iter(parameter.get("content", {}).values()), parameter)
    return {**owner.get("schema", {"type": "string"}), **description}


class _ReferenceInliner:
    """Inlines each `$ref`, which models do not accept. A cyclic or external reference becomes the empty schema."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document, self._remaining_values = document, _MAX_SCHEMA_VALUES

    def inline_references(self, value: Any, ancestors: tuple[str, ...] = ()) -> Any:
        self._remaining_values -= 1
        if self._remaining_values < 0:
            raise FlowError(
                f"An operation's schema is too large: it exceeds {_MAX_SCHEMA_VALUES:,} values.",
                "Select fewer endpoints.",
            )
        if isinstance(value, list):
            return [self.inline_references(item, ancestors) for item in value]
        if not isinstance(value, dict):
            return value if isinstance(value, str | int | float | None) else str(value)  # YAML has dates.
        if isinstance(reference := value.get("$ref"), str):
            return (
                {}
                if reference in ancestors
                else self.inline_references(self._resolve_reference(reference), (*ancestors, reference))
            )
        return {str(key): self.inline_references(item, ancestors) for key, item in value.items()}

    def _resolve_reference(self, reference: str) -> Any:
        target: Any = self._document if reference.startswith("#/") else {}
        for key in reference.split("/")[1:]:
            key = unquote(key).replace("~1", "/").replace("~0", "~")
            target = target.get(key, {}) if isinstance(target, dict) else {}
        return target
