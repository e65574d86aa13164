"""Interprets the reply or the exception of a model call, in the same way for all providers."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from orchestrator.core.llm.capabilities import OUTPUT_LIMIT_FIELDS, get_model_name
from orchestrator.core.llm.provider_calls import attach_provider_calls
from orchestrator.core.llm.rejections import get_error_status
from orchestrator.core.llm.text_tool_calls import contains_text_call, get_tool_names
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import LimitError, RunError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.messages import Message

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

THINK_BLOCK_KEY = "think_block"
"""The key in `response_metadata` of a reply whose `<think>` block was removed. Its value is `closed` or `unclosed`."""

_OUTPUT_LIMIT_REASONS = frozenset({"length", "max_tokens", "max_output_tokens"})
_TRUNCATION_REASONS = _OUTPUT_LIMIT_REASONS | {"model_context_window_exceeded", "model_length", "continuation"}
_BLOCK_REASONS = frozenset(
    {
        *("content_filter", "refusal", "sensitive", "content_filtered", "guardrail_intervened"),
        # Gemini
        *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "model_armor", "escalation"),
        *("image_safety", "image_prohibited_content", "image_recitation", "pup_limited_disabled"),
    }
)
_FAILURE_REASONS = frozenset(
    {
        *("error", "abort", "aborted", "network_error", "insufficient_system_resource"),
        *("incomplete", "failed", "cancelled"),  # OpenAI's Responses API
        *("pause_turn", "schema_enforcement_failed", "malformed_model_output", "malformed_tool_use"),  # Claude, Bedrock
        # Gemini
        *("other", "image_other", "no_image", "malformed_function_call", "malformed_response"),
        *("unexpected_tool_call", "too_many_tool_calls", "missing_thought_signature"),
    }
)
"""The finish reasons of an incomplete reply. An unlisted reason is a success, because servers invent names for it."""

_MODEL_FIX = "Check the model's name. A retired model can be replaced under [models] in the settings file."
_RETRY_FIX = "Try again, or use another model."
_REFUSAL_FIX = "Rephrase the question or the prompt, or use another model."
_FIXES_BY_STATUS = {
    400: "Correct the input that the reason names, or replace the model under [models] in the settings file.",
    401: "Check the key.",
    402: "Check the account's balance.",
    403: "Check that the key may use this model.",
    404: _MODEL_FIX,
    410: _MODEL_FIX,
    429: "Check the account's quota, or try again later.",
}
_FIXES_BY_STATUS[422] = _FIXES_BY_STATUS[400]
_FIXES_BY_CODE = {
    "model_decommissioned": _MODEL_FIX,
    "model_not_found": _MODEL_FIX,
    "tool_use_failed": "Try again, or use a model that calls tools more reliably.",
}
_REFUSAL_CODES = ("content_filter", "content_policy_violation", "invalid_prompt", "data_inspection_failed")
_REASON_KEYS = ("error", "errors", "message", "detail", "msg", "error_msg", "metadata", "raw")
_MAX_REASON_LENGTH = 500
_TRUNCATION_MESSAGE = "The reply was cut at the model's token limit."


class TruncatedReplyError(LimitError):
    """A token limit truncated the model's reply after `text`."""

    text = ""


def read_reply(
    ctx: Context, model: Model, reply: AIMessage, tools: Sequence[dict[str, Any]], *, accept_truncated: bool
) -> Message:
    """Return `reply` as a message, and add a notice for any part of it that has no effect.

    Raises:
        RunError: The provider refused, blocked or aborted the reply.
        TruncatedReplyError: A token limit other than the flow's own truncated the reply, unless `accept_truncated`.
    """
    message, reason = Message.from_langchain(reply), _get_finish_reason(reply)
    if any("function" not in tool for tool in tools):
        message = attach_provider_calls(message, reply)
    if refusal := _get_refusal(reply):
        raise RunError(
            f"The model refused: {refusal.removesuffix('.')}{_describe_model(model)}", _REFUSAL_FIX, code="refusal"
        )
    if reason in _BLOCK_REASONS or _get_prompt_block_reason(reply):
        cause = f"The provider's content filter stopped the reply: {_describe_finish(reply)}{_describe_model(model)}"
        raise RunError(cause, _REFUSAL_FIX, code="refusal")
    if reason in _TRUNCATION_REASONS:
        # Text truncated at the flow's configured output limit is a valid answer. A partial tool call is not.
        is_accepted = accept_truncated or (reason in _OUTPUT_LIMIT_REASONS and has_output_limit(model))
        if message.tool_calls or not message.content or not is_accepted:
            raise _report_truncation(ctx, model, message.content)
        ctx.run.add_notice(f'"{ctx.step.agent}": {_TRUNCATION_MESSAGE}')
    elif (reason in _FAILURE_REASONS and not message.is_paused) or (
        reason == "tool_calls" and not (message.tool_calls or message.content)
    ):
        cause = f"The provider did not complete the reply: {_describe_finish(reply)}{_describe_model(model)}"
        raise RunError(cause, _RETRY_FIX, code="model")
    elif reply.response_metadata.get(THINK_BLOCK_KEY) == "unclosed" and not message.tool_calls:
        cause = f"The reply ended inside its <think> block, so it has no answer{_describe_model(model)}"
        raise RunError(cause, "Check the model's stop sequences, or try again.", code="model")
    if not message.tool_calls and (notice := _describe_unused_output(reply, message, tools)):
        ctx.run.add_notice(f'"{ctx.step.agent}": {notice}')
    return message


def _describe_unused_output(reply: AIMessage, message: Message, tools: Sequence[dict[str, Any]]) -> str:
    if message.images:
        return "The model returned an image, which is not part of the answer."
    if not message.content:
        has_reasoning = THINK_BLOCK_KEY in reply.response_metadata or reply.additional_kwargs.get("reasoning_content")
        return "The model returned reasoning but no answer." if has_reasoning else ""
    if tools and contains_text_call(message.content, get_tool_names(tools)):
        return (
            "The reply contains a tool call written as text, which was not executed. "
            "Enable tool calling on the model's server, or use a model that supports it."
        )
    return ""


def is_truncated(reply: AIMessage) -> bool:
    return _get_finish_reason(reply) in _TRUNCATION_REASONS


def has_output_limit(model: Model) -> bool:
    """Return whether the flow limits the output of `model`. A default that the API requires does not count."""
    has_limit = any(getattr(model, name, None) for name in OUTPUT_LIMIT_FIELDS)
    return has_limit and not getattr(model, "has_default_max_tokens", False)


def _get_finish_reason(reply: AIMessage) -> str:
    metadata = reply.response_metadata
    reason = (
        (metadata.get("incomplete_details") or {}).get("reason")
        or metadata.get("finish_reason")
        or metadata.get("stop_reason")
        or metadata.get("done_reason")
        or metadata.get("stopReason")
        or metadata.get("status")
    )
    return str(reason or "").lower()


def _get_prompt_block_reason(reply: AIMessage) -> str:
    """Return the reason for which Gemini blocked the prompt, in which case there is no finish reason."""
    reason = (reply.response_metadata.get("prompt_feedback") or {}).get("block_reason") or ""
    return "" if reason == "BLOCKED_REASON_UNSPECIFIED" else str(getattr(reason, "value", reason))


def _describe_finish(reply: AIMessage) -> str:
    """Return the provider's finish reason with any explanation that it gave."""
    metadata = reply.response_metadata
    feedback, details = metadata.get("prompt_feedback") or {}, metadata.get("stop_details") or {}
    parts = (
        _get_finish_reason(reply) or _get_prompt_block_reason(reply),
        *(feedback.get("block_reason_message"), metadata.get("finish_message")),
        *(details.get("category"), details.get("explanation")),
    )
    return textwrap.shorten(", ".join(str(part) for part in parts if part), _MAX_REASON_LENGTH)


def _get_refusal(reply: AIMessage) -> str:
    blocks = () if isinstance(reply.content, str) else reply.content
    return reply.additional_kwargs.get("refusal") or "".join(
        block.get("refusal") or "" for block in blocks if isinstance(block, dict)
    )


def _describe_model(model: Model) -> str:
    """Return the end of an error message, which names `model`."""
    return f' (model "{get_model_name(model) or type(model).__name__}").'


def _report_truncation(ctx: Context, model: Model, text: str) -> TruncatedReplyError:
    """Keep the truncated `text` in the run's result, and return the error that fails the run."""
    ctx.run.result.text = ctx.run.passwords.redact_text(text)
    cause = _TRUNCATION_MESSAGE.removesuffix(".") + _describe_model(model)
    error = TruncatedReplyError(cause, "Raise the model's maximum tokens, or ask for less.")
    error.text = text
    return error


def convert_error(ctx: Context, model: Model, error: Exception, *, has_tools: bool) -> RunError:
    """Return the `RunError` for the exception of a failed call. It names `model`, the reason and the next step."""
    from langchain_core.exceptions import ModelConnectionError, ModelTimeoutError
    from openai import APIConnectionError, ContentFilterFinishReasonError, LengthFinishReasonError

    if isinstance(error, LengthFinishReasonError):
        return _report_truncation(ctx, model, error.completion.choices[0].message.content or "")
    cause = f"The model call failed: {type(error).__name__}: {_describe_error(ctx, error)}{_describe_model(model)}"
    code = str(getattr(error, "code", ""))
    if code in _REFUSAL_CODES or isinstance(error, ContentFilterFinishReasonError):
        return RunError(cause, _REFUSAL_FIX, code="refusal")
    if has_tools and isinstance(error, NotImplementedError):
        fix = "This node needs a model that can call tools: one that implements `bind_tools`."
    elif isinstance(error, APIConnectionError | ModelConnectionError | ModelTimeoutError | OSError):
        fix = "Check the model's base URL and timeout, and that its server is running."
    else:
        fix = _FIXES_BY_CODE.get(code) or _FIXES_BY_STATUS.get(get_error_status(error) or 0, _RETRY_FIX)
    return RunError(cause, fix, code="model")


def _describe_error(ctx: Context, error: Exception) -> str:
    """Return the message of `error`, and the reasons in the response body that it omits."""
    body = getattr(error, "body", None)
    with suppress(RuntimeError):  # The response's body may not have been read.
        text = getattr(getattr(error, "response", None), "text", None)
        body = text if isinstance(text, str) else body
    message = str(error)
    reasons = list(_iterate_reasons(body)) or ([str(body)] if body else [])
    omitted = " ".join(dict.fromkeys(reason for reason in reasons if reason not in message))
    # A secret is redacted first, because it is no longer recognized once it is truncated.
    omitted = " ".join(ctx.run.passwords.redact_text(omitted).split())[:_MAX_REASON_LENGTH]
    return " - ".join(filter(None, [message, omitted])).removesuffix(".")


def _iterate_reasons(value: object) -> Iterator[str]:
    """Yield the messages in the error body `value`. Gateways nest the upstream body in it as a JSON string."""
    if isinstance(value, str):
        try:
            yield from list(_iterate_reasons(json.loads(value)))
        except ValueError, RecursionError:
            yield value
    elif isinstance(value, list):
        for item in value:
            yield from _iterate_reasons(item)
    elif isinstance(value, dict):
        if isinstance(location := value.get("loc"), list):  # A validation error of FastAPI names its field here.
            yield ".".join(map(str, location)) + ":"
        for key in _REASON_KEYS:
            yield from _iterate_reasons(value.get(key))
