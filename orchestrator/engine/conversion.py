"""Conversion of a flow to YAML."""

import os
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from orchestrator.compilers.readers import FlowSource, is_yaml_path, read_canvas
from orchestrator.compilers.readers.document_writer import build_document
from orchestrator.compilers.readers.yaml_emitter import format_yaml
from orchestrator.core.config.limits import Limits
from orchestrator.core.types.errors import FlowError


def convert_to_yaml(
    source: FlowSource, limits: Limits, name: str | None = None, *, with_positions: bool = False
) -> str:
    """Return the YAML of the flow in `source`. If `source` contains several flows, `name` selects one."""
    canvas = read_canvas(source, limits, name)
    try:
        return format_yaml(build_document(canvas, with_positions=with_positions))
    except RecursionError:
        raise FlowError("The flow has values that are nested too deeply for YAML.", "Keep it as JSON.") from None


def write_converted_flow(source: Path, target: Path, text: str, *, overwrite: bool) -> None:
    """Write `text`, the YAML of the file `source`, to `target`. Other content is replaced only with `overwrite`."""
    if not is_yaml_path(target):
        raise FlowError(f"{target} is not the name of a YAML file.", "End the name with .yaml.", code="bad-request")
    with suppress(OSError):  # Writing reports the error.
        if not overwrite and target.is_file() and target.read_bytes() not in (b"", text.encode()):
            fix = "Choose another name with --to, or replace it with --force."
            raise FlowError(f"{target} exists and has other content.", fix, code="file-exists")
    write_atomically(target, text, source)


def write_atomically(path: Path, text: str, mode_source: Path | None = None) -> None:
    """Replace the file `path` with `text`, or raise `FlowError` and leave it unchanged.

    `text` may contain a secret, so the file gets no permission that `mode_source` or the replaced file lacks.
    """
    target = path.resolve()
    temporary_path = target.with_name(f".{uuid4().hex}.tmp")
    try:
        mode = 0o666
        for existing in (other for other in (target, mode_source) if other and other.exists()):
            mode &= existing.stat().st_mode | 0o600
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise FlowError(f"{path} cannot be written: {error.strerror}.", "Check the path.", code="no-file") from None
