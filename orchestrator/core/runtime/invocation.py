"""The Python objects that a caller passes to one turn. Unlike a `Request`, they are never stored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from orchestrator.core.types.events import Event

if TYPE_CHECKING:
    from pydantic import TypeAdapter


@dataclass(frozen=True, slots=True)
class OutputType:
    """The type that the answer must have."""

    name: str
    adapter: TypeAdapter[Any]
    schema: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Invocation:
    """The caller's objects. A run shares them with its sub-flows."""

    context: Any = None
    """The value of `ToolRuntime.context`."""
    store: Any = None
    """The store of the LangGraph graph within which the flow was called."""
    configurable: Mapping[str, Any] = field(default_factory=dict)
    """The caller's entries of `config["configurable"]`."""
    listener: Callable[[Event], object] | None = None
    """The receiver of `Custom` events."""
    output_type: OutputType | None = None
    """The type of the outermost run's answer."""
    is_traced: bool = False
    """Whether LangChain callback handlers are active."""


EMPTY_INVOCATION = Invocation()
