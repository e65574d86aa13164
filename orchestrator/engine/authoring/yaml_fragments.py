"""The YAML text of single values, in the style of `format_yaml`."""

import io
import json
import re
from typing import Any

from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, FoldedScalarString, LiteralScalarString

from orchestrator.compilers.readers.yaml_emitter import apply_styles, create_round_trip_yaml


def format_block(collection: dict[str, Any] | list[Any]) -> str:
    """Return the lines of `collection` in block style, starting in the first column."""
    styled = apply_styles(collection)
    styled.fa.set_block_style()
    text = _dump_styled(styled)
    return re.sub(r"(?m)^  ", "", text) if isinstance(collection, list) else text


def format_inline(value: Any) -> str:
    """Return `value` on one line, in a form that is valid inside a flow collection."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{format_inline(key)}: {format_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(format_inline, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    styled = apply_styles(value)
    is_block = isinstance(styled, LiteralScalarString | FoldedScalarString)
    sequence = CommentedSeq([DoubleQuotedScalarString(value) if is_block else styled])
    sequence.fa.set_flow_style()
    return _dump_styled(sequence).strip()[1:-1]


def _dump_styled(styled: Any) -> str:
    create_round_trip_yaml().dump(styled, stream := io.StringIO())
    return re.sub(r"(?m)^\.\.\.\n\Z", "", stream.getvalue())
