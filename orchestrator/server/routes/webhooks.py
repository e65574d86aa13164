"""Flowise's `webhook` route, which runs an Agentflow V2 flow whose Start node is a webhook trigger."""

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest

from orchestrator.apis.flowise import webhooks
from orchestrator.apis.flowise.prediction import build_prediction_response
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.webhook import WebhookTrigger
from orchestrator.server.dependencies import FlowAccess, FlowAccessDependency
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.errors import ApiError
from orchestrator.server.openapi import STREAM_RESPONSES
from orchestrator.server.request_bodies import create_bad_request_error, has_content_type, read_webhook_body
from orchestrator.server.routes.predictions import supports_streaming
from orchestrator.server.streams.flowise import FlowiseEncoder
from orchestrator.server.webhook_callbacks import AcceptedResponse

router = APIRouter(tags=["Flowise"])
_SECRET_VARIABLE = "WEBHOOK_SECRET"


@router.post("/webhook/{flow}", responses=STREAM_RESPONSES)
@router.api_route("/webhook/{flow}", methods=["GET", "PUT", "PATCH", "DELETE"], include_in_schema=False)
async def receive_webhook(access: FlowAccessDependency) -> Response:
    """Run a flow that starts from a webhook. Its Start node sets the method, the parameters and the response mode."""
    http_request, flow = access.http_request, access.served.flow
    if (trigger := flow.info.webhook) is None:
        fix = f"Call /api/v1/prediction/{access.served.name} instead."
        raise ApiError(404, f"The flow {access.served.name} does not start from a webhook. {fix}", code="not-found")
    if trigger.webhook_enable_auth:
        await _verify_signature(access, trigger)
    try:
        body = await read_webhook_body(http_request)
    except FlowError:
        await _check_method_and_content_type(http_request, trigger)  # Either is the more specific cause.
        raise
    request = webhooks.build_webhook_request(trigger, body, http_request.headers, http_request.query_params)
    if not request.reply:
        await _check_method_and_content_type(http_request, trigger)
        if trigger.webhook_enable_validation:
            webhooks.validate_parameters(trigger, body, http_request.headers, http_request.query_params)
    turn = await access.prepare_turn(request)
    if trigger.webhook_response_mode == "async":
        _check_callback_url(trigger)
        return AcceptedResponse(turn, trigger, is_dry_run=access.context.dry_run)
    if trigger.webhook_response_mode == "stream" and supports_streaming(flow):
        return turn.create_stream_response(FlowiseEncoder(flow, turn.request))
    return JsonResponse(build_prediction_response(flow, turn.request, await turn.await_result()))


async def _verify_signature(access: FlowAccess, trigger: WebhookTrigger) -> None:
    flow, header = access.served.flow, trigger.webhook_signature_header
    secret = flow.environment.credentials.get_secret(_SECRET_VARIABLE, flow.info.nodes[trigger.node_id].spec)
    if not secret:
        fix = f"Set {_SECRET_VARIABLE}, or bind it to another variable under [credentials]."
        raise ApiError(500, f"The webhook verifies signatures, but has no secret. {fix}", code="missing-credential")
    signature = access.http_request.headers.get(header, "")
    if not webhooks.is_valid_signature(trigger, secret, await access.http_request.body(), signature):
        raise ApiError(401, f"The signature in the header {header} is missing or wrong.", code="unauthorized")


async def _check_method_and_content_type(http_request: HttpRequest, trigger: WebhookTrigger) -> None:
    method = trigger.webhook_method.upper()
    if method and http_request.method != method:
        message = f"The webhook does not accept {http_request.method}. Use {method}."
        raise ApiError(405, message, code="bad-request", headers={"Allow": method})
    content_type, expected_type = http_request.headers.get("content-type", ""), trigger.webhook_content_type
    if await http_request.body() and not has_content_type(http_request, expected_type):
        message = f"The webhook does not accept the Content-Type {content_type!r}. Send {expected_type}."
        raise ApiError(415, message, code="bad-request")


def _check_callback_url(trigger: WebhookTrigger) -> None:
    """Refuse a run whose outcome could never be delivered."""
    if trigger.callback_url and not trigger.callback_url.lower().startswith(("http://", "https://")):
        cause = f"The callbackUrl of the node {trigger.node_id} is not an HTTP or HTTPS URL."
        raise create_bad_request_error(cause, "Correct it in the flow.")
