"""Requests to the JSON APIs of vector databases and other servers that a flow specifies."""

import os
from typing import Any

from orchestrator.core.config.credentials import get_url_origin
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.base.service import request_with_retries


async def request_json(node: Node, method: str, url: str, *, missing_ok: bool = False, **request: Any) -> Any:
    """Send a request with retries and return its JSON body. If `missing_ok` is true, return None for status 404."""
    response = await request_with_retries(node, method, url, **request)
    if missing_ok and response.status == 404:
        return None
    response.raise_for_status()
    return response.json()


def get_optional_key(node: Node, default_name: str, url: str, *trusted_urls: str) -> str | None:
    """Return the API key for `url`, or None, because the server may not require one.

    A key that the settings bind to `url` takes precedence. The variable `default_name` is used only if `url` has the
    origin of one of `trusted_urls`, each of which is a vendor's URL or the name of an environment variable that
    contains a URL.
    """
    trusted_origins = {get_url_origin(os.environ.get(trusted_url, trusted_url)) for trusted_url in trusted_urls}
    credentials = node.env.credentials
    bound_key = credentials.get_secret(default_name, node.spec, url)
    return bound_key or (
        credentials.get_secret(default_name, node.spec) if get_url_origin(url) in trusted_origins else None
    )
