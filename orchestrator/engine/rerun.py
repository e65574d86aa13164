"""Repetition of a stored turn from one of its steps, in a new session."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol
from uuid import uuid4

from orchestrator.compilers.model.edits import Edits
from orchestrator.core.config.passwords import PasswordRedactor
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.node_spec import FlowKind
from orchestrator.core.types.request import Request
from orchestrator.engine.flow_info import FlowInfo
from orchestrator.engine.replay_entries import rename_run, select_earlier_entries
from orchestrator.engine.sessions import Sessions, create_unknown_session_error
from orchestrator.storage.backend import Backend
from orchestrator.storage.forks import fork_session
from orchestrator.storage.sessions import Session
from orchestrator.storage.turn_details import load_details


class _Flow(Protocol):
    """The members of `Flow` that a rerun uses."""

    @property
    def kind(self) -> FlowKind: ...

    @property
    def info(self) -> FlowInfo: ...

    @property
    def sessions(self) -> Sessions: ...

    @property
    def environment(self) -> Environment: ...


class _Rerun(NamedTuple):
    request: dict[str, Any]
    journal: dict[str, Any]


async def prepare_rerun(
    flow: _Flow,
    session: str,
    step_id: str,
    *,
    to: str | None = None,
    question: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    edits: Edits | None = None,
    owner: str = "",
) -> Request:
    """Create the session `to` with the turns before that of `step_id`, and return the request that repeats that turn.

    If the flow rejects the request with a `FlowError`, the caller must delete the new session.

    Args:
        flow: The flow that has the session.
        session: The id of the session that has the turn.
        step_id: The id of the first step to execute again.
        to: The id of the new session, or None to generate one.
        question: The question that replaces the stored one. Every step may depend on it, so none is replayed.
        overrides: The overrides to add to those of the stored request.
        edits: The edits that replace those of the stored request, or None to keep those.
        owner: The owner of both sessions.
    """
    overrides, added_edits = overrides or {}, {}
    if flow.kind == "workflow":  # A FastGPT request takes no overrides.
        overrides, added_edits = {}, flow.info.convert_overrides_to_edits(overrides)
    await flow.info.validate_edits(_merge_nested(edits or {}, added_edits))
    sessions = flow.sessions.select_owner(owner)
    source, target = sessions.resolve_session(session), sessions.resolve_new_session(to)
    database, turn_id, passwords = sessions.get_database(), str(uuid4()), PasswordRedactor(flow.environment.credentials)
    async with database.locks.lock_session(target.thread_id):
        rerun = await database.write(partial(_fork_before_step, source, target, step_id, turn_id, passwords))
    fields = {
        "session": target.name,
        "owner": owner,
        "chat_id": None,
        "alias": None,
        "turn_id": turn_id,
        "question": rerun.request.get("question", "") if question is None else question,
        # Decryption has registered the passwords. The run must register them too, before it stores them.
        "replay": {"journal": rerun.journal if question is None else {}, "passwords": list(passwords.registered)},
        "overrides": _merge_nested(rerun.request.get("overrides", {}), overrides),
        "edits": _merge_nested(rerun.request.get("edits", {}) if edits is None else edits, added_edits),
    }
    return Request.model_validate(rerun.request | fields | {"single_step": False, "live_answer": False, "depth": 0})


def _fork_before_step(
    source: Session, target: Session, step_id: str, run_id: str, passwords: PasswordRedactor, backend: Backend
) -> _Rerun:
    if not source.is_stored(backend):
        raise create_unknown_session_error(source.name)
    turns = source.load_turns(backend)
    turn, step = next(
        ((turn, step) for turn in turns for step in turn.result.steps if step.id == step_id), (None, None)
    )
    if turn is None or step is None:
        fix = "Pass the `id` of a step of one of its turns."
        raise FlowError(f'The session "{source.name}" has no step "{step_id}".', fix, code="no-step")
    # A run that paused or failed spans several turns.
    run_turns = [other for other in turns if other.result.run == turn.result.run and other.number <= turn.number]
    all_details = load_details(backend, source.key, run_turns[0].number, passwords)
    run_details = [details for other in run_turns if (details := all_details[other.number])]
    if len(run_details) < len(run_turns) or not run_details[0].request or step_id not in run_details[-1].step_keys:
        cause = f'The step "{step_id}" of the session "{source.name}" has no complete trace to replay.'
        fix = "Its run was imported, partly deleted or stored by version 0.1. Fork the session and ask again."
        raise FlowError(cause, fix, code="no-trace")
    entries = select_earlier_entries(
        {key: value for details in run_details for key, value in details.journal.items()},
        {other.id: other for run_turn in run_turns for other in run_turn.result.steps},
        step,
        run_details[-1].step_keys[step_id],
        turn.result.run,
    )
    fork_session(backend, source, target, run_turns[0].number - 1)
    return _Rerun(run_details[0].request, rename_run(entries, turn.result.run, run_id))


def _merge_nested(base: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `update`. Two dictionaries under the same key are merged."""
    return dict(base) | {
        key: base[key] | value if isinstance(base.get(key), dict) and isinstance(value, dict) else value
        for key, value in update.items()
    }
