"""Format, parse and index JSON values with JavaScript's semantics."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

_PATH_PART = re.compile(r"""\[\s*["']([^"']*)["']\s*\]|([^.\[\]]+)""")
_INDEX = re.compile(r"-?\d{1,18}")
_PYTHON_NUMBER_FORMAT = re.compile(r"\d(?:\.0\b|e[-+]\d)|NaN|Infinity")
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity|-?\d++[.e][\de+-]++)|\d++')
_MAX_JSON5_LENGTH = 100_000
"""Longer text must be strict JSON, because JSON5 strings are normalized in Python."""
_MAX_JSON5_DEPTH = 200
_JSON5_COMMENT_OR_STRING = re.compile(
    r"""//[^\r\n]*+|/\*.*?(?:\*/|\Z)|("(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)""", re.DOTALL
)
_JSON5_ESCAPE_OR_NEWLINE = re.compile(
    r"(?P<surrogates>(?:\\u[dD][89a-fA-F][0-9a-fA-F]{2})++)|\\\r\n|\\.|(?P<newline>[\r\n])", re.DOTALL
)


def to_json_text(value: Any, indent: int | None = None) -> str:
    """Serialize `value` as `JSON.stringify` does: compactly, unless `indent` is set."""
    separators = (",", ": " if indent else ":")
    text = json.dumps(value, ensure_ascii=False, indent=indent, separators=separators, default=str)
    return _STRING_OR_NUMBER.sub(_format_number_token, text) if _PYTHON_NUMBER_FORMAT.search(text) else text


def _format_number_token(token: re.Match[str]) -> str:
    if not token[1]:
        return token[0]
    return _format_number(number) if math.isfinite(number := float(token[1])) else "null"


def _format_number(number: float) -> str:
    if not number or 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number + 0.0)), "f").removesuffix(".0")
    return json.dumps(number).replace("e-0", "e-")


def to_text(value: Any) -> str:
    """Return a string unchanged, "" for None, `1` for 1.0, and any other `value` as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return _format_number(float(value))
    return "" if value is None else to_json_text(value)


def try_parse_json_container(text: Any) -> Any:
    """Return the JSON object or array in `text`, or `text` unchanged if it contains neither."""
    if isinstance(text, str) and text.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(text)
        except ValueError, RecursionError:
            pass
    return text


def try_parse_json(value: Any) -> Any:
    """Return `value` parsed if it is a JSON string, and otherwise unchanged."""
    try:
        return json.loads(value, parse_constant=str) if isinstance(value, str) else value
    except ValueError, RecursionError:
        return value


def parse_lenient_json(text: str) -> Any:
    """Parse `text`, allowing trailing commas and single quotes. Raise `ValueError` if it is invalid."""
    try:
        try:
            return json.loads(text, strict=False)
        except ValueError:
            if len(text) > _MAX_JSON5_LENGTH:
                raise
        return _parse_json5(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _parse_json5(text: str) -> Any:
    import pyjson5

    try:
        return pyjson5.decode(_JSON5_COMMENT_OR_STRING.sub(_normalize_string, text), maxdepth=_MAX_JSON5_DEPTH)
    except pyjson5.Json5NestingTooDeep:
        raise RecursionError from None
    except pyjson5.Json5DecoderException as error:
        raise ValueError(error.message) from None


def _normalize_string(token: re.Match[str]) -> str:
    """Escape raw newlines and decode surrogate escapes: `pyjson5` rejects raw newlines and unpaired surrogates."""
    return _JSON5_ESCAPE_OR_NEWLINE.sub(_normalize_escape, token[0]) if token[1] else token[0]


def _normalize_escape(token: re.Match[str]) -> str:
    if token["surrogates"]:
        return str(json.loads(f'"{token[0]}"'))
    return json.dumps(token[0])[1:-1] if token["newline"] else token[0]


def get_by_path(value: Any, path: str) -> Any:
    """Return the item at `path`, such as `a.b[0]` or `items.length`, in data or JSON text, or None if it is absent."""
    for quoted, bare in _PATH_PART.findall(path):
        key = quoted or bare
        if key != "length":
            value = try_parse_json_container(value)
        if isinstance(value, Mapping):
            value = value.get(key)
        elif isinstance(value, Sequence) and key == "length":
            value = len(value)
        elif isinstance(value, Sequence) and _INDEX.fullmatch(key) and -len(value) <= int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value
