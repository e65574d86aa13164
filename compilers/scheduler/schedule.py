"""The state of one run, and every decision that changes it."""

from collections import deque
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from orchestrator.compilers.scheduler.blocked_nodes import BlockedNode, BlockReason
from orchestrator.compilers.scheduler.budget import Budget
from orchestrator.compilers.scheduler.cycles import Cycle, Edge
from orchestrator.compilers.scheduler.plan import START, ExecutionPlan


class ScheduleChanges(NamedTuple):
    """The edges and nodes that were resolved when a node finished, in order."""

    active: list[Edge]
    skipped: list[Edge]
    skipped_nodes: list[str]


class Schedule:
    """One run of a plan.

    The executor calls `start_ready_nodes`, runs those nodes, and reports each with `finish_node` or `pause_node`.
    """

    def __init__(self, plan: ExecutionPlan, budget: Budget, concurrency: int) -> None:
        self.plan = plan
        self.budget = budget
        self.concurrency = concurrency
        self._arrived: dict[str, dict[Edge, bool]] = {}  # resolved edges, until their target has run or skipped
        self._taken: set[Edge] = set()  # deferred edges that will resolve as active
        self._resolved_counts: dict[str, int] = {}  # by head, the finished members of this round
        self._repeating: set[str] = set()  # the heads of cycles past their first round
        self._ready: deque[str] = deque()
        self._running: dict[str, None] = {}
        self._paused: dict[str, None] = {}
        self._layer: int | None = None  # starts left, when stepping
        self._propagate_edges(deque((edge, True) for edge in plan.outgoing[START]), ScheduleChanges([], [], []))

    @property
    def ready(self) -> tuple[str, ...]:
        return tuple(self._ready)

    @property
    def done(self) -> bool:
        """Whether no node is ready, running or paused. Blocked nodes may remain."""
        return not (self._ready or self._running or self._paused)

    def start_ready_nodes(self) -> list[str]:
        """Start and return the ready nodes. Raise `LimitError` if the budget is exhausted and none is running."""
        started = []
        while self._ready and len(self._running) < self.concurrency and self._layer != 0:
            if self.budget.exhausted:
                if self._running:
                    break
                raise self.budget.create_limit_error()
            self.budget.runs += 1
            node = self._ready.popleft()
            self._running[node] = None
            started.append(node)
            if self._layer:
                self._layer -= 1
        return started

    def finish_node(
        self, node: str, take: Collection[str] | None = None, *, decline: Collection[str] = ()
    ) -> ScheduleChanges:
        """Finish `node`, activating the handles in `take` (by default all) except those in `decline`."""
        del self._running[node]
        changes = ScheduleChanges([], [], [])
        edge_queue: deque[tuple[Edge, bool]] = deque()
        self._resolve_outgoing_edges(node, take, decline, edge_queue)
        self._propagate_edges(edge_queue, changes)
        return changes

    def pause_node(self, node: str) -> None:
        """Pause `node` and release its concurrency slot. Its outgoing edges stay unresolved."""
        del self._running[node]
        self._paused[node] = None

    def replay_finished_nodes(self, replay: Callable[[str], object]) -> None:
        """Restore the progress of a paused or interrupted run.

        `replay` is called for each node that becomes ready, and calls `finish_node` if the node had finished.
        The other nodes are ready again afterwards.
        """
        while self._ready:
            node = self._ready.popleft()
            self._running[node] = None
            replay(node)
        self._ready.extend(self._running)
        self._running.clear()

    def allow_next_layer(self) -> None:
        """Let only the nodes that are ready now start, until the next `allow_next_layer`."""
        self._layer = len(self._ready)

    def get_edge_state(self, edge: Edge) -> Literal["waiting", "active", "skipped"]:
        """Return the state of `edge`, which resets to "waiting" once its target has run or been skipped."""
        active = self._arrived.get(edge.target, {}).get(edge)
        return "waiting" if active is None else "active" if active else "skipped"

    def list_blocked_nodes(self) -> list[BlockedNode]:
        """Return the nodes that the run has reached but that have unresolved incoming edges."""
        blocked_nodes = []
        taken = {edge.target for edge in self._taken - self.plan.back_edges}
        for node in dict.fromkeys([*self._arrived, *sorted(taken)]):
            arrived = self._arrived.get(node, {})
            cycle = self._find_repeating_cycle(node)
            awaited = (edge for edge in self.plan.inputs[node] if cycle is None or edge.source in cycle.inputs)
            if blocked_by := {edge.source: self._get_block_reason(edge) for edge in awaited if edge not in arrived}:
                blocked_nodes.append(BlockedNode(node, node in taken or any(arrived.values()), blocked_by))
        return blocked_nodes

    def _propagate_edges(self, edge_queue: deque[tuple[Edge, bool]], changes: ScheduleChanges) -> None:
        """Resolve the edges in `edge_queue`, and queue or skip each node when its last edge resolves."""
        while edge_queue:
            edge, active = edge_queue.popleft()
            (changes.active if active else changes.skipped).append(edge)
            node = edge.target
            cycle = self._find_repeating_cycle(node) if self._repeating else None
            if edge in self.plan.back_edges:
                if not (cycle and cycle.head == node):
                    continue  # that was the last round
                expected = len(cycle.back_edges)
            else:
                expected = cycle.inputs[node] if cycle else len(self.plan.inputs[node])
            arrived = self._arrived.setdefault(node, {})
            arrived[edge] = active
            if len(arrived) < expected:
                continue
            if any(arrived.values()):
                self._ready.append(node)
            else:
                self.budget.skips += 1
                changes.skipped_nodes.append(node)
                self._resolve_outgoing_edges(node, (), (), edge_queue)

    def _resolve_outgoing_edges(
        self, node: str, take: Collection[str] | None, decline: Collection[str], edge_queue: deque[tuple[Edge, bool]]
    ) -> None:
        """Resolve the outgoing edges of `node`, and end each round in which it was the last member to finish."""
        del self._arrived[node]
        for edge in self.plan.outgoing[node]:
            active = (take is None or edge.handle in take) and edge.handle not in decline
            if edge not in self.plan.deferred:
                edge_queue.append((edge, active))
            elif active:
                self._taken.add(edge)
        cycle = self.plan.innermost.get(node)
        while cycle:
            resolved_count = self._resolved_counts.pop(cycle.head, 0) + 1
            if resolved_count < self.plan.part_counts[cycle.head]:
                self._resolved_counts[cycle.head] = resolved_count
                return
            if self._resolve_deferred_edges(cycle.back_edges, edge_queue):
                self._repeating.add(cycle.head)
                return
            self._repeating.discard(cycle.head)
            self._resolve_deferred_edges(cycle.exit_edges, edge_queue)
            cycle = cycle.parent

    def _resolve_deferred_edges(self, edges: Collection[Edge], edge_queue: deque[tuple[Edge, bool]]) -> bool:
        """Queue the deferred `edges` for resolution, and return whether any was taken."""
        taken = self._taken.intersection(edges)
        self._taken -= taken
        edge_queue.extend((edge, edge in taken) for edge in edges)
        return bool(taken)

    def _find_repeating_cycle(self, node: str) -> Cycle | None:
        """Return the innermost cycle of `node` that is past its first round, and so awaits no external edge."""
        cycle = self.plan.innermost.get(node)
        while cycle and cycle.head not in self._repeating:
            cycle = cycle.parent
        return cycle

    def _get_block_reason(self, edge: Edge) -> BlockReason:
        if edge.source not in self.plan.outgoing:
            return "unreachable"
        if edge.source in self._paused:
            return "paused"
        return "cycle" if edge in self.plan.deferred else "unfinished"
