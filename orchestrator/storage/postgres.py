"""The PostgreSQL backend. One connection carries a process's transactions and its advisory locks."""

import re
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.rows import tuple_row

from orchestrator.core.types.errors import FlowError, OrchestratorError, StorageError
from orchestrator.storage.backend import (
    FORMAT_VERSION,
    Backend,
    DisconnectedError,
    WritesTable,
    check_format_version,
    escape_parameters,
    migrate_schema,
    unescape_column,
)
from orchestrator.storage.locations import parse_postgres_url, redact_location
from orchestrator.storage.locks import compute_lock_id

UNREACHABLE = "unreachable"
_UNSUPPORTED_CHARACTERS = re.compile(r"[\x00\ud800-\udfff]")
_WRITES = WritesTable("checkpoint_writes", "blob")
_TIMEOUT_SECONDS = 30
"""The timeout for a table lock, and for reconnecting after a lost connection."""
_CLIENT_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
_SERVER_DEFAULTS = {"lock_timeout": f"{_TIMEOUT_SECONDS}s", "tcp_keepalives_idle": "10", "tcp_keepalives_interval": "2"}
"""Applied unless the operator has set them. Keepalives release the locks of a client that becomes unreachable."""
_FIXES_BY_SQLSTATE = {
    "55P03": "Another program keeps it locked. End that transaction, and try again.",
    "53100": "Free some disk space. No stored data is lost.",
    "25006": "Use a writable database.",
    "42501": "Grant this user permission to create and modify tables.",
    "XX001": "Restore the database from a backup.",
}


class PostgresBackend:
    def __init__(self, url: str) -> None:
        self._redacted_url = redact_location(url)
        self._parameters: dict[str, Any] = _CLIENT_DEFAULTS | parse_postgres_url(url)
        self._saver: PostgresSaver
        self._connection: psycopg.Connection[Any] | None = None
        self.requested_locks: set[int] = set()
        """The advisory locks to hold. Any thread may change the set, and each transaction first applies the changes."""
        self.granted_locks: set[int] = set()

    @property
    def saver(self) -> PostgresSaver:
        return self._saver

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        assert self._connection
        cursor = self._connection.cursor(row_factory=tuple_row)
        cursor.execute(
            sql.replace("%", "%%").replace("?", "%s").encode(), escape_parameters(parameters, _UNSUPPORTED_CHARACTERS)
        )
        return [tuple(map(unescape_column, row)) for row in cursor.fetchall()] if cursor.description else []

    @contextmanager
    def begin_transaction(self, *, write: bool) -> Iterator[None]:
        may_retry = False
        try:
            connection = (
                self._connection if self._connection and not self._connection.closed else self._connect_with_retries()
            )
            may_retry = True
            self._update_locks()
            with connection.transaction():
                yield
                may_retry = not write  # A commit without a response may have succeeded.
        except psycopg.Error as error:
            raise self._translate_error(error, may_retry) from None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _update_locks(self) -> None:
        """Acquire and release locks to match `requested_locks`, which also restores them on a new connection.

        If another process has taken a session in the meantime, the turn fails at its next write.
        """
        requested = self.requested_locks.copy()
        if obsolete := self.granted_locks - requested:
            self.execute("SELECT pg_advisory_unlock(n) FROM unnest(?::bigint[]) n", [list(obsolete)])
            self.granted_locks -= obsolete
        if missing := requested - self.granted_locks:
            rows = self.execute("SELECT n FROM unnest(?::bigint[]) n WHERE pg_try_advisory_lock(n)", [list(missing)])
            self.granted_locks.update(lock_id for (lock_id,) in rows)

    def _translate_error(self, error: psycopg.Error, may_retry: bool) -> OrchestratorError:
        reason = str(error).partition("\n")[0].rstrip(".")
        if isinstance(error, psycopg.DataError | psycopg.errors.ProgramLimitExceeded):
            return FlowError(
                f"PostgreSQL cannot store this name: {reason}.", "Use a shorter name without special characters."
            )
        cause = f"The database {self._redacted_url} cannot be used: {reason}."
        if fix := _FIXES_BY_SQLSTATE.get(error.sqlstate or ""):
            return StorageError(cause, fix)
        if self._connection is None or self._connection.closed:
            error_type = DisconnectedError if may_retry else StorageError
            return error_type(cause, "Check the URL, and that the server is running.", code=UNREACHABLE)
        return StorageError(cause, "See the server's log.")

    def _connect_with_retries(self) -> psycopg.Connection[Any]:
        deadline = time.monotonic() + (_TIMEOUT_SECONDS if self._connection else 0)
        while True:
            try:
                return self._open_connection()
            except psycopg.OperationalError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.2)

    def _open_connection(self) -> psycopg.Connection[Any]:
        connection: psycopg.Connection[Any] = psycopg.connect(**self._parameters, autocommit=True)
        try:
            for name, value in _SERVER_DEFAULTS.items():
                sql = "SELECT set_config(name, %s, false) FROM pg_settings WHERE name = %s AND source = 'default'"
                connection.execute(sql, [value, name])
            self._saver = PostgresSaver(connection)
            self._set_up_schema(connection)
        except BaseException:
            connection.close()
            raise
        self._connection, self.granted_locks = connection, set()
        return connection

    def _set_up_schema(self, connection: psycopg.Connection[Any]) -> None:
        if self._read_version(connection) < FORMAT_VERSION:
            # A statement that waited for the lock would deadlock with the saver's CREATE INDEX CONCURRENTLY.
            while connection.execute(
                "SELECT 1 WHERE NOT pg_try_advisory_lock(%s)", [compute_lock_id("set-up")]
            ).fetchone():
                time.sleep(0.05)
            if (version := self._read_version(connection)) < FORMAT_VERSION:
                self._saver.setup()
                with connection.transaction():
                    migrate_schema(lambda statement: connection.execute(statement.encode()), version, _WRITES)
            connection.execute("SELECT pg_advisory_unlock_all()")

    def _read_version(self, connection: psycopg.Connection[Any]) -> int:
        sql = "SELECT 1 FROM pg_tables WHERE tablename = 'canvas_format' AND schemaname = current_schema()"
        if not connection.execute(sql).fetchone():
            return 0
        [(version,)] = connection.execute("SELECT max(version) FROM canvas_format").fetchall()
        check_format_version(version, self._redacted_url)
        return int(version)


class _TransactionQueue(Protocol):
    def read[T](self, work: Callable[[Backend], T]) -> Awaitable[T]: ...

    def trigger_transaction(self) -> None: ...


class AdvisoryLocks:
    def __init__(self, database: _TransactionQueue, backend: PostgresBackend) -> None:
        self._database: _TransactionQueue = weakref.proxy(database)
        self._backend = backend

    async def try_acquire(self, lock_id: int) -> bool:
        self._backend.requested_locks.add(lock_id)
        return await self._database.read(lambda _: lock_id in self._backend.granted_locks)

    def release(self, lock_id: int) -> None:
        self._backend.requested_locks.discard(lock_id)
        self._database.trigger_transaction()


def list_advisory_locks(backend: Backend) -> set[int]:
    """Return the ids of the advisory locks that any process holds in this database."""
    sql = """SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
    return {lock_id for (lock_id,) in backend.execute(sql)}
