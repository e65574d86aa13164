"""JSON without the native libraries' limits on integer size, lone surrogates and nesting depth.

A native library handles typical values. Values that it rejects use a slower fallback.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any

import orjson
import pydantic_core


def encode_json(value: Any) -> bytes:
    """Encode `value` as standard JSON, for another program. NaN and infinities become `null`, as in JavaScript."""
    try:
        return orjson.dumps(value, default=_convert_object, option=orjson.OPT_NON_STR_KEYS)
    except TypeError:
        return _encode_iteratively(value, allow_nan=False)


def encode_lossless_json(value: Any) -> bytes:
    """Encode `value` so that `decode_json` returns equal data, including `NaN`, `Infinity` and `-Infinity`."""
    try:
        return pydantic_core.to_json(value, fallback=str)
    except ValueError:
        return _encode_iteratively(value, allow_nan=True)


def decode_json(data: bytes) -> Any:
    """Decode the output of either encoder. Raises `ValueError` if `data` is not JSON."""
    try:
        return pydantic_core.from_json(data, cache_strings="keys")
    except ValueError:
        pass
    try:
        return json.loads(data, parse_int=_parse_integer)
    except RecursionError:
        raise ValueError("The JSON is nested too deeply to be decoded.") from None


def decode_strict_json(data: bytes) -> Any:
    """Decode a caller's JSON in linear time, with exact integers of up to 4,300 digits.

    Raises `ValueError` for a longer integer, `NaN`, a lone surrogate, or more than 200 levels of nesting.
    """
    try:
        return pydantic_core.from_json(data, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise ValueError(str(error).replace("recursion limit exceeded", "values are nested too deeply")) from None


def _parse_integer(digits: str) -> int:
    """Parse `digits` in halves, because `int` takes quadratic time and therefore refuses a long literal."""
    if (half := len(digits) // 2) < 300:
        return int(digits)
    high, low = _parse_integer(digits[:-half]) * 10**half, _parse_integer(digits[-half:])
    return int(high - low if digits.startswith("-") else high + low)


def _convert_object(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return list(value) if isinstance(value, set | frozenset | tuple) else str(value)


def _encode_scalar(value: Any, *, allow_nan: bool) -> bytes:
    if isinstance(value, int) and not isinstance(value, bool):
        return str(Decimal(value)).encode()  # `str(value)` refuses more than 4,300 digits.
    if isinstance(value, float) and (allow_nan or math.isfinite(value)):
        return json.dumps(value).encode()
    if isinstance(value, str):
        # Only surrogates fail to encode, and their backslash form is also their JSON escape.
        return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
    return encode_json(None if isinstance(value, float) else value)


def _iterate_members(container: Any) -> Iterator[tuple[bytes, Any]]:
    """Yield each member of `container`, after the separator and key that precede it."""
    for index, member in enumerate(container):
        separator = b"," if index else b""
        if isinstance(container, dict):
            key = _encode_scalar(member, allow_nan=True)
            yield separator + (key if key.startswith(b'"') else encode_json(key.decode())) + b":", container[member]
        else:
            yield separator, member


def _encode_iteratively(root: Any, *, allow_nan: bool) -> bytes:
    output = bytearray()
    # The open containers by id, the innermost last, each with its remaining members and its closing bracket.
    stack = {0: (_iterate_members([root]), b"")}
    while stack:
        members, closing_bracket = stack[next(reversed(stack))]
        for prefix, value in members:
            output += prefix
            if id(value) in stack:
                raise ValueError(f"A {type(value).__name__} that contains itself cannot be encoded as JSON.")
            container = _convert_object(value) if is_dataclass(value) else value
            if isinstance(container, dict | list | tuple | set | frozenset):
                brackets = b"{}" if isinstance(container, dict) else b"[]"
                output += brackets[:1]
                stack[id(value)] = _iterate_members(container), brackets[1:]
                break
            output += _encode_scalar(value, allow_nan=allow_nan)
        else:
            output += closing_bracket
            stack.popitem()
    return bytes(output)
