"""Sends HTTP requests for sandboxed code. Both languages use the same JSON format, with bytes encoded as base64."""

from base64 import b64decode, b64encode
from http.client import responses
from typing import Any

from orchestrator.core.http.client import FilePart, HttpClient
from orchestrator.core.types.errors import OrchestratorError


async def handle_sandbox_request(request: dict[str, Any], http: HttpClient) -> dict[str, Any]:
    """Send `request`, and return `{"response": ...}` or an `{"error": message}` that the sandbox raises in the code."""
    try:
        body, form = request.get("body"), request.get("form")
        response = await http.request(
            request["method"],
            request["url"],
            headers=request["headers"],
            body=None if body is None else b64decode(body),
            form=None if form is None else [(name, _decode_form_field(value)) for name, value in form],
            timeout=request.get("seconds"),
            follow_redirects=request.get("followRedirects", True),
        )
    except OrchestratorError as error:
        timed_out = isinstance(error.__context__, TimeoutError)
        return {"error": str(error), "code": error.problems[0].code, "timedOut": timed_out}
    except AttributeError, LookupError, TypeError, ValueError:
        return {"error": "The request's options are malformed"}
    return {
        "response": {
            "status": response.status,
            "statusText": responses.get(response.status, ""),
            "headers": response.headers,
            "url": response.url,
            "body": b64encode(response.body).decode(),
        }
    }


def _decode_form_field(value: str | dict[str, str]) -> str | FilePart:
    return value if isinstance(value, str) else FilePart(value["filename"], b64decode(value["content"]), value["type"])
