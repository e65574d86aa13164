"""Runs coroutines on a background event loop, so that the synchronous API also works inside a running loop."""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from concurrent.futures import wait as wait_for_all
from functools import cache
from queue import SimpleQueue
from typing import Any

_THREAD_NAME = "orchestrator-loop"
_start_lock = threading.Lock()


@cache
def _get_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Return the loop of `process_id`. Each process has one, because a forked child does not inherit the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
    # Exit hooks run in reverse order. This registers the hook of `weakref.finalize`, which closes databases, before
    # `_stop_loop`, so that a run that is cancelled at exit can still store its steps.
    weakref.finalize(loop, loop.close).detach()
    atexit.register(_stop_loop, loop, process_id)
    return loop


def _stop_loop(loop: asyncio.AbstractEventLoop, process_id: int) -> None:
    async def cancel_tasks() -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await loop.shutdown_asyncgens()

    if process_id == os.getpid():
        wait_for_all([asyncio.run_coroutine_threadsafe(cancel_tasks(), loop)], timeout=5)


def submit_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    if threading.current_thread().name == _THREAD_NAME:
        coroutine.close()
        raise RuntimeError(
            "The synchronous API cannot be called from async code inside a run. Use `arun` or `astream`."
        )
    with _start_lock:
        loop = _get_loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(coroutine, loop)


def iterate_sync[T](work: Callable[[Callable[[T], None]], Coroutine[Any, Any, object]]) -> Generator[T]:
    """Yield each item that `work` passes to its callback, then raise its error, if any. Closing cancels `work`."""
    items = SimpleQueue[tuple[T] | None]()
    future = submit_coroutine(work(lambda item: items.put((item,))))
    future.add_done_callback(lambda _: items.put(None))
    try:
        while entry := items.get():
            yield entry[0]
        future.result()
    finally:
        future.cancel()


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    future = submit_coroutine(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()  # Stops the coroutine after a KeyboardInterrupt.
