"""Interpret saved input values of the wrong type, which Flowise tolerates because JavaScript coerces them."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from orchestrator.core.types.javascript_values import to_text

_LEADING_NUMBERS = {"int": re.compile(r"\s*[-+]?\d{1,18}"), "float": re.compile(r"\s*[-+]?(?:\d+\.?\d*|\.\d+)")}


def coerce_stray_inputs(error: ValidationError, saved_inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a replacement for each of `saved_inputs` that `error` rejects and Flowise accepts. None means unset."""
    replacements: dict[str, Any] = {}
    for detail in error.errors():
        name, kind = ".".join(map(str, detail["loc"])), detail["type"].partition("_")[0]
        if name not in saved_inputs or (value := saved_inputs[name]) != detail["input"]:
            continue  # An invalid value from a request remains an error.
        if to_text(value).strip() in ("", "false", "[]", "{}") or kind in ("bool", "literal"):
            replacements[name] = None
        elif kind in _LEADING_NUMBERS:  # As `parseInt` and `parseFloat` do.
            replacements[name] = match[0].strip() if (match := _LEADING_NUMBERS[kind].match(to_text(value))) else None
        elif detail["type"] == "string_type":
            replacements[name] = to_text(value)
    return replacements
