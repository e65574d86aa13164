"""The tool calls of an AG-UI thread. A call that awaits approval starts in one run and ends in the next."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from ag_ui import core as ag_ui

from orchestrator.core.types.events import ToolCalled, ToolReturned
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.pause import Pending

_SUFFIX_SEPARATOR = "#"


class _Signature(NamedTuple):
    model_call_id: str
    name: str
    arguments: str

    @classmethod
    def from_call(cls, model_call_id: str, name: str, arguments: Any) -> _Signature:
        return cls(model_call_id, name, encode_json(arguments).decode())


class ToolCallTracker:
    """Gives each call an id that is unique in the thread, which the ids of some models are not."""

    def __init__(self, messages: Sequence[ag_ui.Message]) -> None:
        calls = [
            call
            for message in messages
            if isinstance(message, ag_ui.AssistantMessage)
            for call in message.tool_calls or ()
        ]
        answered_ids = {message.tool_call_id for message in messages if isinstance(message, ag_ui.ToolMessage)}
        self._used_ids = {call.id for call in calls}
        self._open_calls = {
            call.id: _Signature(call.id.partition(_SUFFIX_SEPARATOR)[0], call.function.name, call.function.arguments)
            for call in calls
            if call.id not in answered_ids
        }
        """The calls that the client shows without a result, by id."""
        self._running_calls: dict[str, tuple[str, str | None]] = {}
        """The node and the subagent of each open call that is executing, by id."""

    def start_call(self, event: ToolCalled, subagent_id: str | None) -> list[ag_ui.BaseEvent]:
        signature = _Signature.from_call(event.id, event.tool, event.input)
        call_id, events = self._open_call(signature, subagent_id)
        self._running_calls[call_id] = event.node, subagent_id if events else None
        return events

    def finish_call(self, event: ToolReturned) -> Iterator[ag_ui.BaseEvent]:
        for call_id, (node, subagent_id) in self._running_calls.items():
            if (node, self._open_calls[call_id].model_call_id) == (event.node, event.id):
                del self._running_calls[call_id], self._open_calls[call_id]
                yield _create_result_event(call_id, event.use.output, subagent_id)
                return

    def propose_calls(self, pending: Pending) -> tuple[list[str], list[ag_ui.BaseEvent]]:
        """Return the ids of the calls that await the approval `pending`, and the events that show the new ones."""
        call_ids, events = [], []
        for call in pending.tool_calls:
            call_id, call_events = self._open_call(_Signature.from_call(call["id"], call["name"], call["args"]), None)
            self._running_calls[call_id] = pending.node, None
            call_ids.append(call_id)
            events += call_events
        return call_ids, events

    def close_skipped_calls(self) -> list[ag_ui.BaseEvent]:
        """Return a result for each call of an earlier run that this run did not execute, such as a rejected one."""
        skipped_ids = [call_id for call_id in self._open_calls if call_id not in self._running_calls]
        return [_create_result_event(call_id, "The call has no result.", None) for call_id in skipped_ids]

    def _open_call(self, signature: _Signature, subagent_id: str | None) -> tuple[str, list[ag_ui.BaseEvent]]:
        for call_id, open_signature in self._open_calls.items():
            if open_signature == signature and call_id not in self._running_calls:
                return call_id, []
        call_id = signature.model_call_id
        if not call_id or call_id in self._used_ids:
            call_id += _SUFFIX_SEPARATOR + uuid4().hex
        self._used_ids.add(call_id)
        self._open_calls[call_id] = signature
        return call_id, [
            ag_ui.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=signature.name, subagent_run_id=subagent_id),
            ag_ui.ToolCallArgsEvent(tool_call_id=call_id, delta=signature.arguments, subagent_run_id=subagent_id),
            ag_ui.ToolCallEndEvent(tool_call_id=call_id, subagent_run_id=subagent_id),
        ]


def _create_result_event(call_id: str, content: str, subagent_id: str | None) -> ag_ui.BaseEvent:
    return ag_ui.ToolCallResultEvent(
        message_id=str(uuid4()), tool_call_id=call_id, content=content, role="tool", subagent_run_id=subagent_id
    )
