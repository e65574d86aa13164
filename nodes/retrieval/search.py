"""The search entry points, which accept both the retrievers that nodes build and custom LangChain retrievers."""

import warnings
from abc import abstractmethod
from typing import Any

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit, SearchQuery
from orchestrator.nodes.base.documents import to_sources
from orchestrator.nodes.base.node import Component


class RetrieverNode(Component):
    """A node that is built into a LangChain retriever."""

    @abstractmethod
    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        """Return the hits for `query`, in descending order of relevance."""

    async def build(self, ctx: Context) -> Any:
        from orchestrator.nodes.retrieval.langchain_retriever import NodeRetriever

        return NodeRetriever(node=self, search=self._find_hits)

    async def _find_hits(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        if names := self.env.policy.list_stubbed(lambda: filter(None, [self.stand_in])):
            return [
                SearchHit(Source(f"[Dry run: a stand-in for a passage from {name}.]", {"source": self.title}), 1)
                for name in names
            ]
        with Context.from_node(ctx.run, self, ctx.key).enter_unreported():
            return await self.search_passages(ctx, query)


async def find_hits(ctx: Context, retriever: Any, query: SearchQuery) -> list[SearchHit]:
    from orchestrator.nodes.retrieval.langchain_retriever import NodeRetriever

    if not query.text.strip():
        return []
    if isinstance(retriever, NodeRetriever):
        return await retriever.search(ctx, query)
    arguments = {"text": query.text, "k": query.k, "filter": query.filter}
    return await ctx.run.env.call_external("search", lambda: _search_custom_retriever(retriever, query), **arguments)


async def _search_custom_retriever(retriever: Any, query: SearchQuery) -> list[SearchHit]:
    from langchain_core.vectorstores import VectorStore

    options: dict[str, Any] = {"filter": dict(query.filter)} if query.filter else {}
    if isinstance(retriever, VectorStore):
        pairs = await _search_with_similarity(retriever, query.text, k=query.k or 4, **options)
        return [SearchHit(Source(document.page_content, document.metadata), float(score)) for document, score in pairs]
    if not hasattr(retriever, "ainvoke"):
        cause = f"The node received a {type(retriever).__name__} where it needs a retriever."
        raise FlowError(cause, "Connect a retriever output, or bind a LangChain retriever.")
    sources = to_sources(await retriever.ainvoke(query.text, **options))
    return [SearchHit(source, source.metadata.get("score")) for source in sources[: query.k]]


async def _search_with_similarity(store: Any, text: str, **options: Any) -> Any:
    """Return the pairs of document and similarity from a LangChain `store`, whose raw scores may be distances."""
    # A distant passage has a negative relevance, and LangChain's warning about it would print the passages.
    warnings.filterwarnings("ignore", "Relevance scores must be between 0 and 1")
    try:
        return await store.asimilarity_search_with_relevance_scores(text, **options)
    except NotImplementedError:
        pairs = await store.asimilarity_search_with_score(text, **options)
    has_distances = pairs and pairs[0][1] < pairs[-1][1]
    return [(document, 1 - score) for document, score in pairs] if has_distances else pairs


async def retrieve_sources(ctx: Context, retriever: Any, query: SearchQuery) -> list[Source]:
    return [hit.source for hit in await find_hits(ctx, retriever, query)]
