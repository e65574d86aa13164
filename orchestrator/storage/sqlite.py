"""The SQLite backend."""

import os
import re
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.core.types.errors import StorageError
from orchestrator.storage.backend import (
    COPY_FORMAT_1_JOURNAL,
    FORMAT_VERSION,
    GRAPH_TABLES,
    WritesTable,
    check_format_version,
    escape_parameters,
    migrate_schema,
    unescape_column,
)

if TYPE_CHECKING:
    from langgraph.checkpoint.sqlite import SqliteSaver

_BUSY_TIMEOUT_SECONDS = 30
_WRITES = WritesTable("writes", "value")
_UNSUPPORTED_CHARACTERS = re.compile(r"[\ud800-\udfff]")
_FIXES_BY_ERROR_NAME = {
    "SQLITE_BUSY": "Another program keeps it locked. Close that program, and try again.",
    "SQLITE_FULL": "Free some disk space. No stored data is lost.",
    "SQLITE_READONLY": "Make the file and its directory writable, or use another database.",
    "SQLITE_CANTOPEN": "Check the path and its permissions.",
    "SQLITE_NOTADB": "Name another file. This one was not changed.",
    "SQLITE_CORRUPT": "Restore the database from a backup, or try `sqlite3 FILE .recover`.",
}


def _create_saver(connection: sqlite3.Connection) -> SqliteSaver:
    from orchestrator.storage.sqlite_saver import TransactionalSaver

    return TransactionalSaver(connection)


class SqliteBackend:
    def __init__(self, path: Path | None) -> None:
        """If `path` is None, the database is in memory."""
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._connection_lock = threading.RLock()
        if path:
            with _registry_lock:
                _file_backends.add(self)

    @property
    def connection(self) -> sqlite3.Connection:
        self._connection = self._connection or self._open_connection()
        return self._connection

    @property
    def saver(self) -> SqliteSaver:
        return _create_saver(self.connection)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.connection.execute(sql, escape_parameters(parameters, _UNSUPPORTED_CHARACTERS)).fetchall()

    @contextmanager
    def begin_transaction(self, *, write: bool) -> Iterator[None]:
        try:
            with self._connection_lock, self.connection:
                self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield
        except (sqlite3.Error, OSError) as error:
            error_name = "_".join(getattr(error, "sqlite_errorname", "SQLITE_CANTOPEN").split("_")[:2])
            fix = _FIXES_BY_ERROR_NAME.get(error_name, "Check the disk and its free space.")
            raise StorageError(f"The database {self._path} cannot be used: {error}.", fix) from error

    def close(self) -> None:
        """Close the connection. The next transaction opens a new one."""
        with self._connection_lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _open_connection(self) -> sqlite3.Connection:
        if self._path and not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))  # Conversations are private.
        connection = sqlite3.connect(
            self._path or ":memory:", timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.text_factory = lambda data: unescape_column(data.decode())
        try:
            self._set_up_schema(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _set_up_schema(self, connection: sqlite3.Connection) -> None:
        # Small pages and a short log keep the files close to the size of their data.
        connection.executescript(
            "PRAGMA foreign_keys=ON; PRAGMA synchronous=FULL; PRAGMA page_size=4096;"
            "PRAGMA wal_autocheckpoint=64; PRAGMA journal_size_limit=300000"
        )
        if (version := self._read_version(connection)) == FORMAT_VERSION:
            return
        saver, deadline = _create_saver(connection), time.monotonic() + _BUSY_TIMEOUT_SECONDS
        while not (version or saver.is_setup):
            try:
                saver.setup()
            except sqlite3.OperationalError as error:
                # SQLite does not wait for the lock when several processes switch a new file to WAL at once.
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        try:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                # Another process may have migrated since `version` was read.
                migrate_schema(connection.execute, self._read_version(connection), _WRITES)
        except sqlite3.OperationalError as error:
            # A read-only file in an older format can still be read, without the newer indexes.
            if not (version and error.sqlite_errorname.startswith("SQLITE_READONLY")):
                raise
            for definition in GRAPH_TABLES:
                connection.execute(f"CREATE TEMPORARY TABLE {definition}")
            connection.execute(COPY_FORMAT_1_JOURNAL.format(writes=_WRITES))

    def _read_version(self, connection: sqlite3.Connection) -> int:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'canvas_format'").fetchone():
            return 0
        version: int = connection.execute("SELECT max(version) FROM canvas_format").fetchone()[0]
        check_format_version(version, self._path)
        return version


_file_backends = weakref.WeakSet[SqliteBackend]()
_registry_lock = threading.RLock()
_fork_locks = ExitStack()


def _close_before_fork() -> None:
    """Close every file, and keep it closed until the fork has happened.

    A child inherits SQLite's record of its file locks but not the locks. So a parent that exits would find no other
    user of the write-ahead log, and delete the log that the child still writes to.
    """
    _registry_lock.acquire()
    for backend in list(_file_backends):
        _fork_locks.enter_context(backend._connection_lock)
        backend.close()


def _release_after_fork() -> None:
    _fork_locks.close()
    _registry_lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_release_after_fork, after_in_child=_release_after_fork
    )
