"""Recording of each request to a model, with its reply, in `Step.model_calls`."""

import time
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from orchestrator.core.llm.capabilities import get_model_name
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.messages import Message, format_openai_tool_call
from orchestrator.core.types.result import ModelCall, Usage

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

    from orchestrator.core.runtime.context import Context
    from orchestrator.core.types.fields import Model

current_recorder: ContextVar[CallRecorder | None] = ContextVar("recorder", default=None)
"""The recorder of the model call in progress. LangChain cannot pass it to the transport."""


class CallRecorder:
    """Records one invocation of a model, which the `with` block performs.

    A transport that reports its payloads yields one `ModelCall` per HTTP request. For any other model, the call has the
    arguments of the invocation.
    """

    def __init__(
        self, ctx: Context, model: Model, messages: Sequence[Message], tools: Sequence[dict[str, Any]]
    ) -> None:
        self._ctx, self._model, self._messages, self._tools = ctx, model, messages, tools
        self._payload: dict[str, Any] | None = None
        self._start_time = time.perf_counter()
        self._is_open = True
        """Whether a request is in progress that has not been recorded."""

    def __enter__(self) -> Self:
        self._token = current_recorder.set(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        current_recorder.reset(self._token)
        if error:
            self.record_error(error)

    def begin_request(self, payload: dict[str, Any]) -> None:
        """Note that the transport sends `payload`."""
        if "messages" not in payload:
            return
        if self._payload:
            self._record_call(None, Usage(), "The request was replaced by another.")
        self._payload, self._start_time, self._is_open = dict(payload), time.perf_counter(), True

    def record_error(self, error: BaseException) -> None:
        cause = f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "The call was cancelled."
        self._record_call(None, Usage(), cause)

    def record_reply(self, reply: AIMessage, usage: Usage) -> None:
        self._record_call(_serialize_reply(reply), usage, None)

    def _record_call(self, reply: dict[str, Any] | None, usage: Usage, error: str | None) -> None:
        if not self._is_open:
            return
        self._is_open = False
        parameters = dict(self._payload or self._describe_invocation())
        model, messages, tools = (parameters.pop(name, None) for name in ("model", "messages", "tools"))
        seconds = time.perf_counter() - self._start_time
        call = ModelCall(model or "", list(messages), list(tools or ()), reply, usage, seconds, parameters, error)
        self._redact_call(call)
        self._ctx.step.model_calls.append(call)
        self._ctx.run.trace.journal_call(self._ctx.step, call)

    def _describe_invocation(self) -> dict[str, Any]:
        return {
            "model": get_model_name(self._model) or type(self._model).__name__,
            "messages": [message.to_openai() for message in self._messages],
            "tools": self._tools,
        }

    def _redact_call(self, call: ModelCall) -> None:
        """Mask the secrets in `call`. The stored history and the texts of earlier calls are not searched again."""
        run = self._ctx.run
        redactor = run.passwords.redactor
        stored_texts, clean_texts = run.trace.history.first_indexes, run.trace.clean_texts[redactor]
        messages = [
            message | {"content": ""}
            if isinstance(text := message.get("content"), str) and (text in clean_texts or text in stored_texts)
            else message
            for message in call.messages
        ]
        if not redactor.has_secret(encode_json([messages, call.tools, call.reply, call.parameters, call.error])):
            texts = (message.get("content") for message in (*messages, call.reply or {}))
            clean_texts.update(text for text in texts if isinstance(text, str))
        else:
            for name in ("messages", "tools", "reply", "parameters", "error"):
                setattr(call, name, run.passwords.redact_value(getattr(call, name)))


def _serialize_reply(reply: AIMessage) -> dict[str, Any]:
    calls = [format_openai_tool_call(call) for call in (*reply.tool_calls, *reply.invalid_tool_calls)]
    extras = {name: reply.additional_kwargs.get(name) for name in ("reasoning_content", "refusal")}
    text = reply.content if isinstance(reply.content, str) else str(reply.text)
    optional = {name: value for name, value in (extras | {"tool_calls": calls}).items() if value}
    return {"role": "assistant", "content": text or (None if calls else ""), **optional}
