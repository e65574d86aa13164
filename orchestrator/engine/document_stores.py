"""Operations on one document store of `[stores]`, outside any run of a flow."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.file_watcher import FileWatcher
from orchestrator.core.runtime.lazy import Lazy, PerLoopLock
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result, Source
from orchestrator.core.types.search import SearchQuery
from orchestrator.engine.flow import Flow
from orchestrator.engine.upsert import aupsert
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.retrieval.chunk_files import read_chunk_file, write_chunk_file
from orchestrator.nodes.retrieval.knowledge_bases import KnowledgeBase
from orchestrator.nodes.retrieval.stores.base import OWNER_METADATA_KEY, UpsertResult

_write_lock = PerLoopLock()
"""Serializes the changes of stores, each of which reads and rewrites a chunk file."""


class DocumentSummary(NamedTuple):
    id: str
    source: str
    """The `source` in the metadata of the first chunk."""
    chunk_count: int
    character_count: int


class DocumentStore:
    """The store `store_id`, with the settings and credentials of `flow`."""

    def __init__(self, flow: Flow, store_id: str) -> None:
        self._flow, self._env = flow, flow.environment
        self._node = Node(spec=NodeSpec(store_id, "documentStoreVS", store_id), env=self._env)
        self._knowledge = KnowledgeBase(self._node, store_id)

    @contextmanager
    def _enter_context(self) -> Iterator[Context]:
        with Context.from_node(Run(self._env, Request(), Result()), self._node, "store").enter_unreported() as ctx:
            yield ctx

    @property
    def component_types(self) -> dict[str, str]:
        """The node types of `embeddings` and `vector_store`. A custom retriever has neither."""
        components = self._knowledge.store_settings and self._knowledge.store_settings.model_dump(
            include={"embeddings", "vector_store"}
        )
        return {
            role: str(component.get("type")) if isinstance(component, dict) else component
            for role, component in (components or {}).items()
        }

    async def summarize_documents(self) -> list[DocumentSummary]:
        """Describe the documents in the store's files, which are read again only after they change."""

        async def read_summaries() -> list[DocumentSummary]:
            with self._enter_context() as ctx:
                documents = await self._knowledge.load_documents(ctx) if self._knowledge.chunk_file else {}
            return [
                DocumentSummary(
                    document_id or self._knowledge.id,
                    str(chunks[0].metadata.get("source", "")),
                    len(chunks),
                    sum(len(chunk.text) for chunk in chunks),
                )
                for document_id, chunks in documents.items()
                if chunks
            ]

        entry: tuple[Lazy[list[DocumentSummary]], FileWatcher] = self._env.shared_cache.setdefault(
            ("documents", self._knowledge.id), (Lazy(), FileWatcher(self._knowledge.list_local_files))
        )
        summaries, watcher = entry
        return await summaries.get_or_build(read_summaries, await watcher.get_version())

    async def search_chunks(self, query: str, k: int | None) -> list[Source]:
        with self._enter_context() as ctx:
            return [hit.source for hit in await self._knowledge.search_passages(ctx, SearchQuery(query, k))]

    async def refresh_documents(self) -> dict[str, Any]:
        """Upsert all of the store's documents, and return Flowise's summary."""
        async with _write_lock.get_lock():
            return await aupsert(self._flow, stop_node=self._knowledge.id)

    async def upsert_document(
        self,
        document_id: str,
        files: Sequence[tuple[str, bytes]],
        metadata: Mapping[str, Any],
        splitter: Mapping[str, Any] | None,
    ) -> dict[str, Any]:
        """Make `files` the content of the document `document_id`, and return Flowise's summary.

        `splitter` is a node's `type` and inputs. With None, the store's own splitter applies.
        """
        if OWNER_METADATA_KEY in metadata:
            raise FlowError(f"The metadata key {OWNER_METADATA_KEY} is reserved.", "Use another key.")
        with self._enter_context() as ctx:
            if (chunk_file := self._knowledge.chunk_file) is None:
                fix = "Give it a `path` under [stores] in the settings file."
                raise FlowError("The store has no file in which to keep a document.", fix, code="no-store")
            sources = await asyncio.to_thread(self._knowledge.split_files, ctx, files, splitter)
            added_metadata = {**metadata, "docId": document_id}
            if not (chunks := [Source(source.text, source.metadata | added_metadata) for source in sources]):
                raise FlowError("The document has no text.", "Send a file that has text.", code="no-documents")

            async def write_document() -> UpsertResult:
                documents = await asyncio.to_thread(read_chunk_file, chunk_file) if chunk_file.exists() else {}
                replaced, documents[document_id] = documents.get(document_id, []), chunks
                store = await self._knowledge.open_vector_store(ctx)
                result = await store.upsert_sources(chunks, is_complete_set=False)
                # The file is written before any deletion, so that a failure leaves a version that a refresh restores.
                await asyncio.to_thread(write_chunk_file, chunk_file, documents)
                remaining = [chunk for document in documents.values() for chunk in document]
                return UpsertResult(result.added, result.skipped, await store.delete_sources(replaced, keep=remaining))

            async with _write_lock.get_lock():
                result = await self._env.policy.await_service(write_document, stub=lambda: UpsertResult(chunks))
        return result.to_flowise_dict()
