"""Nodes that search knowledge bases, which the settings bind by id, and merge the results."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

from orchestrator.core.llm.tool_loop import run_concurrently
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Values
from orchestrator.nodes.fastgpt.chat import generate_queries
from orchestrator.nodes.fastgpt.conversion import filter_items_by_type
from orchestrator.nodes.fastgpt.data_nodes import InlineNode
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs
from orchestrator.nodes.fastgpt.llm_base import ModelNode

_CANDIDATE_COUNT = 30
_RANK_OFFSET = 60
"""The conventional constant k of reciprocal rank fusion."""
_DEFAULT_MAX_TOKENS = 5000
_MAX_EXCESS_TOKENS = 500
_FILE_URL_PATTERN = re.compile(r"https?://|data:", re.IGNORECASE)


def merge_rankings(rankings: Iterable[Sequence[Values]], token_budget: float) -> list[Values]:
    """Merge `rankings` by reciprocal rank fusion, up to `token_budget`.

    As in FastGPT, the first passage is always included, and the last one may exceed the budget by
    `_MAX_EXCESS_TOKENS`. A token is estimated as three bytes of UTF-8.
    """
    quotes: dict[str, Values] = {}
    scores = Counter[str]()
    for ranking in rankings:
        for rank, quote in enumerate(ranking, 1):
            key = str(quote.get("id") or quote.get("q"))
            quotes.setdefault(key, quote)
            scores[key] += 10**12 // (_RANK_OFFSET + rank)
    selected: list[Values] = []
    for key, _ in scores.most_common():
        token_budget -= len(f"{quotes[key].get('q', '')}{quotes[key].get('a', '')}".encode(errors="replace")) / 3
        if token_budget >= -_MAX_EXCESS_TOKENS or not selected:
            selected.append(quotes[key])
        if token_budget < 0:
            break
    return selected


def _build_quote(dataset: str, source: Source) -> Values:
    origin = str(source.metadata.get("source", ""))
    quote_id = hashlib.sha256(repr((dataset, origin, source.text)).encode()).hexdigest()[:24]
    return {
        "id": quote_id,
        "q": source.text,
        "a": "",
        "datasetId": dataset,
        "sourceName": origin,
        "sourceId": origin,
        "updateTime": "",
    }


def _select_text_queries(inputs: Values, files: Sequence[str]) -> list[str]:
    """Return the distinct texts to search for. The `datasetSearchInput` list may also hold the question's `files`."""
    if question := "\n".join(filter_items_by_type(inputs.get("userChatInput"), str)).strip():
        return [question]
    texts = dict.fromkeys(text.strip() for text in filter_items_by_type(inputs.get("datasetSearchInput"), str))
    return [text for text in texts if text and text not in files and not _FILE_URL_PATTERN.match(text)]


class DatasetSearch(ModelNode, export="datasetSearchNode"):
    """Searches knowledge bases."""

    model_input = "datasetSearchExtensionModel"
    tool_output_key = "quoteQA"
    response_fields = {"quoteList": "quoteQA"}
    unhonoured: ClassVar = {
        "usingReRank": "Passages keep the store's order. To rerank, bind a retriever that does.",
        "collectionFilterMatch": "The whole knowledge base is searched. To narrow it, bind a retriever that filters.",
    }

    @cached_property
    def _uses_query_extension(self) -> bool:
        return all(map(self.spec.inputs.get, ("datasetSearchUsingExtensionQuery", self.model_input)))

    def problems(self) -> Iterable[Problem]:
        if (mode := self.spec.inputs.get("searchMode")) and mode != "embedding":
            fix = "A directory is searched by embedding. For full-text search, bind a retriever that supports it."
            yield Problem("unhonoured", f"The search mode {mode} has no effect.", fix, fatal=False)
        if self.spec.inputs.get("datasetSearchUsingExtensionQuery") and not self._uses_query_extension:
            fix = "The question is searched unchanged. To rewrite it, select a model on the canvas."
            yield Problem(
                "unhonoured",
                f"Query extension is enabled, but the input {self.model_input!r} is empty.",
                fix,
                fatal=False,
            )

    def get_embedded_components(self) -> Iterable[Component]:
        return super().get_embedded_components() if self._uses_query_extension else ()

    def _get_dataset_ids(self, selection: Any) -> list[str]:
        """Return the ids in `selection`, or the node's id if FastGPT's export dialog emptied the list."""
        return [str(item["datasetId"]) for item in filter_items_by_type(selection, dict) if "datasetId" in item] or [
            self.spec.id
        ]

    def needs(self) -> Iterable[Need]:
        from orchestrator.nodes.retrieval.knowledge_bases import get_knowledge_requirements

        yield from super().needs()
        selection = self.spec.inputs.get("datasets")
        if not filter_items_by_type(selection, str):  # A reference can be resolved only at run time.
            for dataset in self._get_dataset_ids(selection):
                yield from get_knowledge_requirements(self, dataset)

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs = self.resolve_inputs(visit)
        if not (queries := _select_text_queries(inputs, visit.get_inputs(FlowInputs).files)):
            return NodeResult({"quoteQA": []})
        if self._uses_query_extension:
            background = inputs.get("datasetSearchExtensionBg")
            queries = await generate_queries(visit, self, inputs, "\n".join(queries), background)
        # As in FastGPT, the minimum similarity applies only to a search by embedding.
        min_similarity = inputs.get("similarity") if inputs.get("searchMode", "embedding") == "embedding" else None
        # The scores of a stub embedding model are not comparable with the threshold.
        min_similarity = self.env.policy.substitute_value(min_similarity, None)
        sources: dict[str, Source] = {}

        async def search_dataset(dataset: str, query: str) -> list[Values]:
            from orchestrator.nodes.retrieval.knowledge_bases import search_knowledge

            candidates = await search_knowledge(visit.create_child(), self, dataset, query, k=_CANDIDATE_COUNT)
            matches = [
                source
                for source in candidates
                if not min_similarity or source.metadata.get("score", min_similarity) >= min_similarity
            ]
            quotes = [_build_quote(dataset, source) for source in matches]
            sources.update((quote["id"], source) for quote, source in zip(quotes, matches, strict=True))
            return quotes

        searches = [
            search_dataset(dataset, query)
            for dataset in self._get_dataset_ids(inputs.get("datasets"))
            for query in queries
        ]
        quotes = merge_rankings(await run_concurrently(searches), inputs.get("limit") or _DEFAULT_MAX_TOKENS)
        visit.record_sources([sources[quote["id"]] for quote in quotes])
        return NodeResult({"quoteQA": quotes})


class DatasetConcat(InlineNode, export="datasetConcatNode"):
    """Merges the results of several searches."""

    tool_output_key = "quoteQA"
    response_fields = {"quoteList": "quoteQA"}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs = self.resolve_inputs(visit)
        rankings = [filter_items_by_type(value, dict) for value in inputs.values() if isinstance(value, list)]
        return NodeResult({"quoteQA": merge_rankings(rankings, inputs.get("limit") or _DEFAULT_MAX_TOKENS)})
