"""The differences between two flows, regardless of their formats and layouts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from orchestrator.compilers.readers import read_canvas
from orchestrator.compilers.readers.document_writer import build_document
from orchestrator.core.config.limits import Limits
from orchestrator.engine.authoring.flow_spec import FlowSpec
from orchestrator.engine.authoring.spec_node import TARGET_KEYS, SpecConnection, SpecNode, parse_reference


@dataclass(frozen=True)
class Difference:
    subject: Literal["flow", "node", "property", "input", "connection"]
    node: str
    """The id of the node, or "" for a connection or a key of the flow."""
    name: str
    """The key or the input that differs, or the description of a connection."""
    old: Any
    new: Any
    """The value in the second flow. Either value is None if that flow lacks it, or has the default."""

    @property
    def change(self) -> Literal["added", "removed", "changed"]:
        return "added" if self.old is None else "removed" if self.new is None else "changed"


def compare_flows(old_path: Path, new_path: Path, limits: Limits, name: str | None) -> list[Difference]:
    """Return what differs between two files. Nodes are matched by id, and positions are ignored."""
    old, new = (FlowSpec(build_document(read_canvas(path, limits, name))) for path in (old_path, new_path))
    differences = list(_compare_mappings("flow", "", old.options, new.options))
    old_order, new_order = ([key for key in a.nodes if key in b.nodes] for a, b in ((old, new), (new, old)))
    if old_order != new_order:  # The order of a team's workers is part of its prompts.
        differences.append(Difference("flow", "", "node order", old_order, new_order))
    for node_id in {**old.nodes, **new.nodes}:
        differences += _compare_nodes(node_id, old.nodes.get(node_id), new.nodes.get(node_id))
    old_connections, new_connections = dict.fromkeys(old.connections), dict.fromkeys(new.connections)
    return differences + [
        Difference("connection", "", str(item), _find_item(item, old_connections), _find_item(item, new_connections))
        for item in old_connections | new_connections
        if (item in old_connections) != (item in new_connections)
    ]


def _find_item(connection: SpecConnection, connections: Mapping[SpecConnection, None]) -> SpecConnection | None:
    return connection if connection in connections else None


def _compare_nodes(node_id: str, old: SpecNode | None, new: SpecNode | None) -> Iterator[Difference]:
    if old and new:
        yield from _compare_mappings("property", node_id, _get_properties(old), _get_properties(new))
    else:
        yield Difference("node", node_id, "", old and old.type, new and new.type)
    if new:
        for item in _compare_mappings("input", node_id, old.inputs if old else {}, new.inputs):
            old_references, new_references = _parse_references(item.old), _parse_references(item.new)
            # An input that holds only connections is reported as those, unless their order is what changed.
            if None in old_references | new_references or old_references == new_references:
                yield item


def _parse_references(value: Any) -> set[tuple[str, str] | None]:
    return set(map(parse_reference, value if isinstance(value, list) else [] if value is None else [value]))


def _get_properties(node: SpecNode) -> dict[str, Any]:
    options = {key: value for key, value in node.options.items() if key not in ("next", *TARGET_KEYS)}
    return options | {"parent": node.parent or None}


def _compare_mappings(
    subject: Literal["flow", "property", "input"], node_id: str, old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[Difference]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield Difference(subject, node_id, name, old.get(name), new.get(name))
