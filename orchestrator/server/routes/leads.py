"""Flowise's `leads` API, which stores the contact details that the chat widget collects."""

import time
from functools import partial
from typing import Annotated, Any
from uuid import uuid4

from fastapi import APIRouter, Query, Response
from fastapi import Request as HttpRequest
from pydantic import Field

from orchestrator.core.types.fields import InputModel
from orchestrator.server.dependencies import FlowAccessDependency, FlowAuthorizerDependency
from orchestrator.server.encoding import JsonResponse, format_timestamp
from orchestrator.server.filters import Page
from orchestrator.server.openapi import describe_request_body
from orchestrator.server.request_bodies import read_model
from orchestrator.storage import leads
from orchestrator.storage.sessions import encode_flow_key

router = APIRouter(tags=["Flowise"])
type _ShortText = Annotated[str, Field(max_length=1024)]


class LeadRequest(InputModel):
    chatflowid: str
    chat_id: _ShortText | None = None
    name: _ShortText | None = None
    email: _ShortText | None = None
    phone: _ShortText | None = None


class LeadPage(Page):
    limit: int = Field(10_000, ge=1, le=10_000)


@router.post("/leads", openapi_extra=describe_request_body(LeadRequest))
async def create_lead(http_request: HttpRequest, authorize_flow: FlowAuthorizerDependency) -> Response:
    body = await read_model(http_request, LeadRequest)
    access = authorize_flow(body.chatflowid)
    await access.enforce_rate_limit()
    flow, contact = access.served.flow, body.model_dump(include={"name", "email", "phone"})
    flow_key = encode_flow_key(flow.id, access.caller.owner)
    lead = leads.Lead(flow_key, str(uuid4()), body.chat_id or str(uuid4()), time.time(), **contact)
    await flow.get_database().write(lead.save)
    return JsonResponse(_serialize_lead(lead, body.chatflowid))


@router.get("/leads/{flow}")
async def list_leads(access: FlowAccessDependency, flow: str, page: Annotated[LeadPage, Query()]) -> Response:
    """List the caller's leads, oldest first. If there are more, the `Link` header has the next page."""
    access.caller.require_key()
    rows = await access.served.flow.get_database().read(
        partial(leads.list_leads, flows=access.flow_keys, offset=page.offset, limit=page.limit + 1)
    )
    next_page = f'<?page={page.page + 1}&limit={page.limit}>; rel="next"'
    return JsonResponse(
        [_serialize_lead(lead, flow) for lead in rows[: page.limit]],
        headers={"Link": next_page} if len(rows) > page.limit else None,
    )


@router.delete("/leads/{flow}")
async def delete_leads(access: FlowAccessDependency, chat: Annotated[str, Query(alias="chatId")]) -> dict[str, int]:
    """Delete the caller's leads from one chat. Deleting a conversation keeps them."""
    access.caller.require_key()
    database = access.served.flow.get_database()
    return {"affected": await database.write(partial(leads.delete_leads, flows=access.flow_keys, chat=chat))}


def _serialize_lead(lead: leads.Lead, flow_name: str) -> dict[str, Any]:
    return {
        "id": lead.id,
        "name": lead.name,
        "email": lead.email,
        "phone": lead.phone,
        "chatflowid": flow_name,
        "chatId": lead.chat,
        "createdDate": format_timestamp(lead.created),
    }
