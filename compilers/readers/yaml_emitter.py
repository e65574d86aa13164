"""Format a flow document as YAML, with prompts and code as block text and short collections on one line."""

import io
import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import (
    DoubleQuotedScalarString,
    FoldedScalarString,
    LiteralScalarString,
    SingleQuotedScalarString,
)

from orchestrator.compilers.readers.yaml_parser import parse_yaml
from orchestrator.core.types.errors import FlowError

_LINE_WIDTH = 100
_INLINE_WIDTH = 72
_NEEDS_ESCAPE = re.compile("[^\t\n -~\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\U00010000-\U0010ffff]")
_WORD_GAP = re.compile(r"(?<=\S) (?=\S)")
_PLAIN_TEXT = re.compile(r"(?![\d_])[\w$/][^:#,?\[\]{}\t]*(?<! )|https?://[\w./%=&-]*")
_PROSE = re.compile(r"[^\W\d_][^ :?]* [^:?]*")
_YAML_KEYWORDS = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})


def create_round_trip_yaml() -> YAML:
    """Return a ruamel.yaml instance that reads and writes the output of `format_yaml` without changing it."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 2**30
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.emitter.brace_single_entry_mapping_in_flow_sequence = True  # It writes [{ref: a}] and not [ref: a].
    return yaml


def format_yaml(document: Mapping[str, Any]) -> str:
    """Return the YAML of `document`. Raise `FlowError` unless it is parsed as `document` again."""
    styled, stream = apply_styles(document), io.StringIO()
    styled.fa.set_block_style()
    styled["nodes"].fa.set_block_style()
    create_round_trip_yaml().dump(styled, stream)
    if parse_yaml(text := stream.getvalue())[0] != document:
        raise FlowError(
            "The flow has a value that YAML would change, such as NaN.", "Remove it, or keep the flow as JSON."
        )
    return text


def apply_styles(value: Any) -> Any:
    """Return the JSON value `value` as ruamel.yaml data in which each text and collection has its style."""
    collection: CommentedMap | CommentedSeq
    if isinstance(value, Mapping):
        collection = CommentedMap(
            (_style_line(key) if isinstance(key, str) else key, apply_styles(item)) for key, item in value.items()
        )
    elif isinstance(value, list | tuple):
        collection = CommentedSeq(map(apply_styles, value))
    else:
        return _style_text(value) if isinstance(value, str) else value
    if len(text := repr(value).replace("'", "")) <= _INLINE_WIDTH and "\\n" not in text and "None" not in text:
        collection.fa.set_flow_style()
    return collection


def _style_line(text: str) -> Any:
    """Return `text` with quotes if YAML 1.1 or 1.2 could read it as anything else."""
    if _NEEDS_ESCAPE.search(text) or "\n" in text or "\t" in text:
        return DoubleQuotedScalarString(text)
    if _PLAIN_TEXT.fullmatch(text) and text.lower() not in _YAML_KEYWORDS:
        return text
    if _PROSE.fullmatch(text):  # The emitter quotes it where its punctuation requires that.
        return text
    return SingleQuotedScalarString(text) if '"' in text else DoubleQuotedScalarString(text)


def _style_text(text: str) -> Any:
    if _NEEDS_ESCAPE.search(text) or not text.strip():
        return DoubleQuotedScalarString(text)
    if "\n" in text:
        # libyaml rejects a tab where it detects a block's indentation.
        return DoubleQuotedScalarString(text) if text.startswith("\t") else LiteralScalarString(text)
    if len(text) <= _LINE_WIDTH or text[0].isspace():
        return _style_line(text)
    fold_indices = [0]
    for gap in _WORD_GAP.finditer(text):
        if gap.start() - fold_indices[-1] > _LINE_WIDTH - 15:
            fold_indices.append(gap.start())
    folded = FoldedScalarString(text)
    folded.fold_pos = fold_indices[1:]
    return folded
