"""Limits on request rate and concurrent runs, which respond with HTTP 429."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

from orchestrator.engine.flow import Flow
from orchestrator.server.errors import ApiError
from orchestrator.storage.request_counts import increment_request_count


class RateLimiter:
    """Counts requests in each flow's database, across servers, and counts the active runs of this process."""

    def __init__(self, max_runs: int) -> None:
        self.active_run_count = 0
        self._max_runs = max_runs
        self._blocked_until: dict[str, float] = {}
        """The end of the window of each caller who exceeded a limit, so that a flood costs no database writes."""
        self._eviction_threshold = 1024

    async def count_request(
        self, flow: Flow, client_id: str, max_requests: int, window_seconds: float, weight: int
    ) -> None:
        """Count a request of `client_id` to `flow`, and raise `ApiError` if it exceeds `max_requests` in its window.

        It counts `weight` times, but at most `max_requests` times, so that a new window admits any request.
        """
        now, caller = time.time(), sha256(ascii((flow.id, client_id, window_seconds)).encode()).hexdigest()
        if (window_end := self._blocked_until.get(caller, now)) <= now:
            request_count, window_end = await flow.get_database().write(
                lambda backend: increment_request_count(backend, caller, now, window_seconds, min(weight, max_requests))
            )
            if request_count <= max_requests:
                return
            self._block_caller(caller, window_end, now)
        cause = f"The limit is {max_requests} requests in {window_seconds:g} seconds."
        raise _create_limit_error(cause, "rate", min(window_end - now, window_seconds))

    def _block_caller(self, caller: str, window_end: float, now: float) -> None:
        self._blocked_until[caller] = window_end
        if len(self._blocked_until) > self._eviction_threshold:
            self._blocked_until = {key: end for key, end in self._blocked_until.items() if end > now}
            self._eviction_threshold = 1024 + 2 * len(self._blocked_until)

    @contextmanager
    def acquire_run_slot(self) -> Iterator[None]:
        if self.active_run_count >= self._max_runs:
            raise _create_limit_error(
                f"The server has {self.active_run_count} active runs, which is its limit.", "runs", 1
            )
        self.active_run_count += 1
        try:
            yield
        finally:
            self.active_run_count -= 1


def _create_limit_error(cause: str, setting: str, retry_seconds: float) -> ApiError:
    message = f"{cause} Try again shortly, or raise `{setting}` under [server] in the settings file."
    return ApiError(429, message, code=setting, headers={"Retry-After": str(math.ceil(retry_seconds))})
