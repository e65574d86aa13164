"""Access to a vendor's HTTP API for model, embedding and tool nodes."""

import asyncio
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from orchestrator.core.config.credentials import get_url_origin
from orchestrator.core.http.retry import compute_retry_delay
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Node

if TYPE_CHECKING:  # At run time this import would add the `email` package to every start-up.
    from orchestrator.core.http.messages import HttpResponse

MAX_RETRIES = 5
"""High enough that a run with many calls succeeds even when a provider fails one request in five."""


@dataclass(frozen=True)
class Service:
    """A vendor's HTTP API: its base URL, its authentication and the extra that its client requires."""

    url: str
    """The default base URL."""
    key: str | None = None
    """The default environment variable for the API key, or None if the API requires no key."""
    url_variable: str | None = None
    """The environment variable that overrides `url`."""
    extra: str | None = None
    """The package extra that the API requires. It counts as installed if `module` can be imported."""
    module: str = ""
    signature: tuple[Literal["headers", "params"], str, str] = ("headers", "Authorization", "Bearer {}")
    """The authentication scheme: the location, the name and the format string with which `call` sends the key."""

    def get_base_url(self) -> str:
        return os.environ.get(self.url_variable or "") or self.url

    def _is_third_party_url(self, base_url: str | None) -> bool:
        """Return whether the origin of `base_url` differs from those of both `url` and `url_variable`."""
        return bool(base_url) and get_url_origin(base_url or "") not in (
            get_url_origin(self.url),
            get_url_origin(self.get_base_url()),
        )

    def needs(self, node: Node, base_url: str | None = None) -> Iterable[Need]:
        """List the requirements for calling this API.

        Args:
            node: The node that calls the API.
            base_url: The base URL that the flow sets, if any. A third-party URL does not require the vendor's key.

        Yields:
            The requirements for `extra` and `key`, where they apply.
        """
        if self.extra:
            yield node.get_extra_requirement(self.extra, self.module)
        if self.key and not self._is_third_party_url(base_url):
            yield node.get_secret_requirement(self.key)

    def resolve_endpoint(self, node: Node, base_url: str | None = None) -> tuple[str, str]:
        """Return the base URL for `node`, and the API key that may be sent to that URL."""
        if base_url and self._is_third_party_url(base_url):
            # Client libraries require a key, and would otherwise read the vendor's key from the environment.
            key = node.env.credentials.get_secret(self.key or "", node.spec, base_url)
            return node.env.rewrite_host(base_url), key or "none"
        url = node.env.rewrite_host(base_url or self.get_base_url())
        return url, node.require_secret(self.key) if self.key else "none"

    async def call(
        self, node: Node, method: str, path: str, *, base_url: str | None = None, retries: int = 0, **request: Any
    ) -> HttpResponse:
        """Send an authenticated request to the API.

        Args:
            node: The node whose credentials and HTTP client are used.
            method: The HTTP method.
            path: The path to append to the base URL.
            base_url: The base URL that the flow sets, if any.
            retries: The maximum number of retries after a 429 or 5xx response. Use it only for idempotent requests.
            **request: Options for the HTTP client, such as `params`, `headers` and `json`.

        Returns:
            The successful response.

        Raises:
            FlowError: The API key is not set.
            RunError: The request failed, or the response has an error status.
        """

        async def send_request() -> HttpResponse:
            url, key = self.resolve_endpoint(node, base_url)
            location, name, template = self.signature
            authenticated = (
                request | {location: {**request.get(location, {}), name: template.format(key)}} if self.key else request
            )
            return await request_with_retries(
                node, method, url.rstrip("/") + path, retries, trusted=not base_url, **authenticated
            )

        response = await node.env.call_external(
            "http", send_request, method=method, url=(base_url or self.url) + path, **request
        )
        response.raise_for_status()
        return response


async def request_with_retries(
    node: Node, method: str, url: str, max_retries: int = MAX_RETRIES, **request: Any
) -> HttpResponse:
    """Send a request, and retry it up to `max_retries` times after a 429 or 5xx response."""
    for retry_count in range(max_retries + 1):
        response = await node.http.request(method, url, **request)
        delay = compute_retry_delay(response.status, response.headers, retry_count, body=response.body)
        if delay is None or retry_count == max_retries:
            break
        await asyncio.sleep(delay)
    return response
