"""JSON Lines files of chunks. Each line has `pageContent`, and optionally `metadata` and its document's `docId`."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from uuid import uuid4

from orchestrator.core.types.errors import FlowError, RunError
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.result import Source
from orchestrator.nodes.base.documents import to_sources
from orchestrator.nodes.retrieval.loaders.base import read_files


def read_chunk_file(path: Path) -> dict[str, list[Source]]:
    """Return the chunks in `path` by document id, which is an empty string for the lines that have none."""
    documents: dict[str, list[Source]] = {}
    for _, content in read_files(path):
        for line_number, line in enumerate(content.splitlines(), 1):
            try:
                if line.strip():
                    record = json.loads(line)
                    document_id = str(record.get("docId") or "") if isinstance(record, dict) else ""
                    documents.setdefault(document_id, []).extend(to_sources([record]))
            except (ValueError, TypeError) as error:
                fix = 'Write one {"pageContent": ..., "metadata": ...} on each line.'
                raise FlowError(
                    f"Line {line_number} of {path} is not a chunk: {error}.", fix, code="bad-file"
                ) from None
    return documents


def write_chunk_file(path: Path, documents: Mapping[str, Sequence[Source]]) -> None:
    """Replace `path` atomically with the chunks of `documents`."""
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        with temporary_path.open("wb") as file:
            for document_id, chunks in documents.items():
                file.writelines(
                    encode_json(chunk.to_flowise_dict() | {"docId": document_id}) + b"\n" for chunk in chunks
                )
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        temporary_path.unlink(missing_ok=True)
        raise RunError(f"{path} cannot be written: {error.strerror}.", "Make its directory writable.") from None
