"""A flow that writes each of its turns to a recording."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from orchestrator.core.runtime.context import current_context
from orchestrator.core.runtime.environment import CallKind, Environment
from orchestrator.core.runtime.run import Listener
from orchestrator.core.types.errors import FlowError, OrchestratorError, RunError
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine.flow import Flow, FlowWrapper, load
from orchestrator.recording.calls import serialize_reply, serialize_request, to_json_data
from orchestrator.recording.file_format import RecordedCall, RecordedFailure, RecordedTurn, Recording
from orchestrator.recording.redaction import RecordingRedactor

_turn_calls: ContextVar[list[RecordedCall] | None] = ContextVar("calls", default=None)
"""The calls of the current turn.

The value is None inside a recorded call, because a replay never reaches nested calls such as authentication.
"""


def build_recorded_call(kind: CallKind, request: dict[str, Any], redactor: RecordingRedactor) -> RecordedCall:
    """Return the record of a call that the current step is about to make."""
    ctx = current_context.get(None)
    node, agent = ctx.event_source if ctx else ("", "")
    call = RecordedCall(kind=kind, node=node, agent=agent, request=serialize_request(kind, request))
    if kind == "http":
        redactor.collect_from_traffic([request.get("headers"), call.request])
    return call


def summarize_turn(result: Result | None, error: OrchestratorError | None = None) -> dict[str, Any]:
    """Return the `route`, `answer` and `error` fields of a `RecordedTurn`."""
    route = [
        step.agent
        + (f" → {step.next}" if step.next else "")
        + ("" if step.status == "finished" else f" ({step.status})")
        for step in (result.steps if result else ())
        if not (step.parent or step.details.get("setup"))  # A replay has no such steps, because it calls no model.
    ]
    return {"route": route, "answer": result.text if result and not error else "", "error": str(error or "")}


class Recorder(FlowWrapper):
    replaying = False

    def __init__(self, flow: Flow, path: Path, recording: Recording, *, autosave: bool = True) -> None:
        super().__init__(flow)
        if not path.parent.is_dir():
            raise FlowError(f"The recording's directory {path.parent} does not exist.", "Create it.", code="recording")
        self.recording = recording
        self._path, self._autosave, self._redactor = path, autosave, RecordingRedactor()
        self.set_interceptor(self)

    @classmethod
    def from_flow(cls, flow: Flow, source: Path, name: str | None, path: Path, *, append: bool) -> Recorder:
        if flow.environment.dry_run:
            raise FlowError("A dry run cannot be recorded.", "Disable the dry run.", code="recording")
        flow_path = Path(os.path.relpath(source.resolve(), path.resolve().parent)).as_posix()
        recording = Recording(recording=1, flow=flow_path, name=name, id=flow.id)
        if path.exists():
            existing = Recording.from_file(path)  # This raises for any other file, which is thus never overwritten.
            if append and (existing.flow, existing.name) != (flow_path, name):
                raise FlowError(
                    f"{path} is a recording of {existing.flow}.", "Record to another file.", code="recording"
                )
            recording = existing if append else recording
        return cls(flow, path, recording)

    async def intercept_call[T](
        self, env: Environment, kind: CallKind, request: dict[str, Any], work: Callable[[], Awaitable[T]]
    ) -> T:
        call, calls = build_recorded_call(kind, request, self._redactor), _turn_calls.get()
        token = _turn_calls.set(None)
        try:
            value = await work()
            call.reply = serialize_reply(kind, value)
            if kind == "http":
                self._redactor.collect_from_traffic(call.reply.get("url"))
                self._redactor.collect_from_response(call.reply.get("body"))
            return value
        except asyncio.CancelledError:
            call.cancelled = True
            raise
        except Exception as error:
            reported_error = (
                error if isinstance(error, OrchestratorError) else RunError(f"{type(error).__name__}: {error}")
            )
            call.failure = RecordedFailure.model_validate(reported_error.problems[0], from_attributes=True)
            raise
        finally:
            _turn_calls.reset(token)
            self._redactor.collect_from_environment(env)
            if calls is not None:
                calls.append(call)

    async def execute_request(self, request: Request, listener: Listener | None = None, **options: Any) -> Result:
        await self._reject_unrecorded_history(request)
        token = _turn_calls.set(calls := list[RecordedCall]())
        try:
            result = await super().execute_request(request, listener, **options)
        except OrchestratorError as error:
            if calls or isinstance(error, RunError):  # A rejected request, such as one without a key, is not a turn.
                self._record_turn(request, calls, error.result, error)
            raise
        finally:
            _turn_calls.reset(token)
        self._record_turn(request, calls, result)
        return result

    async def _reject_unrecorded_history(self, request: Request) -> None:
        from orchestrator.storage.sessions import Session  # Deferred because it imports LangGraph.

        name = request.session or self.get_default_session(request) or request.chat_id
        if not name or any(turn.request.get("session") == name for turn in self.recording.turns):
            return
        if await self.get_database().read(Session.from_flow(self.id, name, request.owner).is_stored):
            cause = f'The session "{name}" has earlier turns that {self._path} lacks, so it could not be replayed.'
            raise FlowError(cause, "Record a new session from its first turn.", code="recording")

    def _record_turn(
        self, request: Request, calls: list[RecordedCall], result: Result | None, error: OrchestratorError | None = None
    ) -> None:
        redactor = self._redactor
        request_data = to_json_data(request.model_dump(exclude_defaults=True, exclude={"turn_id"}))
        redactor.collect_from_environment(self.environment)
        redactor.collect_from_traffic([request.vars, request.overrides])
        if result and (result.pending or request.session or request.chat_id or self.get_default_session(request)):
            request_data["session"] = result.session
        for call in calls:
            call.request = redactor.normalize_for_comparison(call.request, short=call.kind == "http")
            call.reply = redactor.redact_secrets(call.reply)
            if call.failure:
                call.failure.cause = redactor.redact_secrets(call.failure.cause)
        turn = RecordedTurn(
            request=redactor.redact_secrets(request_data),
            calls=calls,
            **redactor.normalize_for_comparison(summarize_turn(result, error)),
        )
        self.recording.turns.append(turn)
        if self._autosave:
            self.recording.write_file(self._path)


def record(flow: str | os.PathLike[str], to: str | os.PathLike[str], **options: Any) -> Flow:
    """Load a flow that writes each of its turns to a new recording.

    Args:
        flow: The path of the flow's YAML file or export.
        to: The path of the recording. An existing recording is replaced when the first turn ends.
        **options: Keyword arguments for `load`. `db` defaults to `":memory:"`.

    Returns:
        A flow that saves the recording, with secrets redacted, after each turn.

    Raises:
        FlowError: If the flow cannot be loaded, `dry_run` is set, the directory of `to` does not exist, or `to` is an
            existing file that is not a recording.
    """
    if not isinstance(flow, str | os.PathLike):
        cause = f"A recording names its flow's file, but `flow` is a {type(flow).__name__}."
        raise FlowError(cause, "Save the flow, and pass its path.", code="recording")
    loaded = load(flow, **{"db": ":memory:", **options})
    return Recorder.from_flow(loaded, Path(flow), options.get("name"), Path(to), append=False)
