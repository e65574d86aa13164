"""Separates the `<think>` block at the start of a reply, which servers without a reasoning parser leave in its text."""

import re
from collections.abc import Callable
from typing import NamedTuple

_OPENING_TAG, _CLOSING_TAG = "<think>", "</think>"
_UNOPENED_BLOCK = re.compile(
    r"\s*+(?![{\[])(?P<reasoning>(?:[^<`]|<(?!/?think>)|`(?!``))*+)(?:(?<![ `'\"])|(?<=[.!?] ))</think>"
)
"""Reasoning whose opening tag was in the prompt template. A tag in JSON, code, quotes or a sentence is only text."""


class SplitText(NamedTuple):
    reasoning: str
    answer: str
    is_unclosed: bool


def split_reasoning(text: str) -> SplitText:
    """Split the complete reply `text` into its leading reasoning and its answer."""
    if match := _UNOPENED_BLOCK.match(text):
        return SplitText(match["reasoning"], text[match.end() :].lstrip(), False)
    reasoning, answer = list[str](), list[str]()
    splitter = ThinkTagSplitter(answer.append, reasoning.append)
    splitter.write(text)
    splitter.flush()
    return SplitText("".join(reasoning), "".join(answer), splitter.is_in_block)


class ThinkTagSplitter:
    """Passes the leading blocks of a stream to `on_thought`, and the rest to `on_text`. A tag may span chunks."""

    def __init__(self, on_text: Callable[[str], None], on_thought: Callable[[str], None] | None) -> None:
        self._on_text, self._on_thought = on_text, on_thought
        self._pending = ""
        self._leading_whitespace: list[str] = []
        self._is_in_answer = self._has_reasoning = False
        self.has_block = self.is_in_block = False

    def write(self, text: str) -> None:
        if self._is_in_answer:
            self._on_text(text)
            return
        text, self._pending = self._pending + text, ""
        while text:
            text = self._consume_block(text) if self.is_in_block else self._consume_start(text)

    def flush(self) -> None:
        if self.is_in_block:
            self._emit_thought(self._pending)
        elif not self._is_in_answer:
            self._start_answer(self._pending)
        self._pending = ""

    def _consume_start(self, text: str) -> str:
        """Consume `text` outside a block, and return the part that follows an opening tag."""
        stripped = text.lstrip()
        self._leading_whitespace.append(text[: len(text) - len(stripped)])
        if stripped.startswith(_OPENING_TAG):
            self.has_block = self.is_in_block = True
            return stripped.removeprefix(_OPENING_TAG)
        if _OPENING_TAG.startswith(stripped):
            self._pending = stripped
        else:
            self._start_answer(stripped)
        return ""

    def _consume_block(self, text: str) -> str:
        """Consume `text` inside a block, and return the part that follows the closing tag."""
        reasoning, tag, remainder = text.partition(_CLOSING_TAG)
        if tag:
            self.is_in_block = False
        elif (index := text.rfind("<")) >= 0 and _CLOSING_TAG.startswith(text[index:]):
            reasoning, self._pending = text[:index], text[index:]
        self._emit_thought(reasoning)
        return remainder

    def _emit_thought(self, text: str) -> None:
        if self._on_thought and (text := text if self._has_reasoning else text.lstrip()):
            self._has_reasoning = True
            self._on_thought(text)

    def _start_answer(self, text: str) -> None:
        self._is_in_answer = True
        if text := text if self.has_block else "".join([*self._leading_whitespace, text]):
            self._on_text(text)
