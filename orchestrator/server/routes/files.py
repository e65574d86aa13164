"""Flowise's routes for documents."""

import re
from functools import partial
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from orchestrator.apis.flowise.prediction import PredictionRequest
from orchestrator.core.types.fields import InputModel
from orchestrator.engine.upload_converter import UploadConverter
from orchestrator.engine.upsert import aupsert
from orchestrator.server.dependencies import FlowAccessDependency, FlowAuthorizerDependency
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.errors import ApiError
from orchestrator.server.openapi import describe_request_body
from orchestrator.server.overrides import filter_permitted_overrides
from orchestrator.server.request_bodies import create_bad_request_error, read_body, read_prediction
from orchestrator.server.uploads import check_files_size
from orchestrator.storage.files import find_file

router = APIRouter(tags=["Flowise"])
_MEDIA_TYPE = re.compile(r"(?:image|audio)/[\w.+-]+", re.ASCII)


class FileQuery(InputModel, defer_build=False):
    chatflow_id: str
    chat_id: str
    file_name: str


class UpsertRequest(PredictionRequest):
    stop_node_id: str | None = None


@router.post(
    "/vector/upsert/{flow}",
    operation_id="upsert_api_v1_vector_upsert__flow__post",
    openapi_extra=describe_request_body(UpsertRequest, files=True),
)
async def upsert_documents(access: FlowAccessDependency) -> Response:
    """Upsert the loaders' documents or the uploaded files. With `chatId`, only that chat can retrieve them."""
    await access.enforce_rate_limit()
    served = access.served
    with access.context.rate_limiter.acquire_run_slot():
        body, files = await read_prediction(access.http_request, UpsertRequest)
        request, notices = filter_permitted_overrides(body.to_request(), served)
        if not (access.caller.operator or (files and body.chat_id)):
            access.caller.require_key()
            fix = "Send files with a chatId, or use a key that has `operator = true`."
            raise ApiError(
                403, f"The upsert would change the documents that every caller retrieves. {fix}", code="forbidden"
            )
        summary = await aupsert(
            served.loaded_flow or served.path,  # An upsert-only flow has no terminal node, so it does not load.
            settings=served.settings,
            name=served.selected_name,
            dry_run=access.context.dry_run,
            stop_node=body.stop_node_id,
            overrides=request.overrides,
            vars=request.vars,
            uploads=[{"name": file.name, "data": file.data_url} for file in files],
            session=body.chat_id,
            owner=await access.resolve_owner(request.session),
        )
    return JsonResponse(summary | ({"notices": notices} if notices else {}))


@router.post(
    "/attachments/{flow}/{chat}",
    operation_id="attach_api_v1_attachments__flow___chat__post",
    openapi_extra=describe_request_body(None, files=True),
)
async def create_attachments(access: FlowAccessDependency, chat: str) -> Response:
    """Return the text of each file, for a prediction's `file:full` uploads. Nothing is stored."""
    await access.enforce_rate_limit()
    with access.context.rate_limiter.acquire_run_slot():
        fields, files = await read_body(access.http_request)
        if not files:
            raise create_bad_request_error("The request has no file.", "Send a multipart form with the field `files`.")
        check_files_size(access.served, files)
        as_base64 = fields.get("base64") == "true"
        converter = UploadConverter(access.served.settings.limits)
        texts = [
            file.data_url.rpartition(",")[2] if as_base64 else await converter.aextract_text(file.name, file.content)
            for file in files
        ]
    return JsonResponse(
        [
            {"name": file.name, "mimeType": file.mime, "size": len(file.content), "content": text}
            for file, text in zip(files, texts, strict=True)
        ]
    )


@router.get("/get-upload-file")
async def get_upload_file(authorize_flow: FlowAuthorizerDependency, query: Annotated[FileQuery, Query()]) -> Response:
    """Return a file that was uploaded in one of the caller's chats."""
    access = authorize_flow(query.chatflow_id)
    file = await access.served.flow.get_database().read(
        partial(find_file, flows=access.addressable_flow_keys, chat=query.chat_id, name=query.file_name)
    )
    if file is None:
        cause = f"The chat {query.chat_id!r} has no file {query.file_name!r}."
        raise ApiError(404, f"{cause} Use a name from a message's fileUploads.", code="not-found")
    # A caller wrote the content and its type, so a browser must never run it as a page of this origin.
    media_type = _MEDIA_TYPE.match(file.mime)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='', errors='replace')}",
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private",
    }
    return Response(
        file.content, media_type=media_type[0] if media_type else "application/octet-stream", headers=headers
    )
