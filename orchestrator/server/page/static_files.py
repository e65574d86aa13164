"""The page's static files. They contain no flow data, so they require no API key."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_FILES = {path.name: path for path in _STATIC_DIRECTORY.iterdir()}
# Media types are explicit, because the Windows registry may map scripts to text/plain.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types prose",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

router = APIRouter()


@router.get("/")
async def get_index_page() -> FileResponse:
    return await get_static_file("index.html")


@router.get("/page/static/{name}")
async def get_static_file(name: str) -> FileResponse:
    if (path := _FILES.get(name)) is None:
        raise HTTPException(404)
    return FileResponse(path, media_type=_MEDIA_TYPES.get(path.suffix), headers=_HEADERS)
