"""Console output. Results go to stdout and all else to stderr; untrusted control codes never reach a terminal."""

import io
import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from orchestrator.core.types.errors import OrchestratorError

type TextSegment = str | tuple[str, str]
"""A string, or a tuple of a string and its rich style."""

_CONTROL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_JSON_CONTROL_CODES = re.compile(r"[\x7f-\x9f]")


def strip_control_codes(text: str) -> str:
    return _CONTROL_CODES.sub("", text)


def build_styled_text(*segments: TextSegment) -> Text:
    """Combine `segments` into a rich `Text`, without control codes and without interpreting markup."""
    from rich.text import Text

    return Text.assemble(
        *(
            strip_control_codes(item) if isinstance(item, str) else (strip_control_codes(item[0]), item[1])
            for item in segments
        )
    )


def create_console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_text(*segments: TextSegment, stderr: bool = False) -> None:
    """Print `segments` without wrapping. If stdout is a pipe, it receives the text unmodified."""
    stream = sys.stderr if stderr else sys.stdout
    if stream.isatty():
        create_console(stderr=stderr).print(build_styled_text(*segments), soft_wrap=True)
    else:
        text = "".join(segment if isinstance(segment, str) else segment[0] for segment in segments)
        print(strip_control_codes(text) if stderr else text, file=stream, flush=True)


def print_json(data: Any) -> None:
    """Print `data` as one line of JSON, with control codes escaped."""
    text = json.dumps(data, ensure_ascii=False, default=str)
    print(_JSON_CONTROL_CODES.sub(lambda match: f"\\u{ord(match[0]):04x}", text), flush=True)


def print_notice(text: str) -> None:
    print_text(("note: ", "yellow"), (text, "dim"), stderr=True)


def print_error(error: OrchestratorError, *, as_json: bool = False) -> None:
    """Print each problem of `error`, followed by its exception notes."""
    if as_json:
        print_json({"success": False, "message": str(error), **(error.response or {})})
        return
    for problem in error.problems:
        print_text(("error: ", "bold red"), str(problem), stderr=True)
    for note in getattr(error, "__notes__", ()):
        print_text(note, stderr=True)


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notice(record.getMessage())


@contextmanager
def configure_streams() -> Iterator[None]:
    """Use UTF-8 regardless of the locale, and print logged warnings as notices."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler = _NoticeHandler(logging.WARNING)
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
