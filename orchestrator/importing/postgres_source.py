"""Copying of a Flowise database from PostgreSQL to a temporary SQLite database."""

import sqlite3
from collections.abc import Iterable
from typing import Any

import psycopg
from psycopg.sql import SQL, Identifier

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import to_text
from orchestrator.storage.locations import parse_postgres_url, redact_location

_CONNECT_TIMEOUT_SECONDS = 10


def copy_tables(url: str, target: sqlite3.Connection, tables: Iterable[str], counted_tables: Iterable[str]) -> None:
    """Copy from one read-only snapshot of the database at `url`, so that Flowise may keep running.

    Args:
        url: The database's URL. No error quotes its password.
        target: The database that receives the tables.
        tables: The tables to copy in insertion order. Those that do not exist are skipped.
        counted_tables: The tables of which only the number of rows is copied.
    """
    parameters: dict[str, Any] = {"connect_timeout": _CONNECT_TIMEOUT_SECONDS} | parse_postgres_url(url)
    try:
        with psycopg.connect(**parameters, prepare_threshold=None) as source, target:
            source.read_only, source.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
            for table in tables:
                if columns := _list_columns(source, table):
                    order = SQL('"createdDate", ctid' if "createdDate" in columns else "ctid")
                    query = SQL("SELECT * FROM {} ORDER BY {}").format(Identifier(table), order)
                    _copy_rows(source, query, target, table)
            for table in counted_tables:
                if _list_columns(source, table):
                    _copy_rows(source, SQL("SELECT NULL AS id FROM {}").format(Identifier(table)), target, table)
    except psycopg.Error as error:
        cause = f"Flowise's database at {redact_location(url)} cannot be read: {str(error).partition('\n')[0]}."
        fix = "Check the URL against Flowise's DATABASE_HOST, DATABASE_PORT, DATABASE_NAME and DATABASE_USER."
        raise FlowError(cause, fix, code="bad-source") from None


def _list_columns(source: psycopg.Connection[Any], table: str) -> list[str]:
    """Return the columns of the `table` on the search path, or an empty list if there is no such table."""
    sql = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(quote_ident(%s)) AND attnum > 0"
    return [name for (name,) in source.execute(sql, [table])]


def _copy_rows(source: psycopg.Connection[Any], query: Any, target: sqlite3.Connection, table: str) -> None:
    with source.cursor("rows") as cursor:  # A named cursor fetches the rows in batches.
        columns = [Identifier(column.name).as_string() for column in cursor.execute(query).description or ()]
        target.execute(f'CREATE TABLE "{table}" ({", ".join(columns)})')
        insert = f'INSERT INTO "{table}" VALUES ({", ".join("?" * len(columns))})'
        target.executemany(insert, (list(map(_to_sqlite_value, row)) for row in cursor))


def _to_sqlite_value(value: Any) -> Any:
    """Return `value` as Flowise stores it in SQLite, where JSON, dates and UUIDs are text."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    return to_text(value) if isinstance(value, dict | list) else str(value)
