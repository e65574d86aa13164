"""Find the cycles of a graph, their nesting and their members."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.compilers.model.topology import find_back_edges, find_strong_components
from orchestrator.core.types.errors import FlowError

MAX_DEPTH = 50
"""The maximum nesting depth of cycles. Each level costs one pass over its nodes."""


class Edge(NamedTuple):
    """A connection. Edges that are always taken together must share their source's `handle`."""

    source: str
    target: str
    handle: str = ""


type Edges = Mapping[str, Sequence[Edge]]


@dataclass(frozen=True, slots=True, eq=False)
class Cycle:
    """Nodes that run in rounds, each of which is an acyclic pass."""

    head: str
    parent: Cycle | None
    inputs: Mapping[str, int]
    """The number of edges that each member waits for after the first round, including members of inner cycles."""
    back_edges: Sequence[Edge]
    """The edges that start another round. All lead to the head."""
    exit_edges: Sequence[Edge]
    """The edges that resolve when the last round ends."""


def to_adjacency(outgoing: Edges) -> dict[str, list[str]]:
    return {node: [edge.target for edge in edges] for node, edges in outgoing.items()}


def find_closing_edges(outgoing: Edges, root: str) -> set[Edge]:
    """Return the back edges of a depth-first search from `root`."""
    pairs = find_back_edges(to_adjacency(outgoing), [root])
    return {edge for edges in outgoing.values() for edge in edges if edge[:2] in pairs}


def find_cycles(outgoing: Edges, inputs: Edges) -> list[Cycle]:
    """Return every cycle, outermost first. `inputs` holds each node's incoming edges, excluding back edges."""
    sources = {node: [edge.source for edge in edges] for node, edges in inputs.items()}
    rank = {node: index for index, (node,) in enumerate(find_strong_components(sources))}
    cycles = []
    regions: list[tuple[Edges, Cycle | None, int]] = [(outgoing, None, 0)]
    while regions:
        region, parent, depth = regions.pop()
        for head, members in _find_cycle_members(region, inputs, rank).items():
            if depth == MAX_DEPTH:
                cause = f"More than {MAX_DEPTH} cycles lie within each other around the node {head}."
                raise FlowError(cause, "Move some of them into a flow of their own.")
            inside = {node: sum(source in members for source in sources[node]) for node in members}
            edges = [edge for node in members for edge in region[node]]
            back = tuple(edge for edge in edges if edge.target == head)
            exits = tuple(edge for edge in edges if edge.target not in members)
            cycles.append(Cycle(head, parent, inside, back, exits))
            body = {n: [e for e in region[n] if e.target in members and e.target != head] for n in members}
            regions.append((body, cycles[-1], depth + 1))
    return cycles


def _find_cycle_members(region: Edges, inputs: Edges, rank: Mapping[str, int]) -> dict[str, dict[str, None]]:
    """Return the members of each outermost cycle by head, including nodes reached only by per-round edges."""
    bodies: dict[str, dict[str, None]] = {}
    head_by_edge: dict[Edge, str] = {}
    targets = to_adjacency(region)
    for component in reversed(find_strong_components(targets)):
        nodes = dict.fromkeys(sorted(component, key=rank.__getitem__))
        first = next(iter(nodes))
        heads = {head_by_edge.get(edge) for node in nodes for edge in inputs[node] if edge.source not in nodes}
        if len(heads) == 1 and (head := heads.pop()) is not None:
            bodies[head] |= nodes
            head_by_edge |= {edge: head for node in nodes for edge in region[node]}
        elif len(nodes) > 1 or first in targets[first]:
            bodies[first] = nodes
            head_by_edge |= dict.fromkeys(_iter_per_round_edges(region, nodes), first)
    return bodies


def _iter_per_round_edges(region: Edges, component: Iterable[str]) -> Iterator[Edge]:
    """Yield the edges from `component` (head first, in execution order) that can be taken while it repeats.

    Such an edge shares a handle with an edge inside the cycle, or leaves a node that has a parallel branch.
    """
    position = {node: index for index, node in enumerate(component)}
    join_index = 0  # the position at which the parallel branches opened so far have all met
    for node, index in position.items():
        target_indexes: defaultdict[str, list[int]] = defaultdict(list)
        for edge in region[node]:
            if edge.target in position:
                target_indexes[edge.handle].append(position[edge.target] or len(position))
        has_parallel_branch = index < join_index
        yield from (edge for edge in region[node] if has_parallel_branch or edge.handle in target_indexes)
        for reached in target_indexes.values():
            if has_parallel_branch or len(reached) > 1:
                join_index = max(join_index, *reached)
