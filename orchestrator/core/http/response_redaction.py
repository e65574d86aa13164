"""Masks the secrets that a service echoes, and unmasks them in a later request to that same service.

A link to the next page often repeats the API key. A flow sees `[secret]` in such a link, and can still follow it.
"""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from orchestrator.core.config.credentials import SecretSource, get_url_origin
from orchestrator.core.config.redaction import MASK, Redactor, infer_scope
from orchestrator.core.http.messages import HttpRequest, HttpResponse
from orchestrator.core.runtime.journal import Journal, compute_digest

_MAX_INLINE_BYTES = 256 * 1024
"""A longer body is searched in a thread, so that the event loop can serve other runs."""
_MASK_IN_URL = re.compile(r"(?:\[|%5B)secret(?:\]|%5D)", re.IGNORECASE)
_CREDENTIAL_NAME = re.compile(r"(?:api[-_]?key|token|^authorization)\Z", re.IGNORECASE)
_ANY_CREDENTIAL = "credential"


class EchoFilter:
    """Records in `journal` the field in which each origin received a secret, so that a resumed run can restore it.

    A mask is restored only in that field or in one named like a credential, and only for that origin. A caller who
    types `[secret]` therefore cannot move a secret into a message, a search term or another service.
    """

    def __init__(self, secrets: SecretSource, journal: Journal) -> None:
        self._secrets, self._journal = secrets, journal

    async def redact_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        """Return `response` with the secrets in its body, headers and final URL masked."""
        redactor = self._get_redactor()
        if not redactor.scopes:
            return response
        is_long = len(response.body) > _MAX_INLINE_BYTES
        body = (
            await asyncio.to_thread(_redact_body, response, redactor) if is_long else _redact_body(response, redactor)
        )
        headers = redactor.redact_data(dict(response.headers))
        if body != response.body and "content-length" in headers:
            headers["content-length"] = str(len(body))
        redacted = HttpResponse(response.status, headers, body, redactor.redact_text(response.url))
        if redacted != response:
            self._record_fields(request)
        return redacted

    def restore_request(self, request: HttpRequest) -> HttpRequest:
        """Return `request` with each mask replaced by the secret that its origin received in the same field."""
        if not any(map(_MASK_IN_URL.search, (request.url, *request.headers.values()))):
            return request
        url = urlsplit(request.url)

        def restore_field(field: str, value: str, *, in_url: bool) -> str:
            secret = self._find_secret(request.url, field) if _MASK_IN_URL.search(value) else None
            return _MASK_IN_URL.sub(lambda _: quote(secret, ":") if in_url else secret, value) if secret else value

        path = restore_field(f"path:{unquote(url.path).partition(MASK)[0]}", url.path, in_url=True)
        query = "&".join(
            restore_field(f"query:{pair.partition('=')[0]}", pair, in_url=True) for pair in url.query.split("&")
        )
        headers = {
            name: restore_field(f"header:{name}", value, in_url=False) for name, value in request.headers.items()
        }
        return replace(request, url=url._replace(path=path, query=query).geturl(), headers=headers)

    def _get_redactor(self) -> Redactor:
        """Return a redactor with inferred scopes, so that a password such as `2024` is not masked in every date."""
        redactor = self._secrets.redactor
        scopes = {secret: infer_scope(secret) for secret in redactor.scopes}
        return redactor if scopes == redactor.scopes else Redactor(scopes)

    def _record_fields(self, request: HttpRequest) -> None:
        references = dict(_find_secret_fields(request, self._secrets.known_secrets))
        if len(distinct_references := set(references.values())) == 1:
            references[_ANY_CREDENTIAL] = distinct_references.pop()
        for field, reference in references.items():
            if self._journal.entries.get(key := _build_key(request.url, field)) != reference:
                self._journal.set_entry(key, reference)

    def _find_secret(self, url: str, field: str) -> str | None:
        kind, _, name = field.partition(":")
        reference = self._journal.entries.get(_build_key(url, field))
        if reference is None and kind != "path" and _CREDENTIAL_NAME.search(name):
            reference = self._journal.entries.get(_build_key(url, _ANY_CREDENTIAL))
        secret = self._secrets.read_secret(reference) if reference else None
        return secret and secret.strip()


def _build_key(url: str, field: str) -> str:
    """Return a digest, because a URL may hold another secret and the keys of a journal are not masked."""
    return "echo:" + compute_digest((get_url_origin(url), field))


def _find_secret_fields(request: HttpRequest, references: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each field of `request` that holds a secret, with that secret's reference."""
    url = urlsplit(request.url)
    path = unquote(url.path)
    fields = [(f"query:{pair.partition('=')[0]}", pair) for pair in url.query.split("&")]
    fields += ((f"header:{name}", value) for name, value in request.headers.items())
    for secret in sorted(references, key=len):  # A later, longer secret overrides one that it contains.
        if secret in path:
            yield f"path:{path.partition(secret)[0]}", references[secret]
        for field, value in fields:
            if secret.strip() in value or secret in unquote_plus(value):
                yield field, references[secret]


def _redact_body(response: HttpResponse, redactor: Redactor) -> bytes:
    with suppress(LookupError, UnicodeError):
        text = response.body.decode(response.charset, "surrogateescape")
        byte_order_mark = "\ufeff" * text.startswith("\ufeff")
        redacted = byte_order_mark + redactor.redact_text(text.removeprefix("\ufeff"))
        return response.body if redacted == text else redacted.encode(response.charset, "surrogateescape")
    body: bytes = redactor.redact_data(response.body)  # The declared charset is unknown or wrong.
    return body
