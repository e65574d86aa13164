"""Conversion of command-line arguments, files and stdin to the fields of a request."""

import base64
import json
import mimetypes
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.core.types.errors import FlowError

if TYPE_CHECKING:
    from orchestrator.core.config.limits import Limits

STDIN = "-"


def read_limited_bytes(path: Path, max_mb: float) -> bytes:
    """Read `path`, or stdin if `path` is "-". Raise an error if the content exceeds `max_mb` megabytes."""
    from orchestrator.core.config.limits import create_size_error

    try:
        with nullcontext(sys.stdin.buffer) if str(path) == STDIN else path.open("rb") as file:
            content = file.read(int(max_mb * 2**20) + 1)
    except OSError as error:
        raise FlowError(f"{path} cannot be read: {error.strerror}.", "Check the path.", code="bad-request") from None
    if len(content) > max_mb * 2**20:
        raise create_size_error(
            "upload_mb", f"{'The input' if str(path) == STDIN else path} is larger than {max_mb:g} MB."
        )
    return content


def write_bytes(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise FlowError(f"{path} cannot be written: {error.strerror}.", "Check the path.", code="bad-request") from None


def read_stdin_text(max_mb: float) -> str:
    try:
        return read_limited_bytes(Path(STDIN), max_mb).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise FlowError(
            "The input on stdin is not valid UTF-8.", "Convert it, or pass a document with --upload."
        ) from None


def read_request_body(path: Path, upload_mb: float) -> dict[str, Any]:
    # The body holds base64-encoded uploads in addition to the question and the history.
    content = read_limited_bytes(path, 2 * upload_mb)
    fix = 'Send a Prediction API request, such as {"question": "Hi"}.'
    try:
        body = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise FlowError(f"The request is not JSON: {error}.", fix, code="bad-request") from None
    if not isinstance(body, dict):
        raise FlowError("The request is not a JSON object.", fix, code="bad-request")
    return body


def parse_variables(assignments: Iterable[str] | None) -> dict[str, str]:
    variables = {}
    for assignment in assignments or ():
        name, separator, value = assignment.partition("=")
        if not (name and separator):
            raise FlowError(
                f"--var {assignment!r} is not an assignment.", "Use the form NAME=VALUE.", code="bad-request"
            )
        variables[name] = value
    return variables


def read_upload(path: Path, limits: Limits) -> dict[str, str]:
    """Read `path` as Flowise's chat page uploads it: images and audio as data URLs, and documents as text."""
    from orchestrator.engine.upload_converter import UploadConverter

    content, mime = read_limited_bytes(path, limits.upload_mb), mimetypes.guess_type(path.name)[0] or "text/plain"
    metadata = {"name": path.name, "mime": mime}
    if mime.startswith(("image/", "audio/")):
        return metadata | {"type": "file", "data": f"data:{mime};base64,{base64.b64encode(content).decode()}"}
    return metadata | {"type": "file:full", "data": UploadConverter(limits).extract_text(path.name, content)}
