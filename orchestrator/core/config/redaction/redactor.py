"""Replaces secrets in text and in JSON data."""

import html
import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote

from orchestrator.core.config.redaction.escapes import Span, decode_layers, map_spans
from orchestrator.core.config.redaction.matching import (
    MIN_UNIQUE_LENGTH,
    MatchScope,
    Needle,
    build_needles,
    is_in_scope,
)

MASK = "[secret]"

_JSON_START = re.compile(r'\s*[{\["]')
_JSON_TOKEN = re.compile(r'(?P<scalar>"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+)(?P<colon>\s*+:)?|[{}]')
_NUMERIC_MEMBER = re.compile(r'(?:(?<=":)|(?<=": ))\d+(?= ?[,}])')


class Redactor:
    """An immutable set of secrets, each with its scope. Every method takes time linear in the size of its input."""

    def __init__(self, scopes: Mapping[str, MatchScope], mask: str = MASK) -> None:
        self.scopes, self._mask = scopes, mask

    @cached_property
    def _needles(self) -> set[Needle]:
        return {needle for secret, scope in self.scopes.items() for needle in build_needles(secret, scope)}

    @cached_property
    def _needle_texts(self) -> tuple[str, ...]:
        return tuple({needle.text for needle in self._needles})

    @cached_property
    def _unique_needles(self) -> list[Needle]:
        return [needle for needle in self._needles if len(needle.text) >= MIN_UNIQUE_LENGTH]

    @cached_property
    def _encoded_forms(self) -> tuple[bytes, ...]:
        forms = {needle.text for needle in self._needles if needle.scope is MatchScope.ANYWHERE}
        for secret in self.scopes:
            forms |= {html.escape(secret), *(quote(secret, safe, errors="replace") for safe in ("", "/", "!'()*"))}
        return tuple(form.encode(errors="replace") for form in forms - self.scopes.keys())

    def has_encoded_secret(self, data: bytes) -> bool:
        """Return whether `data` holds a secret as a standard encoder writes it. No escape in `data` is decoded."""
        return any(map(data.__contains__, self._encoded_forms))

    def has_secret(self, data: bytes) -> bool:
        """Return whether the JSON document `data` may hold a secret, in any encoding."""
        # The most frequent escapes are decoded first, because `decode_layers` makes a Python call for each.
        text = data.decode(errors="replace")
        if "\\\\" not in text:
            text = text.replace("\\n", "\n").replace('\\"', '"')
        return bool(self.scopes) and self._has_needle(decode_layers(text))

    def redact_text(self, text: str, key: str = "") -> str:
        """Mask each secret in `text`, the value of the field `key`. JSON text keeps its structure."""
        if not self.scopes or not self._has_needle(layers := decode_layers(text)):
            return text
        if _is_json(text):
            return self._redact_json_text(layers)
        return self._mask_spans(text, self._find_spans(layers, self._needles, key))

    def redact_data(self, value: Any, key: str = "") -> Any:
        """Mask each secret in the JSON data `value`. A number that is a secret becomes the mask."""
        if isinstance(value, str):
            return self.redact_text(value, key)
        if isinstance(value, bytes):
            return self.redact_text(value.decode(errors="surrogateescape"), key).encode(errors="surrogateescape")
        if isinstance(value, dict):
            return {self._redact_key(name): self.redact_data(item, str(name)) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact_data(item, key) for item in value]
        is_number = type(value) is float or (type(value) is int and value.bit_length() <= 1024)
        return self._mask if is_number and self._is_secret_number(str(value), key) else value

    def replace_literals(self, text: str, replace: Callable[[str], str], key: str = "") -> str:
        """Put `replace(secret)` in place of each secret that `text` holds unencoded, so that it can be put back."""
        if not (present := [secret for secret in self.scopes if secret in text]):
            return text

        def replace_match(match: re.Match[str]) -> str:
            return replace(match[0]) if is_in_scope(self.scopes[match[0]], text, match.span(), key) else match[0]

        return re.sub("|".join(map(re.escape, sorted(present, key=len, reverse=True))), replace_match, text)

    def _has_needle(self, layers: list[str]) -> bool:
        return any(any(map(layer.__contains__, self._needle_texts)) for layer in layers)

    def _find_spans(self, layers: list[str], needles: Iterable[Needle], key: str | None) -> list[Span]:
        """Return the sorted, disjoint spans of `needles` in `layers[0]`. With `key=None`, scopes do not apply."""
        spans: list[Span] = []
        for layer in reversed(layers):
            spans = map_spans(spans, layer) if spans else []
            spans += (
                span
                for needle in needles
                for span in needle.find_spans(layer)
                if key is None or is_in_scope(needle.scope, layer, span, key)
                if layer[span[0] - 1 : span[1] + 1] != self._mask
            )
        return _merge_spans(spans)

    def _mask_spans(self, text: str, spans: list[Span]) -> str:
        pieces: list[str] = []
        position = 0
        for start, end in spans:
            # JSON lines and server-sent events hold JSON, although the whole text is not JSON.
            number = _NUMERIC_MEMBER.match(text, start, end + 2)
            pieces += text[position:start], json.dumps(self._mask) if number and number.end() == end else self._mask
            position = end
        return "".join([*pieces, text[position:]])

    def _redact_key(self, key: Any) -> Any:
        """Mask only long secrets, because a short one may equal the name of a field that the flow reads."""
        if (
            not isinstance(key, str)
            or len(key) < MIN_UNIQUE_LENGTH
            or not self._has_needle(layers := decode_layers(key))
        ):
            return key
        return self._mask_spans(key, self._find_spans(layers, self._unique_needles, ""))

    def _is_secret_number(self, digits: str, key: str) -> bool:
        is_candidate = len(digits) >= MIN_UNIQUE_LENGTH or digits in self.scopes
        return is_candidate and self.redact_text(digits, key) != digits

    def _redact_json_text(self, layers: list[str]) -> str:
        """Rewrite only the keys, strings and numbers that hold a secret, and keep all other characters."""
        candidates = self._find_spans(layers, self._needles, None)
        unique_spans = self._find_spans(layers, self._unique_needles, None)
        keys = ['""']  # The current key of each enclosing object, as JSON.

        def redact_token(token: re.Match[str]) -> str:
            scalar, span = token["scalar"], token.span("scalar")
            if token[0] == "{":
                keys.append('""')
            elif token[0] == "}":
                keys.pop()
            elif token["colon"]:
                keys[-1] = scalar
            if not scalar or not _find_overlap(candidates, span):
                return token[0]
            is_string = scalar.startswith('"')
            value = json.loads(scalar) if is_string else scalar
            if token["colon"]:
                redacted = self._redact_key(value)
            elif (overlap := _find_overlap(unique_spans, span)) and (overlap[0] < span[0] or overlap[1] > span[1]):
                redacted = self._mask  # The secret is itself JSON, and this value is a part of it.
            elif is_string:
                redacted = self.redact_text(value, json.loads(keys[-1]))
            else:
                redacted = self._mask if self._is_secret_number(value, json.loads(keys[-1])) else value
            if redacted == value:
                return token[0]
            return json.dumps(redacted, ensure_ascii=scalar.isascii()) + (token["colon"] or "")

        return _JSON_TOKEN.sub(redact_token, layers[0])


def _is_json(text: str) -> bool:
    if not _JSON_START.match(text):
        return False
    try:
        json.loads(text, parse_int=str)
    except ValueError, RecursionError:
        return False
    return True


def _merge_spans(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _find_overlap(spans: list[Span], target: Span) -> Span | None:
    """Return the last of the sorted, disjoint `spans` that overlaps `target`."""
    index = bisect_right(spans, (target[1], 0)) - 1
    return spans[index] if index >= 0 and spans[index][1] > target[0] else None
