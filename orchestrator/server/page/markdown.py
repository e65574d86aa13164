"""Renders complete or streaming model output as HTML that runs no scripts and loads no resources."""

from collections.abc import Sequence
from html import escape

import nh3
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

from orchestrator.core.types.javascript_values import try_parse_json_container

_CLOSING_MARKS = frozenset("*_`~|)>")
_MAX_LENGTH = 500_000
_MAX_MARKUP_COUNT = 20_000
_MARKUP_CHARACTERS = "\n*_`~|[]<>&\\"
_SHORT_BLOCK_LENGTH = 1500
_RERENDER_GROWTH_DIVISOR = 8
"""A long block is rendered again when its length has grown by 1/8, which keeps total cost linear."""


def _render_image(
    renderer: RendererHTML, tokens: Sequence[Token], index: int, options: OptionsDict, env: EnvType
) -> str:
    """Render a remote image as a link, because loading it would leak the model's URL to its host."""
    source, name = str(tokens[index].attrGet("src")), tokens[index].content
    if source.startswith("data:"):
        return renderer.image(tokens, index, options, env)
    return f'<a href="{escape(source)}">Image: {escape(name or source)}</a>'


_MARKDOWN = MarkdownIt("js-default", {"breaks": True})  # This preset escapes HTML in the text.
_MARKDOWN.add_render_rule("image", _render_image)
_CLEANER = nh3.Cleaner(
    url_schemes={"http", "https", "mailto", "data"}, set_tag_attribute_values={"a": {"target": "_blank"}}
)


def render_markdown(text: str) -> str:
    """Render `text` as HTML. JSON becomes a code block, because Markdown would consume its `*` and backslashes."""
    is_json = len(text) <= _MAX_LENGTH and isinstance(try_parse_json_container(text), dict | list)
    return _render_tokens(_build_code_block(text) if is_json else _parse_markdown(text))


def _build_code_block(text: str) -> list[Token]:
    return [Token("code_block", "code", 0, content=text)]


def _parse_markdown(text: str) -> list[Token]:
    """Parse `text`, or return it as a code block if rendering would block the event loop or multiply its size."""
    if len(text) > _MAX_LENGTH or sum(map(text.count, _MARKUP_CHARACTERS)) > _MAX_MARKUP_COUNT:
        return _build_code_block(text)
    # A table's short rows are padded to the width of its header.
    paragraphs = (paragraph.split("\n") for paragraph in text.split("\n\n") if "|" in paragraph)
    if sum(len(lines) * max(line.count("|") for line in lines) for lines in paragraphs) > _MAX_MARKUP_COUNT:
        return _build_code_block(text)
    tokens = _MARKDOWN.parse(text)
    # Each use of a link reference repeats its URL and title.
    attributes = (value for block in tokens for token in block.children or () for value in token.attrs.values())
    return _build_code_block(text) if sum(len(str(value)) for value in attributes) > _MAX_LENGTH else tokens


def _render_tokens(tokens: list[Token]) -> str:
    html = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})
    return html and _CLEANER.clean(html.encode(errors="replace").decode())  # User code can produce a lone surrogate.


class IncrementalMarkdown:
    """Renders streamed text. Only the last block can still change, so earlier blocks are sent once."""

    def __init__(self) -> None:
        self._open_block = ""
        self._unrendered_length = 0

    def append_text(self, text: str) -> dict[str, str]:
        """Return the update for the chunk `text`.

        The key `text` is plain text to append. After a render, `closed` is the HTML of the newly completed blocks and
        `open` is the HTML of the last block.
        """
        recent = self._open_block[-9:] + text
        self._open_block += text.replace("\r", "")
        self._unrendered_length += len(text)
        has_markup = len(self._open_block) < _SHORT_BLOCK_LENGTH and (
            "\n" in recent or not _CLOSING_MARKS.isdisjoint(text)
        )
        if not has_markup and self._unrendered_length * _RERENDER_GROWTH_DIVISOR < len(self._open_block):
            return {"text": text}
        self._unrendered_length = 0
        tokens, lines = _parse_markdown(self._open_block), self._open_block.split("\n")
        # A block that starts on the incomplete line may still merge with the previous one, as "2" does with a list.
        block_starts = [
            (i, t.map[0]) for i, t in enumerate(tokens) if t.map and not t.level and t.map[0] < len(lines) - 1
        ]
        index, line = block_starts[-1] if block_starts else (0, 0)
        self._open_block = "\n".join(lines[line:])
        # Markdown strips a trailing space outside code, but the next word needs it.
        space = " " if text.endswith(" ") and tokens and not tokens[-1].content else ""
        return {"closed": _render_tokens(tokens[:index]), "open": _render_tokens(tokens[index:]), "text": space}
