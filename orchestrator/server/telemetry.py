"""A log line and metrics for each run, and spans for its nodes and model calls."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from opentelemetry import trace
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from orchestrator.core.runtime.run import Listener
from orchestrator.core.types.errors import OrchestratorError
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine.flow import Flow
from orchestrator.server.errors import ApiError
from orchestrator.server.tracing import SpanListener
from orchestrator.server.usage_metrics import ModelUsageCollector

log = logging.getLogger("orchestrator.server")
_DURATION_BUCKETS = (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)


@dataclass
class RunObserver:
    listener: Listener | None
    """The listener to pass to the run."""
    result: Result | None = None


class Telemetry:
    def __init__(self, tracer_provider: trace.TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("orchestrator", tracer_provider=tracer_provider)
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.responses = Counter("orchestrator_responses", "HTTP responses.", ["status"], registry=registry)
        self._in_flight = Gauge("orchestrator_runs_in_flight", "Runs now.", registry=registry)
        self._runs = Counter("orchestrator_runs", "Runs that have ended.", ["flow", "outcome"], registry=registry)
        self._run_duration = Histogram(
            "orchestrator_run_seconds", "The time of a run.", ["flow"], registry=registry, buckets=_DURATION_BUCKETS
        )
        self._model_calls = Counter("orchestrator_model_calls", "Model calls.", ["flow"], registry=registry)
        self._tokens = Counter("orchestrator_tokens", "Models' tokens.", ["flow", "direction"], registry=registry)
        self._model_usage = ModelUsageCollector()
        registry.register(self._model_usage)

    @contextmanager
    def observe_run(self, flow: Flow, request: Request, listener: Listener | None) -> Iterator[RunObserver]:
        started_at, outcome, error_message = time.perf_counter(), "failed", ""
        attributes = {"orchestrator.flow": flow.name, "orchestrator.kind": flow.kind}
        with (
            self._in_flight.track_inprogress(),
            self._tracer.start_span(f"run {flow.name}", attributes=attributes) as span,
        ):
            spans = SpanListener(self._tracer, span, listener) if span.is_recording() else None
            observer = RunObserver(spans or listener)
            try:
                yield observer
                outcome = "paused" if observer.result and observer.result.pending else "answered"
            except asyncio.CancelledError, ApiError:
                outcome = "cancelled"
                raise
            except OrchestratorError as error:
                observer.result, error_message = error.result, str(error)
                raise
            finally:
                if spans:
                    spans.close()
                self._record_run(flow.name, request, observer.result or Result(), outcome, error_message, started_at)

    def _record_run(
        self, flow: str, request: Request, result: Result, outcome: str, error_message: str, started_at: float
    ) -> None:
        seconds, usage = time.perf_counter() - started_at, result.usage
        self._runs.labels(flow, outcome).inc()
        self._run_duration.labels(flow).observe(seconds)
        self._model_calls.labels(flow).inc(usage.calls)
        self._tokens.labels(flow, "input").inc(usage.input_tokens)
        self._tokens.labels(flow, "output").inc(usage.output_tokens)
        self._model_usage.add_usage(flow, usage)
        # Omit the text, and the session name, which is the only secret protecting a public conversation.
        log_fields = {"flow": flow, "outcome": outcome, "key": request.owner, "run": result.id, "error": error_message}
        measurements = {"seconds": round(seconds, 3), "model_calls": usage.calls, "tokens": usage.total_tokens}
        log.log(logging.ERROR if error_message else logging.INFO, "Run %s", outcome, extra=log_fields | measurements)
