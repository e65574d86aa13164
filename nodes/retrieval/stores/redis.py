"""The Redis vector store, which requires the search module of Redis 8, Redis Stack or Redis Cloud."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

from pydantic import Field

from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.retrieval.stores.base import CHUNK_ID_PREFIX, VectorRow
from orchestrator.nodes.retrieval.stores.driver import DriverStore

_DISTANCE_FIELD = "vector_score"
_PAGE_SIZE = 1000
_MAX_CANDIDATES = 10_000
"""The number of nearest chunks to which a filter is applied. It is the lowest default of `MAXSEARCHRESULTS`."""
_MISSING_INDEX = re.compile(r"no such index|unknown index name|index not found", re.IGNORECASE)
_GLOB_CHARACTER = re.compile(r"[\\*?\[\]]")


class Redis(DriverStore, export=("redis", "RedisUpsert", "RedisIndex")):
    """A Redis search index over the hashes whose keys start with `doc:INDEX:`."""

    tested = "real"
    extra = driver_module = "redis"
    unhonoured = {"replaceIndex": "An upsert replaces only the chunks of changed documents."}

    index_name: str
    """The name of the search index."""
    content_key: str = "content"
    """The hash field that holds the text."""
    metadata_key: str = "metadata"
    """The hash field that holds the metadata."""
    vector_key: str = Field("content_vector", pattern=r"^\w+$")
    """The hash field that holds the vector."""

    def needs(self) -> Iterable[Need]:
        return *super().needs(), self.get_secret_requirement("REDIS_URL")

    @property
    def stand_in(self) -> str:
        return f"the Redis index {self.index_name}"

    @property
    def _key_prefix(self) -> str:
        return f"doc:{self.index_name}:"

    def get_client_options(self) -> Mapping[str, Any]:
        return {"url": self.env.rewrite_host(self.require_secret("REDIS_URL"))}

    def create_client(self, options: Mapping[str, Any]) -> Any:
        import redis

        timeout_seconds = self.env.settings.limits.http_seconds
        return redis.Redis.from_url(
            **options,
            protocol=2,
            decode_responses=True,
            socket_timeout=timeout_seconds,
            socket_connect_timeout=timeout_seconds,
        )

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        """Widen the search until `k` hits match `metadata_filter`, because the index holds metadata as one text."""
        candidate_count = k
        while True:
            candidates = await self._find_candidates(vector, candidate_count)
            hits = [hit for hit in candidates if metadata_filter.items() <= hit.source.metadata.items()]
            if len(hits) >= k or len(candidates) < candidate_count or candidate_count >= _MAX_CANDIDATES:
                return hits[:k]
            candidate_count = min(10 * candidate_count, _MAX_CANDIDATES)

    async def _find_candidates(self, vector: list[float], count: int) -> list[SearchHit]:
        def search_index(client: Any) -> list[Any]:
            from redis import ResponseError
            from redis.commands.search.query import Query

            query = Query(f"*=>[KNN {count} @{self.vector_key} $vector AS {_DISTANCE_FIELD}]")
            query.return_fields(self.content_key, self.metadata_key, _DISTANCE_FIELD)
            query.sort_by(_DISTANCE_FIELD).paging(0, count).dialect(2)
            try:
                return list(client.ft(self.index_name).search(query, {"vector": _pack_vector(vector)}).docs)
            except ResponseError as error:
                if _MISSING_INDEX.search(str(error)):
                    raise self.create_missing_error() from None
                raise

        return [
            SearchHit(
                Source(fields.get(self.content_key, ""), _decode_metadata(fields.get(self.metadata_key))),
                1 - float(fields[_DISTANCE_FIELD]),
            )
            for fields in map(vars, await self.call_driver(search_index))
        ]

    def _iter_keys(self, client: Any, id_prefix: str) -> Iterator[str]:
        pattern = _GLOB_CHARACTER.sub(r"\\\g<0>", self._key_prefix + id_prefix) + "*"
        yield from client.scan_iter(pattern, _PAGE_SIZE)

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        return await self.call_driver(
            lambda client: {key.removeprefix(self._key_prefix) for key in self._iter_keys(client, prefix)}
        )

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        def iter_sources(client: Any) -> Iterator[Source]:
            keys = (
                key for key in self._iter_keys(client, "") if not key.startswith(self._key_prefix + CHUNK_ID_PREFIX)
            )
            for batch in batched(keys, _PAGE_SIZE, strict=False):
                pipeline = client.pipeline(transaction=False)
                for key in batch:
                    pipeline.hmget(key, self.content_key, self.metadata_key)
                rows = pipeline.execute()
                yield from (Source(text, _decode_metadata(metadata)) for text, metadata in rows if text in texts)

        return await self.call_driver(lambda client: list(iter_sources(client)))

    async def ensure_collection(self, dimensions: int) -> None:
        def create_index(client: Any) -> None:
            from redis import ResponseError
            from redis.commands.search.field import TextField, VectorField
            from redis.commands.search.index_definition import IndexDefinition, IndexType

            vector_options = {"TYPE": "FLOAT32", "DIM": dimensions, "DISTANCE_METRIC": "COSINE"}
            fields = [
                VectorField(self.vector_key, "HNSW", vector_options),
                TextField(self.content_key),
                TextField(self.metadata_key),
            ]
            definition = IndexDefinition(prefix=[self._key_prefix], index_type=IndexType.HASH)  # type: ignore[no-untyped-call]
            try:
                client.ft(self.index_name).create_index(fields, definition=definition)
            except ResponseError as error:
                if "already exists" not in str(error):
                    raise

        await self.call_driver(create_index)
        # Redis accepts a hash whose vector has the wrong size and omits it from the index, but rejects such a query.
        await self._find_candidates([1.0] * dimensions, 1)

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        def write_hashes(client: Any) -> None:
            pipeline = client.pipeline(transaction=False)
            for chunk_id, source, vector in rows:
                fields = {
                    self.vector_key: _pack_vector(vector),
                    self.content_key: source.text,
                    self.metadata_key: _encode_metadata(source.metadata),
                }
                pipeline.hset(self._key_prefix + chunk_id, mapping=fields)
            pipeline.execute()

        await self.call_driver(write_hashes)

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        await self.call_driver(lambda client: client.delete(*(self._key_prefix + chunk_id for chunk_id in ids)))


def _pack_vector(vector: Any) -> bytes:
    import numpy as np

    return np.asarray(vector, "<f4").tobytes()


def _encode_metadata(metadata: Mapping[str, Any]) -> str:
    """Return `metadata` as JSON with escaped hyphens, which is the only form that Flowise's node can decode."""
    return json.dumps(metadata, ensure_ascii=False, default=str).replace("-", "\\-")


def _decode_metadata(text: str | None) -> dict[str, Any]:
    """Decode JSON in which LangChain.js escaped the hyphens and, in its later versions, the colons and quotes."""
    text = (text or "{}").replace("\\-", "-")
    if text.startswith('{\\"'):
        text = text.replace("\\:", ":").replace('\\"', '"')
    return dict(json.loads(text))
