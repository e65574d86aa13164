"""Adapt a callback-based producer to an asynchronous iterator."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any


async def iterate_callback_items[T](
    work: Callable[[Callable[[T], None]], Coroutine[Any, Any, object]],
) -> AsyncGenerator[T]:
    """Yield each item that `work` passes to its callback, then raise its error, if any. Closing cancels `work`."""
    loop, buffer = asyncio.get_running_loop(), deque[T]()  # A deque costs less per token than a Queue.
    ready = loop.create_future()

    def notify_consumer(_: object = None) -> None:
        if not ready.done():
            ready.set_result(None)

    def append_item(item: T) -> None:
        buffer.append(item)
        notify_consumer()

    producer = asyncio.create_task(work(append_item))
    producer.add_done_callback(notify_consumer)
    try:
        while buffer or not producer.done():
            if buffer:
                yield buffer.popleft()
            else:
                await (ready := loop.create_future())
        await producer
    finally:
        producer.cancel()
        await asyncio.gather(producer, return_exceptions=True)
