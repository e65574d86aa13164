"""The Qdrant vector store, accessed through its REST API."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from pydantic import Field

from orchestrator.core.types.fields import Json
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.retrieval.api_client import get_optional_key, request_json
from orchestrator.nodes.retrieval.stores.base import (
    CHUNK_ID_PREFIX,
    OWNER_METADATA_KEY,
    VectorRow,
    VectorStore,
    get_id_range,
)

_WAIT_PARAMS = {"wait": True}


class Qdrant(VectorStore, export=("qdrant", "qdrantUpsert", "qdrantExistingIndex")):
    """A Qdrant collection."""

    tested = "real"

    qdrant_server_url: str
    """The URL of the server."""
    qdrant_collection: str
    """The name of the collection."""
    qdrant_similarity: str = Field("Cosine", examples=["Cosine", "Euclid", "Dot"])
    """The distance function of the collection."""
    qdrant_collection_configuration: Json[dict[str, Any]] = {}
    """Further fields of the request that creates the collection."""
    content_payload_key: str = "content"
    """The payload key that holds the text."""
    metadata_payload_key: str = "metadata"
    """The payload key that holds the metadata."""
    filter: Json[dict[str, Any]] = Field({}, alias="qdrantFilter")
    file_upload: bool = False
    """Whether a session's uploads are written to the store, where only that session finds them."""

    @property
    def stand_in(self) -> str:
        return f"the Qdrant collection {self.qdrant_collection}"

    @property
    def stores_uploads(self) -> bool:
        return self.file_upload

    @property
    def _owner_key(self) -> str:
        return f"{self.metadata_payload_key}.{OWNER_METADATA_KEY}"

    async def _call_api(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        base_url = self.qdrant_server_url.strip().rstrip("/")
        headers = {"api-key": get_optional_key(self, "QDRANT_API_KEY", base_url, "QDRANT_URL")}
        url = f"{base_url}/collections/{quote(self.qdrant_collection, safe='')}{path}"
        response = await request_json(self, method, url, headers=headers, json=body, **options)
        return response and response["result"]

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        if self.file_upload:
            key = {"key": self._owner_key}
            owner_filter = {"should": [{**key, "match": {"any": owners}}, {"is_empty": key}]}
            metadata_filter = {"must": [metadata_filter, owner_filter]} if metadata_filter else owner_filter
        body = {"query": vector, "limit": k, "filter": metadata_filter or None, "with_payload": True}
        points = (await self._call_api("POST", "/points/query", body))["points"]
        is_euclidean = self.qdrant_similarity == "Euclid"
        return [
            SearchHit(self._to_source(point), 1 - point["score"] ** 2 / 2 if is_euclidean else point["score"])
            for point in points
        ]

    def _to_source(self, point: Mapping[str, Any]) -> Source:
        payload = point["payload"]
        return Source(str(payload.get(self.content_payload_key, "")), payload.get(self.metadata_payload_key) or {})

    async def _iter_points(self, prefix: str, *, with_payload: bool) -> AsyncIterator[dict[str, Any]]:
        offset: str | int | None = get_id_range(prefix)[0] if prefix else 0
        while offset is not None and str(offset).startswith(prefix):  # Points are sorted by id.
            body = {"offset": offset or None, "limit": 1000, "with_payload": with_payload}
            page = await self._call_api("POST", "/points/scroll", body, missing_ok=True) or {"points": []}
            for point in page["points"]:
                yield point
            offset = page.get("next_page_offset")

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        return {
            point["id"]
            async for point in self._iter_points(prefix, with_payload=False)
            if point["id"].startswith(prefix)
        }

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        """Scan all points for `texts`, because Qdrant Cloud filters only on indexed fields."""
        points = self._iter_points("", with_payload=True)
        sources = (self._to_source(point) async for point in points if not str(point["id"]).startswith(CHUNK_ID_PREFIX))
        return [source async for source in sources if source.text in texts]

    async def ensure_collection(self, dimensions: int) -> None:
        if await self._call_api("GET", "", missing_ok=True) is None:
            configuration = self.qdrant_collection_configuration
            vectors = {**configuration.get("vectors", {}), "size": dimensions, "distance": self.qdrant_similarity}
            await self._call_api("PUT", "", configuration | {"vectors": vectors})
            if self.file_upload:  # Qdrant Cloud filters only on indexed fields.
                await self._call_api(
                    "PUT", "/index", {"field_name": self._owner_key, "field_schema": "keyword"}, params=_WAIT_PARAMS
                )

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        content_key, metadata_key = self.content_payload_key, self.metadata_payload_key
        points = [
            {
                "id": chunk_id,
                "vector": vector.tolist(),
                "payload": {content_key: source.text, metadata_key: source.metadata},
            }
            for chunk_id, source, vector in rows
        ]
        await self._call_api("PUT", "/points", {"points": points}, params=_WAIT_PARAMS)

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        await self._call_api("POST", "/points/delete", {"points": ids}, params=_WAIT_PARAMS)

    async def delete_uploads(self, owners: Sequence[str]) -> None:
        owner_filter = {"must": [{"key": self._owner_key, "match": {"any": owners}}]}
        await self._call_api("POST", "/points/delete", {"filter": owner_filter}, params=_WAIT_PARAMS, missing_ok=True)
