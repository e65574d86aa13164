"""Read a `Canvas` from an export or a YAML flow, given as a file, as text or as a mapping."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.readers.fastgpt import is_fastgpt, read_fastgpt
from orchestrator.compilers.readers.flowise import read_flowise
from orchestrator.core.config.limits import Limits, create_size_error
from orchestrator.core.types.errors import FlowError

if TYPE_CHECKING:
    from orchestrator.compilers.readers.yaml_parser import SourceMap

type FlowSource = str | os.PathLike[str] | Mapping[str, Any]
REEXPORT_HINT = "Export the flow from the canvas again."
YAML_SUFFIXES = (".yaml", ".yml")
_FLOW_KEY = re.compile(
    rb"""(?:^|\A\xef\xbb\xbf|^\{ *)["']?(?:flow["']? *: *\d+ *(?:[,#\r]|$)|nodes["']? *:)""", re.MULTILINE
)
_HEADER_BYTES = 2**16
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


def get_source_path(source: FlowSource) -> Path | None:
    """Return the path of `source`, or None if `source` is text or a mapping."""
    if isinstance(source, Mapping):
        return None
    is_text = isinstance(source, str) and (
        source.lstrip("\ufeff \t\r\n").startswith(("{", "[{", "[]")) or "\n" in source
    )
    return None if is_text else Path(source)


def is_flow_document(value: Any) -> bool:
    """Return whether `value` is the content of a YAML flow, as opposed to an export or other data."""
    if not isinstance(value, Mapping):
        return False
    nodes = value.get("nodes")
    return isinstance(value.get("flow"), int | float) or (
        isinstance(nodes, Mapping) and any(isinstance(node, Mapping) and "type" in node for node in nodes.values())
    )


def resembles_yaml_flow(content: bytes) -> bool:
    """Return whether `content` has a top-level key of a YAML flow, without parsing it."""
    return bool(_FLOW_KEY.search(content))


def is_yaml_path(path: Path) -> bool:
    return path.suffix.lower() in YAML_SUFFIXES


def is_yaml_flow(path: Path) -> bool:
    with suppress(OSError, ValueError), path.open("rb") as file:
        return resembles_yaml_flow(file.read(_HEADER_BYTES))
    return False


def find_converted_flow(path: Path) -> Path | None:
    """Return the YAML flow that has the name, and therefore the identity, of the export `path`, if there is one."""
    return next(filter(is_yaml_flow, map(path.with_suffix, YAML_SUFFIXES if path.suffix == ".json" else ())), None)


def resolve_flow_path(path: Path) -> Path:
    """Return `path`, or its YAML flow if `path` is an export that was deleted after its conversion."""
    return path if os.path.lexists(path) else find_converted_flow(path) or path


def _read_content(source: str | os.PathLike[str], limits: Limits) -> bytes:
    path, max_bytes = get_source_path(source), int(limits.file_mb * 2**20)
    try:
        if path is None:
            content = str(source).encode()
        else:
            with path.open("rb") as file:
                content = file.read(max_bytes + 1)
    except IsADirectoryError:
        raise FlowError(f"{path} is a directory.", "Name a flow's file in it.", code="no-file") from None
    except OSError as error:
        raise FlowError(f"{path} cannot be read: {error.strerror}.", "Check the path.", code="no-file") from None
    except ValueError:
        raise FlowError(f"{path or 'The text'} is not UTF-8 text.", "Save it as UTF-8.", code="not-json") from None
    if len(content) > max_bytes:
        raise create_size_error("file_mb", f"The file is larger than {limits.file_mb:g} MB.")
    return content


def read_json(source: FlowSource, limits: Limits) -> Any:
    if isinstance(source, Mapping):
        return source
    return _parse_json(_read_content(source, limits), get_source_path(source))


def _parse_json(content: bytes, path: Path | None) -> Any:
    try:
        document = json.loads(content)
        if _SURROGATE.search(content):  # JavaScript can save a lone surrogate, which UTF-8 cannot encode.
            return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
        return document
    except json.JSONDecodeError as error:
        cause = f"{path or 'The text'} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}."
        raise FlowError(cause, "Correct it there, or export the flow again.", code="not-json") from None
    except UnicodeError:
        raise FlowError(f"{path or 'The text'} is not UTF-8 text.", "Save it as UTF-8.", code="not-json") from None
    except RecursionError, ValueError:
        cause = f"{path or 'The text'} holds values that are too deep or too long."
        raise FlowError(cause, REEXPORT_HINT, code="not-json") from None


def _parse_yaml(content: bytes, path: Path | None) -> tuple[Any, SourceMap]:
    from orchestrator.compilers.readers.yaml_parser import parse_yaml

    fix = "Start it with `flow: 1`, and put the nodes under `nodes:`."
    not_a_flow = FlowError(
        f"{path or 'The text'} is not a flow: it has no keys flow and nodes.", fix, code="not-a-flow"
    )
    try:
        document, source_map = parse_yaml(content.decode())
    except UnicodeError:
        raise FlowError(f"{path} is not UTF-8 text.", "Save it as UTF-8.", code="not-yaml") from None
    except FlowError as error:
        if not resembles_yaml_flow(content):  # A directory of flows may hold other YAML, in any dialect.
            error.problems = [replace(problem, code="not-a-flow") for problem in error.problems]
        raise
    if not (is_flow_document(document) or (isinstance(document, Mapping) and {"flow", "nodes"} <= document.keys())):
        raise not_a_flow
    return document, source_map


def _parse_source(source: FlowSource, limits: Limits) -> tuple[Any, SourceMap | None]:
    if isinstance(source, Mapping):
        return source, None
    if path := get_source_path(source):
        path = resolve_flow_path(path)
    content = _read_content(path or source, limits)
    if path:
        is_yaml = is_yaml_path(path)
    else:
        is_yaml = not str(source).lstrip("\ufeff \t\r\n").startswith(("{", "[")) and resembles_yaml_flow(content)
    return _parse_yaml(content, path) if is_yaml else (_parse_json(content, path), None)


def read_canvas(source: FlowSource, limits: Limits, name: str | None = None) -> Canvas:
    """Read the canvas in `source`. If it contains several flows, `name` selects one by name or id."""
    document, source_map = _parse_source(source, limits)
    try:
        if source_map or is_flow_document(document):
            from orchestrator.compilers.readers.document import read_document

            canvas = read_document(document, source_map)
        else:
            canvas = read_fastgpt(document) if is_fastgpt(document) else read_flowise(document, name)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"The file is not a flow as a canvas exports it: {'.'.join(map(str, first['loc']))}: {first['msg']}."
        raise FlowError(cause, REEXPORT_HINT, code="not-a-flow") from None
    if len(canvas.nodes) > limits.nodes:
        raise create_size_error("nodes", f"The flow has {len(canvas.nodes)} nodes, more than {limits.nodes}.")
    return canvas
