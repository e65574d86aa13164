"""Flowise's `chatmessage` API, which lists and deletes stored conversations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Annotated, Any
from uuid import NAMESPACE_OID, uuid5

from fastapi import APIRouter, Query, Response

from orchestrator.apis.flowise import prediction
from orchestrator.core.types.request import Request
from orchestrator.server.dependencies import FlowAccess, FlowAccessDependency
from orchestrator.server.encoding import JsonResponse, format_timestamp
from orchestrator.server.filters import MessageFilter, PaginatedFilter
from orchestrator.server.request_bodies import create_bad_request_error
from orchestrator.server.routes.feedback import serialize_feedback
from orchestrator.storage.backend import Backend
from orchestrator.storage.files import list_file_types
from orchestrator.storage.sessions import Session, StoredTurn
from orchestrator.storage.turn_queries import TurnSummary

router = APIRouter(tags=["Flowise"])
_TURNS_PER_READ = 100
"""The batch size of a listing, which keeps it from blocking the database access of runs."""
_RESULT_FIELDS = ("usedTools", "sourceDocuments", "artifacts", "agentReasoning", "agentFlowExecutedData", "action")


@router.get("/chatmessage/{flow}")
async def list_messages(access: FlowAccessDependency, query: Annotated[PaginatedFilter, Query()]) -> Response:
    """List the caller's messages: a question and an answer for each turn."""
    access.caller.require_key()
    database = access.served.flow.get_database()
    roles = ["apiMessage"] if query.message_id else ["userMessage", "apiMessage"]
    # A page counts messages, so it may begin or end in the middle of a turn.
    turn_offset, skip_count = divmod(query.offset, len(roles))
    turn_limit = query.limit and (skip_count + query.limit + len(roles) - 1) // len(roles)
    entries = await database.read(
        partial(
            query.to_turn_query(access).find_turns, descending=query.descending, offset=turn_offset, limit=turn_limit
        )
    )
    messages: list[dict[str, Any] | None] = []
    for batch in batched(entries, _TURNS_PER_READ, strict=False):
        for entry, (turn, file_types) in zip(batch, await database.read(partial(_read_turns, batch)), strict=True):
            pair = [_build_message(access, entry, role, turn, file_types) if turn else None for role in roles]
            messages += reversed(pair) if query.descending else pair
    return JsonResponse([message for message in messages[skip_count:][: query.limit] if message])


def _read_turns(entries: Sequence[TurnSummary], backend: Backend) -> list[tuple[StoredTurn | None, dict[str, str]]]:
    return [(entry.load_turn(backend), list_file_types(backend, entry.session, entry.number)) for entry in entries]


def _build_message(
    access: FlowAccess, entry: TurnSummary, role: str, turn: StoredTurn, file_types: dict[str, str]
) -> dict[str, Any]:
    message = {
        "id": str(uuid5(NAMESPACE_OID, entry.id)),
        "role": role,
        "chatflowid": access.http_request.path_params["flow"],
        "content": turn.question,
        "chatType": "EXTERNAL",
        "chatId": entry.chat,
        "sessionId": entry.session.name,
        "createdDate": format_timestamp(entry.created),
        **dict.fromkeys(_RESULT_FIELDS),
    }
    if role == "userMessage":
        uploads = [{"type": "stored-file", "name": name, "mime": mime} for name, mime in file_types.items()]
        return message | {"fileUploads": uploads or None}
    result = turn.result if access.caller.operator else turn.result.without_prompts()
    answer = prediction.build_prediction_response(access.served.flow, Request(), result)
    result_fields = {name: answer.get(name) for name in (*_RESULT_FIELDS, "memoryType")}
    result_fields["followUpPrompts"] = prediction.encode_follow_ups(result)
    return (
        message
        | result_fields
        | {"id": entry.id, "content": turn.result.text, "feedback": serialize_feedback(access, entry)}
    )


@router.delete("/chatmessage/{flow}")
async def delete_messages(access: FlowAccessDependency, query: Annotated[MessageFilter, Query()]) -> dict[str, Any]:
    """Delete the caller's matching turns, and each conversation that has no turns left."""
    access.caller.require_key()
    id_parameters = access.http_request.query_params.keys() & {"chatId", "sessionId", "messageId"}
    if id_parameters and not (query.chat_id or query.session_id or query.message_id):
        raise create_bad_request_error(
            f"The request's {min(id_parameters)} is empty.", "To delete every conversation, omit the parameter."
        )
    database, turn_query = access.served.flow.get_database(), replace(query.to_turn_query(access), include_failed=True)
    turns_by_session = defaultdict[Session, list[TurnSummary]](list)
    if chat := query.chat_id or query.session_id:
        await _cancel_chat_turns(access, chat, access.caller.owners)  # An active run would recreate the conversation.
    turns_by_session.update({session: [] for session in await database.read(turn_query.find_empty_sessions)})
    for entry in await database.read(turn_query.find_turns):
        turns_by_session[entry.session].append(entry)
    await access.served.flow.delete_sessions(turns_by_session)
    listed_count = sum(not entry.is_failed for entries in turns_by_session.values() for entry in entries)
    return {"raw": [], "affected": 2 * listed_count}


@router.put("/chatmessage/abort/{flow}/{chat:path}", operation_id="abort_api_v1_chatmessage_abort__flow___chat__put")
async def abort_chat(access: FlowAccessDependency, chat: str) -> dict[str, Any]:
    """Cancel the caller's active run in `chat`, leaving its messages unchanged."""
    await _cancel_chat_turns(access, chat, access.addressable_owners)
    return {"status": 200, "message": "Chat message aborted"}


async def _cancel_chat_turns(access: FlowAccess, chat: str, owners: list[str]) -> None:
    for owner in owners:
        await access.context.executor.cancel_turns(access.served.flow, owner, chat)
