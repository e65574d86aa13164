"""Merges the chunks of a stream into the completion that a non-streaming request would have returned."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from orchestrator.core.llm.openai_transport.messages import (
    REASONING_BLOCK_FIELDS,
    REASONING_TEXT_FIELDS,
    SIGNATURE_FIELD,
    JsonObject,
    generate_call_id,
    split_message_text,
)

_BLOCK_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}
"""For each type of reasoning block that is streamed in fragments, the field to concatenate."""


class CompletionAccumulator:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._text: list[str] = []
        self._strings: defaultdict[str, list[str]] = defaultdict(list)
        self._blocks: defaultdict[str, list[JsonObject]] = defaultdict(list)
        self._signature: JsonObject | None = None
        self._calls = _ToolCallAccumulator()
        self._metadata: JsonObject = {}
        self._error: object = None

    def add_chunk(self, chunk: JsonObject) -> tuple[str, str]:
        """Merge `chunk` into the completion, and return its text and its reasoning."""
        choices = chunk.get("choices")
        choice = choices[0] if choices else {}
        if (finish_reason := choice.get("finish_reason")) or chunk.get("usage") or not self._metadata:
            # Some gateways append a chunk with the reason `stop` to a stream that has ended for another reason.
            if finish_reason and self.finish_reason in (None, "stop", "tool_calls"):
                self.finish_reason, self._error = finish_reason, choice.get("error")
            self._metadata.update({key: value for key, value in chunk.items() if value})
        delta = choice.get("delta") or {}
        if len(delta) == 1 and type(text := delta.get("content")) is str:
            self._text.append(text)
            return text, ""
        text, reasoning = split_message_text(delta)
        self._text.append(text)
        for name, value in delta.items():
            if value is not None and name != "content":
                self._add_field(name, value)
        return text, reasoning

    def _add_field(self, name: str, value: object) -> None:
        if isinstance(value, str):
            if name in REASONING_TEXT_FIELDS or name == "refusal":
                self._strings[name].append(value)
        elif isinstance(value, list):
            if name == "tool_calls":
                for fragment in value:
                    self._calls.add_fragment(fragment)
            elif name in REASONING_BLOCK_FIELDS:
                self._blocks[name] += value
        elif name == SIGNATURE_FIELD and isinstance(value, dict):
            self._signature = value

    def to_completion(self) -> JsonObject:
        used_ids: set[str | None] = {None}
        for call in self._calls.calls:
            call.id = generate_call_id() if call.id in used_ids else call.id
            used_ids.add(call.id)
        message = {
            "content": "".join(self._text),
            "tool_calls": [call.to_dict() for call in self._calls.calls],
            SIGNATURE_FIELD: self._signature,
            **{name: "".join(parts) for name, parts in self._strings.items()},
            **{name: _merge_blocks(fragments) for name, fragments in self._blocks.items()},
        }
        choice = {"message": message, "finish_reason": self.finish_reason, "error": self._error}
        return {**self._metadata, "choices": [choice]}


def _merge_blocks(fragments: list[JsonObject]) -> list[JsonObject]:
    """Return the reasoning blocks that `fragments` form. A signature is valid only with its block's whole text."""
    blocks = []
    for (block_type, _), group in groupby(fragments, lambda fragment: (fragment.get("type"), fragment.get("index"))):
        parts = list(group)
        if text_field := _BLOCK_TEXT_FIELDS.get(block_type or ""):
            fields = {key: value for part in parts for key, value in part.items() if value not in (None, "")}
            parts = [{**fields, text_field: "".join(part.get(text_field) or "" for part in parts)}]
        blocks += parts
    return blocks


@dataclass(slots=True)
class _StreamedCall:
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    signature: JsonObject | None = None

    def has_complete_arguments(self) -> bool:
        if not (self.arguments and self.arguments[-1].rstrip()[-1:] in ("}", "")):
            return False
        try:
            json.loads("".join(self.arguments), strict=False)
        except ValueError:
            return False
        return True

    def to_dict(self) -> JsonObject:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "function": function, SIGNATURE_FIELD: self.signature}


class _ToolCallAccumulator:
    """Assigns fragments to tool calls.

    OpenAI gives each call an index, and sends its id and name once. Other servers omit or repeat any of the three, so
    a fragment also starts a call if it has another name, or opens a JSON object after complete arguments.
    """

    def __init__(self) -> None:
        self.calls: list[_StreamedCall] = []
        self._by_index: dict[int | None, _StreamedCall] = {}
        self._by_id: dict[tuple[int | None, str], _StreamedCall] = {}

    def add_fragment(self, fragment: JsonObject) -> None:
        function, index, call_id = fragment.get("function") or {}, fragment.get("index"), fragment.get("id") or ""
        name, arguments = function.get("name") or "", function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = self._by_id.get((index, call_id)) or self._by_index.get(index)
        if call is None and not (name or call_id) and self.calls:
            call = self.calls[-1]
        if call and call.arguments == ["{}"] and arguments.startswith("{") and not (name or call_id):
            call.arguments.clear()  # The first fragment held a placeholder.
        if call and (call_id, name) == (call.id, call.name) and _is_resent(call, arguments):
            arguments = ""
        if call is None or _is_new_call(call, call_id, name, arguments):
            call = _StreamedCall(call_id or None, name or (call.name if call and call_id in ("", call.id) else ""))
            self.calls.append(call)
        self._by_index[index] = call
        if call_id:
            self._by_id[index, call_id] = call
        call.name, call.signature = call.name or name, fragment.get(SIGNATURE_FIELD) or call.signature
        if arguments:
            call.arguments.append(arguments)


def _is_resent(call: _StreamedCall, arguments: str) -> bool:
    """Return whether `arguments` repeats the complete arguments of `call`, as the last chunk of some servers does."""
    return arguments.startswith("{") and call.has_complete_arguments() and arguments == "".join(call.arguments)


def _is_new_call(call: _StreamedCall, call_id: str, name: str, arguments: str) -> bool:
    """Return whether a fragment with `call_id`, `name` and `arguments` does not continue `call`."""
    if name and call.name and name != call.name:
        return True
    opens_object = arguments.lstrip().startswith("{")
    if call_id and call_id != call.id:
        return (bool(name and call.name) and (opens_object or not arguments)) or call.has_complete_arguments()
    return opens_object and call.has_complete_arguments()
