"""Order the nodes of a canvas so that a flow reads from top to bottom and still runs in the same order."""

from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import pairwise

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.topology import find_back_edges


def sort_nodes(canvas: Canvas) -> list[str]:
    """Return the node ids with each node after its predecessors, except where the file order affects a run."""
    node_ids = list(canvas.nodes)
    if canvas.kind == "chain":  # The file order decides between nodes at the same distance from the ending.
        return node_ids
    roots = [node_id for node_id in node_ids if not canvas.predecessors[node_id]]
    back_edges = find_back_edges(canvas.successors, roots)
    sources = {
        node_id: {source for source in canvas.predecessors[node_id] if (source, node_id) not in back_edges}
        for node_id in node_ids
    }
    required: dict[str, set[str]] = {node_id: set() for node_id in node_ids}
    for group in _iter_ordered_groups(canvas):
        for earlier, later in pairwise(group):
            required[later].add(earlier)
    return _sort_topologically(node_ids, required, sources)


def _iter_ordered_groups(canvas: Canvas) -> Iterator[Iterable[str]]:
    """Yield the groups of nodes whose order in the file breaks a tie, each in file order."""
    index = {node_id: index for index, node_id in enumerate(canvas.nodes)}
    yield (node_id for node_id in index if not canvas.predecessors[node_id])
    if canvas.kind in ("agentflow", "workflow"):
        yield from (sorted(set(sources), key=index.__getitem__) for sources in canvas.predecessors.values())
        return
    yield (node_id for node_id in index if not canvas.successors[node_id])
    yield (spec.id for spec in canvas.nodes.values() if spec.category not in ("Multi Agents", "Sequential Agents"))
    by_title: dict[str, list[str]] = {}
    for spec in canvas.nodes.values():
        titles = (value for name, value in spec.inputs.items() if name.endswith("Name") and name != "loopToName")
        by_title.setdefault(str(next(titles, "") or spec.label), []).append(spec.id)
    yield from by_title.values()


def _sort_topologically(
    node_ids: list[str], required: dict[str, set[str]], preferred: dict[str, set[str]]
) -> list[str]:
    """Put each node after its `required` nodes, which precede it in `node_ids`, and if possible its `preferred`."""
    index = {node_id: index for index, node_id in enumerate(node_ids)}
    waiting = {node_id: required[node_id] | preferred[node_id] for node_id in node_ids}
    dependents: dict[str, list[str]] = {node_id: [] for node_id in node_ids}
    for node_id, sources in waiting.items():
        for source in sources:
            dependents[source].append(node_id)
    heapify(ready := [index[node_id] for node_id in node_ids if not waiting[node_id]])
    ordered: dict[str, None] = {}
    remaining = (node_id for node_id in node_ids if node_id not in ordered)
    while len(ordered) < len(node_ids):
        # In a conflict, the first remaining node is the one whose required nodes are certainly placed.
        node_id = node_ids[heappop(ready)] if ready else next(remaining)
        ordered[node_id] = None
        for dependent in dependents[node_id]:
            waiting[dependent].discard(node_id)
            if not waiting[dependent] and dependent not in ordered:
                heappush(ready, index[dependent])
    return list(ordered)
