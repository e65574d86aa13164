"""The control flow of a sequential canvas."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.compilers.classic.dependencies import DependencyGraph
from orchestrator.compilers.model.graph_spec import END, assign_vertex_names
from orchestrator.compilers.model.topology import compute_depths, find_reachable
from orchestrator.core.templating.node_names import to_internal_name
from orchestrator.nodes.base.graph_node import GraphNode
from orchestrator.nodes.sequential.agents import SequentialToolNode
from orchestrator.nodes.sequential.conditions import SequentialCondition
from orchestrator.nodes.sequential.control import SequentialEnd, SequentialLoop, SequentialStart


@dataclass(frozen=True, slots=True)
class StepEdges:
    """The vertex of a step and the ids of its adjacent nodes."""

    vertex: str
    exit_vertex: str
    """The source of the fixed edges. A step that may pause has a separate one, which a rejection bypasses."""
    incoming_conditions: list[str]
    """The conditions that have an edge to the step."""
    tool_nodes: list[str]
    """The successor tool nodes, which run when the step calls their tools."""
    peers: list[str]
    """For a tool node, all tool nodes of its LLM node. For any other step, the adjacent tool nodes."""
    successors: list[str]
    """The other steps, conditions and loops that always follow the step."""
    is_terminal: bool


class SequentialTopology:
    def __init__(self, dependencies: DependencyGraph) -> None:
        flow, canvas = dependencies.flow, dependencies.flow.canvas
        self._flow, self._canvas, self._terminal_nodes = flow, canvas, dependencies.terminal_nodes
        self.start = next(iter(canvas.filter_node_ids(SequentialStart)), "")
        reached = find_reachable(canvas.successors, [self.start])
        self._nodes = {node_id: flow.nodes[node_id] for node_id in dependencies.build_order if node_id in reached}
        self._graph_nodes = {node_id: node for node_id, node in self._nodes.items() if isinstance(node, GraphNode)}
        self._loops = {
            node_id: self._resolve_loop_target(node)
            for node_id, node in self._nodes.items()
            if isinstance(node, SequentialLoop)
        }
        self.branches = self._collect_branches()
        """For each condition, the nodes that each of its routes leads to."""
        titles = {step: node.title for step, node in self._graph_nodes.items() if step not in self.branches}
        step_names = assign_vertex_names(titles)
        exit_titles = {
            f"{step} exit": f"{name} done" for step, name in step_names.items() if self._graph_nodes[step].may_pause
        }
        names = assign_vertex_names(titles | exit_titles)
        self.steps = {
            step: self._build_step_edges(step, names[step], names.get(f"{step} exit", names[step]))
            for step in self._sort_by_message_order()
            if step in titles
        }
        self.answering = self._find_answer_steps()

    def _resolve_loop_target(self, loop: SequentialLoop) -> str:
        name = to_internal_name(loop.loop_to_name)
        target = next((node_id for node_id, node in self._graph_nodes.items() if node.name == name), "")
        # A step that failed its own check is missing here, and has been reported already.
        reported = any(problem.fatal and problem.code != "no-loop-target" for problem in self._flow.problems)
        if not target and not reported:
            fix = f"Name one of: {', '.join(node.title for node in self._graph_nodes.values())}."
            self._flow.report_problem(loop.spec.id, "no-loop-target", f'No step is called "{loop.loop_to_name}".', fix)
        return target

    def _collect_branches(self) -> dict[str, dict[str, list[str]]]:
        branches: dict[str, dict[str, list[str]]] = {
            node: {} for node in self._canvas.filter_node_ids(SequentialCondition, self._graph_nodes)
        }
        for connection in self._canvas.connections:
            if connection.source in branches and connection.target in self._nodes:
                branches[connection.source].setdefault(connection.label, []).append(connection.target)
        return branches

    def _list_successors(self, node_id: str) -> list[str]:
        return [target for target in dict.fromkeys(self._canvas.successors[node_id]) if target in self._nodes]

    def _list_predecessors(self, node_id: str) -> list[str]:
        return [source for source in dict.fromkeys(self._canvas.predecessors[node_id]) if source in self._nodes]

    def _sort_by_message_order(self) -> list[str]:
        """Return the order in which concurrent steps append their messages, which determines the answer.

        As in Flowise, nodes are sorted by the latest depth at which they can run without delaying a terminal node,
        then in depth-first order backwards from the terminal nodes.
        """
        depth = compute_depths({node_id: self._list_predecessors(node_id) for node_id in self._nodes})
        for node_id in reversed(depth):
            depth[node_id] = min(
                (depth[target] - 1 for target in self._list_successors(node_id)), default=depth[node_id]
            )
        visited: dict[str, None] = {}
        stack = [node_id for node_id in reversed([*self._terminal_nodes, *self._nodes]) if node_id in self._nodes]
        while stack:
            if (node_id := stack.pop()) not in visited:
                visited[node_id] = None
                stack += reversed(self._list_predecessors(node_id))
        return sorted(visited, key=depth.__getitem__)

    def _build_step_edges(self, step: str, vertex: str, exit_vertex: str) -> StepEdges:
        filter_ids, predecessors, successors = (
            self._canvas.filter_node_ids,
            self._list_predecessors(step),
            self._list_successors(step),
        )
        tool_nodes = filter_ids(SequentialToolNode, successors)
        if isinstance(self._graph_nodes[step], SequentialToolNode):
            peers = [
                peer
                for source in predecessors
                for peer in filter_ids(SequentialToolNode, self._list_successors(source))
            ]
        else:
            peers = tool_nodes + filter_ids(SequentialToolNode, predecessors)
        return StepEdges(
            vertex,
            exit_vertex=exit_vertex,
            incoming_conditions=filter_ids(SequentialCondition, predecessors),
            tool_nodes=tool_nodes,
            peers=peers,
            successors=[
                target for target in successors if self.resolve_edge_target(target) and target not in tool_nodes
            ],
            is_terminal=not successors or bool(filter_ids(SequentialEnd, successors)),
        )

    def _find_answer_steps(self) -> set[str]:
        """Return the steps with no successor or concurrent step, whose reply is the answer unless it calls a tool."""
        last = {step for step, step_edges in self.steps.items() if not step_edges.successors}
        return last if not self.has_forks or len(last) == len(self._terminal_nodes) == 1 else set()

    @property
    def has_forks(self) -> bool:
        """Whether a step or a route leads to several nodes."""
        target_groups = [step_edges.successors for step_edges in self.steps.values()]
        target_groups += [targets for routes in self.branches.values() for targets in routes.values()]
        return any(len(targets) > 1 for targets in target_groups)

    def resolve_edge_target(self, node_id: str) -> str:
        """Return the step or condition that an edge to `node_id` leads to, or an empty string for an End node."""
        return self._loops.get(node_id, node_id if node_id in self._graph_nodes else "")

    def list_control_edges(self) -> list[tuple[str, str]]:
        """Return the source and target of each connection after the start, and of each Loop node's return."""
        connections = [(source, target) for source in self._nodes for target in self._list_successors(source)]
        return connections + [(loop, target) for loop, target in self._loops.items() if target]

    def get_next_conditions(self, step: str) -> list[str]:
        return [
            target for target in map(self.resolve_edge_target, self.steps[step].successors) if target in self.branches
        ]

    def list_fixed_edges(self) -> list[tuple[list[str], str]]:
        """Return the unconditional edges. Steps with a common target form one edge, which waits for all of them."""
        joins: dict[str, list[str]] = {}
        for step_edges in self.steps.values():
            for target in step_edges.successors:
                if self.resolve_edge_target(target) in self.steps:
                    joins.setdefault(target, []).append(step_edges.exit_vertex)
        return [(sources, self.steps[self.resolve_edge_target(target)].vertex) for target, sources in joins.items()]

    def iter_routes(self, step: str) -> Iterator[tuple[str, str]]:
        """Yield each vertex that may be selected after `step`, with the label of its route."""
        if tool_nodes := self.steps[step].tool_nodes:
            yield END, "no tool call"
            yield from ((self.steps[node].vertex, "tool call") for node in tool_nodes)
        conditions = self.get_next_conditions(step)
        for condition in conditions:
            for label, targets in self.branches[condition].items():
                for target in map(self.resolve_edge_target, targets):
                    if target not in self.branches:
                        yield self.steps[target].vertex if target else END, label
                    elif target not in conditions:
                        conditions.append(target)
