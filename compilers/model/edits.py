"""Replacement of nodes' inputs on a canvas.

An override is merged into the saved value when a node is built. An edit replaces the value before the flow is
compiled, so the result equals that of the same edit in the flow's file.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.node_spec import NodeSpec

type Edits = Mapping[str, Mapping[str, Any]]
"""The new values of inputs, by node id and input name."""


def apply_edits(canvas: Canvas, edits: Edits) -> Canvas:
    """Return a copy of `canvas` with `edits` applied, or raise `FlowError` if an edited node does not exist."""
    if unknown_ids := edits.keys() - canvas.nodes.keys():
        cause = f"The run edits the node {min(unknown_ids)}, which is not on the canvas."
        raise FlowError(cause, "Restore the node, or start a new session.", code="edited")
    nodes = {
        node_id: replace(spec, inputs={**spec.inputs, **edits[node_id]}) if node_id in edits else spec
        for node_id, spec in canvas.nodes.items()
    }
    return replace(canvas, nodes=_update_ports(nodes, edits) if canvas.kind == "workflow" else nodes)


def _update_ports(nodes: Mapping[str, NodeSpec], edits: Edits) -> Mapping[str, NodeSpec]:
    """Return the FastGPT `nodes` with `edits` in their ports, and with a new shared definition that contains them."""
    from orchestrator.nodes.fastgpt.definition import FastGPTDefinition, FastGPTNodeSpec

    specs = [spec for spec in nodes.values() if isinstance(spec, FastGPTNodeSpec)]
    definition = FastGPTDefinition(specs[0].definition.variables)
    for spec in specs:
        values = edits.get(spec.id, {})
        ports = {key: replace(port, value=values.get(key, port.value)) for key, port in spec.ports.items()}
        definition.specs[spec.id] = replace(spec, definition=definition, ports=ports)
    return definition.specs
