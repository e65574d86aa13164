"""Find and validate the nodes that a classic flow needs, and compute their build order."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.topology import find_reachable, find_strong_components, reverse_edges
from orchestrator.core.templating import placeholders
from orchestrator.core.templating.classic_inputs import iter_global_names
from orchestrator.nodes.base.graph_node import GraphNode
from orchestrator.nodes.base.node import Component, Node
from orchestrator.nodes.components.memory import Memory

_VARIABLE_NAME = re.compile(r"\$vars\.([^.\[]+)")


class DependencyGraph:
    """The nodes upstream of the terminal nodes. Unused nodes on the canvas are excluded.

    Visited nodes and their problems are added to `flow`. The loaders of the store `upsert_store_id` are included.
    """

    def __init__(
        self, flow: CompiledFlow, find_terminal_nodes: Callable[[], list[str]], *, upsert_store_id: str = ""
    ) -> None:
        self.flow, self._canvas, self._nodes, self._upsert_store_id = flow, flow.canvas, flow.nodes, upsert_store_id
        self._check_connections()
        self.terminal_nodes = find_terminal_nodes()
        self.upstream: dict[str, list[str]] = {}
        """The dependencies of each required node, through connections or placeholders."""
        self._collect_upstream(self.terminal_nodes or self._canvas.nodes)
        self.side_effect_nodes = self._collect_side_effect_nodes()
        self.build_order = self._compute_build_order()
        self.memory_id = next(iter(self._canvas.filter_node_ids(Memory, reversed(self.build_order))), None)
        if self.memory_id:  # Memory is built first, because any node may read `{{chat_history}}`.
            memory_upstream = find_reachable(self.upstream, [self.memory_id])
            self.build_order.sort(key=lambda node_id: node_id not in memory_upstream)
        self.dependents = reverse_edges({node_id: self._list_eager_sources(node_id) for node_id in self._nodes})
        """For each node, the nodes that are built from its instance."""
        self.per_run = find_reachable(self.dependents, filter(self._depends_on_request, self._nodes))

    def _check_connections(self) -> None:
        nodes = self._canvas.nodes
        for connection in self._canvas.connections:
            known, other = (
                (connection.source, connection.target)
                if connection.source in nodes
                else (connection.target, connection.source)
            )
            if other not in nodes:
                cause = f"The node is connected to {other}, which is not on the canvas."
                self.flow.report_problem(known, "dangling", cause, "Delete the connection.")

    def _collect_upstream(self, roots: Iterable[str]) -> None:
        """Add and validate `roots` and every node upstream of them."""
        queue = list(roots)
        for node_id in queue:
            if node_id not in self.upstream:
                self.flow.add_node(node_id, Component)
                self._check_references(node_id)
                self.upstream[node_id] = self._list_sources(node_id)
                queue += self.upstream[node_id]

    def _check_references(self, node_id: str) -> None:
        """Report literal values in connection inputs, which the node would mistake for a model, tool or store."""
        connected_inputs = node.get_connected_inputs() if (node := self._nodes.get(node_id)) else {}
        for name, saved in connected_inputs.items():
            if name not in ("spec", "env") and not all(map(placeholders.is_node_reference, saved)):
                cause = f"Its input {name} holds a value in place of a connection."
                self.flow.report_problem(node_id, "bad-input", cause, "Connect a node to it: in YAML, as {ref: ID}.")

    def _list_sources(self, node_id: str) -> list[str]:
        node, inputs = self._nodes.get(node_id), self._canvas.nodes[node_id].inputs
        unused: set[str] = set()
        if isinstance(node, Component) and node_id != self._upsert_store_id:
            unused.update(inputs if node.is_replaced else node.get_unused_inputs())
        unused_sources = placeholders.find_referenced_node_ids([inputs.get(name) for name in unused])
        connected = [source for source in self._canvas.predecessors[node_id] if source not in unused_sources]
        referenced = [
            source for name in inputs if name not in unused for source in self._resolve_references(node_id, name)
        ]
        return list(dict.fromkeys(connected + referenced))

    def _resolve_references(self, node_id: str, name: str) -> list[str]:
        """Return the nodes that must be built before input `name` is resolved, and report missing ones."""
        node, value = self._nodes.get(node_id), self._canvas.nodes[node_id].inputs[name]
        referenced, is_reference = (
            dict.fromkeys(placeholders.find_referenced_node_ids(value)),
            placeholders.is_node_reference(value),
        )
        present = [source for source in referenced if source in self._canvas.nodes]
        # The canvas leaves a deleted node behind in a list of connections, and in text, where it stays as written.
        is_optional = (
            not is_reference or bool(present) or (isinstance(node, Component) and name in node.optional_references)
        )
        for missing_id in (source for source in referenced if source not in present):
            cause = f"Its input {name} refers to {missing_id}, which is not on the canvas."
            self.flow.report_problem(node_id, "dangling", cause, "Connect that input again.", fatal=not is_optional)
        # A graph node's message is resolved at run time, so a prompt may refer to a later node.
        return [source for source in present if is_reference or not self._canvas.filter_node_ids(GraphNode, [source])]

    def _collect_side_effect_nodes(self) -> list[str]:
        """Add and return the sink nodes that are built for a side effect, such as Set Variable."""
        side_effect_nodes, predecessors, problems = [], self._canvas.predecessors, self.flow.problems
        for node_id in (
            member for group in find_strong_components(predecessors) for member in group if member not in self.upstream
        ):
            sources, problem_count = predecessors[node_id], len(problems)
            node = self.flow.add_node(node_id, Node)
            has_effect = isinstance(node, Component) and node.per_run
            if has_effect and sources and all(source in self.upstream for source in sources):
                self.upstream[node_id] = self._list_sources(node_id)
                self._collect_upstream(self.upstream[node_id])
                side_effect_nodes.append(node_id)
            else:
                self._nodes.pop(node_id, None)
                unknown = [problem for problem in problems[problem_count:] if problem.code == "unknown-node"]
                problems[problem_count:] = [replace(p, fix="Nothing uses it.", fatal=False) for p in unknown]
        return side_effect_nodes

    def _compute_build_order(self) -> list[str]:
        """Sort the nodes by decreasing distance from a terminal node, so Set Variable precedes Get Variable."""
        downstream = reverse_edges(self.upstream)
        distance: dict[str, float] = {}
        for group in find_strong_components(downstream):
            if len(group) > 1 or group[0] in downstream[group[0]]:
                member_names = ", ".join(f'"{self._canvas.nodes[member].label}" ({member})' for member in group)
                fix = "Remove a connection. To repeat steps, use a Loop node."
                self.flow.report_problem(
                    group[0], "cycle", f"These nodes feed each other in a circle: {member_names}.", fix
                )
            for member in group:
                distance[member] = 1 + max((distance.get(target, 0) for target in downstream[member]), default=0)
        for node_id in self.side_effect_nodes:  # Each comes directly after the last of its sources.
            distance[node_id] = min(distance[source] for source in self.upstream[node_id]) - 1e-6
        return sorted((node_id for node_id in self._canvas.nodes if node_id in self._nodes), key=lambda n: -distance[n])

    def iter_eager_inputs(self, node_id: str, inputs: Mapping[str, Any]) -> Iterable[str]:
        """Return the names of the `inputs` that are resolved before the node is built."""
        node = self.flow.get_node(node_id, Component)
        return (
            name
            for name, value in inputs.items()
            if name not in node.deferred_inputs
            and (name in node.spec.templated or placeholders.is_node_reference(value) or any(iter_global_names(value)))
        )

    def _list_eager_sources(self, node_id: str) -> list[str]:
        inputs = self._canvas.nodes[node_id].inputs
        return placeholders.find_referenced_node_ids([inputs[name] for name in self.iter_eager_inputs(node_id, inputs)])

    def _iter_variable_names(self, node_id: str) -> Iterator[str]:
        """Yield the name in each placeholder that is filled when the node is built, other than its connections."""
        spec = self._canvas.nodes[node_id]
        for name in self.iter_eager_inputs(node_id, spec.inputs):
            if not placeholders.is_node_reference(value := spec.inputs[name]):
                yield from (placeholders.iter_placeholder_names if name in spec.templated else iter_global_names)(value)

    def _depends_on_request(self, node_id: str) -> bool:
        names = self._iter_variable_names(node_id)
        return self.flow.get_node(node_id, Component).per_run or any(not name.startswith("$vars.") for name in names)

    @cached_property
    def _variable_readers(self) -> list[tuple[str, str]]:
        """Each node id with the name of each global variable that the node is built from."""
        return [
            (node_id, match[1])
            for node_id in self._nodes
            for name in self._iter_variable_names(node_id)
            if (match := _VARIABLE_NAME.match(name))
        ]

    def find_variable_readers(self, variables: Collection[str]) -> set[str]:
        """Return the nodes that are built from any of the global `variables`."""
        return {node_id for node_id, name in self._variable_readers if name in variables} if variables else set()
