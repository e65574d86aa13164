"""The MCP endpoints: one for all flows, and one per flow at the address that Flowise used."""

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest

from orchestrator.server.auth import (
    ANONYMOUS_CALLER,
    LOCAL_CALLER,
    Caller,
    create_unauthorized_error,
    get_bearer_token,
    hash_secret,
)
from orchestrator.server.dependencies import CallerDependency, ServedFlowDependency, ServerContext
from orchestrator.server.flow_registry import ServedFlow
from orchestrator.server.lazy_import import import_in_thread
from orchestrator.server.mcp.catalog import ToolCatalog

router = APIRouter(include_in_schema=False)


@router.post("/mcp")
async def serve_all_tools(http_request: HttpRequest, caller: CallerDependency) -> Response:
    context = ServerContext.from_request(http_request)
    if caller is ANONYMOUS_CALLER and not context.list_flows(caller):
        caller.require_key()
    return await _create_response(ToolCatalog(context, http_request, caller))


@router.post("/api/v1/mcp/{flow}")
async def serve_flow_tool(http_request: HttpRequest, served: ServedFlowDependency) -> Response:
    context = ServerContext.from_request(http_request)
    caller = _authenticate_caller(context, http_request, served)
    context.authorize_flow(http_request, caller, served.name)
    return await _create_response(ToolCatalog(context, http_request, caller, served))


def _authenticate_caller(context: ServerContext, http_request: HttpRequest, served: ServedFlow) -> Caller:
    """Return the holder of the flow's MCP token or of an API key. A flow that has a token requires one of the two."""
    expected_digest = served.settings.server.mcp_token_sha256.lower()
    token = get_bearer_token(http_request.headers)
    if token and hash_secret(token) == expected_digest:
        return Caller(f"mcp:{served.name}", frozenset([served.name]))
    caller, _ = context.authenticator.authenticate_token(token)
    if expected_digest and caller in (LOCAL_CALLER, ANONYMOUS_CALLER):
        raise create_unauthorized_error("The request requires the flow's MCP token as its key.")
    return caller


async def _create_response(catalog: ToolCatalog) -> Response:
    await import_in_thread("orchestrator.server.mcp.transports")
    from orchestrator.server.mcp.transports import create_http_response

    return await create_http_response(catalog)
