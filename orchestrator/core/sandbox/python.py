"""Runs the Python of FastGPT's code nodes in CPython compiled to WebAssembly, with one process per run."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from orchestrator.core.config.limits import Limits
from orchestrator.core.http.client import HttpClient
from orchestrator.core.sandbox.http_bridge import handle_sandbox_request
from orchestrator.core.sandbox.limits import (
    MB,
    build_minimal_environment,
    create_code_error,
    create_limit_error,
    decode_sandbox_json,
    encode_sandbox_json,
    enforce_timeout,
)
from orchestrator.core.sandbox.wasi.build import ensure_runtime_built

_HOST_SCRIPT = Path(__file__).parent / "wasi" / "host.py"
_INTERPRETER_MB = 20
"""The memory that CPython and its preloaded modules use before the code starts."""
_MAX_CONCURRENT_PROCESSES = 16
_semaphores: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakValueDictionary()


async def run_python(source: str, arguments: Mapping[str, Any], *, http: HttpClient, limits: Limits) -> Any:
    """Call the `main` that `source` defines, passing `arguments` by parameter name. Values are exchanged as JSON."""
    job = encode_sandbox_json({"source": source, "arguments": arguments})
    runtime_path = await asyncio.to_thread(ensure_runtime_built)
    memory_bytes = (limits.code_memory_mb + _INTERPRETER_MB) * MB
    async with _semaphores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_MAX_CONCURRENT_PROCESSES)):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", _HOST_SCRIPT, runtime_path, str(memory_bytes), str(limits.code_seconds + 5)),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            env=build_minimal_environment(),
            limit=int(limits.code_output_mb * MB) + len('{"value":}'),
        )
        try:
            async with enforce_timeout(limits):
                return await _process_messages(process, job, http, limits)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


async def _process_messages(process: Process, message: bytes, http: HttpClient, limits: Limits) -> Any:
    """Send the initial `message` to `process`, handle its messages until the code ends, and return the result.

    The code can write arbitrary lines, so every message is validated by pattern matching.
    """
    assert process.stdin and process.stdout
    while True:
        process.stdin.write(message + b"\n")
        try:
            line = await process.stdout.readline()
        except ValueError:
            raise create_limit_error("code_output_mb", limits) from None
        match decode_sandbox_json(line) if line.endswith(b"\n") else None:
            case {"request": dict(request)}:
                message = encode_sandbox_json(await handle_sandbox_request(request, http))
                # Draining bounds the write buffer if the code sends requests but never reads the responses.
                with suppress(ConnectionError):
                    await process.stdin.drain()
            case {"value": value}:
                return value
            case {"limit": _}:
                raise create_limit_error("code_memory_mb", limits)
            case {"error": {"message": str(error_message), "line": int() | None as line_number}}:
                raise create_code_error("Python", error_message, line_number)
            case _:
                raise create_code_error("Python", "The interpreter ended without a result")
