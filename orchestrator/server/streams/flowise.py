"""The framing of Flowise's stream. `OUTPUT_FORMATS` defines the events that are specific to each kind of flow."""

import base64
from collections.abc import Iterable
from functools import partial
from itertools import starmap
from typing import Any

from orchestrator.apis.flowise import prediction
from orchestrator.apis.flowise.output_formats import OUTPUT_FORMATS, StreamEvent
from orchestrator.core.types.events import Event, Thought, Token
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine.flow import Flow
from orchestrator.server.errors import ApiError
from orchestrator.server.streams.base import AnswerEncoder, Frames, Snapshot


def _encode_frame(name: str, data: Any) -> bytes:
    return _wrap_frame(name, encode_json(data))


def _wrap_frame(name: str, encoded: bytes) -> bytes:
    # Flowise's Python client strips every "data:" from a line, so occurrences in the payload are escaped.
    return b'message:\ndata:{"event":"%b","data":%b}\n\n' % (name.encode(), encoded.replace(b"data:", rb"data\u003a"))


def _encode_frames(events: Iterable[StreamEvent]) -> bytes:
    return b"".join(_encode_frame(event.name, event.data) for event in events)


class FlowiseEncoder(AnswerEncoder):
    def __init__(self, flow: Flow, request: Request) -> None:
        super().__init__()
        self._flow, self._request = flow, request
        self._format = OUTPUT_FORMATS[flow.kind](flow, request)
        self._snapshots: dict[str, Snapshot] = {}

    def encode_start(self) -> bytes:
        return _encode_frames([self._format.start_event])

    def encode_event(self, event: Event) -> Frames:
        if type(event) is not Token:
            if isinstance(event, Thought):
                return _encode_frame("thinking", event.text)
            return tuple(starmap(self._encode_progress, self._format.iter_progress_events(event)))
        if event.part != "answer":
            return _encode_frame("agentToken", {"nodeId": event.node, "agentName": event.agent, "token": event.text})
        self.sent_answer.append_token(event.text)
        return _encode_frame("token", event.text)

    def encode_result(self, result: Result) -> bytes:
        unsent_text = self.sent_answer.get_unsent_text(result.text)
        metadata = prediction.build_response_metadata(self._flow, self._request, result)
        if self.sent_answer.text + unsent_text != result.text:
            metadata["text"] = result.text
        events = [StreamEvent("token", unsent_text)] if unsent_text else []
        events += [*self._format.iter_result_events(result), StreamEvent("metadata", metadata)]
        if result.audio:
            message = {"chatMessageId": result.id}
            events += [
                StreamEvent("tts_start", message | {"format": "mp3"}),
                StreamEvent("tts_data", message | {"audioChunk": base64.b64encode(result.audio).decode()}),
                StreamEvent("tts_end", message),
            ]
        return _encode_frames([*events, StreamEvent("end", "[DONE]")])

    def encode_error(self, error: ApiError) -> bytes:
        is_aborted = error.code == "aborted"
        failure = StreamEvent("abort", "[DONE]") if is_aborted else StreamEvent("error", str(error))
        events = self._format.iter_error_events(is_aborted=is_aborted)
        return _encode_frames([*events, failure, StreamEvent("end", "[DONE]")])

    def _encode_progress(self, name: str, data: Any, is_cumulative: bool) -> bytes | Snapshot:
        if not is_cumulative:
            return _encode_frame(name, data)
        if name not in self._snapshots:
            self._snapshots[name] = Snapshot(partial(_wrap_frame, name))
        return self._snapshots[name].add_entries(*map(encode_json, data))
