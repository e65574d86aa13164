"""JSON encoding of responses."""

from datetime import UTC, datetime
from typing import Any

from fastapi import Response

from orchestrator.core.types.json_codec import encode_json


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return encode_json(content)


def format_timestamp(seconds: float) -> str:
    """Format the Unix time `seconds` like JavaScript's `Date.toJSON`."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
