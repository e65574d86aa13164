"""The Python functions that the JavaScript library calls. Bytes are exchanged as base64."""

import os
from base64 import b64decode, b64encode
from collections.abc import Callable
from importlib import import_module
from typing import Any

_MAX_RANDOM_BYTES = 2**20
_URL_PARTS = (
    "href",
    "origin",
    "protocol",
    "username",
    "password",
    "host",
    "hostname",
    "port",
    "pathname",
    "search",
    "hash",
)


def _encode_text(text: str, encoding: str) -> str:
    return b64encode(text.encode(encoding, "replace")).decode()


def _decode_text(data: str, encoding: str, errors: str = "replace") -> str:
    return b64decode(data).decode(encoding, errors)


def _compute_digest(algorithm: str, data: str, key: str | None) -> str:
    # These are imported on first use, because loading OpenSSL would slow the worker's start.
    import hashlib
    import hmac

    message = b64decode(data)
    digest = (
        hashlib.new(algorithm, message).digest() if key is None else hmac.digest(b64decode(key), message, algorithm)
    )
    return b64encode(digest).decode()


def _generate_random_bytes(size: int) -> str:
    if not 0 <= size <= _MAX_RANDOM_BYTES:
        raise ValueError(f"The size must be from 0 to {_MAX_RANDOM_BYTES}")
    return b64encode(os.urandom(size)).decode()


def _parse_url(text: str, base: str | None, changes: dict[str, str]) -> dict[str, str]:
    from ada_url import URL

    try:
        url = URL(text, base)
        for part in changes.keys() & _URL_PARTS:
            setattr(url, part, changes[part])
    except ValueError:
        raise ValueError("Invalid URL") from None
    return {part: getattr(url, part) for part in _URL_PARTS}


def _wrap_locale_function(name: str) -> Callable[..., Any]:
    """Return a wrapper of the function `name` in `locales`. It defers importing Babel, which few scripts need."""
    return lambda *arguments: getattr(import_module(".locales", __package__), name)(*arguments)


HOST_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "encode": _encode_text,
    "decode": _decode_text,
    "digest": _compute_digest,
    "random": _generate_random_bytes,
    "parseUrl": _parse_url,
    "formatDate": _wrap_locale_function("format_date_parts"),
    "formatNumber": _wrap_locale_function("format_number"),
    "getLocalTimezone": _wrap_locale_function("get_local_timezone"),
}
