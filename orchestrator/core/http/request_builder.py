"""Assembles the headers, authentication and body of a request that a flow's HTTP node describes."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from typing import Any

from orchestrator.core.config.credentials import Credentials
from orchestrator.core.http.client import Fields
from orchestrator.core.types.errors import RunError


class RequestBuilder:
    """Collects `headers` and `content`, which are arguments of `HttpClient.request`. The last value set wins."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self.headers: dict[str, str] = {}
        self.content: dict[str, Any] = {}

    def add_headers(self, headers: Iterable[tuple[str, str]]) -> None:
        self.headers.update((name.lower(), value) for name, value in headers)

    def set_authorization(self, scheme: str, token: str) -> None:
        self.headers["authorization"] = f"{scheme} {token}"

    def set_basic_auth(self, login: str) -> None:
        """Authenticate with `login`, which is `USER:PASSWORD`, and register the password for redaction."""
        self._credentials.register_secret(login.partition(":")[2])
        self.set_authorization("Basic", b64encode(login.encode()).decode())

    def set_json(self, data: Any) -> None:
        self.content = {"json": data}

    def set_text(self, text: str, content_type: str | None = None) -> None:
        self.content = {"body": text}
        if content_type:
            self.headers["content-type"] = content_type

    def set_form(self, fields: Fields, *, multipart: bool) -> None:
        self.content = {"form": fields}
        if multipart:
            self.headers["content-type"] = "multipart/form-data"


def render_rows(rows: Iterable[Any], render: Callable[[Any], str]) -> list[tuple[str, str]]:
    """Apply `render` to the `key` and `value` attributes of each row. Rows with an empty key are omitted."""
    return [(render(row.key), render(row.value)) for row in rows if row.key]


def create_json_body_error(cause: ValueError, **options: Any) -> RunError:
    """Return the error for a body that is not JSON after substitution. `options` are passed to `RunError`."""
    return RunError(f"The request body is not JSON: {cause}.", "Correct the body on the canvas.", **options)
