"""The MCP server of a catalog, over streamable HTTP and over stdio."""

import sys
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import Request as HttpRequest
from fastapi import Response
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

from orchestrator.core.config.settings import Settings
from orchestrator.core.types.errors import FlowError
from orchestrator.server.auth import LOCAL_CALLER, ApiKeyAuthenticator
from orchestrator.server.dependencies import ServerContext
from orchestrator.server.errors import ApiError
from orchestrator.server.executor import TurnExecutor
from orchestrator.server.flow_registry import FlowRegistry
from orchestrator.server.mcp.catalog import ToolCatalog
from orchestrator.server.mcp.tool_call import call_tool
from orchestrator.server.rate_limit import RateLimiter
from orchestrator.server.request_bodies import has_content_type, read_body
from orchestrator.server.telemetry import Telemetry

_get_version = cache(version)


def _create_server(catalog: ToolCatalog) -> Server[Any]:
    async def list_tools(_context: ServerRequestContext[Any], _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in catalog.describe_tools()])

    return Server(
        "canvas-orchestrator",
        version=_get_version("canvas-orchestrator"),
        on_list_tools=list_tools,
        on_call_tool=partial(call_tool, catalog),
        get_tool_input_schema=lambda _: None,  # No argument is mirrored in a header, so a call needs no tool listing.
    )


async def create_http_response(catalog: ToolCatalog) -> Response:
    """Apply the limits on request bodies to the catalog's request, and return the response that serves it."""
    if not has_content_type(catalog.http_request, "application/json"):  # The transport's own error is plain text.
        raise ApiError(415, "The Content-Type must be application/json.", code="bad-request")
    body = await catalog.http_request.body()
    try:
        await read_body(catalog.http_request)
    except FlowError as error:
        if error.problems[0].code == "limit":  # The transport reports malformed messages with JSON-RPC's codes.
            raise
    return _StatelessResponse(_create_server(catalog), body)


class _StatelessResponse(Response):
    """Serves one request with a server of its own, so that any process can take a client's next request."""

    def __init__(self, server: Server[Any], request_body: bytes) -> None:
        super().__init__()
        # The middleware has checked the host, the origin and the size.
        self._manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=sys.maxsize)
        self._unread_messages: list[Message] = [{"type": "http.request", "body": request_body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def replay_body() -> Message:
            return self._unread_messages.pop() if self._unread_messages else await receive()

        async with self._manager.run():
            await self._manager.handle_request(scope, replay_body, send)


async def serve_stdio(flow_registry: FlowRegistry, settings: Settings, *, dry_run: bool) -> None:
    """Serve until stdin closes. The client started this process, so it is the local caller and needs no key."""
    executor, rate_limiter = TurnExecutor(), RateLimiter(settings.server.runs)
    context = ServerContext(
        flow_registry, ApiKeyAuthenticator(Settings()), executor, rate_limiter, Telemetry(), dry_run
    )
    server = _create_server(ToolCatalog(context, HttpRequest({"type": "http", "headers": []}), LOCAL_CALLER))
    try:
        async with stdio_server() as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())
    finally:
        await executor.close()
