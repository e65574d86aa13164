"""The rows that are stored beside a turn, so that the server can look up its files and its run."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.node_spec import FlowKind
from orchestrator.core.types.request import Upload
from orchestrator.core.types.result import Result
from orchestrator.engine.run_records import STOPPED_MESSAGE
from orchestrator.storage.backend import Backend
from orchestrator.storage.executions import ExecutionState, record_execution
from orchestrator.storage.files import StoredFile, attach_files
from orchestrator.storage.sessions import Session

_MAX_FILE_NAME_LENGTH = 255
"""The limit of common file systems. A much longer name does not fit in a PostgreSQL index."""


def add_index_writes(
    append_turn: Callable[[Backend], None],
    session: Session,
    kind: FlowKind,
    uploads: Sequence[Upload],
    result: Result,
    error: str | None,
) -> Callable[[Backend], None]:
    """Return `append_turn`, extended to store the files in `uploads` and to index an Agentflow V2 run."""
    if not uploads and kind != "agentflow":
        return append_turn
    files, state = _decode_files(uploads), _get_execution_state(result, error)
    started = min((step.started for step in result.steps), default=time.time())

    def append_indexed_turn(backend: Backend) -> None:
        append_turn(backend)
        attach_files(backend, session, files)
        if kind == "agentflow":
            record_execution(backend, session, result.run, state, started)

    return append_indexed_turn


def _decode_files(uploads: Sequence[Upload]) -> list[StoredFile]:
    files = []
    for upload in uploads:
        if upload.type in ("file", "audio") and 0 < len(upload.name) <= _MAX_FILE_NAME_LENGTH:
            with suppress(FlowError):  # Invalid data is an error only for a node that reads it.
                files.append(StoredFile(upload.name, upload.mime, upload.decode_content()))
    return files


def _get_execution_state(result: Result, error: str | None) -> ExecutionState:
    if error:
        return "TERMINATED" if error == STOPPED_MESSAGE else "ERROR"
    return "STOPPED" if result.pauses else "FINISHED"
