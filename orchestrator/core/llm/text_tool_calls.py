"""Recognizes tool calls in a reply's text, where a server leaves them if it cannot parse the model's format."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

_WRAPPERS = ("<tool_call>", "[TOOL_CALLS]", "<|python_tag|>", "```json", "```")
_SEPARATOR = re.compile(
    "(?:{})*+".format("|".join([r"[\s;,]", "</tool_call>", "</function>", *map(re.escape, _WRAPPERS)]))
)
_NAME_PREFIX = re.compile(r"(?:<function=([\w.-]++)>|([\w.-]++)\[ARGS\])\s*+")
"""The formats of Llama and Mistral, in which the tool's name precedes the arguments."""
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_CALL_KEYS = frozenset({"name", "id", "type", *_ARGUMENT_KEYS})
_CALL_MARKUP = re.compile(r"<tool_call>|<function=|<invoke name=|\[TOOL_CALLS\]|<[|｜](?:python_tag|tool.call)")
_JSON_STARTS = tuple(
    f'{bracket}{{"{key}'
    for bracket in ("", "[")
    for key in ('name"', 'type":"function"', 'function"', 'tool_calls"', *(f'{key}"' for key in _ARGUMENT_KEYS))
)
_CALL_STARTS = (
    *("<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>"),
    *(fence + start for fence in ("", "```", "```json") for start in _JSON_STARTS),
)
"""The possible starts of a call, without whitespace."""
_PARTIAL_STARTS = frozenset(start[:length] for start in _CALL_STARTS for length in range(len(start)))
_DECODER = json.JSONDecoder(strict=False)


def get_tool_names(tools: Iterable[dict[str, Any]]) -> list[str]:
    """Return the names of the functions among `tools`, which are definitions in OpenAI's format."""
    return [tool["function"]["name"] for tool in tools if "function" in tool]


def parse_text_calls(text: str, tool_names: Collection[str]) -> list[tuple[str, Any]]:
    """Return the names and arguments of the calls, if `text` consists only of calls of tools in `tool_names`.

    A call within other text is not returned, because the model may be quoting or explaining it.
    """
    calls: list[tuple[str, Any]] = []
    offset = 0
    try:
        while (offset := _skip_separators(text, offset)) < len(text):
            prefix = _NAME_PREFIX.match(text, offset)
            value, offset = _DECODER.raw_decode(text, prefix.end() if prefix else offset)
            calls += [(prefix[1] or prefix[2], value)] if prefix else _read_calls(value)
    except ValueError, RecursionError:
        return []
    return calls if all(name in tool_names for name, _ in calls) else []


def _skip_separators(text: str, offset: int) -> int:
    return match.end() if (match := _SEPARATOR.match(text, offset)) else offset


def _read_calls(value: Any) -> list[tuple[str, Any]]:
    """Return the calls in the JSON `value`. Raise `ValueError` if it holds anything else."""
    match value:
        case [*items] | {"tool_calls": [*items]}:
            return [call for item in items for call in _read_calls(item)]
        case {"function": dict() as function}:
            return _read_calls(function)
        case {"name": str() as name} if _CALL_KEYS.issuperset(value):
            for key in _ARGUMENT_KEYS:
                if isinstance(value.get(key), dict | str):
                    return [(name, value[key])]
    raise ValueError("The value is not a tool call.")


def contains_text_call(text: str, tool_names: Collection[str]) -> bool:
    """Return whether `text` appears to contain a call of a tool in `tool_names`, in any known format."""
    if _CALL_MARKUP.search(text):
        return True
    if not (names := "|".join(re.escape(name) for name in tool_names if name in text)):
        return False
    keys = "name|tool|tool_name|action|function"
    return bool(re.search(rf"""["'](?:{keys})["']\s*:\s*["'](?:{names})["']|\A[\s\[`]*(?:{names})\s*[({{]""", text))


class TextCallBuffer:
    """Forwards a stream to `on_text`, but buffers it completely if it starts like a tool call."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._parts: list[str] = []
        self._start = ""
        self._is_forwarding = self._is_call = False

    def write(self, text: str) -> None:
        if self._is_forwarding:
            self._on_text(text)
            return
        self._parts.append(text)
        if not self._is_call:
            self._start += "".join(text.split())
            self._is_call = self._start.startswith(_CALL_STARTS)
            if not self._is_call and self._start not in _PARTIAL_STARTS:
                self.flush()

    def flush(self) -> None:
        text, self._parts, self._is_forwarding = "".join(self._parts), [], True
        if text:
            self._on_text(text)
