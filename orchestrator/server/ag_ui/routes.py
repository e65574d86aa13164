"""AG-UI's run endpoint."""

from fastapi import APIRouter, Response

from orchestrator.server.dependencies import FlowAccessDependency
from orchestrator.server.lazy_import import import_in_thread
from orchestrator.server.openapi import STREAM_RESPONSES

router = APIRouter(tags=["AG-UI"])
_BODY_SCHEMA = {
    "type": "object",
    "description": "AG-UI's `RunAgentInput`.",
    "required": ["threadId", "runId", "messages"],
    "properties": {
        "threadId": {"type": "string"},
        "runId": {"type": "string"},
        "messages": {"type": "array", "items": {"type": "object"}},
        "resume": {"type": "array", "items": {"type": "object"}},
    },
}
_EXAMPLE_BODY = {"threadId": "first", "runId": "1", "messages": [{"id": "1", "role": "user", "content": "Hello"}]}


@router.post(
    "/ag-ui/{flow}",
    operation_id="run_agent",
    responses=STREAM_RESPONSES,
    openapi_extra={
        "requestBody": {"content": {"application/json": {"schema": _BODY_SCHEMA, "example": _EXAMPLE_BODY}}}
    },
)
async def run_agent(access: FlowAccessDependency) -> Response:
    """Run a turn of the session `threadId`, or answer its interrupts. The response is a stream of AG-UI events."""
    await import_in_thread("orchestrator.server.ag_ui.run")
    from orchestrator.server.ag_ui.run import create_run_response

    return await create_run_response(access)
