"""Conversion of the text that Flowise's rich-text editor saves."""

import re
from functools import lru_cache

_STARTS_AS_HTML = re.compile(r"\s*<(?:p|div|h[1-6]|ul|ol|blockquote|pre|table)[\s>/]", re.IGNORECASE)
_MARKUP_SUBSTITUTIONS = [
    (re.compile(r"^[ \t]*(?:[-*+>]|\d+\.|#{1,6})[ \t]+|^```.*\n|\n```$|<[^<>]*>", re.MULTILINE), ""),
    (re.compile(r"!?\[([^\[\]]*)\]\([^()]*\)"), r"\1"),
    (re.compile(r"(\*{1,3}|~~|`{1,3})(?!\s)([^*~`\n]+)(?<!\s)\1"), r"\2"),
    (re.compile(r"(?<!\w)(_{1,3})([^_\n]+)\1(?!\w)"), r"\2"),
]


def to_markdown(text: str) -> str:
    """Convert editor HTML to unescaped Markdown, with mentions as `{{name}}`. Return other `text` unchanged."""
    return _convert_html_cached(text) if _STARTS_AS_HTML.match(text) else text


@lru_cache(maxsize=4096)
def _convert_html_cached(html: str) -> str:
    from orchestrator.nodes.agentflow.markdown import convert_html

    return convert_html(html)


def strip_markdown(text: str) -> str:
    """Remove Markdown syntax from `text`, so that `**Yes**` equals `Yes`. Unpaired markers and spaces remain."""
    for pattern, replacement in () if text.isalnum() else _MARKUP_SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    return text
