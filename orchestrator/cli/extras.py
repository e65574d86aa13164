"""The error of a command whose optional dependencies are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.core.types.errors import FlowError


@contextmanager
def require_extra(extra: str, *, command: str) -> Iterator[None]:
    """Convert a failed import within the block to a `FlowError` that names `command` and `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        cause = f"The {command} command requires the package {error.name!r}."
        fix = f'In the project directory, run: pip install ".[{extra}]"'
        raise FlowError(cause, fix, code="missing-extra") from None
