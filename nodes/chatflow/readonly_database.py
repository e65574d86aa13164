"""A read-only SQLite database for model-generated queries."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self

from orchestrator.core.config.limits import Limits
from orchestrator.core.sandbox.isolation import run_isolated
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.nodes.base.text_extraction import run_parser
from orchestrator.nodes.chatflow.table_import import import_tables, quote_identifier

_MAX_ROW_COUNT = 200
_MAX_VALUE_BYTES = 2**24
_ALLOWED_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)


@dataclass(frozen=True)
class ReadOnlyDatabase:
    """Queries run in a worker process, because a single row of a result can take gigabytes."""

    source: Path | bytes
    """A database file, or a serialized in-memory database."""
    limits: Limits
    included_tables: Sequence[str] = ()
    ignored_tables: Sequence[str] = ()
    ambiguities: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """The reason for which a query may not read a column, by table name and column name."""

    @classmethod
    def from_files(cls, files: Iterable[tuple[str, bytes]], limits: Limits) -> Self:
        """Import the CSV files and workbooks in `files`, which are pairs of a name and the content."""
        files = list(files)
        names = ", ".join(name for name, _ in files)
        database, ambiguities = run_parser(names, partial(import_tables, files, limits), limits)
        return cls(database, limits, ambiguities=ambiguities)

    def describe_tables(self, row_count: int) -> str:
        """Return the definition and the first `row_count` rows of each visible table."""
        return run_parser("the database", partial(self._describe_tables, row_count), self.limits)

    def execute_query(self, query: str) -> str:
        """Return the rows of `query` as JSON, or raise a `ValueError` that describes the failure.

        Raises `FlowError` if `query` reads an ambiguous column, because no other query can correct that.
        """
        timeout, memory_mb = self.limits.code_seconds, self.limits.document_memory_mb
        try:
            return run_isolated(partial(self._execute_query, query), timeout=timeout, memory_mb=memory_mb)
        except TimeoutError:
            raise ValueError(f"the query was interrupted after {timeout:g} seconds (`code_seconds`)") from None
        except MemoryError:
            raise ValueError(f"the query needed more than {memory_mb:,} MB (`document_memory_mb`)") from None
        except ChildProcessError as error:
            raise ValueError(str(error)) from None

    def _describe_tables(self, row_count: int) -> str:
        with self._open_connection([]) as (connection, definitions):
            queries = {
                sql: f"SELECT * FROM {quote_identifier(name)} LIMIT {row_count}" for name, sql in definitions.items()
            }
            return "\n\n".join(
                f"{sql}\nIts first rows: {self._fetch_rows(connection, query)}" for sql, query in queries.items()
            )

    def _execute_query(self, query: str) -> str:
        read_columns: list[tuple[str, str]] = []
        with self._open_connection(read_columns) as (connection, _):
            rows = self._fetch_rows(connection, query)
        if cause := next(filter(None, map(self.ambiguities.get, read_columns)), None):
            fix = "Correct the column in the file: write numbers like 1234.5 and dates like 2024-01-31."
            raise FlowError(cause, fix, code="bad-file")
        return rows

    @contextmanager
    def _open_connection(
        self, read_columns: list[tuple[str, str]]
    ) -> Iterator[tuple[sqlite3.Connection, dict[str, str]]]:
        """Yield a connection that can only read the visible tables, and their definitions by name.

        The table and the name of each column that a query reads are appended to `read_columns`.
        """
        with ExitStack() as stack:
            try:
                uri = f"{self.source.as_uri()}?mode=ro" if isinstance(self.source, Path) else ":memory:"
                connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
                if isinstance(self.source, bytes):
                    connection.deserialize(self.source)
                tables = dict(connection.execute("SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view')"))
            except sqlite3.Error as error:
                cause = f"{self.source if isinstance(self.source, Path) else 'The table'} cannot be read: {error}."
                raise FlowError(cause, "Check the settings file.", code="bad-file") from None
            visible = set(self.included_tables or tables) - set(self.ignored_tables)
            hidden = {name.lower() for name in tables.keys() - visible} | {"sqlite_master"}
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
            connection.set_authorizer(partial(_authorize_action, hidden, read_columns))
            yield connection, {name: sql for name, sql in tables.items() if name in visible}

    def _fetch_rows(self, connection: sqlite3.Connection, query: str) -> str:
        rows, size = [], 0
        try:
            cursor = connection.execute(query)
            names = [column[0] for column in cursor.description or ()]
            for row in islice(cursor, _MAX_ROW_COUNT + 1):
                size += sum(len(value) for value in row if isinstance(value, str | bytes))
                if size > self.limits.code_output_mb * 2**20:
                    raise ValueError(f"the result is larger than {self.limits.code_output_mb:g} MB (`code_output_mb`)")
                rows.append(dict(zip(names, row, strict=True)))
        except sqlite3.Error as error:
            raise ValueError(str(error)) from None
        truncation_notice = f" (Only the first {_MAX_ROW_COUNT} rows are shown.)" if len(rows) > _MAX_ROW_COUNT else ""
        return to_json_text(rows[:_MAX_ROW_COUNT]) + truncation_notice


def _authorize_action(
    hidden_tables: set[str],
    read_columns: list[tuple[str, str]],
    action: int,
    table: str | None,
    column: str | None,
    *_: str | None,
) -> int:
    if action == sqlite3.SQLITE_READ:
        read_columns.append((str(table), str(column)))
    allowed = action in _ALLOWED_ACTIONS or (action == sqlite3.SQLITE_READ and str(table).lower() not in hidden_tables)
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY
