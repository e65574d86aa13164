"""The request and response data classes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from orchestrator.core.types.errors import RunError

_EXCERPT_LENGTH = 300
_MIN_SECRET_LENGTH = 8


def get_display_origin(url: str) -> str:
    """Return the origin of `url`, which is safe to display. A query or a webhook's path may contain a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


@dataclass(frozen=True, slots=True)
class FilePart:
    """A file field of a multipart form."""

    filename: str
    content: bytes = field(repr=False)
    content_type: str = "application/octet-stream"


@dataclass(frozen=True, slots=True, repr=False)
class Multipart:
    """A form that is sent as multipart/form-data."""

    fields: Sequence[tuple[str, str | FilePart]]


@dataclass(frozen=True, slots=True, repr=False)
class HttpRequest:
    """A request that can be sent again after a redirect. A multipart body is therefore not yet encoded."""

    method: str
    url: str
    headers: Mapping[str, str]
    """The header names are lowercase."""
    body: bytes | Multipart | None
    follow_redirects: bool = True


@dataclass(frozen=True, slots=True)
class HttpResponse:
    """A completely read response with any status."""

    status: int
    headers: Mapping[str, str] = field(repr=False)
    """The header names are lowercase. Repeated headers are joined with commas."""
    body: bytes = field(repr=False)
    url: str = field(repr=False)
    """The final URL, after redirects."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def charset(self) -> str:
        """The charset that the Content-Type header declares, else UTF-8. Python may have no codec for it."""
        header = Message()
        header["content-type"] = self.headers.get("content-type", "")
        return header.get_content_charset("utf-8")

    @property
    def text(self) -> str:
        """The body decoded with its declared charset, or with UTF-8 if that is missing or unknown."""
        try:
            text = self.body.decode(self.charset, "replace")
        except LookupError:
            text = self.body.decode(errors="replace")
        return text.removeprefix("\ufeff")

    def json(self) -> Any:
        """Return the body parsed as JSON. Raise `RunError` if it is not JSON."""
        try:
            return json.loads(self.text)
        except ValueError, RecursionError:
            raise RunError(
                f"The response from {get_display_origin(self.url)} is not JSON: {self._format_excerpt()}"
            ) from None

    def raise_for_status(self) -> None:
        """Raise `RunError` with the code `http` unless the status is 2xx."""
        if not self.ok:
            raise RunError(
                f"{get_display_origin(self.url)} answered with status {self.status}: {self._format_excerpt()}",
                code="http",
            )

    def _format_excerpt(self) -> str:
        """Return the start of the body with the request's query removed, because error pages often repeat it."""
        text = self.text[: 20 * _EXCERPT_LENGTH]
        query = urlsplit(self.url).query
        for secret in (query, *(value for _, value in parse_qsl(query))):
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, "…")
        text = " ".join(text.split()) or "(an empty body)"
        return text if len(text) <= _EXCERPT_LENGTH else f"{text[:_EXCERPT_LENGTH]}…"
