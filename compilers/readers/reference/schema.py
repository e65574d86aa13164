"""Build the JSON Schema of the YAML format.

The schema is draft-07 and selects a node's inputs with `if` and `then`, which yaml-language-server completes. The
keywords `doNotSuggest` and `enumDescriptions` are that server's, and validators ignore them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, override

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from orchestrator.compilers.readers.document_model import FlowDocument
from orchestrator.compilers.readers.flowise_document import LOOP_TARGET_INPUT
from orchestrator.compilers.readers.input_names import UNDECLARED_INPUT
from orchestrator.compilers.readers.reference.inputs import InputDescription, ValueType
from orchestrator.compilers.readers.reference.node_types import NodeTypeDescription, describe_node_types
from orchestrator.core.types.node_spec import Origin
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.models.base import ChatModel
from orchestrator.nodes.retrieval.embeddings.providers import Embedding
from orchestrator.nodes.retrieval.stores.base import VectorStore
from orchestrator.nodes.tools.base import ToolSource

type Schema = dict[str, Any]

_EMBEDDED_BASES: Mapping[str, type[Node]] = {
    "embeddingModel": Embedding,
    "Model": ChatModel,
    "Tool": ToolSource,
    "vectorStore": VectorStore,
}
"""The base class of the types that an input `NAME` with a sibling `NAMEConfig` selects, by the suffix of `NAME`."""
_NUMBER_TEXT = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_ID: Schema = {"type": ["string", "number"]}


def _build_ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _build_mapping_schema(required: Sequence[str], **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _build_shared_definitions() -> Schema:
    """Return the references, and the values that any input accepts: none, a placeholder and a reference."""
    node_id = _ID | {"description": "The id of the node."}
    output = _ID | {"description": "The name of the node's output."}
    variable = _ID | {"description": "The key of a global variable."}
    # An editor would suggest `null` for every input if the schema named that type.
    unset_or_placeholder = {"not": {"type": ["array", "boolean", "number", "object"]}, "pattern": r"^$|\{\{"}
    fastgpt_reference = [
        _build_mapping_schema(["ref", "output"], ref=node_id, output=output),
        _build_mapping_schema(["variable"], variable=variable),
    ]
    return {
        "reference": _build_mapping_schema(["ref"], ref=node_id, output=output),
        "flowise.dynamicValue": {"anyOf": [unset_or_placeholder, _build_ref("reference")], "doNotSuggest": True},
        "fastgpt.dynamicValue": {
            "anyOf": [
                unset_or_placeholder,
                *fastgpt_reference,
                {"type": "array", "items": {"anyOf": fastgpt_reference}, "doNotSuggest": True},
            ]
        },
    }


class _DocumentSchemaGenerator(GenerateJsonSchema):
    """Generates the schema of the document model, which reads a number as text and an empty value as a mapping."""

    @override
    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        return super().str_schema(schema) | _ID

    @override
    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        return super().dict_schema(schema) | {"type": ["object", "null"]}

    @override
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        return self.generate_inner(schema["schema"])  # An editor would insert the default, such as `label: ""`.

    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_flow_schema() -> Schema:
    """Return the JSON Schema of a YAML flow, with the built-in node types and those of the installed plugins."""
    schema = FlowDocument.model_json_schema(
        ref_template="#/definitions/{model}", schema_generator=_DocumentSchemaGenerator
    )
    definitions = schema.pop("$defs") | _build_shared_definitions()
    node_types = describe_node_types()
    builder = _NodeSchemaBuilder(node_types)
    summaries = {name: description.summary for description in node_types for name in description.names}
    node_schema = definitions["NodeEntry"]
    node_schema["title"] = "Node"
    node_schema["properties"]["type"] |= {
        "type": "string",
        "enum": list(summaries),
        "enumDescriptions": list(summaries.values()),
    }
    node_schema["allOf"] = list(builder.iter_package_rules())
    definitions |= {_get_definition_name(item): builder.build_inputs_schema(item) for item in node_types}
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema, "title": "Flow", "definitions": definitions}


def _get_definition_name(description: NodeTypeDescription) -> str:
    return f"{description.node_type.origin}.{description.names[0]}"


def _build_rule(key: str, values: Iterable[str], consequence: Schema) -> Schema:
    """Return the schema that applies `consequence` to a mapping whose `key` has one of `values`."""
    return {"if": {"properties": {key: {"enum": list(values)}}, "required": [key]}, "then": consequence}


def _build_node_schema(description: NodeTypeDescription) -> Schema:
    """Return the constraints on a node of a type. No input is required, because an unused node may lack any."""
    schema: Schema = {"properties": {"inputs": _build_ref(_get_definition_name(description))}}
    if description.node_type.origin == "fastgpt" and not description.accepts_any_input:
        names = dict.fromkeys((item.name for item in description.inputs), True)
        known_inputs = {"properties": names, "additionalProperties": False}
        schema |= {"if": {"required": ["ports"]}, "else": {"properties": {"inputs": known_inputs}}}
    return schema


class _NodeSchemaBuilder:
    def __init__(self, node_types: Sequence[NodeTypeDescription]) -> None:
        self._node_types = node_types

    def iter_package_rules(self) -> Iterator[Schema]:
        """Yield the rules of the node types, grouped by package so that a validator tests few of them for a node."""
        packages: dict[str, list[NodeTypeDescription]] = defaultdict(list)
        for description in self._node_types:
            packages[description.package].append(description)
        for members in packages.values():
            rules = [_build_rule("type", member.names, _build_node_schema(member)) for member in members]
            yield _build_rule("type", (name for member in members for name in member.names), {"allOf": rules})

    def build_inputs_schema(self, description: NodeTypeDescription) -> Schema:
        origin = description.node_type.origin
        schema = self._build_properties_schema(description.inputs, origin)
        if origin == "flowise" and not description.accepts_any_input:
            undeclared_inputs = {f"^({UNDECLARED_INPUT.pattern})$": True}
            schema |= {"patternProperties": undeclared_inputs, "additionalProperties": False}
        return schema

    def _build_properties_schema(self, inputs: Sequence[InputDescription], origin: Origin) -> Schema:
        properties = {item.name: self._build_input_schema(item, origin) for item in inputs}
        rules = []
        for name in properties:
            if origin == "flowise" and f"{name}Config" in properties and (members := self._list_embeddable_types(name)):
                type_names = [type_name for member in members for type_name in member.names]
                properties[name]["anyOf"] = [{"enum": type_names}, _build_ref("flowise.dynamicValue")]
                for member in members:
                    config = {f"{name}Config": _build_ref(_get_definition_name(member))}
                    rules.append(_build_rule(name, member.names, {"properties": config}))
        aliases = {alias: properties[item.name] | {"doNotSuggest": True} for item in inputs for alias in item.aliases}
        return {"properties": aliases | properties} | ({"allOf": rules} if rules else {})

    def _list_embeddable_types(self, input_name: str) -> list[NodeTypeDescription]:
        base = next((base for suffix, base in _EMBEDDED_BASES.items() if input_name.endswith(suffix)), ())
        return [description for description in self._node_types if issubclass(description.node_type, base)]

    def _build_input_schema(self, item: InputDescription, origin: Origin) -> Schema:
        types = (ValueType("reference"), *item.types) if item.name == LOOP_TARGET_INPUT else item.types
        schema = self._build_value_schema(types, origin)
        notes = [item.meaning, "Required." if item.is_required else ""]
        if item.default is not None:
            schema["default"] = item.default
            notes.append(f"Default: `{item.format_default()}`.")
        schema["description"] = " ".join(filter(None, notes))
        if item.examples:
            schema["examples"] = list(item.examples)
        return schema | ({"doNotSuggest": True} if item.is_obsolete else {})

    def _build_value_schema(self, types: Sequence[ValueType], origin: Origin) -> Schema:
        if not types or any(value_type.kind == "any" for value_type in types):
            return {}
        alternatives = [schema for value_type in types for schema in self._iter_alternatives(value_type, origin)]
        if types[0].columns:  # With an alternative that is also a mapping, an editor would not suggest the columns.
            return {"anyOf": alternatives}
        return {"anyOf": [*alternatives, _build_ref(f"{origin}.dynamicValue")]}

    def _iter_alternatives(self, value_type: ValueType, origin: Origin) -> Iterator[Schema]:
        """Yield the schema of `value_type`, and then that of the text in which an export stores such a value."""
        json_text = {"type": "string", "pattern": r"^\s*[\[{<]", "doNotSuggest": True}
        match value_type.kind:
            case _ if value_type.choices:
                yield {"enum": [choice for choice in value_type.choices if choice != ""]}
            case "integer" | "number" as kind:
                yield {"type": kind} | ({} if value_type.minimum is None else {"minimum": value_type.minimum})
                yield {"type": "string", "pattern": _NUMBER_TEXT}
            case "boolean":
                yield {"type": "boolean"}
                yield {"type": "string", "pattern": "^(true|false)$"}
            case "reference":
                yield _build_ref("reference")
                if not value_type.target:
                    yield {"type": "array", "items": _build_ref("reference"), "doNotSuggest": True}
            case "list":
                yield {"type": "array", "items": self._build_value_schema(value_type.items, origin)}
                yield json_text
            case "mapping":
                values = {"additionalProperties": self._build_value_schema(value_type.items, origin)}
                yield {"type": "object"} | self._build_properties_schema(value_type.columns, origin) | values
                yield json_text
            case _:
                yield dict(_ID)
