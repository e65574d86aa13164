"""An output parser with a Zod schema."""

from collections.abc import Iterable
from typing import Any

from orchestrator.core.llm.json_schema import Schema
from orchestrator.core.templating.zod import parse_zod_schema, validate_zod_schema
from orchestrator.core.types.errors import Problem
from orchestrator.nodes.components.output_parsers import SchemaParser


class ZodParser(SchemaParser, export="advancedStructuredOutputParser"):
    """Parses the reply as JSON that matches a Zod schema."""

    example_json: str
    """The schema of the reply, as Zod source code."""

    def problems(self) -> Iterable[Problem]:
        return validate_zod_schema("exampleJson", self.example_json)

    def get_output_schema(self) -> Schema:
        return parse_zod_schema(self.example_json)

    def parse_reply(self, text: str) -> Any:
        return _normalize_value(super().parse_reply(text), self.get_output_schema())


def _normalize_value(value: Any, schema: Schema) -> Any:
    """Apply the defaults of `schema` to `value` and remove undeclared keys, as Zod does."""
    if isinstance(value, list):
        return [_normalize_value(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict) or "properties" not in schema:
        return value
    fields = {name: field for name, field in schema["properties"].items() if name in value or "default" in field}
    declared = {name: _normalize_value(value.get(name, field.get("default")), field) for name, field in fields.items()}
    return value | declared if schema.get("additionalProperties") else declared
