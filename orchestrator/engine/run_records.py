"""Conversion between a run and its stored records, for outermost runs and sub-flows alike.

Each model call, and its usage, belongs to exactly one stored turn: the first that is stored after the call.
"""

from dataclasses import replace
from typing import Any

from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.history_references import compact_call, expand_call
from orchestrator.core.runtime.journal import deserialize_as
from orchestrator.core.runtime.run import Run
from orchestrator.core.runtime.trace import CALL_PREFIX, STEP_PREFIX
from orchestrator.core.types.errors import LimitError, OrchestratorError
from orchestrator.core.types.messages import Message
from orchestrator.core.types.result import Step, Usage
from orchestrator.engine.replay_entries import build_subflow_step_key, select_replayable_entries
from orchestrator.engine.run_progress import RunProgress
from orchestrator.storage.codec import decode_record, encode_transcript
from orchestrator.storage.sessions import EncodedTurn, Session
from orchestrator.storage.subflow_turns import LINK_KEY
from orchestrator.storage.turn_details import TurnDetails, compute_state_undo

STOPPED_MESSAGE = "The run was stopped before it finished."
_STORED_KEYS = "stored_keys"
"""The journal entry that lists the entries which earlier turns of the run have stored."""


def encode_turn(
    run: Run, question: str, messages: list[Message], state: dict[str, Any], error: str | None = None
) -> EncodedTurn:
    """Encode a turn for storage, with its passwords redacted."""
    result, passwords = run.result, run.passwords
    if passwords.registered:
        redact = passwords.redact_value
        question, messages, error = (
            redact(question),
            [
                replace(message, content=redact(message.content), attachment=redact(message.attachment))
                for message in messages
            ],
            redact(error),
        )
        pauses = [replace(pending, prompt=redact(pending.prompt)) for pending in result.pauses]
        result = replace(result, text=redact(result.text), json=redact(result.json), pauses=pauses)
    version = run.journal.flow_version
    turn = EncodedTurn.build(question, result, messages, state, run.env.credentials, version=version, error=error)
    log = Session.from_flow(run.env.flow_id, result.session, run.request.owner).thread_id
    details = _collect_details(run, {key: value for key, value in state.items() if key != LINK_KEY})
    record, shared_values = details.encode_with_shared_values(
        log, (turn.messages.encode(), turn.trace.encode()), [message.content for message in messages], passwords
    )
    return replace(turn, details=record, shared_values=shared_values)


def _collect_details(run: Run, state: dict[str, Any]) -> TurnDetails:
    trace, steps = run.trace, run.result.steps
    calls = {
        step.id: [compact_call(call, trace.subflow_histories.get(step.id, trace.history)) for call in step.model_calls]
        for step in steps
        if step.model_calls
    }
    is_first_turn = not trace.stored_entries
    return TurnDetails(
        calls,
        {step.id: key for step in steps if (key := trace.step_keys.get(step.id))},
        run.request.model_dump(exclude_defaults=True) if is_first_turn else {},
        select_replayable_entries(run.journal, trace.stored_entries),
        compute_state_undo(run.initial_session_state, state),
    )


def describe_failure(run: Run, error: BaseException, elapsed_seconds: float) -> str:
    """Return the error message of a turn that `error` ended after `elapsed_seconds`."""
    if isinstance(error, Exception):
        return str(error) if isinstance(error, OrchestratorError) else f"{type(error).__name__}: {error}"
    if elapsed_seconds >= (limit := run.env.limits.run_seconds):  # The timeout cancels the run.
        return str(LimitError.from_limit("run_seconds", f"The run took more than {limit:g} seconds."))
    return STOPPED_MESSAGE


def mark_trace_stored(run: Run) -> None:
    """Note in the journal that its entries so far are stored with a turn, so that no later turn counts them again."""
    run.journal.set_entry(_STORED_KEYS, list(run.journal.entries))


def restore_trace(run: Run) -> None:
    """Put the finished steps of the journal in the run's result, with the model calls that no stored turn has.

    A step that was returned before a pause goes to `Result.earlier`. A rerun's journal is filled first.
    """
    journal, trace, result = run.journal, run.trace, run.result
    if replay := run.request.replay:
        for password in replay.passwords:
            run.passwords.register_password(password)
        for key, value in replay.journal.items():
            journal.set_entry(key, value)
    trace.stored_entries = {key: journal.entries.get(key) for key in journal.get_entry(_STORED_KEYS) or ()}
    progress = journal.get_entry("progress")
    reported_keys = set(deserialize_as(RunProgress, progress).reported if progress else ())
    steps: dict[str, Step] = {}
    for key in journal.entries:
        if key.startswith(STEP_PREFIX):
            steps[key] = deserialize_as(Step, journal.get_entry(key))
        elif key.startswith(CALL_PREFIX) and key not in trace.stored_entries:
            step_key, call = journal.get_entry(key)
            trace.interrupted_calls.setdefault(step_key, []).append(expand_call(call, lambda _: trace.history.log))
    for key, step in sorted(steps.items(), key=lambda item: item[1].started + item[1].seconds):
        if key in reported_keys:
            result.earlier.append(step)
            continue
        step_key = trace.step_keys[step.id] = key.removeprefix(STEP_PREFIX)
        usage = Usage() if key in trace.stored_entries else step.usage
        result.steps.append(replace(step, usage=usage, model_calls=trace.interrupted_calls.pop(step_key, [])))
        result.usage.add(usage)
    for calls in trace.interrupted_calls.values():
        for call in calls:
            result.usage.add(call.usage)


def restore_subflow_trace(run: Run) -> None:
    """Restore the trace of a sub-flow's run. It stores only its last turn, which therefore needs the whole journal."""
    restore_trace(run)
    run.trace.stored_entries = {}


def adopt_subflow_trace(ctx: Context, subflow_run: Run) -> None:
    """Add the new steps of `subflow_run` to the trace of its caller, as children of the step of `ctx`."""
    trace, subflow_trace = ctx.run.trace, subflow_run.trace
    for step in subflow_run.result.steps:
        key = build_subflow_step_key(subflow_run.id, subflow_trace.step_keys[step.id])
        if STEP_PREFIX + key in ctx.run.journal.entries:
            continue
        # The caller does not know the sub-flow's secrets, so they are masked here.
        child = deserialize_as(
            Step, decode_record(encode_transcript(step.without_model_calls(), subflow_run.passwords))
        )
        child.parent, child.listed, child.model_calls = step.parent or ctx.step.id, False, step.model_calls
        trace.step_keys[child.id] = key
        trace.subflow_histories[child.id] = subflow_trace.subflow_histories.get(child.id, subflow_trace.history)
        for call in child.model_calls:
            trace.journal_call(child, call)
        if child.status == "finished":
            trace.journal_step(child)
        ctx.run.result.steps.append(child)
    mark_trace_stored(subflow_run)
