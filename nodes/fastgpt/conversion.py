"""FastGPT's value conversions, most of which follow JavaScript."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from orchestrator.core.types.javascript_values import get_by_path, parse_lenient_json, to_text
from orchestrator.core.types.messages import Message, Role

UNDEFINED: Any = object()
"""JavaScript's `undefined`, as distinct from null. It is never stored: an undefined output or variable is absent."""

_ROLES: dict[str, Role] = {"System": "system", "Human": "user", "AI": "assistant"}
_FASTGPT_ROLES = {role: name for name, role in _ROLES.items()}
_DECIMAL_LITERAL = re.compile(r"[+-]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d+)?|Infinity)", re.ASCII)
_RADIX_LITERAL = re.compile(r"0(?:[xX][0-9a-fA-F]{1,64}|[oO][0-7]{1,64}|[bB][01]{1,64})")


def to_template_text(value: Any) -> str:
    """Return the text that a template inserts for `value`."""
    return "" if value is UNDEFINED else "null" if value is None else to_text(value)


def to_js_string(value: Any) -> str:
    """Return the result of JavaScript's `String(value)`."""
    if isinstance(value, list):
        return ",".join("" if item is None else to_js_string(item) for item in value)
    return (
        "undefined" if value is UNDEFINED else "[object Object]" if isinstance(value, dict) else to_template_text(value)
    )


def to_js_number(value: Any) -> float:
    """Return the result of JavaScript's `Number(value)`."""
    if value is None or isinstance(value, int | float):
        return +(value or 0)
    text = to_js_string(value).strip() or "0"
    if _RADIX_LITERAL.fullmatch(text):
        return int(text, 0)
    return normalize_number(float(text)) if _DECIMAL_LITERAL.fullmatch(text) else math.nan


def normalize_number(number: float) -> float:
    """Return `number` as an int if it is a safe integer, so that it is formatted as in JavaScript."""
    return int(number) if abs(number) < 2**53 and number == int(number) else number


def _parse_json_container(value: Any, default: Any) -> Any:
    if isinstance(value, str) and (text := value.strip())[:1] + text[-1:] in ("{}", "[]"):
        with suppress(ValueError):
            return parse_lenient_json(text)
    return default


def _to_boolean(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() == "true"
    return isinstance(value, list | dict) or (bool(value) and value == value)  # NaN is false.


def _to_array(value: Any) -> Any:
    parsed = _parse_json_container(value, value)
    return parsed if isinstance(parsed, list) else [parsed]


def _to_records(value: Any) -> Any:
    return value if isinstance(value, list | dict) else _parse_json_container(value, [])


_COERCIONS: dict[str, Callable[[Any], Any]] = {
    "string": to_text,
    "number": lambda value: None if value == "" else to_js_number(value),
    "boolean": _to_boolean,
    "object": lambda value: value if isinstance(value, dict | list) else _parse_json_container(value, {}),
    "chatHistory": lambda value: value if isinstance(value, int | float) else _to_records(value),
    **dict.fromkeys(("arrayString", "arrayNumber", "arrayBoolean", "arrayObject", "arrayAny"), _to_array),
    **dict.fromkeys(("datasetQuote", "selectDataset", "selectApp"), _to_records),
}


def coerce_value(value: Any, value_type: str) -> Any:
    convert = _COERCIONS.get(value_type)
    return value if value is None or value is UNDEFINED or convert is None else convert(value)


def filter_items_by_type(value: Any, item_type: type) -> list[Any]:
    """Return the items of `value` that are instances of `item_type`. A non-list `value` counts as one item."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, item_type)]


def to_chat_items(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Convert `messages` to the chat items that flow variables and code nodes use."""
    return [{"obj": _FASTGPT_ROLES[message.role], "value": _build_content_parts(message)} for message in messages]


def _build_content_parts(message: Message) -> list[dict[str, Any]]:
    files = ({"type": "file", "file": {"url": url}} for url in message.files or ())
    return [{"type": "text", "text": {"content": message.content}}, *files]


def from_chat_item(item: dict[str, Any]) -> Message:
    parts = item.get("value")
    text = (
        parts
        if isinstance(parts, str)
        else "".join(to_text(get_by_path(part, "text.content")) for part in filter_items_by_type(parts, dict))
    )
    urls = filter_items_by_type([get_by_path(part, "file.url") for part in filter_items_by_type(parts, dict)], str)
    return Message(_ROLES.get(str(item.get("obj")), "user"), text, files=dict.fromkeys(urls) or None)
