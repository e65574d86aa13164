"""Retrievers that rerank or filter the results of another retriever."""

import asyncio
from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import Field, PositiveInt

from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.llm.structured_output import request_structured_output
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import LimitError, RunError, StorageError
from orchestrator.core.types.fields import Model, Wired
from orchestrator.core.types.messages import Message
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit, SearchQuery
from orchestrator.nodes.base.service import MAX_RETRIES, Service
from orchestrator.nodes.retrieval.retrievers.base import StoreRetriever


class Reranker(StoreRetriever):
    tested = "wire"
    service: ClassVar[Service]
    results_key: ClassVar[str] = "results"  # The key of the result list in the response body.

    model: str
    """The provider's name of the reranking model."""
    top_k: PositiveInt | None = None
    """The maximum number of passages to keep."""

    def needs(self) -> Iterable[Need]:
        return self.service.needs(self)

    @property
    def stand_in(self) -> str:
        return f"the reranker {self.model}"

    def build_request_body(self) -> dict[str, Any]:
        return {"model": self.env.settings.models.get(self.model, self.model)}

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        if not (hits := await super().search_passages(ctx, query)):
            return []
        sources = [hit.source for hit in hits]
        body = self.build_request_body() | {"query": query.text, "documents": [source.text for source in sources]}
        try:
            response = (await self.service.call(self, "POST", "/v1/rerank", json=body, retries=MAX_RETRIES)).json()
        except LimitError, StorageError:
            raise
        except RunError as error:
            cause = self.env.credentials.redact_text(error.problems[0].cause)
            ctx.run.add_notice(f'"{self.title}": Reranking failed, so the passages keep their order. {cause}')
            return hits
        scored = [(sources[row["index"]], row["relevance_score"]) for row in response[self.results_key]]
        ranked = sorted(scored, key=lambda pair: -pair[1])[: self.top_k]
        return [
            SearchHit(Source(source.text, source.metadata | {"relevance_score": score}), score)
            for source, score in ranked
        ]


class CohereReranker(Reranker, export="cohereRerankRetriever"):
    """Orders passages with Cohere's reranker."""

    service = Service("https://api.cohere.com", "COHERE_API_KEY")

    model: str = "rerank-v3.5"
    max_chunks_per_doc: PositiveInt = 10
    """The maximum number of chunks into which Cohere splits a passage."""

    def build_request_body(self) -> dict[str, Any]:
        return super().build_request_body() | {"max_chunks_per_doc": self.max_chunks_per_doc}


class VoyageReranker(Reranker, export="voyageAIRerankRetriever"):
    """Orders passages with Voyage AI's reranker."""

    service, results_key = Service("https://api.voyageai.com", "VOYAGE_API_KEY"), "data"

    model: str = "rerank-lite-1"


class JinaReranker(Reranker, export="JinaRerankRetriever"):
    """Orders passages with Jina's reranker."""

    service = Service("https://api.jina.ai", "JINA_API_KEY")

    model: str = "jina-reranker-v2-base-multilingual"
    top_k: PositiveInt = Field(4, alias="topN")


class EmbeddingsFilter(StoreRetriever, export="embeddingsFilterRetriever"):
    """Keeps the passages whose embeddings are similar to that of the question."""

    embeddings: Wired[Any]
    """The embedding model that compares the passages with the question."""
    similarity_threshold: float = -1
    """The cosine similarity that a passage must exceed."""
    k: PositiveInt = 20
    """The maximum number of passages to keep."""

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        from orchestrator.nodes.retrieval.embeddings.embedder import embed_all
        from orchestrator.nodes.retrieval.stores.vector_index import VectorIndex

        sources = [hit.source for hit in await super().search_passages(ctx, query)]
        index = VectorIndex(sources, await embed_all(self.env, self.embeddings, [source.text for source in sources]))
        hits = index.find_nearest(await self.embeddings.aembed_query(query.text), self.k, {})
        return [hit for hit in hits if (hit.score or 0) > self.similarity_threshold]


class ModelFilter(StoreRetriever, export="llmFilterRetriever"):
    """Keeps the passages that a model judges relevant to the question."""

    model: Model
    """The chat model that judges each passage."""

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        hits = await super().search_passages(ctx, query)
        verdicts = await asyncio.gather(
            *(self._is_relevant(ctx.create_child(), query.text, hit.source.text) for hit in hits)
        )
        return [hit for hit, is_relevant in zip(hits, verdicts, strict=True) if is_relevant]

    async def _is_relevant(self, ctx: Context, question: str, passage: str) -> bool:
        prompt = f"Does the passage help to answer the question?\n\nQuestion: {question}\n\nPassage:\n{passage}"
        schema = object_of({"helps": {"type": "boolean"}})
        return bool(
            (await request_structured_output(ctx, self.model, [Message("user", prompt)], schema, name="judge"))["helps"]
        )
