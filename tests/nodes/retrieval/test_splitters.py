"""The expected chunks are those of LangChain.js."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import FlowError
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.result import Source
from orchestrator.nodes.base.node import create_node
from tests.support.retrieval import get_page_contents, run_loader

RECURSIVE = "recursiveCharacterTextSplitter"


def run_splitter(type_, text, size, overlap, **inputs):
    spec = NodeSpec("splitter", type_, "Splitter", {"chunkSize": size, "chunkOverlap": overlap, **inputs})
    return list(create_node(spec, Environment()).split_sources([Source(text)]))


@pytest.mark.parametrize(
    ("type_", "text", "size", "overlap", "chunks"),
    [
        (RECURSIVE, "one two three four five", 10, 5, ["one two", "two three", "four five"]),
        (RECURSIVE, "ab\n\ncd\nefghijklm", 6, 0, ["ab", "cd", "efghi", "jklm"]),
        (RECURSIVE, "😀😀 😀😀", 6, 0, ["😀😀", "😀😀"]),
        (
            "characterTextSplitter",
            "aa\n\nbb\n\ncc\n\ntoo long to fit",
            6,
            2,
            ["aa\n\nbb", "bb\n\ncc", "too long to fit"],
        ),
        ("markdownTextSplitter", "# A\n\nx\n## B\n\ny\n## C\n\nz", 12, 0, ["# A\n\nx", "## B\n\ny", "## C\n\nz"]),
        ("htmlToMarkdownTextSplitter", "<h2>A</h2><p>x</p><h2>B</h2><p>y</p>", 10, 0, ["## A\n\nx", "## B\n\ny"]),
        ("tokenTextSplitter", "a b c d e f g", 3, 1, ["a b c", " c d e", " e f g"]),
    ],
)
def test_splitter_matches_langchain_js(type_, text, size, overlap, chunks):
    assert [chunk.text for chunk in run_splitter(type_, text, size, overlap)] == chunks


def test_recursive_splitter_falls_back_to_characters():
    assert [chunk.text for chunk in run_splitter(RECURSIVE, "ab|cdefgh", 4, 0, separators='["|"]')] == [
        "ab",
        "|cde",
        "fgh",
    ]


def test_markdown_splitter_splits_by_headers():
    chunks = run_splitter("markdownTextSplitter", "# A\nx\n### deep\ny\n## B\nz", 5, 0, splitByHeaders="h2")
    assert [chunk.text for chunk in chunks] == ["# A\nx\n### deep\ny", "## B\nz"]


def test_chunk_metadata_has_line_range():
    lines = [chunk.metadata["loc"]["lines"] for chunk in run_splitter(RECURSIVE, "a\nb\n\n\ncccc\n\ndddd", 5, 0)]
    assert lines == [{"from": 1, "to": 2}, {"from": 5, "to": 5}, {"from": 7, "to": 7}]


@given(st.text("ab \n", max_size=200), st.integers(2, 30))
def test_chunks_preserve_text_and_respect_chunk_size(text, size):
    chunks = [chunk.text for chunk in run_splitter(RECURSIVE, text, size, 0)]
    assert "".join("".join(chunks).split()) == "".join(text.split())
    assert all(len(chunk) <= size for chunk in chunks)


@pytest.mark.parametrize("zero", [0, "0"])
def test_zero_overlap_is_not_replaced_by_default(zero):
    splitter = RECURSIVE, {"chunkSize": 4, "chunkOverlap": zero}
    assert get_page_contents(run_loader("plainText", text="a b c d", splitter=splitter)) == ["a b", "c d"]


def test_overlap_not_below_chunk_size_is_rejected():
    with pytest.raises(FlowError, match="overlap, 200, is not less than the chunk size, 100"):
        run_loader("plainText", text="a", splitter=(RECURSIVE, {"chunkSize": 100}))


@given(
    st.sampled_from([RECURSIVE, "characterTextSplitter"]),
    st.lists(st.sampled_from(["word", " ", "\n", "\n\n"]), max_size=80),
    st.integers(0, 19),
)
def test_line_range_spans_first_and_last_word(type_, parts, overlap):
    text = "".join(
        f"<{'.'.join(parts[:index]).count(chr(10)) + 1}>" if part == "word" else part
        for index, part in enumerate(parts)
    )
    for chunk in run_splitter(type_, text, 400 if type_ == RECURSIVE and "><" in text else 20, overlap):
        numbers = re.findall(r"<(\d+)>", chunk.text)
        assert chunk.metadata["loc"]["lines"] == {"from": int(numbers[0]), "to": int(numbers[-1])}


@pytest.mark.parametrize(
    ("language", "chunks"),
    [
        ("python", ["x = 1", "def f():\n\n  y = 2"]),
        ("latex", ["a b c", "\\section{B}\n\nd e"]),
        ("unheard-of", ["aaaaa\nbbbbbbbb", "ccccccc"]),
    ],
)
def test_code_splitter_uses_language_separators(language, chunks):
    assert [
        chunk.text for chunk in run_splitter("codeTextSplitter", "\n".join(chunks), 20, 0, language=language)
    ] == chunks
