"""Completion of the side effects in progress when one of several concurrent branches fails.

LangGraph cancels the other branches. A cancelled tool call has no journaled result, so a resumed run would repeat it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from contextvars import ContextVar

from orchestrator.core.types.pause import RunPaused


class BranchGroup:
    """The concurrent branches of one run. The caller cancels all of them as soon as one raises an error."""

    def __init__(self) -> None:
        self.side_effects: set[asyncio.Event] = set()
        """For each side effect in progress, the event that is set when it ends."""
        self.has_failed = False

    async def run_branch[T](self, work: Awaitable[T]) -> T:
        """Await `work`. If it fails, raise its error only when no side effect is in progress."""
        try:
            with _current_group.set(self):
                return await work
        except RunPaused:
            raise
        except Exception:
            self.has_failed = True
            while self.side_effects:
                await next(iter(self.side_effects)).wait()
            raise


_current_group: ContextVar[BranchGroup | None] = ContextVar("branch_group", default=None)


@asynccontextmanager
async def track_side_effect() -> AsyncIterator[None]:
    """Delay the failure of other branches until the block ends. After a failure, wait to be cancelled instead."""
    if (group := _current_group.get()) is None:
        yield
        return
    if group.has_failed:
        await asyncio.Future()
    group.side_effects.add(has_ended := asyncio.Event())
    try:
        with _current_group.set(None):  # The block cannot end unless the side effects within it may start.
            yield
    finally:
        group.side_effects.remove(has_ended)
        has_ended.set()
