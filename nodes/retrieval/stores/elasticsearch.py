"""The Elasticsearch vector store."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from orchestrator.core.types.errors import Problem, RunError
from orchestrator.core.types.fields import drop_none_values
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.retrieval.stores.base import CHUNK_ID_PREFIX, VectorRow
from orchestrator.nodes.retrieval.stores.driver import DriverStore

_SOURCE_FIELDS = ["text", "metadata"]
_MIN_CANDIDATES = 200
"""The `num_candidates` of LangChain.js. Elasticsearch requires at least `k`."""


class Elasticsearch(DriverStore, export=("elasticsearch", "ElasticsearchUpsert", "ElasticsearchIndex")):
    """An Elasticsearch index with the fields `text`, `metadata` and `embedding`."""

    tested = "wire"
    extra = driver_module = "elasticsearch"

    index_name: str
    """The name of the index."""
    similarity: str = "l2_norm"
    """No effect: a new index uses `l2_norm`."""

    def needs(self) -> Iterable[Need]:
        return *super().needs(), self.get_secret_requirement("ELASTICSEARCH_URL")

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if self.similarity != "l2_norm":
            fix = "As in Flowise, a new index uses l2_norm. Create the index yourself to use another similarity."
            yield Problem("unhonoured", "The input similarity has no effect.", fix, fatal=False)

    @property
    def stand_in(self) -> str:
        return f"the Elasticsearch index {self.index_name}"

    def get_client_options(self) -> Mapping[str, Any]:
        server, credentials = self.require_secret("ELASTICSEARCH_URL"), self.env.credentials
        api_key = credentials.get_secret("ELASTICSEARCH_API_KEY", self.spec)
        username = self.read_credential_field("ELASTICSEARCH_USERNAME")
        password = credentials.get_secret("ELASTICSEARCH_PASSWORD", self.spec) or ""
        return drop_none_values(
            **({"hosts": self.env.rewrite_host(server)} if "://" in server else {"cloud_id": server}),
            api_key=api_key,
            basic_auth=(username, password) if username and not api_key else None,
            ca_certs=None if server.startswith("http:") else self.read_credential_field("ELASTICSEARCH_CA_CERTS"),
        )

    def create_client(self, options: Mapping[str, Any]) -> Any:
        import elasticsearch

        return elasticsearch.Elasticsearch(**options, request_timeout=self.env.settings.limits.http_seconds)

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        knn = {"field": "embedding", "query_vector": vector, "k": k, "num_candidates": max(k, _MIN_CANDIDATES)}
        if metadata_filter:
            knn["filter"] = [_build_term_query(name, value) for name, value in metadata_filter.items()]

        def search_index(client: Any) -> Any:
            from elasticsearch import NotFoundError

            try:
                return client.search(index=self.index_name, knn=knn, size=k, source=_SOURCE_FIELDS)
            except NotFoundError:
                raise self.create_missing_error() from None

        response = await self.call_driver(search_index)
        return [SearchHit(_to_source(hit), hit["_score"]) for hit in response["hits"]["hits"]]

    def convert_similarity(self, cosine: float) -> float:
        return 1 / (3 - 2 * cosine)  # The score is 1 / (1 + squared distance).

    def _iter_hits(self, client: Any, source_fields: list[str] | bool) -> Iterator[dict[str, Any]]:
        """Yield every document of the index, because a query cannot select ids by prefix."""
        from elasticsearch.helpers import scan

        if client.indices.exists(index=self.index_name):
            yield from scan(client, {"_source": source_fields}, index=self.index_name)

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        return await self.call_driver(
            lambda client: {hit["_id"] for hit in self._iter_hits(client, False) if hit["_id"].startswith(prefix)}
        )

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        return await self.call_driver(
            lambda client: [
                source
                for hit in self._iter_hits(client, _SOURCE_FIELDS)
                if not hit["_id"].startswith(CHUNK_ID_PREFIX) and (source := _to_source(hit)).text in texts
            ]
        )

    async def ensure_collection(self, dimensions: int) -> None:
        properties = {
            "text": {"type": "text"},
            "metadata": {"type": "object"},
            "embedding": {"type": "dense_vector", "dims": dimensions, "index": True, "similarity": "l2_norm"},
        }

        def create_index(client: Any) -> None:
            if not client.indices.exists(index=self.index_name):
                client.indices.create(index=self.index_name, mappings={"properties": properties})

        await self.call_driver(create_index)

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        operations: list[Any] = []
        for chunk_id, source, vector in rows:
            # Flowise also omits a PDF's properties, whose types vary between files and would conflict in the mapping.
            metadata = {name: value for name, value in source.metadata.items() if name != "pdf"}
            document = {"text": source.text, "metadata": metadata, "embedding": vector.tolist()}
            operations += {"index": {"_id": chunk_id}}, document
        await self._send_bulk(operations)

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        await self._send_bulk([{"delete": {"_id": chunk_id}} for chunk_id in ids])

    async def _send_bulk(self, operations: list[Any]) -> None:
        response = await self.call_driver(
            lambda client: client.bulk(index=self.index_name, operations=operations, refresh=True)
        )
        if errors := [result["error"] for item in response["items"] for result in item.values() if "error" in result]:
            cause = f"Elasticsearch rejected {len(errors)} of {len(response['items'])} chunks: {errors[0]['reason']}"
            raise RunError(cause, f"Check the mapping of the index {self.index_name}, or upsert into a new index.")


def _to_source(hit: Mapping[str, Any]) -> Source:
    return Source(hit["_source"].get("text", ""), hit["_source"].get("metadata") or {})


def _build_term_query(name: str, value: Any) -> dict[str, Any]:
    """Match `value` in the field, as Flowise does, or in the subfield that holds a dynamically mapped string whole."""
    return {"bool": {"should": [{"term": {f"metadata.{name}{suffix}": value}} for suffix in ("", ".keyword")]}}
