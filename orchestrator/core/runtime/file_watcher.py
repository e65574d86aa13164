"""Detect changes to local files."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

_MAX_INLINE_FILES, _MAX_INLINE_SECONDS = 50, 0.02
_SCAN_INTERVAL_FACTOR = 20
"""The interval between scans of many files, as a multiple of the CPU time of one scan."""


class FileWatcher:
    """Detects modified, added and removed files. It scans a few on every call, and many at most once a second."""

    def __init__(self, files: Callable[[], Iterable[Path]]) -> None:
        self._list_files = files
        self._signatures: list[object] | None = None
        self._version, self._next_scan_time, self._scans_inline = 0, 0.0, False
        self._scan_lock = threading.Lock()

    async def get_version(self) -> int:
        """Return a number that increases with each change. Call this before reading the files, to miss no change."""
        if self._scans_inline:
            self._scan_files()
        elif not self._version or (time.monotonic() >= self._next_scan_time and not self._scan_lock.locked()):
            await asyncio.to_thread(self._scan_files)
        return self._version

    def _scan_files(self) -> None:
        with self._scan_lock:
            if time.monotonic() < self._next_scan_time:  # Another run has just scanned the files.
                return
            start_time = time.thread_time()
            signatures: list[object] = [(str(file), get_file_signature(file)) for file in self._list_files()]
            cpu_seconds = time.thread_time() - start_time
            if signatures != self._signatures:
                self._signatures, self._version = signatures, self._version + 1
            self._scans_inline = len(signatures) <= _MAX_INLINE_FILES and cpu_seconds < _MAX_INLINE_SECONDS
            self._next_scan_time = (
                0 if self._scans_inline else time.monotonic() + max(1, cpu_seconds * _SCAN_INTERVAL_FACTOR)
            )


def get_file_signature(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes when `path` is written or replaced, or None if `path` is inaccessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
