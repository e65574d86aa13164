"""Reads one streamed chat completion."""

import asyncio
import time
from collections.abc import Callable

import aiohttp
from yarl import URL

from orchestrator.core.http.framing import detect_framing_errors
from orchestrator.core.llm.openai_transport import errors
from orchestrator.core.llm.openai_transport.messages import JsonObject, decode_json_object, get_first_choice
from orchestrator.core.llm.openai_transport.response_limit import check_response_size
from orchestrator.core.llm.openai_transport.sse import SseDecoder
from orchestrator.core.llm.openai_transport.stream_reader import read_body

_DRAIN_SECONDS = 0.25
"""The time allowed for the response to end after `[DONE]`. If it ends in time, the connection is reused."""


class _ReadInterruptedError(Exception):
    """Interrupts the wait for the remainder of a response body."""


class ChunkParser:
    """Decodes the body of a streaming request to `url`, and passes each chunk to `on_chunk`."""

    def __init__(self, url: URL, on_chunk: Callable[[JsonObject], None]) -> None:
        self._url, self._on_chunk, self._decoder = url, on_chunk, SseDecoder()
        self._byte_count = self.chunk_count = 0
        self._body_without_events: list[bytes] = []
        self.received_done = False

    def parse_bytes(self, received: bytes) -> None:
        self._byte_count += len(received)
        check_response_size(self._byte_count)
        if not self.chunk_count:
            self._body_without_events.append(received)
        for data in self._decoder.decode_chunk(received):
            if self.received_done or data.startswith(b"[DONE]"):
                self.received_done = True
            elif data:
                chunk = decode_json_object(data)
                if chunk.get("error"):
                    raise errors.create_stream_error(self._url, chunk["error"])
                self._on_chunk(chunk)
                self.chunk_count += 1

    def finish_body(self) -> bool:
        """Return whether the server marked the stream's end. A JSON body is an error or a complete reply."""
        if self.chunk_count or not (body := b"".join(self._body_without_events).strip()).startswith((b"{", b"<")):
            return self.received_done
        completion = decode_json_object(body)
        choice = get_first_choice(completion)
        message = choice.get("message") or {}
        calls = [{**call, "index": index} for index, call in enumerate(message.get("tool_calls") or ())]
        self._on_chunk({**completion, "choices": [{**choice, "delta": {**message, "tool_calls": calls}}]})
        return True


class CompletionStreamReader:
    """Feeds `response` to `parser`, and raises `create_timeout_error()` if no chunk arrives for `timeout` seconds."""

    def __init__(
        self,
        response: aiohttp.ClientResponse,
        parser: ChunkParser,
        timeout: float | None,
        create_timeout_error: Callable[[], Exception],
    ) -> None:
        self._response, self._parser, self._create_timeout_error = response, parser, create_timeout_error
        self._loop = asyncio.get_running_loop()
        self._last_chunk_time = time.monotonic()
        self._timer = self._loop.call_later(timeout, self._check_timeout, timeout) if timeout else None
        self._error: Exception | None = None

    async def read_stream(self) -> None:
        try:
            with detect_framing_errors(self._response):
                await read_body(self._response, self._handle_bytes)
        except _ReadInterruptedError:
            pass
        except errors.CONNECTION_ERRORS as error:
            if not (self._parser.received_done or self._error):
                raise errors.create_connection_error(self._response.url, error) from error
        finally:
            self._set_timer(None)
            self._response.release()
        if self._error:
            raise self._error

    def _handle_bytes(self, received: bytes) -> None:
        parser = self._parser
        if parser.received_done:
            return
        chunk_count = parser.chunk_count
        try:
            parser.parse_bytes(received)
        except Exception as error:
            self._stop_reading(error)
        if parser.received_done:
            self._set_timer(self._loop.call_later(_DRAIN_SECONDS, self._stop_reading))
        elif parser.chunk_count > chunk_count:
            self._last_chunk_time = time.monotonic()

    def _check_timeout(self, timeout: float) -> None:
        """Stop reading if the next chunk is overdue. One rescheduled timer is cheaper than one timer per chunk."""
        if (remaining_seconds := self._last_chunk_time + timeout - time.monotonic()) > 0:
            self._set_timer(self._loop.call_later(remaining_seconds, self._check_timeout, timeout))
        else:
            self._stop_reading(self._create_timeout_error())

    def _set_timer(self, timer: asyncio.TimerHandle | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = timer

    def _stop_reading(self, error: Exception | None = None) -> None:
        self._error = self._error or error
        self._response.content.set_exception(_ReadInterruptedError())
