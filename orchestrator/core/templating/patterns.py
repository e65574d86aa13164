"""Validates untrusted values against a JSON Schema, with ECMA-262 patterns and a bound on backtracking."""

import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

import regex  # type: ignore[import-untyped]
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.validators import extend
from referencing import Registry

from orchestrator.core.templating.schema_dialects import Schema, transform_schema

MATCH_TIMEOUT_SECONDS = 0.25
"""The CPU time that all pattern matches for one value share."""
_remaining_seconds: ContextVar[float] = ContextVar("remaining_seconds")

_ESCAPE = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\{\w+\}|\\c[A-Za-z]|\\k<|\\."
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*+\]?|[$.]", re.DOTALL)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|\[", re.DOTALL)
# Each replacement ends with a property, so that a following hyphen is literal, as it is after `\w`.
_CLASS_TRANSLATIONS = {
    r"\d": r"\p{posix_digit}",
    r"\D": r"\P{posix_digit}",
    r"\w": r"\x41-\x5a\x61-\x7a_\p{posix_digit}",
    r"\W": r"\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f\P{ASCII}",
    "[": r"\[",
}
_TRANSLATIONS = {
    **{escape: rf"(?a:{escape})" for escape in (r"\d", r"\D", r"\w", r"\W", r"\b", r"\B")},
    r"\k<": r"\g<",
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    "[]": "(?!)",
    "[^]": "(?s:.)",
}


def _translate_token(translations: dict[str, str], match: re.Match[str]) -> str:
    token = match[0]
    if token in translations:
        return translations[token]
    if token.startswith("["):
        return "[" + _CLASS_TOKEN.sub(partial(_translate_token, _CLASS_TRANSLATIONS), token[1:])
    if token.startswith(r"\u{"):
        return rf"\U{token[3:-1]:0>8}"
    if token.startswith(r"\u") and token[2:]:  # The token is a surrogate pair.
        return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
    if token.startswith(r"\c") and token[2:]:
        return rf"\x{ord(token[2]) % 32:02x}"
    return token


@lru_cache(maxsize=512)
def _compile_pattern(pattern: str) -> Any:
    """Compile the ECMA-262 `pattern`, or return None if it is invalid."""
    try:
        return regex.compile(_TOKEN.sub(partial(_translate_token, _TRANSLATIONS), pattern))
    except regex.error, ValueError:
        return None


def _matches_pattern(pattern: str, text: str) -> bool:
    """Return whether `text` matches. An invalid `pattern` matches any text, because no value could correct it."""
    if (compiled := _compile_pattern(pattern)) is None:
        return True
    timeout, start_time = _remaining_seconds.get(), time.thread_time()
    try:
        match = compiled.search(text, timeout=max(timeout, 0), concurrent=False)
    except TimeoutError:
        raise TimeoutError(f"matching the pattern {pattern!r} took more than {MATCH_TIMEOUT_SECONDS} seconds") from None
    _remaining_seconds.set(timeout - (time.thread_time() - start_time))
    return match is not None


def _check_pattern(_validator: Any, pattern: str, instance: Any, _schema: Any) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _matches_pattern(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _check_properties(validator: Any, properties: Schema, instance: Any, _schema: Any) -> Iterator[ValidationError]:
    """Iterate over `instance`, because `properties` can list the keys of every object in the value."""
    for name in instance if isinstance(instance, dict) else ():
        if name in properties:
            yield from validator.descend(instance[name], properties[name], path=name)


_Validator = extend(Draft202012Validator, {"pattern": _check_pattern, "properties": _check_properties})  # type: ignore[no-untyped-call]


def _collect_keys(value: Any) -> set[str]:
    keys, stack = set[str](), [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            keys.update(item)
            stack += item.values()
        elif isinstance(item, list):
            stack += item
    return keys


def _expand_pattern_properties(schema: Schema, value: Any) -> Any:
    """Return `schema` with each `patternProperties` replaced by `properties` for the matching keys in `value`.

    jsonschema would otherwise match those patterns with `re`, which has no timeout, in three keywords.
    """
    expansions: list[Schema] = []

    def collect_expansion(subschema: Schema) -> Schema:
        if "patternProperties" in subschema:
            expansions.append(subschema)
        return subschema

    schema = transform_schema(schema, collect_expansion)
    keys = _collect_keys(value) if expansions else ()
    for subschema in expansions:
        properties = subschema.setdefault("properties", {})
        for pattern, item in subschema.pop("patternProperties").items():
            for key in filter(partial(_matches_pattern, pattern), keys):
                properties[key] = {"allOf": [properties[key], item]} if key in properties else item
    return schema


def find_schema_error(schema: Schema, value: Any) -> str | None:
    """Return why `value` is invalid under `schema`, or None. A match that times out makes `value` invalid.

    `schema` must be a result of `normalize_schema`: at a `$schema`, jsonschema reverts to its own, unbounded keywords.
    """
    _remaining_seconds.set(MATCH_TIMEOUT_SECONDS)
    try:
        schema = _expand_pattern_properties(schema, value)
        error = next(_Validator(schema, registry=Registry()).iter_errors(value), None)
    except TimeoutError as timeout_error:
        return f"$: {timeout_error}"
    return None if error is None else f"{error.json_path}: {error.message[:300]}"
