"""The source of a flow, with the Python objects that a `FlowSpec` binds to its nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from orchestrator.compilers.readers import FlowSource


@dataclass(frozen=True)
class BoundSource:
    content: FlowSource
    origin: FlowSource
    """The source that determines the flow's name and identity. For a `FlowSpec`, it is the file that was read."""
    selected_name: str | None
    replacements: Mapping[str, Any] = field(default_factory=dict)
    functions: Mapping[str, Any] = field(default_factory=dict)
    """Additional entries of the `[code]` settings."""


@runtime_checkable
class SupportsBinding(Protocol):
    """A `FlowSpec`. Loading a file does not import that class."""

    def bind_source(self) -> BoundSource: ...


def bind_source(source: FlowSource | SupportsBinding, selected_name: str | None) -> BoundSource:
    return source.bind_source() if isinstance(source, SupportsBinding) else BoundSource(source, source, selected_name)
