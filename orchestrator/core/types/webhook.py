"""The configuration of an Agentflow V2 Start node whose input is an HTTP request."""

import math
from typing import Any, Literal

from pydantic import Field

from orchestrator.core.types.fields import InputModel, Json

_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "boolean": (bool,),
    "object": (dict,),
}


class WebhookParameter(InputModel):
    name: str = ""
    """The name of the parameter."""
    type: str = Field("", examples=["string", "number", "boolean", "object"])
    """The type that a body field must have."""
    required: bool = False
    """Whether a request must have the parameter."""

    def is_valid_value(self, value: Any) -> bool:
        """Return whether `value` has the declared type. A form sends a number or a boolean as text."""
        match self.type, value:
            case ("", _) | (_, None) | ("boolean", "true" | "false"):
                return True
            case "number", str():
                return _is_number(value)
            case _ if self.type.startswith("array["):
                item_types = _JSON_TYPES.get(self.type[len("array[") : -1], ())
                return isinstance(value, list) and all(type(item) in item_types for item in value)
        return type(value) in _JSON_TYPES.get(self.type, ())


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


class WebhookTrigger(InputModel):
    """The fields other than `node_id` are the node's inputs."""

    node_id: str
    webhook_method: str = ""
    """The HTTP method that the webhook accepts. The default is any method."""
    webhook_content_type: str = ""
    """The content type that the webhook accepts. The default is any type."""
    webhook_input_mode: Literal["text", "payload", "none"] = "text"
    """The source of the question: `webhookDefaultInput`, the request body, or none."""
    webhook_default_input: str = ""
    """The template of the question, for the input mode `text`."""
    webhook_response_mode: Literal["sync", "async", "stream"] = "sync"
    """Whether the response waits for the result, is immediate, or streams events."""
    webhook_enable_auth: bool = False
    """Whether a request must be signed with the webhook's secret."""
    webhook_signature_header: str = "x-webhook-signature"
    """The header that holds the signature."""
    webhook_signature_type: Literal["hmac-sha256", "plain-token"] = "hmac-sha256"
    """Whether the signature is an HMAC of the body or the secret itself."""
    webhook_enable_validation: bool = False
    """Whether a request is validated against the method, content type and parameters."""
    webhook_header_params: Json[list[WebhookParameter]] = []
    """The declared headers."""
    webhook_query_params: Json[list[WebhookParameter]] = []
    """The declared query parameters."""
    webhook_body_params: Json[list[WebhookParameter]] = []
    """The declared fields of the body."""
    callback_url: str = ""
    """The URL that receives the result in the response mode `async`."""
    callback_secret: str = ""
    """The secret that signs the request to `callbackUrl`."""
