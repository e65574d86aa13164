"""The files that callers uploaded. Each belongs to a turn, and is deleted with it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from orchestrator.storage.backend import Backend
from orchestrator.storage.sessions import Session


class StoredFile(NamedTuple):
    name: str
    mime: str
    content: bytes


def attach_files(backend: Backend, session: Session, files: Iterable[StoredFile], number: int | None = None) -> None:
    """Add `files` to the turn `number` of `session`, or to its latest turn. Each replaces a file of the same name."""
    sql = """INSERT INTO canvas_files SELECT flow, session, number, ?, coalesce(chat, session), created, ?, ?
        FROM canvas_turns WHERE flow = ? AND session = ? AND number = coalesce(?, number) ORDER BY number DESC LIMIT 1
        ON CONFLICT (flow, session, number, name) DO UPDATE SET mime = excluded.mime, content = excluded.content"""
    for file in files:
        backend.execute(sql, (*file, *session.key, number))


def find_file(backend: Backend, flows: Sequence[str], chat: str, name: str) -> StoredFile | None:
    """Return the latest file called `name` in `chat`, under the first of the flow keys `flows` that has one."""
    sql = """SELECT name, mime, content FROM canvas_files WHERE flow = ? AND chat = ? AND name = ?
        ORDER BY created DESC LIMIT 1"""
    return next((StoredFile(*row) for flow in flows for row in backend.execute(sql, (flow, chat, name))), None)


def list_file_types(backend: Backend, session: Session, number: int) -> dict[str, str]:
    """Return the media type of each file of the turn `number`, by file name."""
    sql = "SELECT name, mime FROM canvas_files WHERE flow = ? AND session = ? AND number = ? ORDER BY name"
    return dict(backend.execute(sql, (*session.key, number)))
