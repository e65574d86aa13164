"""A graph described without LangGraph, so that checking a flow need not import it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from orchestrator.core.runtime.run import Run
from orchestrator.core.types.messages import Message
from orchestrator.nodes.base.graph_node import StepOutput

END = "__end__"
FINISH = "FINISH"
"""The value of `next` when a team has finished."""
POST_PROCESSING_VERTEX = "Post-processing"


class GraphState(NamedTuple):
    """The input of a vertex at the start of its step."""

    run: Run
    messages: list[Message]
    state: dict[str, Any]
    """The flow's state."""
    last_update: dict[str, Any]
    """The latest update that a step of this run has returned."""


class Transition(NamedTuple):
    """The output of a vertex, and the vertices that it selects in addition to its fixed edges."""

    move: StepOutput
    goto: Sequence[str] = ()


@dataclass(frozen=True)
class Vertex:
    name: str
    action: Callable[[GraphState, str], Awaitable[Transition]]
    """Called with the graph state and the journal key of this execution."""
    routes: Mapping[str, str] = field(default_factory=dict)
    """The vertices that it may choose, each with the label of that choice."""
    node_id: str = ""
    """The node whose messages the vertex adds."""


@dataclass(frozen=True)
class GraphSpec:
    vertices: Sequence[Vertex]
    """The outputs of concurrent vertices are applied in this order."""
    entry: str
    edges: Sequence[tuple[Sequence[str], str]] = ()
    """Fixed edges. One with several sources waits for them all."""
    terminal_vertices: Sequence[str] = ()
    router: str | None = None
    """The vertex whose choice is the state key `next`."""
    has_concurrent_updates: bool = False
    """Whether several vertices may update the flow's state in one superstep."""
    has_parallel_routes: bool = False
    """Whether `router` may choose several vertices, which makes `next` a list."""

    def format_next(self, goto: Sequence[str]) -> str | list[str]:
        """Return the value of the state key `next` after `router` has chosen `goto`."""
        choices = list(goto) or [FINISH]
        # An unfinished run keeps its parallel choices after `parallel_workers` is turned off.
        return choices if self.has_parallel_routes or len(choices) > 1 else choices[0]


def assign_vertex_names(titles: Mapping[str, str]) -> dict[str, str]:
    """Map each node id to a valid LangGraph name: its title, with the id appended if the title is taken."""
    names: dict[str, str] = {}
    taken = {"", "messages", "updates", "moves", "run", "start_time", POST_PROCESSING_VERTEX}
    for node_id, title in titles.items():
        name = title.replace(":", " ").replace("|", " ").strip("_ ")
        while name in taken:
            name = f"{name} {node_id}".replace(":", " ").replace("|", " ")
        names[node_id] = name
        taken.add(name)
    return names
