"""The events that every kind of flow emits. Each is a dataclass, discriminated by `type`."""

from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.core.types.pause import Pending
from orchestrator.core.types.result import Result, Source, Step, ToolUse, Usage

type TokenPart = Literal["answer", "draft", "aside"]
"""`answer` is part of the answer, `draft` is unless the agent then calls a tool, and `aside` is not known to be."""


@dataclass(slots=True)
class _Event:
    node: str
    """The id of the emitting node, or "" for an event about the whole run."""
    agent: str
    """The node's display name."""


@dataclass(slots=True)
class StepStarted(_Event):
    """A node started to execute."""

    type: Literal["step_started"] = "step_started"


@dataclass(slots=True)
class StepEnded(_Event):
    """A node finished, paused or failed. `step` is the record of its execution."""

    step: Step
    type: Literal["step_ended"] = "step_ended"


@dataclass(slots=True)
class Token(_Event):
    """A chunk of streamed `text`. `part` states whether it belongs to the answer."""

    text: str
    part: TokenPart = "aside"
    type: Literal["token"] = "token"


@dataclass(slots=True)
class Thought(_Event):
    """A chunk of a reasoning model's reasoning."""

    text: str
    type: Literal["thought"] = "thought"


@dataclass(slots=True)
class Routed(_Event):
    """A supervisor or a condition selected a route. A supervisor also gives a `reason` and `instructions`."""

    next: str
    """The name of the worker or branch, or `FINISH`."""
    reason: str = ""
    instructions: str = ""
    type: Literal["route"] = "route"


@dataclass(slots=True)
class EdgeResolved(_Event):
    """The edge from the output `handle` of `node` to `target` was taken if `active`, and otherwise skipped."""

    target: str
    active: bool
    handle: str = ""
    type: Literal["edge"] = "edge"


@dataclass(slots=True)
class ToolCalled(_Event):
    """`tool` was called with the arguments `input`. The matching `ToolReturned` has the same `id`."""

    id: str
    tool: str
    input: dict[str, Any]
    type: Literal["tool_call"] = "tool_call"


@dataclass(slots=True)
class ToolReturned(_Event):
    """The tool call `id` ended. `use` contains its output or its error."""

    id: str
    use: ToolUse
    type: Literal["tool_result"] = "tool_result"


@dataclass(slots=True)
class SourcesRetrieved(_Event):
    """A node or its tools retrieved `sources`."""

    sources: list[Source]
    type: Literal["sources"] = "sources"


@dataclass(slots=True)
class StateChanged(_Event):
    """A node assigned the entries of `update` to the flow's state."""

    update: dict[str, Any]
    type: Literal["state"] = "state"


@dataclass(slots=True)
class ModelCallEnded(_Event):
    """A call to `model` ended after `seconds`. `usage` counts only that call."""

    usage: Usage
    model: str
    seconds: float
    calls_tools: bool = False
    """Whether the reply contains tool calls, in which case its text is not an answer."""
    type: Literal["usage"] = "usage"


@dataclass(slots=True)
class Custom(_Event):
    """A user's tool or agent passed `data` to its stream writer."""

    data: Any
    type: Literal["custom"] = "custom"


@dataclass(slots=True)
class Paused(_Event):
    """The run paused until a person answers `pending`."""

    pending: Pending
    type: Literal["pause"] = "pause"


@dataclass(slots=True)
class Failed(_Event):
    """The last event of a failed run, with the error's `code` and `message`. The exception is raised next."""

    code: str
    message: str
    type: Literal["error"] = "error"


@dataclass(slots=True)
class Done(_Event):
    """The last event of a run that finished or paused. The turn is stored before this event is emitted."""

    result: Result
    type: Literal["done"] = "done"


Event = (
    StepStarted
    | StepEnded
    | Token
    | Thought
    | Routed
    | EdgeResolved
    | ToolCalled
    | ToolReturned
    | SourcesRetrieved
    | StateChanged
    | ModelCallEnded
    | Custom
    | Paused
    | Failed
    | Done
)
