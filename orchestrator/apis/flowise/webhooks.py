"""The requests and callbacks of Flowise's webhook trigger."""

import hmac
from collections.abc import Mapping
from typing import Any

from orchestrator.apis.flowise.prediction import PredictionRequest
from orchestrator.core.templating.placeholders import UNKNOWN, fill_placeholders
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import get_by_path, to_json_text
from orchestrator.core.types.request import Request
from orchestrator.core.types.webhook import WebhookTrigger

_SECRET_HEADERS = {
    *("authorization", "proxy-authorization", "cookie", "set-cookie"),
    *("x-api-key", "x-auth-token", "x-amz-security-token"),
}


def compute_signature(secret: str, body: bytes, algorithm: str = "sha256") -> str:
    return hmac.new(secret.encode(), body, algorithm).hexdigest()


def is_valid_signature(trigger: WebhookTrigger, secret: str, body: bytes, signature: str) -> bool:
    """Return whether `signature` is `secret` itself or the HMAC of `body`, whichever `trigger` requires."""
    if trigger.webhook_signature_type == "plain-token":
        return hmac.compare_digest(secret.encode(), signature.encode())
    prefix, _, digest = signature.lower().rpartition("=")
    expected = compute_signature(secret, body, "sha1" if prefix == "sha1" else "sha256")
    return hmac.compare_digest(expected.encode(), digest.encode())


def validate_parameters(
    trigger: WebhookTrigger, body: Any, headers: Mapping[str, str], query: Mapping[str, str]
) -> None:
    """Raise `FlowError` if a parameter that `trigger` declares is missing or has another type."""
    fields = body if isinstance(body, dict) else {}
    fix = "Send the parameters that the flow's Start node declares."
    for location, parameters, values in (
        ("headers", trigger.webhook_header_params, headers),
        ("body parameters", trigger.webhook_body_params, fields),
        ("query parameters", trigger.webhook_query_params, query),
    ):
        if missing := [entry.name for entry in parameters if entry.required and values.get(entry.name) is None]:
            raise FlowError(f"The request lacks the {location} {', '.join(missing)}.", fix, code="bad-request")
    for entry in trigger.webhook_body_params:
        if not entry.is_valid_value(fields.get(entry.name)):
            raise FlowError(f"The body parameter {entry.name} is not of type {entry.type}.", fix, code="bad-request")


def build_webhook_request(
    trigger: WebhookTrigger, body: Any, headers: Mapping[str, str], query: Mapping[str, str]
) -> Request:
    """Return the turn for an HTTP request. Only `chatId` and `humanInput` in `body` have a special meaning."""
    secret_headers = {*_SECRET_HEADERS, trigger.webhook_signature_header.lower()}
    redacted_headers = {name: "[REDACTED]" if name in secret_headers else value for name, value in headers.items()}
    payload = {"body": body, "headers": redacted_headers, "query": dict(query)}
    fields = {name: body.get(name) for name in ("chatId", "humanInput")} if isinstance(body, dict) else {}
    prediction = PredictionRequest.from_body(fields)
    question = "" if prediction.human_input else _build_question(trigger, payload)
    return prediction.to_request().model_copy(update={"question": question, "webhook": payload})


def _build_question(trigger: WebhookTrigger, payload: dict[str, Any]) -> str:
    def resolve_placeholder(name: str) -> Any:
        root, dot, path = name.strip().replace("\\", "").partition(".")
        value = get_by_path(payload, dot + path) if root == "$webhook" else None
        return UNKNOWN if value is None else value

    if trigger.webhook_input_mode == "payload":
        return to_json_text(payload)
    template = trigger.webhook_default_input if trigger.webhook_input_mode == "text" else ""
    return fill_placeholders(template, resolve_placeholder) or " "  # Providers reject an empty message.


def build_callback_fields(response: dict[str, Any]) -> dict[str, Any]:
    """Return the `status` and `data` of the callback for the prediction `response`."""
    if "action" in response:
        return {"status": "STOPPED", "data": {name: response.get(name) for name in ("text", "executionId", "action")}}
    return {"status": "SUCCESS", "data": response}
