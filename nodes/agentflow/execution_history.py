"""The execution history of a run, and the part of it that is visible to each node.

Only the executions that a node waited for are visible to it. Executions are ordered by depth from the start node
and then by edge order, so no result depends on which branch finished first.
"""

from bisect import insort
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from orchestrator.core.runtime.journal import deserialize_as
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.messages import Message
from orchestrator.nodes.base.workflow_node import Subgraph
from orchestrator.nodes.base.workflow_state import Execution, Values

_get_rank = attrgetter("rank")


@dataclass
class NodeOrder:
    """The topology that the compiler derives from the canvas. Each mapping is keyed by node id."""

    index: dict[str, int] = field(default_factory=dict)
    """The tie-breaker between nodes of equal depth."""
    waits_for: dict[str, list[str]] = field(default_factory=dict)
    """The sources of the node's incoming edges. An edge that leaves a cycle represents all the cycle's nodes."""
    cycle_members: dict[str, Collection[str]] = field(default_factory=dict)
    """For the head of a cycle, the nodes whose iteration has finished when the head runs again."""
    nodes_in_cycles: set[str] = field(default_factory=set)
    subgraphs: dict[str, Subgraph] = field(default_factory=dict)


@dataclass(slots=True)
class ExecutionMetadata:
    """The journaled data of an execution, besides its outputs and update. The field names are stored."""

    after: list[str]
    """The keys of the latest executions that were visible to this one."""
    said: Sequence[Message] = ()
    opening: Sequence[Message] = ()
    """The messages that represent the question. Only the first execution that has any supplies them."""
    is_pause: bool = False
    """Whether the execution is a Human Input's."""
    nested_outputs: Mapping[str, Values] = field(default_factory=dict)
    """For an Iteration, the latest output of each node inside it."""


@dataclass(slots=True)
class HistoryEntry:
    key: str
    node: str
    output: Values
    update: Values
    metadata: ExecutionMetadata
    rank: tuple[int, int]
    sequence_number: int
    """The index in completion order, which only identifies the entry."""
    visible_mask: int
    """A bit set of the `sequence_number` of this entry and of each of its ancestors."""
    state: Values

    @property
    def content(self) -> Any:
        return get_output_content(self.output)


def get_output_content(output: Values) -> Any:
    """Return the value of `{{nodeId}}`, or None if the node produced no content."""
    return output["content"] if "content" in output else output.get("http", {}).get("data")


@dataclass(eq=False)
class ExecutionHistory:
    """The finished executions of the flow, or of one pass of an Iteration node."""

    run: Run
    order: NodeOrder
    authored_texts: Collection[str] = ()
    """The values that the flow's author wrote for the state, for form options and for the items of iterations."""
    outer: UpstreamState | None = None
    """The Iteration node's upstream state, with the state updates of the previous passes."""
    item: tuple[int, Any] = (0, None)
    entries: list[HistoryEntry] = field(default_factory=list)
    """The entries, sorted by rank."""
    by_node: dict[str, list[HistoryEntry]] = field(default_factory=dict)
    _by_key: dict[str, HistoryEntry] = field(default_factory=dict)
    _synced_count: int = 0

    def sync_executions(self, finished: Sequence[Execution]) -> None:
        for execution in (execution for execution in finished[self._synced_count :] if not execution.failed):
            metadata, update, sequence_number = (
                deserialize_as(ExecutionMetadata, execution.note),
                execution.variables or {},
                len(self.entries),
            )
            upstream = self._build_upstream_state([self._by_key[key] for key in metadata.after])
            rank, state = (
                (upstream.depth, self.order.index[execution.node]),
                upstream.state | update if update else upstream.state,
            )
            visible_mask = upstream.visible_mask | 1 << sequence_number
            entry = HistoryEntry(
                execution.key,
                execution.node,
                execution.outputs,
                update,
                metadata,
                rank,
                sequence_number,
                visible_mask,
                state,
            )
            insort(self.entries, entry, key=_get_rank)
            self.by_node.setdefault(execution.node, []).append(entry)
            self._by_key[execution.key] = entry
        self._synced_count = len(finished)

    def get_upstream_state(self, node: str, predecessor_keys: Collection[str]) -> UpstreamState:
        """Return the state visible to `node` when the executions in `predecessor_keys` activate it."""
        return self._build_upstream_state(list(self._iter_predecessors(node, predecessor_keys)))

    def get_final_state(self, finished: Sequence[Execution]) -> UpstreamState:
        """Return the state in which every execution in `finished` is visible."""
        self.sync_executions(finished)
        return self._build_upstream_state(self.entries)

    def _iter_predecessors(self, node: str, predecessor_keys: Collection[str]) -> Iterator[HistoryEntry]:
        """Yield the latest entries that `node` waits for, searching upstream past skipped nodes.

        A node in a cycle may have been skipped since its last execution.
        """
        order = self.order
        queue = list(dict.fromkeys([*order.waits_for[node], *order.cycle_members.get(node, ())]))
        visited = set(queue)
        for source in queue:
            if node_entries := self.by_node.get(source):
                yield node_entries[-1]
            if not node_entries or (source in order.nodes_in_cycles and node_entries[-1].key not in predecessor_keys):
                queue += (ancestor for ancestor in order.waits_for[source] if ancestor not in visited)
                visited.update(order.waits_for[source])

    def _build_upstream_state(self, predecessors: Sequence[HistoryEntry]) -> UpstreamState:
        visible_mask, last = 0, max(predecessors, key=_get_rank, default=None)
        for entry in predecessors:
            visible_mask |= entry.visible_mask
        if last and last.visible_mask == visible_mask:
            return UpstreamState(self, [last], visible_mask, last.rank[0] + 1, last.state)
        state = dict(self.outer.state) if self.outer else {}
        return UpstreamState(
            self,
            predecessors,
            visible_mask,
            last.rank[0] + 1 if last else 0,
            state | _merge_updates(self.select_entries(visible_mask)),
        )

    def select_entries(self, visible_mask: int) -> list[HistoryEntry]:
        return [entry for entry in self.entries if visible_mask >> entry.sequence_number & 1]


def _merge_updates(entries: Iterable[HistoryEntry]) -> Values:
    return {key: value for entry in entries for key, value in entry.update.items()}


@dataclass(eq=False)
class UpstreamState:
    history: ExecutionHistory
    predecessors: Sequence[HistoryEntry]
    visible_mask: int
    depth: int
    state: Values

    @cached_property
    def entries(self) -> list[HistoryEntry]:
        return self.history.select_entries(self.visible_mask)

    @property
    def updates(self) -> Values:
        return _merge_updates(self.entries)

    def is_visible(self, entry: HistoryEntry) -> bool:
        return bool(self.visible_mask >> entry.sequence_number & 1)

    def get_latest_output(self, node: str) -> Values | None:
        """Return the latest visible output of `node`, which may be inside an Iteration that has finished."""
        if node_entries := self.history.by_node.get(node):
            return next((entry.output for entry in reversed(node_entries) if self.is_visible(entry)), None)
        nested = (entry.metadata.nested_outputs for entry in reversed(self.entries))
        return next((outputs[node] for outputs in nested if node in outputs), None)

    @cached_property
    def messages(self) -> list[Message]:
        """The messages of this run. The list is empty until a node has sent the question to a model or has paused.

        Flowise resumes a run with the session's stored messages only. A pause therefore drops the messages of the nodes
        that it waited for, and keeps the question and the messages of earlier pauses.
        """
        dropped_mask = 0
        for entry in self.entries:
            if entry.metadata.is_pause:
                dropped_mask |= entry.visible_mask
        openings = (entry.metadata.opening for entry in self.entries if entry.metadata.opening)
        messages = list(self.question_messages if dropped_mask else next(openings, ()))
        for entry in self.entries:
            if entry.metadata.is_pause or not dropped_mask >> entry.sequence_number & 1:
                messages += entry.metadata.said
        return messages

    @property
    def conversation(self) -> list[Message]:
        """The messages of the session's earlier turns, followed by those of this run."""
        return self.history.run.history + (self.messages or self.question_messages)

    @property
    def start_output(self) -> Mapping[str, Any]:
        return self.history.outer.start_output if self.history.outer else self.history.entries[0].output

    @property
    def question_messages(self) -> list[Message]:
        """The question or the form as one message, or an empty list if the request has neither."""
        run, text = self.history.run, self.start_output["question"]
        question, request_text = run.question, run.request.question
        if text != request_text:
            question = replace(question, content=question.content.removesuffix(request_text) + text)
        return [question] if question.content or question.images else []
