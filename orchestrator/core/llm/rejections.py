"""Classifies the error of a model call: a request form to correct, or a model that is unavailable."""

import re
from typing import Any

from orchestrator.core.llm.capabilities import SAMPLING_FIELDS, Capabilities, ModelDescriptor
from orchestrator.core.llm.request_form import ModelRequest, is_openai_protocol
from orchestrator.core.types.javascript_values import get_by_path

type Correction = dict[str, Any]
"""New values of `Capabilities` fields."""

_OPTIONAL_FIELDS = (*sorted(SAMPLING_FIELDS), "stop", "seed", "reasoning_effort")
_INVALID_VALUE = r"maximum|minimum|(less|greater) than|between|range|[<>]=|too (long|large|many)"
"""Matches the rejection of one value, which says nothing about the other values of that field."""
_UNSUPPORTED = r"support|requires|not (allowed|enabled|available|permitted)|unavailable|unrecognized"
_UNAVAILABLE_MODEL = re.compile(r"decommissioned|model_not_found|credit balance is too low")
"""Matches the reasons that some providers send with the status 400."""
_OUTAGE = re.compile(
    r"'code': '?(40[248]|410|429|5\d\d)\b|(overloaded|server|api|network)_error|rate_limit"
    r"|insufficient_(quota|system_resource)|(throttling|serviceunavailable|internalserver)exception"
)
"""Matches the error object or the finish reason of an outage that began after the status 200 was sent."""
_CONNECTION_ERROR_NAMES = ("TransportError", "ClientConnectionError", "ConnectionError", "HTTPClientError")
_OUTPUT_LIMIT = re.compile(
    r"""(?: at\ most                         # OpenAI
    | less\ than\ or\ equal\ to | <=         # Groq, Together
    | \d\ >                                  # Anthropic
    | \[1,                                   # DeepSeek, Alibaba
    ) \W{0,3} (\d+)""",
    re.VERBOSE,
)
_MESSAGE_CORRECTIONS = (
    (r"roles? must alternate|should alternate|successive user", "consecutive_roles"),
    (
        r"(system|developer) (role|message|instruction)s? (is |are )?not (supported|enabled)|support 'system'",
        "system_role",
    ),
    (r"messages\W+\d+\W+(user\W+)?name\b|property 'name' is unsupported", "message_names"),
)


def get_error_status(error: BaseException) -> int | None:
    """Return the HTTP status of a provider's `error`. LangChain wraps the errors of some SDKs."""
    for source in (error, error.__cause__):
        aws_status = get_by_path(getattr(source, "response", None), "ResponseMetadata.HTTPStatusCode")
        for status in (getattr(source, "status_code", None), getattr(source, "code", None), aws_status):
            if isinstance(status, int):
                return status
    return None


def _describe_error(error: BaseException) -> str:
    return f"{error} {getattr(error, 'body', '')}".lower()


def is_unavailable_error(error: BaseException) -> bool:
    """Return whether `error` reports an outage, an exhausted quota or a retired model, rather than a bad request."""
    from langchain_core import exceptions

    text = _describe_error(error)
    if (status := get_error_status(error)) and status >= 400:
        return status in (402, 404, 408, 410, 429) or status >= 500 or bool(_UNAVAILABLE_MODEL.search(text))
    if _OUTAGE.search(text):
        return True
    if isinstance(error, exceptions.ModelError):
        return error.is_retryable
    # The clients of Ollama, Google and AWS raise the errors of their own HTTP libraries, which may not be installed.
    base_names = {base.__name__ for base in type(error).__mro__}
    return isinstance(error, OSError) or not base_names.isdisjoint(_CONNECTION_ERROR_NAMES)


def is_invalid_generation_error(error: BaseException) -> bool:
    """Return whether the server rejected the tool call that its own model generated, as Groq does."""
    return get_error_status(error) in (400, None) and "tool_use_failed" in _describe_error(error)


def find_correction(
    error: Exception, request: ModelRequest, descriptor: ModelDescriptor, capabilities: Capabilities, *, is_forced: bool
) -> Correction:
    """Return the change of `capabilities` that avoids the rejection `error` of `request`, which is empty if unknown.

    `is_forced` is whether the caller asked for a forced tool call, in whichever form `request` has it.
    """
    status, text = get_error_status(error), _describe_error(error)
    if status not in (400, 404, 405, 422, 500, 501):  # llama.cpp reports the error of a chat template as 500.
        return {}
    if descriptor.get_responses_model and (correction := _correct_api(status, text, request)):
        return correction
    for pattern, capability in _MESSAGE_CORRECTIONS:
        if getattr(capabilities, capability) and re.search(pattern, text):
            return {capability: False}
    if is_forced and (correction := _correct_forced_call(text, request, capabilities)):
        return correction
    if status not in (400, 422):
        return {}
    correction = _correct_output_limit(text, request, capabilities) or _correct_field(text, request, capabilities)
    return correction or _correct_response_format(text, request, is_forced=is_forced) or {}


def _correct_response_format(text: str, request: ModelRequest, *, is_forced: bool) -> Correction | None:
    if not (response_format := request.params.get("response_format")):
        return None
    is_unsupported = (
        re.search(r"response.format|json.(mode|object|schema)", text)
        and re.search(f"{_UNSUPPORTED}|must be '", text)
        and not re.search(r"invalid (json.)?schema", text)
    )
    if not (is_forced or is_unsupported):
        return None
    return {"json_mode" if response_format["type"] == "json_object" else "structured_output": False}


def _correct_api(status: int, text: str, request: ModelRequest) -> Correction | None:
    if request.uses_responses_api:
        return {"use_responses_api": False} if status in (404, 405, 501) else None
    if request.tools and "reasoning_effort" in text and "tools" in text:
        return {"tools_need_responses_api": True}
    if re.search(r"v1/responses|responses api|operationnotsupported", text):
        return {"use_responses_api": True}
    return None


def _correct_forced_call(text: str, request: ModelRequest, capabilities: Capabilities) -> Correction | None:
    form = capabilities.forced_call
    if form in ("named", "required") and re.search(r"tool.?choice|forced (tool|function)", text):
        offers_required = re.search(r"auto\W+(or\W+|and\W+)?required|required\W+(or\W+|and\W+)?(auto|none)", text)
        is_required = form == "named" and offers_required and is_openai_protocol(request.model)
        return {"forced_call": "required" if is_required else "auto"}
    if form != "schema" and re.search(r"\btool|function.call", text) and re.search(_UNSUPPORTED, text):
        return {"forced_call": "schema"}
    return None


def _correct_output_limit(text: str, request: ModelRequest, capabilities: Capabilities) -> Correction | None:
    if not re.search(r"max_(completion_|output_)?tokens", text):
        return None
    if match := _OUTPUT_LIMIT.search(text):
        return {"max_output_tokens": int(match[1])} if int(match[1]) else None
    if capabilities.token_limit_field or not is_openai_protocol(request.model) or re.search(_INVALID_VALUE, text):
        return None
    # The rejected name comes first, as in "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    is_legacy_name = bool(re.match(r"(?s)((?!max_completion_tokens).)*max_tokens", text))
    return {"token_limit_field": "max_completion_tokens" if is_legacy_name else "max_tokens"}


def _correct_field(text: str, request: ModelRequest, capabilities: Capabilities) -> Correction | None:
    if "stream_options" in text and "stream_options" not in capabilities.omitted_fields:
        return {"omitted_fields": capabilities.omitted_fields | {"stream_options"}}
    if re.search(r"non-stream|only supports? stream|stream\W* must be (set to )?true", text):
        return {"streaming": "required"}
    if re.search(r"verified to stream|'param': 'stream'|stream(ing)?\W* (is |does )?not support", text):
        return {"streaming": "unsupported"}
    if re.search(_INVALID_VALUE, text):
        return None
    # Some servers write `presence_penalty` as `presencePenalty`.
    names = {
        name
        for name in _OPTIONAL_FIELDS
        if request.get_field(name) is not None and re.search(rf"\b{name.replace('_', '_?')}\b", text)
    }
    return {"omitted_fields": capabilities.omitted_fields | names} if names else None
