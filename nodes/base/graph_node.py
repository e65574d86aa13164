"""The base class of the nodes that run as graph steps, in a team or in a sequential flow."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from orchestrator.core.templating.node_names import to_internal_name, to_provider_name
from orchestrator.core.types.messages import Message, Role
from orchestrator.nodes.base.node import Component


@dataclass(frozen=True, slots=True)
class StepInput:
    """The graph's messages and state at the start of a step."""

    messages: list[Message]
    state: dict[str, Any]


@dataclass(frozen=True, slots=True)
class StepOutput:
    """The messages, state update and route that a step produces."""

    messages: list[Message] = field(default_factory=list)
    update: dict[str, Any] = field(default_factory=dict)
    route: str | None = None
    restart: bool = False
    """Whether the user rejected the step's tool calls, which restarts the sequential flow."""
    workers: Sequence[str] = ()
    """The names of the workers that a supervisor selected."""


class GraphNode(Component):
    """A graph vertex. Subclasses define `run_step`, which takes the `StepInput` subclass of their kind of flow."""

    @property
    def may_pause(self) -> bool:
        return False

    @cached_property
    def name(self) -> str:
        """The name by which other nodes and models refer to this node."""
        return to_internal_name(self.title)

    @cached_property
    def _author_name(self) -> str:
        return to_provider_name(self.title, self.spec.id)

    def create_message(self, role: Role, text: str, **message_fields: Any) -> Message:
        return Message(role, text, self._author_name, self.spec.id, **message_fields)
