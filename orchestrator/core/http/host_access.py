"""Derives the private hosts that a node may reach from the URLs that the flow's author or the operator wrote."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from orchestrator.core.http.address_policy import AUTHORED_PREFIX
from orchestrator.core.http.client import HttpClient, HttpResponse, StubHttpClient
from orchestrator.core.http.messages import HttpRequest
from orchestrator.core.http.response_redaction import EchoFilter
from orchestrator.core.runtime.context import current_context
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.journal import Journal
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container
from orchestrator.core.types.node_spec import NodeSpec

_ORIGIN = re.compile(r"https?://(?:[^\s/@\"'`]*@)?(?:\[[0-9a-f:]+\]|[\w.-]+)(?::\d{1,5})?", re.IGNORECASE)
_URL_INPUT_NAME = re.compile(r"(?i)(?:basepath|(?:base|server|api|chroma|proj|enterprise)url|endpoint)$")
_HOST_INPUT_NAME = re.compile(r"(?i)host|milvus_?server_?url|weaviate_?(?:grpc_?)?host")
"""Matches the inputs that accept a host without a scheme."""


def create_http_client(env: Environment, authored_inputs: Any) -> HttpClient:
    """Return a client that may reach public hosts, `allow_hosts` and the origins in `authored_inputs`."""
    return env.policy.call_service(
        lambda: _FlowHttpClient(env, _build_allowlist(env, authored_inputs)),
        stub=lambda: StubHttpClient(
            env.settings.limits,
            on_request=lambda description: current_context.get().run.add_notice(
                f"Stand-in for the request {description}"
            ),
        ),
    )


async def validate_override_urls(env: Environment, overrides: Mapping[str, Any], nodes: Iterable[NodeSpec]) -> None:
    """Apply the address policy to the URLs in `overrides`, because models and stores trust their node's URL."""
    if (urls := env.policy.list_external(lambda: _find_urls(dict(overrides)))) and not env.replaying:
        from orchestrator.core.http.transport import resolve_allowed_addresses

        allow = _build_allowlist(env, [os.environ.get("OPENAI_BASE_URL"), *(dict(node.inputs) for node in nodes)])
        for url in urls:
            try:
                await resolve_allowed_addresses(env.rewrite_host(url), allow)
            except OSError, ValueError:
                raise FlowError(
                    "The host of a URL in `overrides` cannot be resolved.", "Check the host name."
                ) from None


def _find_urls(value: Any, input_name: str = "") -> Iterator[str]:
    """Yield the URLs in `value`. `input_name` is the nearest enclosing input that accepts a URL."""
    value = try_parse_json_container(value)
    if isinstance(value, dict):
        for key, item in value.items():
            is_address = _HOST_INPUT_NAME.fullmatch(str(key)) or _URL_INPUT_NAME.search(str(key))
            yield from _find_urls(item, key if is_address else input_name)
    elif isinstance(value, list):
        for item in value:
            yield from _find_urls(item, input_name)
    elif _HOST_INPUT_NAME.fullmatch(input_name) and "://" not in str(value):
        yield f"http://{value}"
    elif input_name and "://" in str(value):  # A base path may also be a directory.
        yield str(value).strip()


def _build_allowlist(env: Environment, authored_inputs: Any) -> tuple[str, ...]:
    origins = _ORIGIN.findall(to_text([authored_inputs, env.resolve_variables()]))
    hosts = {AUTHORED_PREFIX + _format_host_and_port(env.rewrite_host(origin)) for origin in origins}
    return (*env.settings.allow_hosts, *sorted(hosts))


class _FlowHttpClient(HttpClient):
    """A client whose requests can be recorded and replayed, and whose responses have echoed secrets redacted."""

    def __init__(self, env: Environment, allow: Sequence[str]) -> None:
        super().__init__(env.settings.limits, allow, rehost=env.rewrite_host)
        self._env = env

    async def request(self, method: str, url: str, **options: Any) -> HttpResponse:
        send = partial(super().request, method, url, **options)
        return await self._env.call_external("http", send, method=method, url=url, **options)

    async def _send_request(self, request: HttpRequest, trusted: bool) -> HttpResponse:
        ctx = current_context.get(None)
        echo_filter = (
            EchoFilter(ctx.run.passwords, ctx.run.journal) if ctx else EchoFilter(self._env.credentials, Journal())
        )
        request = echo_filter.restore_request(request)
        response = await super()._send_request(request, trusted)
        # Only built-in code reads a trusted response, and it may need a token that equals a known secret.
        return response if trusted and response.ok else await echo_filter.redact_response(request, response)


def _format_host_and_port(origin: str) -> str:
    parts = urlsplit(origin)
    authority = parts.netloc.rpartition("@")[2]
    return authority if re.search(r":\d+$", authority) else f"{authority}:{443 if parts.scheme == 'https' else 80}"
