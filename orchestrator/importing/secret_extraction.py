"""Extraction of secrets from flows, tools and variables into the secrets file.

Each extracted value is restored exactly when the flow loads, so a false positive is safer than a false negative.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from typing import Any

from orchestrator.core.config.credentials import format_secret_marker

_SECRET_NAME = (
    r"(?:(?:api|access|secret|private|auth|subscription|license)[-_ ]?key|token|secret|passw(?:or)?d|pwd"
    r"|authorization|(?<![a-z])(?:pass|pat|sig|cookie)|-key|(?-i:_KEY))"
)
_SECRET_NAME_SUFFIX = re.compile(rf"{_SECRET_NAME}$", re.IGNORECASE)
_QUOTE = r"""(?:\\*["'`]|&quot;)"""
_VALUE = r"""(?P<secret>(?:(?!\$\{|&quot;)[^\s"'`\\<>{}\[\]]){6,})"""
_TOKEN = r"[\w.~+/=-]"
_SECRET_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"\b(?:Bearer|Basic|Token) (?P<secret>(?={_TOKEN}{{0,99}}[\d_=-]){_TOKEN}{{8,}})",
        rf"{_SECRET_NAME}{_QUOTE}?\s*[:=]\s*{_QUOTE}{_VALUE}{_QUOTE}",
        rf"{_SECRET_NAME}{_QUOTE},\s*(?:{_QUOTE}value{_QUOTE}:\s*){_QUOTE}{_VALUE}{_QUOTE}",
        rf"--[\w-]{{0,40}}{_SECRET_NAME}(?:=|{_QUOTE},\s*{_QUOTE}){_VALUE}",
        rf"(?:[?&]|&amp;)(?:key|appid|[\w-]{{0,40}}{_SECRET_NAME})=(?P<secret>[\w.~+/%-]{{8,}})",
        r"""://[^\s:/@"']*:(?P<secret>[^\s/@"'`\\<>{}\[\]$]+)@""",
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks|hook\.[\w.]*make\.com)/(?P<secret>[\w/-]{16,})",
        r"(?-i:(?<![\w-])(?P<secret>(?:sk-|sk_|gsk_|hf_|gh[pousr]_|github_pat_|xox[a-z]-|tvly-|pcsk_|xai-|nvapi-|r8_"
        r"|ntn_|AIza|AKIA|eyJ[\w-]{8,}\.)(?=[\w.-]{0,99}\d)[\w.-]{15,}[\w-]))",
    )
]
_SECRET_VALUE = re.compile(_VALUE)
_RANDOM_TOKEN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16,}|[0-9a-f]{8}-[0-9a-f-]{27}")
_MARKER = re.compile(r"\[secret:(\w+)\]")
_MIN_KNOWN_SECRET_LENGTH = 12


def build_variable_name(*parts: str) -> str:
    return "_".join(re.findall(r"[A-Z0-9]+", " ".join(parts).upper()))


def is_secret(name: str, value: str) -> bool:
    """Return whether a global variable is a secret. Others stay in plain text, because answers mask secrets."""
    has_secret_name = re.search(rf"{_SECRET_NAME}|key$", name, re.IGNORECASE)
    return bool(
        value
        and (
            has_secret_name or _RANDOM_TOKEN.search(value) or any(pattern.search(value) for pattern in _SECRET_PATTERNS)
        )
    )


def find_marked_variables(*values: Any) -> list[str]:
    """Return the names of the variables whose markers occur in `values`."""
    return sorted(set(_MARKER.findall(json.dumps(values))))


def _iter_candidate_names(name: str) -> Iterator[str]:
    return chain([name], (f"{name}_{number}" for number in count(2)))


class SecretExtractor:
    def __init__(self, is_available: Callable[[str, str], bool]) -> None:
        """Create an extractor. `is_available(variable, value)` tests an assignment against earlier imports."""
        self._is_available = is_available
        self.secrets: dict[str, str] = {}
        self.inline: set[str] = set()
        """The variables for which a marker has been inserted."""
        self._known_secrets: list[str] = []

    def add_secret(self, name: str, value: str, *, redact_in_text: bool = True) -> str:
        """Store `value` and return its variable name. With `redact_in_text`, also extract it from any text."""
        if redact_in_text and len(value) >= _MIN_KNOWN_SECRET_LENGTH and value not in self._known_secrets:
            self._known_secrets = sorted([*self._known_secrets, value], key=len, reverse=True)
        return self._assign_variable(_iter_candidate_names(name), value)

    def contains_secret(self, text: str) -> bool:
        return any(secret in text for secret in self._known_secrets)

    def _assign_variable(self, names: Iterable[str], value: str) -> str:
        return next(name for name in names if self.secrets.setdefault(name, value) == value)

    def extract_secrets(self, value: Any, owner: str, name: str = "") -> Any:
        """Return `value` with each secret replaced by a marker. The variables are named after `owner`."""
        if isinstance(value, dict):
            header = str(value.get("key", ""))  # This is set in a row of headers or query parameters.
            return {
                key: self.extract_secrets(item, owner, header if key == "value" else key) for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.extract_secrets(item, owner, name) for item in value]
        if not isinstance(value, str) or value.startswith("data:"):
            return value
        for secret in (secret for secret in self._known_secrets if secret in value):
            value = value.replace(secret, self._create_marker(secret, owner))
        for pattern in _SECRET_PATTERNS:
            value = pattern.sub(lambda match: self._replace_match(match, owner), value)
        unwrapped = value.removeprefix("<p>").removesuffix("</p>")
        if _SECRET_NAME_SUFFIX.search(name) and _SECRET_VALUE.fullmatch(unwrapped) and not unwrapped.startswith("$"):
            return value.replace(unwrapped, self._create_marker(unwrapped, owner))
        return value

    def _replace_match(self, match: re.Match[str], owner: str) -> str:
        if match["secret"].startswith(("$vars", "$flow")):
            return match[0]
        text, (start, end) = match.string, match.span("secret")
        return text[match.start() : start] + self._create_marker(match["secret"], owner) + text[end : match.end()]

    def _create_marker(self, secret: str, owner: str) -> str:
        # A name is never reassigned: a flow that the user has edited would send the new secret to the wrong host.
        names = _iter_candidate_names(build_variable_name("SECRET", owner))
        variable = self._assign_variable((name for name in names if self._is_available(name, secret)), secret)
        self.inline.add(variable)
        return format_secret_marker(variable)
