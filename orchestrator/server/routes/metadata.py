"""Routes for a flow's client configuration, and for the server's health and metrics."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from orchestrator.core.types.json_codec import encode_json
from orchestrator.server.dependencies import CallerDependency, ServedFlowDependency, ServerContext
from orchestrator.server.errors import ApiError
from orchestrator.server.flow_records import build_chatbot_config, serialize_node
from orchestrator.server.routes.predictions import supports_streaming

router = APIRouter(tags=["Flowise"])
operations_router = APIRouter(tags=["Operation"])
_IMAGE_MEDIA_TYPES = ["image/gif", "image/jpeg", "image/png", "image/webp"]


@router.get("/ping", operation_id="ping_api_v1_ping_get", response_class=PlainTextResponse)
async def handle_ping() -> str:
    return "pong"


@router.get("/chatflows-streaming/{flow}")
async def can_stream(served: ServedFlowDependency) -> dict[str, bool]:
    # A broken flow is not an error here, because clients display only a prediction's errors.
    return {"isStreaming": served.loaded_flow is not None and supports_streaming(served.loaded_flow)}


@router.get("/chatflows-uploads/{flow}", operation_id="uploads_api_v1_chatflows_uploads__flow__get")
async def get_upload_config(served: ServedFlowDependency) -> dict[str, Any]:
    """Return the upload types and sizes that the widget may offer."""
    max_size_mb = served.settings.limits.upload_mb
    info = served.flow.info
    accepts_images = info.accepts_images
    return {
        "isSpeechToTextEnabled": served.settings.server.speech_input,
        "isImageUploadAllowed": accepts_images,
        "isRAGFileUploadAllowed": info.stores_uploads,
        "imgUploadSizeAndTypes": [{"fileTypes": _IMAGE_MEDIA_TYPES, "maxUploadSize": max_size_mb}]
        if accepts_images
        else [],
        "fileUploadSizeAndTypes": [{"fileTypes": ["*"], "maxUploadSize": max_size_mb}] if info.stores_uploads else [],
    }


@router.get("/public-chatbotConfig/{flow}", operation_id="chatbot_config_api_v1_public_chatbotConfig__flow__get")
async def get_chatbot_config(served: ServedFlowDependency) -> dict[str, Any]:
    """Return the widget's settings. The only part of the flow that is exposed is its start form."""
    specs = (node.spec for node in served.flow.info.nodes.values())
    start_nodes = [serialize_node(spec) for spec in specs if "startInputType" in spec.inputs]
    return build_chatbot_config(served) | {
        "uploads": await get_upload_config(served),
        "flowData": encode_json({"nodes": start_nodes, "edges": []}).decode(),
        "isTTSEnabled": served.settings.server.speech_output,
    }


@operations_router.get("/metrics", operation_id="metrics_metrics_get", response_class=PlainTextResponse)
async def get_metrics(http_request: HttpRequest, caller: CallerDependency) -> Response:
    """Return Prometheus metrics. They name every flow, so a key that is limited to some flows is rejected."""
    caller.require_key()
    if caller.flows is not None:
        raise ApiError(403, "The metrics require an API key without a `flows` restriction.", code="forbidden")
    return Response(
        generate_latest(ServerContext.from_request(http_request).telemetry.registry), media_type=CONTENT_TYPE_LATEST
    )
