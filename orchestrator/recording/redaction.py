"""Redaction of secrets in a recording, and normalization of the values that differ between runs."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from orchestrator.core.config.redaction import MASK, MatchScope, Redactor
from orchestrator.core.runtime.environment import SECRET_PLACEHOLDER, Environment

_SECRET_WORD = r"(?:api[-_]?key|access[-_]?key|token|secret|passw(?:or)?d|authorization|signature|cookie)"
SECRET_NAME = re.compile(rf"(?:{_SECRET_WORD}|-key|auth)$", re.IGNORECASE)
_INLINE_SECRET = re.compile(
    rf"""{_SECRET_WORD}["']\s*+:\s*+["']([^"'\\]+) | (?:{_SECRET_WORD}|[?&](?:key|sig|sign|appid))=([^&\s"'<>\\]+)
    | ://[^\s/:@]*+:([^\s/@]++)@""",
    re.IGNORECASE | re.VERBOSE,
)
_MIN_SECRET_LENGTH = 8
"""A shorter secret may be an ordinary word, so it is masked in requests but not in replies, which it would corrupt."""
_VOLATILE_PATTERNS = {
    "<time>": re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d| [A-Z][a-z]+day)?"),
    "<id>": re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
}
_WILDCARD = re.compile(f'"{SECRET_PLACEHOLDER}"|{SECRET_PLACEHOLDER}|<any>')
"""The quotes are optional, because masking adds them to a number in JSON text."""


class RecordingRedactor:
    """Masks the secrets that the flow has read, and values with a secret-like name in its HTTP traffic."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._redactors: dict[bool, Redactor] = {}

    def collect_from_environment(self, env: Environment) -> None:
        values = env.resolve_variables()
        variables = (values[name] for name in env.settings.secret_variables)
        scopes = env.credentials.redactor.scopes
        for secret in (*variables, *(secret for secret in scopes if scopes[secret] is not MatchScope.CREDENTIAL_FIELD)):
            self._add_secret(secret)

    def collect_from_traffic(self, traffic: Any, name: str = "") -> None:
        if isinstance(traffic, Mapping):
            for key, value in traffic.items():
                self.collect_from_traffic(value, str(key))
        elif isinstance(traffic, list | tuple):
            is_field = len(traffic) == 2 and isinstance(traffic[0], str)
            for item in traffic[is_field:]:
                self.collect_from_traffic(item, traffic[0] if is_field else name)
        elif isinstance(traffic, str):
            for secret in _find_secrets(traffic, name):
                self._add_secret(secret)

    def collect_from_response(self, body: Any) -> None:
        """Collect the secrets in `body` that contain a digit. Issued tokens do, but prose after "password" does not."""
        for secret in _find_secrets(body, "") if isinstance(body, str) else ():
            if re.search(r"\d", secret):
                self._add_secret(secret)

    def _add_secret(self, secret: str) -> None:
        if secret and unquote(secret) not in (SECRET_PLACEHOLDER, MASK) and secret not in self._secrets:
            self._secrets |= {secret, unquote(secret)}
            self._redactors.clear()

    def redact_secrets(self, data: Any, *, short: bool = False) -> Any:
        """Mask the secrets in `data`. With `short`, also mask each short one that is a whole word."""
        if short not in self._redactors:
            scopes = {secret: MatchScope.ANYWHERE for secret in self._secrets if len(secret) >= _MIN_SECRET_LENGTH}
            short_scopes = dict.fromkeys(self._secrets, MatchScope.WHOLE_WORD) if short else {}
            self._redactors[short] = Redactor(short_scopes | scopes, SECRET_PLACEHOLDER)
        return self._redactors[short].redact_data(data)

    def normalize_for_comparison(self, data: Any, *, short: bool = False) -> Any:
        return _map_strings(self.redact_secrets(data, short=short), _replace_volatile_values)


def _find_secrets(text: str, name: str) -> Iterator[str]:
    if SECRET_NAME.search(name):
        yield re.sub(r"^(?:Bearer|Basic|Token) ", "", text)
    yield from map("".join, _INLINE_SECRET.findall(text))


def _replace_volatile_values(text: str) -> str:
    for placeholder, pattern in _VOLATILE_PATTERNS.items():
        text = pattern.sub(placeholder, text)
    return text


def _map_strings(data: Any, transform: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {transform(key): _map_strings(value, transform) for key, value in data.items()}
    if isinstance(data, list):
        return [_map_strings(item, transform) for item in data]
    if isinstance(data, bytes):
        return transform(data.decode("latin-1")).encode("latin-1")
    return transform(data) if isinstance(data, str) else data


def apply_wildcards(recorded: Any, actual: Any) -> Any:
    """Return `actual` with each value that matches `recorded` replaced by the recorded value.

    The wildcards `<secret>` and `<any>` match any text.
    """
    if isinstance(recorded, dict) and isinstance(actual, dict):
        return {key: apply_wildcards(recorded.get(key), value) for key, value in actual.items()}
    if isinstance(recorded, list) and isinstance(actual, list):
        return [*map(apply_wildcards, recorded, actual, strict=False), *actual[len(recorded) :]]
    if recorded == SECRET_PLACEHOLDER and isinstance(actual, int | float):
        return recorded
    if isinstance(recorded, str) and (
        recorded == "<any>" or (isinstance(actual, str) and _matches_wildcards(recorded, actual))
    ):
        return recorded
    return actual


def _matches_wildcards(recorded: str, text: str) -> bool:
    first, *rest = _WILDCARD.split(recorded)
    if not rest or not text.startswith(first):
        return False
    position = len(first)
    for literal in rest[:-1]:
        if (position := text.find(literal, position)) < 0:
            return False
        position += len(literal)
    return text[position:].endswith(rest[-1])
