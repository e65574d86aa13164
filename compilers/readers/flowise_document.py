"""Read a flow document whose nodes are Flowise's."""

from collections.abc import Mapping
from typing import Any

from orchestrator.compilers.model.canvas import Canvas, Connection
from orchestrator.compilers.readers import input_names
from orchestrator.compilers.readers.document_model import ALWAYS
from orchestrator.compilers.readers.document_reader import DocumentNode, DocumentReader
from orchestrator.compilers.readers.flowise import expand_short_references, infer_category, infer_kind
from orchestrator.compilers.readers.yaml_parser import KeyPath
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.nodes.base.node import get_node_type

LOOP_TARGET_INPUT = "loopBackToNode"
PREDECESSOR_INPUTS = ("sequentialNode", "llmNode")
"""The inputs in which an export lists the steps before a step. A document may use them instead of `next`."""
_FASTGPT_FIELDS = frozenset(
    {"on_error", "catch_error", "tools", "ports", "outputs", "target", "tool_config", "intro", "version"}
)


def is_reference(value: Any) -> bool:
    return isinstance(value, Mapping) and "ref" in value and value.keys() <= {"ref", "output"}


def format_placeholder(node_id: str) -> str:
    return f"{{{{{node_id}.data.instance}}}}"


class FlowiseDocumentReader:
    def __init__(self, reader: DocumentReader) -> None:
        self._reader = reader
        self._categories = {node.id: infer_category(node.entry.type) for node in reader.nodes.values()}
        self._kind = infer_kind(set(self._categories.values()))
        self._connections: list[Connection] = []

    def read_canvas(self) -> Canvas:
        reader, document = self._reader, self._reader.document
        specs = {node.id: self._read_node(node) for node in reader.nodes.values()}
        return Canvas(
            self._kind,
            specs,
            list(dict.fromkeys(self._connections)),
            name=document.name,
            id=document.id,
            tools={tool_id: {"id": tool_id, **_encode_tool(tool)} for tool_id, tool in document.tools.items()},
            variables={
                name: to_text(reader.source_map.number_spellings.get(("variables", name), value))
                for name, value in document.variables.items()
            },
            config=document.config,
            problems=reader.problems,
            lines=reader.map_lines(),
        )

    def _read_node(self, node: DocumentNode) -> NodeSpec:
        entry = node.entry
        for name in sorted(entry.model_fields_set & _FASTGPT_FIELDS):
            key = str(type(entry).model_fields[name].alias)
            cause = f"The key {key} is only for FastGPT nodes."
            self._reader.report_problem(node, (key,), "bad-key", cause, "Move it under `inputs`, or remove it.")
        if entry.nodes and entry.type != "iterationAgentflow":
            cause, fix = "Only an iteration has nodes of its own.", "Move them to the top level."
            self._reader.report_problem(node, ("nodes",), "bad-key", cause, fix)
        self._check_input_names(node, ("inputs",), entry.type, entry.inputs)
        inputs = {name: self._read_input(node, name, value) for name, value in entry.inputs.items()}
        self._read_routes(node)
        templated = filter(input_names.is_templated_by_default, self._list_templatable_inputs(node))
        spec = NodeSpec(
            node.id,
            entry.type,
            node.label,
            inputs,
            category=self._categories[node.id],
            output=entry.output,
            credential=entry.credential or to_text(inputs.get("credential")),
            templated=frozenset(templated if entry.templated is None else entry.templated),
            parent=node.parent,
            box=node.box,
        )
        return expand_short_references(spec, self._reader.nodes)

    def _list_templatable_inputs(self, node: DocumentNode) -> list[str]:
        """Return the written inputs and the declared ones, which a request may override."""
        return [*node.entry.inputs, *input_names.get_input_fields(get_node_type("flowise", node.entry.type))]

    def _check_input_names(self, node: DocumentNode, keys: KeyPath, type_name: str, inputs: Mapping[str, Any]) -> None:
        node_type = get_node_type("flowise", type_name)
        for name in inputs:
            if not input_names.accepts_input(node_type, name) and name not in PREDECESSOR_INPUTS:
                known_names = input_names.list_input_names(node_type)
                self._reader.report_unknown_input(node, (*keys, name), type_name, known_names)
        if self._kind == "agentflow":
            self._check_embedded_inputs(node, keys, inputs)

    def _check_embedded_inputs(self, node: DocumentNode, keys: KeyPath, inputs: Mapping[str, Any]) -> None:
        for name, value in inputs.items():
            if type_name := input_names.find_embedded_type(inputs, name):
                config = {key: item for key, item in value.items() if f"{key}Config" != name}
                self._check_input_names(node, (*keys, name), type_name, config)
            for index, row in enumerate(value if isinstance(value, list) else ()):
                if isinstance(row, Mapping):
                    self._check_embedded_inputs(node, (*keys, name, index), row)

    def _read_input(self, node: DocumentNode, name: str, value: Any) -> Any:
        node_type = get_node_type("flowise", node.entry.type)
        if input_names.is_stored_as_text(node_type, name, value):
            value = self._reader.source_map.restore_spellings((*node.path, "inputs", name), value)
        if not isinstance(value, Mapping | list):
            return value
        if is_reference(value):
            return self._read_reference(node, (name,), value)
        if self._kind == "agentflow":
            return value
        if isinstance(value, list) and any(map(is_reference, value)):
            return [self._read_reference(node, (name, index), item) for index, item in enumerate(value)]
        if name in input_names.VARIABLE_TABLES and isinstance(value, Mapping):
            value = {key: self._read_reference(node, (name, key), item) for key, item in value.items()}
        return to_text(value) if name in input_names.get_json_text_inputs(node_type) else value

    def _read_reference(self, node: DocumentNode, keys: KeyPath, value: Any) -> Any:
        """Connect the node that `value` refers to and return its placeholder. Return any other `value` unchanged."""
        if not is_reference(value):
            return value
        source_id, name, reader = to_text(value["ref"]), str(keys[0]), self._reader
        if not reader.check_node_id(node, ("inputs", *keys), source_id):
            return None
        source = reader.nodes[source_id]
        if self._kind == "agentflow":
            return f"{source_id}-{source.label}" if name == LOOP_TARGET_INPUT else f"{{{{{source_id}}}}}"
        if "." in source_id or source_id.split() != [source_id]:
            cause = f"Its input {name} refers to {source_id}, whose id contains a dot or a space."
            reader.report_problem(node, ("inputs", *keys), "bad-key", cause, "Rename that node, and give it a label.")
        output = to_text(value.get("output")) or source.entry.output
        self._connections.append(Connection(source_id, node.id, output, output, name))
        return format_placeholder(source_id)

    def _read_routes(self, node: DocumentNode) -> None:
        for name, target_ids in node.entry.next.items():
            keys: KeyPath = ("next",) if name == ALWAYS else ("next", name)
            output = self._reader.find_handle(node, name)
            for target_id in self._reader.iter_targets(node, keys, target_ids):
                if self._reader.nodes[target_id].parent != node.parent:
                    cause = f"Its key next refers to {target_id}, across the boundary of an iteration."
                    self._reader.report_problem(node, keys, "dangling", cause, "Connect the iteration itself.")
                self._connections.append(
                    Connection(node.id, target_id, output, output if self._kind == "sequential" else name)
                )


def _encode_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    return {key: to_text(value) if key == "schema" else value for key, value in tool.items()}
