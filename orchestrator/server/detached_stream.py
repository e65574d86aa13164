"""A turn's event stream that outlives its HTTP request, and that any number of clients can read from its start."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.datastructures import Headers
from starlette.types import Message, Receive


class DetachedStream:
    """Runs a streaming response in a task of its own, and records its body.

    Attributes:
        description: JSON data that describes the turn to a client that did not start it.
        task: The task that runs the response.
    """

    def __init__(self, create_response: Callable[[Receive], Response], description: dict[str, Any]) -> None:
        """Start the response that `create_response` returns. Its argument reports a disconnect only after `cancel`."""
        self.description = description
        self._headers = Headers()
        self._chunks: list[bytes] = []
        self._changed, self._cancelled = asyncio.Event(), asyncio.Event()
        response = create_response(self._wait_for_cancellation)
        self.task = asyncio.create_task(response({"type": "http"}, self._wait_for_cancellation, self._record_message))
        self.task.add_done_callback(lambda _: self._notify_readers())

    async def create_response(self) -> Response:
        """Return a response with the whole stream. Raise the error that prevented the stream from starting, if any."""
        while not (self._headers or self.task.done()):
            await self._changed.wait()
        if not self._headers:
            self.task.result()
        return StreamingResponse(self._iter_chunks(), headers=self._headers)

    async def cancel(self) -> None:
        """Cancel the turn, and wait until it has ended."""
        self._cancelled.set()
        await asyncio.wait([self.task])

    async def _wait_for_cancellation(self) -> Message:
        await self._cancelled.wait()
        return {"type": "http.disconnect"}

    async def _record_message(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._headers = Headers(raw=message["headers"])
        else:
            self._chunks.append(message["body"])
        self._notify_readers()

    def _notify_readers(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _iter_chunks(self) -> AsyncIterator[bytes]:
        sent_count = 0
        while sent_count < len(self._chunks) or not self.task.done():
            if chunks := self._chunks[sent_count:]:
                sent_count += len(chunks)
                yield b"".join(chunks)
            else:
                await self._changed.wait()
