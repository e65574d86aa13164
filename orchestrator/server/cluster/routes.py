"""The route that follows a queued run. It exists only when the database is PostgreSQL."""

from dataclasses import replace

from fastapi import APIRouter, Response

from orchestrator.engine.requests import build_request
from orchestrator.server.cluster.executor import QueueExecutor
from orchestrator.server.dependencies import FlowAccessDependency
from orchestrator.server.errors import ApiError
from orchestrator.server.streams.flowise import FlowiseEncoder
from orchestrator.storage.sessions import Session

router = APIRouter(tags=["Cluster"])


@router.get("/prediction/{flow}/{chat:path}", operation_id="follow_api_v1_prediction__flow___chat__get")
async def follow_run(access: FlowAccessDependency, chat: str) -> Response:
    """Stream the active run of a chat or session from its start, regardless of which server received it."""
    turn = await access.prepare_turn(build_request(chat_id=chat))
    assert isinstance(turn.executor, QueueExecutor)
    follower = await turn.executor.create_follower(Session.from_flow(turn.flow.id, chat, turn.request.owner))
    if follower is None:
        raise ApiError(404, f"The chat {chat!r} has no active run. Completed turns are in its history.", code="no-run")
    return replace(turn, executor=follower).create_stream_response(FlowiseEncoder(turn.flow, turn.request))
