"""Metrics of tokens and cost by model. Prices are computed when the metrics are read, not when a run ends."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from orchestrator.core.types.prices import CallUsage, compute_cost
from orchestrator.core.types.result import Usage

_MAX_MODELS = 200
"""A request can override a model's name, so further names share one label."""
_SIZE_BUCKET_TOKENS = 8000
"""Calls are priced in groups of similar input size. The thresholds of price tiers are multiples of this size."""


class ModelUsageCollector(Collector):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._models: set[str] = set()
        self._unpriced: dict[tuple[str, str, str, int], list[int]] = {}
        """By flow, model, provider and size bucket: the number of calls, and the token counts of `CallUsage`."""
        self._tokens: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._costs: defaultdict[tuple[str, str], float] = defaultdict(float)

    def add_usage(self, flow: str, usage: Usage) -> None:
        with self._lock:
            for call in usage.per_call:
                if len(self._models) < _MAX_MODELS:
                    self._models.add(call.model)
                model = call.model if call.model in self._models else "other"
                key = (flow, model, call.provider, (call.input_tokens - 1) // _SIZE_BUCKET_TOKENS)
                totals = self._unpriced.setdefault(key, [0] * 5)
                for index, count in enumerate((1, *call[3:])):
                    totals[index] += count

    def _compute_costs(self) -> None:
        with self._lock:
            groups, self._unpriced = self._unpriced, {}
        for (flow, model, provider, _), (call_count, *token_counts) in groups.items():
            total = CallUsage(model, provider, int(time.time()), *token_counts)
            self._tokens[flow, model].update(
                input=total.input_tokens, output=total.output_tokens, cached=total.cached_input_tokens
            )
            if (cost := compute_cost(total, call_count)) is not None:
                self._costs[flow, model] += cost

    def collect(self) -> Iterator[CounterMetricFamily]:
        self._compute_costs()
        names = ["flow", "model"]
        tokens = CounterMetricFamily("orchestrator_model_tokens", "Tokens by model.", labels=[*names, "direction"])
        cached = CounterMetricFamily("orchestrator_cached_input_tokens", "Input read from a cache.", labels=names)
        costs = CounterMetricFamily("orchestrator_cost_usd", "The list price of model calls.", labels=names)
        for labels, counts in self._tokens.items():
            for direction in ("input", "output"):
                tokens.add_metric([*labels, direction], counts[direction])
            cached.add_metric(labels, counts["cached"])
        for labels, cost in self._costs.items():
            costs.add_metric(labels, cost)
        yield from (tokens, cached, costs)
