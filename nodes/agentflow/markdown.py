"""Conversion of HTML to the Markdown syntax that Flowise sends to models."""

from typing import Any

from markdownify import MarkdownConverter, abstract_inline_conversion  # type: ignore[attr-defined]

from orchestrator.core.types.errors import FlowError


class _FlowiseConverter(MarkdownConverter):
    convert_em = convert_i = abstract_inline_conversion(lambda _: "_")

    def convert_li(self, el: Any, text: str, parent_tags: set[str]) -> str:
        marker = "*  "
        if el.parent.name == "ol":
            previous, start = el.find_previous_sibling("li"), el.parent.get("start", "")[:9]
            el["value"] = previous["value"] + 1 if previous else int(start) if start.isdecimal() else 1
            marker = f"{el['value']}. "
        return f"{marker} " + text.strip().replace("\n", "\n    ") + "\n"


def convert_html(html: str) -> str:
    # Escape the text after the last tag, because Python's parser would rescan all of it at each `<`.
    tags, end, text = html.rpartition(">")
    converter = _FlowiseConverter(escape_asterisks=False, escape_underscores=False, autolinks=False)
    try:
        return converter.convert(tags + end + text.replace("<", "&lt;")).strip()
    except RecursionError:
        raise FlowError(
            "An input has HTML tags that are nested too deeply.", "Enter the text again.", code="bad-input"
        ) from None
