"""The static analysis of a workflow graph."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from orchestrator.compilers.model.topology import find_reachable, find_strong_components
from orchestrator.compilers.scheduler.cycles import Edge, find_closing_edges, find_cycles, to_adjacency
from orchestrator.core.types.errors import FlowError

START = ""
"""The source of an edge to each entry node, which makes an entry a node like any other."""


class ExecutionPlan:
    """A graph analysed once and shared by all its runs. Edges with an end outside `nodes` are dropped."""

    def __init__(self, nodes: Iterable[str], edges: Iterable[Edge], entries: Iterable[str]) -> None:
        self.nodes = tuple(nodes)
        known = set(self.nodes)
        self.edges = tuple(edge for edge in dict.fromkeys(edges) if edge.source in known and edge.target in known)
        self.entries = tuple(dict.fromkeys(entries))
        if missing := [entry for entry in self.entries if entry not in known]:
            raise FlowError(f"The run cannot start at {missing[0]}: there is no such node.", "Check the node's id.")

        outgoing: dict[str, list[Edge]] = {node: [] for node in self.nodes}
        outgoing[START] = [Edge(START, entry) for entry in self.entries]
        for edge in self.edges:
            outgoing[edge.source].append(edge)
        reached = find_reachable(to_adjacency(outgoing), [START])
        self.outgoing = {node: tuple(edges) for node, edges in outgoing.items() if node in reached}
        """The outgoing edges of each node that is reachable from an entry."""
        self.back_edges = frozenset(find_closing_edges(self.outgoing, START))
        self.inputs = self._collect_inputs()
        """The edges that each of those nodes waits for in a first round."""

        self.cycles = {
            cycle.head: cycle for cycle in (find_cycles(self.outgoing, self.inputs) if self.back_edges else ())
        }
        self.innermost = {node: cycle for cycle in self.cycles.values() for node in cycle.inputs}
        self.part_counts = Counter(cycle.head for cycle in self.innermost.values())
        """By head, the nodes and inner cycles that must settle before a round is over."""
        self.part_counts.update(cycle.parent.head for cycle in self.cycles.values() if cycle.parent)
        self.deferred = self.back_edges.union(*(cycle.exit_edges for cycle in self.cycles.values()))
        """The edges that resolve at the end of a round instead of when their source finishes."""

    @cached_property
    def fingerprint(self) -> str:
        """A digest that differs between two plans if a run of one cannot be resumed with the other."""
        inputs = sorted(edge for edges in self.inputs.values() for edge in edges)
        heads = sorted((node, cycle.head) for node, cycle in self.innermost.items())
        return hashlib.sha256(json.dumps([inputs, heads, sorted(self.deferred)]).encode()).hexdigest()[:16]

    def _collect_inputs(self) -> dict[str, list[Edge]]:
        inputs: dict[str, list[Edge]] = {node: [] for node in self.outgoing}
        for edges in self.outgoing.values():
            for edge in edges:
                if edge not in self.back_edges:
                    inputs[edge.target].append(edge)
        # An edge from a node that never starts blocks a join. It must not block an entry, or a whole cycle.
        if unreachable_edges := [edge for edge in self.edges if edge.source not in inputs and edge.target in inputs]:
            cyclic_components = (
                component for component in find_strong_components(to_adjacency(self.outgoing)) if len(component) > 1
            )
            exempt = set(self.entries).union(*cyclic_components)
            for edge in unreachable_edges:
                if edge.target not in exempt:
                    inputs[edge.target].append(edge)
        return inputs
