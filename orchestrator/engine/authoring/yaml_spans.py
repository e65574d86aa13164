"""The position of each value in YAML text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import batched
from typing import Any, Literal

from ruamel.yaml import YAML, events

_COLON = re.compile(r"[ \t]*:")


@dataclass(slots=True)
class Span:
    """A YAML value and the range of text that it occupies, which excludes the comments and blank lines after it."""

    kind: Literal["scalar", "alias", "mapping", "sequence"]
    start: int
    end: int
    anchor: str | None = None
    """The anchor that the value defines or, for an alias, refers to."""
    is_block: bool = False
    """Whether the value is a block scalar or a block collection."""
    value: str = ""
    """The content of a scalar."""
    children: list[Span] = field(default_factory=list)
    """The items of a sequence, or the alternating keys and values of a mapping."""

    def iter_spans(self) -> Iterator[Span]:
        """Yield this span and every span inside it."""
        yield self
        for child in self.children:
            yield from child.iter_spans()


def parse_spans(text: str) -> Span:
    """Return the span of the root value of `text`, which must be one valid YAML document."""
    stack = [Span("sequence", 0, len(text))]
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionEndEvent):
            span = stack.pop()
            if span.kind == "mapping":
                _locate_empty_values(span, text)
            span.end = span.children[-1].end if span.is_block else event.end_mark.index
        elif isinstance(event, events.NodeEvent):
            stack[-1].children.append(span := _create_span(event, text))
            if isinstance(event, events.CollectionStartEvent):
                stack.append(span)
    return stack[0].children[0]


def _create_span(event: Any, text: str) -> Span:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, events.AliasEvent):
        return Span("alias", start, end, event.anchor)
    if isinstance(event, events.CollectionStartEvent):
        is_mapping = isinstance(event, events.MappingStartEvent)
        return Span("mapping" if is_mapping else "sequence", start, end, event.anchor, not event.flow_style)
    if is_block := event.style in ("|", ">"):
        # The parser's end mark follows the trailing blank lines, which are content only with the `+` indicator.
        source = text[start:end]
        keeps_blank_lines = event.value.endswith("\n\n")
        end = start + len(source.removesuffix("\n").removesuffix("\r") if keeps_blank_lines else source.rstrip())
    return Span("scalar", start, end, event.anchor, is_block, event.value)


def find_colon_end(text: str, key: Span) -> int:
    """Return the index after the colon that follows `key`, or the end of `key` if it has none, as in `{key}`."""
    return colon.end() if (colon := _COLON.match(text, key.end)) else key.end


def _locate_empty_values(mapping: Span, text: str) -> None:
    """Move each omitted value to its colon, because the parser reports the position of the next token."""
    for key, value in batched(mapping.children, 2, strict=True):
        if value.start == value.end:
            value.start = value.end = find_colon_end(text, key)
