"""Sessions, and the append-only log of their turns."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, Literal, NamedTuple

from orchestrator.core.config.credentials import SecretSource
from orchestrator.core.runtime.journal import deserialize_as
from orchestrator.core.types.errors import RunError, StorageError
from orchestrator.core.types.messages import LogPosition, Message
from orchestrator.core.types.pause import Pending
from orchestrator.core.types.result import Result
from orchestrator.storage.backend import Backend, delete_run, delete_thread
from orchestrator.storage.codec import (
    decode_deduplicated,
    decode_record,
    encode_deduplicated,
    encode_record,
    encode_redacted,
    encode_transcript,
)
from orchestrator.storage.subflow_turns import SUBFLOW_TURN_PREFIX, SubflowLink, TurnKey, find_unlinked_turns
from orchestrator.storage.turn_details import ModelCallReader, load_details, prune_shared_values, store_shared_values

type SessionStatus = Literal["answered", "paused", "unfinished"]
PUBLIC_OWNER = "(public)"
"""The owner of the conversations that callers without a key have with a public flow."""
_NO_LIMIT = 2**31 - 1
_RECENT_TURN_COUNT = 100
_MAX_HISTORY_IMAGES, _MAX_HISTORY_IMAGE_LENGTH = 20, 20_000_000
"""The bounds on the images in a history, which every request resends. Providers reject much larger requests."""
_UUID_LENGTH = 36
_SELECT_TURNS = f"""SELECT session, number, created, messages, trace, paused = 1 AND NOT EXISTS (
        SELECT 1 FROM canvas_turns later WHERE later.flow = turn.flow AND later.session = turn.session
        AND later.number > turn.number AND later.id NOT LIKE '{SUBFLOW_TURN_PREFIX}%'
    ) FROM canvas_turns turn JOIN canvas_sessions USING (flow, session) WHERE {{session_filter}}"""
"""The last column tells whether the turn's pauses are open: only the latest direct turn of a paused session has any."""


@dataclass(frozen=True, slots=True)
class SessionInfo:
    flow: str
    session: str
    turns: int
    updated: float
    paused: bool
    unfinished: bool
    """Whether the session has a run that is paused, running, failed or interrupted."""

    @property
    def status(self) -> SessionStatus:
        return "paused" if self.paused else "unfinished" if self.unfinished else "answered"


class SessionRecord(NamedTuple):
    """The columns of a session that a turn reads before it starts."""

    state: dict[str, Any]
    turns: int = 0
    unfinished: bool = False
    writer: str = ""


@dataclass(frozen=True, slots=True)
class StoredTurn:
    """One turn of a session.

    Attributes:
        number: The turn's position in the session, from 1.
        created: The time at which the turn was stored, in seconds since the epoch.
        question: The user's message, or the answer to a pause.
        result: The turn's result. It is partial if the turn failed.
        messages: The messages that the turn added to the model history. Empty if the turn paused or failed.
        closed_pauses: The pauses that ended the turn and can no longer be answered. `result.pauses` has the open ones.
        error: The error message, if the turn failed or was stopped.
        flow_version: A digest of the flow's nodes and connections. Empty if the turn was imported or is of format 1.
    """

    number: int
    created: float
    question: str
    result: Result
    messages: list[Message]
    closed_pauses: list[Pending] = field(default_factory=list)
    error: str | None = None
    flow_version: str = ""

    @property
    def id(self) -> str:
        return self.result.id

    @classmethod
    def from_row(
        cls, session: str, number: int, created: float, messages_record: bytes, trace_record: bytes
    ) -> StoredTurn:
        messages = [Message(**data) for data in decode_record(messages_record)]
        trace = decode_deduplicated(trace_record, (message.content for message in messages))
        result = deserialize_as(Result, trace["result"])
        result.session = session  # The turn may be a copy.
        for index, (step, data) in enumerate(zip(result.steps, trace["result"].get("steps", ()), strict=True), 1):
            if "id" not in data:  # Format 1 has no step ids.
                step.id = f"{number}.{index}"
        return cls(
            number, created, trace["question"], result, messages, [], trace.get("error"), trace.get("version", "")
        )


@dataclass(frozen=True, slots=True)
class EncodedTurn:
    """A turn that is ready to be appended. Its records are text, so that a journal can store it."""

    id: str
    created: float
    is_paused: bool
    has_messages: bool
    messages: str
    trace: str
    state: str
    is_failed: bool = False
    details: str = ""
    shared_values: dict[str, str] = field(default_factory=dict)

    @classmethod
    def build(
        cls,
        question: str,
        result: Result,
        messages: list[Message],
        state: dict[str, Any],
        credentials: SecretSource | None,
        created: float | None = None,
        *,
        version: str = "",
        error: str | None = None,
    ) -> EncodedTurn:
        fields = {
            name: getattr(result, name)
            for name in result.__slots__
            if name not in ("audio", "earlier", "output", "state")
        }
        fields["steps"] = [step.without_model_calls() for step in result.steps]
        trace = {"question": question, "result": fields, "version": version} | ({"error": error} if error else {})
        texts = [message.content for message in messages]
        return cls(
            id=result.id,
            created=created or time.time(),
            is_paused=bool(result.pauses),
            has_messages=bool(messages),
            messages=encode_transcript([message.to_dict() for message in messages], credentials).decode(),
            trace=encode_deduplicated(trace, texts, credentials).decode(),
            state=encode_redacted(state, credentials).decode(),
            is_failed=bool(error),
        )


def _decode_turn(row: Sequence[Any]) -> StoredTurn:
    """Decode a row of `_SELECT_TURNS`."""
    *columns, is_paused = row
    turn = StoredTurn.from_row(*columns)
    if is_paused or not turn.result.pauses:
        return turn
    return replace(turn, result=replace(turn.result, pauses=[]), closed_pauses=turn.result.pauses)


@dataclass(frozen=True, slots=True)
class Session:
    """The queries on one session. Each runs in the database's thread, within a transaction."""

    flow: str
    name: str

    @classmethod
    def from_flow(cls, flow: str, name: str, owner: str = "") -> Session:
        return cls(encode_flow_key(flow, owner), name)

    @property
    def key(self) -> tuple[str, str]:
        return self.flow, self.name

    @property
    def thread_id(self) -> str:
        """The key of the session's lock, journal and checkpoints."""
        return encode_record([self.flow, self.name]).decode()

    def _execute_query(self, backend: Backend, sql: str, *parameters: Any) -> list[Any]:
        return backend.execute(
            sql.format(session_filter="flow = ? AND session = ?"), (self.flow, self.name, *parameters)
        )

    def is_stored(self, backend: Backend) -> bool:
        return bool(self._execute_query(backend, "SELECT turns FROM canvas_sessions WHERE {session_filter}"))

    def load_info(self, backend: Backend) -> SessionInfo | None:
        sql = "SELECT turns, updated, paused, unfinished FROM canvas_sessions WHERE {session_filter}"
        for turn_count, updated, paused, unfinished in self._execute_query(backend, sql):
            return SessionInfo(*self.key, turn_count, updated, paused=bool(paused), unfinished=bool(unfinished))
        return None

    def load_state(self, backend: Backend) -> dict[str, Any]:
        rows = self._execute_query(backend, "SELECT state FROM canvas_sessions WHERE {session_filter}")
        return decode_record(rows[0][0]) if rows else {}

    def load_record(self, backend: Backend, credentials: SecretSource) -> SessionRecord:
        rows = self._execute_query(
            backend, "SELECT state, turns, unfinished, writer FROM canvas_sessions WHERE {session_filter}"
        )
        return SessionRecord(decode_record(rows[0][0], credentials), *rows[0][1:]) if rows else SessionRecord({})

    def acquire_writer(self, backend: Backend, writer: str, previous_writer: str, *, unfinished: bool) -> None:
        """Make `writer` the session's writer. Raise `RunError` if another took over after a lost connection."""
        upsert = """INSERT INTO canvas_sessions VALUES (?, ?, 0, ?, 0, ?, ?, ?) ON CONFLICT (flow, session) DO UPDATE
            SET updated = excluded.updated, paused = 0, unfinished = excluded.unfinished, writer = excluded.writer
            WHERE canvas_sessions.writer IN (excluded.writer, ?) RETURNING turns"""
        if not self._execute_query(backend, upsert, time.time(), b"{}", int(unfinished), writer, previous_writer):
            cause = f'Another process took over the session "{self.name}" while the database was unreachable.'
            raise RunError(cause, "This turn was not stored. Send the request again.", code="overtaken")

    def find_recent_result(self, backend: Backend, turn_id: str) -> Result | None:
        """Return the result of the turn `turn_id`, if it is among the most recent turns."""
        sql = "SELECT number, id FROM canvas_turns WHERE {session_filter} AND failed = 0 ORDER BY number DESC LIMIT ?"
        for number, stored_id in self._execute_query(backend, sql, _RECENT_TURN_COUNT):
            if stored_id == turn_id and (turn := self.get_turn(backend, number)):
                self.attach_model_calls(backend, [turn])
                return turn.result
        return None

    def find_last_turn_number(self, backend: Backend, turn_id: str | None) -> int:
        """Return the number of the last turn with the id `turn_id`, or with any id if it is None, or else 0."""
        sql = "SELECT number, id FROM canvas_turns WHERE {session_filter}"
        rows = self._execute_query(backend, sql)
        # The stored id of a sub-flow's turn has a prefix.
        return max(
            (
                number
                for number, stored_id in rows
                if turn_id in (None, stored_id)
                or (SUBFLOW_TURN_PREFIX in stored_id and stored_id[-_UUID_LENGTH:] == turn_id)
            ),
            default=0,
        )

    def get_turn(self, backend: Backend, number: int) -> StoredTurn | None:
        rows = self._execute_query(backend, f"{_SELECT_TURNS} AND number = ?", number)
        return _decode_turn(rows[0]) if rows else None

    def load_messages(self, backend: Backend, turn_limit: int | None) -> list[Message]:
        """Return the messages of the latest `turn_limit` turns, or of all turns if it is None, oldest first."""
        if turn_limit == 0:
            return []
        sql = """SELECT number, messages FROM canvas_turns WHERE {session_filter} AND remembered = 1
            ORDER BY number DESC LIMIT ?"""
        rows = self._execute_query(backend, sql, min(turn_limit or _NO_LIMIT, _NO_LIMIT))
        log, ordinals = self.thread_id, count()
        messages = [
            Message(**data, position=LogPosition(log, number, offset, next(ordinals)))
            for number, record in reversed(rows)
            for offset, data in enumerate(decode_record(record))
        ]
        return list(drop_oldest_images(reversed(messages)))[::-1]

    def load_turns(self, backend: Backend, limit: int = _NO_LIMIT) -> list[StoredTurn]:
        return [
            _decode_turn(row) for row in self._execute_query(backend, f"{_SELECT_TURNS} ORDER BY number LIMIT ?", limit)
        ]

    def attach_model_calls(self, backend: Backend, turns: Sequence[StoredTurn]) -> None:
        """Load the `model_calls` of the steps of `turns`, which are in order."""
        if not turns:
            return
        reader, all_details = ModelCallReader(backend, self.key), load_details(backend, self.key, turns[0].number)
        for turn in turns:
            if details := all_details[turn.number]:
                reader.attach_calls(turn.result.steps, details)

    def prepare_append(
        self,
        question: str,
        result: Result,
        messages: list[Message],
        state: dict[str, Any],
        created: float | None = None,
        chat: str | None = None,
        alias: str | None = None,
        credentials: SecretSource | None = None,
    ) -> Callable[[Backend], None]:
        """Return the work that appends a turn. The turn is encoded now, so later mutations do not affect it."""
        turn = EncodedTurn.build(question, result, messages, state, credentials, created)
        return partial(self.append_turn, turn=turn, chat=chat, alias=alias)

    def append_turn(
        self, backend: Backend, turn: EncodedTurn, chat: str | None = None, alias: str | None = None
    ) -> None:
        """Append `turn`. Only `acquire_writer` closes a pause, so a sub-flow's turn leaves an open pause open."""
        upsert = """INSERT INTO canvas_sessions (flow, session, turns, updated, paused, state)
            VALUES (?, ?, 1, ?, ?, ?) ON CONFLICT (flow, session) DO UPDATE
            SET turns = canvas_sessions.turns + 1, updated = excluded.updated,
            paused = canvas_sessions.paused | excluded.paused, state = excluded.state RETURNING turns"""
        [(number,)] = self._execute_query(backend, upsert, turn.created, int(turn.is_paused), turn.state.encode())
        insert = "INSERT INTO canvas_turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?)"
        content = int(turn.has_messages), turn.messages.encode(), turn.trace.encode()
        identifiers = turn.id, None if chat == self.name else chat, alias
        details = int(turn.is_failed), turn.details.encode() or None
        self._execute_query(backend, insert, number, turn.created, *content, *identifiers, *details)
        store_shared_values(backend, self.key, turn.shared_values)

    def drop_run(self, backend: Backend) -> None:
        """Delete the unfinished run, and close its pauses."""
        delete_run(backend, self.thread_id)
        self._execute_query(backend, "UPDATE canvas_sessions SET paused = 0, unfinished = 0 WHERE {session_filter}")

    def delete(self, backend: Backend) -> bool:
        """Delete the session and the turns that its runs added to sub-flows. Return whether it existed."""
        subflow_turns = find_unlinked_turns(backend, self.flow, self.name, partial(_get_start_time, backend))
        with suppress(StorageError):  # A session with damaged state must remain deletable.
            subflow_turns += SubflowLink.from_state(self.load_state(backend)).find_turns(backend)
        delete_thread(backend, self.thread_id)
        self._execute_query(backend, "DELETE FROM canvas_turns WHERE {session_filter}")
        self._execute_query(backend, "DELETE FROM canvas_shared_values WHERE {session_filter}")
        existed = bool(
            self._execute_query(backend, "DELETE FROM canvas_sessions WHERE {session_filter} RETURNING turns")
        )
        for key in subflow_turns:
            backend.execute("DELETE FROM canvas_turns WHERE flow = ? AND session = ? AND number = ?", key)
        for session in {Session(key.flow, key.session) for key in subflow_turns}:
            if not session._execute_query(backend, "SELECT number FROM canvas_turns WHERE {session_filter} LIMIT 1"):
                session.delete(backend)
            else:
                prune_shared_values(backend, session.key)
        return existed


def drop_oldest_images(newest_first: Iterable[Message]) -> Iterator[Message]:
    """Yield the messages, with images only until they reach `_MAX_HISTORY_IMAGES` or `_MAX_HISTORY_IMAGE_LENGTH`."""
    image_count = total_length = 0
    for message in newest_first:
        if message.images:
            image_count += len(message.images)
            total_length += sum(map(len, message.images))
        is_over_limit = image_count > _MAX_HISTORY_IMAGES or total_length > _MAX_HISTORY_IMAGE_LENGTH
        yield (
            replace(message, content=message.content or "[image]", images=())
            if is_over_limit and message.images
            else message
        )


def _get_start_time(backend: Backend, key: TurnKey) -> float:
    """Return the time at which the turn's first step started, or 0 if the turn is damaged."""
    with suppress(StorageError):
        if turn := Session(key.flow, key.session).get_turn(backend, key.number):
            return min((step.started for step in turn.result.steps), default=turn.created)
    return 0


def encode_flow_key(flow: str, owner: str) -> str:
    """Return the key that the sessions of `owner` with `flow` are stored under."""
    escaped = flow.replace("%", "%25").replace("@", "%40")  # The first @ is then always the separator.
    return f"{escaped}@{owner}" if owner else escaped


def decode_flow_key(key: str) -> tuple[str, str]:
    """Return the flow and the owner that `encode_flow_key` combined into `key`."""
    escaped, _, owner = key.partition("@")
    return escaped.replace("%40", "@").replace("%25", "%"), owner


def list_flow_keys(backend: Backend) -> list[str]:
    """Return the keys of the flows that have sessions."""
    return [flow_key for (flow_key,) in backend.execute("SELECT DISTINCT flow FROM canvas_sessions")]
