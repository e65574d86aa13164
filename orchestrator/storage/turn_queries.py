"""Queries for turns across sessions, by chat, id, date and rating."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, NamedTuple

from orchestrator.core.types.errors import StorageError
from orchestrator.storage.backend import MAX_ROW_COUNT, Backend, Select, delete_checkpoints, select_page
from orchestrator.storage.codec import decode_record, encode_record
from orchestrator.storage.sessions import Session, SessionInfo, StoredTurn
from orchestrator.storage.turn_details import prune_shared_values

log = logging.getLogger("orchestrator")
_DAMAGE_ERRORS = (StorageError, LookupError, TypeError, ValueError)
"""Raised for a record that is not JSON, or that does not have the fields of a turn."""
_TURN_FILTER = "flow = ? AND session = ? AND number = ?"
_SUMMARY_COLUMNS = "flow, session, number, created, coalesce(alias, id) AS id, chat, feedback, failed"


class TurnCounts(NamedTuple):
    turns: int
    sessions: int


@dataclass(frozen=True, slots=True)
class TurnSummary:
    """A stored turn without its messages and trace. Its methods run in the database's thread."""

    session: Session
    number: int
    created: float
    id: str
    """The id that the caller supplied, or else the generated one."""
    chat: str
    feedback: dict[str, Any] | None
    is_failed: bool = False

    @property
    def _key(self) -> tuple[str, str, int]:
        return self.session.flow, self.session.name, self.number

    def load_turn(self, backend: Backend) -> StoredTurn | None:
        return load_intact_turn(backend, self.session, self.number)

    def save_feedback(self, backend: Backend, feedback: dict[str, Any]) -> None:
        backend.execute(
            f"UPDATE canvas_turns SET feedback = ? WHERE {_TURN_FILTER}", (encode_record(feedback), *self._key)
        )


@dataclass(frozen=True)
class TurnQuery:
    """A filter for turns. A field that is None matches every turn."""

    flows: Sequence[str]
    """Flow keys, as `encode_flow_key` returns them."""
    chat: str | None = None
    session: str | None = None
    id: str | None = None
    since: float | None = None
    until: float | None = None
    ratings: Sequence[str] | None = None
    include_failed: bool = False

    def find_turns(
        self, backend: Backend, *, descending: bool = False, offset: int = 0, limit: int | None = None
    ) -> list[TurnSummary]:
        """Return one page of the matching turns, ordered by creation time."""
        # With a key to look up, `+ 0` keeps the planner from scanning the flow's time index instead.
        created = "created" if (self.chat, self.session, self.id) == (None, None, None) else "created + 0"
        order = ", ".join(f"{column} DESC" if descending else column for column in (created, "number", "session"))
        rows = select_page(backend, self._build_selects(_SUMMARY_COLUMNS, created), order, offset, limit)
        return [
            TurnSummary(
                Session(flow, name), number, timestamp, turn_id, chat or name, _decode_feedback(feedback), bool(failed)
            )
            for flow, name, number, timestamp, turn_id, chat, feedback, failed in rows
        ]

    def count_turns(self, backend: Backend) -> TurnCounts:
        """Count the matching turns, and the sessions that have one."""
        selects = self._build_selects("count(*), count(DISTINCT session)", "created")
        rows = [row for select in selects for row in backend.execute(*select)]
        return TurnCounts(sum(row[0] for row in rows), sum(row[1] for row in rows))

    def _build_selects(self, columns: str, created: str) -> list[Select]:
        return [
            (f"SELECT {columns} FROM canvas_turns WHERE {' AND '.join(conditions)}", [*chain(*conditions.values())])
            for conditions in self._build_conditions(created)
        ]

    def _build_conditions(self, created: str) -> list[dict[str, list[Any]]]:
        """Return disjoint sets of SQL conditions with their parameters. One index serves each set."""
        filters = {"session = ?": self.session, f"{created} >= ?": self.since, f"{created} <= ?": self.until}
        common: dict[str, list[Any]] = {sql: [value] for sql, value in filters.items() if value is not None}
        if not self.include_failed:
            common["failed = 0"] = []
        if self.ratings is not None:
            # The rating is the first member of the feedback. Format 1 could have a space after the colon.
            prefixes = [f'{{"rating":{space}"{name}"'.encode() for name in set(self.ratings) for space in ("", " ")]
            comparisons = [f"substr(feedback, 1, {len(prefix)}) = ?" for prefix in prefixes]
            common[f"feedback IS NOT NULL AND ({' OR '.join(comparisons) or 'FALSE'})"] = prefixes
        by_chat: list[dict[str, list[Any]]] = [{}]
        by_id: list[dict[str, list[Any]]] = [{}]
        if self.chat is not None:
            by_chat = [{"chat = ?": [self.chat]}, {"chat IS NULL AND session = ?": [self.chat]}]
        if self.id is not None:
            by_id = [{"id = ?": [self.id]}, {"alias = ? AND alias <> id": [self.id]}]
        return [
            {"flow = ?": [flow], **chat, **turn_id, **common}
            for flow, chat, turn_id in product(self.flows, by_chat, by_id)
        ]

    def find_empty_sessions(self, backend: Backend) -> list[Session]:
        """Return the matching sessions that may have only uploads or an unfinished run, which `find_turns` misses."""
        if (self.id, self.since, self.until, self.ratings) != (None, None, None, None):
            return []
        if names := {name for name in (self.chat, self.session) if name is not None}:
            return [Session(flow, name) for flow in self.flows for name in names if len(names) == 1]
        sql = "SELECT flow, session FROM canvas_sessions WHERE flow = ? AND turns = 0"
        return [Session(*row) for flow in self.flows for row in backend.execute(sql, [flow])]


def load_intact_turn(backend: Backend, session: Session, number: int) -> StoredTurn | None:
    """Return the turn `number`, or None if it has been deleted or is damaged, so that it fails no listing."""
    try:
        return session.get_turn(backend, number)
    except _DAMAGE_ERRORS:
        log.warning("Turn %d of the session %r is damaged, and is not listed.", number, session.name)
        return None


def list_recent_sessions(
    backend: Backend, flows: Sequence[str], offset: int, limit: int, until: float = math.inf
) -> list[SessionInfo]:
    """Return one page of the sessions of `flows` that were last updated at or before `until`, the most recent first."""
    columns = "flow, session, turns, updated, paused, unfinished"
    where = "flow = ? AND updated <= ?"
    sql = f"SELECT {columns} FROM canvas_sessions WHERE {where} ORDER BY updated DESC, session LIMIT ?"
    rows = [row for flow in flows for row in backend.execute(sql, [flow, until, min(offset + limit, MAX_ROW_COUNT)])]
    rows.sort(key=lambda row: row[3], reverse=True)
    return [
        SessionInfo(flow, name, turn_count, updated, paused=bool(paused), unfinished=bool(unfinished))
        for flow, name, turn_count, updated, paused, unfinished in rows[offset : offset + limit]
    ]


def read_first_question(backend: Backend, session: Session) -> str:
    """Return the question that began `session`, or an empty string if it has no turn or that turn is damaged."""
    try:
        return "".join(turn.question for turn in session.load_turns(backend, limit=1))
    except _DAMAGE_ERRORS:
        return ""


def _decode_feedback(data: bytes | None) -> dict[str, Any] | None:
    try:
        return decode_record(data) if data else None
    except StorageError:
        log.warning("The feedback on a turn is damaged, and is not listed.")
        return None


def delete_turns(backend: Backend, session: Session, entries: Sequence[TurnSummary]) -> None:
    """Delete `entries`. If only failed turns remain, delete `session` too, with its state and any open pause."""
    for entry in entries:
        backend.execute(f"DELETE FROM canvas_turns WHERE {_TURN_FILTER}", entry._key)
    delete_checkpoints(backend, session.thread_id)  # They refer to the deleted messages by index.
    sql = "SELECT number FROM canvas_turns WHERE flow = ? AND session = ? AND failed = 0 LIMIT 1"
    if not backend.execute(sql, (session.flow, session.name)):
        session.delete(backend)
    elif entries:
        prune_shared_values(backend, session.key)
