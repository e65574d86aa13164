"""Flowise's `document-store` API, for the stores that are bound under `[stores]`."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any
from uuid import NAMESPACE_OID, uuid4, uuid5

from fastapi import APIRouter, Query, Response
from fastapi import Request as HttpRequest
from pydantic import Field

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import InputModel, Json
from orchestrator.core.types.javascript_values import to_text
from orchestrator.engine.document_stores import DocumentStore, DocumentSummary
from orchestrator.engine.requests import validate_request_model
from orchestrator.server.dependencies import CallerFlowsDependency
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.filters import OptionalPage
from orchestrator.server.flow_records import get_flow_id
from orchestrator.server.openapi import describe_request_body
from orchestrator.server.request_bodies import UploadedFile, create_bad_request_error, read_body, read_model
from orchestrator.server.resources import Resource, find_resource, list_resources
from orchestrator.server.uploads import check_files_size

router = APIRouter(prefix="/document-store", tags=["Flowise"])
_FIXED_COMPONENTS = ("embedding", "vectorStore", "recordManager")


class ComponentConfig(InputModel):
    name: str = ""
    config: dict[str, Any] = {}


class DocumentUpsertRequest(InputModel):
    doc_id: str | None = Field(None, max_length=1024)
    replace_existing: bool = False
    create_new_doc_store: bool = False
    metadata: Json[dict[str, Any]] = {}
    loader: Json[ComponentConfig] | None = None
    splitter: Json[ComponentConfig] | None = None


class QueryInputs(InputModel):
    top_k: int | None = Field(None, ge=1, le=1000)


class StoreQueryRequest(InputModel):
    store_id: str
    query: str = Field(max_length=100_000)
    inputs: QueryInputs | None = None


@router.get("/store")
async def list_stores(flows: CallerFlowsDependency, page: Annotated[OptionalPage, Query()]) -> Response:
    return JsonResponse(await page.build_response(list_resources(flows, "stores"), _serialize_store))


@router.get("/store/{store}")
async def get_store(flows: CallerFlowsDependency, store: str) -> Response:
    return JsonResponse(await _serialize_store(find_resource(flows, "stores", store)))


@router.post("/upsert/{store}", openapi_extra=describe_request_body(DocumentUpsertRequest, files=True))
async def upsert_store_document(http_request: HttpRequest, flows: CallerFlowsDependency, store: str) -> Response:
    """Add the uploaded files, or the text of a `plainText` loader, as one document, or replace the document `docId`."""
    resource = find_resource(flows, "stores", store)
    async with _open_store(resource) as document_store:
        fields, files = await read_body(http_request)
        body = validate_request_model(DocumentUpsertRequest, fields)
        if body.create_new_doc_store:
            raise create_bad_request_error("createNewDocStore is not supported.", "Bind the store under [stores].")
        files = files or [_read_plain_text(body.loader)]
        check_files_size(resource.access.served, files)
        document_id = body.doc_id if body.doc_id and body.replace_existing else str(uuid4())
        splitter = body.splitter.config | {"type": body.splitter.name} if body.splitter and body.splitter.name else None
        contents = [(file.name, file.content) for file in files]
        summary = await document_store.upsert_document(document_id, contents, body.metadata, splitter)
    notices = [f"{name} was ignored: [stores] configures the store." for name in _FIXED_COMPONENTS if fields.get(name)]
    return JsonResponse(summary | {"docId": document_id} | ({"notices": notices} if notices else {}))


def _read_plain_text(loader: ComponentConfig | None) -> UploadedFile:
    if not (loader and loader.name == "plainText"):
        fix = "Send a multipart form with `files`, or a `plainText` loader. Other loaders are not supported here."
        raise create_bad_request_error("The request has no document.", fix)
    return UploadedFile("text.txt", "text/plain", to_text(loader.config.get("text") or "").encode(errors="replace"))


@router.post("/refresh/{store}")
async def refresh_store(flows: CallerFlowsDependency, store: str) -> Response:
    """Read all of the store's documents again, and embed the chunks that changed."""
    async with _open_store(find_resource(flows, "stores", store)) as document_store:
        return JsonResponse([await document_store.refresh_documents() | {"docId": store}])


@router.post("/vectorstore/query", openapi_extra=describe_request_body(StoreQueryRequest))
async def query_store(http_request: HttpRequest, flows: CallerFlowsDependency) -> Response:
    """Return the chunks that are most relevant to `query`."""
    body = await read_model(http_request, StoreQueryRequest)
    start_time = time.monotonic()
    async with _open_store(find_resource(flows, "stores", body.store_id)) as document_store:
        sources = await document_store.search_chunks(body.query, body.inputs.top_k if body.inputs else None)
    docs = [
        source.to_flowise_dict() | {"id": str(uuid5(NAMESPACE_OID, ascii(source))), "chunkNo": -1} for source in sources
    ]
    return JsonResponse({"timeTaken": round((time.monotonic() - start_time) * 1000), "docs": docs})


@asynccontextmanager
async def _open_store(resource: Resource) -> AsyncIterator[DocumentStore]:
    """Yield the store to an operator, within the limits that apply to a run."""
    access = resource.access
    access.caller.require_operator()
    await access.enforce_rate_limit()
    with access.context.rate_limiter.acquire_run_slot():
        yield DocumentStore(access.served.flow, resource.id)


async def _serialize_store(resource: Resource) -> dict[str, Any]:
    store = DocumentStore(resource.access.served.flow, resource.id)
    try:
        documents, types, status = await store.summarize_documents(), store.component_types, "UPSERTED"
    except FlowError:  # A store whose files cannot be read must not fail the listing. A refresh reports the cause.
        documents, types, status = [], {}, "STALE"
    components = {role: {"name": name, "config": {}} for role, name in types.items()}
    return resource.serialize_common_fields() | {
        "name": resource.id,
        "description": "",
        "status": status,
        "loaders": list(map(_serialize_document, documents)),
        "whereUsed": [{"id": get_flow_id(access.served), "name": access.served.name} for access in resource.used_by],
        "totalChunks": sum(document.chunk_count for document in documents),
        "totalChars": sum(document.character_count for document in documents),
        "vectorStoreConfig": components.get("vector_store"),
        "embeddingConfig": components.get("embeddings"),
        "recordManagerConfig": None,
    }


def _serialize_document(document: DocumentSummary) -> dict[str, Any]:
    return {
        "id": document.id,
        "loaderId": "fileLoader",
        "loaderName": "File Loader",
        "loaderConfig": {},
        "splitterId": "",
        "splitterName": "",
        "splitterConfig": {},
        "files": [],
        "source": document.source,
        "status": "SYNC",
        "totalChunks": document.chunk_count,
        "totalChars": document.character_count,
    }
