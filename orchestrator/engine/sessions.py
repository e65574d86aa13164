"""The public API for stored sessions, which the commands and the server also use."""

import builtins
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.node_spec import FlowKind
from orchestrator.core.types.pause import Pending
from orchestrator.engine import sync
from orchestrator.storage.backend import MAX_ROW_COUNT
from orchestrator.storage.forks import fork_session
from orchestrator.storage.sessions import (
    Session,
    SessionInfo,
    SessionStatus,
    StoredTurn,
    encode_flow_key,
)
from orchestrator.storage.subflow_turns import LINK_KEY
from orchestrator.storage.turn_queries import list_recent_sessions

if TYPE_CHECKING:
    from orchestrator.engine.session_deletion import DeletionTargets
    from orchestrator.storage.backend import Backend
    from orchestrator.storage.database import Database

_MAX_NAME_LENGTH = 1024


@dataclass(frozen=True, slots=True)
class SessionSummary:
    """A stored session, without its turns.

    Attributes:
        id: The session's id.
        status: `paused` if a pause is open, `unfinished` if a run is active, failed or was stopped, else `answered`.
        updated_at: The time of the last write, in UTC.
        turn_count: The number of stored turns, including paused and failed ones.
    """

    id: str
    status: SessionStatus
    updated_at: datetime
    turn_count: int


@dataclass(frozen=True, slots=True)
class StoredSession(SessionSummary):
    """A stored session.

    Attributes:
        turns: The turns, oldest first.
        state: The flow's state or variables, as the next turn will find them.
        pauses: The open requests for human input.
    """

    turns: list[StoredTurn]
    state: dict[str, Any]
    pauses: list[Pending]

    @property
    def pending(self) -> Pending | None:
        """The first open request for human input, or None if the session is not paused."""
        return self.pauses[0] if self.pauses else None


def extract_flow_state(kind: FlowKind, stored_state: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of a session's `stored_state` that belong to the flow's author, and not to the runtime."""
    if kind == "sequential":
        return {key: value for key, value in stored_state.items() if not key.startswith("$")}
    return dict(stored_state.get("variables" if kind == "workflow" else "state", {}))


def create_unknown_session_error(name: str) -> FlowError:
    fix = "List the stored sessions with `flow.sessions.list()` or `orchestrator sessions list`."
    return FlowError(f'The session "{name}" does not exist.', fix, code="no-session")


@dataclass(frozen=True)
class Sessions:
    """The stored sessions of one flow. Each method that does I/O has an async form, prefixed with `a`."""

    get_database: Callable[[], Database]
    flow_id: str
    delete_targets: Callable[[DeletionTargets], Awaitable[None]]
    extract_state: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """Returns the flow's own state from the stored state of a session."""
    owner: str = ""

    def select_owner(self, owner: str) -> Sessions:
        """Return the sessions that the server stores for the API key named `owner`."""
        return replace(self, owner=owner)

    def list(self, *, limit: int | None = None, offset: int = 0) -> builtins.list[SessionSummary]:
        """Return a summary of each session, the most recently updated first.

        Args:
            limit: The maximum number of sessions. By default all are returned.
            offset: The number of sessions to skip.
        """
        return sync.run_sync(self.alist(limit=limit, offset=offset))

    async def alist(self, *, limit: int | None = None, offset: int = 0) -> builtins.list[SessionSummary]:
        """Return a summary of each session. The arguments are those of `list`."""
        if min(limit or 0, offset) < 0:
            cause = f"`limit` and `offset` must not be negative, but they are {limit} and {offset}."
            raise FlowError(cause, "Pass 0 or more.", code="bad-request")
        flow_keys, limit = [encode_flow_key(self.flow_id, self.owner)], MAX_ROW_COUNT if limit is None else limit
        infos = await self.get_database().read(lambda backend: list_recent_sessions(backend, flow_keys, offset, limit))
        return [SessionSummary(*_summarize_session(info)) for info in infos]

    def get(self, session: str, *, model_calls: bool | int = True) -> StoredSession | None:
        """Return `session`, or None if it is unknown.

        Args:
            session: The session's id.
            model_calls: Whether to load the steps' model calls, or the number of latest turns to load them for.
        """
        return sync.run_sync(self.aget(session, model_calls=model_calls))

    async def aget(self, session: str, *, model_calls: bool | int = True) -> StoredSession | None:
        """Return `session`, or None if it is unknown. The arguments are those of `get`."""
        return await self.get_database().read(partial(self._load_session, self.resolve_session(session), model_calls))

    def fork(self, session: str, *, to: str | None = None, turn: str | None = None) -> StoredSession:
        """Copy the turns of `session`, and its state after them, to a new session. An open pause is not copied.

        Args:
            session: The id of the session to copy.
            to: The id of the new session. By default it is generated.
            turn: The id of the last turn to copy. By default all turns are copied.

        Returns:
            The new session.

        Raises:
            FlowError: If `session` or `turn` is unknown, or `to` exists.
        """
        return sync.run_sync(self.afork(session, to=to, turn=turn))

    async def afork(self, session: str, *, to: str | None = None, turn: str | None = None) -> StoredSession:
        """Copy the turns of `session` to a new session. The arguments are those of `fork`."""
        source, target = self.resolve_session(session), self.resolve_new_session(to)

        def copy_turns(backend: Backend) -> None:
            if not source.is_stored(backend):
                raise create_unknown_session_error(session)
            number = source.find_last_turn_number(backend, turn)
            if turn is not None and not number:
                fix = "Pass the `id` of one of its turns."
                raise FlowError(f'The session "{session}" has no turn "{turn}".', fix, code="no-turn")
            fork_session(backend, source, target, number)

        database = self.get_database()
        async with database.locks.lock_session(target.thread_id):
            await database.write(copy_turns)
            copy = await self.aget(target.name)
        assert copy
        return copy

    def delete(self, session: str) -> None:
        """Delete `session` with its unfinished run, its uploads and the turns that it added to sub-flows.

        Raises:
            FlowError: If `session` is unknown.
        """
        sync.run_sync(self.adelete(session))

    async def adelete(self, session: str) -> None:
        """Delete `session`, as `delete` does."""
        target = self.resolve_session(session)
        if not await self.get_database().read(target.is_stored):
            raise create_unknown_session_error(session)
        await self.delete_targets({target: None})

    def resolve_session(self, name: str) -> Session:
        if not isinstance(name, str):
            cause = f"A session id must be a string, but it is {name!r}."
            raise FlowError(cause, "Pass the session's `id`.", code="bad-request")
        return Session.from_flow(self.flow_id, name, self.owner)

    def resolve_new_session(self, name: str | None) -> Session:
        session = self.resolve_session(str(uuid4()) if name is None else name)
        if not 0 < len(session.name) <= _MAX_NAME_LENGTH:
            cause = f"`to` must have 1 to {_MAX_NAME_LENGTH} characters, but it has {len(session.name)}."
            raise FlowError(cause, "Choose another id for the new session.", code="bad-request")
        return session

    def _load_session(self, session: Session, model_calls: bool | int, backend: Backend) -> StoredSession | None:
        if (info := session.load_info(backend)) is None:
            return None
        turns = session.load_turns(backend)
        if model_calls:
            session.attach_model_calls(backend, turns if model_calls is True else turns[-model_calls:])
        state = {key: value for key, value in session.load_state(backend).items() if key != LINK_KEY}
        pauses = [pending for turn in turns for pending in turn.result.pauses]
        return StoredSession(*_summarize_session(info), turns, self.extract_state(state), pauses)


def _summarize_session(info: SessionInfo) -> tuple[str, SessionStatus, datetime, int]:
    return info.session, info.status, datetime.fromtimestamp(info.updated, UTC), info.turns
