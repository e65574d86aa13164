"""The worker process, which runs each script in a new QuickJS runtime on a separate thread.

A message is one line that holds a script id, a kind and a JSON payload. The worker receives `start`, `response` and
`stop`. It sends `request`, `abort` and finally one of `value`, `error` and `limit`. The parent enforces the timeout,
and kills this process if a script does not stop.
"""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

import quickjs  # type: ignore[import-untyped]

from .host_functions import HOST_FUNCTIONS
from .module_registry import MODULES, XSTATIC_LIBRARIES

_SOURCE_PATHS = {path.stem: path for path in Path(__file__).parent.with_name("js").glob("*.js")}
# This exceeds QuickJS's 1 MB stack limit, so deep recursion raises an error in the script instead of crashing.
_STACK_BYTES = 16 * 2**20
_MEMORY_MARGIN_BYTES = 64 * 2**10
_MAX_WAIT_SECONDS = 3600.0
_OUT_OF_MEMORY = ("limit", '"code_memory_mb"')

_scripts: dict[str, Script] = {}
_stdout_lock = threading.Lock()


@cache
def _compile_module(name: str) -> bytes:
    """Compile the module `name` to bytecode. Each file in js/ is the body of a function that returns its exports."""
    if name in XSTATIC_LIBRARIES:
        library = (files(f"xstatic.pkg.{name}") / "data" / XSTATIC_LIBRARIES[name]).read_text("utf-8")
        body = f"const module = {{exports: {{}}}}, {{exports}} = module; {library}\n;return module.exports"
    else:
        body = f'"use strict"; {_SOURCE_PATHS[name].read_text("utf-8")}'
    return bytes(quickjs.Context().compile(f"(function (host, loadModule) {{{body}\n}})", name))


class Script:
    """One run of user code. Its QuickJS runtime is discarded when the run ends."""

    def __init__(self, script_id: str) -> None:
        self.script_id = script_id
        self.responses: SimpleQueue[str | None] = SimpleQueue()
        """The parent's responses to HTTP requests. None tells the script to stop."""
        self._context: Any = None
        self._outcome: tuple[str, str] | None = None

    def run(self, start_payload: str) -> None:
        try:
            kind, payload = self._run_event_loop(start_payload)
        except quickjs.JSException, MemoryError:  # runtime.js catches every other exception.
            kind, payload = _OUT_OF_MEMORY
        except Exception as error:
            kind, payload = "error", json.dumps({"message": f"The QuickJS engine failed ({type(error).__name__})"})
        # The context refers to `self`. Breaking the cycle frees its memory without waiting for the garbage collector.
        self._context = None
        del _scripts[self.script_id]
        self._send_message(kind, payload)

    def _run_event_loop(self, start_payload: str) -> tuple[str, str]:
        memory_bytes, output_bytes, job = start_payload.split(" ", 2)
        context = self._context = quickjs.Context()
        context.set_memory_limit(int(memory_bytes))
        context.add_callable("bridge", self._handle_bridge_call)
        run_command = context.eval_bytecode(_compile_module("runtime"))()
        run_command("startScript", job)
        while True:
            while context.execute_pending_job():
                pass
            wait_seconds = run_command("pollOutcome")
            if self._outcome:
                return self._check_limits(int(memory_bytes), int(output_bytes), *self._outcome)
            try:
                response = self.responses.get(timeout=min(wait_seconds, _MAX_WAIT_SECONDS))
            except Empty:
                run_command("runDueTimer")
                continue
            if response is None:
                return "value", "null"
            run_command("deliverResponse", response)

    def _check_limits(self, memory_bytes: int, output_bytes: int, kind: str, payload: str) -> tuple[str, str]:
        """Return the outcome `(kind, payload)`, or a `limit` outcome if the script exceeded a limit.

        An error with nearly full memory counts as the memory limit, because error handling is unreliable then.
        """
        if kind == "error" and self._context.memory()["malloc_size"] > memory_bytes - _MEMORY_MARGIN_BYTES:
            return _OUT_OF_MEMORY
        if len(payload.encode()) > output_bytes:
            return "limit", '"code_output_mb"'
        return kind, payload

    def _handle_bridge_call(self, kind: str, payload: str) -> Any:
        """Handle a call from JavaScript. This is the only host function that the runtime can reach."""
        match kind:
            case "load":
                return self._context.eval_bytecode(_compile_module(payload))
            case "request" | "abort":
                self._send_message(kind, payload)
            case "value" | "error" | "limit":
                self._outcome = kind, payload
            case "resolve":
                return json.dumps(MODULES.get(payload))
            case _:
                try:
                    return json.dumps({"value": HOST_FUNCTIONS[kind](*json.loads(payload))})
                except Exception as error:
                    return json.dumps({"error": str(error)})
        return None

    def _send_message(self, kind: str, payload: str) -> None:
        line = f"{self.script_id} {kind} {payload.replace(chr(10), ' ')}\n".encode()
        with _stdout_lock, suppress(OSError):
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()


def serve_scripts() -> NoReturn:
    """Run scripts until the parent closes the pipe or dies."""
    threading.stack_size(_STACK_BYTES)
    executor = ThreadPoolExecutor(max_workers=sys.maxsize)  # A thread is added only when all are busy.
    try:
        for line in sys.stdin.buffer:
            script_id, kind, payload = line.decode().split(" ", 2)
            if kind == "start":
                _scripts[script_id] = Script(script_id)
                executor.submit(_scripts[script_id].run, payload)
            elif script := _scripts.get(script_id):
                script.responses.put(payload if kind == "response" else None)
    finally:
        os._exit(0)  # A normal exit would wait for scripts that never end.
