"""Serializes a flow's canvas for the page. Node inputs are omitted, because they may contain secrets and code."""

import re
from typing import Any

from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.engine.flow_info import FlowInfo, NodeInfo
from orchestrator.server.dependencies import FlowAccess
from orchestrator.server.page.markdown import render_markdown
from orchestrator.server.page.records import serialize_pause


def serialize_canvas(access: FlowAccess) -> dict[str, Any]:
    served = access.served
    info, start_screen = served.flow.info, served.flow.info.start_screen
    return {
        "title": info.title or served.name,
        "dry_run": served.flow.environment.dry_run,
        "is_operator": access.caller.operator,
        "scheduled": info.supports_single_step,
        "problem": "\n".join(served.notices),
        "welcome": render_markdown(start_screen.welcome),
        "variables": start_screen.variables,
        "form": start_screen.form and serialize_pause(start_screen.form),
        "nodes": [_serialize_node(node, info) for node in info.nodes.values()],
        "edges": _serialize_edges(info),
        "start_node": info.start_node_id,
    }


def _serialize_edges(info: FlowInfo) -> list[dict[str, str]]:
    """Serialize each edge with its kind. A run records the `control` and `return` edges, but not the `input` ones."""
    kinds = dict.fromkeys(((link.source, link.target) for link in info.connections), "input")
    kinds |= {edge: "control" if edge in kinds else "return" for edge in info.control_edges}
    return [{"source": source, "target": target, "kind": kind} for (source, target), kind in kinds.items()]


def _serialize_node(node: NodeInfo, info: FlowInfo) -> dict[str, Any]:
    spec, title = node.spec, node.title
    return {
        "id": spec.id,
        "type": spec.type,
        "category": spec.category,
        "title": title,
        "kind": "" if (kind := _get_type_label(spec)).lower() == title.lower() else kind,
        "box": spec.box,
        "parent": spec.parent,
        "passive": node.is_passive,
        "callable": node.is_callable,
        "components": info.components[spec.id],
    }


def _get_type_label(spec: NodeSpec) -> str:
    """Return a component's editor category, or else its type in words, such as "Condition agent"."""
    if spec.category and spec.origin == "flowise" and "Agent" not in spec.category:
        return spec.category
    name = re.sub(r"^seq(?=[A-Z])|Agentflow$|Node$|\d+$", "", spec.type)
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    label = re.sub(r"(?i)\b(llm|http|ai)\b", lambda word: word[0].upper(), " ".join(words).capitalize())
    return re.sub(r"(?i)\bopen AI\b", "OpenAI", label)
