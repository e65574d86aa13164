"""The validation that precedes routing."""

import ipaddress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.core.config.settings import ServerSettings
from orchestrator.server.auth import check_origin, get_request_host
from orchestrator.server.errors import ApiError
from orchestrator.server.telemetry import Telemetry


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class RequestValidationMiddleware:
    """Validates the host, origin and body size, and converts exceptions to responses without a traceback."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, origins: list[str], telemetry: Telemetry) -> None:
        self._app, self._origins, self._response_counter = app, origins, telemetry.responses
        self._max_body_bytes = int(settings.body_mb * 2**20)
        self._hosts = {get_request_host(Headers({"host": host})) for host in settings.hosts}
        # A page that uses DNS rebinding has no API key, so with keys the host check is optional.
        self._allows_any_host = "*" in settings.hosts or bool(settings.keys and not settings.hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Flowise ignores a trailing slash, and few clients follow the redirect of a POST.
        if scope["path"].startswith(("/api/", "/mcp/")):
            scope["path"] = scope["path"].removesuffix("/")
        received_bytes, response_started = 0, False

        async def receive_with_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            self._check_body_size(received_bytes)
            return message

        async def send_with_metrics(message: Message) -> None:
            nonlocal response_started
            if not response_started:
                response_started = True
                self._response_counter.labels(message["status"]).inc()
            await send(message)

        try:
            self._validate_headers(Headers(scope=scope))
            await self._app(scope, receive_with_limit, send_with_metrics)
        except Exception as error:
            response = ApiError.from_exception(error).to_response(scope["path"])
            if not response_started:
                await response(scope, receive, send_with_metrics)

    def _validate_headers(self, headers: Headers) -> None:
        if not (self._allows_any_host or (host := get_request_host(headers)) in self._hosts or is_loopback(host)):
            fix = "Add the host to `hosts` under [server] in the settings file."
            raise ApiError(403, f'The Host header "{host}" is not allowed. {fix}', code="host")
        check_origin(headers, self._origins)
        self._check_body_size(int(headers.get("content-length", 0)))

    def _check_body_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            fix = "To allow more, raise `body_mb` under [server] in the settings file."
            raise ApiError(413, f"The request is larger than {self._max_body_bytes / 2**20:g} MB. {fix}", code="limit")
