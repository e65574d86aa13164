"""Sessions with an MCP server. Each lasts for one listing or one call, so no process outlives a run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client import MCPMessage, SendNext
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INVALID_PARAMS, CallToolResult, TextContent, Tool

from orchestrator.core.http.host_access import create_http_client
from orchestrator.core.http.messages import get_display_origin
from orchestrator.core.http.transport import resolve_allowed_addresses
from orchestrator.core.types.errors import LimitError, RunError
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.tools.mcp_config import McpServerConfig

_STDERR_TAIL_LENGTH = 500
_MAX_PAGES = 100


async def _complete_schemas(message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
    """Add the `type` that an input schema omits. The SDK would reject the whole list of tools for one such schema."""
    result = await send(message)
    if message.method == "tools/list":
        for tool in result.get("tools", ()):
            tool["inputSchema"] = {"type": "object", **(tool.get("inputSchema") or {})}
    return result


_create_client = partial(Client, middleware=[_complete_schemas])


async def run_mcp_session[T](
    node: Node, server: McpServerConfig, operation: Callable[[Client], Awaitable[T]], *, trusted_url: str = ""
) -> T:
    """Run `operation` in a new session. `trusted_url` is a URL from the settings, which may name a private host."""
    timeout_seconds = node.env.limits.mcp_seconds
    try:
        async with asyncio.timeout(timeout_seconds):
            if server.command:
                return await _run_over_stdio(node, server, operation)
            http = create_http_client(node.env, trusted_url) if trusted_url else node.http
            return await _run_over_http(node, server, operation, http.allow)
    except TimeoutError:
        raise LimitError.from_limit(
            "mcp_seconds", f"The MCP server did not answer within {timeout_seconds:g} seconds."
        ) from None


async def list_all_tools(client: Client) -> list[Tool]:
    tools, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise RunError(f"The MCP server's tool list exceeds the limit of {_MAX_PAGES} pages.")


async def call_tool(name: str, arguments: dict[str, Any], client: Client) -> dict[str, Any]:
    """Return the result of the tool `name` as JSON data. The error for invalid arguments becomes an error result."""
    try:
        result = await client.call_tool(name, arguments)
    except MCPError as error:
        if error.code != INVALID_PARAMS:
            raise
        result = CallToolResult(content=[TextContent(text=error.message)], is_error=True)
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def _run_over_stdio[T](node: Node, server: McpServerConfig, operation: Callable[[Client], Awaitable[T]]) -> T:
    """Start the server and run `operation`. The SDK passes it only basic variables, such as HOME and PATH."""
    parameters = StdioServerParameters(
        command=server.command, args=server.args, env=server.env, cwd=node.env.settings.folder
    )
    with TemporaryFile("w+", errors="replace") as stderr_file:
        try:
            async with _create_client(stdio_client(parameters, stderr_file)) as client:
                return await operation(client)
        except Exception as error:
            stderr_file.seek(0)
            stderr_tail = stderr_file.read()[-_STDERR_TAIL_LENGTH:]
            cause = f"The MCP server {server.command} failed: {_describe_error(error)} {stderr_tail}".strip()
            raise RunError(cause, "Check that the server's command works in a terminal.", code="mcp") from error


async def _run_over_http[T](
    node: Node, server: McpServerConfig, operation: Callable[[Client], Awaitable[T]], allow: tuple[str, ...]
) -> T:
    url = node.env.rewrite_host(server.url)
    try:
        open_session = partial(_open_http_session, url, server.headers, await resolve_allowed_addresses(url, allow))
        async with AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(open_session(sse=server.uses_sse))
            except Exception as first_error:
                try:  # A configuration rarely specifies the transport, so try the other one.
                    client = await stack.enter_async_context(open_session(sse=not server.uses_sse))
                except Exception:
                    raise first_error from None
            return await operation(client)
    except RunError:
        raise
    except Exception as error:
        origin = get_display_origin(url)
        cause = f"The MCP server at {origin} failed: {_describe_error(error).replace(url, origin)}"
        raise RunError(cause, "Check the server's URL and headers. [hosts] can replace a host.", code="mcp") from error


@asynccontextmanager
async def _open_http_session(
    url: str, headers: dict[str, str], addresses: list[str], *, sse: bool
) -> AsyncIterator[Client]:
    def create_session_client(**_: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=headers, timeout=None, transport=_PinnedTransport(addresses) if addresses else None
        )

    if sse:
        async with _create_client(sse_client(url, httpx_client_factory=create_session_client), mode="legacy") as client:  # type: ignore[arg-type]
            yield client
    else:
        async with (
            create_session_client() as http,
            _create_client(streamable_http_client(url, http_client=http)) as client,
        ):
            yield client


class _PinnedTransport(httpx2.AsyncHTTPTransport):
    """A transport that connects only to validated IP addresses, even if DNS has changed since the validation.

    The SDK sends all of a session's requests to one host.
    """

    def __init__(self, addresses: list[str]) -> None:
        super().__init__()
        self._addresses = addresses

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        for address in self._addresses[:-1]:
            with suppress(httpx2.ConnectError):
                return await super().handle_async_request(_pin_request(request, address))
        return await super().handle_async_request(_pin_request(request, self._addresses[-1]))


def _pin_request(request: httpx2.Request, address: str) -> httpx2.Request:
    """Return `request` directed at the IP `address`. The Host header and TLS verification keep the host name."""
    url, extensions = request.url, {**request.extensions, "sni_hostname": request.url.raw_host.decode()}
    return httpx2.Request(
        request.method,
        url.copy_with(host=address),
        headers=request.headers,
        stream=request.stream,
        extensions=extensions,
    )


def _describe_error(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"
