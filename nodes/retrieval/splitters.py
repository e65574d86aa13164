"""Text splitters.

They split at the same positions as LangChain.js, which sometimes differs from LangChain for Python.
"""

import os
import re
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple, Self

from pydantic import NonNegativeInt, PositiveInt

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.fields import Json
from orchestrator.core.types.result import Source
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.text_extraction import convert_html

_TEXT_SEPARATORS = ["\n\n", "\n", " ", ""]
_MARKDOWN_SEPARATORS = [
    *(f"\n{'#' * n} " for n in range(2, 7)),
    "```\n\n",
    *(f"\n\n{mark * 3}\n\n" for mark in "*-_"),
    *_TEXT_SEPARATORS,
]
_APPROXIMATE_TOKEN = re.compile(r" ?[A-Za-z]{1,8}| ?[0-9]{1,3}| ?\S|\s{1,8}")


def _get_utf16_length(text: str) -> int:
    """Return the length of `text` in UTF-16 code units, as JavaScript does."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


class TextSpan(NamedTuple):
    """A chunk and its start and end offsets in the source text."""

    start: int
    end: int
    text: str


def _to_spans(pieces: Sequence[str], start: int = 0, gap: int = 0) -> Iterator[TextSpan]:
    """Yield a span for each non-empty piece. The pieces begin at offset `start` and are `gap` characters apart."""
    starts = accumulate((len(piece) + gap for piece in pieces), initial=start)
    return (
        TextSpan(offset, offset + len(piece), piece) for offset, piece in zip(starts, pieces, strict=False) if piece
    )


def _join_spans(pieces: Sequence[TextSpan], separator: str = "") -> Iterator[TextSpan]:
    if text := separator.join([piece.text for piece in pieces]).strip():
        yield TextSpan(pieces[0].start, pieces[-1].end, text)


class Splitter(Component):
    tested = "real"

    chunk_size: PositiveInt = 1000
    """The maximum size of a chunk in characters, or in tokens for `tokenTextSplitter`."""
    chunk_overlap: NonNegativeInt = 200
    """The size of the overlap of consecutive chunks, which must be less than `chunkSize`."""

    @abstractmethod
    def split_text(self, text: str) -> Iterable[TextSpan]: ...

    def prepare_text(self, text: str) -> str:
        return text

    def problems(self) -> Iterable[Problem]:
        if self.chunk_overlap >= self.chunk_size:
            cause = f"The chunk overlap, {self.chunk_overlap}, is not less than the chunk size, {self.chunk_size}."
            yield Problem("bad-input", cause, "Lower the overlap.")

    async def build(self, ctx: Context) -> Self:
        if problems := [problem for problem in self.problems() if problem.fatal]:  # An override can be invalid.
            raise FlowError.from_problems(problems)
        return self

    def split_sources(self, sources: Iterable[Source]) -> Iterator[Source]:
        """Yield the chunks of `sources`, each with the metadata of its source and its line range."""
        for source in sources:
            budget = ExpansionBudget(self.env.limits, -len(source.text))
            yield from budget.count_parts("The split document", self._split_source(source))

    def _split_source(self, source: Source) -> Iterator[Source]:
        text, position, line = self.prepare_text(source.text), 0, 1
        location = source.metadata["loc"] if isinstance(source.metadata.get("loc"), dict) else {}
        for start, end, chunk in self.split_text(text):
            line, position = line + text.count("\n", position, start), start
            span = text[start:end]
            content = span if span == chunk else span.strip()
            first_line = line + span.count("\n", 0, span.find(content))
            lines = {"from": first_line, "to": first_line + content.count("\n")}
            yield Source(chunk, {**source.metadata, "loc": {**location, "lines": lines}})

    def merge_spans(self, pieces: Iterable[TextSpan], separator: str = "") -> Iterator[TextSpan]:
        """Join `pieces` with `separator` into chunks, each of which overlaps the end of the previous one."""
        buffered: deque[TextSpan] = deque()
        buffered_length = 0
        for piece in pieces:
            available_length = self.chunk_size - _get_utf16_length(piece.text)
            if buffered and buffered_length + len(buffered) * len(separator) > available_length:
                yield from _join_spans(buffered, separator)
                while buffered and (
                    buffered_length > self.chunk_overlap
                    or buffered_length + len(buffered) * len(separator) > available_length
                ):
                    buffered_length -= _get_utf16_length(buffered.popleft().text)
            buffered.append(piece)
            buffered_length += self.chunk_size - available_length
        yield from _join_spans(buffered, separator)


class CharacterSplitter(Splitter, export="characterTextSplitter"):
    """Splits text at one separator."""

    separator: str = "\n\n"
    """The text at which the document is split."""

    def split_text(self, text: str) -> Iterable[TextSpan]:
        return self.merge_spans(_to_spans(text.split(self.separator), gap=len(self.separator)), self.separator)


class RecursiveSplitter(Splitter, export="recursiveCharacterTextSplitter"):
    """Splits text at paragraphs, and splits oversized pieces at lines, words and characters."""

    separators: Json[list[str]] = _TEXT_SEPARATORS
    """The separators, in the order in which they are tried."""

    def split_text(self, text: str) -> Iterable[TextSpan]:
        return self._split_span(TextSpan(0, len(text), text), self.separators or _TEXT_SEPARATORS)

    def _split_span(self, span: TextSpan, separators: Sequence[str]) -> Iterator[TextSpan]:
        index = next((index for index, separator in enumerate(separators) if separator in span.text), None)
        if index is None:
            yield from self.merge_spans([span]) if _get_utf16_length(span.text) < self.chunk_size else [span]
            return
        pieces = re.split(f"(?={re.escape(separators[index])})", span.text) if separators[index] else span.text
        for fits, group in groupby(
            _to_spans(pieces, span.start), lambda piece: _get_utf16_length(piece.text) < self.chunk_size
        ):
            if fits:
                yield from self.merge_spans(group)
            else:
                for piece in group:
                    yield from (
                        self._split_span(piece, separators[index + 1 :] or [""]) if separators[index] else [piece]
                    )


class CodeSplitter(RecursiveSplitter, export="codeTextSplitter"):
    """Splits source code at the definitions and statements of its language, and then as plain text."""

    language: str
    """The programming language, such as `python` or `js`. It determines the separators."""

    def split_text(self, text: str) -> Iterable[TextSpan]:
        return self._split_span(TextSpan(0, len(text), text), _get_language_separators(self.language))


def _get_language_separators(language: str) -> list[str]:
    """Derive LangChain.js's separators from the patterns of LangChain for Python, whose HTML tags lack the `>`."""
    from langchain_text_splitters import Language, RecursiveCharacterTextSplitter

    if language == "markdown":
        return _MARKDOWN_SEPARATORS
    if language not in set(Language):
        return _TEXT_SEPARATORS
    patterns = RecursiveCharacterTextSplitter.get_separators_for_language(Language(language))
    separators = [re.sub(r"\\(.)", r"\1", pattern) for pattern in patterns if pattern not in _TEXT_SEPARATORS]
    return [*(f"{mark}>" for mark in separators), " ", ""] if language == "html" else separators + _TEXT_SEPARATORS


class MarkdownSplitter(RecursiveSplitter, export="markdownTextSplitter"):
    """Splits Markdown at its headings, and then as plain text."""

    separators: Json[list[str]] = _MARKDOWN_SEPARATORS
    split_by_headers: str = "disabled"
    """A level from `h1` to `h6` makes each section down to that level one chunk, of any size."""

    def split_text(self, text: str) -> Iterable[TextSpan]:
        if not (level := re.fullmatch(r"h([1-6])", self.split_by_headers)):
            return super().split_text(text)
        sections = _to_spans(re.split(rf"(?m)^(?=#{{1,{level[1]}}}[^\S\n])", text))
        return (chunk for section in sections for chunk in _join_spans([section]))


class HtmlSplitter(MarkdownSplitter, export="htmlToMarkdownTextSplitter"):
    """Converts HTML to Markdown, and splits the result."""

    def prepare_text(self, text: str) -> str:
        return convert_html("The HTML document", text, ExpansionBudget(self.env.limits))


class TokenSplitter(Splitter, export="tokenTextSplitter"):
    """Splits text into chunks with a fixed number of tokens."""

    encoding_name: str = "gpt2"
    """The tiktoken encoding. Without `TIKTOKEN_CACHE_DIR`, tokens are estimated instead."""

    @property
    def _cache_directory(self) -> str | None:
        """The directory for the tables that tiktoken downloads. Without one, tokens are estimated."""
        return self.env.policy.substitute_value(os.environ.get("TIKTOKEN_CACHE_DIR"), None)

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if self._cache_directory is None:
            fix = "To count with tiktoken, set TIKTOKEN_CACHE_DIR to a directory for its tables."
            yield Problem("unhonoured", "Tokens are estimated.", fix, fatal=False)

    def split_text(self, text: str) -> Iterable[TextSpan]:
        if self._cache_directory is not None:
            from tiktoken import get_encoding

            encoding = get_encoding(self.encoding_name)
            starts = encoding.decode_with_offsets(encoding.encode_ordinary(text))[1]
        else:
            starts = [token.start() for token in _APPROXIMATE_TOKEN.finditer(text)]
        token_count, size, overlap = len(starts), self.chunk_size, self.chunk_overlap
        starts.append(len(text))
        first_indexes = range(0, max(token_count - overlap, 1), size - overlap)
        spans = ((starts[first_index], starts[min(first_index + size, token_count)]) for first_index in first_indexes)
        return (TextSpan(start, end, text[start:end]) for start, end in spans)
