"""Exact nearest-neighbour search over vectors in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.core.types.errors import RunError
from orchestrator.core.types.javascript_values import get_by_path
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.retrieval.embeddings.embedder import Matrix


class VectorIndex:
    """An index that ranks by cosine similarity, or by Euclidean distance if `euclidean` is true."""

    def __init__(self, sources: Sequence[Source], vectors: Matrix, *, euclidean: bool = False) -> None:
        self.sources, self.vectors, self._euclidean = sources, vectors, euclidean
        self._squared_norms = np.einsum("ij,ij->i", vectors, vectors) if sources else np.zeros(0)

    def find_nearest(self, vector: Sequence[float], k: int, metadata_filter: Mapping[str, Any]) -> list[SearchHit]:
        """Return the `k` hits nearest to `vector` whose metadata has every value in `metadata_filter`."""
        if not self.sources:
            return []
        if len(vector) != self.vectors.shape[1]:
            cause = f"The index has {self.vectors.shape[1]} dimensions, but the embedding model gives {len(vector)}."
            raise RunError(cause, "Use the embedding model that built the index, or upsert again.")
        query_vector = np.asarray(vector, np.float32)
        products, squared_norm = self.vectors @ query_vector, query_vector @ query_vector
        if self._euclidean:
            scores = 1 - (self._squared_norms + squared_norm) / 2 + products
        else:
            scores = products / np.maximum(np.sqrt(self._squared_norms * squared_norm), 1e-12)
        rows = (
            np.flatnonzero([_matches_filter(source, metadata_filter) for source in self.sources])
            if metadata_filter
            else np.arange(len(scores))
        )
        if len(rows) > k:
            rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
        top_rows = rows[np.argsort(-scores[rows], kind="stable")[:k]]
        return [
            SearchHit(Source(self.sources[row].text, dict(self.sources[row].metadata)), float(scores[row]))
            for row in top_rows
        ]


def _matches_filter(source: Source, metadata_filter: Mapping[str, Any]) -> bool:
    return all(
        source.metadata.get(name, get_by_path(source.metadata, name)) == value
        for name, value in metadata_filter.items()
    )
