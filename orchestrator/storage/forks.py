"""Copying of the first turns of a session to a new session."""

import time
from typing import Any

from orchestrator.core.types.errors import FlowError
from orchestrator.storage.backend import Backend
from orchestrator.storage.codec import SecretPreserver, encode_redacted
from orchestrator.storage.history import copy_edits
from orchestrator.storage.sessions import Session
from orchestrator.storage.subflow_turns import LINK_KEY, SubflowLink
from orchestrator.storage.turn_details import apply_state_undo, load_details, prune_shared_values

_COPIED_COLUMNS = "number, created, remembered, messages, trace, id, failed, details"
"""The chat, the alias and the feedback identify the original turn, so they are not copied."""


def fork_session(backend: Backend, source: Session, target: Session, last_number: int) -> None:
    """Create `target` with the turns of `source` up to `last_number`, and with the state after that turn.

    The turns that they added to sub-flows' sessions of the same name are copied too. An unfinished run is not.
    """
    if target.is_stored(backend):
        fix = "Choose another name, or delete that session first."
        raise FlowError(f'The session "{target.name}" already exists.', fix, code="session-exists")
    secrets = SecretPreserver()
    state = _load_state_after(backend, source, last_number, secrets)
    source_link, link = SubflowLink.from_state(source.load_state(backend)), SubflowLink.from_state({})
    _copy_turns(backend, source, target, last_number)
    sql = "SELECT max(created) FROM canvas_turns WHERE flow = ? AND session = ?"
    [(end_time,)] = backend.execute(sql, target.key)
    last_numbers = {
        key.flow: key.number
        for key in source_link.find_turns(backend, until=end_time or 0)
        if key.session == source.name
    }
    for flow, number in last_numbers.items():
        subflow_source, subflow_target = Session(flow, source.name), Session(flow, target.name)
        if flow == source.flow or subflow_target.is_stored(backend):
            continue
        _copy_turns(backend, subflow_source, subflow_target, number)
        sql = "UPDATE canvas_turns SET id = ? || id WHERE flow = ? AND session = ?"
        backend.execute(sql, (link.id_prefix, *subflow_target.key))
        subflow_state = _load_state_after(backend, subflow_source, number, secrets)
        _insert_session(backend, subflow_target, number, encode_redacted(subflow_state, secrets))
        state[LINK_KEY] = [link.id_prefix, [target.name]]
    _insert_session(backend, target, last_number, encode_redacted(state, secrets))


def _load_state_after(backend: Backend, session: Session, number: int, secrets: SecretPreserver) -> dict[str, Any]:
    """Return the state after the turn `number`. It is empty if a later turn has no record of its changes."""
    state = session.load_record(backend, secrets).state
    for details in reversed(load_details(backend, session.key, number + 1, secrets).values()):
        if details is None:
            return {}
        state = apply_state_undo(state, details.state_undo)
    return {key: value for key, value in state.items() if key != LINK_KEY}


def _copy_turns(backend: Backend, source: Session, target: Session, last_number: int) -> None:
    source_filter, keys = "WHERE flow = ? AND session = ?", (target.name, *source.key)
    backend.execute(
        f"""INSERT INTO canvas_turns (flow, session, {_COPIED_COLUMNS})
        SELECT flow, ?, {_COPIED_COLUMNS} FROM canvas_turns {source_filter} AND number <= ?""",
        (*keys, last_number),
    )
    backend.execute(
        f"INSERT INTO canvas_shared_values SELECT flow, ?, digest, data FROM canvas_shared_values {source_filter}", keys
    )
    prune_shared_values(backend, target.key)
    copy_edits(backend, source, target, last_number)


def _insert_session(backend: Backend, session: Session, turn_count: int, state: bytes) -> None:
    sql = "INSERT INTO canvas_sessions (flow, session, turns, updated, paused, state) VALUES (?, ?, ?, ?, 0, ?)"
    backend.execute(sql, (*session.key, turn_count, time.time(), state))
