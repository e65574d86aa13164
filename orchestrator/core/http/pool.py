"""HTTP sessions that last as long as their event loop, so that consecutive runs reuse connections."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import aiohttp

type _Key = tuple[asyncio.AbstractEventLoop, str]
_sessions: dict[_Key, tuple[aiohttp.ClientSession, AsyncGenerator[None]]] = {}


async def get_shared_session(
    name: str = "default", connector: Callable[[], aiohttp.BaseConnector] | None = None
) -> aiohttp.ClientSession:
    """Return the running loop's session called `name`. The loop closes it, so callers must not.

    The session stores no cookies and sets no timeout. `connector` is called only when the session is created. It should
    pass `limit=0`, as the default does, because aiohttp otherwise queues every request beyond 100.
    """
    key = (asyncio.get_running_loop(), name)
    if entry := _sessions.get(key):
        return entry[0]

    import aiohttp

    session = aiohttp.ClientSession(
        connector=connector() if connector else aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
    )
    finalizer = _close_on_shutdown(key, session)
    _sessions[key] = session, finalizer
    await anext(finalizer)
    await _release_stale_sessions()
    return session


async def _close_on_shutdown(key: _Key, session: aiohttp.ClientSession) -> AsyncGenerator[None]:
    """Close `session` when the loop finalises its async generators, because a loop has no shutdown hook."""
    try:
        yield
    finally:
        _sessions.pop(key, None)
        await session.close()


async def _release_stale_sessions() -> None:
    """Release the sessions of loops that were closed without finalising their async generators."""
    for key in _sessions.copy():
        if key[0].is_closed() and (entry := _sessions.pop(key, None)):
            await entry[1].aclose()
