"""The Pinecone vector store, accessed through its REST API."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import batched
from typing import Any
from urllib.parse import quote

from pydantic import Field

from orchestrator.core.runtime.lazy import Lazy
from orchestrator.core.types.fields import Json
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.base.documents import flatten_metadata
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.retrieval.api_client import request_json
from orchestrator.nodes.retrieval.stores.base import CHUNK_ID_PREFIX, OWNER_METADATA_KEY, VectorRow, VectorStore

PINECONE = Service("https://api.pinecone.io", "PINECONE_API_KEY", "PINECONE_CONTROLLER_HOST")
_API_VERSION = "2026-10"


class Pinecone(VectorStore, export=("pinecone", "pineconeUpsert", "pineconeExistingIndex")):
    """A Pinecone index."""

    tested = "wire"
    write_batch_size = 24  # A request is limited to 2 MB, and a vector of 3,072 numbers is 65 KB of JSON.

    pinecone_index: str
    """The name of the index."""
    pinecone_namespace: str = ""
    """The namespace within the index."""
    pinecone_text_key: str = "text"
    """The metadata key that holds the text."""
    filter: Json[dict[str, Any]] = Field({}, alias="pineconeMetadataFilter")
    file_upload: bool = False
    """Whether a session's uploads are written to the store, where only that session finds them."""

    def needs(self) -> Iterable[Need]:
        return PINECONE.needs(self)

    @property
    def stand_in(self) -> str:
        return f"the Pinecone index {self.pinecone_index}"

    @property
    def stores_uploads(self) -> bool:
        return self.file_upload

    @cached_property
    def _description(self) -> Lazy[dict[str, Any]]:
        return Lazy()

    async def _send_request(self, method: str, url: str, **options: Any) -> Any:
        headers = {"Api-Key": PINECONE.resolve_endpoint(self)[1], "X-Pinecone-Api-Version": _API_VERSION}
        return await request_json(self, method, url, headers=headers, trusted=True, **options)

    async def _describe_index(self) -> dict[str, Any]:
        url = f"{PINECONE.get_base_url().rstrip('/')}/indexes/{quote(self.pinecone_index, safe='')}"
        return await self._description.get_or_build(lambda: self._send_request("GET", url))

    async def _describe_vectors(self) -> dict[str, Any]:
        """Return the `dimension` and `metric` of the index. Pinecone Local reports them outside the schema."""
        description = await self._describe_index()
        fields = description.get("schema", {}).get("fields", {}).values()
        return next((field for field in fields if field.get("dimension")), description)

    async def _call_index(self, method: str, path: str, *, missing_ok: bool = False, **fields: Any) -> Any:
        scheme, host = (
            PINECONE.get_base_url().partition(":")[0],
            (await self._describe_index())["host"].rpartition("://")[2],
        )
        fields = {name: value for name, value in {"namespace": self.pinecone_namespace, **fields}.items() if value}
        payload = {"params" if method == "GET" else "json": fields}
        return await self._send_request(method, f"{scheme}://{host}{path}", missing_ok=missing_ok, **payload)

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        if self.file_upload:
            owner_filter = {"$or": [{OWNER_METADATA_KEY: {"$in": owners}}, {OWNER_METADATA_KEY: {"$exists": False}}]}
            metadata_filter = {"$and": [metadata_filter, owner_filter]} if metadata_filter else owner_filter
        response = await self._call_index(
            "POST", "/query", vector=vector, topK=k, filter=metadata_filter, includeMetadata=True
        )
        is_euclidean = (await self._describe_vectors()).get("metric") == "euclidean"
        return [
            SearchHit(self._to_source(match), 1 - match["score"] / 2 if is_euclidean else match["score"])
            for match in response.get("matches", [])
        ]

    def _to_source(self, match: Mapping[str, Any]) -> Source:
        metadata = match.get("metadata") or {}
        return Source(str(metadata.pop(self.pinecone_text_key, "")), metadata)

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        """Query with an arbitrary vector and a filter on `texts`, because the list endpoint returns only ids."""
        arbitrary_vector, sources = [1.0] * (await self._describe_vectors())["dimension"], list[Source]()
        for batch in batched(sorted(texts), self.write_batch_size, strict=False):
            metadata_filter = {self.pinecone_text_key: {"$in": list(batch)}}
            response = await self._call_index(
                "POST", "/query", vector=arbitrary_vector, topK=500, filter=metadata_filter, includeMetadata=True
            )
            sources += (
                self._to_source(match)
                for match in response.get("matches", [])
                if not match["id"].startswith(CHUNK_ID_PREFIX)
            )
        return sources

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        chunk_ids: set[str] = set()
        token = None
        while True:
            page = await self._call_index("GET", "/vectors/list", prefix=prefix, paginationToken=token)
            chunk_ids.update(vector["id"] for vector in page.get("vectors", []))
            if not (token := (page.get("pagination") or {}).get("next")):
                return chunk_ids

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        vectors = [
            {
                "id": chunk_id,
                "values": vector.tolist(),
                "metadata": flatten_metadata(source.metadata) | {self.pinecone_text_key: source.text},
            }
            for chunk_id, source, vector in rows
        ]
        await self._call_index("POST", "/vectors/upsert", vectors=vectors)

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        await self._call_index("POST", "/vectors/delete", ids=ids)

    async def delete_uploads(self, owners: Sequence[str]) -> None:
        await self._call_index("POST", "/vectors/delete", filter={OWNER_METADATA_KEY: {"$in": owners}}, missing_ok=True)
