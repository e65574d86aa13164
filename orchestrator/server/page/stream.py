"""Encodes a turn's events as the stream that the page reads."""

import time

from orchestrator.core.types.events import Done, Event, Failed, Paused, StepEnded, StepStarted, Token, ToolCalled
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.result import Result
from orchestrator.server.errors import ApiError
from orchestrator.server.page.markdown import IncrementalMarkdown
from orchestrator.server.page.records import get_fields, serialize_result, serialize_step
from orchestrator.server.streams.base import StreamEncoder

_ANSWER_KEY = ""


def _encode_frame(event: object) -> bytes:
    return b"data:%b\n\n" % encode_json(event)


class PageEncoder(StreamEncoder):
    def __init__(self, *, is_operator: bool) -> None:
        self._is_operator = is_operator
        self._renderers: dict[str, IncrementalMarkdown] = {}
        """One renderer per node, and one for the answer, to which several nodes can contribute."""

    def encode_event(self, event: Event) -> bytes:
        match event:
            case Token(node, _, text, part):
                update = self._renderers.setdefault(
                    _ANSWER_KEY if part == "answer" else node, IncrementalMarkdown()
                ).append_text(text)
                return _encode_frame({"type": "token", "node": node, "part": part, **update})
            case ToolCalled() if event.node in self._renderers:  # The agent's next text starts a new paragraph.
                return self.encode_event(Token(event.node, event.agent, "\n\n")) + _encode_frame(event)
            case StepStarted():
                self._renderers.pop(event.node, None)
                return _encode_frame(get_fields(event) | {"at": time.time()})
            case StepEnded():
                return _encode_frame(
                    get_fields(event) | {"step": serialize_step(event.step, is_operator=self._is_operator)}
                )
            case Paused() | Done() | Failed():
                return b""
        return _encode_frame(event)

    def encode_result(self, result: Result) -> bytes:
        if result.pending and not result.run:  # The answer was invalid, so no run was resumed.
            message = result.text.removeprefix(result.pending.prompt.lstrip()).strip()
            return self.encode_error(ApiError(400, message, code="bad-request"))
        return _encode_frame({"type": "done", "result": serialize_result(result, is_operator=self._is_operator)})

    def encode_error(self, error: ApiError) -> bytes:
        return _encode_frame({"type": "error", "message": str(error)})
