"""Reports invalid chunk framing to the reader of a response body."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp

_POLL_SECONDS = 0.25


@contextmanager
def detect_framing_errors(response: aiohttp.ClientResponse) -> Iterator[None]:
    """Make reads of `response.content` raise `ClientPayloadError` once the HTTP parser has failed.

    aiohttp's C parser sets that error on the connection's protocol but not on the body, and cancels the read timeout,
    so a reader would wait forever. The protocol has no callback for it, so it is polled.
    """
    protocol = response.connection and response.connection.protocol
    if protocol is None:  # The complete body has already been received.
        yield
        return
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def check_protocol() -> None:
        nonlocal timer
        if isinstance(error := protocol.exception(), aiohttp.http.HttpProcessingError):
            response.content.set_exception(aiohttp.ClientPayloadError("The response's framing is invalid."), error)
        else:
            timer = loop.call_later(_POLL_SECONDS, check_protocol)

    timer = loop.call_later(_POLL_SECONDS, check_protocol)
    try:
        yield
    finally:
        timer.cancel()
