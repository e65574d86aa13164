"""Run a `GraphSpec` for `Flow.run`, on a `StateGraph` whose checkpoints hold only the position of the run.

The outputs of the vertices are in the journal and the history is on the `Run`, so a step copies and converts neither.
"""

import asyncio
import copy
import operator
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphInterrupt, GraphRecursionError
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from orchestrator.compilers.graph.position import (
    Topology,
    check_stored_vertices,
    get_stored_route,
    get_stored_topology,
    parse_key,
    record_topology,
    record_transition,
)
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.graph_spec import GraphState, Transition, Vertex
from orchestrator.core.runtime.journal import Journal, deserialize_as
from orchestrator.core.runtime.run import Run
from orchestrator.core.runtime.side_effects import BranchGroup
from orchestrator.core.runtime.spans import run_in_span, run_without_spans
from orchestrator.core.types.pause import RunPaused
from orchestrator.nodes.base.graph_node import StepOutput

type Action = Callable[[Any, RunnableConfig], Awaitable[Command[str]]]
type Graph = CompiledStateGraph[Any, Any, Any, Any]


def add_fixed_edges(
    builder: StateGraph[Any, Any, Any, Any], entry: str, edges: Iterable[tuple[Sequence[str], str]]
) -> None:
    builder.add_edge(START, entry)
    for sources, target in edges:
        builder.add_edge(list(sources) if len(sources) > 1 else sources[0], target)


def _get_execution_key(name: str, config: RunnableConfig) -> str:
    return f"{name}@{config['metadata']['langgraph_step']}"


def _describe_transition(transition: Transition) -> dict[str, Any]:
    """Return the outputs of a vertex's span: its last message, its state update and the vertices that it selected."""
    output, goto = transition
    text = output.messages[-1].content if output.messages else ""
    fields = {"output": text, "update": output.update, "next": list(goto)}
    return {name: value for name, value in fields.items() if value}


@dataclass(slots=True)
class _ReducedState:
    update_count: int | None = None
    """The number of updates that `Result.state` includes, or None until its defaults are set."""


class _CheckpointState(TypedDict):
    """The journal keys of the step outputs. The outputs are stored only in the journal, so each is written once."""

    moves: Annotated[list[str], operator.add]


class _SpanlessNode(Runnable[Any, None]):
    """Runs `action` and `writers` without the span, the task and the configs that LangGraph would create for them."""

    def __init__(self, action: Action, writers: Sequence[Runnable[Any, Any]]) -> None:
        self._action, self._writers = action, writers

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> None:
        raise NotImplementedError("A run's graph is executed only asynchronously.")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> None:
        command = await self._action(input, config or {})
        for writer in self._writers:
            writer.invoke(command, config)


def _compile_graph(topology: Topology, create_action: Callable[[str], Action]) -> Graph:
    builder = StateGraph(_CheckpointState)
    actions: dict[str, Any] = {name: create_action(name) for name in topology.names}
    for name, action in actions.items():
        builder.add_node(name, action)
    add_fixed_edges(builder, topology.entry, topology.edges)
    graph = builder.compile()
    for name, action in actions.items():
        node = graph.nodes[name]
        graph.nodes[name] = node.copy({"bound": _SpanlessNode(action, node.writers), "writers": []})
    return graph


async def _restore_checkpoint(journal: Journal, config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    """Return a checkpointer that has the position of the run of `journal`, or None if the run starts."""
    saver = journal.get_checkpointer()
    if not isinstance(saver, BaseCheckpointSaver):
        return None
    if await saver.aget_tuple(config):
        return saver
    if (topology := get_stored_topology(journal)) is None:
        return None

    def create_action(name: str) -> Action:
        async def replay_vertex(_: _CheckpointState, config: RunnableConfig) -> Command[str]:
            if (goto := get_stored_route(journal, key := _get_execution_key(name, config))) is None:
                raise GraphInterrupt
            return Command(update={"moves": [key]}, goto=goto)

        return replay_vertex

    graph = _compile_graph(topology, create_action)
    graph.checkpointer = saver
    await graph.ainvoke({"moves": []}, config | {"recursion_limit": len(journal.entries)}, durability="exit")
    return saver


class RunGraph:
    def __init__(self, flow: CompiledFlow) -> None:
        spec = flow.build_graph_spec()
        self._flow, self._spec = flow, spec
        vertices = {vertex.name: vertex for vertex in spec.vertices}
        topology = Topology(list(vertices), spec.entry, spec.edges)
        self._graph = _compile_graph(topology, lambda name: self._create_action(vertices[name]))
        self._ranks = {name: rank for rank, name in enumerate(vertices)}

    def check_resumable(self, journal: Journal) -> None:
        check_stored_vertices(journal, self._spec)

    async def execute_run(self, run: Run) -> tuple[GraphState, bool]:
        """Return the final state, and whether `run` completed within its step limit."""
        if run.invocation.is_traced:
            # LangGraph's spans would show journal keys, so each vertex has a span in the caller's context instead.
            moves, completed = await run_without_spans(
                self._stream_graph(run, self._flow.get_step_limit(run), copy_context())
            )
        else:
            moves, completed = await self._stream_graph(run, self._flow.get_step_limit(run), None)
        if completed and run.result.pauses:
            raise RunPaused
        return await self._build_state(run, moves), completed

    async def _stream_graph(self, run: Run, steps: int, span_context: Context | None) -> tuple[list[str], bool]:
        """Return the journal keys of the step outputs, and whether the graph stopped within `steps` supersteps."""
        config: RunnableConfig = {
            "configurable": {"thread_id": run.id, "run": run, "steps": steps, "span_context": span_context},
            "recursion_limit": steps + 1,
        }
        graph = copy.copy(self._graph)
        graph.checkpointer = await _restore_checkpoint(run.journal, config)
        record_topology(run.journal, self._spec)
        start: _CheckpointState | None = None if graph.checkpointer else {"moves": []}
        moves: list[str] = []
        try:
            async for checkpoint in graph.astream(start, config, stream_mode="values"):
                moves = checkpoint.get("moves", moves)
        except GraphRecursionError:
            return moves, False
        return moves, True

    async def _call_vertex(self, run: Run, vertex: Vertex, moves: list[str], key: str) -> Transition:
        state = await self._build_state(run, moves)
        if not run.invocation.is_traced:
            return await vertex.action(state, key)
        redact = run.passwords.redact_value
        inputs = {"input": state.messages[-1].content} | ({"state": state.state} if state.state else {})
        return await run_in_span(
            vertex.action(state, key),
            {"run_name": vertex.name},
            redact(inputs),
            lambda transition: redact(_describe_transition(transition)),
        )

    def _create_action(self, vertex: Vertex) -> Action:
        async def run_vertex(checkpoint: _CheckpointState, config: RunnableConfig) -> Command[str]:
            run: Run = config["configurable"]["run"]
            # LangGraph's own limit fails a run that ends on its last step, and resets after a pause.
            if config["metadata"]["langgraph_step"] > config["configurable"]["steps"]:
                raise GraphRecursionError
            key = _get_execution_key(vertex.name, config)
            call = run.get_state(BranchGroup).run_branch(self._call_vertex(run, vertex, checkpoint["moves"], key))
            context = config["configurable"]["span_context"]
            try:
                transition = await (call if context is None else asyncio.create_task(call, context=context.copy()))
            except RunPaused:
                # This lets the other branches finish the superstep. The answer comes through the journal.
                raise GraphInterrupt from None
            record_transition(run.journal, key, transition)
            return Command(update={"moves": [key]}, goto=transition.goto)

        return run_vertex

    async def _build_state(self, run: Run, keys: list[str]) -> GraphState:
        entries, messages, updates = run.journal.entries, [*run.history, run.question], []
        for key in sorted(keys, key=self._get_sort_key):
            output = entries[key] = deserialize_as(StepOutput, entries[key])
            messages += output.messages
            if output.update:
                updates.append(output.update)
        reduced = run.get_state(_ReducedState)
        if (count := reduced.update_count) is None or count < len(updates):
            state = run.session_state if count is None else run.result.state
            run.result.state = await self._flow.reduce_state(run, state, updates[count:])
            reduced.update_count = len(updates)
        return GraphState(run, messages, run.result.state, updates[-1] if updates else {})

    def _get_sort_key(self, key: str) -> tuple[int, int]:
        """Return the step number and vertex rank of `key`. LangGraph would order the outputs of a step by name."""
        name, step = parse_key(key)
        return step, self._ranks[name]
