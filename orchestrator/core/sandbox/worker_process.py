"""Manages the worker processes in which JavaScript runs.

QuickJS cannot be interrupted from another thread, and a crash in it must not terminate the user's program, so it runs
in a process that can be killed. All event loops share one worker. A worker with a script that has not acknowledged a
`stop` message receives no new scripts, and is killed as soon as its other scripts end.
"""

import asyncio
import atexit
import itertools
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import IO

from orchestrator.core.sandbox.limits import build_minimal_environment
from orchestrator.core.types.errors import RunError

_BOOTSTRAP = "import sys; sys.path += sys.argv[1:]; from quickjs_worker.main import serve_scripts; serve_scripts()"
_NON_FINAL_KINDS = ("request", "abort")
MAX_SCRIPTS = 1_024
"""Further scripts are rejected. A queue could deadlock, because a script's HTTP request may start another script."""


@dataclass(slots=True)
class ScriptChannel:
    """Carries one script's messages, in the format that `quickjs_worker.main` describes.

    A message of the kind `crash` means that the worker process died.
    """

    script_id: int
    outbox: SimpleQueue[bytes | None]
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    inbox: asyncio.Queue[tuple[str, bytes]] = field(default_factory=asyncio.Queue)

    def send_message(self, kind: str, payload: bytes = b"") -> None:
        self.outbox.put(b"%d %b %b\n" % (self.script_id, kind.encode(), payload))

    def dispatch_message(self, kind: str, payload: bytes = b"") -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(self.inbox.put_nowait, (kind, payload))


class _QuickJSWorker:
    """A worker process, and the two threads that read and write its pipes so that the event loop never blocks."""

    def __init__(self, pool: _QuickJSPool) -> None:
        self.running_scripts: dict[int, ScriptChannel] = {}
        self.stopping_scripts: set[int] = set()
        self.outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._pool = pool
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, str(Path(__file__).parent), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=build_minimal_environment(),
            start_new_session=True,  # Only the parent receives Ctrl-C, and it then cancels its scripts.
        )
        for target, pipe in ((self._write_messages, self.process.stdin), (self._read_messages, self.process.stdout)):
            threading.Thread(target=target, args=(pipe,), name="javascript-pipe", daemon=True).start()

    def _write_messages(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            while line := self.outbox.get():
                pipe.write(line)
                pipe.flush()

    def _read_messages(self, pipe: IO[bytes]) -> None:
        try:
            for line in pipe:
                if line.endswith(b"\n"):  # An unterminated line means that the worker died while writing it.
                    script_id, kind, payload = line.split(b" ", 2)
                    self._route_message(int(script_id), kind.decode(), payload)
        finally:
            with self._pool.lock:
                self._pool.discard_worker(self)
                for channel in self.running_scripts.values():
                    channel.dispatch_message("crash")
            pipe.close()
            self.process.wait()

    def _route_message(self, script_id: int, kind: str, payload: bytes) -> None:
        with self._pool.lock:
            channel = self.running_scripts.get(script_id)
            if kind not in _NON_FINAL_KINDS:
                self.running_scripts.pop(script_id, None)
                self.stopping_scripts.discard(script_id)
                self._pool.discard_if_unused(self)
        if channel:
            channel.dispatch_message(kind, payload)


class _QuickJSPool:
    """Holds the live workers. There is one, except while another still runs a script that was asked to stop."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self._workers: list[_QuickJSWorker] = []
        self._script_ids = itertools.count()

    @contextmanager
    def open_channel(self) -> Iterator[ScriptChannel]:
        """Open a channel for one script. On exit, the script is stopped if it is still running."""
        with self.lock:
            if (
                sum(len(worker.running_scripts) + len(worker.stopping_scripts) for worker in self._workers)
                >= MAX_SCRIPTS
            ):
                cause = f"{MAX_SCRIPTS:,} JavaScript scripts are already running, which is the limit."
                raise RunError(cause, "Retry later, or run fewer flows concurrently.", code="limit")
            worker = next((worker for worker in self._workers if not worker.stopping_scripts), None)
            if worker is None:
                self._workers.append(worker := _QuickJSWorker(self))
            channel = ScriptChannel(next(self._script_ids), worker.outbox)
            worker.running_scripts[channel.script_id] = channel
        try:
            yield channel
        finally:
            with self.lock:
                if worker.running_scripts.pop(channel.script_id, None):
                    worker.stopping_scripts.add(channel.script_id)
                    channel.send_message("stop")
                    self.discard_if_unused(worker)

    def discard_if_unused(self, worker: _QuickJSWorker) -> None:
        """Kill `worker` if it has no running script, unless it is the first worker and has no stopping script."""
        if not worker.running_scripts and (worker.stopping_scripts or worker not in self._workers[:1]):
            self.discard_worker(worker)

    def discard_worker(self, worker: _QuickJSWorker) -> None:
        if worker in self._workers:
            self._workers.remove(worker)
            worker.process.kill()
            worker.outbox.put(None)

    def close(self) -> None:
        with self.lock:
            for worker in self._workers.copy():
                self.discard_worker(worker)
                worker.process.wait()


_pool = _QuickJSPool()
open_channel = _pool.open_channel
atexit.register(_pool.close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.reset)  # The pipe threads do not survive a fork.
