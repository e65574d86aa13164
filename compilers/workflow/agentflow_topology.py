"""Derive from an Agentflow's connections which outputs each node sees and which nodes produce the answer."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

from orchestrator.compilers.model.topology import find_strong_components
from orchestrator.compilers.scheduler import ExecutionPlan
from orchestrator.compilers.scheduler.plan import START
from orchestrator.nodes.agentflow.execution_history import NodeOrder
from orchestrator.nodes.base.workflow_node import Subgraph


def compute_node_order(plans: Iterable[ExecutionPlan], bodies: dict[str, Subgraph]) -> NodeOrder:
    order = NodeOrder(subgraphs=bodies)
    for plan in plans:
        for node in _sort_breadth_first(plan):
            order.index[node] = len(order.index)
            order.waits_for[node] = [edge.source for edge in plan.inputs[node] if edge.source != START]
        for head, cycle in plan.cycles.items():
            order.cycle_members[head] = cycle.inputs
            for target in {edge.target for edge in cycle.exit_edges if edge not in plan.back_edges}:
                order.waits_for[target] += cycle.inputs
        order.nodes_in_cycles.update(plan.innermost)
    return order


def _sort_breadth_first(plan: ExecutionPlan) -> list[str]:
    """Return the nodes in breadth-first order, which is the order of Flowise's queue."""
    queue, known = [START], {START}
    for node in queue:
        for edge in plan.outgoing[node]:
            if edge.target not in known:
                known.add(edge.target)
                queue.append(edge.target)
    return queue[1:]


def find_answer_nodes(plan: ExecutionPlan) -> frozenset[str]:
    """Return the sink nodes that have no parallel branch, and therefore always run last."""
    successors = {
        node: [edge.target for edge in edges if edge not in plan.back_edges] for node, edges in plan.outgoing.items()
    }
    in_order = [node for (node,) in reversed(find_strong_components(successors))]
    position = {node: index for index, node in enumerate(in_order)}
    parallel_nodes: set[str] = set()
    for node in in_order:
        handles = Counter(edge.handle for edge in plan.outgoing[node])
        if node not in parallel_nodes and handles.pop("", 0) + max(handles.values(), default=0) > 1:
            parallel_nodes.update(_iter_until_join(plan, node, successors, position))
    return frozenset(node for node, edges in plan.outgoing.items() if not edges and node not in parallel_nodes)


def _iter_until_join(
    plan: ExecutionPlan, fork: str, successors: dict[str, list[str]], position: dict[str, int]
) -> Iterator[str]:
    """Yield `fork` and its descendants, stopping at the node that joins all its branches."""
    frontier, known, has_ended_branch = [(position[fork], fork)], {fork}, False
    while frontier:
        _, node = heappop(frontier)
        if node != fork and not frontier and not has_ended_branch:
            return
        yield node
        has_ended_branch = has_ended_branch or len(successors[node]) < max(len(plan.outgoing[node]), 1)
        for target in successors[node]:
            if target not in known:
                known.add(target)
                heappush(frontier, (position[target], target))
