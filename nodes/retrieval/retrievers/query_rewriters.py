"""Retrievers that use a model to generate their search queries."""

import asyncio
import re
from collections import defaultdict
from dataclasses import replace

from pydantic import Field, NonNegativeInt, PositiveInt

from orchestrator.core.llm.model_call import ask
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating import prompt_template
from orchestrator.core.types.fields import Model
from orchestrator.core.types.messages import Message
from orchestrator.core.types.search import SearchHit, SearchQuery
from orchestrator.nodes.retrieval.retrievers.base import StoreRetriever
from orchestrator.nodes.retrieval.search import find_hits

_REPHRASE_PROMPT = (
    "Write {count} different searches for this question, one on each line and nothing else.\n\n{question}"
)
# Flowise names its HyDE prompts after the data sets for which they were written.
_GENRES_BY_PROMPT_KEY = {
    "scifact": "passage from a scientific paper",
    "trec-covid": "passage from a scientific paper",
    "arguana": "counter-argument",
    "fiqa": "passage from a financial article",
    "trec-news": "passage from a news report",
    "mr-tydi": "passage in the question's own language",
}
_MAX_QUERY_COUNT = 20


class QueryRewriter(StoreRetriever):
    model: Model
    """The chat model that generates the search text."""

    async def generate_text(self, ctx: Context, prompt: str, **values: object) -> str:
        return (
            await ask(ctx, self.model, [Message("user", prompt_template.render_template(prompt, values))], quiet=True)
        ).content

    async def generate_queries(self, ctx: Context, prompt: str, question: str, count: int) -> list[str]:
        reply = await self.generate_text(ctx, prompt, question=question, count=count, queryCount=count)
        lines = map(str.strip, re.sub("</?questions>", "", reply).splitlines())
        return list(filter(None, lines))[:_MAX_QUERY_COUNT] or [question]

    async def search_each(self, ctx: Context, query: SearchQuery, texts: list[str]) -> list[list[SearchHit]]:
        return await asyncio.gather(
            *(find_hits(ctx.create_child(), self.vector_store, replace(query, text=query_text)) for query_text in texts)
        )


class HydeRetriever(QueryRewriter, export="HydeRetriever"):
    """Searches with a hypothetical answer that a model generates."""

    prompt_key: str = Field("websearch", examples=["websearch", *_GENRES_BY_PROMPT_KEY])
    """The built-in prompt, which selects the genre of the hypothetical answer."""
    custom_prompt: str = ""
    """A prompt with the variable `{question}`, which replaces the built-in one."""
    top_k: PositiveInt = 4
    """The number of passages to return."""

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        default_prompt = (
            f"Write a short {_GENRES_BY_PROMPT_KEY.get(self.prompt_key, 'passage')} in answer to this.\n\n{{question}}"
        )
        answer = await self.generate_text(ctx, self.custom_prompt or default_prompt, question=query.text)
        return await super().search_passages(
            ctx, replace(query, text=answer.strip() or query.text, k=query.k or self.top_k)
        )


class MultiQueryRetriever(QueryRewriter, export="multiQueryRetriever"):
    """Returns the union of the results for a model's rephrasings of the question."""

    model_prompt: str = _REPHRASE_PROMPT
    """The prompt that requests one query on each line, with the variable `{question}`."""

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        rankings = await self.search_each(
            ctx, query, await self.generate_queries(ctx, self.model_prompt, query.text, 3)
        )
        return list({hit.source.text: hit for hits in rankings for hit in hits}.values())


class FusionRetriever(QueryRewriter, export="RRFRetriever"):
    """Searches for the question and a model's rephrasings, and merges the rankings by reciprocal rank."""

    query_count: PositiveInt = 4
    """The number of rephrasings to request."""
    top_k: PositiveInt | None = None
    """The number of passages to return. The default is that of the store."""
    c: NonNegativeInt = 60
    """The constant that is added to each rank. Higher values give low ranks more weight."""

    async def search_passages(self, ctx: Context, query: SearchQuery) -> list[SearchHit]:
        rephrasings = await self.generate_queries(ctx, _REPHRASE_PROMPT, query.text, self.query_count)
        rankings = await self.search_each(ctx, query, [query.text, *rephrasings])
        weights: dict[str, float] = defaultdict(float)
        for hits in rankings:
            for rank, hit in enumerate(hits, 1):
                weights[hit.source.text] += 1 / (rank + self.c)
        hits_by_text = {hit.source.text: hit for hits in rankings for hit in hits}
        return sorted(hits_by_text.values(), key=lambda hit: -weights[hit.source.text])[
            : self.top_k or len(rankings[0])
        ]
