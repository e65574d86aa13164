"""Serialise work on objects that several event loops share."""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary


class PerLoopLock:
    """One `asyncio.Lock` per event loop, because a lock cannot be awaited from two loops."""

    def __init__(self) -> None:
        self._locks: WeakKeyDictionary[object, asyncio.Lock] = WeakKeyDictionary()

    def get_lock(self) -> asyncio.Lock:
        """Return the lock of the running event loop."""
        return self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())


class Lazy[T]:
    """A value that the first caller builds while other callers wait. It is rebuilt when its `version` changes."""

    def __init__(self) -> None:
        self._cached: tuple[object, T] | None = None
        self._lock = PerLoopLock()

    async def get_or_build(self, build: Callable[[], Awaitable[T]], version: object = None) -> T:
        async with self._lock.get_lock():
            if self._cached is None or self._cached[0] != version:
                self._cached = version, await build()
            return self._cached[1]
