"""Evaluates JSONPath on untrusted data. Recursive descent and filters run in a worker process."""

from functools import partial
from typing import Any

import jsonpath

from orchestrator.core.sandbox.isolation import run_isolated
from orchestrator.core.types.errors import RunError

TIMEOUT_SECONDS = 10.0
_MEMORY_MB = 1_024


def find_matches(path: str, data: Any) -> list[object]:
    """Return the values in `data` that match `path`, blocking until the evaluation ends.

    Raises `JSONPathError` for invalid syntax, and `RunError` if the evaluation exceeds a limit.
    """
    compiled = jsonpath.compile(path)
    if ".." not in path and "?" not in path:
        return compiled.findall(data)
    try:
        return run_isolated(partial(_evaluate_path, path, data), timeout=TIMEOUT_SECONDS, memory_mb=_MEMORY_MB)
    except TimeoutError, MemoryError, ChildProcessError, RecursionError:
        cause = f"The JSONPath {path} exceeded {TIMEOUT_SECONDS:g} seconds, {_MEMORY_MB:,} MB or the maximum depth."
        raise RunError(cause, "Simplify the path, or request less data.", code="limit") from None


def _evaluate_path(path: str, data: Any) -> list[object]:
    try:
        return jsonpath.findall(path, data)
    except jsonpath.JSONPathError as error:  # Its subclasses cannot be unpickled.
        raise RunError(f"The JSONPath {path} failed: {error.message}.", "Correct it on the canvas.") from None
