"""Read a flow document whose nodes are FastGPT's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from orchestrator.compilers.model.canvas import Canvas, Connection
from orchestrator.compilers.readers.document_model import ALWAYS, OutputEntry
from orchestrator.compilers.readers.document_reader import DocumentNode, DocumentReader
from orchestrator.compilers.readers.fastgpt import TOOL_HANDLE, create_definition
from orchestrator.compilers.readers.fastgpt_ports import BUILTIN_INPUTS, build_default_port, to_reference_pair
from orchestrator.core.types.fields import drop_none_values
from orchestrator.nodes.base.workflow_node import CATCH_HANDLE
from orchestrator.nodes.fastgpt.conversion import UNDEFINED
from orchestrator.nodes.fastgpt.definition import (
    VARIABLE_NODE_ID,
    FastGPTDefinition,
    FastGPTNodeSpec,
    InputPort,
    OutputPort,
)

_TEXT_TABLES = (
    "agents",
    "ifElseList",
    "system_httpFormBody",
    "system_httpHeader",
    "system_httpParams",
    "userSelectOptions",
)
"""The tables whose cells an export stores as text."""


def read_fastgpt_document(reader: DocumentReader) -> Canvas:
    document, connections = reader.document, list[Connection]()
    definition = create_definition(document.config)
    for node in reader.nodes.values():
        definition.specs[node.id] = _build_node_spec(reader, node, definition)
        connections += _iter_connections(reader, node)
    return Canvas(
        "workflow",
        definition.specs,
        list(dict.fromkeys(connections)),
        name=document.name,
        id=document.id,
        variables=document.variables,
        config=document.config,
        problems=reader.problems,
        lines=reader.map_lines(),
    )


def _iter_connections(reader: DocumentReader, node: DocumentNode) -> Iterator[Connection]:
    entry = node.entry
    for keys, handle, target_ids in (
        *(
            (("next",) if name == ALWAYS else ("next", name), reader.find_handle(node, name), ids)
            for name, ids in entry.next.items()
        ),
        (("onError",), CATCH_HANDLE, entry.on_error),
        (("tools",), TOOL_HANDLE, entry.tools),
    ):
        for target_id in reader.iter_targets(node, keys, target_ids):
            yield Connection(node.id, target_id, handle, handle)


def _build_node_spec(reader: DocumentReader, node: DocumentNode, definition: FastGPTDefinition) -> FastGPTNodeSpec:
    entry = node.entry
    ports = {key: _read_port(reader, node, key) for key in {**entry.inputs, **entry.ports}}
    return FastGPTNodeSpec(
        node.id,
        entry.type,
        node.label,
        {key: None if port.value is UNDEFINED else port.value for key, port in ports.items()},
        "fastgpt",
        parent=node.parent,
        box=node.box,
        definition=definition,
        ports=ports,
        outputs={output_id: _read_output(output_id, output) for output_id, output in entry.outputs.items()},
        catches_errors=entry.catch_error if "catch_error" in entry.model_fields_set else bool(entry.on_error),
        target=entry.target or node.id,
        tool_config=entry.tool_config,
        intro=entry.intro,
        version=entry.version,
        tools=tuple(tool_id for tool_id in dict.fromkeys(entry.tools) if tool_id in reader.nodes),
        children=tuple(entry.nodes),
    )


def _read_port(reader: DocumentReader, node: DocumentNode, key: str) -> InputPort:
    type_name, value = node.entry.type, node.entry.inputs.get(key)
    is_text = (type_name, key) == ("answerNode", "text") or BUILTIN_INPUTS.get(type_name, {}).get(key) == "string"
    if is_text or key in _TEXT_TABLES:
        value = reader.source_map.restore_spellings((*node.path, "inputs", key), value)
    pairs = [to_reference_pair(item) for item in (value if isinstance(value, list) else [value])]
    if is_reference := bool(pairs) and all(pairs):
        value = pairs if isinstance(value, list) else pairs[0]
        for source_id, _ in filter(None, pairs):
            if source_id != VARIABLE_NODE_ID:
                reader.check_node_id(node, ("inputs", key), source_id)
    elif isinstance(value, dict) and value.keys() == {"ref"} and key not in node.entry.ports:
        cause, fix = f"Its input {key} names no output.", f"Write {{ref: {value['ref']}, output: NAME}}."
        reader.report_problem(node, ("inputs", key), "bad-input", cause, fix)
    port = build_default_port(type_name, key, UNDEFINED if value is None else value, is_reference=is_reference)
    if (declaration := node.entry.ports.get(key)) is None:
        if (known := BUILTIN_INPUTS.get(type_name)) and key not in known and not port.is_custom:
            reader.report_unknown_input(node, ("inputs", key), type_name, list(known))
        return port
    return replace(
        port,
        required=declaration.required,
        default=declaration.default,
        tool_description=declaration.description,
        choices=declaration.choices,
        is_tool_output=declaration.tool_output,
        **drop_none_values(value_type=declaration.type, mode=declaration.mode, is_custom=declaration.custom),
    )


def _read_output(output_id: str, output: OutputEntry) -> OutputPort:
    default: Any = UNDEFINED if output.default is None else output.default
    return OutputPort(output_id if output.key is None else output.key, output.type, output.custom, default)
