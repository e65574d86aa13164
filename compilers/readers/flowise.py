"""Read Flowise exports: a canvas, an API record, a list of records, or a workspace."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from orchestrator.compilers.model.canvas import Canvas, Connection
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import InputModel, Json
from orchestrator.core.types.node_spec import FlowKind, NodeSpec

_WORKSPACE_FLOWS = ("ChatFlow", "AgentFlow", "AgentFlowV2", "AssistantFlow", "AssistantCustom")
_SHORT_REFERENCE = re.compile(r"\{\{([\w-]+)(?:\.\w+){0,2}\}\}")
_KINDS: dict[str, FlowKind] = {"Agent Flows": "agentflow", "Sequential Agents": "sequential", "Multi Agents": "team"}


class _Anchor(InputModel):
    id: str = ""
    name: str = ""
    label: str = ""
    options: list[_Anchor] = []


class _InputParameter(InputModel):
    name: str = ""
    accept_variable: bool = False


class _FlowiseNodeData(InputModel):
    name: str
    label: str = ""
    category: str = ""
    credential: str = ""
    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    input_params: list[_InputParameter] = []
    output_anchors: list[_Anchor] = []


class _NodePosition(InputModel):
    x: float = 0
    y: float = 0


class _FlowiseNode(InputModel):
    id: str
    data: _FlowiseNodeData
    position: _NodePosition = _NodePosition.model_construct()
    width: float = 0
    height: float = 0
    parent_node: str = ""


class _FlowiseEdge(InputModel):
    source: str
    target: str
    source_handle: str = ""
    target_handle: str = ""


class _FlowiseExport(InputModel):
    nodes: list[_FlowiseNode]
    edges: list[_FlowiseEdge] = []


class _Record(InputModel):
    id: str = ""
    name: str = ""
    flow_data: Json[_FlowiseExport]
    chatbot_config: Json[dict[str, Any]] = {}


def list_flow_records(document: Any) -> list[Mapping[str, Any]]:
    """Return each flow in `document` as an API record, with `flowData` and optionally `id` and `name`."""
    if isinstance(document, list):
        return [row for row in document if isinstance(row, Mapping) and "flowData" in row]
    if not isinstance(document, Mapping):
        return []
    if "nodes" in document:
        return [{**document, "flowData": dict(document)}]
    if "flowData" in document:
        return [document]
    return [row for table in _WORKSPACE_FLOWS for row in list_flow_records(_get_table_rows(document, table))]


def read_flowise(document: Any, name: str | None = None) -> Canvas:
    record = _Record.model_validate(dict(_select_record(document, name)))
    nodes = [node for node in record.flow_data.nodes if not node.data.name.startswith("stickyNote")]
    specs = {node.id: _build_node_spec(node) for node in nodes}
    if len(specs) < len(nodes):
        duplicate = next(node for node in nodes if specs[node.id] != _build_node_spec(node) or nodes.count(node) > 1)
        raise FlowError("Another node has the same id.", "Delete one and draw it again.").attach_node(
            duplicate.id, duplicate.data.label
        )
    specs = {node_id: expand_short_references(spec, specs) for node_id, spec in specs.items()}
    return Canvas(
        infer_kind({spec.category for spec in specs.values()}),
        specs,
        list(dict.fromkeys(_iter_connections(nodes, record.flow_data.edges))),
        name=record.name,
        id=record.id,
        tools={tool["id"]: tool for tool in _get_table_rows(document, "Tool") if "id" in tool},
        # A runtime variable would read the environment, which only the settings may grant.
        variables={
            row["name"]: str(row.get("value") or "")
            for row in _get_table_rows(document, "Variable")
            if "name" in row and row.get("type") != "runtime"
        },
        config=record.chatbot_config,
    )


def _get_table_rows(document: Any, table: str) -> list[Mapping[str, Any]]:
    rows = document.get(table) if isinstance(document, Mapping) else None
    return [row for row in rows if isinstance(row, Mapping)] if isinstance(rows, list) else []


def _select_record(document: Any, name: str | None) -> Mapping[str, Any]:
    records = list_flow_records(document)
    if not records and isinstance(document, Mapping) and "func" in document:
        fix = "Bind it under [tools] in the settings file, and run the flow that uses it."
        raise FlowError("The file is a tool, not a flow.", fix, code="not-a-flow")
    if not records:
        fix = "On the canvas, choose Export from the settings menu."
        raise FlowError("The file holds no flow: it has no nodes and no flowData.", fix, code="not-a-flow")
    matches = [record for record in records if name is None or name in (record.get("name"), record.get("id"))]
    if len(matches) != 1:
        choices = ", ".join(f'"{record.get("name")}" ({record.get("id")})' for record in records)
        cause = f"The file holds {len(matches)} flows" + (f' called "{name}".' if name else ".")
        raise FlowError(cause, f"Pick one with --name or name=, by its name or id: {choices}.", code="which-flow")
    return matches[0]


def _build_node_spec(node: _FlowiseNode) -> NodeSpec:
    data, id_suffix = node.data, f"_{node.id}"
    # The tab that is selected is saved under a key, and sometimes with a value, that ends in the node's id.
    inputs = {
        key.removesuffix(id_suffix): value.removesuffix(id_suffix)
        if key.endswith(id_suffix) and isinstance(value, str)
        else value
        for key, value in data.inputs.items()
    }
    return NodeSpec(
        node.id,
        data.name,
        data.label or node.id,
        inputs,
        category=data.category or infer_category(data.name),
        output=str(data.outputs.get("output") or ""),
        credential=data.credential or str(inputs.get("credential") or ""),
        templated=frozenset(parameter.name for parameter in data.input_params if parameter.accept_variable),
        parent=node.parent_node,
        box=(node.position.x, node.position.y, node.width, node.height),
    )


def expand_short_references(spec: NodeSpec, node_ids: Collection[str]) -> NodeSpec:
    """Rewrite `{{id}}` as `{{id.data.instance}}`, because Flowise's classic resolver reads only the id."""

    def expand_reference(match: re.Match[str]) -> str:
        return f"{{{{{match[1]}.data.instance}}}}" if match[1] in node_ids else match[0]

    if spec.category == "Agent Flows":
        return spec
    texts = {name: value for name in spec.templated if isinstance(value := spec.inputs.get(name), str)}
    expanded = {name: _SHORT_REFERENCE.sub(expand_reference, text) for name, text in texts.items()}
    return spec if expanded == texts else replace(spec, inputs={**spec.inputs, **expanded})


def infer_kind(categories: Collection[str]) -> FlowKind:
    return next((kind for category, kind in _KINDS.items() if category in categories), "chain")


def infer_category(type_: str) -> str:
    """Infer the category from the node type, because generated files may omit it."""
    if type_.endswith("Agentflow"):
        return "Agent Flows"
    if type_.startswith("seq") and type_[3:4].isupper():
        return "Sequential Agents"
    return "Multi Agents" if type_ in ("supervisor", "worker") else ""


def _iter_connections(nodes: list[_FlowiseNode], edges: list[_FlowiseEdge]) -> Iterator[Connection]:
    anchors = {
        (node.id, anchor.id): anchor
        for node in nodes
        for group in node.data.output_anchors
        for anchor in group.options or [group]
    }
    for edge in edges:
        output = edge.source_handle.partition("-output-")[2].partition("-")[0]
        anchor = anchors.get((edge.source, edge.source_handle))
        input_name = edge.target_handle.partition("-input-")[2].partition("-")[0]
        yield Connection(edge.source, edge.target, output, anchor.label if anchor else output, input_name)
