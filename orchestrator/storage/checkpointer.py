"""Write-behind storage of the journal and the graph checkpoint of a session's unfinished run."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from orchestrator.core.config.credentials import SecretSource
from orchestrator.core.runtime.journal import Journal
from orchestrator.core.types.errors import StorageError
from orchestrator.storage.backend import DAMAGED_PAGE, Backend, delete_run
from orchestrator.storage.codec import BasePage, decode_pages, encode_page
from orchestrator.storage.database import Database
from orchestrator.storage.sessions import Session, SessionRecord

_WRITE_INTERVAL_SECONDS = 0.25
"""A background write waits one to two intervals, until a multiple, so that concurrent runs share a commit."""
_MAX_PAGE_COUNT = 8
"""A resumed run with more pages is compacted, because pages retain values that later pages have replaced."""


def _build_config(thread_id: str, checkpoint_id: str | None = None) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": checkpoint_id}}


async def _await_write(write: asyncio.Future[None]) -> None:
    """Await `write` even after cancellation: it cannot be revoked, so the session must stay locked until it ends."""
    try:
        await asyncio.shield(write)
    except asyncio.CancelledError:
        await asyncio.wait([write])
        raise


class StoredRun(NamedTuple):
    """The stored parts of an unfinished run."""

    pages: dict[int, bytes]
    """The journal entries that were new at each write, by page number. For a repeated key, the highest page wins."""
    checkpoint: CheckpointTuple | None

    @classmethod
    def from_backend(cls, backend: Backend, thread_id: str) -> StoredRun:
        fix = "Restore the database from a backup, or delete the session."
        damage = StorageError(f"The unfinished run of the session {thread_id} is damaged.", fix, code="damaged")
        pages = dict(backend.execute("SELECT page, data FROM canvas_journal WHERE thread_id = ?", [thread_id]))
        if DAMAGED_PAGE in pages:
            raise damage
        try:
            return cls(pages, backend.saver.get_tuple(_build_config(thread_id)))
        except (NotImplementedError, ValueError) as error:  # The record is undecodable, or is a pickle.
            raise damage from error

    def write_to_backend(self, backend: Backend, thread_id: str) -> None:
        for number, page in self.pages.items():
            sql = "INSERT INTO canvas_journal VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            backend.execute(sql, (thread_id, number, page))
        if latest := self.checkpoint:
            backend.saver.put(
                _build_config(thread_id), latest.checkpoint, latest.metadata, latest.checkpoint["channel_versions"]
            )


class RunCheckpointer(Journal, BaseCheckpointSaver[int]):
    """Each write includes every entry that is not confirmed as stored, so a failed write leaves no gap."""

    def __init__(
        self, session: Session, get_database: Callable[[], Database], credentials: SecretSource, *, eager: bool
    ) -> None:
        """Without `eager`, the run is stored only if it pauses."""
        Journal.__init__(self)
        BaseCheckpointSaver.__init__(self)
        self._session, self._get_database, self._credentials = session, get_database, credentials
        self._eager = eager
        self._thread_id = session.thread_id
        self._writer, self._previous_writer = uuid4().hex[:16], ""
        self._checkpoint: CheckpointTuple | None = None
        self._written_checkpoint: CheckpointTuple | None = None
        self._unwritten: dict[str, object] = {}
        """The keys to write, each with a token that changes whenever its value does."""
        self._last_page = 0
        self._base_page: BasePage | None = None
        self._is_first_write = True
        """Whether the next write starts the thread and replaces any stored one."""
        self._may_be_stored = False
        """Whether the database may contain this run or a run that it replaces."""
        self._latest_write: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def load(self, backend: Backend) -> SessionRecord:
        record = self._session.load_record(backend, self._credentials)
        self._previous_writer = record.writer
        if record.unfinished:
            stored = StoredRun.from_backend(backend, self._thread_id)
            for entries in decode_pages(stored.pages, self._credentials):
                self.entries |= entries
            self._last_page = max(stored.pages, default=0)
            self._checkpoint, self._may_be_stored = stored.checkpoint, True
            if len(stored.pages) > _MAX_PAGE_COUNT:
                self._unwritten = dict.fromkeys(self.entries, object())
            else:
                self._is_first_write, self._written_checkpoint = False, stored.checkpoint
        return record

    def reset_run(self) -> None:
        """Abandon the loaded run."""
        self.entries, self._unwritten, self._checkpoint, self._is_first_write = {}, {}, None, True

    def set_entry(self, key: str, value: Any) -> None:
        self.entries[key] = value
        self._unwritten[key] = object()
        self._schedule_write()

    async def flush(self) -> None:
        if self._eager:
            await self._submit_write()

    def get_checkpointer(self) -> BaseCheckpointSaver[int]:
        return self

    async def store_entry(self, key: str, value: Any) -> None:
        """Store one entry of the loaded run at once, without closing the session's pause."""
        self.entries[key] = value
        self._last_page += 1
        changes = StoredRun(
            {self._last_page: encode_page(self._last_page, {key: value}, self._credentials, None)[0]}, None
        )
        await _await_write(
            self._get_database().write(lambda backend: changes.write_to_backend(backend, self._thread_id))
        )

    async def commit_pause(self, extra_work: Callable[[Backend], object]) -> None:
        """Store the paused run, in one transaction with `extra_work`."""
        self.close()
        await _await_write(self._submit_write(extra_work))

    async def commit_completion(self, extra_work: Callable[[Backend], object]) -> None:
        """Delete the thread of the successful run, in one transaction with `extra_work`."""
        self.close()

        def complete_run(backend: Backend) -> None:
            self._session.acquire_writer(backend, self._writer, self._previous_writer, unfinished=False)
            if self._may_be_stored:
                delete_run(backend, self._thread_id)
            extra_work(backend)

        await _await_write(self._get_database().write(complete_run))

    def close(self) -> None:
        """Stop background writes, so that a task that outlives its turn cannot write during the next turn."""
        self._eager = False
        self._stop_timer()

    def _submit_write(self, extra_work: Callable[[Backend], object] | None = None) -> asyncio.Future[None]:
        self._stop_timer()
        tokens, checkpoint = dict(self._unwritten), self._checkpoint
        self._last_page += 1
        if self._is_first_write:
            self._base_page = None
        entries = {key: self.get_entry(key) for key in tokens}
        page, base_page = encode_page(self._last_page, entries, self._credentials, self._base_page)
        pages = {self._last_page: page} if entries else {}
        changes = StoredRun(pages, None if checkpoint is self._written_checkpoint else checkpoint)
        replaces_run = self._is_first_write and self._may_be_stored
        self._may_be_stored = True

        def write_changes(backend: Backend) -> None:
            self._session.acquire_writer(backend, self._writer, self._previous_writer, unfinished=True)
            if replaces_run:
                delete_run(backend, self._thread_id)
            changes.write_to_backend(backend, self._thread_id)
            if extra_work:
                extra_work(backend)

        def record_write(future: asyncio.Future[None]) -> None:
            if not (future.cancelled() or future.exception()):
                self._is_first_write, self._written_checkpoint = False, checkpoint
                if future is self._latest_write:  # A later write may restart the thread, without this page.
                    self._base_page = base_page
                self._unwritten = {key: token for key, token in self._unwritten.items() if tokens.get(key) is not token}

        written = self._latest_write = self._get_database().write(write_changes)
        written.add_done_callback(record_write)
        return written

    def _schedule_write(self) -> None:
        if self._eager and self._timer is None:
            loop = asyncio.get_running_loop()
            start_time = (loop.time() // _WRITE_INTERVAL_SECONDS + 2) * _WRITE_INTERVAL_SECONDS
            self._timer = loop.call_at(start_time, self._handle_timer)

    def _handle_timer(self) -> None:
        self._timer = None
        if (
            self._latest_write and not self._latest_write.done()
        ):  # Writes must not accumulate when the database is slow.
            self._schedule_write()
        else:
            self._submit_write()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._checkpoint

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved_config = _build_config(self._thread_id, checkpoint_id=checkpoint["id"])
        self._checkpoint = CheckpointTuple(saved_config, checkpoint, metadata, pending_writes=[])
        self._schedule_write()
        return saved_config

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """Ignore the writes: a vertex whose step did not complete runs again, and replays the journal."""
