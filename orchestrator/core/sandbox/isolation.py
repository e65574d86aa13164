"""Runs the project's own functions on untrusted data in worker processes, with limits on time and memory.

A parser or a SQL engine cannot be interrupted in a thread, and its memory cannot be limited there. A worker is not a
security boundary: it runs only this project's code, so calls and results are exchanged with `pickle`.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from orchestrator.core.sandbox.limits import MB, build_minimal_environment

MAX_WORKERS = 4
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve_calls; serve_calls()"
_MAX_REUSABLE_CALL_SECONDS = 5
"""A worker is replaced after a call of this duration, which releases the memory that the call allocated."""

type _Worker = subprocess.Popen[bytes]


class _WorkerPool:
    """Reuses idle workers, because importing a parser takes longer than parsing a typical file."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle_workers: list[_Worker] = []
        self._semaphore = threading.Semaphore(MAX_WORKERS)

    def run_isolated[T](self, function: Callable[[], T], *, timeout: float, memory_mb: int) -> T:
        """Call the picklable `function` in a worker, and block until it returns or raises.

        Raises `TimeoutError` after `timeout` seconds, `MemoryError` if it needs more than `memory_mb` (enforced on
        Linux), and `ChildProcessError` if the worker crashes.
        """
        with self._semaphore:
            worker, start_time, is_reusable = self._acquire_worker(), time.monotonic(), False
            assert worker.stdin and worker.stdout
            try:
                pickle.dump((function, timeout, memory_mb), worker.stdin)
                worker.stdin.flush()
                result, error = pickle.load(worker.stdout)
                is_reusable = (
                    not isinstance(error, MemoryError) and time.monotonic() - start_time < _MAX_REUSABLE_CALL_SECONDS
                )
            except EOFError, OSError, pickle.UnpicklingError:
                if time.monotonic() - start_time >= timeout:
                    raise TimeoutError from None
                raise ChildProcessError("the worker process exited unexpectedly") from None
            finally:
                if is_reusable:
                    self._idle_workers.append(worker)
                else:
                    _kill_worker(worker)
        if error is not None:
            raise error
        return cast("T", result)

    def _acquire_worker(self) -> _Worker:
        with suppress(IndexError):
            while (worker := self._idle_workers.pop()).poll() is not None:
                _kill_worker(worker)
            return worker
        return subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # openpyxl imports numpy, whose BLAS would reserve a buffer for each core within the memory limit.
            env=build_minimal_environment() | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )

    def close(self) -> None:
        while self._idle_workers:
            _kill_worker(self._idle_workers.pop())


def _kill_worker(worker: _Worker) -> None:
    with suppress(OSError), worker:
        worker.kill()


def serve_calls() -> None:
    """Run the worker's main loop, which ends with `EOFError` when the parent closes the pipe."""
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        replies.write(_execute_call(*pickle.load(sys.stdin.buffer)))
        replies.flush()


def _execute_call(function: Callable[[], Any], timeout: float, memory_mb: int) -> bytes:
    if sys.platform == "linux":
        import resource

        hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
        with suppress(ValueError):  # The inherited hard limit is lower.
            resource.setrlimit(resource.RLIMIT_DATA, (memory_mb * MB, hard_limit))
    # This watchdog needs neither the GIL nor a living parent.
    faulthandler.dump_traceback_later(timeout, exit=True)
    try:
        return pickle.dumps((function(), None))
    except Exception as error:
        error.__context__ = None
        return pickle.dumps((None, error.with_traceback(None)))  # Dropping the frames frees their memory.
    finally:
        faulthandler.cancel_dump_traceback_later()


_pool = _WorkerPool()
run_isolated = _pool.run_isolated
atexit.register(_pool.close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.reset)
