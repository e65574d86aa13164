"""`Flow.checkpointer`: a LangGraph saver whose threads are the flow's sessions."""

import heapq
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
)

from orchestrator.compilers.graph.state_graph import FlowStateGraph
from orchestrator.core.config.credentials import SecretSource
from orchestrator.core.config.passwords import PasswordRedactor
from orchestrator.engine.session_deletion import delete_flow_sessions
from orchestrator.engine.sync import run_sync
from orchestrator.storage.backend import Backend
from orchestrator.storage.checkpoint_store import CheckpointStore, list_thread_names
from orchestrator.storage.database import Database
from orchestrator.storage.sessions import Session


class FlowCheckpointer(BaseCheckpointSaver[int]):
    """The checkpointer of one flow, for synchronous and asynchronous graphs. `thread_id` is a session's name."""

    def __init__(self, builder: FlowStateGraph, get_database: Callable[[], Database]) -> None:
        super().__init__()
        self.builder, self.get_database = builder, get_database

    def get_session(self, thread_id: object) -> Session:
        return Session.from_flow(self.builder.flow.env.flow_id, str(thread_id))

    def create_store(self, session: Session, credentials: SecretSource) -> CheckpointStore:
        return CheckpointStore(session, credentials, self.serde, self.builder.describe_session_state)

    def get_store(self, thread_id: object) -> CheckpointStore:
        return self.create_store(self.get_session(thread_id), PasswordRedactor(self.builder.flow.env.credentials))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        options = config["configurable"]
        store, namespace = self.get_store(options["thread_id"]), options.get("checkpoint_ns", "")
        return await self.get_database().read(
            lambda backend: store.get_checkpoint(backend, namespace, get_checkpoint_id(config) or None)
        )

    async def _list_checkpoints(
        self, config: RunnableConfig | None, metadata: dict[str, Any], before: RunnableConfig | None, limit: int | None
    ) -> Sequence[CheckpointTuple]:
        options, flow = (config or {}).get("configurable", {}), self.get_session("").flow
        namespace, before_id = options.get("checkpoint_ns"), get_checkpoint_id(before) if before else None

        def read_checkpoints(backend: Backend) -> Sequence[CheckpointTuple]:
            names = [options["thread_id"]] if "thread_id" in options else list_thread_names(backend, flow)
            threads = (self.get_store(name).iterate_checkpoints(backend, namespace, before_id) for name in names)
            matches = (
                saved
                for saved in heapq.merge(*threads, key=lambda saved: saved.checkpoint["id"], reverse=True)
                if options.get("checkpoint_id") in (None, saved.checkpoint["id"])
                and all(saved.metadata.get(key) == value for key, value in metadata.items())
            )
            return [*islice(matches, limit)]

        return await self.get_database().read(read_checkpoints)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for saved in await self._list_checkpoints(config, filter or {}, before, limit):
            yield saved

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, namespace = config["configurable"]["thread_id"], config["configurable"].get("checkpoint_ns", "")
        store = self.get_store(thread_id)
        await self.get_database().write(lambda backend: store.put_checkpoint(backend, config, checkpoint, metadata))
        return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint["id"]}}

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        store = self.get_store(config["configurable"]["thread_id"])
        await self.get_database().write(lambda backend: store.put_writes(backend, config, writes, task_id, task_path))

    async def adelete_thread(self, thread_id: str) -> None:
        await delete_flow_sessions(self.get_database(), self.builder.flow, {self.get_session(thread_id): None})

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run_sync(self.aget_tuple(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        yield from run_sync(self._list_checkpoints(config, filter or {}, before, limit))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return run_sync(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        run_sync(self.aput_writes(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        run_sync(self.adelete_thread(thread_id))


class LockedCheckpointer(FlowCheckpointer):
    """The checkpointer of one session whose lock is held, so that its log is read once."""

    def __init__(
        self, builder: FlowStateGraph, get_database: Callable[[], Database], session: Session, credentials: SecretSource
    ) -> None:
        super().__init__(builder, get_database)
        self.store = self.create_store(session, credentials)

    def get_store(self, thread_id: object) -> CheckpointStore:
        return self.store
