"""The LangChain retriever that retriever nodes build."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import SkipValidation

from orchestrator.core.runtime.context import Context, current_context
from orchestrator.core.types.search import SearchHit, SearchQuery
from orchestrator.nodes.base.node import Component


class NodeRetriever(BaseRetriever):
    node: SkipValidation[Component]  # Upserts and the Multi Retrieval QA Chain read this node.
    search: Callable[[Context, SearchQuery], Awaitable[list[SearchHit]]]

    async def _aget_relevant_documents(self, query: str, *, run_manager: Any) -> list[Document]:
        hits = await self.search(current_context.get(), SearchQuery(query)) if query.strip() else []
        return [Document(source.text, metadata=source.metadata) for source, _ in hits]

    def _get_relevant_documents(self, query: str, *, run_manager: Any) -> list[Document]:
        raise TypeError(f"The retriever {self.node.title} is asynchronous, and works only within a flow's run.")
