"""Requests to an OpenAI-compatible server, over the pooled aiohttp session or through the SDK's client."""

import asyncio
import io
import os
import ssl
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import aiohttp
import httpx2
import openai
from aiohttp.payload import TOO_LARGE_BYTES_BODY
from langchain_openai import ChatOpenAI, OpenAIEmbeddings, StreamChunkTimeoutError
from pydantic import SecretStr
from yarl import URL

from orchestrator.core.http.framing import detect_framing_errors
from orchestrator.core.http.pool import get_shared_session
from orchestrator.core.http.proxy import select_proxy
from orchestrator.core.http.retry import compute_backoff, compute_retry_delay
from orchestrator.core.llm.call_recorder import current_recorder
from orchestrator.core.llm.openai_transport import errors
from orchestrator.core.llm.openai_transport.messages import JsonObject, decode_json_object
from orchestrator.core.llm.openai_transport.response_limit import check_response_size
from orchestrator.core.llm.openai_transport.response_stream import ChunkParser, CompletionStreamReader
from orchestrator.core.types.json_codec import encode_json

_DEFAULT_TIMEOUT_SECONDS = 600.0
_TRANSIENT_STATUSES = frozenset({408, 409, 429})


@dataclass(frozen=True, slots=True, repr=False)
class OpenAIEndpoint:
    """One API route, with the settings that the OpenAI SDK would read from the model and the environment."""

    url: URL
    headers: dict[str, str]
    proxy: URL | None
    connect_timeout: float | None
    read_timeout: float | None
    max_retries: int

    @classmethod
    def from_model(cls, model: ChatOpenAI | OpenAIEmbeddings, route: str) -> OpenAIEndpoint | None:
        """Return the endpoint for `route`, or None if `model` has a setting that only the SDK supports."""
        key, query = model.openai_api_key, model.default_query or {}
        if not isinstance(key, SecretStr) or not key.get_secret_value() or "OPENAI_CUSTOM_HEADERS" in os.environ:
            return None
        if not model.openai_api_base or model.async_client or model.http_async_client:
            return None
        url = URL(model.openai_api_base)
        proxy = select_proxy(url, model.openai_proxy)
        if url.scheme not in ("http", "https") or url.user or (proxy and proxy.scheme != "http"):
            return None
        if not all(type(value) in (str, int) for value in query.values()):
            return None
        headers = {
            "accept": "application/json",
            "content-type": "application/json",
            "user-agent": f"AsyncOpenAI/Python {openai.__version__}",
            "authorization": f"Bearer {key.get_secret_value()}",
            "openai-organization": model.openai_organization
            or os.environ.get("OPENAI_ORG_ID")
            or os.environ.get("OPENAI_ORGANIZATION"),
            "openai-project": os.environ.get("OPENAI_PROJECT_ID"),
            **{name.lower(): value for name, value in (model.default_headers or {}).items()},
        }
        request_timeout: Any = _DEFAULT_TIMEOUT_SECONDS if model.request_timeout is None else model.request_timeout
        timeout = httpx2.Timeout(request_timeout)
        return cls(
            url=(url / route).with_query({**url.query, **{name: str(value) for name, value in query.items()}}),
            headers={name: value for name, value in headers.items() if value is not None},
            proxy=proxy,
            connect_timeout=timeout.connect,
            read_timeout=timeout.read,
            max_retries=openai.DEFAULT_MAX_RETRIES if model.max_retries is None else model.max_retries,
        )

    async def post_json(self, payload: JsonObject) -> JsonObject:
        """Send `payload` without streaming and return the decoded response."""
        _, content = await self._send_with_retries(payload, read_body=True)
        return decode_json_object(content)

    async def stream_chunks(
        self, payload: JsonObject, chunk_timeout: float | None, on_chunk: Callable[[JsonObject], None]
    ) -> bool:
        """Pass each chunk of the streamed response to `on_chunk`. Return whether the server marked its end.

        Each chunk must arrive within `chunk_timeout` seconds, or by default within the read timeout.
        """
        parser = ChunkParser(self.url, on_chunk)

        def create_timeout_error() -> Exception:
            if not chunk_timeout:
                return errors.create_connection_error(self.url, TimeoutError())
            return StreamChunkTimeoutError(
                chunk_timeout, model_name=payload["model"], chunks_received=parser.chunk_count
            )

        try:
            async with asyncio.timeout(chunk_timeout or None):
                response, _ = await self._send_with_retries(payload, read_body=False)
        except TimeoutError as error:
            raise create_timeout_error() from error
        timeout = chunk_timeout or self.read_timeout
        await CompletionStreamReader(response, parser, timeout, create_timeout_error).read_stream()
        return parser.finish_body()

    async def _send_with_retries(self, payload: JsonObject, *, read_body: bool) -> tuple[aiohttp.ClientResponse, bytes]:
        """Send `payload` until the server accepts it. With `read_body`, a failed read is also retried."""
        body = encode_json(payload)
        # aiohttp would restart a timer for every read of a stream, so a stream has only a deadline for its headers.
        timeout = aiohttp.ClientTimeout(
            connect=self.connect_timeout, sock_read=self.read_timeout if read_body else None
        )
        session = await get_shared_session()
        is_https = self.url.scheme == "https"
        ssl_context = (
            _load_ssl_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")) if is_https else True
        )
        retry_count, recorder = 0, current_recorder.get()
        while True:
            failure: openai.APIError
            if recorder:
                recorder.begin_request(payload)
            try:
                async with nullcontext() if read_body else asyncio.timeout(self.read_timeout):
                    response = await session.post(
                        self.url,
                        data=body if len(body) <= TOO_LARGE_BYTES_BODY else io.BytesIO(body),
                        headers=self.headers,
                        proxy=self.proxy,
                        timeout=timeout,
                        ssl=ssl_context,
                    )
                    if response.status < 300:
                        return response, await _read_body(response) if read_body else b""
                    failure = errors.create_status_error(self.url, response, await _read_body(response))
                delay = compute_retry_delay(response.status, response.headers, retry_count, _TRANSIENT_STATUSES)
            except errors.CONNECTION_ERRORS as error:
                failure, delay = errors.create_connection_error(self.url, error), compute_backoff(retry_count)
            if recorder:
                recorder.record_error(failure)
            if delay is None or retry_count >= self.max_retries:
                raise failure
            retry_count += 1
            await asyncio.sleep(delay)


class SdkEndpoint:
    """The Chat Completions route of the SDK's `client`, for settings that aiohttp lacks, such as a SOCKS proxy."""

    def __init__(self, client: openai.AsyncOpenAI) -> None:
        self._create = partial(client.chat.completions.with_streaming_response.create, messages=[], model="")
        self.url = URL(str(client.base_url)) / "chat/completions"

    async def post_json(self, payload: JsonObject) -> JsonObject:
        content = bytearray()
        async with self._create(extra_body=payload) as response:
            async for data in response.iter_bytes():
                content += data
                check_response_size(len(content))
        return decode_json_object(bytes(content))

    async def stream_chunks(
        self, payload: JsonObject, chunk_timeout: float | None, on_chunk: Callable[[JsonObject], None]
    ) -> bool:
        parser = ChunkParser(self.url, on_chunk)
        async with self._create(extra_body=payload, timeout=chunk_timeout or openai.NOT_GIVEN) as response:
            async for data in response.iter_bytes():
                parser.parse_bytes(data)
                if parser.received_done:
                    break
        return parser.finish_body()


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    chunks = []
    async with response:
        with detect_framing_errors(response):
            while chunk := await response.content.readany():
                check_response_size(response.content.total_bytes)
                chunks.append(chunk)
    return b"".join(chunks)


@cache
def _load_ssl_context(*cache_key: str | None) -> ssl.SSLContext:
    """Load the SDK's trust store once for each `cache_key`: the values of the variables that select it."""
    return httpx2.create_ssl_context()
