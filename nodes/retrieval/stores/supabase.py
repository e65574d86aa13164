"""The Supabase vector store, accessed through its REST API."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from pydantic import Field

from orchestrator.core.http.messages import HttpResponse, get_display_origin
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.fields import Json
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.retrieval.api_client import get_optional_key
from orchestrator.nodes.retrieval.stores.base import VectorRow, VectorStore

_API_KEY_VARIABLE = "SUPABASE_API_KEY"
_CHUNK_ID_KEY = "chunkId"  # A table's primary key is usually an integer, so the chunk id is stored in the metadata.
_CHUNK_ID_COLUMN = f"metadata->>{_CHUNK_ID_KEY}"
_NOT_NULL_VIOLATION = "23502"


class Supabase(VectorStore, export=("supabase", "supabaseUpsert", "supabaseExistingIndex")):
    """A Supabase table, and the function that searches it."""

    tested = "wire"

    url: str = Field(alias="supabaseProjUrl")
    """The URL of the project."""
    table_name: str
    """The name of the table."""
    query_name: str
    """The name of the SQL function that searches the table."""
    filter: Json[dict[str, Any]] = Field({}, alias="supabaseMetadataFilter")
    rpc_filter: str = Field("", alias="supabaseRPCFilter")
    """Legacy: an RPC filter, which `check` rejects. Use `supabaseMetadataFilter`."""

    @property
    def stand_in(self) -> str:
        return f"the Supabase table {self.table_name}"

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if self.rpc_filter.strip():  # Ignoring the filter could expose rows that it is meant to exclude.
            yield Problem(
                "bad-input",
                "An RPC filter is not supported.",
                "Use the metadata filter, or filter in the SQL function.",
            )

    def needs(self) -> Iterable[Need]:
        fix = f"Set {_API_KEY_VARIABLE}, and SUPABASE_URL to {get_display_origin(self.url)}."
        yield Need(
            "credential",
            _API_KEY_VARIABLE,
            bool(get_optional_key(self, _API_KEY_VARIABLE, self.url, "SUPABASE_URL")),
            fix,
        )

    async def _send_request(self, method: str, path: str, **request: Any) -> HttpResponse:
        key = get_optional_key(self, _API_KEY_VARIABLE, self.url, "SUPABASE_URL")
        headers = {"apikey": key, "Authorization": key and f"Bearer {key}"}
        return await self.http.request(
            method, f"{self.url.strip().rstrip('/')}/rest/v1/{path}", headers=headers, **request
        )

    @property
    def _table_path(self) -> str:
        return quote(self.table_name, safe="")

    async def _iter_rows(self, columns: str, condition: str) -> AsyncIterator[dict[str, Any]]:
        params, offset = {"select": columns, _CHUNK_ID_COLUMN: condition, "order": "id", "limit": 1000}, 0
        while page := _read_json(await self._send_request("GET", self._table_path, params=params | {"offset": offset})):
            offset += len(page)
            for row in page:
                yield row

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        body = {"query_embedding": vector, "match_count": k, "filter": metadata_filter}
        rows = _read_json(await self._send_request("POST", f"rpc/{quote(self.query_name, safe='')}", json=body))
        return [SearchHit(_to_source(row), row.get("similarity")) for row in rows]

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        return {row[_CHUNK_ID_KEY] async for row in self._iter_rows(_CHUNK_ID_COLUMN, f"like.{prefix}*")}

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        return [
            _to_source(row) async for row in self._iter_rows("content,metadata", "is.null") if row["content"] in texts
        ]

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        records = [
            {"content": source.text, "metadata": source.metadata | {_CHUNK_ID_KEY: key}, "embedding": vector.tolist()}
            for key, source, vector in rows
        ]
        response = await self._send_request("POST", self._table_path, json=records)
        if not response.ok and _NOT_NULL_VIOLATION in response.text:  # The table does not generate ids.
            records_with_ids = [record | {"id": row.id} for record, row in zip(records, rows, strict=True)]
            response = await self._send_request("POST", self._table_path, json=records_with_ids)
        response.raise_for_status()

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        (
            await self._send_request("DELETE", self._table_path, params={_CHUNK_ID_COLUMN: f"in.({','.join(ids)})"})
        ).raise_for_status()


def _read_json(response: HttpResponse) -> Any:
    response.raise_for_status()
    return response.json()


def _to_source(row: Mapping[str, Any]) -> Source:
    return Source(
        row["content"] or "", {name: value for name, value in (row["metadata"] or {}).items() if name != _CHUNK_ID_KEY}
    )
