"""Flowise document stores and FastGPT knowledge bases, which a flow references by id and `[stores]` binds."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.core.config.settings import StoreSettings, import_binding
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.file_watcher import FileWatcher
from orchestrator.core.runtime.lazy import Lazy
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit, SearchQuery
from orchestrator.nodes.base.node import Component, Node
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.text_extraction import extract_sources, get_format_requirements, get_suffix
from orchestrator.nodes.retrieval.chunk_files import read_chunk_file
from orchestrator.nodes.retrieval.embeddings.providers import LOCAL_MODEL_PREFIX, Embedding, LocalEmbedding
from orchestrator.nodes.retrieval.loaders.base import (
    Loader,
    list_document_files,
    list_watched_paths,
    read_files,
    report_empty_file,
)
from orchestrator.nodes.retrieval.search import RetrieverNode, find_hits
from orchestrator.nodes.retrieval.splitters import Splitter
from orchestrator.nodes.retrieval.stores.base import VectorStore

_IMPORT_PATH = re.compile(r"[\w.]{2,}:[\w.]+")
_BINDING_FIX = "Correct the binding under [stores] in the settings."


def get_knowledge_requirements(node: Node, store_id: str) -> Iterable[Need]:
    return KnowledgeBase(node, store_id).needs()


async def search_knowledge(
    ctx: Context, node: Node, store_id: str, query: str, *, k: int | None = None
) -> list[Source]:
    """Return the passages for `query` by relevance, with `metadata["score"]` set if the retriever reports scores."""
    hits = await KnowledgeBase(node, store_id).search_passages(ctx, SearchQuery(query, k))
    return [
        Source(source.text, source.metadata | ({} if score is None else {"score": score})) for source, score in hits
    ]


class KnowledgeBase:
    """A node's view of one `[stores]` binding. The nodes of a flow share its index until its files change."""

    def __init__(self, node: Node, name: str) -> None:
        self.node, stores = node, node.env.settings.stores
        store_id, _, label = name.partition(":")  # Agentflow V2 writes `id:name`.
        names = (name, store_id, label) if name else node.spec.names
        self.id = next((key for key in names if key in stores), store_id or node.spec.id)
        self.binding = stores.get(self.id)

    @cached_property
    def store_settings(self) -> StoreSettings | None:
        """The parsed binding, or None if there is no binding or it is a retriever."""
        binding = self.binding
        if isinstance(binding, Path) or (isinstance(binding, str) and not _IMPORT_PATH.fullmatch(binding)):
            binding = {"path": binding}
        try:
            return StoreSettings.model_validate(binding) if isinstance(binding, Mapping | StoreSettings) else None
        except ValidationError as error:
            detail = error.errors()[0]
            raise FlowError(
                f"The store {self.id} has a bad {detail['loc'][0]}: {detail['msg']}.", _BINDING_FIX
            ) from None

    def _create_component[C: Component](
        self, component_type: type[C], role: str, configuration: str | Mapping[str, Any], **connected_inputs: Any
    ) -> C:
        inputs = (
            {"type": configuration}
            if isinstance(configuration, str)
            else self.node.env.credentials.restore_secrets(configuration)
        )
        component = self.node.create_embedded_component(
            str(inputs.pop("type", "")), inputs | dict.fromkeys(connected_inputs, ()), role
        )
        if not isinstance(component, component_type):
            raise FlowError(f"The store {self.id} cannot have a {component.spec.type} as its {role}.", _BINDING_FIX)
        return component.model_copy(update=connected_inputs)

    def _create_embedding(self, store_settings: StoreSettings) -> Embedding:
        if isinstance(store_settings.embeddings, str) and store_settings.embeddings.startswith(LOCAL_MODEL_PREFIX):
            spec = replace(self.node.spec, id=f"{self.node.spec.id}/embeddings", label=f"{self.node.title}/embeddings")
            return LocalEmbedding(
                spec=spec, env=self.node.env, model_name=store_settings.embeddings.removeprefix(LOCAL_MODEL_PREFIX)
            )
        return self._create_component(Embedding, "embeddings", store_settings.embeddings)

    def _create_vector_store(
        self, store_settings: StoreSettings, embeddings: Any = None, document: Iterable[Source] = ()
    ) -> VectorStore:
        return self._create_component(
            VectorStore, "vector_store", store_settings.vector_store, embeddings=embeddings, document=document
        )

    def needs(self, *, is_searched: bool = True) -> Iterable[Need]:
        yield self.node.get_setting_requirement("stores", self.id, "folder/of/documents", met=self.binding is not None)
        if store_settings := self.store_settings:
            if store_settings.path:
                yield from get_format_requirements(
                    get_suffix(file.name)
                    for file in list_document_files(self.node.env.settings.resolve_path(store_settings.path))
                )
            for component in (
                (self._create_embedding(store_settings), self._create_vector_store(store_settings))
                if is_searched
                else ()
            ):
                yield from () if component.is_replaced else component.needs()

    @property
    def stand_in(self) -> str | None:
        """The description of the dry-run stub. A custom retriever is stubbed too, because it may use the network."""
        is_available = self.store_settings and all(requirement.met for requirement in self.needs(is_searched=False))
        return None if is_available else f"the store {self.id}"

    @property
    def _path(self) -> Path | None:
        path = self.store_settings and self.store_settings.path
        return self.node.env.settings.resolve_path(path) if path else None

    @property
    def chunk_file(self) -> Path | None:
        """The file that keeps the documents added over HTTP: the store's own if it is JSON Lines, or one beside it."""
        path = self._path
        return Path(f"{path.resolve()}.chunks.jsonl") if path and path.suffix != ".jsonl" else path

    def list_local_files(self) -> list[Path]:
        return [*list_watched_paths(self._path), *filter(None, [self.chunk_file])]

    def _is_indexed_in_memory(self, store_settings: StoreSettings) -> bool:
        return "document" not in self._create_vector_store(store_settings).get_unused_inputs()

    async def load_chunks(self, ctx: Context) -> list[Source]:
        return [chunk for chunks in (await self.load_documents(ctx)).values() for chunk in chunks]

    async def load_documents(self, ctx: Context) -> dict[str, list[Source]]:
        """Return the store's chunks by document id. The documents at `path` share the empty id."""
        path, chunk_file = self._path, self.chunk_file
        if not (path and chunk_file):
            raise FlowError.from_problems(
                [self.node.get_setting_requirement("stores", self.id, "folder/of/documents", met=False).to_problem()]
            )

        def read_documents() -> dict[str, list[Source]]:
            if path == chunk_file:
                return read_chunk_file(path)
            added = read_chunk_file(chunk_file) if chunk_file.exists() else {}
            has_only_added = added and not list_document_files(path)
            return {"": [] if has_only_added else self.split_files(ctx, read_files(path))} | added

        return await asyncio.to_thread(read_documents)

    def split_files(
        self, ctx: Context, files: Iterable[tuple[str, bytes]], splitter: Mapping[str, Any] | None = None
    ) -> list[Source]:
        """Parse and split `files`, each a name and its content, with `splitter` or else the store's own."""
        configuration = splitter or (self.store_settings or StoreSettings()).splitter
        parts = (
            part
            for name, content in files
            for part in report_empty_file(
                ctx, self.node.title, name, extract_sources(name, content, ExpansionBudget(self.node.env.limits))
            )
        )
        return list(self._create_component(Splitter, "splitter", configuration).split_sources(parts))

    async def open_vector_store(self, ctx: Context) -> VectorStore:
        """Return the vector store of a binding that has `store_settings`, without loading its documents."""
        store_settings = self.store_settings or StoreSettings()
        embeddings = await self._create_embedding(store_settings).create_instance(ctx)
        return self._create_vector_store(store_settings, embeddings)

    async def open_retriever(self, ctx: Context, *, for_upsert: bool = False) -> Any:
        """Return the retriever. A persistent vector store receives its documents only if `for_upsert` is true."""
        return await self.node.env.policy.call_service(
            lambda: self._open_store(ctx, for_upsert), stub=lambda: self._open_stub(ctx, for_upsert)
        )

    async def _build_retriever(self, ctx: Context, store_settings: StoreSettings, chunks: list[Source]) -> Any:
        return await self._create_vector_store(
            store_settings, await self._create_embedding(store_settings).create_instance(ctx), chunks
        ).create_instance(ctx)

    async def _open_stub(self, ctx: Context, for_upsert: bool) -> Any:
        store_settings = self.store_settings or StoreSettings()
        ctx.run.add_notice(
            f'Stand-in for {self.stand_in or self._create_embedding(store_settings).stand_in} in "{self.node.title}"'
        )
        if self.stand_in:
            chunk = Source(f"[Dry run: a stand-in for a passage from {self.stand_in}.]", {"source": self.id})
            return await self._build_retriever(ctx, StoreSettings(), [chunk])
        return await self._open_store(ctx, for_upsert)

    async def _open_store(self, ctx: Context, for_upsert: bool) -> Any:
        if store_settings := self.store_settings:
            chunks = await self.load_chunks(ctx) if for_upsert or self._is_indexed_in_memory(store_settings) else []
            return await self._build_retriever(ctx, store_settings, chunks)
        if self.binding is None:
            raise FlowError.from_problems(requirement.to_problem() for requirement in self.needs())
        return import_binding(self.binding, "stores")

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        # The stub is not cached, because opening it adds a notice to each run.
        retriever = await self.node.env.policy.call_service(
            lambda: self._get_cached_retriever(ctx), stub=lambda: self.open_retriever(ctx)
        )
        return await find_hits(ctx, retriever, query)

    async def _get_cached_retriever(self, ctx: Context) -> Any:
        cache, key = self.node.env.shared_cache, ("knowledge", self.id)
        if key not in cache:
            is_watched = self.store_settings and self._is_indexed_in_memory(self.store_settings)
            cache[key] = Lazy(), FileWatcher(self.list_local_files if is_watched else list)
        entry: tuple[Lazy[Any], FileWatcher] = cache[key]
        retriever, watcher = entry
        return await retriever.get_or_build(lambda: self.open_retriever(ctx), await watcher.get_version())


class DocumentStore(RetrieverNode, export="documentStoreVS"):
    """Searches a document store that is bound under `[stores]`."""

    tested = "real"

    selected_store: str = ""
    """The store's key under `[stores]` in the settings. The default is the node's id or label."""

    @property
    def knowledge(self) -> KnowledgeBase:
        return KnowledgeBase(self, self.selected_store)

    def needs(self) -> Iterable[Need]:
        return self.knowledge.needs()

    @cached_property
    def stand_in(self) -> str | None:
        return self.knowledge.stand_in

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        return await self.knowledge.search_passages(ctx, query)


class DocumentStoreLoader(Loader, export="documentStore"):
    """The chunks of a document store that is bound under `[stores]`."""

    selected_store: str = ""
    """The store's key under `[stores]` in the settings. The default is the node's id or label."""

    def needs(self) -> Iterable[Need]:
        return KnowledgeBase(self, self.selected_store).needs(is_searched=False)

    def list_local_files(self) -> Iterable[Path]:
        return KnowledgeBase(self, self.selected_store).list_local_files()

    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        return await KnowledgeBase(self, self.selected_store).load_chunks(ctx)
