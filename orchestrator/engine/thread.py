"""A session as a LangGraph thread: execution of the flow's graph on the session's checkpoints and journal.

A run that `Flow.run` starts has no public checkpoints. If the graph is asked for it, they are created by replaying its
journal. From then on, the run continues on the graph, whichever entry point resumes it.
"""

import asyncio
import copy
import hashlib
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.errors import GraphInterrupt
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Interrupt, StateSnapshot

from orchestrator.compilers.graph.executor import EXECUTOR_KEY, LoopEndedError, VertexExecutor
from orchestrator.compilers.graph.graph_values import Values, get_session_state, split_messages
from orchestrator.compilers.graph.position import read_transitions, record_topology
from orchestrator.compilers.graph.state_graph import FlowStateGraph
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.graph_spec import GraphState, Transition, Vertex
from orchestrator.core.config.passwords import PasswordRedactor
from orchestrator.core.runtime.journal import Journal
from orchestrator.core.runtime.run import Run
from orchestrator.core.runtime.side_effects import BranchGroup
from orchestrator.core.types.graph_messages import to_graph_message
from orchestrator.core.types.pause import Pending, RunPaused
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine.checkpointer import LockedCheckpointer
from orchestrator.engine.postprocessing import post_process
from orchestrator.engine.run_progress import THREAD_KEY, BreakpointError, read_progress
from orchestrator.engine.sync import run_sync
from orchestrator.storage.backend import Backend
from orchestrator.storage.checkpointer import RunCheckpointer
from orchestrator.storage.database import Database
from orchestrator.storage.history import store_session_state
from orchestrator.storage.sessions import Session

type Graph = CompiledStateGraph[Any, Any, Any, Any]


def get_interrupt_id(pending: Pending) -> str:
    """Return the id of the interrupt for `pending`, in the format of LangGraph's own ids."""
    return hashlib.sha256(pending.id.encode(errors="replace")).hexdigest()[:32]


def get_interrupt_value(pending: Pending) -> Any:
    return pending.details["value"] if pending.kind == "interrupt" else asdict(pending)


def select_pauses(flow: CompiledFlow, run_id: str, pauses: Sequence[Pending], key: str) -> list[Pending]:
    """Return those of `pauses` that the execution `key` of a vertex has raised."""
    prefixes = f"{run_id}:{key}/", f"{run_id}:{key}?"
    return [pending for pending in pauses if not flow.is_graph or pending.id.startswith(prefixes)]


def _create_interrupt(pauses: Sequence[Pending]) -> GraphInterrupt:
    return GraphInterrupt([Interrupt(get_interrupt_value(pending), get_interrupt_id(pending)) for pending in pauses])


class _RunExecutor(VertexExecutor):
    """Executes the vertices of a turn's run. Answers to pauses come from the run's journal."""

    def __init__(self, builder: FlowStateGraph, run: Run, *, streams_events: bool) -> None:
        super().__init__(builder.flow, builder.spec, post_process)
        self._run, self._streams_events = run, streams_events
        self._lock, self._is_prepared = asyncio.Lock(), False

    @asynccontextmanager
    async def enter_run(self, values: Values, config: RunnableConfig) -> AsyncIterator[Run]:
        async with self._lock:
            if not self._is_prepared:
                if self._streams_events:
                    self.stream_events(self._run)
                await self._flow.prepare_run(self._run)
                self._is_prepared = True
        yield self._run

    async def call_vertex(self, vertex: Vertex, state: GraphState, key: str, config: RunnableConfig) -> Transition:
        try:
            return await self._run.get_state(BranchGroup).run_branch(vertex.action(state, key))
        except RunPaused:
            raise _create_interrupt(select_pauses(self._flow, self._run.id, self._run.result.pauses, key)) from None


class _ReplayExecutor(VertexExecutor):
    """Returns the stored `transitions`, and interrupts at every other vertex. It executes no node."""

    def __init__(
        self, builder: FlowStateGraph, run: Run, transitions: Mapping[str, Transition], pauses: Sequence[Pending]
    ) -> None:
        super().__init__(builder.flow, builder.spec, post_process)
        self._run, self._transitions, self._pauses = run, transitions, pauses

    @asynccontextmanager
    async def enter_run(self, values: Values, config: RunnableConfig) -> AsyncIterator[Run]:
        yield self._run

    def check_step_limit(self, run: Run, step: int) -> None:
        return

    async def call_vertex(self, vertex: Vertex, state: GraphState, key: str, config: RunnableConfig) -> Transition:
        if key not in self._transitions:
            raise _create_interrupt(select_pauses(self._flow, self._run.id, self._pauses, key))
        return self._transitions[key]

    async def execute_final_vertex(self, values: Values, config: RunnableConfig) -> dict[str, Any]:
        raise GraphInterrupt


@dataclass
class GraphCall:
    """The arguments of one `astream` call, and the function that receives its chunks, if any."""

    input: Any = None
    config: RunnableConfig = field(default_factory=RunnableConfig)
    options: Mapping[str, Any] = field(default_factory=dict)
    emit_chunk: Callable[[Any], object] | None = None


class Thread:
    """The caller holds the session's lock. `journal` is the session's loaded journal."""

    def __init__(
        self,
        flow: CompiledFlow,
        get_database: Callable[[], Database],
        session: Session,
        journal: RunCheckpointer,
        passwords: PasswordRedactor,
        graph: Graph | None = None,
    ) -> None:
        """`graph` is the caller's compilation of the flow, with its breakpoints and store."""
        self._flow, self._get_database, self._session, self._journal = flow, get_database, session, journal
        self._passwords = passwords
        if FlowStateGraph not in flow.env.shared_cache:
            flow.env.shared_cache[FlowStateGraph] = FlowStateGraph(flow, run_sync).compile()
        plain_graph = flow.env.shared_cache[FlowStateGraph]
        self._builder: FlowStateGraph = plain_graph.builder
        self._saver = LockedCheckpointer(self._builder, get_database, session, passwords)
        self._plain_graph, self._graph = copy.copy(plain_graph), copy.copy(graph or plain_graph)
        self._plain_graph.checkpointer = self._graph.checkpointer = self._saver

    def build_config(self, checkpoint_id: str | None = None) -> RunnableConfig:
        address = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
        return {"configurable": {"thread_id": self._session.name, **address}}

    async def get_state(self, checkpoint_id: str | None = None) -> StateSnapshot:
        return await CompiledStateGraph.aget_state(self._graph, self.build_config(checkpoint_id))

    async def update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        return await CompiledStateGraph.abulk_update_state(self._graph, config, supersteps)

    async def execute_run(self, run: Run, call: GraphCall | None = None) -> None:
        """Execute the graph for `run`. Raise `RunPaused` or `BreakpointError` if it does not reach its end."""
        record_topology(run.journal, self._builder.spec)
        executor = _RunExecutor(self._builder, run, streams_events=call is not None)
        with suppress(LoopEndedError):
            await self._stream_graph(self._graph, call or GraphCall(), executor)
            if run.result.pauses:
                raise RunPaused
            if (await self.get_state()).tasks:
                raise BreakpointError
        if self._flow.is_graph:
            self._flow.finish_graph(await executor.read_state(run, await self.load_values()))

    async def stream_without_run(self, call: GraphCall) -> None:
        """Stream the graph from a checkpoint at which no vertex is due."""
        await self._stream_graph(self._graph, call, None)

    async def repeat_interrupts(self, call: GraphCall, pauses: Sequence[Pending]) -> None:
        """Stream the graph without executing a vertex, so that the caller receives `pauses` again."""
        await self._stream_graph(self._graph, call, _ReplayExecutor(self._builder, self._copy_run({}), {}, pauses))

    async def replay_run(self) -> None:
        """Create the checkpoints of the unfinished run, unless it has them or there is none."""
        journal = self._journal
        if "run" not in journal.entries or THREAD_KEY in journal.entries:
            return
        run, position = self._copy_run((await self.reset_head())["_session"]), await journal.aget_tuple({})
        transitions = read_transitions(run.journal, position and position.checkpoint, self._builder.spec)
        executor = _ReplayExecutor(self._builder, run, transitions, read_progress(journal).pauses)
        question = to_graph_message(replace(run.question, id=str(uuid4())))
        await self._stream_graph(self._plain_graph, GraphCall({"messages": [question]}), executor)
        await journal.store_entry(THREAD_KEY, {"question": question.id})

    async def reset_head(self) -> Values:
        """Make the latest checkpoint that of the finished turns, without any abandoned run. Return its values."""
        store, head = self._saver.store, await self._saver.aget_tuple(self.build_config())
        checkpoint = await self._get_database().read(
            lambda backend: store.build_current_checkpoint(backend, empty_checkpoint()["id"], time.time())
        )
        if head and (await self.get_state()).tasks:
            metadata: Any = {"source": "fork", "step": head.metadata["step"] + 1, "parents": {}}
            await self._saver.aput(head.config, checkpoint, metadata, {})
        return checkpoint["channel_values"]

    async def load_values(self, checkpoint_id: str | None = None) -> Values:
        """Return the values of a checkpoint, including the private ones."""
        saved = await self._saver.aget_tuple(self.build_config(checkpoint_id))
        return {"messages": [], **(saved.checkpoint["channel_values"] if saved else {})}

    async def store_values(self, values: Values, *, is_running: bool, question_id: str | None = None) -> None:
        """Make the session's history and state those of `values`. If `is_running`, the run's messages are left out."""
        messages = split_messages(values, question_id)[0] if is_running else values["messages"]
        state = get_session_state(self._flow, values)

        def write_session(backend: Backend) -> None:
            self._saver.store.store_history(backend, messages)
            store_session_state(backend, self._session, state, self._passwords)

        await self._get_database().write(write_session)

    def archive_checkpoints(self, backend: Backend) -> None:
        self._saver.store.archive_checkpoints(backend)

    def _copy_run(self, session_state: dict[str, Any]) -> Run:
        """Return the journal's run, with a copy of the journal that is not stored."""
        header = self._journal.get_entry("run")
        request, journal = Request.model_validate(header["request"]), Journal(dict(self._journal.entries))
        result = Result(session=self._session.name)
        return Run(self._flow.env, request, result, header["id"], journal, session_state=session_state)

    async def _stream_graph(self, graph: Graph, call: GraphCall, executor: VertexExecutor | None) -> None:
        options = call.config.get("configurable", {}) | {"thread_id": self._session.name, EXECUTOR_KEY: executor}
        config: RunnableConfig = {**call.config, "configurable": options}
        async for chunk in CompiledStateGraph.astream(graph, call.input, config, **call.options):
            if call.emit_chunk:
                call.emit_chunk(chunk)
