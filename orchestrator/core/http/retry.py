"""The retry policy for model calls and service requests. The delays are those of the OpenAI SDK."""

import math
import random
import re
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 8.0
MAX_RETRY_AFTER_SECONDS = 120.0
_RETRY_INFO = re.compile(rb'"retryDelay"\s*:\s*"(\d+(?:\.\d+)?)s"')


def compute_backoff(retry_count: int) -> float:
    """Return the exponential backoff in seconds, with jitter, after `retry_count` earlier retries."""
    return min(INITIAL_BACKOFF_SECONDS * 2.0 ** min(retry_count, 32), MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1)


def compute_retry_delay(
    status: int,
    headers: Mapping[str, str],
    retry_count: int,
    transient_statuses: Container[int] = (429,),
    *,
    body: bytes = b"",
) -> float | None:
    """Return the seconds to wait before retrying a request, or None if the response is final.

    An error response is retried if `status` is 5xx or in `transient_statuses`, unless `headers` specify otherwise or
    request a delay above `MAX_RETRY_AFTER_SECONDS`. Google's APIs request the delay in `body`, as a `RetryInfo`.
    """
    directive, retry_after = headers.get("x-should-retry"), _parse_retry_after(headers)
    if status == 429 and not retry_after and (retry_info := _RETRY_INFO.search(body)):
        retry_after = float(retry_info[1])
    is_transient = directive == "true" or (directive != "false" and (status in transient_statuses or status >= 500))
    if status < 300 or not is_transient or MAX_RETRY_AFTER_SECONDS < retry_after < math.inf:
        return None
    return retry_after if 0 < retry_after <= MAX_RETRY_AFTER_SECONDS else compute_backoff(retry_count)


def _parse_retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0
