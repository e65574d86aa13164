"""The response to each Flowise route that this server does not implement."""

from fastapi import APIRouter
from fastapi import Request as HttpRequest
from starlette.convertors import PathConvertor, register_url_convertor

from orchestrator.server.errors import ApiError

router = APIRouter()
_RESOURCES_BY_REASON = {
    "Flows are files here. Edit the file, and the server reloads it.": (
        "chatflows agentflowv2-generator validation export-import marketplaces webhook-listener"
    ),
    "The settings file configures this.": (
        "variables tools document-store credentials oauth2-credential apikey verify assistants text-to-speech "
        "custom-mcp-servers mcp-server settings"
    ),
    "Use `executions` to read runs, and `chatmessage` to delete their turns.": "executions public-executions",
    "Use `prediction` and `chatmessage`.": "internal-prediction internal-chatmessage",
    "Use `vector/upsert`.": "vector/internal-upsert",
    "This server has keys in its settings file, and no users or workspaces.": (
        "account audit auth loginmethod organization organizationuser pricing role user workspace workspaceuser"
    ),
    "It belongs to Flowise's editor or to a feature that this server does not have.": (
        "components-credentials components-credentials-icon datasets evaluations evaluators fetch-links files "
        "load-prompt logs node-config node-custom-function node-icon node-load-method nodes nvidia-nim "
        "openai-assistants openai-assistants-file openai-assistants-vector-store openai-realtime prompts-list "
        "upsert-history version"
    ),
}
_REASONS = {resource: reason for reason, resources in _RESOURCES_BY_REASON.items() for resource in resources.split()}


class _OmittedPathConvertor(PathConvertor):
    """Matches only the resources in `_REASONS`, so that other paths still get 404 or 405 from the router."""

    regex = f"(?:{'|'.join(_REASONS)})(?:/.*)?"


register_url_convertor("omitted_path", _OmittedPathConvertor())


@router.api_route("/{path:omitted_path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False)
async def reject_omitted_route(http_request: HttpRequest, path: str) -> None:
    cause = f"{http_request.method} /api/v1/{path} is a Flowise route that this server does not implement."
    reason = next(reason for resource, reason in _REASONS.items() if f"{path}/".startswith(f"{resource}/"))
    raise ApiError(404, f"{cause} {reason} /docs lists the routes.", code="not-implemented")
