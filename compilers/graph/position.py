"""The position of a run in its graph, which the journal records as the transition of each finished vertex.

LangGraph's checkpoints cost a tenth of a team's run, and only a resumed run reads them. So a run starts without a
checkpointer, and its first resumption creates the checkpoint by replaying the transitions.
"""

from collections.abc import Sequence
from typing import NamedTuple

from langgraph.checkpoint.base import Checkpoint

from orchestrator.compilers.model.graph_spec import GraphSpec, Transition
from orchestrator.core.runtime.journal import Journal, deserialize_as
from orchestrator.core.types.errors import FlowError
from orchestrator.nodes.base.graph_node import StepOutput

_VERTICES_KEY, _EDGES_KEY, _GOTO_PREFIX = "vertices", "edges", "goto:"


class Topology(NamedTuple):
    names: Sequence[str]
    entry: str
    edges: Sequence[tuple[Sequence[str], str]]


def parse_key(key: str) -> tuple[str, int]:
    """Return the vertex name and the superstep number of the execution `key`."""
    name, _, step = key.rpartition("@")
    return name, int(step)


def check_stored_vertices(journal: Journal, spec: GraphSpec) -> None:
    """Raise `FlowError` if `spec` lacks a vertex that the graph had when the run of `journal` last executed."""
    names, stored_names = {vertex.name for vertex in spec.vertices}, journal.get_entry(_VERTICES_KEY) or ()
    for name in stored_names:
        if name not in names:
            # A step that requires approval has a second vertex, named "<step> done".
            step = prefix if (prefix := name.removesuffix(" done")) in stored_names else name
            cause = (
                f'The step "{step}" was renamed or removed while this run was unfinished. '
                "Changing its Require Approval setting has the same effect."
            )
            raise FlowError(cause, "Undo the change and resume the run, or ask the question again.", code="edited")


def record_topology(journal: Journal, spec: GraphSpec) -> None:
    """Replace the vertex names and edges in `journal` with those of `spec`, if `check_stored_vertices` passes."""
    check_stored_vertices(journal, spec)
    journal.set_entry(_VERTICES_KEY, [vertex.name for vertex in spec.vertices])
    journal.set_entry(_EDGES_KEY, (spec.entry, spec.edges))


def record_transition(journal: Journal, key: str, transition: Transition) -> None:
    journal.set_entry(key, transition.move)
    journal.set_entry(_GOTO_PREFIX + key, transition.goto)


def read_transitions(journal: Journal, checkpoint: Checkpoint | None, spec: GraphSpec) -> dict[str, Transition]:
    """Return the transitions of the finished executions, by key. A run of format 1 has its routes in `checkpoint`."""
    routes = _infer_routes(checkpoint, spec) if checkpoint else {}
    routes |= {
        key.removeprefix(_GOTO_PREFIX): goto for key, goto in journal.entries.items() if key.startswith(_GOTO_PREFIX)
    }
    return {key: Transition(deserialize_as(StepOutput, journal.entries[key]), goto) for key, goto in routes.items()}


def _infer_routes(checkpoint: Checkpoint, spec: GraphSpec) -> dict[str, Sequence[str]]:
    """Return, for each execution before `checkpoint`, those of its possible targets that the next superstep had."""
    values = checkpoint["channel_values"]
    executions = {key: parse_key(key) for key in values.get("moves", ())}
    next_step = max((step for _, step in executions.values()), default=0) + 1
    scheduled = {(name, next_step) for vertex in spec.vertices if f"branch:to:{(name := vertex.name)}" in values}
    scheduled.update(executions.values())
    routes = {vertex.name: vertex.routes for vertex in spec.vertices}
    return {
        key: [target for target in routes.get(name, ()) if (target, step + 1) in scheduled]
        for key, (name, step) in executions.items()
    }


def get_stored_topology(journal: Journal) -> Topology | None:
    """Return the vertex names and fixed edges that the run of `journal` last executed, if it has started."""
    if not (edges := journal.get_entry(_EDGES_KEY)):
        return None
    return Topology(journal.get_entry(_VERTICES_KEY), *edges)


def get_stored_route(journal: Journal, key: str) -> Sequence[str] | None:
    """Return the vertices that the execution `key` selected, or None if it has not finished."""
    route: Sequence[str] | None = journal.get_entry(_GOTO_PREFIX + key)
    return route
