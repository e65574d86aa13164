"""A turn that is awaited or streamed over HTTP, and cancelled when the client disconnects."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from orchestrator.core.runtime.run import Listener
from orchestrator.core.types.events import Event, StepEnded
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine.flow import Flow
from orchestrator.server.errors import ApiError
from orchestrator.server.executor import TurnExecutor
from orchestrator.server.rate_limit import RateLimiter
from orchestrator.server.streams.base import AnswerEncoder, Snapshot, StreamEncoder
from orchestrator.server.telemetry import Telemetry

HEARTBEAT_SECONDS = 15
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


@dataclass(frozen=True)
class HttpTurn:
    flow: Flow
    request: Request
    notices: list[str]
    """The server's notices, which precede those of the run."""
    receive: Receive
    executor: TurnExecutor
    rate_limiter: RateLimiter
    telemetry: Telemetry
    is_operator: bool
    """Whether the caller may see prompts."""

    async def await_result(self, listener: Listener | None = None) -> Result:
        async with self.start_task(listener, tokens=False) as task:
            await asyncio.wait([task])
            return _get_task_result(task)

    def create_stream_response(self, encoder: StreamEncoder) -> Response:
        request = self.request.model_copy(update={"live_answer": isinstance(encoder, AnswerEncoder)})
        return _EventStreamResponse(replace(self, request=request), encoder)

    @asynccontextmanager
    async def start_task(self, listener: Listener | None, *, tokens: bool) -> AsyncIterator[asyncio.Task[Result]]:
        with self.rate_limiter.acquire_run_slot():
            task = asyncio.create_task(self._run_turn(listener, tokens))
            disconnect_task = asyncio.create_task(self._cancel_on_disconnect(task.cancel))
            try:
                yield task
            finally:
                disconnect_task.cancel()
                task.cancel()

    async def _run_turn(self, listener: Listener | None, tokens: bool) -> Result:
        with self.telemetry.observe_run(self.flow, self.request, listener) as observer:
            result = observer.result = await self.executor.run(
                self.flow, self.request, observer.listener, tokens=tokens
            )
        result.notices[:0] = self.notices
        return result if self.is_operator else result.without_prompts()

    async def _cancel_on_disconnect(self, cancel: Callable[[], object]) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        cancel()


def _get_task_result(task: asyncio.Task[Result]) -> Result:
    if task.cancelled():
        raise ClientDisconnect
    return task.result()


class _EventStreamResponse(Response):
    """An SSE response. Each send drains the buffer, so events are batched under load but never delayed."""

    def __init__(self, turn: HttpTurn, encoder: StreamEncoder) -> None:
        super().__init__()
        self._turn, self._encoder = turn, encoder
        self._buffer: list[bytes] = []
        self._snapshot_indexes: dict[Snapshot, int] = {}
        """The index in `_buffer` that is reserved for the latest occurrence of each snapshot."""
        self._flush_needed = asyncio.Event()

    def _buffer_data(self, data: bytes) -> None:
        if data:
            self._buffer.append(data)
            self._flush_needed.set()

    def _buffer_event(self, event: Event) -> None:
        if type(event) is StepEnded and not self._turn.is_operator:
            event = replace(event, step=event.step.without_prompts())
        frames = self._encoder.encode_event(event)
        for frame in frames if isinstance(frames, tuple) else (frames,):
            if isinstance(frame, bytes):
                self._buffer_data(frame)
            else:
                self._snapshot_indexes[frame] = len(self._buffer)
                self._buffer.append(b"")
                self._flush_needed.set()

    def _send_heartbeat(self) -> None:
        self._buffer_data(self._encoder.heartbeat)
        self._heartbeat_timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._send_heartbeat)

    def _drain_buffer(self) -> bytes:
        while self._snapshot_indexes:
            snapshot, index = self._snapshot_indexes.popitem()
            self._buffer[index] = bytes(snapshot)
        data, self._buffer = b"".join(self._buffer), []
        self._flush_needed.clear()
        return data

    async def _send_until_done(self, task: asyncio.Task[Result], send: Send) -> None:
        task.add_done_callback(lambda _: self._flush_needed.set())
        self._heartbeat_timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._send_heartbeat)
        try:
            while await self._flush_needed.wait() and not task.done():
                await send({"type": "http.response.body", "body": self._drain_buffer(), "more_body": True})
        finally:
            self._heartbeat_timer.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._buffer_data(self._encoder.encode_start())
        async with self._turn.start_task(self._buffer_event, tokens=True) as task:
            await send({"type": "http.response.start", "status": 200, "headers": list(_STREAM_HEADERS)})
            # A separate task keeps each token from resuming FastAPI's twenty or so enclosing coroutines.
            await asyncio.create_task(self._send_until_done(task, send))
        try:
            self._buffer_data(self._encoder.encode_result(_get_task_result(task)))
        except Exception as error:
            self._buffer_data(self._encoder.encode_error(ApiError.from_exception(error)))
        await send({"type": "http.response.body", "body": self._drain_buffer()})
