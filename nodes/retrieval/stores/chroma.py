"""The Chroma vector store, accessed through its REST API."""

import os
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from itertools import count
from typing import Any
from urllib.parse import quote

from pydantic import Field

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import Json
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.base.documents import flatten_metadata
from orchestrator.nodes.retrieval.api_client import get_optional_key, request_json
from orchestrator.nodes.retrieval.stores.base import CHUNK_ID_PREFIX, VectorRow, VectorStore

_CLOUD_URL, _LOCAL_URL = "https://api.trychroma.com", "http://localhost:8000"
_PAGE_SIZE = 250  # Chroma Cloud returns at most 300 records per request.


class Chroma(VectorStore, export=("chroma", "chromaUpsert", "chromaExistingIndex")):
    """A Chroma collection."""

    tested = "real"

    collection_name: str
    """The name of the collection."""
    chroma_url: str = Field("", alias="chromaURL")
    """The URL of the server. The default is `CHROMA_URL`, or else Chroma Cloud or a local server."""
    filter: Json[dict[str, Any]] = Field({}, alias="chromaMetadataFilter")

    @property
    def stand_in(self) -> str:
        return f"the Chroma collection {self.collection_name}"

    async def _call_api(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        tenant, database = (
            self.read_credential_field("CHROMA_TENANT") or "default_tenant",
            self.read_credential_field("CHROMA_DATABASE") or "default_database",
        )
        default_url = os.environ.get("CHROMA_URL") or (
            _CLOUD_URL if self.read_credential_field("CHROMA_TENANT") else _LOCAL_URL
        )
        base_url = self.chroma_url.strip().rstrip("/") or default_url
        headers = {"x-chroma-token": get_optional_key(self, "CHROMA_API_KEY", base_url, _CLOUD_URL, "CHROMA_URL")}
        url = f"{base_url}/api/v2/tenants/{tenant}/databases/{database}/collections{path}"
        return await request_json(self, method, url, headers=headers, json=body, trusted=not self.chroma_url, **options)

    async def _fetch_collection(self) -> Any:
        return await self._call_api("GET", f"/{quote(self.collection_name, safe='')}", missing_ok=True)

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        if not (collection := await self._fetch_collection()):
            cause = f"There is no collection {self.collection_name}."
            raise FlowError(cause, "Fill it with `orchestrator upsert`.", code="empty-store")
        where = (
            {"$and": [{name: value} for name, value in metadata_filter.items()]}
            if len(metadata_filter) > 1
            else metadata_filter or None
        )
        fields = ["documents", "metadatas", "distances"]
        body = {"query_embeddings": [vector], "n_results": k, "where": where, "include": fields}
        response = await self._call_api("POST", f"/{collection['id']}/query", body)
        configuration = collection.get("configuration_json") or {}  # Chroma Cloud's index type is SPANN.
        space = (configuration.get("hnsw") or configuration.get("spann") or {}).get("space") or "l2"
        return [
            SearchHit(
                Source(text or "", _from_chroma_metadata(metadata or {})), 1 - distance / (2 if space == "l2" else 1)
            )
            for text, metadata, distance in zip(*(response[field][0] for field in fields), strict=True)
        ]

    async def _iter_records(self, *fields: str) -> AsyncIterator[tuple[Any, ...]]:
        """Yield a tuple for each record, with its id followed by the values of `fields`."""
        if collection := await self._fetch_collection():
            for offset in count(0, _PAGE_SIZE):
                body = {"include": fields, "limit": _PAGE_SIZE, "offset": offset}
                if not (page := await self._call_api("POST", f"/{collection['id']}/get", body))["ids"]:
                    return
                for record in zip(*(page[field] for field in ("ids", *fields)), strict=True):
                    yield record

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        return {key async for (key,) in self._iter_records() if key.startswith(prefix)}

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        records = self._iter_records("documents", "metadatas")
        return [
            Source(text, metadata or {})
            async for key, text, metadata in records
            if text in texts and not key.startswith(CHUNK_ID_PREFIX)
        ]

    async def ensure_collection(self, dimensions: int) -> None:
        await self._call_api("POST", "", {"name": self.collection_name, "get_or_create": True})

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        records = {
            "ids": [row.id for row in rows],
            "embeddings": [row.vector.tolist() for row in rows],
            "documents": [row.source.text for row in rows],
            "metadatas": [_to_chroma_metadata(row.source.metadata) or None for row in rows],
        }
        await self._call_api("POST", f"/{(await self._fetch_collection())['id']}/upsert", records)

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        await self._call_api("POST", f"/{(await self._fetch_collection())['id']}/delete", {"ids": ids})


def _to_chroma_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten `metadata`. Flowise stores a chunk's line range as `locFrom` and `locTo`."""
    names = {"loc.lines.from": "locFrom", "loc.lines.to": "locTo"}
    return {
        names.get(key, key): to_text(value) if isinstance(value, list) else value
        for key, value in flatten_metadata(metadata).items()
    }


def _from_chroma_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    if "locFrom" in metadata and "locTo" in metadata:
        metadata["loc"] = {"lines": {"from": metadata.pop("locFrom"), "to": metadata.pop("locTo")}}
    return metadata
