"""The base class of vector stores, which implements search and incremental upserts."""

import asyncio
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import batched
from json import dumps
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple
from uuid import UUID

from pydantic import PositiveInt

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.fields import Json, Wired, WiredList
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit, SearchQuery
from orchestrator.nodes.base.documents import flatten_metadata, to_sources
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.base.text_extraction import is_supported_format
from orchestrator.nodes.retrieval.search import RetrieverNode

if TYPE_CHECKING:
    from orchestrator.nodes.retrieval.stores.vector_index import VectorIndex

OWNER_METADATA_KEY = "flowise_chatId"
"""The metadata key with which Flowise marks a chunk as an upload of one conversation."""
type ProgressCallback = Callable[[int, int], object]
"""A callback that receives the number of processed chunks and the total number of chunks."""
CHUNK_ID_PREFIX = "ca01"
"""The prefix of every chunk id that this package writes. Its last digits are the version of the id scheme."""
_POSITION_METADATA_KEYS = {"loc", "line", "pdf", "slideNumber", "worksheet", "page_number", "category"}
DERIVED_METADATA_KEYS = frozenset({*_POSITION_METADATA_KEYS, "title"})
"""The metadata keys that loaders and splitters derive. They do not distinguish a chunk from Flowise's copy of it."""
SERVER_ADDRESS_PATTERN = r"^(https?://)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?/?$"
"""Matches a host with an optional scheme and port."""
_EMBEDDING_WINDOW_SIZE = 4096
"""The number of chunks that are embedded before they are written, which limits the memory use of an upsert."""


class VectorRow(NamedTuple):
    id: str
    source: Source
    vector: Any
    """The embedding, as a NumPy array."""


@dataclass(frozen=True)
class UpsertResult:
    added: list[Source] = field(default_factory=list)
    skipped: int = 0
    """The number of chunks that the store already contained."""
    deleted: int = 0

    def to_flowise_dict(self) -> dict[str, Any]:
        """Return the response body of Flowise's `vector/upsert` endpoint."""
        counts = {"numAdded": len(self.added), "numDeleted": self.deleted, "numUpdated": 0, "numSkipped": self.skipped}
        return counts | {"addedDocs": [source.to_flowise_dict() for source in self.added]}


class RecordManager(Component, export=("SQLiteRecordManager", "postgresRecordManager", "MySQLRecordManager")):
    """Selects the chunks that an upsert deletes. It needs no database, because a chunk's id encodes its origin."""

    cleanup: Literal["none", "incremental", "full"] = "none"
    """The stale chunks that an upsert deletes: none, those of the upserted documents, or all."""
    source_id_key: str = "source"
    """The metadata key that identifies a chunk's document."""
    namespace: str = ""
    """The scope of the chunks that may be deleted. The default is the flow and the store's node."""


class VectorStore(RetrieverNode):
    """A vector store whose chunk ids encode the origin of each chunk.

    An id consists of `CHUNK_ID_PREFIX` and the hashes of the writing node, the document and the chunk. One listing of
    ids therefore shows which chunks exist and which remain from an earlier version of a document.
    """

    exclusive: ClassVar[bool] = False
    """Whether only this node writes to the store, so that the store contains no other documents."""
    write_batch_size: ClassVar[int] = 100

    document: WiredList[Any] = []
    """The loaders whose documents are indexed."""
    embeddings: Wired[Any]
    """The embedding model."""
    record_manager: Wired[RecordManager | None] = None
    """The record manager, which selects the chunks that an upsert deletes."""
    top_k: PositiveInt = 4
    """The number of passages that a search returns."""
    filter: Json[dict[str, Any]] = {}
    """The metadata filter of each search."""
    search_type: str = "similarity"
    """No effect: every search is by similarity."""

    @abstractmethod
    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        """Return the `k` hits nearest to `vector` that match `metadata_filter`. Uploads of `owners` are visible."""

    @abstractmethod
    async def list_chunk_ids(self, prefix: str) -> set[str]:
        """Return the ids that start with `prefix`, or an empty set if the collection does not exist."""

    async def find_external_chunks(self, texts: Collection[str]) -> list[Source]:
        """Return the chunks whose text is in `texts` and that another program wrote."""
        return []

    @abstractmethod
    async def write_rows(self, rows: Sequence[VectorRow]) -> None: ...

    @abstractmethod
    async def delete_chunks(self, ids: Sequence[str]) -> None: ...

    def convert_similarity(self, cosine: float) -> float:
        """Return the score that the store gives to a chunk whose cosine similarity to the query is `cosine`."""
        return cosine

    def to_stored_metadata(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        """Return `metadata` in a flat form that is equal before and after the store has held it."""
        return flatten_metadata(metadata)

    async def ensure_collection(self, dimensions: int) -> None:
        """Create the collection for vectors of size `dimensions` if it does not exist."""

    async def commit_upsert(self) -> None:
        """Complete an upsert that added or deleted chunks."""

    @property
    def stores_uploads(self) -> bool:
        """Whether a session's uploads are written to the store instead of the session state."""
        return False

    async def delete_uploads(self, owners: Sequence[str]) -> None:
        """Delete the uploads of `owners`, whichever program wrote them. Required if `stores_uploads` is true."""
        raise NotImplementedError

    def get_unused_inputs(self) -> Iterable[str]:
        return "document", "recordManager"

    def problems(self) -> Iterable[Problem]:
        if self.search_type == "mmr":
            yield Problem("unhonoured", "The search type MMR has no effect.", "Flowise ignores it too.", fatal=False)

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        k, metadata_filter = query.k or self.top_k, query.filter or self.filter
        return await self.env.call_external(
            "search", lambda: self._search_with_uploads(ctx, query, k), text=query.text, k=k, filter=metadata_filter
        )

    async def _search_with_uploads(self, ctx: Context, query: SearchQuery, k: int) -> list[SearchHit]:
        run = ctx.run
        owners = sorted(map(run.request.prefix_with_owner, {run.flow_context["sessionId"], run.flow_context["chatId"]}))
        vector = await self.embeddings.aembed_query(query.text)
        candidates = await self.find_nearest(vector, k, query.filter or self.filter, owners)
        hits = [hit for hit in candidates if hit.source.metadata.get(OWNER_METADATA_KEY) in (None, *owners)]
        if uploads := to_sources(run.session_state.get("uploads", {}).get(self.spec.id, [])):
            upload_hits = (await self.build_index(uploads)).find_nearest(vector, k, {})
            hits += (SearchHit(source, self.convert_similarity(score or 0)) for source, score in upload_hits)
        return sorted(hits, key=lambda hit: -(hit.score or 0))[:k]

    async def build_index(self, sources: Sequence[Source]) -> VectorIndex:
        from orchestrator.nodes.retrieval.embeddings.embedder import embed_all
        from orchestrator.nodes.retrieval.stores.vector_index import VectorIndex

        return VectorIndex(sources, await embed_all(self.env, self.embeddings, [source.text for source in sources]))

    async def upsert_sources(
        self, sources: Sequence[Source], *, is_complete_set: bool, progress: ProgressCallback | None = None
    ) -> UpsertResult:
        """Add the `sources` that the store lacks, and delete stale chunks.

        `is_complete_set` states that `sources` are all of the flow's documents. Without it, only a record manager
        causes deletions.
        """
        from orchestrator.nodes.retrieval.embeddings.embedder import embed_all

        manager = self.record_manager
        writer_id = (
            CHUNK_ID_PREFIX + _hash_json((manager and manager.namespace) or [self.env.flow_id, self.spec.id])[:8]
        )
        sources_by_hash = await asyncio.to_thread(lambda: {self._hash_chunk(source): source for source in sources})
        stored_ids = await self.list_chunk_ids(CHUNK_ID_PREFIX)
        stored_ids_by_hash = {_split_chunk_id(chunk_id)[1]: chunk_id for chunk_id in stored_ids}
        chunks = {
            stored_ids_by_hash.get(content_hash) or str(UUID(writer_id + content_hash)): source
            for content_hash, source in sources_by_hash.items()
        }
        new_ids = await self._find_missing_ids(
            {chunk_id: source for chunk_id, source in chunks.items() if chunk_id not in stored_ids}
        )
        processed_count = 0

        def report_progress(count: int) -> None:
            nonlocal processed_count
            processed_count += count
            if progress:
                progress(processed_count, len(chunks))

        report_progress(len(chunks) - len(new_ids))
        for window in batched(new_ids, _EMBEDDING_WINDOW_SIZE, strict=False):
            vectors = await embed_all(
                self.env, self.embeddings, [chunks[chunk_id].text for chunk_id in window], report_progress
            )
            await self.ensure_collection(vectors.shape[1])
            rows = [
                VectorRow(chunk_id, chunks[chunk_id], vector) for chunk_id, vector in zip(window, vectors, strict=True)
            ]
            for batch in batched(rows, self.write_batch_size, strict=False):
                await self.write_rows(batch)
        stale_ids = self._find_stale_ids(
            sorted(stored_ids - chunks.keys()), sources_by_hash, writer_id, is_complete_set=is_complete_set
        )
        # Deletion comes last, so that a failed upsert leaves the earlier version in the store.
        for id_batch in batched(stale_ids, self.write_batch_size, strict=False):
            await self.delete_chunks(list(id_batch))
        if new_ids or stale_ids:
            await self.commit_upsert()
        return UpsertResult([chunks[chunk_id] for chunk_id in new_ids], len(chunks) - len(new_ids), len(stale_ids))

    async def delete_sources(self, sources: Sequence[Source], *, keep: Sequence[Source]) -> int:
        """Delete the chunks that an upsert wrote for `sources`, except those of `keep`, and return their number."""
        hashes = set(map(self._hash_chunk, sources)) - set(map(self._hash_chunk, keep))
        stored_ids = await self.list_chunk_ids(CHUNK_ID_PREFIX) if hashes else ()
        chunk_ids = [chunk_id for chunk_id in stored_ids if _split_chunk_id(chunk_id)[1] in hashes]
        for batch in batched(chunk_ids, self.write_batch_size, strict=False):
            await self.delete_chunks(list(batch))
        if chunk_ids:
            await self.commit_upsert()
        return len(chunk_ids)

    async def _find_missing_ids(self, chunks: Mapping[str, Source]) -> list[str]:
        """Return the ids of the `chunks` that Flowise has not written. Session uploads skip that slow lookup."""
        external_metadata_by_text = defaultdict(list)
        if texts := {source.text for source in chunks.values() if OWNER_METADATA_KEY not in source.metadata}:
            for external_chunk in await self.find_external_chunks(texts):
                external_metadata_by_text[external_chunk.text].append(self.to_stored_metadata(external_chunk.metadata))
        return [
            chunk_id
            for chunk_id, source in chunks.items()
            if not any(
                self._is_duplicate_chunk(source, metadata) for metadata in external_metadata_by_text[source.text]
            )
        ]

    def _is_duplicate_chunk(self, source: Source, external_metadata: Mapping[str, Any]) -> bool:
        """Return whether an external chunk with the text of `source` has the same document and filterable metadata."""
        local_metadata = self.to_stored_metadata(
            {name: value for name, value in source.metadata.items() if name not in DERIVED_METADATA_KEYS}
        )
        name, path = str(local_metadata.pop("source", "")), str(external_metadata.get("source", "")).replace("\\", "/")
        # Flowise names every uploaded file "blob", and names the files of a directory by their absolute paths.
        is_same_file = f"/{path}".endswith(f"/{name}") or (is_supported_format(name) and path in ("blob", ""))
        return (is_same_file or not name) and all(
            external_metadata.get(key) == local_metadata.get(key) for key in (*local_metadata, OWNER_METADATA_KEY)
        )

    def _hash_chunk(self, source: Source) -> str:
        """Return the document hash followed by the chunk hash, which form the last 20 digits of a chunk id."""
        metadata, manager = source.metadata, self.record_manager
        if manager:
            document = [metadata.get(manager.source_id_key), metadata.get(OWNER_METADATA_KEY)]
        else:
            document = [
                (name, value) for name, value in sorted(metadata.items()) if name not in _POSITION_METADATA_KEYS
            ]
        model = getattr(getattr(self.embeddings, "node", None), "model_name", "")
        return _hash_json(document)[:8] + _hash_json([model, source.text, metadata])[:12]

    def _find_stale_ids(
        self, candidate_ids: list[str], sources_by_hash: Mapping[str, Source], writer_id: str, *, is_complete_set: bool
    ) -> list[str]:
        manager = self.record_manager
        cleanup = manager.cleanup if manager else "incremental" if is_complete_set else "none"
        if self.exclusive and is_complete_set:
            return candidate_ids
        writer_chunk_ids = [
            chunk_id for chunk_id in candidate_ids if cleanup != "none" and _split_chunk_id(chunk_id)[0] == writer_id
        ]
        if cleanup == "full" and is_complete_set:
            return writer_chunk_ids
        source_key = manager.source_id_key if manager else "source"
        document_hashes = {
            content_hash[:8] for content_hash, source in sources_by_hash.items() if source.metadata.get(source_key)
        }
        return [chunk_id for chunk_id in writer_chunk_ids if _split_chunk_id(chunk_id)[1][:8] in document_hashes]


def _split_chunk_id(chunk_id: str) -> tuple[str, str]:
    """Return the writer id and the content hash of `chunk_id`."""
    digits = chunk_id.replace("-", "")
    return digits[:12], digits[12:]


def get_id_range(prefix: str) -> tuple[str, str]:
    """Return the lowest and the highest UUID that start with `prefix`."""
    return str(UUID(prefix.ljust(32, "0"))), str(UUID(prefix.ljust(32, "f")))


def _hash_json(value: Any) -> str:
    return sha256(dumps(value, sort_keys=True, default=str).encode()).hexdigest()
