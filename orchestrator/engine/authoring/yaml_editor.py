"""Minimal edits of YAML text.

A round-trip dumper rewrites a file with one indentation and one line ending. This module instead replaces only the
text of the values that changed, at the positions that ruamel.yaml's parser reports.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import batched, product
from typing import Any, NamedTuple

from ruamel.yaml.error import YAMLError

from orchestrator.compilers.readers.yaml_parser import parse_yaml
from orchestrator.core.types.errors import FlowError
from orchestrator.engine.authoring.yaml_fragments import format_block, format_inline
from orchestrator.engine.authoring.yaml_spans import Span, find_colon_end, parse_spans

_BYTE_ORDER_MARK = "\ufeff"
_MERGE_KEY = "<<"
_DASH = re.compile(r"(?:\s|#.*+|[&!]\S*+)*+-")
_LINE_CONTENT = re.compile(r"[^\r\n]*")
_PROPERTIES = re.compile(r"(?:[ \t]+[&!]\S*)*")
_HEADER = re.compile(r"(?:[&!]\S*\s+)*\S*")
_INDENTED_LINE = re.compile(r"\n( +)\S")


def _is_same_value(first: Any, second: Any) -> bool:
    """Compare JSON values. Unlike `==`, this distinguishes `1` from `True` and one order of keys from another."""
    return json.dumps(first) == json.dumps(second)


def _parse_data(text: str) -> Any:
    return parse_yaml(text)[0]


def edit_yaml(text: str, data: dict[str, Any]) -> str:
    """Return `text` with the changes that make it parse as `data`.

    Raises:
        FlowError: If no edit of `text` gives `data`.
    """
    if _is_same_value(_parse_data(text), data):
        return text
    source = text.removeprefix(_BYTE_ORDER_MARK)
    prefix, newline = text.removesuffix(source), "\r\n" if "\r\n" in source else "\n"
    terminated = source if source.endswith("\n") else source + newline
    # A block scalar would absorb a comment that is indented below it, so the second attempt writes no block values.
    # The final line break matters only if the last value is a block scalar, whose content it becomes part of.
    for allows_blocks, original in product((True, False), dict.fromkeys((source, terminated))):
        with suppress(FlowError, YAMLError):
            editor = _Editor(terminated, newline, allows_blocks)
            editor.edit_entries(parse_spans(terminated), _parse_data(original), data, in_flow=False)
            edited = editor.apply_edits()
            for candidate in (edited,) if terminated == source else (edited.removesuffix(newline), edited):
                if _is_same_value(_parse_data(candidate), data):
                    return prefix + candidate
    fix = "Make this change in a text editor, or convert the file to get a regular layout."
    raise FlowError("The change cannot be written without rewriting other parts of the YAML file.", fix, code="save")


class _Entry(NamedTuple):
    """A key and its value, or an item of a sequence."""

    start: int
    """The index of the key, of the item's dash, or in a flow sequence of the item."""
    indicator_end: int
    """The index after the colon or the dash."""
    value: Span
    has_key: bool


class _Gap(NamedTuple):
    """The entries that are removed and added between two retained entries, of which one may be None."""

    previous: _Entry | None
    following: _Entry | None
    removed: Sequence[_Entry]
    added: Sequence[Any]
    """Each new entry, as a collection of length 1."""


@dataclass
class _Editor:
    text: str
    newline: str
    allows_blocks: bool
    _edits: list[tuple[int, int, str]] = field(default_factory=list)
    _changed_anchors: set[str] = field(default_factory=set)
    """The anchors whose value changed or was removed. Their aliases are replaced with values."""

    def apply_edits(self) -> str:
        pieces, position = [], 0
        for start, end, replacement in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self.text[position:start], replacement.replace("\n", self.newline)]
            position = end
        return "".join(pieces) + self.text[position:]

    def edit_entries(self, span: Span, old: Any, new: Any, *, in_flow: bool) -> bool:
        """Edit the collection `span`. Return False, without an edit, if it has to be replaced as a whole."""
        if span.kind not in ("mapping", "sequence") or type(new) is not type(old):
            return False
        if span.kind == "mapping" and _MERGE_KEY in (keys := [key.value for key in span.children[::2]]):
            merged_span = span.children[2 * keys.index(_MERGE_KEY) + 1]
            if self._has_changed_alias(merged_span) or old.keys() - new.keys():
                return False
            changed = {
                key: value for key, value in new.items() if key not in old or not _is_same_value(old[key], value)
            }
            old = {key: old.get(key) for key in keys}
            new = old | changed
        if not (matches := _match_entries(old, new)):
            return False
        entries, old_values, new_values = list(self._iter_entries(span)), _list_values(old), _list_values(new)
        singletons = [{key: new[key]} for key in new] if isinstance(new, dict) else [[item] for item in new]
        edit_gap = self._edit_block_gap if span.is_block else self._edit_flow_gap
        previous, old_start, new_start = None, 0, 0
        for old_index, new_index in [*matches, (len(old), len(new))]:
            entry, removed = entries[old_index] if old_index < len(old) else None, entries[old_start:old_index]
            for removed_entry in removed:
                self._discard_anchors(removed_entry.value)
            edit_gap(_Gap(previous, entry, removed, singletons[new_start:new_index]))
            if entry:
                self._edit_value(entry, old_values[old_index], new_values[new_index], in_flow or not span.is_block)
            previous, old_start, new_start = entry, old_index + 1, new_index + 1
        return True

    def _iter_entries(self, span: Span) -> Iterator[_Entry]:
        if span.kind == "mapping":
            for key, value in batched(span.children, 2, strict=True):
                yield _Entry(key.start, find_colon_end(self.text, key), value, True)
            return
        position = span.start
        for item in span.children:
            dash = _DASH.match(self.text, position) if span.is_block else None
            yield (
                _Entry(dash.end() - 1, dash.end(), item, False) if dash else _Entry(item.start, item.start, item, False)
            )
            position = item.end

    def _edit_value(self, entry: _Entry, old: Any, new: Any, in_flow: bool) -> None:
        span = entry.value
        if _is_same_value(old, new):
            if not self._has_changed_alias(span):
                return
        elif span.anchor and span.kind != "alias":
            self._changed_anchors.add(span.anchor)
        allows_blocks = self.allows_blocks and not in_flow
        # A one-line flow collection becomes a block, so that new multi-line text is readable.
        is_one_line = not span.is_block and "\n" not in self.text[span.start : span.end]
        if (allows_blocks and is_one_line and _has_line_break(new) and not _has_line_break(old)) or (
            not self.edit_entries(span, old, new, in_flow=in_flow)
        ):
            self._discard_anchors(span)
            self._replace_value(entry, new, allows_blocks)

    def _has_changed_alias(self, span: Span) -> bool:
        return any(item.kind == "alias" and item.anchor in self._changed_anchors for item in span.iter_spans())

    def _discard_anchors(self, span: Span) -> None:
        self._changed_anchors.update(item.anchor for item in span.iter_spans() if item.anchor and item.kind != "alias")

    def _replace_value(self, entry: _Entry, value: Any, allows_blocks: bool) -> None:
        """Replace the value of `entry`, and keep the comment on its first line."""
        span, text = entry.value, self.text
        head, body = self._render_value(entry, value) if allows_blocks else (format_inline(value), "")
        if not span.is_block:
            head_end = span.end
        elif span.kind == "scalar":
            head_end = self._find_match_end(_HEADER, span.start)
        elif "\n" in text[entry.indicator_end : span.children[0].start]:
            head_end = self._find_match_end(_PROPERTIES, entry.indicator_end)
        else:  # The collection starts on the line of its dash.
            head_end = span.end
        separator = " " if head and entry.start != entry.indicator_end else ""
        colon = ":" if entry.has_key and text[entry.indicator_end - 1] != ":" else ""
        self._edits.append((entry.indicator_end, head_end, colon + separator + head))
        if body or span.is_block:
            self._edits.append((self._find_line_end(head_end), self._find_line_end(span.end), body))

    def _render_value(self, entry: _Entry, value: Any) -> tuple[str, str]:
        """Return the text of `value` on the line of the key or dash, and on the lines after it."""
        collection, indicator = ({"key": value}, "key:") if entry.has_key else ([value], "-")
        lines = format_block(collection).removeprefix(indicator).removesuffix("\n")
        head, line_break, body = lines.partition("\n")
        head, body, span = head.strip(), _indent_lines(line_break + body, self._get_column(entry.start)), entry.value
        if head in ("|", "|-", "|+") and span.kind == "scalar" and span.is_block:
            # With the old indentation, the lines of text that did not change stay as they are.
            old_line, new_line = _INDENTED_LINE.search(self.text, span.start, span.end), _INDENTED_LINE.search(body)
            if old_line and new_line:
                body = body.replace(f"\n{new_line[1]}", f"\n{old_line[1]}")
        return head, body

    def _edit_flow_gap(self, gap: _Gap) -> None:
        added = [format_inline(singleton)[1:-1] for singleton in gap.added]
        if gap.following:
            start = (gap.removed or [gap.following])[0].start
            self._edits.append((start, gap.following.start, "".join(f"{item}, " for item in added)))
        elif gap.previous:
            end = (gap.removed or [gap.previous])[-1].value.end
            self._edits.append((gap.previous.value.end, end, "".join(f", {item}" for item in added)))

    def _edit_block_gap(self, gap: _Gap) -> None:
        first, *_ = filter(None, (gap.previous, *gap.removed, gap.following))
        column, removed = self._get_column(first.start), gap.removed
        lines = "".join(map(self._render_entry, gap.added))
        if gap.previous:
            position = self._find_entry_end(gap.previous)
            self._edits.append((position, position, _indent_lines(f"\n{lines}", column)[1:]))
        elif gap.following and self.text[first.start - column : first.start].strip():
            # The first entry shares its line with a dash, which has to stay.
            self._edits.append(
                (first.start, gap.following.start, _indent_lines(lines, column) + " " * column * bool(lines))
            )
            return
        else:
            position = first.start - column
            self._edits.append((position, position, _indent_lines(f"\n{lines}", column)[1:]))
        self._edits += [(entry.start - column, self._find_entry_end(entry), "") for entry in removed]

    def _render_entry(self, singleton: Any) -> str:
        if self.allows_blocks:
            return format_block(singleton)
        return f"{'- ' * isinstance(singleton, list)}{format_inline(singleton)[1:-1]}\n"

    def _get_column(self, index: int) -> int:
        return index - self.text.rfind("\n", 0, index) - 1

    def _find_match_end(self, pattern: re.Pattern[str], index: int) -> int:
        return match.end() if (match := pattern.match(self.text, index)) else index

    def _find_line_end(self, index: int) -> int:
        return self._find_match_end(_LINE_CONTENT, index)

    def _find_entry_end(self, entry: _Entry) -> int:
        """Return the start of the line after `entry` and after the comments that are indented below it."""
        comments = re.compile(rf"(?: {{{self._get_column(entry.start) + 1},}}#.*\n)*")
        return self._find_match_end(comments, self.text.index("\n", entry.value.end) + 1)


def _indent_lines(text: str, width: int) -> str:
    """Indent each non-empty line of `text` after the first."""
    return re.sub(r"\n(?=[^\n])", "\n" + " " * width, text)


def _list_values(collection: dict[Any, Any] | list[Any]) -> list[Any]:
    return list(collection.values()) if isinstance(collection, dict) else collection


def _has_line_break(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_line_break, _list_values(value)))
    return isinstance(value, str) and "\n" in value


def _match_entries(old: Any, new: Any) -> list[tuple[int, int]]:
    """Return the index in `old` and in `new` of each retained entry. A list's item may be retained with changes."""
    matcher = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False)
    return [
        pair
        for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        if operation == "equal" or isinstance(new, list)
        for pair in zip(range(old_start, old_end), range(new_start, new_end), strict=False)
    ]
