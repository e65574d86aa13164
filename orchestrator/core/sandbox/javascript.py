"""Runs a flow's JavaScript in QuickJS, and sends its HTTP requests."""

import asyncio
from collections.abc import Mapping
from typing import Any

from orchestrator.core.config.limits import Limits
from orchestrator.core.http.blocked_address import is_blocked_address
from orchestrator.core.http.client import HttpClient
from orchestrator.core.sandbox.http_bridge import handle_sandbox_request
from orchestrator.core.sandbox.limits import (
    MB,
    create_code_error,
    create_limit_error,
    decode_sandbox_json,
    encode_sandbox_json,
    enforce_timeout,
)
from orchestrator.core.sandbox.worker_process import ScriptChannel, open_channel
from orchestrator.core.types.errors import LimitError

# Scripts often start a request, such as a notification, and return without awaiting it.
_UNAWAITED_REQUEST_SECONDS = 2
# The JavaScript runtime queues requests at a lower limit, unless the script has modified the runtime.
_MAX_PENDING_REQUESTS = 256


async def run_javascript(body: str, variables: Mapping[str, Any], *, http: HttpClient, limits: Limits) -> Any:
    """Run `body` as the body of an async function, with `variables` as globals. Values are exchanged as JSON."""
    job = encode_sandbox_json({"body": body, "variables": variables})
    request_tasks: dict[int, asyncio.Task[None]] = {}
    try:
        async with enforce_timeout(limits):
            with open_channel() as channel:
                channel.send_message(
                    "start", b"%d %d %b" % (limits.code_memory_mb * MB, limits.code_output_mb * MB, job)
                )
                value = await _process_messages(channel, request_tasks, http, limits)
        if request_tasks:
            await asyncio.wait(request_tasks.values(), timeout=_UNAWAITED_REQUEST_SECONDS)
        return value
    finally:
        for task in request_tasks.values():
            task.cancel()


async def _process_messages(
    channel: ScriptChannel, request_tasks: dict[int, asyncio.Task[None]], http: HttpClient, limits: Limits
) -> Any:
    """Handle the messages on `channel` until the script ends, and return the script's result."""
    error_codes: dict[str, str] = {}
    while True:
        kind, payload = await channel.inbox.get()
        if kind == "crash":
            raise create_code_error("JavaScript", "The QuickJS worker process ended unexpectedly")
        match kind, decode_sandbox_json(payload):
            case "request", {"id": int(request_id)} as request if (
                request_id not in request_tasks and len(request_tasks) < _MAX_PENDING_REQUESTS
            ):
                request_tasks[request_id] = asyncio.create_task(
                    _forward_request(channel, request, request_tasks, http, error_codes)
                )
            case "abort", int(request_id):
                if task := request_tasks.pop(request_id, None):
                    task.cancel()
            case "value", value:
                return value
            case "limit", "code_memory_mb" | "code_output_mb" as limit_name:
                raise create_limit_error(limit_name, limits)
            case "error", {"message": str(message)} as error:
                # An uncaught HTTP error keeps its error code, which determines whether an agent may continue.
                code = next((code for text, code in error_codes.items() if text in message), "code")
                raise create_code_error("JavaScript", message, error.get("line"), code=code)
            case _:
                raise create_code_error("JavaScript", "The code modified a built-in object that the sandbox requires")


async def _forward_request(
    channel: ScriptChannel,
    request: dict[str, Any],
    request_tasks: dict[int, asyncio.Task[None]],
    http: HttpClient,
    error_codes: dict[str, str],
) -> None:
    response = await handle_sandbox_request(request, http)
    if is_blocked_address(code := response.get("code", "")) or code == LimitError.code:
        error_codes[response["error"]] = code
    request_tasks.pop(request["id"], None)
    channel.send_message("response", encode_sandbox_json({"id": request["id"], **response}))
