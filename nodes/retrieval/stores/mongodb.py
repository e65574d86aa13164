"""The MongoDB Atlas vector store."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import batched
from typing import Any

from pydantic import Field

from orchestrator.core.types.fields import Json
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.retrieval.stores.base import CHUNK_ID_PREFIX, VectorRow, get_id_range
from orchestrator.nodes.retrieval.stores.driver import DriverStore


class MongoAtlas(DriverStore, export="mongoDBAtlas"):
    """A MongoDB Atlas collection that has a vector search index."""

    extra, driver_module = "mongodb", "pymongo"

    database_name: str
    """The name of the database."""
    collection_name: str
    """The name of the collection."""
    index_name: str
    """The name of the vector search index."""
    text_key: str = "text"
    """The field that holds the text."""
    embedding_key: str = "embedding"
    """The field that holds the vector."""
    filter: Json[dict[str, Any]] = Field({}, alias="mongoMetadataFilter")

    def needs(self) -> Iterable[Need]:
        return *super().needs(), self.get_secret_requirement("MONGODB_URI")

    @property
    def stand_in(self) -> str:
        return f"the MongoDB collection {self.collection_name}"

    def get_client_options(self) -> Mapping[str, Any]:
        return {"host": self.require_secret("MONGODB_URI")}

    def create_client(self, options: Mapping[str, Any]) -> Any:
        from pymongo import MongoClient

        return MongoClient(**options, timeoutMS=int(self.env.settings.limits.http_seconds * 1000))

    async def _call_collection[T](self, operation: Callable[[Any], T]) -> T:
        return await self.call_driver(lambda client: operation(client[self.database_name][self.collection_name]))

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        search = {"index": self.index_name, "path": self.embedding_key, "queryVector": vector, "limit": k}
        search["numCandidates"] = min(10 * k, 10_000)
        if metadata_filter:
            search["filter"] = {name: {"$eq": value} for name, value in metadata_filter.items()}
        stages = [
            {"$vectorSearch": search},
            {"$set": {"_score": {"$meta": "vectorSearchScore"}}},
            {"$project": {self.embedding_key: 0}},
        ]
        documents = await self._call_collection(lambda collection: list(collection.aggregate(stages)))
        rows = json.loads(json.dumps(documents, default=str))  # This converts object ids and dates to strings.
        return [SearchHit(Source(str(row.pop(self.text_key, "")), row), row.pop("_score")) for row in rows]

    def convert_similarity(self, cosine: float) -> float:
        return (1 + cosine) / 2

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        first_id, last_id = get_id_range(prefix)
        id_filter = {"_id": {"$gte": first_id, "$lte": last_id}}
        return await self._call_collection(
            lambda collection: {row["_id"] for row in collection.find(id_filter, {"_id": 1})}
        )

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        return await self._call_collection(
            lambda collection: [
                Source(row[self.text_key], row)
                for batch in batched(sorted(texts), 1000, strict=False)
                for row in collection.find({self.text_key: {"$in": list(batch)}}, {self.embedding_key: 0})
                if not str(row["_id"]).startswith(CHUNK_ID_PREFIX)
            ]
        )

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        records = [
            {**source.metadata, "_id": key, self.text_key: source.text, self.embedding_key: vector.tolist()}
            for key, source, vector in rows
        ]
        await self._call_collection(lambda collection: collection.insert_many(records))

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        await self._call_collection(lambda collection: collection.delete_many({"_id": {"$in": list(ids)}}))
