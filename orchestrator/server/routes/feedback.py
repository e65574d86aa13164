"""Flowise's `feedback` API, which rates stored answers."""

import base64
import time
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Query, Response
from fastapi import Request as HttpRequest
from pydantic import Field

from orchestrator.core.types.fields import InputModel
from orchestrator.core.types.json_codec import decode_json, encode_json
from orchestrator.server.dependencies import FlowAccess, FlowAccessDependency, FlowAuthorizerDependency
from orchestrator.server.encoding import JsonResponse, format_timestamp
from orchestrator.server.errors import ApiError
from orchestrator.server.filters import PaginatedFilter, Rating
from orchestrator.server.openapi import describe_request_body
from orchestrator.server.request_bodies import read_model
from orchestrator.storage.backend import Backend
from orchestrator.storage.turn_queries import TurnQuery, TurnSummary

router = APIRouter(tags=["Flowise"])


class FeedbackUpdate(InputModel):
    rating: Rating | None = None
    content: str | None = Field(None, max_length=100_000)


class FeedbackRequest(FeedbackUpdate):
    chat_id: str
    message_id: str
    rating: Rating


class FlowFeedbackRequest(FeedbackRequest):
    chatflowid: str


@router.get("/feedback/{flow}")
async def list_feedback(access: FlowAccessDependency, query: Annotated[PaginatedFilter, Query()]) -> Response:
    access.caller.require_key()
    turn_query = replace(query.to_turn_query(access), ratings=query.feedback_type or get_args(Rating.__value__))
    entries = await access.served.flow.get_database().read(
        partial(turn_query.find_turns, descending=query.descending, offset=query.offset, limit=query.limit)
    )
    return JsonResponse([serialize_feedback(access, entry) for entry in entries if entry.feedback])


@router.post("/feedback/{flow}", openapi_extra=describe_request_body(FeedbackRequest))
async def add_feedback(access: FlowAccessDependency) -> Response:
    """Rate an answer."""
    body = await read_model(access.http_request, FeedbackRequest)
    return await _save_feedback(access, body.chat_id, body.message_id, body)


@router.post("/feedback", openapi_extra=describe_request_body(FlowFeedbackRequest))
async def add_flow_feedback(http_request: HttpRequest, authorize_flow: FlowAuthorizerDependency) -> Response:
    """Rate an answer of the flow that the body's `chatflowid` names."""
    body = await read_model(http_request, FlowFeedbackRequest)
    access = authorize_flow(body.chatflowid)
    return await _save_feedback(access, body.chat_id, body.message_id, body)


@router.put(
    "/feedback/{feedback}",
    operation_id="change_feedback_api_v1_feedback__feedback__put",
    openapi_extra=describe_request_body(FeedbackUpdate),
)
async def update_feedback(
    http_request: HttpRequest, authorize_flow: FlowAuthorizerDependency, feedback: str
) -> Response:
    try:
        name, chat, message = map(str, decode_json(base64.urlsafe_b64decode(feedback)))
    except ValueError, TypeError:
        raise ApiError(
            404, f"The feedback {feedback!r} does not exist. Use the id that adding it returned.", code="not-found"
        ) from None
    access = authorize_flow(name)
    return await _save_feedback(access, chat, message, await read_model(http_request, FeedbackUpdate))


async def _save_feedback(access: FlowAccess, chat: str, message: str, update: FeedbackUpdate) -> Response:
    await access.enforce_rate_limit()
    turn_query = TurnQuery(access.addressable_flow_keys, chat, id=message)
    changed_fields = update.model_dump(include={"rating", "content"}, exclude_none=True)

    def update_turn(backend: Backend) -> TurnSummary | None:
        for entry in turn_query.find_turns(backend, descending=True, limit=1):
            feedback = {"rating": None, "content": "", "created": time.time()} | (entry.feedback or {}) | changed_fields
            entry.save_feedback(backend, feedback)
            return replace(entry, feedback=feedback)
        return None

    if rated_turn := await access.served.flow.get_database().write(update_turn):
        return JsonResponse(serialize_feedback(access, rated_turn))
    raise ApiError(404, f"The chat {chat} has no message {message}. Use an answer's chatMessageId.", code="not-found")


def serialize_feedback(access: FlowAccess, entry: TurnSummary) -> dict[str, Any] | None:
    if entry.feedback is None:
        return None
    # The widget sends only this id with a later comment, so the id encodes the rated turn.
    feedback_id = base64.urlsafe_b64encode(encode_json([access.served.name, entry.chat, entry.id])).decode()
    return {
        "id": feedback_id,
        "chatflowid": access.http_request.path_params.get("flow", access.served.name),
        "chatId": entry.chat,
        "messageId": entry.id,
        "rating": entry.feedback["rating"],
        "content": entry.feedback["content"],
        "createdDate": format_timestamp(entry.feedback["created"]),
    }
