"""The cost of model calls, from the offline price table of genai-prices, which is imported on first use."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

LOCAL_CACHE = "cache"
"""The `provider` of a reply that a cache node served, which is free."""


class CallUsage(NamedTuple):
    """The tokens of one model call. Calls are priced singly, because a long request can have a higher rate."""

    model: str
    provider: str
    """The provider's name, or an empty string to infer it from `model`."""
    timestamp: int
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0


@lru_cache(maxsize=8192)  # A call is priced for itself, its step and its turn, whenever one of them is shown.
def compute_cost(call: CallUsage, call_count: int = 1) -> float | None:
    """Return the list price in USD, or None if the model's price or the call's token counts are unknown.

    With `call_count`, `call` holds the total tokens of that many calls of similar size.
    """
    if call.provider == LOCAL_CACHE:
        return 0.0
    if not (call.model and call.input_tokens):
        return None
    from genai_prices import Usage, calc_price

    mean_usage = Usage(
        input_tokens=call.input_tokens / call_count,
        output_tokens=call.output_tokens / call_count,
        cache_read_tokens=call.cached_input_tokens / call_count,
        cache_write_tokens=call.cache_write_tokens / call_count,
    )
    try:
        price = calc_price(
            mean_usage,
            call.model,
            provider_id=call.provider or None,
            genai_request_timestamp=datetime.fromtimestamp(call.timestamp, UTC),
        )
    except LookupError, ValueError:  # `ValueError` means that the server reported inconsistent counts.
        return None
    return float(price.total_price) * call_count
