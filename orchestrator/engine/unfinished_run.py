"""A read-only view of a session's run that is paused, active, failed or interrupted."""

from dataclasses import dataclass
from typing import Any

from orchestrator.core.runtime.journal import ANSWER_PREFIX, Journal
from orchestrator.core.types.errors import StorageError
from orchestrator.engine.run_progress import read_progress
from orchestrator.storage.backend import Backend
from orchestrator.storage.checkpointer import StoredRun
from orchestrator.storage.codec import decode_pages
from orchestrator.storage.sessions import Session
from orchestrator.storage.turn_inputs import TurnInputs


@dataclass(frozen=True, slots=True)
class UnfinishedRun:
    id: str
    question: str
    """The question or the answer that began the run's latest turn."""
    inputs: TurnInputs
    state: dict[str, Any]
    """The flow's state or variables at the run's latest pause."""


def load_unfinished_run(backend: Backend, session: Session) -> UnfinishedRun | None:
    """Return the unfinished run of `session` with its secrets masked, or None if it has none or it is damaged."""
    journal = Journal()
    try:
        for entries in decode_pages(StoredRun.from_backend(backend, session.thread_id).pages, None):
            journal.entries |= entries
    except StorageError:
        return None
    if not (header := journal.get_entry("run")):
        return None
    request, progress = header["request"], read_progress(journal)
    if progress.said is None:
        return UnfinishedRun(
            header["id"], request.get("question", ""), TurnInputs.from_request(request), progress.state
        )
    answers = (journal.get_entry(ANSWER_PREFIX + pause.id) for pause in progress.closed_pauses)
    inputs = TurnInputs.from_request({}, next(filter(None, answers), None))
    return UnfinishedRun(header["id"], progress.said, inputs, progress.state)
