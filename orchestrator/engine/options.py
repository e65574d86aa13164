"""The keyword arguments of the methods that run a turn."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from orchestrator.core.config.limits import Limits

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
else:  # Decorators evaluate the type hints of the methods that they wrap, and LangChain is slow to import.
    RunnableConfig = dict


class CallOptions[OutputT = Any](TypedDict, total=False):
    """The options that apply to one call. They are never stored, so pass them again to resume a run."""

    config: RunnableConfig | None
    """LangChain's callbacks, tags, metadata, run name and run id, and the `configurable` entries for tools."""
    context: Any
    """The value of `runtime.context` in the tools that take LangChain's `ToolRuntime`, also in sub-flows."""
    output_type: type[OutputT] | None
    """The type of `Result.output`: a Pydantic model, or another type that Pydantic can validate."""
    limits: Limits | None
    """The limits of this call. The fields that are not set keep their values from the settings."""


class RunOptions[OutputT = Any](CallOptions[OutputT], total=False):
    """The keyword arguments of `Flow.run`, `Flow.stream` and their async forms."""

    session: str | None
    """The conversation to continue. Without a session, the turn is not stored."""
    vars: Mapping[str, Any]
    """Global variables for this request."""
    overrides: Mapping[str, Any]
    """Node inputs for this request: `{name: value}`, or `{name: {node_id: value}}`."""
    history: Sequence[Any]
    """Messages that precede the stored conversation: `{"role", "content"}` dicts or LangChain messages."""
    uploads: Sequence[Any]
    """Files in Flowise's format: `{"type", "name", "mime", "data"}`."""
    form: Mapping[str, Any]
    """The field values for a flow that starts from a form."""
    single_step: bool
    """Whether a workflow pauses after each layer of nodes."""


class ResumeOptions[OutputT = Any](CallOptions[OutputT], total=False):
    """The optional keyword arguments of `Flow.resume`, `Flow.stream_resume` and their async forms."""

    feedback: str
    """A comment that accompanies an approval or a rejection."""
    to: str
    """The id of the pause, so that a late or repeated answer cannot apply to another pause."""
    single_step: bool
    """Whether a workflow pauses after its next layer of nodes."""
