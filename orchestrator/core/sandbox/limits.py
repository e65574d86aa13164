"""The process environment, JSON encoding, timeout and errors that the JavaScript and Python sandboxes share."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from orchestrator.core.config.limits import Limits
from orchestrator.core.types.errors import LimitError, RunError

MB = 2**20
_MAX_MESSAGE_LENGTH = 1000
_INHERITED_VARIABLES = ("TZ", "HOME", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "APPDATA", "SYSTEMROOT")
_LIMIT_MESSAGES = {
    "code_seconds": "The code ran for more than {:g} seconds.",
    "code_memory_mb": "The code needed more than {:g} MB of memory.",
    "code_output_mb": "The code returned more than {:g} MB.",
}


def build_minimal_environment() -> dict[str, str]:
    """Return the environment variables that a worker process needs to start, which include no API key."""
    return {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}


def encode_sandbox_json(value: Any) -> bytes:
    """Serialize `value` as one line of JSON. An object that JSON cannot represent is converted with `str`."""
    try:
        return to_json(
            value, inf_nan_mode="null", fallback=lambda item: dict(item) if isinstance(item, Mapping) else str(item)
        )
    except PydanticSerializationError as error:
        raise RunError(f"A value for the code cannot be serialized as JSON: {error}.", code="code") from None


def decode_sandbox_json(text: bytes) -> Any:
    """Parse `text`. NaN and the infinities, which Python code may return, become None as they do in JavaScript."""
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except ValueError, RecursionError:
        raise RunError("The code's result is not JSON, or is nested too deeply.", code="code") from None


def create_limit_error(limit_name: str, limits: Limits) -> LimitError:
    return LimitError.from_limit(limit_name, _LIMIT_MESSAGES[limit_name].format(getattr(limits, limit_name)))


def create_code_error(language: str, message: str, line: int | None = None, *, code: str = "code") -> RunError:
    """Create an error that gives the `line` number but never quotes the line, because code often contains API keys."""
    location = f" at line {line}" if line else ""
    message = message.strip()[:_MAX_MESSAGE_LENGTH].rstrip(".")
    return RunError(f"The {language} code failed{location}: {message}.", code=code)


@asynccontextmanager
async def enforce_timeout(limits: Limits) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(limits.code_seconds):
            yield
    except TimeoutError:
        raise create_limit_error("code_seconds", limits) from None
