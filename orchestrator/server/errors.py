"""Maps exceptions to the HTTP status and body that each client expects."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from orchestrator.core.types.errors import FlowError, OrchestratorError
from orchestrator.server.encoding import JsonResponse

log = logging.getLogger("orchestrator.server")
_OPENAI_PATHS = ("/chat/completions", "/api/v1/models")
_OPENAI_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_JSON_RPC_ERROR_CODES = {401: -32001, 403: -32001, 404: -32001, 500: -32603}
"""The codes by HTTP status. Flowise uses -32001, and any other status is -32600, an invalid request."""
CONTENT_FILTER_CODES = ("refusal", "moderation")
"""The codes of runs that failed because of the caller's content, which a retry does not change."""


class ApiError(Exception):
    """An error response, with its HTTP status, error code and headers."""

    def __init__(self, status: int, message: str, *, code: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, dict(headers or {})

    @classmethod
    def from_exception(cls, error: BaseException) -> ApiError:
        match error:
            case ApiError():
                return error
            case OrchestratorError(problems=[first, *_]) if first.code in CONTENT_FILTER_CODES:
                return cls(400, str(error), code=first.code)
            case OrchestratorError(problems=[first, *_]):
                # A missing key or package is also a FlowError, but it is not the client's error.
                is_client_error = isinstance(error, FlowError) and not first.code.startswith("missing-")
                return cls(
                    (413 if first.code == "limit" else 400) if is_client_error else 500, str(error), code=first.code
                )
            case RequestValidationError():
                details = (
                    f"{'.'.join(map(str, detail['loc']))} is invalid: {detail['msg']}." for detail in error.errors()
                )
                return cls(400, f"The request's {' '.join(details)}", code="bad-request")
            case HTTPException():
                return cls(error.status_code, error.detail, code="bad-request", headers=error.headers)
            case ClientDisconnect():
                return cls(499, "The client closed the connection.", code="closed")
        log.error("A request failed unexpectedly", exc_info=error)
        return cls(500, "The server failed unexpectedly. Its log has the details.", code="internal")

    def to_flowise_dict(self) -> dict[str, Any]:
        return {"statusCode": self.status, "success": False, "message": str(self), "stack": {}}

    def to_openai_dict(self) -> dict[str, Any]:
        """Return a body for both OpenAI's clients, which read `error`, and FastGPT's, which read the rest."""
        error_type = _OPENAI_ERROR_TYPES.get(
            self.status, "invalid_request_error" if self.status < 500 else "server_error"
        )
        error = {"message": str(self), "type": error_type, "param": None, "code": self.code}
        return {"code": self.status, "statusText": self.code, "message": str(self), "data": None, "error": error}

    def to_json_rpc_dict(self) -> dict[str, Any]:
        error = {"code": _JSON_RPC_ERROR_CODES.get(self.status, -32600), "message": str(self)}
        return {"jsonrpc": "2.0", "id": None, "error": error}

    def to_ag_ui_dict(self) -> dict[str, Any]:
        return {"type": "RUN_ERROR", "message": str(self), "code": self.code}

    def to_response(self, path: str) -> Response:
        if path == "/mcp" or path.startswith("/api/v1/mcp/"):
            return JsonResponse(self.to_json_rpc_dict(), self.status, self.headers)
        if path.startswith("/api/v1/ag-ui/"):
            return JsonResponse(self.to_ag_ui_dict(), self.status, self.headers)
        if any(part in path for part in _OPENAI_PATHS):
            # OpenAI's clients retry a 409 or 5xx by default, but the run may have had side effects.
            retry_headers = {} if self.status == 429 else {"x-should-retry": "false"}
            return JsonResponse(self.to_openai_dict(), self.status, self.headers | retry_headers)
        return JsonResponse(self.to_flowise_dict(), self.status, self.headers)


async def handle_exception(request: Request, error: Exception) -> Response:
    return ApiError.from_exception(error).to_response(request.scope["path"])
