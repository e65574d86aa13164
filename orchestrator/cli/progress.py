"""Live display of a run's events, with one block of text for each step."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner

from orchestrator.cli.output import build_styled_text
from orchestrator.cli.text_writer import TextBlockWriter
from orchestrator.core.types import events
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.result import Source, Step, Usage

_MAX_SOURCES = 5


def truncate_value(value: Any, max_length: int = 200) -> str:
    """Return the first `max_length` characters of `value` on one line."""
    text = to_text(value)
    return " ".join(text[:max_length].split()) + ("…" if len(text) > max_length else "")


def format_time_and_tokens(seconds: float, usage: Usage) -> str:
    cached = f" ({usage.cached_input_tokens:,} cached)" if usage.cached_input_tokens else ""
    tokens = f" · {usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out" if usage.total_tokens else ""
    return f"{seconds:.1f} s{tokens}"


def format_run_usage(seconds: float, usage: Usage) -> str:
    """Return a line with the run's totals and cost, and a line for each model if the run used several."""

    def format_cost(cost: float | None) -> str:
        return "" if cost is None else f" · ${cost:.{4 if cost >= 0.001 else 6}f}"

    lines = [f"{usage.calls} model calls · {format_time_and_tokens(seconds, usage)}{format_cost(usage.cost)}"]
    if len(by_model := usage.by_model) > 1:
        lines += (
            f"  {name}: {item.input_tokens:,} tokens in, {item.output_tokens:,} out{format_cost(item.cost)}"
            for name, item in by_model.items()
        )
    return "\n".join(lines)


class ProgressRenderer:
    """Renders events. While one node streams text, the events of concurrent nodes are queued."""

    def __init__(self, console: Console) -> None:
        self.last_step_text = ""
        """The text of the most recently ended step."""
        self._writer = TextBlockWriter(console)
        self._streaming_node: str | None = None
        self._queued_events: dict[str, list[events.Event]] = {}
        self._nodes_with_output: set[str] = set()
        self._open_steps: Counter[str] = Counter()
        """For each node, the number of steps whose start has been rendered but whose end has not."""
        self._active_agents: Counter[str] = Counter()
        self._spinner = Spinner("dots", style="dim")
        self._start_time = time.monotonic()

    @contextmanager
    def open_live_display(self) -> Iterator[None]:
        """Display the partial line and the active agents below the printed output."""
        with Live(
            console=self._writer.console,
            get_renderable=self._render_footer,
            transient=True,
            refresh_per_second=15,
            redirect_stdout=False,
            redirect_stderr=False,
        ):
            try:
                yield
            finally:
                while self._queued_events:
                    self._streaming_node = None
                    self._flush_queued_events()
                self._writer.close_block()

    def handle_event(self, event: events.Event) -> None:
        if event.type == "step_started":
            self._active_agents[event.agent] += 1
        elif event.type == "step_ended":
            self._active_agents -= Counter([event.agent])  # Subtraction removes an agent whose count reaches zero.
        if self._streaming_node in (None, event.node):
            self._render_event(event)
            self._flush_queued_events()
        else:
            self._queued_events.setdefault(event.node, []).append(event)

    def render_steps(self, steps: Iterable[Step]) -> None:
        """Render `steps` that have already ended."""
        for step in steps:
            event_source = step.node, step.agent
            for use in step.tools:
                self._render_event(events.ToolCalled(*event_source, "", use.tool, use.input))
                self._render_event(events.ToolReturned(*event_source, "", use))
            if step.sources:
                self._render_event(events.SourcesRetrieved(*event_source, step.sources))
            if step.next:
                self._render_event(events.Routed(*event_source, step.next, step.text, step.instructions or ""))
            self._render_event(events.StepEnded(*event_source, step))

    def _flush_queued_events(self) -> None:
        while self._queued_events and self._streaming_node is None:
            for event in self._queued_events.pop(next(iter(self._queued_events))):
                self._render_event(event)

    def _render_footer(self) -> Group:
        status = (
            f"{truncate_value(', '.join(list(self._active_agents)), 60)} {time.monotonic() - self._start_time:.0f} s"
        )
        self._spinner.update(text=build_styled_text((status.strip(), "dim")))
        return Group(*self._writer.render_partial_line(), self._spinner)

    def _open_block(self, event: events.Event) -> TextBlockWriter:
        self._writer.open_block(event.agent)
        return self._writer

    def _render_event(self, event: events.Event) -> None:
        match event:
            case events.StepStarted():
                self._open_steps[event.node] += 1
            # Text outside a step is a buffered answer or a pause's prompt. Both are printed with the result.
            case events.Token() | events.Thought() if self._open_steps[event.node] > 0:
                self._streaming_node = event.node
                self._open_block(event).write_text(event.text, "" if event.type == "token" else "dim italic")
                if event.type == "token":
                    self._nodes_with_output.add(event.node)
            case events.ModelCallEnded():
                self._streaming_node = None
                self._writer.end_line()
            case events.Routed():
                self._render_route(event)
            case events.ToolCalled():
                self._open_block(event).write_line((f"▸ {event.tool} ", "bold"), (truncate_value(event.input), "dim"))
            case events.ToolReturned() if event.use.error:
                self._open_block(event).write_line(
                    (f"◂ {event.use.tool} failed: ", "bold red"), (truncate_value(event.use.error), "dim")
                )
            case events.ToolReturned():
                self._open_block(event).write_line(
                    (f"◂ {event.use.tool} ", "bold"), (truncate_value(event.use.output), "dim")
                )
            case events.SourcesRetrieved():
                self._render_sources(self._open_block(event), event.sources)
            case events.StepEnded():
                self._streaming_node = None
                self._open_steps[event.node] -= 1
                self._render_step_end(event)

    def _render_route(self, event: events.Routed) -> None:
        writer = self._open_block(event)
        self._nodes_with_output.add(event.node)
        if event.reason and event.reason != event.next:
            writer.write_line((event.reason, "italic"))
        color = "default" if event.next == "FINISH" else writer.get_color(event.next)
        instructions = f"  {event.instructions}" if event.instructions not in ("", event.reason) else ""
        writer.write_line((f"→ {event.next}", f"bold {color}"), (instructions, "dim"))

    @staticmethod
    def _render_sources(writer: TextBlockWriter, sources: list[Source]) -> None:
        for source in sources[:_MAX_SOURCES]:
            origin = source.metadata.get("source") or source.metadata.get("title") or "source"
            writer.write_line((f"§ {truncate_value(origin, 60)} ", "bold"), (truncate_value(source.text, 80), "dim"))
        if omitted := sources[_MAX_SOURCES:]:
            writer.write_line((f"§ and {len(omitted)} more", "dim"))

    def _render_step_end(self, event: events.StepEnded) -> None:
        step, has_output = event.step, event.node in self._nodes_with_output
        self._nodes_with_output.discard(event.node)
        if not (step.listed or step.error or has_output):
            return
        writer = self._open_block(event)
        if not has_output and step.text:
            writer.write_line(step.text)
        elif not has_output and step.output:
            writer.write_line((truncate_value(step.output, 90), "dim"))
        for name, value in step.state.items():
            writer.write_line((f"≡ {name} ", "bold"), (truncate_value(value), "dim"))
        if step.error:
            writer.write_line((f"✗ {truncate_value(step.error, 400)}", "red"))
        has_metrics = step.seconds >= 0.05 or step.usage.total_tokens
        metrics = format_time_and_tokens(step.seconds, step.usage) if has_metrics else ""
        writer.close_block("paused" if step.status == "paused" else metrics)
        self.last_step_text = step.text
