"""Flowise's `executions` API, which lists the stored runs of Agentflow V2 flows."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field

from orchestrator.apis.flowise.executions import build_execution_entries
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.result import Result
from orchestrator.server.dependencies import CallerFlowsDependency, FlowAccess
from orchestrator.server.encoding import JsonResponse, format_timestamp
from orchestrator.server.errors import ApiError
from orchestrator.server.filters import DateRange, Page
from orchestrator.server.flow_records import WORKSPACE_ID, get_flow_id, serialize_flow
from orchestrator.storage.executions import Execution, ExecutionQuery

router = APIRouter(tags=["Flowise"])
_COUNT_LOOKAHEAD = 10_000
"""`total` counts at most this many executions past the requested page, which bounds its cost."""


class ExecutionFilter(DateRange, Page):
    id: str | None = None
    agentflow_id: str | None = None
    agentflow_name: str = ""
    session_id: str | None = None
    state: str | None = None
    limit: int = Field(12, ge=1, le=1000)


@router.get("/executions")
async def list_executions(flows: CallerFlowsDependency, query: Annotated[ExecutionFilter, Query()]) -> Response:
    """List the caller's Agentflow V2 runs, the most recently updated first."""
    page, total = await _find_executions(flows, query)
    records = {access.served.name: serialize_flow(access.served) for access, _ in page}
    data = [
        await _serialize_execution(access, row) | {"agentflow": records[access.served.name]} for access, row in page
    ]
    return JsonResponse({"data": data, "total": total})


@router.get("/executions/{execution}")
async def get_execution(flows: CallerFlowsDependency, execution: str) -> Response:
    page, _ = await _find_executions(flows, ExecutionFilter(id=execution, limit=1))
    if page:
        return JsonResponse(await _serialize_execution(*page[0]))
    raise ApiError(404, f"The execution {execution!r} does not exist. Use an answer's executionId.", code="not-found")


async def _find_executions(
    flows: list[FlowAccess], query: ExecutionFilter
) -> tuple[list[tuple[FlowAccess, Execution]], int]:
    """Return a page of executions and their total. Each of `flows` may have its own database."""
    matches: list[tuple[FlowAccess, Execution]] = []
    page_end, total = query.offset + query.limit, 0
    for access in flows:
        served = access.served
        if (
            served.flow.kind == "agentflow"
            and query.agentflow_id in (None, served.name, *served.ids)
            and query.agentflow_name.lower() in (served.flow.info.title or served.name).lower()
        ):
            search = ExecutionQuery(access.flow_keys, query.id, query.session_id, query.state, *query.timestamps)
            database = served.flow.get_database()
            matches += ((access, row) for row in await database.read(partial(search.find_executions, limit=page_end)))
            total += await database.read(partial(search.count_executions, max_count=page_end + _COUNT_LOOKAHEAD))
    matches.sort(key=lambda match: match[1].updated, reverse=True)
    return matches[query.offset : page_end], total


async def _serialize_execution(access: FlowAccess, execution: Execution) -> dict[str, Any]:
    flow = access.served.flow
    result = Result[None](steps=await flow.get_database().read(execution.load_steps))
    entries = build_execution_entries(flow, result if access.caller.operator else result.without_prompts())
    updated = format_timestamp(execution.updated)
    return {
        "id": execution.id,
        "executionData": encode_json(entries).decode(),
        "state": execution.state,
        "agentflowId": get_flow_id(access.served),
        "sessionId": execution.session,
        "action": None,
        "isPublic": False,
        "createdDate": format_timestamp(execution.created),
        "updatedDate": updated,
        "stoppedDate": updated if execution.state == "STOPPED" else None,
        "workspaceId": WORKSPACE_ID,
    }
