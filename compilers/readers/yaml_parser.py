"""Parse YAML into JSON values, and record the line of every key and item.

Only `true`, `false`, `null` and numbers in JSON's syntax are not text, so `no`, `1:30`, `007` and dates keep their
spelling. Keys are always text. The values are built from libyaml's events, which bounds the depth and alias expansion.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml
from yaml.reader import ReaderError

from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.javascript_values import to_text

type KeyPath = tuple[str | int, ...]

MAX_DEPTH = 200
MAX_VALUE_COUNT = 500_000
MAX_ALIAS_SIZE = 20_000_000
"""The total size that aliases may add. A value counts as its text length plus `_VALUE_SIZE`."""
_VALUE_SIZE = 40
_CONSTANTS = (
    dict.fromkeys(("", "~", "null", "Null", "NULL"))
    | dict.fromkeys(("true", "True", "TRUE"), True)
    | dict.fromkeys(("false", "False", "FALSE"), False)
)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?P<fraction>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)")
_STANDARD_TAGS = frozenset({None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq"))})
_QUOTE_HINT = "Put quotes around text that starts with a symbol or contains ': ', or write it as a block after `|`."


@dataclass(frozen=True)
class SourceMap:
    lines: dict[KeyPath, int] = field(default_factory=dict)
    number_spellings: dict[KeyPath, str] = field(default_factory=dict)
    """The source text of each number that would be formatted differently, such as `1.10`."""

    def restore_spellings(self, path: KeyPath, value: Any) -> Any:
        """Return `value`, which is at `path`, with its source text in place of each number in `number_spellings`."""
        if not self.number_spellings:
            return value
        if isinstance(value, dict):
            return {key: self.restore_spellings((*path, key), item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.restore_spellings((*path, index), item) for index, item in enumerate(value)]
        return self.number_spellings.get(path, value)

    def find_line(self, path: KeyPath) -> int:
        """Return the line of `path` or else of its nearest ancestor, or 0 if the document has no source text."""
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 0)


class _Anchor(NamedTuple):
    value: Any
    size: int
    height: int


def parse_yaml(text: str) -> tuple[Any, SourceMap]:
    """Return the value of the only document in `text`. Raise `FlowError` with the line and the fix if it is invalid."""
    text = text.removeprefix("\ufeff")
    try:
        return _Parser(text).parse_document()
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, text) from None
    except ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise _create_error(line, f"{error.reason}", r'Remove it, or escape it in double quotes, as in "\e".') from None


def _get_line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _create_error(line: int, reason: str, fix: str) -> FlowError:
    return FlowError.from_problems([Problem("not-yaml", f"The YAML is invalid: {reason}.", fix, line=line)])


def _convert_syntax_error(error: yaml.MarkedYAMLError, text: str) -> FlowError:
    lines, reason = text.split("\n"), str(error.problem)
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    context_line = error.context_mark.line + 1 if error.context_mark else line
    if re.match(r" *\t", lines[min(line, len(lines)) - 1]):
        return _create_error(line, "the line is indented with a tab", "Indent it with spaces.")
    if "flow" in (context := error.context or "") or "quoted" in context or "simple key" in context:
        fix = "Close the bracket or the quote, or add the missing `,` or `:`."
        return _create_error(context_line, f"{reason} {context} that starts on this line", f"{fix} {_QUOTE_HINT}")
    return _create_error(line, reason, f"Indent the line like the other keys of its mapping. {_QUOTE_HINT}")


class _Parser:
    def __init__(self, text: str) -> None:
        self._get_event: Any = yaml.CSafeLoader(text).get_event
        self._source_map = SourceMap()
        self._anchors: dict[str, _Anchor] = {}
        self._size = self._alias_size = self._deepest = 0

    def parse_document(self) -> tuple[Any, SourceMap]:
        self._get_event()
        if isinstance(self._get_event(), yaml.StreamEndEvent):
            return None, self._source_map
        document = self._parse_value(self._get_event(), ())
        self._get_event()
        if isinstance(event := self._get_event(), yaml.DocumentStartEvent):
            raise self._reject_event(event, "a second document starts here", "Put each flow in a file of its own.")
        return document, self._source_map

    def _reject_event(self, event: Any, reason: str, fix: str) -> FlowError:
        return _create_error(_get_line(event), reason, fix)

    def _parse_value(self, event: Any, path: KeyPath) -> Any:
        if len(self._source_map.lines) > MAX_VALUE_COUNT:
            raise self._reject_event(event, f"it has more than {MAX_VALUE_COUNT:,} values", "Split the flow.")
        if type(event) is yaml.AliasEvent:
            return self._resolve_alias(event, len(path))
        if event.tag not in _STANDARD_TAGS:
            raise self._reject_event(event, f"the tag {event.tag} is not supported", f"Remove it. {_QUOTE_HINT}")
        if event.anchor is None:
            return self._parse_content(event, path)
        initial_size, outer_deepest, self._deepest = self._size, self._deepest, len(path)
        value = self._parse_content(event, path)
        self._anchors[event.anchor] = _Anchor(value, self._size - initial_size, self._deepest - len(path))
        self._deepest = max(self._deepest, outer_deepest)
        return value

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        if (anchor := self._anchors.get(event.anchor)) is None:
            fix = f"Define &{event.anchor} on an earlier value. {_QUOTE_HINT}"
            raise self._reject_event(event, f"the alias *{event.anchor} has no complete anchor before it", fix)
        self._size += anchor.size
        self._alias_size += anchor.size
        if self._alias_size > MAX_ALIAS_SIZE:
            reason = f"its aliases expand to more than {MAX_ALIAS_SIZE // 10**6} MB"
            raise self._reject_event(event, reason, "Use fewer aliases.")
        self._record_depth(event, depth + anchor.height)
        return anchor.value

    def _record_depth(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._reject_event(event, f"values are nested more than {MAX_DEPTH} levels deep", "Nest them less.")
        self._deepest = max(self._deepest, depth)

    def _parse_content(self, event: Any, path: KeyPath) -> Any:
        if type(event) is not yaml.ScalarEvent:
            self._size += _VALUE_SIZE
            self._record_depth(event, len(path))
            return self._parse_mapping(path) if type(event) is yaml.MappingStartEvent else self._parse_sequence(path)
        text: str = event.value
        self._size += _VALUE_SIZE + len(text)
        if event.style or event.tag:
            return text
        if not (number := _NUMBER.fullmatch(text)):
            return _CONSTANTS.get(text, text)
        if not number["fraction"]:
            return int(text)
        if to_text(value := float(text)) != text:
            self._source_map.number_spellings[path] = text
        return value if math.isfinite(value) else text

    def _parse_sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while type(event := self._get_event()) is not yaml.SequenceEndEvent:
            item_path = (*path, len(items))
            self._source_map.lines[item_path] = _get_line(event)
            items.append(self._parse_value(event, item_path))
        return items

    def _parse_mapping(self, path: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        lines = self._source_map.lines
        while type(event := self._get_event()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                fix = 'Put quotes around text that starts with a placeholder, as in "{{question}}".'
                raise self._reject_event(event, "a key is not text", fix)
            key, key_path = event.value, (*path, event.value)
            if key_path in lines:
                reason = f"the key {key} is already on line {lines[key_path]}"
                raise self._reject_event(event, reason, "Rename or remove one of them.")
            lines[key_path] = _get_line(event)
            self._size += len(key)
            value = self._parse_value(self._get_event(), key_path)
            if key != "<<" or event.style:
                mapping[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._reject_event(event, "the value of << is not a mapping", "Give it a mapping's alias.")
                merged |= {name: item for name, item in source.items() if name not in merged}
        return merged | mapping if merged else mapping
