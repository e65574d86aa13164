"""Build the shortest flow document that behaves like a `Canvas`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.compilers.model.branches import map_branch_names
from orchestrator.compilers.model.canvas import Canvas, Connection
from orchestrator.compilers.readers import input_names
from orchestrator.compilers.readers.document_model import ALWAYS, FORMAT_VERSION
from orchestrator.compilers.readers.fastgpt import TOOL_HANDLE
from orchestrator.compilers.readers.fastgpt_writer import build_fastgpt_fields
from orchestrator.compilers.readers.flowise_document import (
    LOOP_TARGET_INPUT,
    PREDECESSOR_INPUTS,
    format_placeholder,
)
from orchestrator.compilers.readers.input_simplifier import simplify_inputs
from orchestrator.compilers.readers.node_order import sort_nodes
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.nodes.base.workflow_node import CATCH_HANDLE
from orchestrator.nodes.fastgpt.definition import FastGPTNodeSpec

_COMPUTED_VARIABLE = re.compile(r"\$vars(?!\??\.)")
_MAX_BRANCH_NAME_LENGTH = 60
_FASTGPT_KEYS = {CATCH_HANDLE: "onError", TOOL_HANDLE: "tools"}


def build_document(canvas: Canvas, *, with_positions: bool = False) -> dict[str, Any]:
    """Return the document of `canvas`. Raise `FlowError` if `canvas` was read with errors, which would be lost."""
    if errors := [problem for problem in canvas.problems if problem.fatal]:
        raise FlowError.from_problems(errors)
    entries = _EntryBuilder(canvas).build_entries()
    nodes: dict[str, Any] = {}
    for node_id, entry in entries.items():
        spec = canvas.nodes[node_id]
        if with_positions and any(spec.box):
            entry["position"] = [round(number) for number in (spec.box if any(spec.box[2:]) else spec.box[:2])]
        has_parent = _has_root_ancestor(canvas, spec) and spec.parent
        (entries[spec.parent].setdefault("nodes", {}) if has_parent else nodes)[node_id] = entry
    used_text = to_text([nodes, canvas.config])
    tools = {tool_id: _simplify_tool(tool) for tool_id, tool in canvas.tools.items() if tool_id in used_text}
    used_text += to_text(tools)
    header = {
        "name": canvas.name,
        "id": canvas.id,
        "config": {key: value for key, value in canvas.config.items() if value not in ("", None, [], {})},
        "variables": _select_variables(canvas.variables, used_text),
        "tools": tools,
    }
    return {"flow": FORMAT_VERSION, **_drop_empty_values(header), "nodes": nodes}


def _select_variables(variables: Mapping[str, Any], flow_text: str) -> dict[str, Any]:
    """Return the `variables` that `flow_text` may read. A workspace's other variables may be other flows' secrets."""
    reads_any = _COMPUTED_VARIABLE.search(flow_text)
    return {name: value for name, value in variables.items() if reads_any or name in flow_text}


def _has_root_ancestor(canvas: Canvas, spec: NodeSpec) -> bool:
    """Return whether the parents of `spec` exist and form no cycle."""
    visited = set()
    while spec.parent in canvas.nodes and spec.id not in visited:
        visited.add(spec.id)
        spec = canvas.nodes[spec.parent]
    return not spec.parent


def _drop_empty_values(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}


def _simplify_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    return _drop_empty_values(
        {key: tool.get(key) for key in ("name", "description")}
        | {"schema": try_parse_json_container(tool.get("schema")), "func": tool.get("func")}
    )


def _format_ids(node_ids: Iterable[str]) -> str | list[str]:
    unique_ids = list(dict.fromkeys(node_ids))
    return unique_ids[0] if len(unique_ids) == 1 else unique_ids


class _EntryBuilder:
    def __init__(self, canvas: Canvas) -> None:
        self._canvas = canvas
        self._index = {node_id: index for index, node_id in enumerate(sort_nodes(canvas))}
        self._is_classic = canvas.kind not in ("agentflow", "workflow")
        self._incoming: dict[str, list[Connection]] = {node_id: [] for node_id in canvas.nodes}
        self._unwritten = dict.fromkeys(filter(self._is_effective, canvas.connections))
        """The connections that no input has expressed, and that `next` therefore lists."""
        for connection in self._unwritten:
            self._incoming[connection.target].append(connection)
        self._tool_ids = {link.target for link in canvas.connections if link.output == TOOL_HANDLE}

    def _is_effective(self, connection: Connection) -> bool:
        source, target = self._canvas.nodes.get(connection.source), self._canvas.nodes.get(connection.target)
        if source is None or target is None:
            return False
        return self._canvas.kind != "agentflow" or source.parent == target.parent

    def build_entries(self) -> dict[str, dict[str, Any]]:
        specs = [self._canvas.nodes[node_id] for node_id in self._index]
        error_sources = {link.source for link in self._unwritten if link.output == CATCH_HANDLE}
        entries: dict[str, dict[str, Any]] = {}
        for spec in specs:
            entries[spec.id] = {"type": spec.type} | ({"label": spec.label} if spec.label != spec.id else {})
            entries[spec.id] |= (
                build_fastgpt_fields(spec, self._tool_ids, has_error_route=spec.id in error_sources)
                if isinstance(spec, FastGPTNodeSpec)
                else self._build_flowise_fields(spec)
            )
        routes: dict[str, dict[str, list[str]]] = {}
        for link in self._unwritten:
            routes.setdefault(link.source, {}).setdefault(self._get_output_name(link), []).append(link.target)
        for node_id, targets in routes.items():
            entries[node_id] |= self._format_routes({name: _format_ids(ids) for name, ids in targets.items()})
        return entries

    def _format_routes(self, routes: dict[str, Any]) -> dict[str, Any]:
        keys = _FASTGPT_KEYS if self._canvas.kind == "workflow" else {}
        fields = {key: routes.pop(handle) for handle, key in keys.items() if handle in routes}
        return fields | _drop_empty_values({"next": routes[ALWAYS] if routes.keys() == {ALWAYS} else routes})

    def _get_output_name(self, connection: Connection) -> str:
        source, output = self._canvas.nodes[connection.source], connection.output
        if self._is_classic:
            if source.type.startswith("seqCondition"):
                return connection.label
            return output if source.type == "ifElseFunction" else ALWAYS
        names = map_branch_names(source.type, source.inputs)
        if self._canvas.kind == "agentflow" and not output.isdigit():
            return ALWAYS
        name = names.get(output, "")
        is_unique = name not in names and list(names.values()).count(name) == 1
        return name if is_unique and 0 < len(name) <= _MAX_BRANCH_NAME_LENGTH else output

    def _build_flowise_fields(self, spec: NodeSpec) -> dict[str, Any]:
        inputs = simplify_inputs(spec)
        if to_text(inputs.get("credential")) == spec.credential:
            inputs.pop("credential", None)
        if self._is_classic:
            inputs = {name: self._format_input(spec, name, value) for name, value in inputs.items()}
            inputs |= self._format_join(spec)
        elif loop_target := self._find_loop_target(inputs.get(LOOP_TARGET_INPUT)):
            inputs[LOOP_TARGET_INPUT] = {"ref": loop_target}
        is_default_output = spec.output in (spec.type, "next") or spec.type == "ifElseFunction"
        fields = {"credential": spec.credential, "output": "" if is_default_output else spec.output, "inputs": inputs}
        fields = _drop_empty_values(fields)
        candidates = [name for name in inputs if self._is_classic or name == "startState"]
        if any(
            (name in spec.templated) != input_names.is_templated_by_default(name)
            and ("{{" in (text := to_text(inputs[name])) or (name == "startState" and "<" in text))
            for name in candidates
        ):
            fields["templated"] = [name for name in candidates if name in spec.templated]
        return fields

    def _find_loop_target(self, value: Any) -> str | None:
        specs = self._canvas.nodes.values() if value else ()
        return next((spec.id for spec in specs if value == f"{spec.id}-{spec.label}"), None)

    def _format_input(self, spec: NodeSpec, name: str, value: Any) -> Any:
        """Return `value` with a reference for each placeholder that stands for a connection."""
        links: dict[str, list[Connection]] = {}
        # A step's variable may read the step before it, and their connection still belongs in `next`.
        is_step_variable = spec.category == "Sequential Agents" and name in input_names.VARIABLE_TABLES
        for link in self._incoming[spec.id]:
            if link.input == name or not (link.input or is_step_variable):
                links.setdefault(format_placeholder(link.source), []).append(link)

        def format_item(item: Any) -> Any:
            return self._format_reference(links[item][0]) if isinstance(item, str) and item in links else item

        if isinstance(value, dict) and name in input_names.VARIABLE_TABLES:
            return {key: format_item(item) for key, item in value.items()}
        return list(map(format_item, value)) if isinstance(value, list) else format_item(value)

    def _format_reference(self, connection: Connection) -> dict[str, str]:
        self._unwritten.pop(connection, None)
        output = self._get_output_name(connection)
        return {"ref": connection.source} | ({"output": output} if output else {})

    def _format_join(self, spec: NodeSpec) -> dict[str, Any]:
        """List the steps before `spec` in its own input if `next` would reorder them, and so their messages."""
        links = [link for link in self._incoming[spec.id] if link.input in PREDECESSOR_INPUTS]
        indices = [self._index[link.source] for link in links]
        return {} if indices == sorted(indices) else {links[0].input: list(map(self._format_reference, links))}
