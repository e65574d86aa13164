"""The PostgreSQL vector store. The driver is synchronous, so each call runs in a thread."""

import asyncio
import json
import os
import re
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from orchestrator.core.types.errors import FlowError, RunError
from orchestrator.core.types.fields import Json
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.retrieval.api_client import get_optional_key
from orchestrator.nodes.retrieval.stores.base import (
    CHUNK_ID_PREFIX,
    OWNER_METADATA_KEY,
    VectorRow,
    VectorStore,
    get_id_range,
)

_OPERATORS = {"cosine": "<=>", "euclidean": "<->", "innerProduct": "<#>"}
_SELECT_NEAREST = f"""SELECT {{text}}, metadata, embedding {{operator}} %s::vector AS distance FROM {{table}}
    WHERE coalesce(metadata, '{{{{}}}}') @> %s::jsonb AND coalesce(metadata ->> '{OWNER_METADATA_KEY}' = ANY(%s), true)
    AND {{text}} IS NOT NULL AND embedding IS NOT NULL ORDER BY distance LIMIT %s"""
_CREATE_TABLE = """CREATE EXTENSION IF NOT EXISTS vector; CREATE TABLE IF NOT EXISTS {table}
    (id uuid NOT NULL DEFAULT gen_random_uuid() PRIMARY KEY, {text} text, metadata jsonb, embedding vector)"""
_INSERT_ROWS = """INSERT INTO {table} (id, {text}, metadata, embedding)
    SELECT * FROM unnest(%s::uuid[], %s::text[], %s::text[]::jsonb[], %b::text[]::vector[]) ON CONFLICT DO NOTHING"""
_SELECT_EXTERNAL_CHUNKS = """SELECT {text}, metadata FROM {table}
    WHERE {text} IN (SELECT unnest(%s::text[])) AND id NOT BETWEEN %s AND %s"""
_ESCAPED_NUL = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")
"""Matches an escaped NUL in JSON. PostgreSQL cannot store NUL characters, which text from PDF files often contains."""


class _ConnectionPool:
    """A pool with at most one connection per thread. psycopg's pool would report a refused connection as a timeout."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options, self._idle = options, list[Any]()
        weakref.finalize(self, _close_connections, self._idle)

    def execute_statement(self, statement: Any, values: Sequence[Any]) -> list[Any]:
        """Execute `statement`, which must be idempotent: it is retried if the server closed a pooled connection."""
        import psycopg

        with suppress(IndexError, psycopg.OperationalError):
            return self._execute_and_release(self._idle.pop(), statement, values)
        # Poolers such as PgBouncer lose prepared statements.
        return self._execute_and_release(
            psycopg.connect(**self._options, autocommit=True, prepare_threshold=None), statement, values
        )

    def _execute_and_release(self, connection: Any, statement: Any, values: Sequence[Any]) -> list[Any]:
        try:
            cursor = connection.execute(statement, values or None)
            return list(cursor) if cursor.description else []
        finally:
            if not connection.closed:
                self._idle.append(connection)


def _close_connections(connections: Iterable[Any]) -> None:
    for connection in connections:
        connection.close()


class Postgres(VectorStore, export=("postgres", "postgresUpsert", "postgresExistingIndex")):
    """A PostgreSQL table with pgvector."""

    tested = "real"
    write_batch_size = 500
    unhonoured = {"additionalConfig": "Connection options are taken from libpq's variables, such as PGSSLMODE."}

    host: str = Field("localhost", pattern=r"^[\w.-]+$")
    """The host name of the server."""
    port: int = 5432
    """The port of the server."""
    database: str
    """The name of the database."""
    ssl: bool = False
    """Whether TLS is required. `PGSSLMODE` takes precedence."""
    table_name: str = "documents"
    """The name of the table."""
    schema_name: str = ""
    """The schema of the table. The default follows the search path."""
    content_column_name: str = "pageContent"
    """The column that holds the text."""
    distance_strategy: Literal["cosine", "euclidean", "innerProduct"] = "cosine"
    """The distance function of a search."""
    filter: Json[dict[str, Any]] = Field({}, alias="pgMetadataFilter")
    file_upload: bool = False
    """Whether a session's uploads are written to the store, where only that session finds them."""

    @property
    def stand_in(self) -> str:
        return f"the PostgreSQL table {self.table_name}"

    @property
    def stores_uploads(self) -> bool:
        return self.file_upload

    @property
    def _server_url(self) -> str:
        return f"postgresql://{self.host}:{self.port}"

    def _get_credential(self, default_name: str) -> str | None:
        trusted_urls = (
            [f"postgresql://{host}:{os.environ.get('PGPORT', 5432)}"] if (host := os.environ.get("PGHOST")) else []
        )
        return get_optional_key(self, default_name, self._server_url, *trusted_urls)

    def _get_login_requirement(self) -> Need:
        line = f'"{self._server_url}" = {{ PGUSER = "PGUSER", PGPASSWORD = "PGPASSWORD" }}'
        fix = f"Set PGUSER and PGPASSWORD, and add to the settings file: [credentials] {line}"
        return Need("credential", f"for {self._server_url}", bool(self._get_credential("PGUSER")), fix)

    def needs(self) -> Iterable[Need]:
        return self.get_extra_requirement("postgres", "psycopg"), self._get_login_requirement()

    async def _run_statement(self, statement: str, *values: Any) -> list[Any]:
        if not (requirement := self._get_login_requirement()).met:
            raise FlowError.from_problems([requirement.to_problem()])
        return await asyncio.to_thread(self._run_statement_sync, statement, values)

    def _run_statement_sync(self, statement: str, values: Sequence[Any]) -> list[Any]:
        import psycopg
        from psycopg.sql import SQL, Identifier

        identifiers = {
            "table": Identifier(*filter(None, [self.schema_name, self.table_name])),
            "text": Identifier(self.content_column_name),
            "operator": SQL(_OPERATORS[self.distance_strategy]),
        }
        server_url, timeout_seconds = (
            urlsplit(self.env.rewrite_host(self._server_url)),
            int(self.env.settings.limits.http_seconds) or 1,
        )
        options = {
            "host": server_url.hostname,
            "port": server_url.port,
            "dbname": self.database,
            "user": self._get_credential("PGUSER"),
            "password": self._get_credential("PGPASSWORD") or "none",  # Otherwise libpq would send PGPASSWORD.
            "sslmode": "require" if self.ssl and "PGSSLMODE" not in os.environ else None,
            "connect_timeout": timeout_seconds,
            "tcp_user_timeout": 1000 * timeout_seconds,
        }
        pool: _ConnectionPool = self.env.shared_cache.setdefault(
            ("postgres", *options.values()), _ConnectionPool(options)
        )
        try:
            return pool.execute_statement(SQL(statement).format(**identifiers), values)
        except psycopg.errors.UndefinedTable:
            cause = f"There is no table {self.table_name}."
            raise FlowError(cause, "Fill it with `orchestrator upsert`.", code="empty-store") from None
        except psycopg.Error as error:
            raise RunError(f"PostgreSQL at {server_url.netloc} failed: {error}") from error

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        rows = await self._run_statement(
            _SELECT_NEAREST, _format_vector(vector), json.dumps(metadata_filter), owners, k
        )
        return [SearchHit(Source(text, metadata or {}), self._to_score(distance)) for text, metadata, distance in rows]

    def _to_score(self, distance: float) -> float:
        scores = {"cosine": 1 - distance, "euclidean": 1 - distance**2 / 2, "innerProduct": -distance}
        return scores[self.distance_strategy]

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        try:
            rows = await self._run_statement(
                "SELECT id::text FROM {table} WHERE id BETWEEN %s AND %s", *get_id_range(prefix)
            )
        except FlowError as error:
            if error.problems[0].code != "empty-store":
                raise
            await self._run_statement(_CREATE_TABLE)
            return set()
        return {key for (key,) in rows}

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        rows = await self._run_statement(
            _SELECT_EXTERNAL_CHUNKS, [text for text in texts if "\0" not in text], *get_id_range(CHUNK_ID_PREFIX)
        )
        return [Source(text, metadata or {}) for text, metadata in rows]

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        texts = [row.source.text.replace("\0", "") for row in rows]
        metadata = [_ESCAPED_NUL.sub(r"\1", json.dumps(row.source.metadata, default=str)) for row in rows]
        await self._run_statement(
            _INSERT_ROWS, [row.id for row in rows], texts, metadata, [_format_vector(row.vector) for row in rows]
        )

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        await self._run_statement("DELETE FROM {table} WHERE id = ANY(%s::uuid[])", list(ids))

    async def delete_uploads(self, owners: Sequence[str]) -> None:
        try:
            await self._run_statement(
                f"DELETE FROM {{table}} WHERE metadata ->> '{OWNER_METADATA_KEY}' = ANY(%s)", list(owners)
            )
        except FlowError as error:
            if error.problems[0].code != "empty-store":
                raise


def _format_vector(numbers: Any) -> str:
    import orjson

    return orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY).decode()
