"""The query and the results of a retrieval."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from orchestrator.core.types.result import Source


@dataclass(frozen=True, slots=True)
class SearchQuery:
    text: str
    k: int | None = None
    """Overrides the store's configured number of results."""
    filter: Mapping[str, Any] = field(default_factory=dict)
    """Overrides the store's configured filter, in the store's syntax."""


class SearchHit(NamedTuple):
    source: Source
    score: float | None = None
    """The similarity, where higher is closer. For unit vectors it is the cosine, regardless of the store's metric."""
