"""Execution of a sub-flow as a part of its caller's run.

The sub-flow's journal is nested in the journal of the outermost run, and its finished turn waits there until that run
commits. So it pauses, resumes, succeeds and is abandoned together with its caller.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import NAMESPACE_OID, uuid4, uuid5

from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.core.config.passwords import PasswordRedactor
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.journal import ANSWER_PREFIX, Journal, deserialize_as
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.messages import Message
from orchestrator.core.types.pause import RunPaused
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine.postprocessing import finalize_answer
from orchestrator.engine.run_records import adopt_subflow_trace, encode_turn, restore_subflow_trace
from orchestrator.storage.backend import Backend
from orchestrator.storage.checkpointer import RunCheckpointer
from orchestrator.storage.codec import decode_record
from orchestrator.storage.database import Database
from orchestrator.storage.history import load_history
from orchestrator.storage.nested_journal import NestedJournal
from orchestrator.storage.sessions import EncodedTurn, Session
from orchestrator.storage.subflow_turns import LINK_KEY, SubflowLink

_TURN_PREFIX, _PAUSE_IDS_KEY, _ADOPTED_KEY = "subflow_turn:", "pause_ids", "adopted"


@dataclass(frozen=True)
class _UncommittedTurn:
    session: Session
    turn: EncodedTurn
    is_stored: bool
    """False in a session with a generated name, whose turns only later calls of the same run read."""
    is_adopted: bool
    """Whether the run was taken over from the session's checkpoint thread, which the commit must then drop."""


class SubflowScope:
    """The state shared by the sub-flows of one outermost run. Without a `database`, they use no stored session."""

    def __init__(self, journal: Journal, database: Callable[[], Database] | None) -> None:
        self.journal, self.database = journal, database
        self.locks = defaultdict[Session, asyncio.Lock](asyncio.Lock)
        """Calls in one session are serialized, so that each sees the messages and state of the previous one."""

    @cached_property
    def turns(self) -> defaultdict[Session, list[_UncommittedTurn]]:
        """The finished turns of sub-flows, oldest first."""
        turns = defaultdict[Session, list[_UncommittedTurn]](list)
        for key, data in self.journal.entries.items():
            if key.startswith(_TURN_PREFIX):
                uncommitted = deserialize_as(_UncommittedTurn, data)
                turns[uncommitted.session].append(uncommitted)
        return turns

    def add_turn(self, run_id: str, uncommitted: _UncommittedTurn) -> None:
        self.turns[uncommitted.session].append(uncommitted)
        self.journal.set_entry(_TURN_PREFIX + run_id, uncommitted)

    def add_link_to_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Return the caller's session `state` with a link to the finished turns."""
        names = {session.name for session, turns in self.turns.items() if any(turn.is_stored for turn in turns)}
        if not names:
            return state
        link = SubflowLink.from_state(state)
        return state | {LINK_KEY: [link.id_prefix, sorted(names.union(link.session_names))]}

    def commit_turns(self, backend: Backend, state: dict[str, Any]) -> None:
        """Append the finished turns to their sessions. `state` is the result of `add_link_to_state`."""
        for session, turns in self.turns.items():
            for uncommitted in filter(attrgetter("is_stored"), turns):
                turn_id = SubflowLink.from_state(state).id_prefix + uncommitted.turn.id
                if uncommitted.is_adopted:
                    session.drop_run(backend)
                session.append_turn(backend, replace(uncommitted.turn, id=turn_id))


class _Caller(NamedTuple):
    run: Run
    scope: SubflowScope
    sessions: tuple[Session, ...]
    """The sessions of `run` and of the runs that wait for it."""
    is_stored: bool
    """Whether `run` has a session that is stored, and not only a generated name."""


_current_caller: ContextVar[_Caller | None] = ContextVar("caller", default=None)


@contextmanager
def register_caller(run: Run, scope: SubflowScope, *sessions: Session, is_stored: bool) -> Iterator[None]:
    """Make `scope` that of the sub-flows which `run` calls within the block."""
    token = _current_caller.set(_Caller(run, scope, sessions, is_stored))
    try:
        yield
    finally:
        _current_caller.reset(token)


class SubflowCall:
    """One call of `compiled_flow` by the operation `ctx`. If the caller is resumed, the call continues."""

    def __init__(self, compiled_flow: CompiledFlow, request: Request, ctx: Context) -> None:
        caller = _current_caller.get()
        if caller is None or caller.run is not ctx.run:  # The run belongs to `flow.graph`, which stores no session.
            caller = _Caller(ctx.run, SubflowScope(ctx.run.journal, None), (), is_stored=False)
        self._compiled_flow, self._request, self._ctx, self._caller = compiled_flow, request, ctx, caller
        name = request.session or compiled_flow.get_default_session(request)
        self._session = Session.from_flow(compiled_flow.env.flow_id, name or str(uuid4()), request.owner)
        # A flow that calls itself would wait for the lock of its own session.
        self._has_memory = name is not None and self._session not in caller.sessions
        self._is_stored = self._has_memory and (caller.is_stored or name != ctx.run.result.session)
        self._run_id = f"{ctx.run.id}:{ctx.key}"
        self._passwords = PasswordRedactor(compiled_flow.env.credentials)
        self._passwords.copy_passwords(ctx.run.passwords)
        self._journal = NestedJournal(caller.scope.journal, self._run_id, self._passwords)
        self._result = Result(session=self._session.name, id=str(uuid4()))
        self._link: dict[str, Any] = {}
        """The session's own link to sub-flows' turns, which it has if it was also called directly."""

    async def execute_call(self) -> Result:
        """Return the sub-flow's result. If the sub-flow pauses, pause the caller with the same questions."""
        caller_run = self._ctx.run
        self._ctx.accept_replies()  # The nested journal is valid only for the model reply that made this call.
        try:
            async with AsyncExitStack() as stack:
                if self._has_memory:
                    await stack.enter_async_context(self._caller.scope.locks[self._session])
                run = await self._create_run()
                stack.callback(adopt_subflow_trace, self._ctx, run)
                await self._execute_run(run)
        except RunPaused:
            self._journal.set_entry(_PAUSE_IDS_KEY, [pending.id for pending in self._result.pauses])
            node, agent = self._ctx.event_source
            caller_run.result.pauses += [replace(pending, node=node, agent=agent) for pending in self._result.pauses]
            raise
        finally:
            caller_run.result.usage.add(self._result.usage)
            caller_run.passwords.copy_passwords(self._passwords)
        return self._result

    async def _create_run(self) -> Run:
        journal, caller_journal = self._journal, self._ctx.run.journal
        state, messages = await self._load_memory()
        for key in (ANSWER_PREFIX + pause_id for pause_id in journal.get_entry(_PAUSE_IDS_KEY) or ()):
            if key in caller_journal.entries:
                journal.set_entry(key, caller_journal.get_entry(key))
        journal.set_flow_version(self._compiled_flow.version)
        self._link = {LINK_KEY: state.pop(LINK_KEY)} if LINK_KEY in state else {}
        env, request, result = self._compiled_flow.env, self._request, self._result
        run = Run(env, request, result, self._run_id, journal, stored_history=messages, session_state=state)
        run.passwords, run.invocation = self._passwords, self._ctx.run.invocation
        restore_subflow_trace(run)
        return run

    async def _execute_run(self, run: Run) -> None:
        scope, sessions = self._caller.scope, (*self._caller.sessions, self._session)
        with register_caller(run, scope, *sessions, is_stored=self._is_stored):
            async with run.env.limit_run_time():
                await self._compiled_flow.run(run)
                await finalize_answer(run)
        if self._has_memory:
            turn = encode_turn(run, run.request.question, run.messages_to_persist, run.session_state | self._link)
            # An outermost run with no session gets one if it pauses, so that decision waits for its commit.
            is_stored = self._is_stored or self._session.name == sessions[0].name
            is_adopted = _ADOPTED_KEY in self._journal.entries
            scope.add_turn(self._run_id, _UncommittedTurn(self._session, turn, is_stored, is_adopted))

    async def _load_memory(self) -> tuple[dict[str, Any], list[Message]]:
        """Return the session's state and latest messages, including the turns that are not committed yet."""
        scope, session = self._caller.scope, self._session
        database, state = None, dict[str, Any]()
        if scope.database and self._is_stored:
            database, checkpointer = (
                scope.database(),
                RunCheckpointer(session, scope.database, self._passwords, eager=False),
            )
            state = (await database.read(checkpointer.load)).state
            if not self._journal.entries:
                await self._import_legacy_run(checkpointer)
        turns = [uncommitted.turn for uncommitted in scope.turns[session]]
        if turns:
            state = decode_record(turns[-1].state.encode(), self._passwords)
        turn_count = self._compiled_flow.get_history_turn_limit(self._request, state)
        turns = [turn for turn in turns if turn.has_messages]
        if turn_count is not None:
            turns = turns[max(0, len(turns) - turn_count) :]
            turn_count -= len(turns)
        messages = await database.read(lambda backend: load_history(backend, session, turn_count)) if database else []
        return state, messages + [Message(**data) for turn in turns for data in decode_record(turn.messages.encode())]

    async def _import_legacy_run(self, checkpointer: RunCheckpointer) -> None:
        """Take over this call's unfinished run if version 0.1 stored it, in the thread of the sub-flow's session."""
        call = self._ctx.run.id, self._ctx.key, self._request.question
        if (header := checkpointer.get_entry("run")) and header["id"] == str(uuid5(NAMESPACE_OID, ascii(call))):
            for key, value in (checkpointer.entries | {_ADOPTED_KEY: True}).items():
                self._journal.set_entry(key, value)
            if stored := await checkpointer.aget_tuple({}):
                await self._journal.aput(stored.config, stored.checkpoint, stored.metadata, {})
