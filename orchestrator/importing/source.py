"""Reading of a Flowise installation's rows from its database, a workspace export or API records."""

import re
import shutil
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from orchestrator.core.config.limits import Limits
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.engine.export_file import ExportFile
from orchestrator.storage.locations import redact_location

type Row = dict[str, Any]
_DATABASE_FILE = "database.sqlite"
_SQLITE_HEADER = b"SQLite format 3\0"
_EXPORT_KEYS_BY_TABLE = {
    "assistant": ("Assistant", "AssistantOpenAI", "AssistantAzure"),
    "chat_message": ("ChatMessage",),
    "chat_message_feedback": ("ChatMessageFeedback",),
    "custom_template": ("CustomTemplate",),
    "document_store": ("DocumentStore",),
    "document_store_file_chunk": ("DocumentStoreFileChunk",),
    "execution": ("Execution",),
    "tool": ("Tool",),
    "variable": ("Variable",),
}
_IMPORTED_TABLES = (
    *("apikey", "assistant", "chat_flow", "chat_message", "chat_message_feedback", "checkpoints", "credential"),
    *("document_store", "document_store_file_chunk", "execution", "lead", "tool", "variable"),
)
UNSUPPORTED_TABLES = {
    "user": "user accounts",
    "dataset": "data sets",
    "evaluation": "evaluations",
    "evaluator": "evaluators",
    "custom_template": "templates",
    "custom_mcp_server": "saved MCP servers",
    "schedule_record": "schedules",
    "schedule_trigger_log": "logs of scheduled runs",
    "upsert_history": "logs of upserts",
}
"""The description of each table that is only counted, for the report."""
_POSTGRES_SCHEMES = ("postgresql://", "postgres://")
_CONNECTION_STRING = re.compile(r"[a-z][\w+]+:/|:.*@|password\s*=", re.IGNORECASE | re.DOTALL)
"""Matches a source that may contain a password, even if it is a mistyped URL."""
_EXPORT_LIMITS = Limits(file_mb=2000)
_MAX_COPY_ATTEMPTS = 20


def parse_object_column(value: Any) -> Row:
    """Parse `value` as a JSON object. Return an empty row if it is empty or malformed."""
    parsed = try_parse_json_container(value.decode(errors="replace") if isinstance(value, bytes) else value)
    return parsed if isinstance(parsed, dict) else {}


def parse_list_column(value: Any) -> list[Row]:
    parsed = try_parse_json_container(value)
    return [row for row in parsed if isinstance(row, dict)] if isinstance(parsed, list) else []


class Installation:
    """The rows of an installation, addressed by database table name regardless of their source."""

    def __init__(self) -> None:
        self.directory: Path | None = None
        """Flowise's data directory, which contains its encryption key and file storage."""
        self._database: sqlite3.Connection | None = None
        self._is_postgres = False
        self._exported_rows = defaultdict[str, list[Row]](list)
        self._row_indexes: dict[tuple[str, str], dict[Any, list[Row]]] = {}

    @property
    def has_database(self) -> bool:
        return self._database is not None

    def read_rows(self, table: str) -> list[Row]:
        """Return the rows of `table` in insertion order, merging the fields of a row that several sources have."""
        return _merge_rows([*self._select_rows(table), *self._exported_rows[table]])

    def read_rows_where(self, table: str, column: str, value: str) -> list[Row]:
        """Return the rows of `table` whose `column` equals `value`, without reading the whole table."""
        if (table, column) not in self._row_indexes:
            groups = self._row_indexes[table, column] = defaultdict(list)
            for row in self._exported_rows[table]:
                groups[row.get(column)].append(row)
            self._create_index(table, column)
        return _merge_rows(
            [*self._select_rows(table, f'WHERE "{column}" = ?', value), *self._row_indexes[table, column][value]]
        )

    def read_latest_row(self, table: str, column: str, value: str, order: str) -> Row:
        """Return the matching database row with the greatest `order`, or an empty row. Exports are not searched."""
        self._create_index(table, column)
        sql = f'SELECT * FROM "{table}" WHERE "{column}" = ? ORDER BY "{order}" DESC LIMIT 1'
        return next(iter(self._execute_query(table, sql, value)), {})

    def count_rows(self, table: str) -> int:
        """Return the number of rows of `table` in the database, or else in the exports."""
        rows = self._execute_query(table, f'SELECT count(*) AS n FROM "{table}"')
        return rows[0]["n"] if rows else len(_merge_rows(self._exported_rows[table]))

    def count_rows_by(self, table: str, column: str) -> Counter[str]:
        """Return the number of rows of `table` for each value of `column`, in the source that has the most."""
        rows = self._execute_query(table, f'SELECT "{column}" AS value, count(*) AS n FROM "{table}" GROUP BY 1')
        exported_counts = Counter(str(row.get(column)) for row in _merge_rows(self._exported_rows[table]))
        return Counter({str(row["value"]): row["n"] for row in rows}) | exported_counts

    def _create_index(self, table: str, column: str) -> None:
        self._execute_query(table, f'CREATE INDEX IF NOT EXISTS "by {table}.{column}" ON "{table}" ("{column}")')

    def _select_rows(self, table: str, where: str = "", *values: str) -> list[Row]:
        return self._execute_query(table, f'SELECT * FROM "{table}" {where} ORDER BY rowid', *values)

    def _execute_query(self, table: str, sql: str, *values: str) -> list[Row]:
        """Execute `sql`, or return no rows if `table` does not exist, as in older Flowise versions."""
        database = self._database
        with _report_database_errors():
            if not database or not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
                return []
            return [dict(row) for row in database.execute(sql, values)]

    def _open_database(self, path: Path, stack: ExitStack) -> sqlite3.Connection:
        if self._database:
            raise FlowError("The sources include a second database.", "Import one at a time.", code="bad-source")
        self._database = stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
        self._database.row_factory = sqlite3.Row
        self._database.text_factory = partial(str, encoding="utf-8", errors="replace")
        return self._database

    def add_postgres(self, url: str, stack: ExitStack) -> None:
        try:
            from orchestrator.importing.postgres_source import copy_tables
        except ModuleNotFoundError as error:
            fix = 'In the project directory, run: pip install ".[import,postgres]"'
            raise FlowError(f"Reading PostgreSQL requires {error.name!r}.", fix, code="missing-extra") from None
        database = self._open_database(_create_temporary_directory(stack) / _DATABASE_FILE, stack)
        with _report_database_errors():
            copy_tables(url, database, _IMPORTED_TABLES, UNSUPPORTED_TABLES)
        self._require_flow_table(redact_location(url), "Name the database of Flowise's DATABASE_NAME.")
        self._is_postgres = True

    def add_directory(self, directory: Path, stack: ExitStack) -> None:
        if self._is_postgres and not (directory / _DATABASE_FILE).exists():
            self._set_directory(directory)
        else:
            self.add_file(directory / _DATABASE_FILE, stack)

    def add_file(self, path: Path, stack: ExitStack) -> None:
        with path.open("rb") as file:
            is_database = file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
        if not is_database:
            self._add_export(path)
            return
        copy = _copy_database(path.resolve(), _create_temporary_directory(stack))
        if self._is_postgres:
            self._add_checkpoints(copy)
        else:
            self._open_database(copy, stack)
            fix = "Pass database.sqlite. If Flowise runs on PostgreSQL, pass its URL too."
            self._require_flow_table(str(path), fix)
        self._set_directory(path.parent)

    def _require_flow_table(self, location: str, fix: str) -> None:
        if not self._execute_query("chat_flow", "SELECT 1"):
            raise FlowError(f"{location} is not a Flowise database.", fix, code="bad-source")

    def _set_directory(self, directory: Path) -> None:
        if self.directory:
            raise FlowError(f"{directory} is a second data directory.", "Pass only one.", code="bad-source")
        self.directory = directory
        if (keys_file := directory / "api.json").is_file():  # Older Flowise versions store API keys in this file.
            self._exported_rows["apikey"] += parse_list_column(ExportFile.from_path(keys_file, _EXPORT_LIMITS).document)

    def _add_checkpoints(self, path: Path) -> None:
        """Copy the checkpoints at `path`, because agent memory nodes use SQLite even if Flowise uses PostgreSQL."""
        assert self._database
        columns = "thread_id, checkpoint_id, checkpoint"
        with _report_database_errors(), self._database as database:
            database.execute("ATTACH ? AS memory", [str(path)])
            if database.execute("SELECT 1 FROM memory.sqlite_master WHERE name = 'checkpoints'").fetchall():
                database.execute(f"CREATE TABLE IF NOT EXISTS main.checkpoints ({columns})")
                database.execute(f"INSERT INTO main.checkpoints ({columns}) SELECT {columns} FROM memory.checkpoints")

    def _add_export(self, path: Path) -> None:
        export = ExportFile.from_path(path, _EXPORT_LIMITS)
        document = export.document
        if export.is_fastgpt:
            raise FlowError(f"{path} is a FastGPT flow, which needs no import.", "Run or serve it directly.")
        if isinstance(document, dict) and isinstance(document.get("data"), list):  # This is a paginated API response.
            document = document["data"]
        tables = {"chat_flow": [{"name": path.stem, **record} for record in ExportFile(document).list_flow_records()]}
        if isinstance(document, Mapping):
            tables |= {
                table: [row for name in names for row in parse_list_column(document.get(name))]
                for table, names in _EXPORT_KEYS_BY_TABLE.items()
            }
        if not any(tables.values()):
            fix = "Pass a workspace export, flow records from the API, or database.sqlite."
            raise FlowError(f"{path} contains no Flowise data.", fix, code="bad-source")
        for table, rows in tables.items():
            self._exported_rows[table] += rows


@contextmanager
def open_installation(sources: Sequence[str | Path]) -> Iterator[Installation]:
    """Open `sources`, each of which is a PostgreSQL URL, a file or Flowise's data directory."""
    installation = Installation()
    with ExitStack() as stack:
        # A URL comes first, because it changes the role of the data directory's SQLite database.
        for source in sorted(map(str, sources), key=lambda source: not source.startswith(_POSTGRES_SCHEMES)):
            try:
                _add_source(installation, source, stack)
            except OSError as error:
                cause = f"{error.filename or redact_location(source)} cannot be read: {error.strerror}."
                raise FlowError(cause, "Check the path.", code="no-file") from None
        yield installation


def _add_source(installation: Installation, source: str, stack: ExitStack) -> None:
    path = Path(source)
    if source.startswith(_POSTGRES_SCHEMES):
        installation.add_postgres(source, stack)
    elif _CONNECTION_STRING.search(source) and not path.exists():
        fix = "Write postgresql://USER@HOST:PORT/NAME. For MySQL, pass a workspace export and the API's records."
        raise FlowError("A source is neither a file nor a PostgreSQL URL.", fix, code="bad-source")
    elif path.is_dir():
        installation.add_directory(path, stack)
    else:
        installation.add_file(path, stack)


@contextmanager
def _report_database_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        cause = f"Flowise's database cannot be read: {error}."
        raise FlowError(cause, "Import an intact copy or a workspace export.", code="bad-source") from None


def _create_temporary_directory(stack: ExitStack) -> Path:
    return Path(stack.enter_context(TemporaryDirectory()))


def _merge_rows(rows: list[Row]) -> list[Row]:
    by_id: dict[object, Row] = {}
    for row in rows:
        by_id.setdefault(str(row.get("id") or "") or object(), {}).update(row)
    return list(by_id.values())


def _copy_database(path: Path, directory: Path) -> Path:
    """Copy the database at `path` and its logs to `directory`, retrying if a write occurs during the copy.

    Opening the original, even read-only, would create files next to it and lock out a running Flowise.
    """
    files = [Path(f"{path}{suffix}") for suffix in ("", "-wal", "-journal")]

    def get_signatures() -> dict[Path, tuple[int, int]]:
        return {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.exists()}

    for _ in range(_MAX_COPY_ATTEMPTS):
        try:
            signatures = get_signatures()
            time.sleep(0.02)  # A write within the same file system clock tick would not change the mtime.
            for file in files:
                (directory / file.name).unlink(missing_ok=True)
            for file in signatures:
                shutil.copyfile(file, directory / file.name)
            if get_signatures() == signatures:
                return directory / path.name
        except FileNotFoundError:  # A log file is deleted when its transaction ends.
            continue
    fix = f'Stop Flowise temporarily, or import a copy: sqlite3 {path.name} ".backup copy.sqlite"'
    raise FlowError(f"{path} was modified during each of {_MAX_COPY_ATTEMPTS} copy attempts.", fix, code="busy-source")
