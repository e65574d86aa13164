"""Converts older JSON Schema drafts and OpenAPI 3.0 schemas to JSON Schema 2020-12, which model providers require."""

import re
from collections.abc import Callable
from typing import Any

type Schema = dict[str, Any]

_SCHEMA_MAP_KEYWORDS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_SUBSCHEMA_KEYWORDS = frozenset(
    {
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    }
)
_REFERENCE_SIBLINGS = frozenset({"$ref", "$defs", "definitions", "description"})
"""The keywords that are kept beside a `$ref` in drafts 3 to 7, where its siblings constrain nothing."""


def transform_schema(schema: Any, transform: Callable[[Schema], Schema]) -> Any:
    """Return a copy of `schema` with `transform` applied to it and then to each subschema of the result.

    `transform` receives a shallow copy, which it may mutate. Values of keywords such as `enum` are not visited.
    """
    if isinstance(schema, list):
        return [transform_schema(item, transform) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = transform(dict(schema))
    for keyword, value in result.items():
        if keyword in _SUBSCHEMA_KEYWORDS:
            result[keyword] = transform_schema(value, transform)
        elif keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            result[keyword] = {name: transform_schema(item, transform) for name, item in value.items()}
    return result


def normalize_schema(schema: Schema) -> Schema:
    """Return the equivalent of `schema` in JSON Schema 2020-12, without `$schema`.

    Older keywords are recognized by their form, because many schemas do not declare their dialect. A reference that
    is not a JSON Pointer into `schema` is removed, so that it accepts any value and is never fetched.
    """
    ignores_reference_siblings = "/draft-0" in str(schema.get("$schema"))

    def convert_keywords(subschema: Schema) -> Schema:
        if ignores_reference_siblings and "$ref" in subschema:
            subschema = {keyword: value for keyword, value in subschema.items() if keyword in _REFERENCE_SIBLINGS}
        for convert in (_convert_references, _convert_items, _convert_bounds, _convert_requirements):
            convert(subschema)
        return _convert_nullable(subschema)

    normalized: Schema = transform_schema(schema, convert_keywords)
    return normalized


def _convert_references(schema: Schema) -> None:
    for keyword in ("$schema", "$id", "$recursiveAnchor"):
        schema.pop(keyword, None)
    reference = schema.pop("$ref", None) or schema.pop("$recursiveRef", None)
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        schema["$ref"] = re.sub(r"/items(?=/\d+(/|$))", "/prefixItems", reference)


def _convert_items(schema: Schema) -> None:
    additional_items = schema.pop("additionalItems", None)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if additional_items is not None:
            schema["items"] = additional_items
    if schema.get("type") == "array" and "unevaluatedItems" not in schema:
        schema.setdefault("items", {})  # OpenAI rejects an array schema without `items`.


def _convert_bounds(schema: Schema) -> None:
    for inclusive, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)


def _convert_requirements(schema: Schema) -> None:
    """Split `dependencies` by kind, and move draft 3's boolean `required` from each property to its object."""
    for name, dependency in (schema.pop("dependencies", None) or {}).items():
        keyword = "dependentRequired" if isinstance(dependency, list) else "dependentSchemas"
        schema[keyword] = {**schema.get(keyword, {}), name: dependency}
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    properties = (schema.get("properties") or {}).items()
    if names := [name for name, item in properties if isinstance(item, dict) and item.get("required") is True]:
        schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *names]))


def _convert_nullable(schema: Schema) -> Schema:
    if schema.pop("nullable", None) is not True:
        return schema
    if "type" not in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return schema | {"type": list(dict.fromkeys([*types, "null"]))}
