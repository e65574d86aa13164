"""Apply a request's `overrideConfig`, which replaces inputs by name on all nodes or on specific nodes."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from pydantic import AliasChoices

from orchestrator.core.templating.placeholders import is_node_reference
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.nodes.base.node import Node

_NODE_ID = re.compile(r"[a-z]\w*[A-Za-z]_\d+")


def apply_overrides(
    nodes: Mapping[str, Node], overrides: Mapping[str, Any]
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Return the new inputs of each changed node, and a notice for each ignored override."""
    changed: dict[str, dict[str, Any]] = {}
    notices = []
    for name, value in overrides.items():
        accepting_ids = [node_id for node_id, node in nodes.items() if _accepts_input(node, name)]
        per_node = _is_per_node(value, nodes)
        targets: Mapping[str, Any] = value if per_node else dict.fromkeys(accepting_ids, value)
        for node_id in targets.keys() & set(accepting_ids):
            inputs = changed.setdefault(node_id, dict(nodes[node_id].spec.inputs))
            inputs[name] = _merge_values(inputs.get(name), targets[node_id])
        if ignored_ids := [node_id for node_id in targets if node_id not in accepting_ids]:
            notices.append(f"The override {name} was ignored for {', '.join(ignored_ids)}, which has no such input.")
        elif not targets:
            notices.append(f"The override {name} was ignored: no node has that input.")
    return changed, notices


def _is_per_node(value: Any, node_ids: Collection[str]) -> bool:
    if not isinstance(value, dict) or not value:
        return False
    types = {node_id.rpartition("_")[0] for node_id in node_ids}
    return any(key in node_ids or (_NODE_ID.fullmatch(key) and key.rpartition("_")[0] in types) for key in value)


def _accepts_input(node: Node, name: str) -> bool:
    inputs = node.spec.inputs
    return not is_node_reference(inputs[name]) if name in inputs else name in _get_input_names(type(node))


@cache
def _get_input_names(node_type: type[Node]) -> frozenset[object]:
    aliases = [field.validation_alias for name, field in node_type.model_fields.items() if name not in ("spec", "env")]
    return frozenset(
        name for alias in aliases for name in (alias.choices if isinstance(alias, AliasChoices) else [alias])
    )


def _merge_values(saved: Any, value: Any) -> Any:
    if isinstance(value, dict) and isinstance(parsed := try_parse_json_container(saved), dict):
        return parsed | value
    if isinstance(value, list) and isinstance(saved, list):
        return saved + [item for item in value if item not in saved]
    return value
