"""Replacement of the history in a model call by ranges of the session's message log, and the inverse.

Every request may repeat the whole history. A range has a constant size, so the size of a session stays linear.
In a compacted call, a message is one of these:

- A message in OpenAI's format.
- `{"range": ..., "envelopes": ...}`: the messages of the range. `envelopes` has, by author, the fields that were sent
  in place of the stored ones.
- A message with `parts` in place of `content`. A part is a string, or a range with the `separators` of its texts.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from orchestrator.core.runtime.journal import deserialize_as
from orchestrator.core.types.messages import Message
from orchestrator.core.types.result import ModelCall, Usage

type JsonObject = dict[str, Any]
type Range = Sequence[Any]
"""The log's name, then the turn number and the index of the first message, then those of the last."""
type LogGetter = Callable[[str], MessageLog]
"""Returns the log of a name."""

_MIN_EMBEDDED_LENGTH = 256
_MAX_SEPARATOR_LENGTH = 128
_MAX_EMBEDDED_RANGE_COUNT = 4


class HistoryIndex:
    """The messages of a history that were read from a message log."""

    def __init__(self, history: Sequence[Message]) -> None:
        self.messages = [message for message in history if message.position]

    @cached_property
    def first_indexes(self) -> dict[str, int]:
        """The index of the first message with each text."""
        return {self.messages[index].model_text: index for index in reversed(range(len(self.messages)))}

    def is_successor(self, index: int) -> bool:
        """Return whether the message at `index` directly follows the previous one in the log."""
        if not 0 < index < len(self.messages):
            return False
        previous, current = self.messages[index - 1].position, self.messages[index].position
        return bool(previous and current and current.ordinal == previous.ordinal + 1)

    def get_range(self, first_index: int, last_index: int) -> Range:
        first, last = self.messages[first_index].position, self.messages[last_index].position
        assert first and last
        return first.log, first.turn, first.offset, last.turn, last.offset

    @cached_property
    def log(self) -> MessageLog:
        return MessageLog({message.position[1:3]: message for message in self.messages if message.position})


def compact_call(call: ModelCall, history: HistoryIndex) -> JsonObject:
    """Return `call` as JSON data in which ranges replace the messages of `history`."""
    items, offset = list[JsonObject](), 0
    while offset < len(call.messages):
        item, count = _match_messages(call.messages, offset, history)
        items.append(item)
        offset += count
    return {name: getattr(call, name) for name in call.__slots__} | {"messages": items}


class MessageLog:
    """The messages of a log that ranges can select, by turn number and offset, in order."""

    def __init__(self, messages: Mapping[tuple[int, int], Message]) -> None:
        self._positions, self._messages = list(messages), list(messages.values())
        self._sent_forms: dict[str, list[JsonObject]] = {}

    def read_messages(self, span: Range) -> list[Message]:
        return self._messages[self._find_slice(span)]

    def read_sent_messages(self, span: Range, envelopes: JsonObject) -> list[JsonObject]:
        """Return the messages of `span` as they were sent. Calls share the dicts, since each repeats the history."""
        if (key := repr(envelopes)) not in self._sent_forms:
            self._sent_forms[key] = [_apply_envelope(message, envelopes) for message in self._messages]
        return self._sent_forms[key][self._find_slice(span)]

    def _find_slice(self, span: Range) -> slice:
        return slice(bisect_left(self._positions, tuple(span[1:3])), bisect_right(self._positions, tuple(span[3:])))


def expand_call(data: JsonObject, get_log: LogGetter) -> ModelCall:
    """Reverse `compact_call`. The messages of turns that were deleted since are omitted."""
    messages = list[JsonObject]()
    for item in data["messages"]:
        if "range" in item:
            messages += get_log(item["range"][0]).read_sent_messages(item["range"], item["envelopes"])
        elif "parts" in item:
            content = "".join(_expand_part(part, get_log) for part in item["parts"])
            messages.append({name: value for name, value in item.items() if name != "parts"} | {"content": content})
        else:
            messages.append(item)
    fields: JsonObject = data | {"messages": messages, "usage": deserialize_as(Usage, data["usage"])}
    return ModelCall(**fields)


def _get_author(message: Message) -> str:
    return f"{message.role}:{message.name}"


def _apply_envelope(message: Message, envelopes: JsonObject) -> JsonObject:
    envelope = envelopes.get(_get_author(message)) if envelopes else None
    return envelope | {"content": message.model_text} if envelope else message.to_openai()


def _match_messages(sent: Sequence[JsonObject], offset: int, history: HistoryIndex) -> tuple[JsonObject, int]:
    """Return the item for the messages of `sent` from `offset` on, and the number of messages that it replaces."""
    content = sent[offset].get("content") or ""
    if not isinstance(content, str):
        return _match_image_message(sent[offset], history), 1
    first_index = index = history.first_indexes.get(content, -1)
    envelopes: dict[str, JsonObject | None] = {}
    for message in sent[offset:] if first_index >= 0 else ():
        if index > first_index and not history.is_successor(index):
            break
        stored, envelope = history.messages[index], None
        if message != stored.to_openai():
            if message.get("content") != stored.model_text:
                break
            envelope = {name: value for name, value in message.items() if name != "content"}
        if envelopes.setdefault(_get_author(stored), envelope) != envelope:
            break
        index += 1
    if index > first_index:
        changed = {author: envelope for author, envelope in envelopes.items() if envelope}
        return {"range": history.get_range(first_index, index - 1), "envelopes": changed}, index - first_index
    if len(parts := _split_text(content, history)) == 1:
        return sent[offset], 1
    return {name: value for name, value in sent[offset].items() if name != "content"} | {"parts": parts}, 1


def _match_image_message(sent: JsonObject, history: HistoryIndex) -> JsonObject:
    """Return the range of the message in `history` that equals `sent`, so that its images are stored once."""
    for index, stored in enumerate(history.messages):
        if stored.images and stored.to_openai() == sent:
            return {"range": history.get_range(index, index), "envelopes": {}}
    return sent


def _get_text(message: Message, is_escaped: bool) -> str:
    return json.dumps(message.content, ensure_ascii=False)[1:-1] if is_escaped else message.content


def _split_text(text: str, history: HistoryIndex) -> list[Any]:
    """Split `text` into strings and the ranges of `history` that it contains as a transcript or as JSON."""
    parts = list[Any]()
    for _ in range(_MAX_EMBEDDED_RANGE_COUNT):
        if len(text) < _MIN_EMBEDDED_LENGTH:
            break
        # A template may strip the last message, and a prompt may omit it.
        matches = [
            match
            for last_index in range(len(history.messages))[-2:]
            for is_escaped in (False, True)
            if (match := _match_text(text, history, last_index, is_escaped))
        ]
        if not matches:
            break
        start, end, part = max(matches, key=lambda match: match[1] - match[0])
        text, parts = text[:start], [part, text[end:], *parts]
    return [text, *parts]


def _match_text(
    text: str, history: HistoryIndex, last_index: int, is_escaped: bool
) -> tuple[int, int, JsonObject] | None:
    """Return the start and end in `text` of the messages that end at `last_index`, and the part that replaces them."""
    last_text = _get_text(history.messages[last_index], is_escaped)
    if not last_text or (start := text.rfind(last_text)) < 0:
        return None
    end, index, separators = start + len(last_text), last_index, dict[str, str]()
    while history.is_successor(index):
        previous, current = history.messages[index - 1 : index + 1]
        previous_text, roles = _get_text(previous, is_escaped), f"{previous.role}:{current.role}"
        if roles not in separators:
            offset = text.rfind(previous_text, max(start - len(previous_text) - _MAX_SEPARATOR_LENGTH, 0), start)
            if offset < 0:
                break
            separators[roles] = text[offset + len(previous_text) : start]
        if not text.endswith(previous_text + separators[roles], 0, start):
            break
        start, index = start - len(previous_text) - len(separators[roles]), index - 1
    return start, end, {"range": history.get_range(index, last_index), "separators": separators, "escaped": is_escaped}


def _expand_part(part: str | JsonObject, get_log: LogGetter) -> str:
    if isinstance(part, str):
        return part
    pieces, previous_role = list[str](), ""
    for message in get_log(part["range"][0]).read_messages(part["range"]):
        separator = part["separators"].get(f"{previous_role}:{message.role}", "\n") if previous_role else ""
        pieces += separator, _get_text(message, part["escaped"])
        previous_role = message.role
    return "".join(pieces)
