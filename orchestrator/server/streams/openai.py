"""Encodes a complete or streamed chat completion. With `detail`, FastGPT's named events are included."""

import time
from typing import Any
from uuid import uuid4

from orchestrator.apis.fastgpt import completions
from orchestrator.core.types.events import Event, StepStarted, Thought, Token, ToolCalled, ToolReturned
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.result import Result, Usage
from orchestrator.engine.flow import Flow
from orchestrator.server.errors import ApiError
from orchestrator.server.streams.base import AnswerEncoder, is_reasoning_visible


class CompletionEncoder(AnswerEncoder):
    def __init__(self, flow: Flow, chat_id: str | None, detail: bool, include_usage: bool) -> None:
        super().__init__()
        self.detail = detail
        self._flow, self._nodes, self._include_usage = flow, flow.info.nodes, include_usage
        self._started_at = time.time()
        self._common_fields = {
            "id": chat_id or f"chatcmpl-{uuid4().hex}",
            "created": int(self._started_at),
            "model": flow.name,
        }
        self._thoughts: list[str] = []

    def collect_reasoning(self, event: Event) -> None:
        """Collect the reasoning in `event`. This is the listener of a run that is not streamed."""
        if isinstance(event, Thought) and is_reasoning_visible(self._flow, event.node):
            self._thoughts.append(event.text)

    def build_completion(self, result: Result) -> dict[str, Any]:
        message = {"role": "assistant", "content": self._build_content(result)}
        if self._thoughts:
            message["reasoning_content"] = "".join(self._thoughts)
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        body = {
            **self._common_fields,
            "object": "chat.completion",
            "choices": [choice],
            "usage": _serialize_usage(result.usage),
        }
        return (
            body
            | _build_extra_fields(result)
            | (completions.build_response_details(self._flow, result) if self.detail else {})
        )

    def _build_content(self, result: Result) -> str | list[dict[str, Any]]:
        if not (self.detail and result.pending):
            return result.text
        text_parts = (
            [] if result.text == result.pending.prompt else [{"type": "text", "text": {"content": result.text}}]
        )
        return [*text_parts, {"type": "interactive", "interactive": completions.format_interactive(result.pending)}]

    def encode_start(self) -> bytes:
        return self._encode_chunk({"role": "assistant", "content": ""})

    def encode_event(self, event: Event) -> bytes:
        if isinstance(event, Thought):
            is_visible = is_reasoning_visible(self._flow, event.node)
            return self._encode_chunk({"reasoning_content": event.text}) if is_visible else b""
        if type(event) is Token and event.part == "answer":
            self.sent_answer.append_token(event.text)
            node = self._nodes.get(event.node)
            return self._encode_chunk(
                {"content": event.text}, "fastAnswer" if node and node.spec.type == "answerNode" else "answer"
            )
        return self._encode_progress(event) if self.detail else b""

    def _encode_progress(self, event: Event) -> bytes:
        match event:
            case StepStarted():
                return self._encode_frame("flowNodeStatus", {"status": "running", "name": event.agent})
            case ToolCalled():
                tool_fields = {"id": event.id, "toolName": event.tool, "toolAvatar": "", "functionName": event.tool}
                call = self._encode_frame("toolCall", {"tool": tool_fields | {"params": "", "response": ""}})
                return call + self._encode_frame(
                    "toolParams", {"tool": tool_fields | {"params": encode_json(event.input).decode()}}
                )
            case ToolReturned():
                return self._encode_frame("toolResponse", {"tool": {"id": event.id, "response": event.use.output}})
        return b""

    def encode_result(self, result: Result) -> bytes:
        # With `detail`, a pause's prompt is shown by `interactive`.
        is_prompt_only = self.detail and result.pending and result.text == result.pending.prompt
        unsent_text = "" if is_prompt_only else self.sent_answer.get_unsent_text(result.text)
        frames = [self._encode_chunk({"content": unsent_text})] if unsent_text else []
        if self.detail:
            frames.append(self._encode_frame("updateVariables", result.state))
            if result.pending:
                frames.append(
                    self._encode_frame("interactive", {"interactive": completions.format_interactive(result.pending)})
                )
            frames.append(
                self._encode_frame("workflowDuration", {"durationSeconds": round(time.time() - self._started_at, 2)})
            )
        frames.append(self._encode_chunk({}, finish_reason="stop", **_build_extra_fields(result)))
        if self._include_usage:
            frames.append(self._encode_chunk({}, choices=[], usage=_serialize_usage(result.usage)))
        if self.detail:
            frames.append(self._encode_frame("flowResponses", completions.build_response_data(self._flow, result)))
        return b"".join(frames) + self._wrap_frame("answer", b"[DONE]")

    def encode_error(self, error: ApiError) -> bytes:
        return self._encode_frame("error", error.to_openai_dict()) + self._wrap_frame("answer", b"[DONE]")

    def _encode_chunk(
        self, delta: dict[str, str], name: str = "answer", finish_reason: str | None = None, **extra_fields: Any
    ) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self._encode_frame(
            name, {**self._common_fields, "object": "chat.completion.chunk", "choices": [choice], **extra_fields}
        )

    def _encode_frame(self, name: str, data: Any) -> bytes:
        return self._wrap_frame(name, encode_json(data))

    def _wrap_frame(self, name: str, encoded: bytes) -> bytes:
        return (b"event: %b\n" % name.encode() if self.detail else b"") + b"data: %b\n\n" % encoded


def _serialize_usage(usage: Usage) -> dict[str, int]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }


def _build_extra_fields(result: Result) -> dict[str, Any]:
    """Return the notices and, for a paused run, the `chatId` needed to resume it even if the request had none."""
    fields = {"notices": result.notices, "chatId": result.pending and result.session}
    return {name: value for name, value in fields.items() if value}
