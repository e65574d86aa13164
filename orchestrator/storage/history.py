"""A session's history: the messages of its turns, with the edits that were made through the flow's graph.

The turn log is append-only. A state update or a fork that changes the conversation is stored as an edit between turns.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from orchestrator.core.config.credentials import SecretSource
from orchestrator.core.types.graph_messages import from_graph_message, is_same_message, to_graph_message
from orchestrator.core.types.messages import LogPosition, Message, split_turns
from orchestrator.storage.backend import Backend
from orchestrator.storage.codec import decode_record, encode_redacted, encode_transcript
from orchestrator.storage.sessions import Session, drop_oldest_images
from orchestrator.storage.subflow_turns import LINK_KEY

_TURN_FILTER = "FROM canvas_turns WHERE flow = ? AND session = ? AND remembered = 1"


class HistoryVersion(NamedTuple):
    """The numbers of the last turn and the last edit that a history includes."""

    turn: int
    edit: int


class LoggedTurn(NamedTuple):
    number: int
    created: float
    messages: list[Message]


class _Edit(NamedTuple):
    """It names messages by id, so that it remains valid when a turn is deleted."""

    number: int
    turn: int
    """The number of the turn that it follows."""
    removed_ids: list[str]
    insertions: dict[str, list[Message]]
    """By the id of the preceding message, which is empty at the start."""

    def apply_to(self, messages: list[Message]) -> list[Message]:
        removed_ids, insertions = set(self.removed_ids), dict(self.insertions)
        edited = list(insertions.pop("", ()))
        for message in messages:
            if message.id not in removed_ids:
                edited += message, *insertions.pop(message.id, ())
        return edited + [message for orphans in insertions.values() for message in orphans]


@dataclass
class MessageLog:
    """All turns and edits of a session. Each message has an id that is stable across loads."""

    session: Session
    turns: list[LoggedTurn]
    edits: list[_Edit]
    _graph_messages: dict[int, BaseMessage] = field(default_factory=dict)

    @classmethod
    def from_backend(cls, backend: Backend, session: Session) -> MessageLog:
        turns, edits, log, ordinals = [], [], session.thread_id, count()
        sql = f"SELECT number, created, messages {_TURN_FILTER} ORDER BY number"
        for number, created, record in backend.execute(sql, session.key):
            defaults = (
                {
                    "id": f"{int(created * 1e6):x}-{number}-{offset}",
                    "position": LogPosition(log, number, offset, ordinal),
                }
                for offset, ordinal in enumerate(ordinals)
            )
            messages = [Message(**next(defaults) | data) for data in decode_record(record)]
            turns.append(LoggedTurn(number, created, messages))
        sql = "SELECT number, turn, data FROM canvas_history_edits WHERE thread_id = ? ORDER BY number"
        for number, turn, record in backend.execute(sql, [session.thread_id]):
            removed_ids, inserted = decode_record(record)
            insertions = {anchor: [Message(**data) for data in items] for anchor, items in inserted.items()}
            edits.append(_Edit(number, turn, removed_ids, insertions))
        return cls(session, turns, edits)

    @property
    def version(self) -> HistoryVersion:
        return HistoryVersion(self.turns[-1].number if self.turns else 0, len(self.edits))

    def get_turn_version(self, number: int) -> HistoryVersion:
        """Return the version that the turn `number` created."""
        return HistoryVersion(number, sum(edit.turn < number for edit in self.edits))

    def get_messages(self, version: HistoryVersion) -> list[Message]:
        messages, index = list[Message](), 0
        for edit in (*self.edits[: version.edit], None):
            while index < len(self.turns) and self.turns[index].number <= (edit.turn if edit else version.turn):
                messages += self.turns[index].messages
                index += 1
            if edit:
                messages = edit.apply_to(messages)
        return messages

    def convert_message(self, message: Message) -> BaseMessage:
        """Return the graph's form of one of the log's messages, which is the same object for each call."""
        if id(message) not in self._graph_messages:
            self._graph_messages[id(message)] = to_graph_message(message)
        return self._graph_messages[id(message)]

    def is_logged_as(self, graph_message: BaseMessage, message: Message) -> bool:
        return self._graph_messages.get(id(message)) is graph_message or is_same_message(graph_message, message)

    def store_edit(self, backend: Backend, messages: Sequence[BaseMessage], credentials: SecretSource) -> bool:
        """Store the edit that makes `messages` the history. Return whether one was needed, which outdates the log."""
        history = self.get_messages(self.version)
        indexes = {message.id: index for index, message in enumerate(history)}
        retained_ids, insertions, last_index = set[str](), defaultdict[str, list[Any]](list), -1
        for message in messages:
            index = indexes.get(message.id or "", -1)
            if index > last_index and self.is_logged_as(message, history[index]):
                retained_ids.add(history[last_index := index].id)
            else:
                anchor = history[last_index].id if retained_ids else ""
                insertions[anchor].append(replace(from_graph_message(message), images=()).to_dict())
        removed_ids = [message.id for message in history if message.id not in retained_ids]
        if removed_ids or insertions:
            record = encode_transcript([removed_ids, insertions], credentials)
            row = self.session.thread_id, len(self.edits) + 1, _insert_session(backend, self.session), record
            backend.execute("INSERT INTO canvas_history_edits VALUES (?, ?, ?, ?)", row)
        return bool(removed_ids or insertions)


def load_history(backend: Backend, session: Session, turn_limit: int | None) -> list[Message]:
    """Return the messages of the latest `turn_limit` turns, or of all turns if it is None, with all edits applied."""
    if turn_limit == 0:
        return []
    sql = "SELECT turn FROM canvas_history_edits WHERE thread_id = ? ORDER BY number DESC LIMIT 1"
    for (edited_turn,) in backend.execute(sql, [session.thread_id]):
        sql = f"SELECT count(*) {_TURN_FILTER} AND number > ?"
        if turn_limit is None or backend.execute(sql, (*session.key, edited_turn))[0][0] < turn_limit:
            log = MessageLog.from_backend(backend, session)
            turns = split_turns(log.get_messages(log.version))[-(turn_limit or 0) :]
            messages = [message for turn in turns for message in turn]
            return list(drop_oldest_images(reversed(messages)))[::-1]
    return session.load_messages(backend, turn_limit)


def copy_edits(backend: Backend, source: Session, target: Session, last_number: int) -> None:
    """Copy the edits of `source` that precede the turn after `last_number`."""
    sql = "INSERT INTO canvas_history_edits SELECT ?, number, turn, data FROM canvas_history_edits"
    backend.execute(f"{sql} WHERE thread_id = ? AND turn <= ?", (target.thread_id, source.thread_id, last_number))


def store_session_state(backend: Backend, session: Session, state: dict[str, Any], credentials: SecretSource) -> None:
    """Replace the state of `session`, except for its link to the turns of sub-flows."""
    stored = session.load_record(backend, credentials).state
    if LINK_KEY in stored:
        state = state | {LINK_KEY: stored[LINK_KEY]}
    if state != stored:
        _insert_session(backend, session)
        sql = "UPDATE canvas_sessions SET state = ? WHERE flow = ? AND session = ?"
        backend.execute(sql, (encode_redacted(state, credentials), *session.key))


def _insert_session(backend: Backend, session: Session) -> int:
    """Create `session` if necessary, mark it as updated, and return the number of its last turn."""
    sql = """INSERT INTO canvas_sessions (flow, session, turns, updated, paused, state) VALUES (?, ?, 0, ?, 0, ?)
        ON CONFLICT (flow, session) DO UPDATE SET updated = excluded.updated RETURNING turns"""
    return int(backend.execute(sql, (*session.key, time.time(), b"{}"))[0][0])
