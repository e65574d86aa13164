"""The HTTP client that nodes, tools and user code share."""

import asyncio
import json as jsonlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from orchestrator.core.config.limits import Limits, apply_limit_overrides
from orchestrator.core.http.messages import FilePart, HttpRequest, HttpResponse, Multipart, get_display_origin
from orchestrator.core.types.errors import LimitError, RunError

__all__ = ["Fields", "FilePart", "HttpClient", "HttpResponse", "StubHttpClient"]

type Fields = Mapping[str, Any] | Iterable[tuple[str, Any]]
"""Query or form fields. A list value repeats the name for each item, and None omits the field."""

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FRAMING_HEADERS = {"content-length", "transfer-encoding"}


class HttpClient:
    """Sends requests within `limits`. `allow` lists the reachable private hosts, `host:port` pairs and networks."""

    def __init__(self, limits: Limits, allow: Sequence[str] = (), *, rehost: Callable[[str], str] = str) -> None:
        self._limits = limits
        self._rehost = rehost
        self.allow = tuple(allow)

    @property
    def limits(self) -> Limits:
        return apply_limit_overrides(self._limits)

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, Any] | None = None,
        params: Fields | None = None,
        json: Any = None,
        body: bytes | str | None = None,
        form: Fields | None = None,
        timeout: float | None = None,
        trusted: bool = False,
        follow_redirects: bool = True,
    ) -> HttpResponse:
        """Send a request and follow its redirects.

        Args:
            method: The HTTP method, in any letter case.
            url: An absolute `http` or `https` URL.
            headers: The request headers. A header whose value is None is omitted.
            params: The fields to append to the query of `url`.
            json: A value to send as a JSON body.
            body: The raw body, used if `form` and `json` are None.
            form: The form fields. They are sent as multipart if one is a `FilePart` or the Content-Type header is
                multipart, and are URL-encoded otherwise.
            timeout: The total timeout in seconds. The default is `limits.http_seconds`.
            trusted: Whether the operator wrote `url`. Its host may then be private, but another host that it redirects
                to may not.
            follow_redirects: If false, a redirect response is returned.

        Returns:
            The complete response. An error status does not raise an exception.

        Raises:
            RunError: The request is invalid, the address policy refuses the host, or the connection fails.
            LimitError: The timeout expires, or the body exceeds `limits.response_mb`.
        """
        if not _TOKEN.fullmatch(method):
            raise RunError(f"{method[:20]!r} is not an HTTP method.", "Use a method such as GET or POST.")
        request_headers = _normalize_headers(headers or {})
        content = _encode_body(request_headers, json, body, form)
        request = HttpRequest(
            method.upper(), self._rehost(_build_url(url, params)), request_headers, content, follow_redirects
        )
        timeout_seconds = timeout or self.limits.http_seconds
        try:
            async with asyncio.timeout(timeout_seconds):
                return await self._send_request(request, trusted)
        except TimeoutError:
            cause = f"{get_display_origin(request.url)} did not respond within {timeout_seconds:g} seconds."
            if timeout:
                raise LimitError(cause, "To wait longer, raise the timeout that this request sets.") from None
            raise LimitError.from_limit("http_seconds", cause) from None

    async def _send_request(self, request: HttpRequest, trusted: bool) -> HttpResponse:
        from orchestrator.core.http.transport import send_request

        return await send_request(request, trusted=trusted, allow=self.allow, response_mb=self.limits.response_mb)


class StubHttpClient(HttpClient):
    """Passes a description of each request to `on_request` and returns a stub response without sending it."""

    def __init__(self, limits: Limits, *, on_request: Callable[[str], object]) -> None:
        super().__init__(limits)
        self._on_request = on_request

    async def _send_request(self, request: HttpRequest, trusted: bool) -> HttpResponse:
        description = f"{request.method} {get_display_origin(request.url)}"
        self._on_request(description)
        body = {"dryRun": True, "message": f"This is a stand-in for the answer to {description}. Nothing was sent."}
        return HttpResponse(200, {"content-type": "application/json"}, jsonlib.dumps(body).encode(), request.url)


def _build_url(url: str, params: Fields | None) -> str:
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise RunError(
            "The URL is not a valid HTTP URL.", "The URL must start with http:// or https:// and a valid host."
        )
    query = "&".join(filter(None, [parts.query, urlencode(_flatten_fields(params or ()), quote_via=quote)]))
    return parts._replace(query=query, fragment="").geturl()


def _normalize_headers(raw_headers: Mapping[str, Any]) -> dict[str, str]:
    headers = {
        name.strip().lower(): _format_value(value).strip() for name, value in raw_headers.items() if value is not None
    }
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name):
            raise RunError("A request header has an invalid name.", "Use only letters, digits and hyphens in the name.")
        if _CONTROL_CHARACTER.search(value):
            raise RunError(
                f"The request header {name!r} contains a line break or a control character.", "Remove the character."
            )
    return {name: value for name, value in headers.items() if name not in _FRAMING_HEADERS}


def _encode_body(
    headers: dict[str, str], json: Any, body: bytes | str | None, form: Fields | None
) -> bytes | Multipart | None:
    """Encode the body and update the Content-Type in `headers` to match."""
    if form is not None:
        fields = _flatten_fields(form)
        has_file = any(isinstance(value, FilePart) for _, value in fields)
        if has_file or headers.get("content-type", "").lower().startswith("multipart/"):
            headers.pop("content-type", None)  # The transport sets this header, including the boundary.
            return Multipart(fields)
        headers.setdefault("content-type", "application/x-www-form-urlencoded")
        body = urlencode(fields)
    elif json is not None:
        headers.setdefault("content-type", "application/json")
        body = _dump_json(json)
    if isinstance(body, str):
        headers.setdefault("content-type", "text/plain; charset=utf-8")
        return body.encode(errors="replace")
    return body


def _flatten_fields(fields: Fields) -> list[tuple[str, Any]]:
    return [
        (name, item if isinstance(item, FilePart) else _format_value(item))
        for name, value in (fields.items() if isinstance(fields, Mapping) else fields)
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else _dump_json(value)


def _dump_json(value: Any) -> str:
    return jsonlib.dumps(value, ensure_ascii=False, separators=(",", ":"))
