"""JSON Schemas for tool arguments and structured replies."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from orchestrator.core.templating.schema_dialects import normalize_schema
from orchestrator.core.types.fields import InputModel, split_commas

type Schema = dict[str, Any]

_TYPES: dict[str, Schema] = {
    "number": {"type": "number"},
    "integer": {"type": "integer"},
    "boolean": {"type": "boolean"},
    "stringarray": {"type": "array", "items": {"type": "string"}},
    "array": {"type": "array", "items": {}},
    "object": {"type": "object"},
    "date": {"type": "string", "format": "date-time"},
}


class SchemaProperty(InputModel):
    """A table row that describes one property of a schema."""

    key: str = Field("", validation_alias=AliasChoices("key", "property"))
    """The name of the field."""
    type: str = Field("string", examples=["string", "number", "boolean", "stringArray", "enum"])
    """The type of the field."""
    description: str = ""
    """The description that the model receives."""
    enum_values: str = ""
    """The allowed values of the type `enum`, separated by commas."""
    required: bool = False
    """Whether the field is required, in a schema that has optional fields."""

    def to_json_schema(self) -> Schema:
        kind = self.type.lower().replace(" ", "")
        schema = dict(_TYPES.get(kind, {"type": "string"}))
        if kind == "enum" and (values := split_commas(self.enum_values)):
            schema["enum"] = values
        return schema | {"description": self.description} if self.description else schema


def object_of(properties: Mapping[str, Schema], required: Iterable[str] | None = None) -> Schema:
    """Return the schema of an object with `properties`, all of which are required if `required` is None."""
    names = list(properties if required is None else required)
    return {"type": "object", "properties": dict(properties), "required": names}


def build_table_schema(rows: Iterable[SchemaProperty], *, all_required: bool = True) -> Schema:
    named_rows = [row for row in rows if row.key]
    required = dict.fromkeys(row.key for row in named_rows if all_required or row.required)
    return object_of({row.key: row.to_json_schema() for row in named_rows}, required)


def select_schema_fields(data: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Return the entries of `data` that are properties of `schema`, in the schema's order."""
    return {name: data[name] for name in schema["properties"] if name in data}


def build_tool_definition(name: str, description: str, parameters: Schema) -> dict[str, Any]:
    """Return a tool definition in OpenAI's format."""
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def create_schema_validator(schema: Schema) -> Callable[[Any], str | None]:
    """Return a function that describes why a value violates `schema`, or returns None for a valid value."""
    from orchestrator.core.templating.patterns import find_schema_error

    return partial(find_schema_error, normalize_schema(schema))


class ArgumentValidator:
    """Validates the arguments of one tool against the `schema` that the model was offered.

    If the tool has a Pydantic `model`, as a Python function does, its coercions and formats apply instead.
    """

    def __init__(self, schema: Schema, model: object = None) -> None:
        self._schema = schema
        self._model = model if isinstance(model, type) and issubclass(model, BaseModel) else None
        self._check_schema = create_schema_validator(schema)
        self._check_subset = create_schema_validator(schema | {"required": []})

    def drop_nulls(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return `arguments` without the nulls that stand for an omitted argument, which models often send."""
        return {name: value for name, value in arguments.items() if value is not None or self._allows_null(name)}

    def _allows_null(self, name: str) -> bool:
        candidates = self._schema.get("properties" if self._model else "required", ())
        return name in candidates and self._check_subset({name: None}) is None

    def find_error(self, arguments: Mapping[str, Any]) -> str | None:
        """Return why `arguments` are invalid, or None if they are valid."""
        arguments = self.drop_nulls(arguments)
        if self._model is None:
            return self._check_schema(arguments)
        try:
            self._model.model_validate(arguments)
        except ValidationError as error:
            details = (f"$.{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
            return self._check_schema(arguments) or next(details)
        return None
