"""A loopback server that echoes each request, for tests of the HTTP client and of sandboxed code."""

import asyncio
import gzip
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Site:
    port: int = 0
    requested_paths: list = field(default_factory=list)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def entry(self):
        return f"127.0.0.1:{self.port}"

    async def handle_request(self, request):
        self.requested_paths.append(request.path)
        query = request.query
        match request.path:
            case "/redirect":
                return web.Response(status=int(query.get("status", 302)), headers={"Location": query["to"]})
            case "/loop":
                return web.Response(status=302, headers={"Location": "/loop"})
            case "/missing":
                return web.Response(status=404, text=f"Cannot GET {request.path_qs}" + " filler" * 500)
            case "/bomb":
                return web.Response(body=gzip.compress(bytes(3 * 2**20)), headers={"Content-Encoding": "gzip"})
            case "/gbk":
                return web.Response(text="你好", charset="gbk")
            case "/bytes":
                return web.Response(body=bytes(range(256)))
            case "/slow":
                await asyncio.sleep(float(query.get("seconds", 30)))
        return web.json_response(await _describe_request(request), headers={"Set-Cookie": "who=ada"})


async def _describe_request(request):
    echo = {
        "method": request.method,
        "url": str(request.url),
        "query": list(request.query.items()),
        "headers": {name.lower(): value for name, value in request.headers.items()},
    }
    if request.content_type != "multipart/form-data":
        return echo | {"body": await request.text()}
    form = {}
    async for part in await request.multipart():
        content = await part.text()
        form[part.name] = [part.filename, part.headers["Content-Type"], content] if part.filename else content
    return echo | {"form": form}


@asynccontextmanager
async def serve_site():
    site = Site()
    runner = web.ServerRunner(web.Server(site.handle_request, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    site.port = runner.addresses[0][1]
    try:
        yield site
    finally:
        await runner.cleanup()
