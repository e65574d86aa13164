"""The inputs that the nodes of a FastGPT run or nested run share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.core.types.messages import Message
from orchestrator.nodes.base.workflow_state import Values


@dataclass(frozen=True, slots=True)
class FlowInputs:
    """A loop round or a tool chain gets a modified copy, and a child flow gets its own instance."""

    question: str
    files: list[str]
    history: Sequence[Message]
    parameters: Mapping[str, Any]
    tool_arguments: Mapping[str, Values] = field(default_factory=dict)
    """The arguments that a model passed to the tool chains in progress, by node id."""
    tool_round_key: str = ""
    """The journal key of the model round that called this tool chain."""
    loop_values: Values = field(default_factory=dict)
    """The outputs of the start node of the current loop round."""
    silenced_by: str | None = None
    """None outside a child flow. In one, the key of the caller that turned streaming off, or an empty string."""
