"""Conversion of a node's structured output rows to a JSON Schema."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from orchestrator.core.llm.json_schema import Schema, SchemaProperty, object_of
from orchestrator.core.types.javascript_values import parse_lenient_json
from orchestrator.nodes.agentflow.variables import VariableResolver

_PRIMITIVE_TYPES: dict[type, str] = {str: "string", bool: "boolean", int: "number", float: "number"}


class OutputField(SchemaProperty):
    item_shape: Any = Field(None, alias="jsonSchema")
    """The JSON Schema or an example of one item, for the type `jsonArray`."""

    def build_schema(self, variables: VariableResolver) -> Schema:
        resolved = {
            "description": variables.resolve_text(self.description),
            "enum_values": variables.resolve_text(self.enum_values),
        }
        schema = self.model_copy(update=resolved).to_json_schema()
        if self.type != "jsonArray":
            return schema
        shape = _parse_shape(variables.resolve_value(self.item_shape))
        return schema | {
            "type": "array",
            "items": _infer_schema(shape) if isinstance(shape, dict) else {"type": "object"},
        }


def _parse_shape(shape: Any) -> Any:
    try:
        return parse_lenient_json(shape) if isinstance(shape, str) else shape
    except ValueError:
        return None


def build_output_schema(rows: Sequence[OutputField], variables: VariableResolver) -> Schema | None:
    fields = {row.key: row.build_schema(variables) for row in rows if row.key}
    return object_of(fields) if fields else None


def _infer_schema(shape: Any) -> Schema:
    """Return the schema for `shape`, which is a JSON Schema, a mapping of field schemas or an example value."""
    if isinstance(shape, list):
        return {"type": "array", "items": _infer_schema(shape[0]) if shape else {}}
    if not isinstance(shape, Mapping):
        return {"type": _PRIMITIVE_TYPES[type(shape)]} if type(shape) in _PRIMITIVE_TYPES else {}
    if shape.get("type") not in ("string", "number", "integer", "boolean", "array", "object"):
        return _infer_object_schema(shape)
    schema = {key: shape[key] for key in ("type", "description", "enum") if key in shape}
    if shape["type"] == "array":
        return schema | {"items": _infer_schema(shape["items"]) if shape.get("items") else {}}
    if not isinstance(properties := shape.get("properties"), Mapping):
        return schema
    schema |= _infer_object_schema(properties)
    if isinstance(required := shape.get("required"), list):
        schema["required"] = [key for key in schema["required"] if key in required]
    return schema


def _infer_object_schema(fields: Mapping[str, Any]) -> Schema:
    required = [key for key, field in fields.items() if not (isinstance(field, Mapping) and field.get("optional"))]
    return object_of({key: _infer_schema(field) for key, field in fields.items()}, required)
