"""Substitute placeholders in URLs, JSON and source code, escaping each value so that it cannot become syntax."""

import json
import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from orchestrator.core.templating.placeholders import UNKNOWN, Lookup, fill_placeholders, has_placeholder
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.javascript_values import parse_lenient_json, to_json_text, to_text, try_parse_json

type Formatter = Callable[[Any], str]

# An unclosed literal matches to its end, which keeps the matching time linear.
_STRINGS = r""" '(?:\\.|[^'\\\n])*+'? | "(?:\\.|[^"\\\n])*+"? """
_COMMENTS = r" //[^\n]* | /\*.*?(?:\*/|\Z) "
_REGEX = r" (?<=[=(,:!&|?])\s*+/(?![/*])(?:\\.|\[(?:\\.|[^\]\\\n])*+\]?|[^/\\\n])*+/? "
_LITERALS = {
    language: re.compile(f"({pattern})", re.VERBOSE | re.DOTALL)
    for language, pattern in {
        "json": rf""" "(?:\\.|[^"\\])*+"? | '(?:\\.|[^'\\])*+'? | {_COMMENTS} """,
        "js": rf"{_STRINGS} | `(?:\\.|[^`\\])*+`? | {_COMMENTS} | {_REGEX}",
        "py": rf""" '{{3}}.*?(?:'{{3}}|\Z) | "{{3}}.*?(?:"{{3}}|\Z) | {_STRINGS} | \#[^\n]* """,
    }.items()
}
_PARSE_EXPRESSIONS = {"js": 'JSON.parse("{}")', "py": '__import__("json").loads("{}")'}
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(128), 0x2028, 0x2029) if not chr(code).isalnum()}
_UNQUOTED = re.compile(r"(?<![\w.+-])(?:[\w.+-]*+\{\{[^{}]*+\}\})++[\w.+-]*+")
"""Matches a placeholder with its adjacent characters, as in `{{seconds}}000`."""
_UNQUOTED_MARKER = "\0"
_URL_COMPONENTS = re.compile(r"(\s*(?:\{\{[^{}]*\}\})*)([^?]*)(.*)", re.DOTALL)
_ENCODED_TWICE = re.compile(r"%25(?=[0-9A-Fa-f]{2})")


def fill_trusted(template: str, lookup: Lookup, trusted_texts: Collection[str]) -> str:
    """Return the template in which each placeholder whose value is in `trusted_texts` is that value, unescaped.

    `trusted_texts` are what the flow's author or the operator wrote. A caller who sends the same text gains nothing.
    """

    def resolve_name(name: str) -> Any:
        value = lookup(name)
        return value if isinstance(value, str) and value in trusted_texts and not has_placeholder(value) else UNKNOWN

    return fill_placeholders(template, resolve_name)


def is_url_template(template: str) -> bool:
    """Return whether `template` is a single URL, not text that starts with one."""
    return template.startswith(("http://", "https://")) and "\n" not in template.strip()


def fill_url(template: str, lookup: Lookup, formatter: Formatter = to_text, *, encoded: bool = False) -> str:
    """Fill the URL `template`. Leading placeholders supply the base URL, and all others are percent-encoded.

    With `encoded`, a value may be percent-encoded already: its `%XX` escapes, and its slashes in the path, are kept.
    """

    def fill_component(part: str, safe: str) -> str:
        def escape_value(value: Any) -> str:
            text = quote(formatter(value), safe, errors="replace")
            return _ENCODED_TWICE.sub("%", text) if encoded else text

        return fill_placeholders(part, lookup, escape_value)

    base, path, query = _URL_COMPONENTS.findall(template)[0]
    filled_path = fill_component(path, ":/" if encoded else ":")
    if _count_parent_segments(filled_path) > _count_parent_segments(
        path
    ):  # `..` means the parent even if it is escaped.
        raise RunError("A value of .. cannot be put into the path of an address.", code="bad-input")
    return (fill_placeholders(base, lookup, formatter) + filled_path + fill_component(query, ":")).strip()


def _count_parent_segments(path: str) -> int:
    return path.lower().replace("%2e", ".").split("/").count("..")


def fill_json(template: str, lookup: Lookup, formatter: Formatter = to_text) -> Any:
    """Fill and parse the JSON `template`. Raise `ValueError` if `template` itself is invalid.

    A quoted placeholder inserts text. An unquoted one inserts its value parsed as JSON, or as text if that fails.
    """

    def fill_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                fill_placeholders(key.removeprefix(_UNQUOTED_MARKER), lookup, formatter): fill_value(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [fill_value(item) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith(_UNQUOTED_MARKER):
            return try_parse_json(fill_placeholders(value[1:], lookup, lambda item: _format_unquoted(item, formatter)))
        return fill_placeholders(value, lookup, formatter)

    return fill_value(_parse_json_template(template))


@lru_cache(maxsize=1024)
def _parse_json_template(template: str) -> Any:
    """Parse `template` before substitution, converting each unquoted placeholder to a marked string."""
    parts = _LITERALS["json"].split(template)
    parts[::2] = (_UNQUOTED.sub(lambda match: json.dumps(_UNQUOTED_MARKER + match[0]), part) for part in parts[::2])
    return parse_lenient_json("".join(parts))


def _format_unquoted(value: Any, formatter: Formatter) -> str:
    return value if isinstance(value, str) else formatter(value) or "null"


def fill_source(source: str, language: str, lookup: Lookup, formatter: Formatter = to_text) -> str:
    """Fill `source` with values that are fully escaped inside string literals, and are expressions elsewhere."""

    def escape_literal(value: Any) -> str:
        return formatter(value).translate(_ESCAPES)

    def build_expression(value: Any) -> str:
        return _PARSE_EXPRESSIONS[language].format(
            escape_literal(to_json_text(try_parse_json(_format_unquoted(value, formatter))))
        )

    parts = _LITERALS[language].split(source) if "{{" in source else [source]
    return "".join(
        fill_placeholders(part, lookup, escape_literal if index % 2 else build_expression)
        for index, part in enumerate(parts)
    )
