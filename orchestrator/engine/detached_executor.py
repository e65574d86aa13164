"""A call of the flow's graph that is not a turn of a session: it is nested, or has another checkpointer or none."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from orchestrator.compilers.graph.executor import VertexExecutor
from orchestrator.compilers.graph.graph_values import Values, get_session_state, split_messages
from orchestrator.compilers.graph.state_graph import SYNC_KEY, FlowStateGraph
from orchestrator.compilers.model.graph_spec import GraphState, Transition, Vertex
from orchestrator.core.runtime.journal import ANSWER_PREFIX, deserialize_as
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.graph_messages import from_graph_message
from orchestrator.core.types.messages import split_turns
from orchestrator.core.types.pause import HumanAnswer, InvalidAnswerError, Pending, RunPaused
from orchestrator.core.types.result import Result
from orchestrator.engine.graph_requests import RequestValidator, build_graph_request, build_reply
from orchestrator.engine.postprocessing import post_process, transcribe_request
from orchestrator.engine.thread import get_interrupt_value, select_pauses
from orchestrator.storage.codec import decode_record, encode_redacted

_PAUSE_CHANNEL = "_paused_vertex"


@dataclass(frozen=True)
class _PausedVertex:
    """A pending write from which a vertex continues without repeating its model calls and tool calls."""

    key: str
    pending: Pending
    journal: dict[str, Any]
    answer_count: int
    """The number of resume values that the vertex had consumed before this pause."""


class _VertexCheckpoint:
    """The checkpoint from which a vertex runs, in whichever checkpointer the graph uses."""

    def __init__(self, run: Run, config: RunnableConfig) -> None:
        options = config["configurable"]
        namespace = options["checkpoint_ns"].rpartition("|")[0]
        self._run, self._is_sync = run, SYNC_KEY in options
        self._saver: BaseCheckpointSaver[Any] | None = options.get(CONFIG_KEY_CHECKPOINTER)
        address = {"checkpoint_ns": namespace, "checkpoint_id": options["checkpoint_map"][namespace]}
        self._config: RunnableConfig = {"configurable": {"thread_id": options.get("thread_id"), **address}}

    async def load_pause(self, key: str) -> tuple[_PausedVertex | None, bool]:
        """Return the latest pause of the execution `key`, and whether the state was updated after it."""
        config: RunnableConfig | None = self._config
        while config and (saved := await self._load_checkpoint(config)):
            records = (data for _, channel, data in saved.pending_writes or () if channel == _PAUSE_CHANNEL)
            pauses = [
                deserialize_as(_PausedVertex, decode_record(data.encode(), self._run.passwords)) for data in records
            ]
            if pauses := [paused for paused in pauses if paused.key == key]:
                return max(pauses, key=lambda paused: paused.answer_count), config is not self._config
            config = saved.parent_config if saved.metadata.get("source") == "update" else None
        return None, False

    async def store_pause(self, paused: _PausedVertex) -> None:
        arguments = (
            self._config,
            [(_PAUSE_CHANNEL, encode_redacted(paused, self._run.passwords).decode())],
            str(uuid4()),
        )
        if self._saver and self._is_sync:
            await asyncio.to_thread(self._saver.put_writes, *arguments)
        elif self._saver:
            await self._saver.aput_writes(*arguments)

    async def _load_checkpoint(self, config: RunnableConfig) -> CheckpointTuple | None:
        if self._saver and self._is_sync:
            return await asyncio.to_thread(self._saver.get_tuple, config)
        return await self._saver.aget_tuple(config) if self._saver else None


class DetachedExecutor(VertexExecutor):
    """Its run is built from the graph's state, and its pauses use LangGraph's `interrupt`."""

    def __init__(self, builder: FlowStateGraph, validate_request: RequestValidator, *, has_thread: bool) -> None:
        super().__init__(builder.flow, builder.spec, post_process)
        self.carries_session_state = not has_thread
        self._validate_request, self._start_time = validate_request, time.monotonic()
        self._lock = asyncio.Lock()
        self._run: Run | None = None
        self._first_step: int | None = None

    @asynccontextmanager
    async def enter_run(self, values: Values, config: RunnableConfig) -> AsyncIterator[Run]:
        async with self._flow.env.limit_run_time(time.monotonic() - self._start_time):
            async with self._lock:
                if self._run is None:
                    self._first_step = config["metadata"]["langgraph_step"]
                    self._run = await self._create_run(values, config)
            yield self._run

    async def _create_run(self, values: Values, config: RunnableConfig) -> Run:
        flow, options, (earlier, current) = self._flow, config["configurable"], split_messages(values)
        # The tool calls of another graph's agents are not part of the conversation.
        history = [
            replace(message, images=()) if message.node else replace(message, images=(), tool_calls=(), native=None)
            for message in map(from_graph_message, earlier)
            if message.node or (message.role != "tool" and message.content)
        ]
        question = current[0] if current and current[0].type == "human" else None
        request = build_graph_request(options, question, [message for message in history if message.role == "system"])
        await self._validate_request(request)
        request, state = await transcribe_request(flow.env, request), get_session_state(flow, values)
        # A flow without memory has a limit of 0, and sees all the messages that it is given.
        turn_limit = flow.get_history_turn_limit(request, state) or 0
        turns = split_turns(message for message in history if message.role != "system")[-turn_limit:]
        result, messages = Result(session=str(options.get("thread_id", ""))), [m for turn in turns for m in turn]
        run = Run(flow.env, request, result, stored_history=messages, session_state=state)
        self.stream_events(run)
        await flow.prepare_run(run)
        return run

    async def call_vertex(self, vertex: Vertex, state: GraphState, key: str, config: RunnableConfig) -> Transition:
        run, answer_count = state.run, 0
        checkpoint = _VertexCheckpoint(run, config)
        if config["metadata"]["langgraph_step"] == self._first_step:
            paused, is_updated = await checkpoint.load_pause(key)
            try:
                if paused:
                    answer, answer_count = _read_answer(paused.pending, 0 if is_updated else paused.answer_count)
                    run.journal.entries |= {**paused.journal, ANSWER_PREFIX + paused.pending.id: answer}
            except GraphInterrupt:
                if not is_updated:  # Otherwise this call does not answer the pause, and the vertex starts again.
                    raise
        try:
            return await vertex.action(state, key)
        except RunPaused:
            pending = select_pauses(self._flow, run.id, run.result.pauses, key)[0]
        while True:
            try:
                interrupt(get_interrupt_value(pending))
            except GraphInterrupt:
                journal = {name: run.journal.get_entry(name) for name in run.journal.entries}
                await checkpoint.store_pause(_PausedVertex(key, pending, journal, answer_count))
                raise
            answer_count += 1  # This resume value was given before the question was asked, so it is discarded.


def _read_answer(pending: Pending, skip_count: int) -> tuple[HumanAnswer, int]:
    """Return the first valid resume value after `skip_count` others, and the number of values consumed."""
    displayed, answer_count = pending, 0
    while True:
        reply, answer_count = build_reply(pending, interrupt(get_interrupt_value(displayed))), answer_count + 1
        if answer_count > skip_count:
            try:
                return HumanAnswer(pending.parse_answer(reply.answer), reply.feedback, pending), answer_count
            except InvalidAnswerError as error:
                displayed = replace(pending, prompt=f"{pending.prompt}\n\n{error}")
