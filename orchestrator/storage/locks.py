"""Locks that serialize the turns of a session across tasks, threads and processes."""

import asyncio
import hashlib
import os
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from orchestrator.core.types.errors import StorageError


class SharedLocks(Protocol):
    """Inter-process locks, identified by number, that are released if the process crashes."""

    async def try_acquire(self, lock_id: int) -> bool: ...

    def release(self, lock_id: int) -> None:
        """Release `lock_id`, which may not be held, because acquisition can be cancelled at any point."""


class FileLocks:
    """Each lock is one byte of an empty file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._acquired_ids: set[int] = set()
        self._mutex = threading.Lock()
        self._process_id = os.getpid()

    def __del__(self) -> None:
        # Closing an inherited descriptor would release the locks that a forked child holds on the same file.
        if self._descriptor is not None and self._process_id == os.getpid():
            os.close(self._descriptor)

    async def try_acquire(self, lock_id: int) -> bool:
        with self._mutex:
            if self._descriptor is None:
                try:
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    self._descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600)
                except OSError as error:
                    cause = f"The database's lock file {self._path} cannot be used: {error.strerror}."
                    raise StorageError(cause, "Make its directory writable, or use another database.") from error
            try:
                _set_lock(self._descriptor, lock_id, locked=True)
            except BlockingIOError, PermissionError:
                return False
            self._acquired_ids.add(lock_id)
            return True

    def release(self, lock_id: int) -> None:
        with self._mutex:
            if self._descriptor is not None and lock_id in self._acquired_ids:
                self._acquired_ids.remove(lock_id)
                _set_lock(self._descriptor, lock_id, locked=False)


def _set_lock(descriptor: int, offset: int, *, locked: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, offset)


class SessionLocks:
    """Callers in this process queue in order of arrival. The head of the queue waits for other processes."""

    def __init__(self, shared_locks: SharedLocks | None) -> None:
        self._shared_locks = shared_locks
        self._queues: dict[str, deque[Future[None]]] = {}
        self._mutex = threading.Lock()

    @asynccontextmanager
    async def lock_session(self, key: str) -> AsyncIterator[None]:
        waiter: Future[None] = Future()
        with self._mutex:
            queue = self._queues.setdefault(key, deque())
            queue.append(waiter)
            is_first = len(queue) == 1
        try:
            if not is_first:
                await asyncio.wrap_future(waiter)
            async with self._acquire_shared_lock(key):
                yield
        finally:
            self._remove_waiter(key, queue, waiter)

    def _remove_waiter(self, key: str, queue: deque[Future[None]], waiter: Future[None]) -> None:
        with self._mutex:
            was_first = queue[0] is waiter
            queue.remove(waiter)
            if not queue:
                del self._queues[key]
            elif was_first and queue[0].set_running_or_notify_cancel():
                queue[0].set_result(None)

    @asynccontextmanager
    async def _acquire_shared_lock(self, key: str) -> AsyncIterator[None]:
        if self._shared_locks is None:
            yield
            return
        lock_id, delay = compute_lock_id(key), 0.002
        try:
            while not await self._shared_locks.try_acquire(lock_id):  # noqa: ASYNC110 (no cross-process event)
                await asyncio.sleep(delay := min(delay * 2, 0.05))
            yield
        finally:
            self._shared_locks.release(lock_id)


def compute_lock_id(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest())
