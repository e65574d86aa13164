"""Access to the sessions of one database, for the `sessions` commands."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.cli import output
from orchestrator.core.types.errors import FlowError
from orchestrator.engine import loader, sync
from orchestrator.engine.sessions import Sessions
from orchestrator.storage.backend import MAX_ROW_COUNT, Backend
from orchestrator.storage.database import open_database
from orchestrator.storage.leads import list_lead_flows
from orchestrator.storage.sessions import (
    Session,
    SessionInfo,
    StoredTurn,
    decode_flow_key,
    encode_flow_key,
    list_flow_keys,
)
from orchestrator.storage.turn_queries import list_recent_sessions

if TYPE_CHECKING:
    from orchestrator.engine.session_deletion import DeletionTargets

_EXPORT_VERSION = 1


class SessionStore:
    def __init__(self, db: str | None, settings: Path | None, flow: str | None, dry_run: bool) -> None:
        """Open the database. `flow`, an id or a file path, restricts the store to that flow's sessions."""
        base_settings = loader.read_settings(settings)
        location = loader.resolve_database_location(
            db, base_settings.resolve_for_flow(loader.get_flow_name(Path(flow))) if flow else base_settings
        )
        self._flows = {flow, loader.compute_flow_id(Path(flow), location, None)} if flow else None
        self.has_dry_runs = not dry_run and Path(location).is_absolute() and Path(f"{location}.dry-run").exists()
        if dry_run:
            location = f"{location}.dry-run" if Path(location).is_absolute() else ":memory:"
        if Path(location).is_absolute() and not Path(location).exists():
            if db:
                raise FlowError(f"The database {location} does not exist.", "Check the path.", code="no-database")
            location = ":memory:"  # A read-only command must not create the database file.
        self._location, self._database = location, open_database(location)
        self._settings, self._dry_run = base_settings, dry_run

    def _read_database[T](self, query: Callable[[Backend], T]) -> T:
        async def run_query() -> T:
            return await self._database.read(query)

        return sync.run_sync(run_query())

    def list_sessions(self, limit: int | None = None) -> list[SessionInfo]:
        flow_keys = self._list_flow_keys()
        return self._read_database(lambda backend: list_recent_sessions(backend, flow_keys, 0, limit or MAX_ROW_COUNT))

    def _list_flow_keys(self) -> list[str]:
        return list(filter(self._matches_flow_filter, self._read_database(list_flow_keys)))

    def _matches_flow_filter(self, flow_key: str) -> bool:
        """Test `flow_key` against the filter. A flow matches all its owners, and a file matches all its flows."""
        flow = decode_flow_key(flow_key)[0]
        return self._flows is None or any(
            name in (flow_key, flow) or flow.startswith(f"{name}#") for name in self._flows
        )

    def find_sessions(self, names: Sequence[str]) -> list[SessionInfo]:
        """Return the session for each of `names`. Raise `FlowError` if a name is unknown or ambiguous."""
        flow_keys = self._list_flow_keys()

        def find_candidates(name: str, backend: Backend) -> list[SessionInfo]:
            return [entry for flow_key in flow_keys if (entry := Session(flow_key, name).load_info(backend))]

        return [
            self._select_session(name, self._read_database(partial(find_candidates, name)))
            for name in dict.fromkeys(names)
        ]

    def _select_session(self, name: str, candidates: list[SessionInfo]) -> SessionInfo:
        """Return the only candidate. One whose flow key equals the filter takes precedence over other owners'."""
        match [entry for entry in candidates if entry.flow in (self._flows or ())] or candidates:
            case [entry]:
                return entry
            case []:
                fix = "Run `orchestrator sessions list` to see the stored sessions."
                raise FlowError(f'The session "{name}" does not exist.', fix, code="no-session")
            case entries:
                fix = f"Select one with --flow: {', '.join(entry.flow for entry in entries)}."
                raise FlowError(f'Several flows have a session "{name}".', fix, code="ambiguous-session")

    def get_sessions(self, entry: SessionInfo) -> Sessions:
        """Return the API for the sessions that have the flow and the owner of `entry`."""
        flow_id, owner = decode_flow_key(entry.flow)
        return Sessions(lambda: self._database, flow_id, partial(self._delete_flow_sessions, flow_id), owner=owner)

    def load_turns(self, entry: SessionInfo, *, model_calls: bool) -> list[StoredTurn]:
        session = self.get_sessions(entry).get(entry.session, model_calls=model_calls)
        return session.turns if session else []

    @staticmethod
    def summarize_session(entry: SessionInfo) -> dict[str, Any]:
        return asdict(entry) | {"updated": _format_timestamp(entry.updated)}

    def export_session(self, entry: SessionInfo) -> dict[str, Any]:
        return {
            "version": _EXPORT_VERSION,
            **self.summarize_session(entry),
            "turns": list(map(_export_turn, self.load_turns(entry, model_calls=True))),
        }

    def copy_sessions(self, entries: Sequence[SessionInfo], location: str) -> list[SessionInfo]:
        """Copy `entries` to the database at `location`, and return those skipped because they already exist there."""
        from orchestrator.storage.transfer import copy_session

        target = open_database(location)

        async def copy_entry(entry: SessionInfo) -> bool:
            target_session = Session(self._translate_flow_key(entry.flow, location), entry.session)
            return await copy_session(self._database, Session(entry.flow, entry.session), target, target_session)

        return [entry for entry in entries if not sync.run_sync(copy_entry(entry))]

    def copy_leads(self, location: str) -> None:
        """Copy the leads that the database at `location` does not have yet."""
        from orchestrator.storage.transfer import copy_leads

        target = open_database(location)
        for flow_key in filter(self._matches_flow_filter, self._read_database(list_lead_flows)):
            sync.run_sync(copy_leads(self._database, flow_key, target, self._translate_flow_key(flow_key, location)))

    def _translate_flow_key(self, flow_key: str, location: str) -> str:
        flow, owner = decode_flow_key(flow_key)
        return encode_flow_key(loader.translate_flow_id(location, flow, self._location), owner)

    def delete_sessions(self, entries: Sequence[SessionInfo]) -> None:
        by_flow = defaultdict[str, dict[Session, None]](dict)
        for entry in entries:
            by_flow[decode_flow_key(entry.flow)[0]][Session(entry.flow, entry.session)] = None
        for flow_id, sessions in by_flow.items():
            sync.run_sync(self._delete_flow_sessions(flow_id, sessions))

    async def _delete_flow_sessions(self, flow_id: str, sessions: DeletionTargets) -> None:
        from orchestrator.engine.session_deletion import delete_sessions_and_uploads, load_upload_stores

        try:
            stores = (
                []
                if self._dry_run
                else await load_upload_stores(self._database, self._location, self._settings, flow_id)
            )
        except FlowError as error:
            output.print_notice(
                f"Uploads in the vector stores of {flow_id} were not deleted: {error.problems[0].cause}"
            )
            stores = []
        await delete_sessions_and_uploads(self._database, stores, sessions)


def _export_turn(turn: StoredTurn) -> dict[str, Any]:
    return {
        "id": turn.id,
        "created": _format_timestamp(turn.created),
        "question": turn.question,
        "answer": turn.result.text,
        "error": turn.error,
        "flow_version": turn.flow_version,
        "messages": [message.to_dict() for message in turn.messages],
        "steps": [asdict(step) for step in turn.result.steps],
        "pauses": [asdict(pending) for pending in turn.result.pauses],
        "closed_pauses": [asdict(pending) for pending in turn.closed_pauses],
        "usage": turn.result.usage.to_dict(),
    }


def _format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
