"""Delivers body data from the socket's callback, because waking a task for each token costs more than decoding it."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import cast

import aiohttp


async def read_body(response: aiohttp.ClientResponse, on_data: Callable[[bytes], None]) -> None:
    """Pass the body of `response` to `on_data`, which must not raise, until the body ends."""
    content, transport = response.content, response.connection and response.connection.transport
    _drain_content(content, on_data)
    if transport is not None and not content.is_eof() and not transport.is_closing():
        protocol = _DrainingProtocol(transport, content, on_data)
        transport.set_protocol(protocol)
        try:
            await content.wait_eof()
        finally:
            protocol.restore_protocol()
    while data := await content.readany():
        on_data(data)


def _drain_content(content: aiohttp.StreamReader, on_data: Callable[[bytes], None]) -> None:
    while not content.exception() and (data := content.read_nowait()):
        on_data(data)


class _DrainingProtocol(asyncio.Protocol):
    """Wraps aiohttp's protocol, and passes the body data that it has parsed to `on_data` after each socket read."""

    def __init__(
        self, transport: asyncio.Transport, content: aiohttp.StreamReader, on_data: Callable[[bytes], None]
    ) -> None:
        self._transport, self._content, self._on_data = transport, content, on_data
        self._protocol = cast(asyncio.Protocol, transport.get_protocol())
        self._is_installed = True
        # The socket's callbacks run in the context of the run that opened the connection.
        self._run_in_context = copy_context().run

    def data_received(self, data: bytes) -> None:
        self._protocol.data_received(data)
        self._run_in_context(_drain_content, self._content, self._on_data)
        if self._content.is_eof():  # The connection is back in the pool, where another request can take it.
            self.restore_protocol()

    def restore_protocol(self) -> None:
        if self._is_installed and not self._transport.is_closing():
            self._transport.set_protocol(self._protocol)
        self._is_installed = False

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_installed = False
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
