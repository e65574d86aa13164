"""Find the connections that an edit breaks.

A step that never runs and an output that leads nowhere are warnings, because the original applications run such flows.
"""

from collections.abc import Collection

from orchestrator.compilers.model.branches import get_table_rows, has_condition_table, map_branch_names
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.topology import find_reachable, find_strong_components
from orchestrator.core.types.fields import flatten_list
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.nodes.base.graph_node import GraphNode
from orchestrator.nodes.components.memory import Memory
from orchestrator.nodes.models.base import ChatModel
from orchestrator.nodes.tools.base import ToolSource

_OPTIONAL_OUTPUTS = {("ifElseNode", "ELSE"), ("humanInputAgentflow", "Reject")}
"""The outputs that are commonly left unconnected in order to end a branch."""
_EXPECTED_SOURCES = {
    "model": ("model", ChatModel),
    "tools": ("tool", ToolSource),
    "memory": ("memory", Memory),
    "agentMemory": ("memory", Memory),
    "supervisor": ("supervisor", GraphNode),
}
"""The kind of node that each input takes. A node of none of these kinds, such as a function, may produce any."""
_KNOWN_SOURCE_TYPES = tuple(source_type for _, source_type in _EXPECTED_SOURCES.values())


def report_missing_connections(flow: CompiledFlow) -> None:
    canvas = flow.canvas
    if canvas.kind not in ("agentflow", "workflow"):
        _report_wrong_sources(flow)
        _report_literal_tools(flow)
    if canvas.kind == "chain":
        return
    # An error may have stopped the compiler before it reached every node.
    if not any(problem.fatal for problem in flow.problems):
        _report_unreachable_steps(flow)
    handles: dict[str, dict[str, None]] = {}
    for link in canvas.connections:
        handles.setdefault(link.source, {})[link.label if canvas.kind == "sequential" else link.output] = None
    for node_id in flow.nodes:
        _report_unconnected_outputs(flow, canvas.nodes[node_id], handles.get(node_id, ()))
        _report_unknown_step_references(flow, canvas.nodes[node_id])


def _report_wrong_sources(flow: CompiledFlow) -> None:
    for link in flow.canvas.connections:
        source = flow.nodes.get(link.source)
        if link.input in _EXPECTED_SOURCES and link.target in flow.nodes and isinstance(source, _KNOWN_SOURCE_TYPES):
            kind, source_type = _EXPECTED_SOURCES[link.input]
            if not (isinstance(source, source_type) or source.is_replaced):
                cause = f"Its input {link.input} is connected to {link.source}, where it needs a {kind}."
                flow.report_problem(link.target, "bad-input", cause, f"Connect a {kind}.")


def _report_literal_tools(flow: CompiledFlow) -> None:
    for node in flow.nodes.values():
        for item in flatten_list(node.spec.inputs.get("tools")) if "tools" in type(node).model_fields else ():
            if item and "{{" not in to_text(item):
                cause = f"Its input tools holds {to_text(item)[:80]} in place of a connection."
                flow.report_problem(node.spec.id, "bad-input", cause, "Connect a tool node: in YAML, as {ref: ID}.")


def _report_unreachable_steps(flow: CompiledFlow) -> None:
    """Report the first step of each part of the flow that no run reaches."""
    canvas = flow.canvas
    steps = canvas.filter_node_ids(GraphNode) if flow.is_graph else list(canvas.nodes)
    reached: Collection[str] = flow.nodes
    if canvas.kind == "sequential":  # A step is also compiled if only a later step is connected to it.
        reached = find_reachable(canvas.successors, (step for step in steps if canvas.nodes[step].type == "seqStart"))
    successors = {step: canvas.successors[step] for step in steps if step not in reached}
    reported = {problem.node for problem in flow.problems if problem.code == "no-predecessor"}
    explained = {target for step in reported for target in canvas.successors[step]} | reported
    for group in reversed(find_strong_components(successors)):
        step = group[0]
        if step in successors and explained.isdisjoint(group) and canvas.nodes[step].parent not in successors:
            fix = (
                "Connect its input supervisor: in an export, with an edge."
                if canvas.kind == "team"
                else "Connect a step to it, or delete it."
            )
            flow.report_problem(
                step, "no-predecessor", "Nothing leads to the node, so it never runs.", fix, fatal=False
            )
        explained.update(target for member in group for target in successors.get(member, ()))


def _report_unconnected_outputs(flow: CompiledFlow, spec: NodeSpec, connected_handles: Collection[str]) -> None:
    names = map_branch_names(spec.type, spec.inputs)
    if not names or (flow.canvas.kind == "agentflow" and not all(map(str.isdigit, connected_handles))):
        return  # An Agentflow follows a connection without an output in every case.
    for handle, name in names.items():
        if handle not in connected_handles and (spec.type, name) not in _OPTIONAL_OUTPUTS:
            outcome = "fails" if flow.is_graph else "ends there"
            cause = f'Its output "{name}" leads nowhere, so a run that selects it {outcome}.'
            fix = (
                f"Connect that output. The connected ones are: {', '.join(filter(None, connected_handles)) or 'none'}."
            )
            flow.report_problem(spec.id, "unwired-route", cause, fix, fatal=False)


def _report_unknown_step_references(flow: CompiledFlow, spec: NodeSpec) -> None:
    rows = get_table_rows(spec.inputs, "conditionUI") if has_condition_table(spec.type, spec.inputs) else ()
    for variable in dict.fromkeys(to_text(row.get("variable")) for row in rows):
        if (
            variable[:1] == "$"
            and not variable.startswith(("$flow", "$vars"))
            and variable[1:] not in flow.canvas.nodes
        ):
            cause = f"Its input conditionUI reads {variable}, which is not a node of this flow."
            flow.report_problem(spec.id, "dangling", cause, "Write $ and the id of a step.", fatal=False)
