"""The page's API. It exposes more than a public flow's API does, so it rejects anonymous callers."""

import math
from dataclasses import asdict, replace
from typing import Annotated, Any
from uuid import uuid4

from fastapi import APIRouter, Depends, Query, Response

from orchestrator.core.types.field_constraints import is_blank, parse_list
from orchestrator.core.types.javascript_values import get_by_path, to_text
from orchestrator.core.types.request import Request
from orchestrator.engine.requests import validate_request_model
from orchestrator.engine.unfinished_run import load_unfinished_run
from orchestrator.server.dependencies import CallerDependency, FlowAccessDependency, ServerContext
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.errors import ApiError
from orchestrator.server.page.attachments import AttachmentPolicy, convert_attachments
from orchestrator.server.page.conversation import Conversation
from orchestrator.server.page.diagram import serialize_canvas
from orchestrator.server.request_bodies import read_body
from orchestrator.storage.backend import Backend
from orchestrator.storage.sessions import Session, SessionInfo, encode_flow_key
from orchestrator.storage.turn_queries import list_recent_sessions, read_first_question

_SESSION_PAGE_SIZE = 50
_MAX_TITLE_LENGTH = 200
_TRACED_TURN_COUNT = 20
"""Each model call may repeat the whole history, so the calls of all turns would have quadratic size."""
_REQUEST_FIELDS = {"question", "session", "vars", "uploads", "form", "reply", "single_step"}

_Count = Annotated[int, Query(ge=0, lt=2**31)]


async def _open_conversation(access: FlowAccessDependency, session: str) -> Conversation:
    return await Conversation.from_access(access, session)


_ConversationDependency = Annotated[Conversation, Depends(_open_conversation)]


async def _require_key(caller: CallerDependency) -> None:
    caller.require_key()


router = APIRouter(prefix="/page/flows", dependencies=[Depends(_require_key)])


@router.get("")
async def list_flows(
    context: Annotated[ServerContext, Depends(ServerContext.from_request)], caller: CallerDependency
) -> list[str]:
    """List the names of the caller's flows, with loaded flows first."""
    return [served.name for served in sorted(context.list_flows(caller), key=lambda served: served.loaded_flow is None)]


@router.get("/{flow}")
async def get_canvas(access: FlowAccessDependency) -> Response:
    served, info = access.served, access.served.flow.info
    questions = parse_list(get_by_path(info.chat_config, "welcomeConfig.welcomeQuestions"))
    chat_fields = {
        "revision": served.revision,
        "version": info.version,
        "attachments": AttachmentPolicy.from_flow(served),
        "quick_questions": [to_text(question) for question in questions if not is_blank(question)],
    }
    return JsonResponse(serialize_canvas(access) | chat_fields)


@router.get("/{flow}/revisions")
async def get_revisions(access: FlowAccessDependency, conversation: _ConversationDependency) -> Response:
    """Return the values that the page polls to detect a change of the flow, the flow list or the conversation."""
    return JsonResponse(
        {
            "flow": access.served.revision,
            "flow_names": await list_flows(access.context, access.caller),
            "conversation": await conversation.get_revision(),
        }
    )


@router.get("/{flow}/sessions")
async def list_flow_sessions(access: FlowAccessDependency, until: float = math.inf, skip: _Count = 0) -> Response:
    """List the sessions that were last updated at or before `until`, with their first questions, most recent first."""
    flow = access.served.flow
    owners = {encode_flow_key(flow.id, owner): owner for owner in access.caller.owners}

    def read_page(backend: Backend) -> tuple[list[tuple[SessionInfo, str]], bool]:
        infos = list_recent_sessions(backend, list(owners), skip, _SESSION_PAGE_SIZE + 1, until)
        titled = [(info, _read_title(backend, info)) for info in infos[:_SESSION_PAGE_SIZE]]
        return titled, len(infos) > len(titled)

    async def serialize_row(info: SessionInfo, title: str) -> dict[str, Any]:
        is_running = info.status == "unfinished" and await access.context.executor.has_active_turn(
            flow, owners[info.flow], info.session
        )
        status = "running" if is_running else info.status
        return asdict(info) | {"flow": access.served.name, "question": title[:_MAX_TITLE_LENGTH], "status": status}

    rows, has_more = await flow.get_database().read(read_page)
    return JsonResponse({"sessions": [await serialize_row(*row) for row in rows], "more": has_more})


def _read_title(backend: Backend, info: SessionInfo) -> str:
    session = Session(info.flow, info.session)
    run = None if info.turns else load_unfinished_run(backend, session)
    return run.question if run else read_first_question(backend, session)


@router.get("/{flow}/conversation")
async def get_conversation(conversation: _ConversationDependency, after: _Count = 0) -> Response:
    """Return the state of `session`, its active turn, and its stored turns whose number is above `after`."""
    return JsonResponse(await conversation.load_snapshot(after, _TRACED_TURN_COUNT))


@router.get("/{flow}/turns")
async def list_turns(conversation: _ConversationDependency, traced_turns: _Count = _TRACED_TURN_COUNT) -> Response:
    """List the turns of `session`. An operator also gets the model calls of the latest `traced_turns` turns."""
    return JsonResponse((await conversation.load_snapshot(0, traced_turns))["turns"])


@router.get("/{flow}/image")
async def get_image(conversation: _ConversationDependency, turn: _Count, index: _Count) -> Response:
    """Return an uploaded image as a data URL in JSON, so that no browser can open it as a document of this origin."""
    return JsonResponse(await conversation.load_image(turn, index))


@router.post("/{flow}/turns")
async def run_turn(access: FlowAccessDependency, after: int | None = None) -> Response:
    """Start a turn and stream it. The turn continues if the connection closes."""
    fields, _ = await read_body(access.http_request)
    request = validate_request_model(
        Request, {name: value for name, value in fields.items() if name in _REQUEST_FIELDS}
    )
    session = request.session or str(uuid4())
    turn = await access.prepare_turn(request.model_copy(update={"session": session}))
    if request.uploads:
        with access.context.rate_limiter.acquire_run_slot():
            uploads = await convert_attachments(access.served, request.uploads)
        turn = replace(turn, request=turn.request.model_copy(update={"uploads": uploads}))
    conversation = Conversation(turn.flow, turn.executor, turn.request.owner, session, turn.is_operator)
    return await conversation.start_turn(turn, after)


@router.get("/{flow}/stream")
async def follow_turn(conversation: _ConversationDependency, after: _Count) -> Response:
    """Stream, from its start, the active turn that follows the stored turn number `after`."""
    if (stream := conversation.stream) is None or stream.description["after"] != after:
        raise ApiError(404, f"The session {conversation.name!r} has no active turn after turn {after}.", code="no-run")
    return await stream.create_response()


@router.post("/{flow}/stop", status_code=204)
async def stop_turn(conversation: _ConversationDependency) -> None:
    await conversation.stop_turn()


@router.post("/{flow}/abandon", status_code=204)
async def abandon_run(conversation: _ConversationDependency) -> None:
    await conversation.abandon_run()


@router.delete("/{flow}/turns", status_code=204)
async def delete_session(conversation: _ConversationDependency) -> None:
    await conversation.delete()
