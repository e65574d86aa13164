"""Execution of a flow's vertices on the state keys of its graph. Each call of the graph has its own executor."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config, get_stream_writer

from orchestrator.compilers.graph.graph_values import (
    SESSION_STATE_KEY,
    StepRecord,
    Values,
    find_changes,
    get_state_edits,
    split_messages,
)
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.graph_spec import GraphSpec, GraphState, Transition, Vertex
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.graph_messages import from_graph_message, to_graph_message
from orchestrator.core.types.messages import Message

EXECUTOR_KEY = "__orchestrator_executor"
"""The key of the `VertexExecutor` in `configurable`. LangGraph keeps keys with two underscores out of metadata."""


class LoopEndedError(Exception):
    """Ends the graph of a dry run at its step limit."""


class _ReplyIdRecorder(BaseCallbackHandler):
    """Records the ids of model replies, by which LangGraph recognizes a message whose tokens it has streamed."""

    run_inline = True

    def __init__(self) -> None:
        self.ids_by_text: dict[str, str] = {}

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for generation in (generations[0] for generations in response.generations if generations):
            if isinstance(generation, ChatGeneration) and generation.message.id:
                self.ids_by_text[generation.text] = generation.message.id


class VertexExecutor(ABC):
    """Subclasses provide the run, and decide where the journal of a paused vertex is stored."""

    carries_session_state = False
    """Whether the last message carries the session state, because no checkpoint outlives the call."""

    def __init__(self, flow: CompiledFlow, spec: GraphSpec, post_process: Callable[[Run], Awaitable[None]]) -> None:
        self._flow, self._spec, self._post_process = flow, spec, post_process
        self._messages: dict[str | None, tuple[BaseMessage, Message]] = {}
        """Both forms of the run's messages by id, because the conversion to LangChain is lossy."""

    @abstractmethod
    def enter_run(self, values: Values, config: RunnableConfig) -> AbstractAsyncContextManager[Run]:
        """Provide the prepared run for the duration of one vertex."""

    @abstractmethod
    async def call_vertex(self, vertex: Vertex, state: GraphState, key: str, config: RunnableConfig) -> Transition:
        """Call the action of `vertex`, and convert a pause into an interrupt."""

    def stream_events(self, run: Run) -> None:
        """Send the events of `run` to the graph's custom stream."""
        run.listener = get_stream_writer()

    def check_step_limit(self, run: Run, step: int) -> None:
        if self._flow.is_graph and step > self._flow.get_step_limit(run):
            self._flow.report_step_limit(run)
            raise LoopEndedError

    async def execute_vertex(self, vertex: Vertex, values: Values, config: RunnableConfig) -> dict[str, Any]:
        """Execute `vertex`, and return its writes."""
        flow, step = self._flow, _get_last_step(values) + 1
        recorder = _ReplyIdRecorder()
        # A model call bypasses LangChain's callback machinery if there is no handler.
        if isinstance(callbacks := get_config().get("callbacks"), BaseCallbackManager) and callbacks.handlers:
            callbacks.add_handler(recorder)
        async with self.enter_run(values, config) as run:
            self.check_step_limit(run, step)
            state = await self.read_state(run, values)
            output, goto = await self.call_vertex(vertex, state, f"{vertex.name}@{step}", config)
            messages = [self._assign_id(message, recorder, values) for message in output.messages]
            if flow.is_graph:
                new_state = await flow.reduce_state(run, state.state, [output.update]) if output.update else state.state
            else:
                new_state, messages = run.result.state, [await self._finish_single_vertex(state, messages[-1])]
        writes = self._build_writes(run, values, messages, new_state)
        writes["_steps"] = {vertex.name: StepRecord(step=step, goto=list(goto), update=output.update)}
        writes["_run"] = {"question": state.messages[len(run.history)].id}
        if output.update and self._spec.has_concurrent_updates:
            writes["_run"]["state"] = state.state
        if vertex.name == self._spec.router:
            writes["next"] = self._spec.format_next(goto)
        return writes

    async def execute_final_vertex(self, values: Values, config: RunnableConfig) -> dict[str, Any]:
        """Merge the state updates of the last superstep, and post-process the answer."""
        async with self.enter_run(values, config) as run:
            state, messages = await self.read_state(run, values), []
            if run.env.settings.post_processing:
                self._flow.finish_graph(state)
                await self._post_process(run)
                replies = state.messages[len(run.history) + 1 :] or [Message("assistant", "", id=str(uuid4()))]
                messages = [replace(replies[-1], content=run.result.text)]
        # An empty record ends the last superstep, so that its updates are not merged again.
        record = StepRecord(step=_get_last_step(values) + 1, goto=[], update={})
        return self._build_writes(run, values, messages, state.state) | {"_steps": {"": record}}

    async def read_state(self, run: Run, values: Values) -> GraphState:
        """Return the input of a vertex, with the caller's edits of `values` applied."""
        messages = [self._convert_message(message) for message in split_messages(values)[1]]
        if not messages or messages[0].role != "user":
            messages.insert(0, run.question)
        elif messages[0].content in ("", run.request.question, run.question.content):
            messages[0] = replace(run.question, id=messages[0].id)
        steps: dict[str, StepRecord] = values.get("_steps", {})
        records = [steps[vertex.name] for vertex in self._spec.vertices if vertex.name in steps]
        records = sorted((record for record in records if record["update"]), key=lambda record: record["step"])
        last_step = _get_last_step(values)
        if not self._flow.is_graph:
            state = {}
        elif not values.get("_run"):
            state = await self._flow.reduce_state(run, run.session_state, [])
        elif len(updates := [record["update"] for record in records if record["step"] == last_step]) > 1:
            state = await self._flow.reduce_state(run, values["_run"].get("state", {}), updates)
        else:
            state = values.get("_state", {})
        if self._flow.is_graph:
            state = run.result.state = state | get_state_edits(values)
        return GraphState(run, [*run.history, *messages], state, records[-1]["update"] if records else {})

    async def _finish_single_vertex(self, state: GraphState, answer: Message) -> Message:
        """Post-process `answer`, and give the messages that the session stores the ids that they have in the graph."""
        run, stored = state.run, state.run.messages_to_persist
        if run.env.settings.post_processing:
            await self._post_process(run)
        if stored and stored[0].role == "user":
            stored[0] = replace(stored[0], id=state.messages[len(run.history)].id)
        if stored and stored[-1].role == "assistant":
            stored[-1] = replace(stored[-1], id=answer.id)
        return replace(answer, content=run.result.text)

    def _build_writes(self, run: Run, values: Values, messages: list[Message], state: dict[str, Any]) -> dict[str, Any]:
        graph_messages = [to_graph_message(message) for message in messages]
        self._messages |= {pair[0].id: pair for pair in zip(graph_messages, messages, strict=True)}
        writes: dict[str, Any] = {
            key: changes for key in ("state", "_state") if (changes := find_changes(state, values.get(key, {})))
        }
        session_state = dict(self._flow.persist_state(run.session_state, state))
        if has_changed := session_state != values.get("_session", {}):
            writes["_session"] = session_state
        if self.carries_session_state and session_state:
            if has_changed and not graph_messages:
                graph_messages = split_messages(values)[1][1:][-1:]
            if graph_messages:
                carrier = graph_messages[-1]
                metadata = carrier.response_metadata | {SESSION_STATE_KEY: {self._flow.version: session_state}}
                graph_messages[-1] = carrier.model_copy(update={"response_metadata": metadata})
        return writes | {"messages": graph_messages}

    def _convert_message(self, message: BaseMessage) -> Message:
        known = self._messages.get(message.id)
        if known is None or known[0] is not message:
            known = self._messages[message.id] = message, from_graph_message(message)
        return known[1]

    def _assign_id(self, message: Message, recorder: _ReplyIdRecorder, values: Values) -> Message:
        reply_id = recorder.ids_by_text.pop(message.content, "") if message.role != "tool" else ""
        # Some servers repeat an id, and `add_messages` would replace the earlier message.
        is_unique = reply_id not in self._messages and all(other.id != reply_id for other in values["messages"])
        return replace(message, id=reply_id if reply_id and is_unique else str(uuid4()))


def _get_last_step(values: Values) -> int:
    return max((record["step"] for record in values.get("_steps", {}).values()), default=0)
