"""The request counts of rate limits, which all servers that share the database update."""

from orchestrator.storage.backend import Backend

_LOCK_ROW = """INSERT INTO canvas_request_counts VALUES ('', 0, 0)
    ON CONFLICT (caller) DO UPDATE SET request_count = 0"""
_INCREMENT = """INSERT INTO canvas_request_counts VALUES (?, ?, ?)
    ON CONFLICT (caller) DO UPDATE SET request_count = canvas_request_counts.request_count + excluded.request_count
    RETURNING request_count, window_end"""


def increment_request_count(
    backend: Backend, caller: str, now: float, window_seconds: float, weight: int = 1
) -> tuple[int, float]:
    """Add `weight` to the count of `caller`, and return the count and the end time of its current window."""
    # A transaction batches many callers in any order. Locking one common row first prevents deadlocks between servers.
    backend.execute(_LOCK_ROW)
    backend.execute("DELETE FROM canvas_request_counts WHERE window_end > 0 AND window_end <= ?", [now])
    [(request_count, window_end)] = backend.execute(_INCREMENT, [caller, now + window_seconds, weight])
    return request_count, window_end
