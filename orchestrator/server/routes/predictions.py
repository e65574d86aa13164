"""Flowise's Prediction API."""

from fastapi import APIRouter, Response

from orchestrator.apis.flowise import prediction
from orchestrator.engine.flow import Flow
from orchestrator.server.dependencies import FlowAccessDependency
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.openapi import STREAM_RESPONSES, describe_request_body
from orchestrator.server.request_bodies import read_prediction
from orchestrator.server.streams.flowise import FlowiseEncoder

router = APIRouter(tags=["Flowise"])
_EXAMPLE_BODY = {"question": "Hello", "chatId": "first"}


@router.post(
    "/prediction/{flow}",
    operation_id="predict_api_v1_prediction__flow__post",
    responses=STREAM_RESPONSES,
    openapi_extra=describe_request_body(prediction.PredictionRequest, _EXAMPLE_BODY, files=True),
)
async def create_prediction(access: FlowAccessDependency) -> Response:
    """Run a turn or resume a paused run. With `streaming`, the response is a stream of server-sent events."""
    body, files = await read_prediction(access.http_request, prediction.PredictionRequest)
    turn = await access.prepare_turn(body.to_request(), files)
    if body.streaming and supports_streaming(turn.flow):
        return turn.create_stream_response(FlowiseEncoder(turn.flow, turn.request))
    return JsonResponse(prediction.build_prediction_response(turn.flow, turn.request, await turn.await_result()))


def supports_streaming(flow: Flow) -> bool:
    """Return whether `flow` can stream. A structured or post-processed answer is sent as plain JSON."""
    return not (flow.info.has_structured_answer or flow.settings.post_processing)
