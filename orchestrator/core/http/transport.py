"""Sends a request with aiohttp, and applies the address policy, proxies, redirects and the response size limit."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from orchestrator.core.http.address_policy import Address, is_address_allowed, parse_ip_literal
from orchestrator.core.http.blocked_address import BLOCKED_ADDRESS_CODE
from orchestrator.core.http.framing import detect_framing_errors
from orchestrator.core.http.messages import FilePart, HttpRequest, HttpResponse, Multipart, get_display_origin
from orchestrator.core.http.pool import get_shared_session
from orchestrator.core.http.proxy import select_proxy
from orchestrator.core.types.errors import LimitError, RunError

_MAX_REDIRECTS = 20
_REDIRECT_STATUSES = {301, 302, 303, 307, 308}
# Any other header may be a credential, because services use arbitrary names for them.
_CROSS_ORIGIN_HEADERS = {"accept", "accept-encoding", "accept-language", "content-type", "range", "user-agent"}
_NO_TIMEOUT = aiohttp.ClientTimeout()


async def send_request(
    request: HttpRequest, *, trusted: bool, allow: tuple[str, ...], response_mb: float
) -> HttpResponse:
    """Send `request`. Redirects are followed here, not by aiohttp, so that the address policy applies to each."""
    try:
        trusted_host = URL(request.url).raw_host if trusted else None
        for _ in range(_MAX_REDIRECTS + 1):
            url = URL(request.url)
            proxy = select_proxy(url)
            session = (
                await get_shared_session()
                if url.raw_host == trusted_host
                else await _get_guarded_session(url, proxy, allow)
            )
            async with session.request(
                request.method,
                url,
                headers=request.headers,
                data=_build_form_data(request.body) if isinstance(request.body, Multipart) else request.body,
                proxy=proxy,
                allow_redirects=False,
                timeout=_NO_TIMEOUT,
            ) as response:
                is_redirect = response.status in _REDIRECT_STATUSES and "location" in response.headers
                if not (is_redirect and request.follow_redirects):
                    return await _read_response(response, response_mb)
                request = _build_redirect_request(request, response.status, response.headers["location"])
    except (aiohttp.ClientError, ValueError) as error:
        # The cause is suppressed, because aiohttp's errors quote the URL and the headers.
        raise RunError(
            f"The request to {get_display_origin(request.url)} failed: {_describe_error(error)}.", code="http"
        ) from None
    raise RunError(f"{get_display_origin(request.url)} redirected more than {_MAX_REDIRECTS} times.", code="http")


class _GuardedResolver(aiohttp.ThreadedResolver):
    """Returns only allowed addresses. The connector uses no others, which prevents DNS rebinding."""

    def __init__(self, allow: tuple[str, ...]) -> None:
        super().__init__()
        self._allow = allow

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        results = await super().resolve(host, port, family)
        allowed = _filter_allowed_addresses(host, port, (ip_address(result["host"]) for result in results), self._allow)
        return [result for result in results if ip_address(result["host"]) in allowed]


def _filter_allowed_addresses(
    host: str, port: int, addresses: Iterable[Address], allow: tuple[str, ...]
) -> list[Address]:
    if allowed := [address for address in addresses if is_address_allowed(host, port, address, allow)]:
        return allowed
    entry = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    raise RunError(
        f"The request to {entry} was refused, because that is a private or local address.",
        f'To permit it, add "{entry}" to `allow_hosts` in the settings file.',
        code=BLOCKED_ADDRESS_CODE,
    )


async def _get_guarded_session(url: URL, proxy: URL | None, allow: tuple[str, ...]) -> aiohttp.ClientSession:
    host, port = url.raw_host or "", url.port or 0
    if address := parse_ip_literal(host):  # aiohttp does not call the resolver for an IP literal.
        _filter_allowed_addresses(host, port, [address], allow)
    elif proxy:
        # The proxy opens the connection, and may resolve names that the local resolver cannot.
        with suppress(OSError):
            await _GuardedResolver(allow).resolve(host, port)
    if proxy:
        return await get_shared_session()
    # Each allowlist has its own pool, so that a connection opened under a broader allowlist is never reused.
    return await get_shared_session(
        f"guarded {allow}", lambda: aiohttp.TCPConnector(limit=0, resolver=_GuardedResolver(allow))
    )


async def resolve_allowed_addresses(raw_url: str, allow: tuple[str, ...]) -> list[str]:
    """Return the IP addresses that another library may connect to for `raw_url`, or none if a proxy is used."""
    url = URL(raw_url)
    try:
        results = await _GuardedResolver(allow).resolve(url.raw_host or "", url.port or 0)
    except OSError:
        if not select_proxy(url):
            raise
    return [] if select_proxy(url) else [result["host"] for result in results]


def _build_form_data(form: Multipart) -> aiohttp.FormData:
    data = aiohttp.FormData(quote_fields=False, default_to_multipart=True)
    for name, value in form.fields:
        if isinstance(value, FilePart):
            data.add_field(name, value.content, filename=value.filename, content_type=value.content_type)
        else:
            data.add_field(name, value)
    return data


def _build_redirect_request(request: HttpRequest, status: int, location: str) -> HttpRequest:
    source = URL(request.url)
    target = source.join(URL(location))
    if target.scheme not in ("http", "https") or not target.raw_host:
        raise RunError(
            f"{get_display_origin(request.url)} redirected to a location that is not a valid HTTP URL.", code="http"
        )
    headers = dict(request.headers)
    if not _can_forward_credentials(source, target):
        headers = {name: value for name, value in headers.items() if name in _CROSS_ORIGIN_HEADERS}
    if (status == 303 and request.method != "HEAD") or (status in (301, 302) and request.method == "POST"):
        headers.pop("content-type", None)
        return HttpRequest("GET", str(target), headers, None)
    return replace(request, url=str(target), headers=headers)


def _can_forward_credentials(source: URL, target: URL) -> bool:
    before, after = (source.scheme, source.port), (target.scheme, target.port)
    return source.raw_host == target.raw_host and (before == after or (before, after) == (("http", 80), ("https", 443)))


async def _read_response(response: aiohttp.ClientResponse, response_mb: float) -> HttpResponse:
    body = bytearray()
    with detect_framing_errors(response):
        async for chunk in response.content.iter_any():  # aiohttp has already decompressed the chunks.
            body += chunk
            if len(body) > response_mb * 2**20:
                cause = f"The response from {get_display_origin(str(response.url))} is larger than {response_mb:g} MB."
                raise LimitError.from_limit("response_mb", cause)
    headers = {name.lower(): ", ".join(response.headers.getall(name)) for name in response.headers}
    return HttpResponse(response.status, headers, bytes(body), str(response.url))


def _describe_error(error: Exception) -> str:
    match error:
        case aiohttp.ClientProxyConnectionError() | aiohttp.ClientHttpProxyError():
            return "the proxy configured in the environment did not open the connection"
        case aiohttp.ClientConnectorDNSError():
            return "the host name was not found"
        case aiohttp.ClientSSLError():
            return "the server's TLS certificate or handshake was not accepted"
        case aiohttp.ClientConnectorError():
            return "no connection could be made"
        case ValueError():
            return "the URL, a header or a form field is malformed"
        case _:
            return "the response was truncated or malformed"
