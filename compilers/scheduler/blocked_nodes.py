"""Describe why a node has neither run nor been skipped."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from orchestrator.core.types.errors import Problem

type BlockReason = Literal["unreachable", "paused", "cycle", "unfinished"]

_REASON_DESCRIPTIONS: dict[BlockReason, str] = {
    "unreachable": "which no start node leads to",
    "paused": "which waits for an answer",
    "cycle": "whose cycle has not ended",
    "unfinished": "which has not finished",
}


@dataclass(frozen=True, slots=True)
class BlockedNode:
    """A node that the run has reached, but that has unresolved incoming edges."""

    node: str
    active: bool
    """Whether an edge to it was taken, so that it is due to run."""
    blocked_by: Mapping[str, BlockReason]
    """The source of each unresolved edge, with the reason."""

    def to_problem(self, labels: Mapping[str, str]) -> Problem:
        """Return a problem that describes the blocking nodes by their `labels`."""
        sources = ", and for ".join(
            f'"{labels.get(node, node)}", {_REASON_DESCRIPTIONS[reason]}' for node, reason in self.blocked_by.items()
        )
        fix = "Connect that node to the flow, or remove its edge." if "unreachable" in self.blocked_by.values() else ""
        return Problem("waiting", f"It still waits for {sources}.", fix, self.node, labels.get(self.node, self.node))
