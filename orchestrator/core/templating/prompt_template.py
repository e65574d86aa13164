"""Prompt templates: `{name}` is a variable, `{{` and `}}` are escaped braces, and embedded JSON is preserved."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from orchestrator.core.types.javascript_values import to_text

_TOKEN = re.compile(r"\{(?P<name>[^\W\d][\w .-]*)\}|\{\{|\{|\}")


@lru_cache(maxsize=1024)
def _split_template(template: str) -> tuple[str, ...]:
    """Split `template` into alternating literal text and variable names, starting and ending with text."""
    parts: list[str] = []
    text: list[str] = []
    escaped: list[bool] = []  # For each open brace: only one that was opened twice is closed by two.
    position = 0
    while token := _TOKEN.search(template, position):
        text.append(template[position : token.start()])
        position = token.end()
        if token["name"]:
            parts += ["".join(text), token["name"]]
            text.clear()
            continue
        text.append(token[0][0])
        if token[0] != "}":
            escaped.append(token[0] == "{{")
        elif escaped and escaped.pop() and template.startswith("}", position):
            position += 1
    return (*parts, "".join(text) + template[position:])


def escape_braces(text: str) -> str:
    """Return the template that renders as `text`."""
    pieces, depth = [], 0
    for piece in re.split("([{}])", text):
        is_paired = piece == "{" or (piece == "}" and depth > 0)
        pieces.append(piece * 2 if is_paired else piece)
        depth += is_paired * (1 if piece == "{" else -1)
    return "".join(pieces)


def find_template_variables(*templates: str) -> list[str]:
    return list(dict.fromkeys(name for template in templates for name in _split_template(template)[1::2]))


def render_template(template: str, values: Mapping[str, Any]) -> str:
    """Substitute `values` into `template`. A variable that is not in `values` is left unchanged."""
    parts = list(_split_template(template))
    parts[1::2] = (to_text(values[name]) if name in values else f"{{{name}}}" for name in parts[1::2])
    return "".join(parts)
