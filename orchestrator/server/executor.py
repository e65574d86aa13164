"""The executor through which the server runs and cancels every turn."""

import asyncio

from orchestrator.core.runtime.run import Listener
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine.flow import Flow
from orchestrator.server.detached_stream import DetachedStream
from orchestrator.server.errors import ApiError
from orchestrator.server.flow_registry import FlowRegistry
from orchestrator.storage.sessions import Session


def create_aborted_error() -> ApiError:
    return ApiError(409, "The run was aborted before it produced an answer.", code="aborted")


class TurnExecutor:
    """Runs turns in this process.

    Access control, limits and telemetry are applied by the caller, so a subclass can run turns elsewhere.
    """

    def __init__(self) -> None:
        self._active_turns: dict[asyncio.Task[Result], tuple[str, Request]] = {}
        self.detached_streams: dict[Session, DetachedStream] = {}
        """The streams of the active turns that outlive their requests."""

    def register_stream(self, session: Session, stream: DetachedStream) -> None:
        """Keep `stream` in `detached_streams` until it ends."""
        self.detached_streams[session] = stream
        stream.task.add_done_callback(lambda _: self.detached_streams.pop(session))

    async def open(self, flow_registry: FlowRegistry) -> None:
        """Acquire resources before the first request."""

    async def run(self, flow: Flow, request: Request, listener: Listener | None, *, tokens: bool) -> Result:
        """Run one turn. Cancelling this coroutine, as a client disconnect does, cancels the turn."""
        task = asyncio.create_task(flow.execute_request(request, listener, tokens=tokens))
        self._active_turns[task] = flow.id, request
        try:
            return await task
        except asyncio.CancelledError:
            if (waiter := asyncio.current_task()) and waiter.cancelling():
                raise
            raise create_aborted_error() from None
        finally:
            del self._active_turns[task]

    async def cancel_turns(self, flow: Flow, owner: str, chat: str) -> None:
        """Cancel the turns of `owner` whose chat id or session is `chat`, and wait for them to exit."""
        await _cancel_tasks(self._find_tasks(flow, owner, chat))

    async def has_active_turn(self, flow: Flow, owner: str, chat: str) -> bool:
        """Return whether `cancel_turns` would find a turn to cancel."""
        return bool(self._find_tasks(flow, owner, chat))

    def _find_tasks(self, flow: Flow, owner: str, chat: str) -> list[asyncio.Task[Result]]:
        return [
            task
            for task, (flow_id, request) in self._active_turns.items()
            if (flow_id, request.owner) == (flow.id, owner) and chat in (request.chat_id, request.session)
        ]

    async def close(self) -> None:
        """Cancel the turns that are still active after the shutdown grace period."""
        await _cancel_tasks(list(self._active_turns))
        await asyncio.gather(*(stream.cancel() for stream in self.detached_streams.values()))


async def _cancel_tasks(tasks: list[asyncio.Task[Result]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
