"""The description of an exported node, independent of the export's format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

type Origin = Literal["flowise", "fastgpt"]


@dataclass(frozen=True, slots=True)
class NodeSpec:
    id: str
    type: str
    label: str
    inputs: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin = "flowise"
    category: str = ""
    output: str = ""
    """The selected output of a node that has several."""
    credential: str = ""
    """The id of the node's credential in the installation that exported it."""
    templated: frozenset[str] = frozenset()
    """The inputs in which placeholders are filled."""
    parent: str = ""
    """The id of the loop node whose body contains this node."""
    box: tuple[float, float, float, float] = (0, 0, 0, 0)
    """Left, top, width and height on the canvas."""
    coerced: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The values that replace saved inputs of the wrong type, by input name. None selects the default."""

    @property
    def names(self) -> tuple[str, str]:
        """The names by which a user can refer to the node."""
        return self.id, self.label


type FlowKind = Literal["chain", "team", "sequential", "workflow", "agentflow"]
