"""How Flowise reports a run of each kind of flow, in a response and in a stream."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from orchestrator.apis.fastgpt import completions
from orchestrator.apis.flowise import executions
from orchestrator.apis.flowise.reasoning import build_pause_action, build_reasoning_entries
from orchestrator.core.types.events import Event, Routed, StepEnded, StepStarted
from orchestrator.core.types.node_spec import FlowKind
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result, collect_tools_and_sources
from orchestrator.engine.flow import Flow


class StreamEvent(NamedTuple):
    name: str
    data: Any
    is_cumulative: bool = False
    """Whether `data` is a list of new entries, to be sent after the entries of all earlier events with this name."""


class OutputFormat:
    """The kind-specific output of one turn. The tokens, the answer and the metadata are the same for every kind."""

    start_event = StreamEvent("start", "")
    reports_full_response_on_failure = False

    def __init__(self, flow: Flow, request: Request) -> None:
        self._flow, self._request = flow, request

    def build_response_fields(self, result: Result) -> dict[str, Any]:
        """Return the fields of a response other than the answer and the metadata."""
        fields: dict[str, Any] = {}
        if isinstance(result.json, dict) and any(step.details.get("is_response") for step in result.reasoning):
            fields = {key: value for key, value in result.json.items() if key != "json"}
        tools_and_sources = {key: items for key, items in collect_tools_and_sources(*result.steps).items() if items}
        return fields | {"isStreamValid": result.json is None} | tools_and_sources

    def build_action(self, result: Result) -> dict[str, Any] | None:
        return build_pause_action(result.pending) if result.pending else None

    def iter_progress_events(self, event: Event) -> Iterator[StreamEvent]:
        """Yield the events for `event`, which is neither a token nor a thought."""
        yield from ()

    def iter_result_events(self, result: Result) -> Iterator[StreamEvent]:
        """Yield the events between the last token and the metadata."""
        if action := self.build_action(result):
            yield StreamEvent("action", action)
        yield from (StreamEvent(*item) for item in collect_tools_and_sources(*result.steps).items() if item[1])

    def iter_error_events(self, *, is_aborted: bool) -> Iterator[StreamEvent]:
        """Yield the events that precede `abort` or `error`."""
        yield from ()


class _SequentialFormat(OutputFormat):
    start_event = StreamEvent("start", [])

    def build_response_fields(self, result: Result) -> dict[str, Any]:
        return {"agentReasoning": build_reasoning_entries(*result.reasoning)}

    def iter_progress_events(self, event: Event) -> Iterator[StreamEvent]:
        if isinstance(event, StepEnded) and event.step.listed and (entries := build_reasoning_entries(event.step)):
            yield StreamEvent("agentReasoning", entries, is_cumulative=True)

    def iter_result_events(self, result: Result) -> Iterator[StreamEvent]:
        if action := self.build_action(result):
            yield StreamEvent("action", action)
        yield from (StreamEvent(*item) for item in collect_tools_and_sources(*result.steps).items())


class _TeamFormat(_SequentialFormat):
    """The supervisor's choice of a worker is sent after the reasoning entry that contains it."""

    _next_agent: str | None = None

    def iter_progress_events(self, event: Event) -> Iterator[StreamEvent]:
        if isinstance(event, Routed) and event.next != "FINISH":
            self._next_agent = event.next
        for reasoning in super().iter_progress_events(event):
            yield reasoning
            if self._next_agent is not None:
                yield StreamEvent("nextAgent", self._next_agent)
                self._next_agent = None


class _AgentflowFormat(OutputFormat):
    start_event = StreamEvent("agentFlowEvent", "INPROGRESS")
    reports_full_response_on_failure = True

    @cached_property
    def _previous_nodes(self) -> dict[str, list[str]]:
        return executions.map_previous_nodes(self._flow)

    @cached_property
    def _source_nodes(self) -> set[str]:
        return {connection.source for connection in self._flow.info.connections}

    def build_response_fields(self, result: Result) -> dict[str, Any]:
        entries = executions.build_execution_entries(self._flow, result)
        form = {"form": self._request.form} if self._request.form else {}
        return {"executionId": result.run, "agentFlowExecutedData": entries, **form}

    def build_action(self, result: Result) -> dict[str, Any] | None:
        action = super().build_action(result)
        return action and executions.build_agentflow_action(action, result)

    def iter_progress_events(self, event: Event) -> Iterator[StreamEvent]:
        node = {"nodeId": event.node, "nodeLabel": event.agent}
        if isinstance(event, StepStarted):
            yield StreamEvent("nextAgentFlow", node | {"status": "INPROGRESS"})
        elif isinstance(event, StepEnded) and (step := event.step).listed:
            if step.node not in self._source_nodes and "parentNodeId" not in step.details:  # It is a terminal node.
                if step.usage.calls:
                    yield StreamEvent("calledTools", [])
                yield from (StreamEvent(*item) for item in collect_tools_and_sources(step).items() if item[1])
                if step.usage.calls:
                    yield StreamEvent("usageMetadata", executions.format_usage(step))
            error = {"error": step.error} if step.error else {}
            yield StreamEvent("nextAgentFlow", node | {"status": executions.STATUSES[step.status]} | error)
            entry = executions.build_execution_entry(step, self._previous_nodes)
            yield StreamEvent("agentFlowExecutedData", [entry], is_cumulative=True)

    def iter_result_events(self, result: Result) -> Iterator[StreamEvent]:
        # A resumed turn emits no events for the steps before the pause, so those are only in its result.
        if (result.earlier or result.pending) and (entries := executions.build_execution_entries(self._flow, result)):
            yield StreamEvent("agentFlowExecutedData", entries)
        yield StreamEvent("agentFlowEvent", "STOPPED" if result.pending else "FINISHED")
        if action := self.build_action(result):
            yield StreamEvent("action", action)

    def iter_error_events(self, *, is_aborted: bool) -> Iterator[StreamEvent]:
        yield StreamEvent("agentFlowEvent", "TERMINATED" if is_aborted else "ERROR")


class _WorkflowFormat(OutputFormat):
    reports_full_response_on_failure = True

    def build_response_fields(self, result: Result) -> dict[str, Any]:
        return completions.build_response_details(self._flow, result)


OUTPUT_FORMATS: dict[FlowKind, type[OutputFormat]] = {
    "chain": OutputFormat,
    "team": _TeamFormat,
    "sequential": _SequentialFormat,
    "agentflow": _AgentflowFormat,
    "workflow": _WorkflowFormat,
}
