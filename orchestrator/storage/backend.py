"""The interface and the schema that the SQLite and PostgreSQL backends share."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from orchestrator.core.types.errors import StorageError

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

_FORMAT_1 = (
    "CREATE TABLE IF NOT EXISTS canvas_format (version INTEGER NOT NULL)",
    """CREATE TABLE IF NOT EXISTS canvas_sessions (
        flow TEXT NOT NULL,
        session TEXT NOT NULL,
        turns INTEGER NOT NULL,
        updated DOUBLE PRECISION NOT NULL,
        paused INTEGER NOT NULL,
        state BYTEA NOT NULL,
        unfinished INTEGER NOT NULL DEFAULT 0,
        writer TEXT NOT NULL DEFAULT '',
        PRIMARY KEY (flow, session)
    )""",
    """CREATE TABLE IF NOT EXISTS canvas_turns (
        flow TEXT NOT NULL,
        session TEXT NOT NULL,
        number INTEGER NOT NULL,
        created DOUBLE PRECISION NOT NULL,
        remembered INTEGER NOT NULL,
        messages BYTEA NOT NULL,
        trace BYTEA NOT NULL,
        id TEXT NOT NULL,
        chat TEXT,
        alias TEXT,
        feedback BYTEA,
        PRIMARY KEY (flow, session, number)
    )""",
    # `chat` is NULL where it equals the session name.
    "CREATE INDEX IF NOT EXISTS canvas_chats ON canvas_turns (flow, chat) WHERE chat IS NOT NULL",
    # The ids of imported turns, for any owner. They outlive the turns, so that a deleted turn is not imported again.
    """CREATE TABLE IF NOT EXISTS canvas_imported (
        flow TEXT NOT NULL,
        session TEXT NOT NULL,
        id TEXT NOT NULL,
        PRIMARY KEY (flow, session, id)
    )""",
)
GRAPH_TABLES = (
    """canvas_journal (
        thread_id TEXT NOT NULL,
        page INTEGER NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (thread_id, page)
    )""",
    """canvas_history_edits (
        thread_id TEXT NOT NULL,
        number INTEGER NOT NULL,
        turn INTEGER NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (thread_id, number)
    )""",
    """canvas_checkpoint_archives (
        thread_id TEXT NOT NULL,
        turn INTEGER NOT NULL,
        first_id TEXT NOT NULL,
        last_id TEXT NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (thread_id, turn)
    )""",
)
"""The definitions of the tables whose rows belong to a session's `thread_id`, which is the first column of each."""
DAMAGED_PAGE = -1
COPY_FORMAT_1_JOURNAL = f"""INSERT INTO canvas_journal SELECT thread_id,
    CASE WHEN ltrim(task_id, '0123456789') = '' THEN CAST(task_id AS INTEGER) ELSE {DAMAGED_PAGE} END, {{writes.value}}
    FROM {{writes.table}} WHERE checkpoint_id = 'journal' ON CONFLICT DO NOTHING"""
"""Format 1 stored journal pages as the pending writes of a placeholder checkpoint. A damaged one fails only its run."""
_TURN_REFERENCE = "FOREIGN KEY (flow, session, number) REFERENCES canvas_turns ON DELETE CASCADE"
_FORMAT_2 = (
    *(f"CREATE TABLE {definition}" for definition in GRAPH_TABLES),
    COPY_FORMAT_1_JOURNAL,
    "DELETE FROM {writes.table} WHERE checkpoint_id = 'journal'",
    "DELETE FROM checkpoints WHERE checkpoint_id = 'journal'",
    "CREATE INDEX canvas_turns_by_id ON canvas_turns (id, flow)",
    "CREATE INDEX canvas_turns_by_alias ON canvas_turns (alias, flow) WHERE alias IS NOT NULL",
    "CREATE INDEX canvas_sessions_by_time ON canvas_sessions (flow, updated)",
    # Format 1 identified a flow by its resolved path. See `identities.py`.
    "CREATE TABLE canvas_identities (alias TEXT PRIMARY KEY, flow TEXT NOT NULL)",
    "INSERT INTO canvas_identities SELECT DISTINCT flow, flow FROM canvas_sessions",
    "CREATE TABLE canvas_upload_stores (flow TEXT PRIMARY KEY, definition BYTEA NOT NULL)",
    "ALTER TABLE canvas_turns ADD COLUMN failed INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE canvas_turns ADD COLUMN details BYTEA",
    """CREATE TABLE canvas_shared_values (
        flow TEXT NOT NULL,
        session TEXT NOT NULL,
        digest TEXT NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (flow, session, digest)
    )""",
    # The last two columns let a count of turns and sessions read only the index.
    "CREATE INDEX canvas_turns_by_time ON canvas_turns (flow, created, number, session, failed)",
    """CREATE INDEX canvas_rated_turns ON canvas_turns (flow, created, number, session, failed)
        WHERE feedback IS NOT NULL""",
    f"""CREATE TABLE canvas_files (
        flow TEXT NOT NULL,
        session TEXT NOT NULL,
        number INTEGER NOT NULL,
        name TEXT NOT NULL,
        chat TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL,
        mime TEXT NOT NULL,
        content BYTEA NOT NULL,
        PRIMARY KEY (flow, session, number, name),
        {_TURN_REFERENCE}
    )""",
    "CREATE INDEX canvas_files_by_name ON canvas_files (flow, chat, name, created)",
    f"""CREATE TABLE canvas_executions (
        flow TEXT NOT NULL,
        session TEXT NOT NULL,
        number INTEGER NOT NULL,
        first_number INTEGER NOT NULL,
        id TEXT NOT NULL,
        state TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL,
        updated DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (flow, session, number),
        UNIQUE (id, flow, session),
        {_TURN_REFERENCE}
    )""",
    "CREATE INDEX canvas_executions_by_time ON canvas_executions (flow, updated)",
    "CREATE INDEX canvas_executions_by_state ON canvas_executions (flow, state, updated)",
    """CREATE TABLE canvas_leads (
        flow TEXT NOT NULL,
        id TEXT NOT NULL,
        chat TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL,
        contact BYTEA NOT NULL,
        PRIMARY KEY (flow, id)
    )""",
    "CREATE INDEX canvas_leads_by_time ON canvas_leads (flow, created, id)",
    "CREATE INDEX canvas_leads_by_chat ON canvas_leads (flow, chat)",
    """CREATE TABLE canvas_request_counts (
        caller TEXT PRIMARY KEY,
        window_end DOUBLE PRECISION NOT NULL,
        request_count INTEGER NOT NULL
    )""",
    "CREATE INDEX canvas_request_counts_by_time ON canvas_request_counts (window_end)",
)
_MIGRATIONS = (_FORMAT_1, _FORMAT_2)
FORMAT_VERSION = len(_MIGRATIONS)
MAX_ROW_COUNT = 2**61
"""The largest offset or limit. The sum of two fits in a 64-bit integer."""
type Select = tuple[str, Sequence[Any]]
"""A SELECT statement and its parameters."""
_ESCAPE_PREFIX = "\ufdd0escaped:"
"""Begins with a Unicode noncharacter, which is reserved for a program's internal use."""


class DisconnectedError(StorageError):
    """The connection broke before the commit, so the transaction can be retried."""


class WritesTable(NamedTuple):
    """The names of the table and the column in which LangGraph's saver stores pending writes."""

    table: str
    value: str


class Backend(Protocol):
    """A database connection. All its methods are called from one thread."""

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        """LangGraph's saver for this database. It writes within the current transaction."""

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Execute `sql`, which has a `?` for each of `parameters`, and return the rows."""

    def begin_transaction(self, *, write: bool) -> AbstractContextManager[object]:
        """Connect if necessary and begin a transaction. Any database failure is raised as a `StorageError`."""

    def close(self) -> None: ...


def migrate_schema(execute: Callable[[str], Any], version: int, writes: WritesTable) -> None:
    """Upgrade from format `version`, which is 0 for an empty database. The caller holds a write transaction."""
    for statements in _MIGRATIONS[version:]:
        for statement in statements:
            execute(statement.format(writes=writes))
    execute("DELETE FROM canvas_format")
    execute(f"INSERT INTO canvas_format VALUES ({FORMAT_VERSION})")


def select_page(backend: Backend, selects: Sequence[Select], order: str, offset: int, limit: int | None) -> list[Any]:
    """Return one page of the union of `selects`, sorted by `order`. Each reads at most `offset + limit` rows."""
    if not selects:
        return []
    offset, limit = min(offset, MAX_ROW_COUNT), min(limit or MAX_ROW_COUNT, MAX_ROW_COUNT)
    union = " UNION ALL ".join(f"SELECT * FROM ({sql} ORDER BY {order} LIMIT ?) AS matches" for sql, _ in selects)
    parameters = [value for _, values in selects for value in (*values, offset + limit)]
    sql = f"SELECT * FROM ({union}) AS merged ORDER BY {order} LIMIT ? OFFSET ?"
    return backend.execute(sql, [*parameters, limit, offset])


def get_graph_thread_id(thread_id: str) -> str:
    """Return the name under which LangGraph's saver stores the public checkpoints of the session `thread_id`."""
    return f"graph:{thread_id}"


def delete_run(backend: Backend, thread_id: str) -> None:
    """Delete the journal and the checkpoint of the unfinished run of the session `thread_id`."""
    backend.saver.delete_thread(thread_id)
    backend.execute("DELETE FROM canvas_journal WHERE thread_id = ?", [thread_id])


def delete_checkpoints(backend: Backend, thread_id: str) -> None:
    """Delete the public checkpoints of the session `thread_id`. An unfinished run keeps those that it needs."""
    if not backend.execute("SELECT 1 FROM canvas_journal WHERE thread_id = ? LIMIT 1", [thread_id]):
        backend.saver.delete_thread(get_graph_thread_id(thread_id))
    backend.execute("DELETE FROM canvas_checkpoint_archives WHERE thread_id = ?", [thread_id])


def delete_thread(backend: Backend, thread_id: str) -> None:
    """Delete everything that is stored under the `thread_id` of a session."""
    delete_run(backend, thread_id)
    delete_checkpoints(backend, thread_id)
    backend.execute("DELETE FROM canvas_history_edits WHERE thread_id = ?", [thread_id])


def escape_parameters(parameters: Sequence[Any], unsupported: re.Pattern[str]) -> list[Any]:
    """Escape each string in `parameters` that has a character which the database's text type does not support."""
    return [
        _ESCAPE_PREFIX + value.encode("unicode_escape").decode()
        if isinstance(value, str) and (unsupported.search(value) or value.startswith(_ESCAPE_PREFIX))
        else value
        for value in parameters
    ]


def unescape_column(value: Any) -> Any:
    """Reverse `escape_parameters` for one value of a row."""
    if isinstance(value, str) and value.startswith(_ESCAPE_PREFIX):
        return value.removeprefix(_ESCAPE_PREFIX).encode().decode("unicode_escape")
    return value


def check_format_version(version: int, database: object) -> None:
    if version > FORMAT_VERSION:
        cause = (
            f"The database {database} is in format {version}, and this release reads formats up to {FORMAT_VERSION}."
        )
        raise StorageError(cause, "Upgrade canvas-orchestrator. The database was not changed.", code="newer-format")
