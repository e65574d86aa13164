"""Converts HTTP failures to the exceptions of `ChatOpenAI`, which subclass both the SDK's and LangChain's errors."""

import re
from contextlib import suppress
from typing import Any

import aiohttp
import httpx2
import openai
from langchain_openai.chat_models import base as langchain_errors
from yarl import URL

from orchestrator.core.types.json_codec import decode_json

CONNECTION_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
"""The exceptions that a failed connection can raise."""

_STATUS_ERRORS: dict[int, type[openai.APIStatusError]] = {
    400: langchain_errors.OpenAIInvalidRequestError,
    401: langchain_errors.OpenAIAuthenticationError,
    403: langchain_errors.OpenAIPermissionDeniedError,
    404: langchain_errors.OpenAIModelNotFoundError,
    409: openai.ConflictError,
    422: openai.UnprocessableEntityError,
    429: langchain_errors.OpenAIRateLimitError,
    500: langchain_errors.OpenAIAPIError,
}
_OVERFLOW_PATTERN = re.compile(
    "context_length_exceeded|Input tokens exceed the configured limit|prompt is too long|ContextWindowExceededError"
)


def create_status_error(url: URL, response: aiohttp.ClientResponse, content: bytes) -> openai.APIStatusError:
    status = response.status
    # aiohttp has already decompressed the content.
    headers = [header for header in response.raw_headers if header[0].lower() != b"content-encoding"]
    sdk_response = httpx2.Response(status, headers=headers, content=content, request=_create_request(url))
    body: Any = sdk_response.text.strip()
    with suppress(ValueError):
        body = decode_json(body.encode())
    if isinstance(body, dict):
        body = body.get("error", body)
    message = " - ".join(filter(None, [f"Error code: {status}", _get_error_message(body)]))
    if status == 400 and _OVERFLOW_PATTERN.search(message):
        return langchain_errors.OpenAIContextOverflowError(message, response=sdk_response, body=body)
    return _STATUS_ERRORS.get(min(status, 500), openai.APIStatusError)(message, response=sdk_response, body=body)


def create_connection_error(url: URL, cause: Exception) -> openai.APIConnectionError:
    error_class = (
        langchain_errors.OpenAITimeoutError
        if isinstance(cause, TimeoutError)
        else langchain_errors.OpenAIConnectionError
    )
    error = error_class(request=_create_request(url))
    error.__cause__ = cause
    return error


def create_stream_error(url: URL, body: object) -> openai.APIError:
    """Return the exception for the error object `body`, which was received during a stream."""
    is_transient = isinstance(body, dict) and "server_error" in (body.get("code"), body.get("type"))
    error_class = langchain_errors.OpenAIStreamServerError if is_transient else openai.APIError
    return error_class(
        _get_error_message(body) or "An error occurred during streaming", _create_request(url), body=body
    )


def _get_error_message(body: object) -> str:
    message = body.get("message") if isinstance(body, dict) else None
    return message if isinstance(message, str) else ""


def _create_request(url: URL) -> httpx2.Request:
    return httpx2.Request("POST", str(url))
