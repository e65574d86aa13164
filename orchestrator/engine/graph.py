"""The graph that `Flow.compile` returns, on which a call with the flow's checkpointer is a turn of a session."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot, StateUpdate

from orchestrator.compilers.graph.executor import EXECUTOR_KEY, LoopEndedError
from orchestrator.compilers.graph.state_graph import FlowStateGraph
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.core.llm.graph_internals import merge_graph_configs
from orchestrator.core.runtime.callback_stream import iterate_callback_items
from orchestrator.engine.checkpointer import FlowCheckpointer
from orchestrator.engine.detached_executor import DetachedExecutor
from orchestrator.engine.graph_requests import RequestValidator
from orchestrator.engine.graph_turn import GraphTurn
from orchestrator.engine.sync import iterate_sync, run_sync
from orchestrator.engine.thread import GraphCall
from orchestrator.storage.database import Database


class FlowGraphBuilder(FlowStateGraph):
    """The `StateGraph` of a loaded flow."""

    def __init__(
        self, flow: CompiledFlow, get_database: Callable[[], Database], validate_request: RequestValidator
    ) -> None:
        super().__init__(flow, run_sync)
        self.get_database, self.validate_request = get_database, validate_request

    @cached_property
    def checkpointer(self) -> FlowCheckpointer:
        return FlowCheckpointer(self, self.get_database)

    def compile(self, *args: Any, **options: Any) -> FlowGraph:
        graph = super().compile(*args, **options)
        return FlowGraph(**{name: value for name, value in vars(graph).items() if name != "__orig_class__"})


class FlowGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """A flow as a compiled LangGraph. `invoke`, `batch` and `update_state` call the methods that it overrides."""

    builder: FlowGraphBuilder

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        if self._is_session_call(config):
            yield from iterate_sync(lambda emit: self._create_turn(config, input, options, emit).execute_turn())
        else:
            with suppress(LoopEndedError):
                yield from super().stream(input, self._add_executor(config), **options)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        chunks: Any
        if self._is_session_call(config):
            chunks = iterate_callback_items(lambda emit: self._create_turn(config, input, options, emit).execute_turn())
        else:
            chunks = super().astream(input, self._add_executor(config), **options)
        with suppress(LoopEndedError):
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk

    def get_state(self, config: RunnableConfig, **options: Any) -> StateSnapshot:
        if self._is_session_call(config):
            return run_sync(self.aget_state(config, **options))
        return super().get_state(config, **options)

    async def aget_state(self, config: RunnableConfig, **options: Any) -> StateSnapshot:
        if self._is_session_call(config):
            await self._create_turn(config).replay_paused_run()
        return await super().aget_state(config, **options)

    def get_state_history(self, config: RunnableConfig, **options: Any) -> Iterator[StateSnapshot]:
        if self._is_session_call(config):
            run_sync(self._create_turn(config).replay_paused_run())
        yield from super().get_state_history(config, **options)

    async def aget_state_history(self, config: RunnableConfig, **options: Any) -> AsyncIterator[StateSnapshot]:
        if self._is_session_call(config):
            await self._create_turn(config).replay_paused_run()
        async for snapshot in super().aget_state_history(config, **options):
            yield snapshot

    def bulk_update_state(self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
        if self._is_session_call(config):
            return run_sync(self.abulk_update_state(config, supersteps))
        return super().bulk_update_state(config, supersteps)

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        if self._is_session_call(config):
            return await self._create_turn(config).update_state(supersteps)
        return await super().abulk_update_state(config, supersteps)

    def _is_session_call(self, config: RunnableConfig | None) -> bool:
        """Return whether the call uses this flow's checkpointer, and is not nested in another graph."""
        saver, options = self.checkpointer, merge_graph_configs(self.config, config)["configurable"]
        if (
            not isinstance(saver, FlowCheckpointer)
            or CONFIG_KEY_CHECKPOINTER in options
            or options.get("checkpoint_ns")
        ):
            return False
        if options.get("thread_id") is None:
            raise ValueError(
                "The flow's checkpointer requires `thread_id` in `configurable`. For no session, use `flow.graph`."
            )
        return saver.builder.flow.env.flow_id == self.builder.flow.env.flow_id

    def _create_turn(
        self,
        config: RunnableConfig | None,
        input: Any = None,
        options: dict[str, Any] | None = None,
        emit_chunk: Callable[[Any], object] | None = None,
    ) -> GraphTurn:
        assert isinstance(self.checkpointer, FlowCheckpointer)
        configurable = merge_graph_configs(self.config, config)["configurable"]
        call = GraphCall(input, {**(config or {}), "configurable": configurable}, options or {}, emit_chunk)
        return GraphTurn(self.builder.flow, self.checkpointer.get_database, self.builder.validate_request, self, call)

    def _add_executor(self, config: RunnableConfig | None) -> RunnableConfig:
        options = merge_graph_configs(self.config, config)["configurable"]
        is_nested = "checkpoint_map" in options and CONFIG_KEY_CHECKPOINTER in options
        has_thread = self.checkpointer is True if is_nested else bool(self.checkpointer)
        executor = DetachedExecutor(self.builder, self.builder.validate_request, has_thread=has_thread)
        config = config or {}
        return {**config, "configurable": config.get("configurable", {}) | {EXECUTOR_KEY: executor}}
