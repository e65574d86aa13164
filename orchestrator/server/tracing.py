"""Records a run's events as OpenTelemetry spans, with names, counts and times but no conversation text."""

import time
from collections import defaultdict

from opentelemetry import trace

from orchestrator.core.runtime.run import Listener
from orchestrator.core.types.events import Event, ModelCallEnded, StepEnded, StepStarted


class SpanListener:
    """A listener that records spans and forwards each event to `listener`."""

    def __init__(self, tracer: trace.Tracer, run_span: trace.Span, listener: Listener | None) -> None:
        self._tracer, self._run_span, self._listener = tracer, run_span, listener
        self._open_spans: defaultdict[str, list[trace.Span]] = defaultdict(list)

    def __call__(self, event: Event) -> None:
        match event:
            case StepStarted():
                parent, attributes = trace.set_span_in_context(self._run_span), {"orchestrator.node.id": event.node}
                self._open_spans[event.node].append(
                    self._tracer.start_span(f"node {event.agent}", parent, attributes=attributes)
                )
            case StepEnded(step=step) if self._open_spans[event.node]:
                span = self._open_spans[event.node].pop(0)
                span.set_attributes({"orchestrator.node.type": step.type, "orchestrator.node.status": step.status})
                if step.error:
                    span.set_status(trace.StatusCode.ERROR, step.error)
                span.end()
            case ModelCallEnded():
                self._record_model_call(event)
        if self._listener:
            self._listener(event)

    def _record_model_call(self, event: ModelCallEnded) -> None:
        attributes: dict[str, str | int] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.response.model": event.model,
            "gen_ai.usage.input_tokens": event.usage.input_tokens,
            "gen_ai.usage.output_tokens": event.usage.output_tokens,
        }
        parent = trace.set_span_in_context(next(iter(self._open_spans[event.node]), self._run_span))
        name, start_time = f"chat {event.model}".strip(), time.time_ns() - int(event.seconds * 1e9)
        self._tracer.start_span(name, parent, trace.SpanKind.CLIENT, attributes, start_time=start_time).end()

    def close(self) -> None:
        """End the spans of interrupted steps."""
        for spans in self._open_spans.values():
            for span in spans:
                span.end()
