import time
from email.utils import formatdate

import pytest

from orchestrator.core.http.retry import compute_retry_delay


def test_retry_after_headers_set_the_delay(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    assert compute_retry_delay(429, {"retry-after-ms": "250", "retry-after": "9"}, 0) == 0.25
    assert compute_retry_delay(429, {"retry-after": "9"}, 0) == 9
    assert compute_retry_delay(429, {"retry-after": formatdate(1_000_030, usegmt=True)}, 0) == 30


@pytest.mark.parametrize(
    ("headers", "retry_count", "max_delay"), [({"retry-after": "soon"}, 0, 0.5), ({}, 2, 2), ({}, 5000, 8)]
)
def test_backoff_is_exponential_and_capped(headers, retry_count, max_delay):
    assert 0.75 * max_delay <= compute_retry_delay(429, headers, retry_count) <= max_delay


@pytest.mark.parametrize(
    ("status", "headers"),
    [(200, {"x-should-retry": "true"}), (404, {}), (409, {}), (503, {"retry-after": "121"})],
)
def test_final_response_is_not_retried(status, headers):
    assert compute_retry_delay(status, headers, 0) is None
