"""Replay of a recording's turns, with recorded replies in place of external calls."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from difflib import unified_diff
from pathlib import Path
from typing import Any

from orchestrator.core.runtime.environment import CallKind, Environment
from orchestrator.core.runtime.run import Listener
from orchestrator.core.types.errors import FlowError, LimitError, OrchestratorError, RunError
from orchestrator.core.types.result import Result
from orchestrator.engine import sync
from orchestrator.engine.flow import Flow, load
from orchestrator.engine.requests import build_request
from orchestrator.recording.calls import SETUP_CALL_KINDS, convert_to_version_0_1, deserialize_reply
from orchestrator.recording.file_format import MALFORMED_FIX, RecordedCall, RecordedTurn, Recording, to_yaml
from orchestrator.recording.recorder import Recorder, build_recorded_call, summarize_turn
from orchestrator.recording.redaction import RecordingRedactor, apply_wildcards

_ORDERING_TIMEOUT_SECONDS = 2
"""The maximum wait for earlier calls, which a changed flow may never make."""
_REPLY_INTERVAL_SECONDS = 0.02
"""The time that a branch has to process its reply before the next branch receives one."""


class Changed(AssertionError):
    """Raised when a replay differs from its recording.

    Attributes:
        differences: A heading and a diff for each difference, in the order of detection.
    """

    def __init__(self, path: Path, differences: list[str]) -> None:
        super().__init__("\n\n".join([f"{path} no longer matches its flow.", *differences]))
        self.differences = differences


class _ReplayInterceptor:
    """Matches replies by node and request, and delivers them in recorded order to make races deterministic."""

    replaying = True

    def __init__(self, recording: Recording) -> None:
        self.differences: list[str] = []
        self._setup_calls = [call for turn in recording.turns for call in turn.calls if call.kind in SETUP_CALL_KINDS]
        self._redactor = RecordingRedactor()

    def begin_turn(self, turn_number: int, turn: RecordedTurn) -> None:
        self._turn_number, self._turn, self._in_order = turn_number, turn, True
        self._remaining_calls = dict(enumerate(call for call in turn.calls if call.kind not in SETUP_CALL_KINDS))
        self._delivered = [asyncio.Event() for _ in self._remaining_calls]

    async def intercept_call[T](
        self, env: Environment, kind: CallKind, request: dict[str, Any], work: Callable[[], Awaitable[T]]
    ) -> T:
        self._redactor.collect_from_environment(env)
        actual = build_recorded_call(kind, request, self._redactor)
        actual.request = self._redactor.normalize_for_comparison(actual.request)
        if kind in SETUP_CALL_KINDS:
            call = self._setup_calls[self._find_call(actual, dict(enumerate(self._setup_calls)))]
        else:
            call = self._remaining_calls.pop(index := self._find_call(actual, self._remaining_calls))
            await self._wait_for_previous_call(index)
        if call.cancelled:
            await asyncio.sleep(_ORDERING_TIMEOUT_SECONDS)
            raise RunError("The recorded call was cancelled before it received a reply.", code="not-recorded")
        if failure := call.failure:
            error = {"limit": LimitError, "invalid": FlowError}.get(failure.code, RunError)
            raise error(failure.cause, failure.fix, code=failure.code)
        try:
            value: T = deserialize_reply(kind, call.reply, request)
        except AttributeError, LookupError, TypeError, ValueError:
            raise FlowError(f"The recorded reply to the {kind} call is malformed.", MALFORMED_FIX) from None
        return value

    def _find_call(self, actual: RecordedCall, calls: dict[int, RecordedCall]) -> int:
        """Return the index in `calls` that matches `actual`.

        A changed request receives the node's next reply, so that one replay reports every difference.
        """
        candidates = {
            index: call
            for index, call in calls.items()
            if call.kind == actual.kind and (call.node == actual.node or actual.kind in SETUP_CALL_KINDS)
        }
        forms = (
            (actual.request, convert_to_version_0_1(actual.request)) if actual.kind == "model" else (actual.request,)
        )
        for index, call in candidates.items():
            if any(call.request in (form, apply_wildcards(call.request, form)) for form in forms):
                return index
        if not candidates:
            self._in_order = False
            self._compare_values(f"{_describe_call(actual)} is new", None, actual.request)
            raise RunError("The recording contains no reply for this call.", code="not-recorded")
        index = next(iter(candidates))
        self._compare_values(f"{_describe_call(actual)} changed", candidates[index].request, actual.request)
        return index

    async def _wait_for_previous_call(self, index: int) -> None:
        try:
            if index and self._in_order and not self._delivered[index - 1].is_set():
                await asyncio.wait_for(self._delivered[index - 1].wait(), _ORDERING_TIMEOUT_SECONDS)
                await asyncio.sleep(_REPLY_INTERVAL_SECONDS)
        except TimeoutError:
            self._in_order = False
        finally:
            self._delivered[index].set()

    def end_turn(self, actual: dict[str, Any], *, parallel: bool) -> None:
        turn, actual = self._turn, self._redactor.normalize_for_comparison(actual)
        if not parallel or sorted(turn.route) != sorted(actual["route"]):
            self._compare_values("the route changed", turn.route, actual["route"])
        missed = [_describe_call(call) for call in self._remaining_calls.values() if not call.cancelled]
        self._compare_values("recorded calls were not made", missed, [])
        self._compare_values("the answer changed", turn.answer, actual["answer"])
        self._compare_values("the error changed", turn.error, actual["error"])

    def _compare_values(self, description: str, recorded: Any, actual: Any) -> None:
        if recorded != (actual := apply_wildcards(recorded, actual)):
            lines = list(unified_diff(_to_lines(recorded), _to_lines(actual), lineterm="", n=2))[3:]
            diff_lines = ("  …" if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines)
            self.differences.append(
                "\n".join([f"Turn {self._turn_number}: {description} (- recorded, + now)", *diff_lines])
            )


def _describe_call(call: RecordedCall) -> str:
    return f"the {call.kind} call" + (f' of "{call.agent}" ({call.node})' if call.node else "")


def _to_lines(data: Any) -> list[str]:
    if not data:
        return []
    if isinstance(data, list):
        return data
    return data.split("\n") if isinstance(data, str) else to_yaml(data).splitlines()


async def _execute_turn(
    flow: Flow, turn: RecordedTurn, last_results: dict[str, Result], listener: Listener | None = None
) -> Result:
    request = build_request(**turn.request)
    if (reply := request.reply) and (previous := last_results.get(request.session or "")):
        # A pause id starts with the run id, which differs in every replay.
        matching_ids = (
            pause.id for pause in previous.pauses if pause.id.partition(":")[2] == reply.to.partition(":")[2]
        )
        request = request.model_copy(update={"reply": reply.model_copy(update={"to": next(matching_ids, reply.to)})})
    result = await flow.execute_request(request, listener)
    last_results[result.session] = result
    return result


def _load_flow(path: Path, recording: Recording, flow: str | os.PathLike[str] | None, options: dict[str, Any]) -> Flow:
    load_options = {"id": recording.id, "name": recording.name, **options, "db": ":memory:"}
    return load(flow or path.resolve().parent / recording.flow, **load_options)


def replay(
    path: str | os.PathLike[str],
    *,
    flow: str | os.PathLike[str] | None = None,
    listener: Listener | None = None,
    **options: Any,
) -> list[Result]:
    """Run the recorded turns offline, and compare them with the recording.

    Args:
        path: The path of the recording.
        flow: The path of a flow to use instead of the recorded one.
        listener: A function that receives each event of `Flow.stream`.
        **options: Keyword arguments for `load`. `db` is always `":memory:"`.

    Returns:
        The result of each turn, which is partial or empty for a turn that failed.

    Raises:
        Changed: If a request, the route, an answer or an error differs from the recording.
        FlowError: If the recording or the flow cannot be loaded.
    """
    __tracebackhide__ = True  # This omits the frame from pytest's traceback.
    path = Path(path)
    recording = Recording.from_file(path)
    loaded_flow = _load_flow(path, recording, flow, options)
    interceptor = _ReplayInterceptor(recording)
    loaded_flow.set_interceptor(interceptor)

    async def replay_turns() -> list[Result]:
        results, last_results = list[Result](), dict[str, Result]()
        for turn_number, turn in enumerate(recording.turns, 1):
            interceptor.begin_turn(turn_number, turn)
            try:
                results.append(await _execute_turn(loaded_flow, turn, last_results, listener))
                summary = summarize_turn(results[-1])
            except OrchestratorError as error:
                results.append(error.result or Result())
                summary = summarize_turn(error.result, error)
            interceptor.end_turn(summary, parallel=loaded_flow.info.is_parallel)
        return results

    results = sync.run_sync(replay_turns())
    if interceptor.differences:
        raise Changed(path, interceptor.differences)
    return results


def update(path: str | os.PathLike[str], *, flow: str | os.PathLike[str] | None = None, **options: Any) -> None:
    """Run the recorded turns against live services, and overwrite the recording with the outcome.

    Args:
        path: The path of the recording, which is unchanged if an error is raised.
        flow: The path of a flow to use instead of the recorded one.
        **options: Keyword arguments for `load`. `db` is always `":memory:"`.

    Raises:
        FlowError: If the recording or the flow cannot be loaded, or the recording cannot be written.
        RunError: If a turn fails that succeeded when it was recorded.
    """
    path = Path(path)
    recording = Recording.from_file(path)
    recorder = Recorder(
        _load_flow(path, recording, flow, options), path, recording.model_copy(update={"turns": []}), autosave=False
    )
    last_results: dict[str, Result] = {}
    for turn in recording.turns:
        try:
            sync.run_sync(_execute_turn(recorder, turn, last_results))
        except RunError:
            if not turn.error:
                raise
    recorder.recording.write_file(path)
