"""Retrievers that wrap a vector store, and the tool with which an agent searches a retriever."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import AliasChoices, Field, PositiveInt

from orchestrator.core.runtime.context import Context
from orchestrator.core.templating import placeholders
from orchestrator.core.types.fields import Json, Wired
from orchestrator.core.types.javascript_values import get_by_path, to_text
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit, SearchQuery
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.documents import format_node_output, join_source_texts
from orchestrator.nodes.retrieval.search import RetrieverNode, find_hits, retrieve_sources
from orchestrator.nodes.tools.base import ToolNode


class RetrieverTool(ToolNode, export="retrieverTool"):
    """Lets an agent search a retriever."""

    repeatable = True
    deferred_inputs = frozenset({"retrieverToolMetadataFilter"})

    name: str = ""
    """The tool name that the model receives. The default is the node's id."""
    description: str = ""
    """The tool description that the model receives."""
    retriever: Wired[Any]
    """The vector store or retriever to search."""
    return_source_documents: bool = False
    """Whether the result lists the retrieved passages as sources."""
    retriever_tool_metadata_filter: Json[dict[str, Any]] = {}
    """The metadata filter of each search. A value may be `$flow.PATH` or `$vars.NAME`."""

    def offer(self) -> Offer:
        return Offer(self.name or self.spec.id, self.description)

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        from langchain_core.documents import Document

        from orchestrator.core.llm.function_tool import ToolOutput

        lookup = placeholders.create_flowise_lookup(ctx.run, state=ctx.run.result.state)
        metadata_filter = placeholders.resolve_placeholders(
            _add_placeholder_braces(self.retriever_tool_metadata_filter), lookup
        )
        sources = await retrieve_sources(ctx, self.retriever, SearchQuery(arguments["input"], filter=metadata_filter))
        cited_sources = sources if self.return_source_documents else []
        return ToolOutput(
            join_source_texts(sources), [Document(source.text, metadata=source.metadata) for source in cited_sources]
        )


def _add_placeholder_braces(value: Any) -> Any:
    """Wrap each `$flow.x` or `$vars.x` string in `value` in placeholder braces, which a filter may omit."""
    if isinstance(value, Mapping):
        return {key: _add_placeholder_braces(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_add_placeholder_braces, value))
    return "{{" + value + "}}" if isinstance(value, str) and value.startswith(("$flow.", "$vars.")) else value


class StoreRetriever(RetrieverNode):
    """A retriever that wraps another. With the output `document` or `text`, it searches during flow assembly."""

    vector_store: Wired[Any] = Field(validation_alias=AliasChoices("vectorStore", "baseRetriever"))
    """The vector store or retriever to search."""
    query: Any = ""
    """The search text if the node's output is `document` or `text`. The default is the question."""

    @property
    def per_run(self) -> bool:
        return self.spec.output in ("document", "text")

    async def build(self, ctx: Context) -> Any:
        retriever = await super().build(ctx)
        if not self.per_run:
            return retriever
        sources = await retrieve_sources(ctx, retriever, SearchQuery(to_text(self.query) or ctx.run.request.question))
        return format_node_output(sources, self.spec.output)

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        return await find_hits(ctx, self.vector_store, query)


class NamedRetriever(StoreRetriever, export="vectorStoreRetriever"):
    """A store with a name and a description, by which a Multi Retrieval QA Chain chooses it."""

    name: str
    """The name by which the model chooses this retriever."""
    description: str = ""
    """The description of the questions that this retriever answers."""


class CustomRetriever(StoreRetriever, export="customRetriever"):
    """Formats each passage and its metadata with a template."""

    result_format: str = "{{context}}\nSource: {{metadata.source}}"
    """The template of a passage, with `{{context}}` and `{{metadata.KEY}}`."""
    top_k: PositiveInt | None = None
    """The number of passages to return. The default is that of the store."""

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        hits = await super().search_passages(ctx, replace(query, k=query.k or self.top_k))
        return [SearchHit(Source(self._format_passage(source), source.metadata), score) for source, score in hits]

    def _format_passage(self, source: Source) -> str:
        def get_value(name: str) -> Any:
            value = source.metadata.get(name.removeprefix("metadata.")) if name.startswith("metadata.") else None
            value = get_by_path({"context": source.text, "metadata": source.metadata}, name) if value is None else value
            return placeholders.UNKNOWN if value is None else value

        return placeholders.fill_placeholders(self.result_format, get_value)


class ThresholdRetriever(StoreRetriever, export="similarityThresholdRetriever"):
    """Returns only the passages that reach a minimum similarity score."""

    min_similarity_score: float = 90
    """The minimum similarity of a passage, in percent."""
    max_k: PositiveInt = 100
    """The maximum number of passages to return."""

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        hits = await super().search_passages(ctx, replace(query, k=self.max_k))
        return [hit for hit in hits if hit.score is None or hit.score * 100 >= self.min_similarity_score][: query.k]


class StoreDocuments(StoreRetriever, export="vectorStoreToDocument"):
    """Returns the passages for the question, as documents or as text for a prompt."""

    min_score: float = 0
    """The minimum similarity of a passage, in percent."""

    @property
    def per_run(self) -> bool:
        return True

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        hits = await super().search_passages(ctx, query)
        return [hit for hit in hits if not self.min_score or hit.score is None or hit.score * 100 >= self.min_score]
