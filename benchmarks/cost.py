"""This benchmark measures what providers bill for a team session of 8 turns. Its results do not depend on timing."""

import os
from unittest.mock import patch

from benchmarks.measurement import Table, format_ratio
from tests.support.billing import measure_anthropic_session, measure_automatic_caching

FLOWISE_BILLED_TOKENS = 87_000
"""The input tokens that are billed when Flowise 3.1.4 runs such a session."""
MIN_CACHED_TOKENS = {"claude-sonnet-4-6": 1024, "claude-haiku-4-5": 4096}


def measure_cost():
    with patch.dict(os.environ, OPENAI_API_KEY="scripted", ANTHROPIC_API_KEY="scripted"):
        for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            os.environ.pop(name, None)
        _, billed_tokens = measure_automatic_caching()
        ratio = format_ratio(billed_tokens / FLOWISE_BILLED_TOKENS, maximum=1)
        rows = [["Billed input tokens, against Flowise", f"{billed_tokens:,}", f"{FLOWISE_BILLED_TOKENS:,}", ratio]]
        for name, min_tokens in MIN_CACHED_TOKENS.items():
            cost = measure_anthropic_session(name, min_tokens).cost
            baseline = measure_anthropic_session(name, min_tokens, cache_markers=False).cost
            rows.append(
                [f"USD on {name}, against no markers", cost, baseline, format_ratio(cost / baseline, maximum=0.4)]
            )
    return Table("The bill for a team session of 8 turns", ["Measure", "ours", "Baseline", "Ratio"], rows)
