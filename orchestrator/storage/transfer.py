"""Copying of sessions between databases, and the record of imported turns."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from orchestrator.storage.backend import Backend, get_graph_thread_id
from orchestrator.storage.checkpointer import StoredRun
from orchestrator.storage.database import Database
from orchestrator.storage.leads import list_leads
from orchestrator.storage.sessions import Session, decode_flow_key

_TABLES = ("canvas_sessions", "canvas_turns", "canvas_shared_values", "canvas_files", "canvas_executions")
"""The first two columns of each are the flow and the session."""


class StoredThread(NamedTuple):
    """The history edits and the public checkpoints of a session."""

    rows: dict[str, list[Any]]
    checkpoints: list[CheckpointTuple]

    @classmethod
    def from_backend(cls, backend: Backend, session: Session) -> StoredThread:
        tables, thread_id = ("canvas_history_edits", "canvas_checkpoint_archives"), session.thread_id
        rows = {table: backend.execute(f"SELECT * FROM {table} WHERE thread_id = ?", [thread_id]) for table in tables}
        return cls(rows, list(backend.saver.list({"configurable": {"thread_id": get_graph_thread_id(thread_id)}})))

    def write_to_backend(self, backend: Backend, session: Session) -> None:
        for table, rows in self.rows.items():
            for row in rows:
                placeholders = ", ".join("?" * len(row))
                backend.execute(f"INSERT INTO {table} VALUES ({placeholders})", (session.thread_id, *row[1:]))
        for saved in self.checkpoints:
            parent_id = saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None
            address = {"thread_id": get_graph_thread_id(session.thread_id), "checkpoint_id": parent_id}
            parent = saved.config["configurable"] | address
            config = backend.saver.put({"configurable": parent}, saved.checkpoint, saved.metadata, {})
            for task_id, writes in groupby(saved.pending_writes or (), key=itemgetter(0)):
                backend.saver.put_writes(config, [write[1:] for write in writes], task_id)


class _SessionContents(NamedTuple):
    rows: dict[str, list[Any]]
    run: StoredRun
    thread: StoredThread
    imported: set[str]


def load_imported_ids(backend: Backend, session: Session) -> set[str]:
    """Return the ids of the turns that were imported into a session with this name, for any owner."""
    sql = "SELECT id FROM canvas_imported WHERE flow = ? AND session = ?"
    return {turn_id for (turn_id,) in backend.execute(sql, (decode_flow_key(session.flow)[0], session.name))}


def has_imported_turns(backend: Backend, session: Session) -> bool:
    """Return whether `session` still contains an imported turn."""
    ids, sql = load_imported_ids(backend, session), "SELECT id FROM canvas_turns WHERE flow = ? AND session = ?"
    return bool(ids) and any(turn_id in ids for (turn_id,) in backend.execute(sql, (session.flow, session.name)))


def mark_imported(backend: Backend, session: Session, ids: Iterable[str]) -> None:
    sql = "INSERT INTO canvas_imported VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    for turn_id in ids:
        backend.execute(sql, (decode_flow_key(session.flow)[0], session.name, turn_id))


async def copy_leads(source: Database, flow: str, target: Database, target_flow: str) -> None:
    """Copy the leads of the flow key `flow` that `target_flow` does not have yet."""
    leads = await source.read(partial(list_leads, flows=[flow]))
    await target.write(lambda backend: [replace(lead, flow=target_flow).save(backend) for lead in leads])


async def copy_session(source: Database, session: Session, target: Database, copy: Session) -> bool:
    """Copy `session` and its unfinished run atomically. Return False and change nothing if `copy` already exists."""

    def read_contents(backend: Backend) -> _SessionContents:
        select = "SELECT * FROM {} WHERE flow = ? AND session = ?"
        rows = {table: backend.execute(select.format(table), (session.flow, session.name)) for table in _TABLES}
        return _SessionContents(
            rows,
            StoredRun.from_backend(backend, session.thread_id),
            StoredThread.from_backend(backend, session),
            load_imported_ids(backend, session),
        )

    def write_contents(backend: Backend) -> bool:
        if copy.is_stored(backend):
            return False
        for table, rows in contents.rows.items():
            for row in rows:
                placeholders = ", ".join("?" * len(row))
                backend.execute(f"INSERT INTO {table} VALUES ({placeholders})", (copy.flow, copy.name, *row[2:]))
        if contents.run.pages:
            contents.run.write_to_backend(backend, copy.thread_id)
        contents.thread.write_to_backend(backend, copy)
        mark_imported(backend, copy, contents.imported)
        return True

    async with source.locks.lock_session(session.thread_id):
        contents = await source.read(read_contents)
    async with target.locks.lock_session(copy.thread_id):
        return await target.write(write_contents)
