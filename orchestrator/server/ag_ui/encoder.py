"""Encodes a run as AG-UI events. The answer is the only text message, and each agent's own text is its reasoning."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from uuid import uuid4

from ag_ui import core as ag_ui

from orchestrator.apis.pause_answers import build_answer_schema
from orchestrator.core.types import events
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.pause import Pending
from orchestrator.core.types.result import Result, Step
from orchestrator.engine.flow import Flow
from orchestrator.server.ag_ui.tool_calls import ToolCallTracker
from orchestrator.server.errors import ApiError
from orchestrator.server.streams.base import AnswerEncoder, is_reasoning_visible

type _Events = Iterator[ag_ui.BaseEvent]


def _encode_frames(ag_ui_events: Iterable[ag_ui.BaseEvent]) -> bytes:
    # The package's encoder fails on lone surrogates, and on state that is not JSON data.
    return b"".join(b"data: %b\n\n" % encode_json(event.model_dump(by_alias=True)) for event in ag_ui_events)


@dataclass
class _AgentOutput:
    """The open subagent and reasoning message of one node. Concurrent nodes have one each."""

    name: str
    subagent_id: str | None = None
    message_id: str | None = None
    message_source: type | None = None
    """The type of the events that the open message consists of."""
    has_text: bool = False

    def start_subagent(self) -> _Events:
        if self.subagent_id is None:
            self.subagent_id = str(uuid4())
            yield ag_ui.SubagentStartedEvent(subagent_run_id=self.subagent_id, name=self.name)

    def append_reasoning(self, text: str, source: type) -> _Events:
        if source is not self.message_source:
            yield from self.end_reasoning()
        if self.message_id is None:
            self.message_id, self.message_source = str(uuid4()), source
            yield ag_ui.ReasoningStartEvent(message_id=self.message_id, subagent_run_id=self.subagent_id)
            yield ag_ui.ReasoningMessageStartEvent(
                message_id=self.message_id, subagent_run_id=self.subagent_id, metadata={"agent": self.name}
            )
        yield ag_ui.ReasoningMessageContentEvent(
            message_id=self.message_id, delta=text, subagent_run_id=self.subagent_id
        )

    def end_reasoning(self) -> _Events:
        if self.message_id:
            yield ag_ui.ReasoningMessageEndEvent(message_id=self.message_id, subagent_run_id=self.subagent_id)
            yield ag_ui.ReasoningEndEvent(message_id=self.message_id, subagent_run_id=self.subagent_id)
            self.message_id = None

    def finish_subagent(self, step: Step | None) -> _Events:
        """Close the subagent with the outcome of `step`, which is None if the run ended before the step did."""
        yield from self.end_reasoning()
        if self.subagent_id is None:
            return
        if step is None or step.status == "failed":
            message = step.error if step else None
            yield ag_ui.SubagentErrorEvent(subagent_run_id=self.subagent_id, message=message or "The step was stopped.")
        else:
            outcome = ag_ui.SubagentFinishedSuspendedOutcome() if step.status == "paused" else None
            yield ag_ui.SubagentFinishedEvent(subagent_run_id=self.subagent_id, outcome=outcome)


class AgUiEncoder(AnswerEncoder):
    def __init__(self, flow: Flow, run_input: ag_ui.RunAgentInput) -> None:
        super().__init__()
        self._flow, self._thread_id, self._run_id = flow, run_input.thread_id, run_input.run_id
        self._client_state = run_input.state if isinstance(run_input.state, dict) else None
        self._has_subagents = run_input.protocol_version is not None
        """A client from before version 1.0 declares no version, and rejects the subagent events."""
        self._tool_calls = ToolCallTracker(run_input.messages)
        self._outputs: dict[str, _AgentOutput] = {}
        self._step_counts = Counter[str]()
        """The number of active steps by name. The protocol allows only one, so concurrent namesakes share it."""
        self._answer_id: str | None = None

    def encode_start(self) -> bytes:
        started = ag_ui.RunStartedEvent(
            thread_id=self._thread_id, run_id=self._run_id, protocol_version=ag_ui.PROTOCOL_VERSION
        )
        return _encode_frames([started])

    def encode_event(self, event: events.Event) -> bytes:
        return _encode_frames(self._translate_event(event))

    def encode_result(self, result: Result) -> bytes:
        return _encode_frames(self._translate_result(result))

    def encode_error(self, error: ApiError) -> bytes:
        last_event: ag_ui.BaseEvent = ag_ui.RunErrorEvent(message=str(error), code=error.code)
        if error.code == "aborted":
            outcome = ag_ui.RunFinishedCancelledOutcome()
            last_event = ag_ui.RunFinishedEvent(thread_id=self._thread_id, run_id=self._run_id, outcome=outcome)
        return _encode_frames([*self._close_all(), last_event])

    def _translate_event(self, event: events.Event) -> _Events:
        match event:
            case events.Token() | events.Thought() | events.Routed():
                yield from self._translate_text(event)
            case events.StepStarted():
                self._step_counts[event.agent] += 1
                if self._step_counts[event.agent] == 1:
                    yield ag_ui.StepStartedEvent(step_name=event.agent)
            case events.StepEnded():
                yield from self._finish_step(event)
            case events.ToolCalled():
                output = self._get_output(event)
                yield from self._start_subagent(output)
                yield from output.end_reasoning()
                yield from self._tool_calls.start_call(event, output.subagent_id)
            case events.ToolReturned():
                yield from self._tool_calls.finish_call(event)
            case events.StateChanged():
                yield self._translate_state_update(event)
            case events.SourcesRetrieved():
                yield ag_ui.CustomEvent(name="sources", value=event.sources)
            case events.Custom():
                yield ag_ui.CustomEvent(name="custom", value=event.data)

    def _translate_text(self, event: events.Token | events.Thought | events.Routed) -> _Events:
        output = self._get_output(event)
        if isinstance(event, events.Routed):
            instructions = event.instructions and f"{event.next}: {event.instructions}"
            text = "\n\n".join(filter(None, ["" if output.has_text else event.reason, instructions]))
            yield from output.end_reasoning()
        elif isinstance(event, events.Token) or is_reasoning_visible(self._flow, event.node):
            text = event.text
        else:
            return
        if not text:
            return
        output.has_text |= not isinstance(event, events.Thought)
        if isinstance(event, events.Token) and event.part == "answer":
            yield from output.end_reasoning()
            yield from self._append_answer(text)
        else:
            yield from self._start_subagent(output)
            yield from output.append_reasoning(text, type(event))

    def _translate_state_update(self, event: events.StateChanged) -> ag_ui.BaseEvent:
        if self._client_state is None:  # The client has no object that a patch could apply to.
            self._client_state = {}
            return ag_ui.StateSnapshotEvent(snapshot=event.update)
        paths = ("/" + str(key).replace("~", "~0").replace("/", "~1") for key in event.update)
        entries = zip(paths, event.update.values(), strict=True)
        operations = [{"op": "add", "path": path, "value": value} for path, value in entries]
        return ag_ui.StateDeltaEvent.model_validate({"delta": operations})

    def _get_output(self, event: events.Event) -> _AgentOutput:
        if (output := self._outputs.get(event.node)) is None:
            output = self._outputs[event.node] = _AgentOutput(event.agent)
        return output

    def _start_subagent(self, output: _AgentOutput) -> Iterable[ag_ui.BaseEvent]:
        return output.start_subagent() if self._has_subagents else ()

    def _finish_step(self, event: events.StepEnded) -> _Events:
        step, output = event.step, self._outputs.pop(event.node, None) or _AgentOutput(event.agent)
        if step.text and step.listed and step.status == "finished" and not output.has_text:
            yield from self._start_subagent(output)
            yield from output.append_reasoning(step.text, events.StepEnded)
        yield from output.finish_subagent(step)
        if self._step_counts[event.agent]:
            self._step_counts[event.agent] -= 1
            if not self._step_counts[event.agent]:
                yield ag_ui.StepFinishedEvent(step_name=event.agent)

    def _append_answer(self, text: str) -> _Events:
        if self._answer_id is None:
            self._answer_id = str(uuid4())
            yield ag_ui.TextMessageStartEvent(message_id=self._answer_id, role="assistant")
        self.sent_answer.append_token(text)
        yield ag_ui.TextMessageContentEvent(message_id=self._answer_id, delta=text)

    def _close_all(self) -> _Events:
        """Close every open subagent, step and message, which the protocol requires before a run finishes."""
        for output in self._outputs.values():
            yield from output.finish_subagent(None)
        for name in +self._step_counts:
            yield ag_ui.StepFinishedEvent(step_name=name)
        if self._answer_id:
            yield ag_ui.TextMessageEndEvent(message_id=self._answer_id)

    def _translate_result(self, result: Result) -> _Events:
        interrupts = []
        for pending in result.pauses:
            call_ids, call_events = self._tool_calls.propose_calls(pending)
            interrupts.append(_create_interrupt(pending, call_ids))
            yield from call_events
        yield from self._tool_calls.close_skipped_calls()
        if unsent_text := self.sent_answer.get_unsent_text(result.text):
            yield from self._append_answer(unsent_text)
        yield from self._close_all()
        yield ag_ui.StateSnapshotEvent(snapshot=(self._client_state or {}) | result.state)
        yield from (ag_ui.CustomEvent(name="notice", value=notice) for notice in result.notices)
        usages = [
            ag_ui.TokenUsage(
                model=model,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                total_tokens=usage.total_tokens,
                cached_input_tokens=usage.cached_input_tokens,
            )
            for model, usage in result.usage.by_model.items()
        ]
        yield ag_ui.RunFinishedEvent(
            thread_id=self._thread_id,
            run_id=self._run_id,
            result=None if interrupts else result.text if result.json is None else result.json,
            outcome=ag_ui.RunFinishedInterruptOutcome(interrupts=interrupts)
            if interrupts
            else ag_ui.RunFinishedSuccessOutcome(),
            usage=usages or None,
        )


def _create_interrupt(pending: Pending, call_ids: list[str]) -> ag_ui.Interrupt:
    return ag_ui.Interrupt(
        id=pending.id,
        reason="tool_call" if call_ids else "confirmation" if pending.kind == "approval" else "input_required",
        message=pending.prompt,
        tool_call_id=call_ids[0] if call_ids else None,
        response_schema=build_answer_schema(pending),
        metadata={"kind": pending.kind, "agent": pending.agent, "options": pending.options, "toolCallIds": call_ids},
    )
