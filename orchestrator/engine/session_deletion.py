"""Deletion of sessions and turns, together with their uploads in a flow's vector stores."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import batched

from orchestrator.compilers.classic.upsert import delete_uploads, find_upload_stores
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.core.config.credentials import Credentials
from orchestrator.core.config.settings import Settings
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.types.request import Request
from orchestrator.engine import loader
from orchestrator.nodes.base.node import create_node
from orchestrator.nodes.retrieval.stores.base import VectorStore
from orchestrator.storage.backend import Backend
from orchestrator.storage.database import Database
from orchestrator.storage.sessions import Session, decode_flow_key
from orchestrator.storage.turn_queries import TurnQuery, TurnSummary, delete_turns
from orchestrator.storage.upload_stores import read_upload_stores

_BATCH_SIZE = 50
type DeletionTargets = Mapping[Session, Sequence[TurnSummary] | None]
"""The turns to delete from each session. None deletes the whole session."""


async def delete_flow_sessions(database: Database, compiled_flow: CompiledFlow, targets: DeletionTargets) -> None:
    """Delete `targets`, and their uploads in the vector stores of `compiled_flow`."""
    await delete_sessions_and_uploads(database, find_upload_stores(compiled_flow), targets)


async def load_upload_stores(database: Database, location: str, settings: Settings, flow_id: str) -> list[VectorStore]:
    """Build the vector stores that hold the uploads of a flow that is not loaded, for `delete_sessions_and_uploads`.

    They are read from the flow's file if `flow_id` is a path relative to `location`, or else from `database`.

    Raises:
        FlowError: If the flow's file or one of its stores is invalid.
    """
    if source := loader.find_flow_source(flow_id, location):
        canvas, _, flow_settings = loader.read_flow(source[0], settings, source[1])
        return find_upload_stores(loader.compile_flow(canvas, Environment(flow_settings, flow_id))[0])
    record = await database.read(partial(read_upload_stores, flow_id=flow_id, credentials=Credentials(settings)))
    if record is None:
        return []
    env = Environment(settings.resolve_for_flow(record.flow_name), flow_id)
    return [node for spec in record.specs if isinstance(node := create_node(spec, env), VectorStore)]


async def delete_sessions_and_uploads(
    database: Database, stores: Sequence[VectorStore], targets: DeletionTargets
) -> None:
    """Delete the uploads before `targets`, so that the deletion can be retried if one of `stores` is unreachable."""

    def delete_target(session: Session, entries: Sequence[TurnSummary] | None) -> asyncio.Future[object]:
        work = session.delete if entries is None else partial(delete_turns, session=session, entries=entries)
        return database.write(work)

    # Locks are acquired in sorted order, so that concurrent deletions cannot deadlock.
    for batch in batched(sorted(targets.items(), key=lambda target: target[0].thread_id), _BATCH_SIZE, strict=False):
        async with AsyncExitStack() as locks:
            for session, _ in batch:  # A running turn finishes first, so its uploads are in the store.
                await locks.enter_async_context(database.locks.lock_session(session.thread_id))
            if stores:
                await delete_uploads(stores, await database.read(partial(_list_emptied_sessions, dict(batch))))
            await asyncio.gather(*(delete_target(*target) for target in batch))


def _list_emptied_sessions(targets: DeletionTargets, backend: Backend) -> list[Request]:
    """Return a request for each session and chat that has no turn left once `targets` are deleted."""

    def find_turns(flow: str, name: str) -> list[TurnSummary]:
        return TurnQuery([flow], session=name, include_failed=True).find_turns(backend)

    deleted_turns = [
        entry
        for session, entries in targets.items()
        for entry in (find_turns(session.flow, session.name) if entries is None else entries)
    ]
    deleted_keys = {(entry.session, entry.number) for entry in deleted_turns}

    def has_remaining_turns(flow: str, name: str) -> bool:
        entries = find_turns(flow, name) + TurnQuery([flow], chat=name).find_turns(backend)
        return any((entry.session, entry.number) not in deleted_keys for entry in entries if not entry.is_failed)

    names = {(session.flow, session.name) for session in targets} | {
        (entry.session.flow, entry.chat) for entry in deleted_turns
    }
    return [
        Request(session=name, owner=decode_flow_key(flow)[1])
        for flow, name in names
        if not has_remaining_turns(flow, name)
    ]
