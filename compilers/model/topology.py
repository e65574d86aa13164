"""Graph helpers over adjacency mappings. Each is linear in the graph's size, and none recurses.

A node that appears only as a target needs no key of its own. Lists keep the mapping's order, so results are stable.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

type Adjacency = Mapping[str, Sequence[str]]


def reverse_edges(adjacency: Adjacency) -> dict[str, list[str]]:
    """Return `adjacency` with every edge reversed and a key for every node."""
    sources: dict[str, list[str]] = {node: [] for node in adjacency}
    for node, targets in adjacency.items():
        for target in targets:
            sources.setdefault(target, []).append(node)
    return sources


def find_reachable(adjacency: Adjacency, starts: Iterable[str]) -> set[str]:
    """Return the nodes reachable from `starts`, including `starts`."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        for target in adjacency.get(pending.pop(), ()):
            if target not in seen:
                seen.add(target)
                pending.append(target)
    return seen


def find_strong_components(adjacency: Adjacency) -> list[list[str]]:
    """Return the strongly connected components in reverse topological order, using Tarjan's algorithm.

    A node on no cycle forms a component by itself, so for an acyclic graph this is a dependency order.
    """
    found: list[list[str]] = []
    stack: list[str] = []
    position: dict[str, int] = {}  # of the nodes that are on the stack
    low: dict[str, int] = {}
    for source, node, step in _walk_depth_first(adjacency, ()):
        if step == "enter":
            position[node] = low[node] = len(stack)
            stack.append(node)
        elif step == "leave" and low[node] == position[node]:
            found.append(stack[low[node] :])
            del stack[low[node] :]
            for member in found[-1]:
                del position[member]
        elif source is not None and node in position:
            low[source] = min(low[source], low[node])
    return found


def compute_depths(sources: Adjacency) -> dict[str, int]:
    """Return the number of nodes on the longest path that ends at each node, in topological order."""
    depth: dict[str, int] = {}
    for node in chain.from_iterable(find_strong_components(sources)):
        depth[node] = 1 + max((depth.get(source, 0) for source in sources.get(node, ())), default=0)
    return depth


def find_back_edges(adjacency: Adjacency, roots: Iterable[str]) -> set[tuple[str, str]]:
    """Return the (source, target) pairs whose removal makes the graph acyclic.

    The depth-first search starts from `roots` and then from all other nodes.
    """
    found: set[tuple[str, str]] = set()
    path: set[str] = set()
    for source, node, step in _walk_depth_first(adjacency, roots):
        if step == "enter":
            path.add(node)
        elif step == "leave":
            path.remove(node)
        elif source is not None and node in path:
            found.add((source, node))
    return found


def _walk_depth_first(adjacency: Adjacency, roots: Iterable[str]) -> Iterator[tuple[str | None, str, str]]:
    """Yield (source, node, step) whenever a node is entered, left, or reached again through another edge."""
    seen: set[str] = set()
    path: list[tuple[str | None, Iterator[str]]] = [(None, chain(roots, adjacency))]
    while True:
        source, targets = path[-1]
        for node in targets:
            if node in seen:
                yield source, node, "meet"
            else:
                seen.add(node)
                yield source, node, "enter"
                path.append((node, iter(adjacency.get(node, ()))))
                break
        else:
            if source is None:
                return
            path.pop()
            yield path[-1][0], source, "leave"
