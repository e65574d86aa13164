"""The substrings that reveal a secret, and the contexts in which each counts as that secret."""

import json
import re
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from urllib.parse import quote

from orchestrator.core.config.redaction.escapes import Span, decode_layers

MIN_UNIQUE_LENGTH = 12
"""Ordinary text does not hold a secret of this length by coincidence."""
_MIN_DISTINCTIVE_LENGTH = 6
_CONTEXT_LENGTH = 80
_NON_WORD = re.compile(r"[A-Za-z]\d|\d[A-Za-z]|[!#$%&*+=?@^~|]")
_WORD_BOUNDARY = re.compile(r"(?:^|[^A-Za-z\d]|\\[nrt]|%[\dA-F]{2})\Z")
_WORD_CHARACTER = re.compile(r"[A-Za-z\d]")
_NAME = r"(?:passw(?:or)?d|pwd|secret|token|api[-_ ]?key)"
_CREDENTIAL_KEY = re.compile(rf"{_NAME}\Z", re.IGNORECASE)
_CREDENTIAL_PREFIX = re.compile(rf"""(?:{_NAME}[\\"']*\s?[:=]\s?[\\"']*|\bBearer )\Z""", re.IGNORECASE)
_URL_USER = re.compile(r"://[^\s/:@]*:\Z")
_BASIC_PREFIX = re.compile(r"\bBasic[ +][\w+/]*\Z", re.IGNORECASE)
_BASE64_CHARACTER = re.compile(r"[\w+/-]", re.ASCII)
_BASE64_TAIL = re.compile(r"(?:[\w+/-]={0,2})?", re.ASCII)
_TO_URL_SAFE = str.maketrans("+/", "-_")


class MatchScope(Enum):
    """Where an occurrence of a secret's text counts as the secret."""

    ANYWHERE = auto()
    WHOLE_WORD = auto()
    CREDENTIAL_FIELD = auto()
    """As the password in a URL, after `Bearer`, or as the value of a name such as `token`."""
    BASIC_AUTH = auto()
    """In the Base64 text after `Basic`."""


def infer_scope(secret: str) -> MatchScope:
    """Return the widest scope that leaves ordinary text intact when `secret` is a word such as `postgres`."""
    if len(secret) >= MIN_UNIQUE_LENGTH:
        return MatchScope.ANYWHERE
    is_distinctive = len(secret) >= _MIN_DISTINCTIVE_LENGTH and _NON_WORD.search(secret)
    return MatchScope.WHOLE_WORD if is_distinctive else MatchScope.CREDENTIAL_FIELD


def is_in_scope(scope: MatchScope, text: str, span: Span, key: str) -> bool:
    """Return whether `span` of `text` is in `scope`. `key` is the name of the field whose value is `text`."""
    if scope is MatchScope.ANYWHERE:
        return True
    start, end = span
    prefix = text[max(start - _CONTEXT_LENGTH, 0) : start]
    if scope is MatchScope.BASIC_AUTH:
        return bool(_BASIC_PREFIX.search(prefix))
    if _WORD_CHARACTER.match(text, end) or not _WORD_BOUNDARY.search(prefix[-3:]):
        return False
    if scope is MatchScope.WHOLE_WORD or (text.startswith("@", end) and _URL_USER.search(prefix)):
        return True
    return bool(_CREDENTIAL_KEY.search(key) if end - start == len(text) else _CREDENTIAL_PREFIX.search(prefix))


@dataclass(frozen=True, slots=True, repr=False)
class Needle:
    """A substring that reveals a secret."""

    text: str
    scope: MatchScope
    has_partial_head: bool = False
    """Whether the preceding Base64 character also holds bits of the secret."""
    has_partial_tail: bool = False

    def find_spans(self, text: str) -> Iterator[Span]:
        """Yield each occurrence in `text`, whether or not it is in scope."""
        end = 0
        while (start := text.find(self.text, end)) >= 0:
            end = start + len(self.text)
            if self.has_partial_head and start and _BASE64_CHARACTER.match(text, start - 1):
                start -= 1
            tail = _BASE64_TAIL.match(text, end) if self.has_partial_tail else None
            yield start, tail.end() if tail else end


def build_needles(secret: str, scope: MatchScope) -> Iterator[Needle]:
    """Yield the forms in which `secret` appears in a text once `decode_layers` has removed the escapes."""
    secret = secret.strip() or secret  # A header is sent without the whitespace around its value.
    for variant in {secret, secret.replace(" ", "+"), secret.replace("+", " ")}:  # In a form, `+` is a space.
        # Decoding also alters the parts of a secret that resemble escapes.
        yield from (Needle(text, scope) for text in decode_layers(variant) if text.strip())
    is_ambiguous = scope is MatchScope.CREDENTIAL_FIELD or len(secret) < _MIN_DISTINCTIVE_LENGTH
    data = secret.encode(errors="replace")
    for payload in {data, json.dumps(secret)[1:-1].encode(), quote(data, "").encode(), b64encode(data).rstrip(b"=")}:
        yield from _build_base64_needles(payload, MatchScope.BASIC_AUTH if is_ambiguous else MatchScope.ANYWHERE)


def _build_base64_needles(payload: bytes, scope: MatchScope) -> Iterator[Needle]:
    """Yield the characters that depend on `payload` alone, for each of its three alignments in a longer input."""
    for offset in range(3):
        start_bit, end_bit = 8 * offset, 8 * (offset + len(payload))
        if encoded := b64encode(bytes(offset) + payload).decode()[(start_bit + 5) // 6 : end_bit // 6]:
            for text in (encoded, encoded.translate(_TO_URL_SAFE)):
                yield Needle(text, scope, bool(start_bit % 6), bool(end_bit % 6))
