"""Imports CSV files and workbooks into an in-memory SQLite database."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing

from orchestrator.core.config.limits import Limits
from orchestrator.core.types.errors import FlowError
from orchestrator.nodes.base.formats.columns import Column, infer_columns
from orchestrator.nodes.base.formats.tables import Table, read_csv, split_table
from orchestrator.nodes.base.text_extraction import (
    check_decompressed_size,
    measure_zip_members,
    require_parser_module,
    translate_parse_errors,
)

_ZIP_SIGNATURE = b"PK\x03\x04"
_MAX_COMMENT_LENGTH = 500


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def import_tables(files: Sequence[tuple[str, bytes]], limits: Limits) -> tuple[bytes, dict[tuple[str, str], str]]:
    """Return a serialized database of `files`, and the reason for each ambiguous column by table and column name.

    The tables are named `data`, `data1` and so on. A file's tables are ordered by decreasing size, hidden ones last.
    """
    ambiguities, table_count = {}, 0
    with closing(sqlite3.connect(":memory:")) as connection:
        for file_name, content in files:
            with translate_parse_errors(file_name):
                for table, columns in _read_tables(file_name, content, limits):
                    table_name, table_count = f"data{table_count or ''}", table_count + 1
                    _create_table(connection, table_name, table, columns)
                    for column in columns:
                        if column.ambiguity:
                            ambiguities[table_name, column.name] = f"{file_name}: {column.ambiguity}"
        connection.commit()
        return connection.serialize(), ambiguities


def _read_tables(name: str, content: bytes, limits: Limits) -> list[tuple[Table, list[Column]]]:
    if content.startswith(_ZIP_SIGNATURE):
        require_parser_module(name, "openpyxl")
        from orchestrator.nodes.base.formats.workbooks import read_workbook

        check_decompressed_size(name, content, measure_zip_members(content), limits)
        tables = [table for table, _ in read_workbook(content, include_annotations=False)]
    else:
        tables = [read_csv(content)]
    try:
        typed_tables = [(part, infer_columns(part)) for table in tables if table.header for part in split_table(table)]
    except ValueError as error:
        fix = "Correct that row. A table needs a header row, and quotes around each cell that contains the separator."
        raise FlowError(f"{name} cannot be read: {error}.", fix, code="bad-file") from None
    if not typed_tables:
        raise FlowError(f"{name} is empty.", "Provide a table with a header row.", code="bad-file")
    return sorted(typed_tables, key=lambda item: (item[0].is_hidden, -sum(len(column.values) for column in item[1])))


def _create_table(connection: sqlite3.Connection, name: str, table: Table, columns: list[Column]) -> None:
    """Create the table `name`. The model reads its definition, so comments there give the title and the units."""
    definitions = (
        f"{quote_identifier(column.name)} {column.type}{_format_comment(column.ambiguity or column.unit)}"
        for column in columns
    )
    title = _format_comment(f"{table.worksheet}{' (hidden)' if table.is_hidden else ''} {table.preamble}".strip())
    connection.execute(f"CREATE TABLE {name}{title} ({', '.join(definitions)})")
    rows = zip(*(column.values for column in columns), strict=True)
    connection.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})", rows)


def _format_comment(text: str) -> str:
    return text and f" /* {text[:_MAX_COMMENT_LENGTH].replace('*/', '* /')} */"
