"""The result of a turn: its answer, and a record of each step."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from orchestrator.core.types.pause import Pending
from orchestrator.core.types.prices import CallUsage, compute_cost


@dataclass(slots=True)
class Usage:
    """The tokens that providers reported for a number of model calls.

    Attributes:
        input_tokens: The input tokens, including the cached ones.
        output_tokens: The output tokens, including those of reasoning.
        calls: The number of calls.
        cached_input_tokens: The input tokens that were read from a provider's prompt cache.
        per_call: The model and the tokens of each call, from which `by_model` and `cost` are computed.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    calls: int = 0
    cached_input_tokens: int = 0
    per_call: list[CallUsage] = field(default_factory=list, repr=False, compare=False)

    @classmethod
    def from_call(cls, call: CallUsage) -> Usage:
        return cls(call.input_tokens, call.output_tokens, 1, call.cached_input_tokens, [call])

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def by_model(self) -> dict[str, Usage]:
        """The usage of each model, by the name that was requested."""
        usages: dict[str, Usage] = {}
        for call in self.per_call:
            usages.setdefault(call.model, Usage()).add(Usage.from_call(call))
        return usages

    @property
    def cost(self) -> float | None:
        """The list price of the calls in USD, or None if the price of any of them is unknown."""
        costs = [cost for call in self.per_call if (cost := compute_cost(call)) is not None]
        return sum(costs, 0.0) if len(costs) == self.calls else None

    def add(self, other: Usage) -> None:
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.calls += other.calls
        self.cached_input_tokens += other.cached_input_tokens
        self.per_call += other.per_call

    def to_dict(self) -> dict[str, Any]:
        """Return the counts, `cost` and `by_model` as JSON data."""

        def summarize_usage(usage: Usage) -> dict[str, Any]:
            names = ("input_tokens", "output_tokens", "calls", "cached_input_tokens", "cost")
            return {name: getattr(usage, name) for name in names}

        by_model = {name: summarize_usage(usage) for name, usage in self.by_model.items()}
        return summarize_usage(self) | {"by_model": by_model}


@dataclass(frozen=True, slots=True)
class Source:
    """The `text` of a retrieved passage, and the `metadata` of its document."""

    text: str
    metadata: dict[str, Any] = field(default_factory=dict)

    def to_flowise_dict(self) -> dict[str, Any]:
        """Return the source in the format of Flowise's API and scripts."""
        return {"pageContent": self.text, "metadata": self.metadata}


@dataclass(frozen=True, slots=True)
class ToolUse:
    """One completed tool call.

    Attributes:
        tool: The tool's name.
        input: The call's arguments.
        output: The text that the model received.
        sources: The passages that the tool retrieved.
        artifacts: Additional outputs for the caller.
        update: The entries that the tool's code assigned to `$flow.state`. Only Agentflow V2 applies them.
        error: The cause, if the call failed. `output` is then the error message that the model received.
    """

    tool: str
    input: Any
    output: str
    sources: list[Source] = field(default_factory=list)
    artifacts: list[Any] = field(default_factory=list)
    update: dict[str, Any] = field(default_factory=dict)
    error: str = ""

    def to_flowise_dict(self) -> dict[str, Any]:
        fields = {"tool": self.tool, "toolInput": self.input, "toolOutput": self.output}
        return fields | {"error": self.error} if self.error else fields


@dataclass(slots=True)
class ModelCall:
    """One request to a model. Messages and tools are in OpenAI's format, with secrets masked.

    Attributes:
        model: The name of the requested model.
        messages: The messages that were sent.
        tools: The tool definitions that were sent.
        reply: The message that was received, or None if the request failed.
        usage: The usage that the provider reported.
        seconds: The duration.
        parameters: The other fields of an OpenAI-compatible request, such as `temperature` and `tool_choice`.
        error: The cause, if the request failed.
    """

    model: str
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    reply: dict[str, Any] | None
    usage: Usage
    seconds: float
    parameters: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


@dataclass(slots=True)
class Step:
    """One execution of one node.

    Attributes:
        node: The node's id.
        agent: The node's display name.
        type: The node's type.
        status: The state of the execution.
        messages: The texts that the step produced. For a supervisor, its reason.
        next: The route that the step selected.
        instructions: A supervisor's instructions to the worker.
        tools: The tool calls, in the order of their requests.
        sources: The retrieved passages.
        state: The entries that the step assigned to the flow's state.
        input: The node's input, if its type reports one.
        output: The node's output, if its type reports one.
        error: The cause, if the step failed.
        usage: The usage of the step's model calls.
        started: The start time, in seconds since the epoch.
        seconds: The duration.
        details: Fields that are specific to the kind of flow.
        listed: False for an internal step, which `Result.reasoning` excludes.
        id: The id of this execution, which `Flow.rerun` takes.
        parent: For a step of a sub-flow or of a chain that ran as a tool, the id of the calling step.
        called_nodes: The ids of the model, tool and chain nodes that the step called.
        model_calls: The requests to models, including failed ones, in order of completion.
    """

    node: str
    agent: str
    type: str
    status: Literal["running", "finished", "paused", "failed"] = "running"
    messages: list[str] = field(default_factory=list)
    next: str | None = None
    instructions: str | None = None
    tools: list[ToolUse] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    input: Any = None
    output: Any = None
    error: str | None = None
    usage: Usage = field(default_factory=Usage)
    started: float = 0
    seconds: float = 0
    details: dict[str, Any] = field(default_factory=dict)
    listed: bool = True
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    parent: str | None = None
    called_nodes: list[str] = field(default_factory=list)
    model_calls: list[ModelCall] = field(default_factory=list, repr=False)

    @property
    def text(self) -> str:
        return "\n".join(self.messages)

    def without_model_calls(self) -> Step:
        return replace(self, model_calls=[]) if self.model_calls else self

    def without_prompts(self) -> Step:
        """Return the step without its model calls and input messages, which only an operator may see."""
        if isinstance(self.input, dict) and "messages" in self.input:
            return replace(self, model_calls=[], input=self.input | {"messages": []})
        return self.without_model_calls()


@dataclass(slots=True)
class Result[OutputT = Any]:
    """The outcome of one turn.

    Attributes:
        text: The answer, or the question of a paused run.
        json: The answer as data, if a parser or a function returned data.
        output: The answer as an instance of `output_type`. It is None without that option, or if the run paused.
        session: The session's id.
        id: The turn's id.
        run: The run's id. A run that pauses spans several turns.
        steps: The steps of this turn.
        earlier: The steps before the pause that this turn answered.
        edges: By source and target, whether the run ever took each resolved edge. Connections of inputs have no entry.
        pauses: The open requests for human input.
        usage: The total usage of the model calls.
        state: The flow's final state or variables.
        notices: Warnings for the caller, such as stubs, ignored overrides or a truncated reply.
        audio: The answer as MP3, if the settings enable speech.
        follow_ups: The questions that the user may ask next, if the settings name a model for them.
    """

    text: str = ""
    json: Any = None
    session: str = ""
    id: str = ""
    run: str = ""
    steps: list[Step] = field(default_factory=list)
    earlier: list[Step] = field(default_factory=list)
    edges: dict[str, dict[str, bool]] = field(default_factory=dict)
    pauses: list[Pending] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    state: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    audio: bytes | None = field(default=None, repr=False)
    output: OutputT = None  # type: ignore[assignment]
    follow_ups: list[str] = field(default_factory=list)

    @property
    def pending(self) -> Pending | None:
        """The first open request for human input, or None if the run is not paused."""
        return self.pauses[0] if self.pauses else None

    @property
    def reasoning(self) -> list[Step]:
        """The steps in order, without the internal ones."""
        return [step for step in self.steps if step.listed]

    @property
    def tools(self) -> list[ToolUse]:
        """The tool calls of all steps."""
        return [use for step in self.steps if not step.parent for use in step.tools]

    @property
    def sources(self) -> list[Source]:
        """The retrieved passages of all steps."""
        return [source for step in self.steps if not step.parent for source in step.sources]

    def without_prompts(self) -> Result[OutputT]:
        """Return the result with `Step.without_prompts` applied to all steps of the run."""
        steps, earlier = ([step.without_prompts() for step in steps] for steps in (self.steps, self.earlier))
        return replace(self, steps=steps, earlier=earlier)


def collect_tools_and_sources(*steps: Step) -> dict[str, list[Any]]:
    """Return the tool calls, sources and artifacts of `steps` in the format of Flowise's API and scripts."""
    steps = tuple(step for step in steps if not step.parent)
    uses = [use for step in steps for use in step.tools]
    return {
        "usedTools": [use.to_flowise_dict() for use in uses],
        "sourceDocuments": [source.to_flowise_dict() for step in steps for source in step.sources],
        "artifacts": [artifact for use in uses for artifact in use.artifacts],
    }
