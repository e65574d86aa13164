"""Decodes backslash escapes, percent-encoding and HTML entities, and maps positions back to the encoded text."""

import html
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

type Span = tuple[int, int]

_MAX_DEPTH = 4
_HEX = "[0-9a-fA-F]"
_CONTINUATION_BYTE = f"%[89abAB]{_HEX}"
# Each alternative begins with a literal character, which lets the engine skip ordinary text.
_ESCAPE = re.compile(
    rf"""\\(?:u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}} | u{_HEX}{{4}} | x{_HEX}{{2}} | ["'\\/bfnrt])
    | %(?:[0-7]{_HEX} | [cdCD]{_HEX}{_CONTINUATION_BYTE} | [eE]{_HEX}(?:{_CONTINUATION_BYTE}){{2}}
        | [fF][0-4](?:{_CONTINUATION_BYTE}){{3}})
    | &(?:\#[0-9]{{1,7}} | \#[xX]{_HEX}{{1,6}} | [A-Za-z][A-Za-z0-9]{{1,31}});""",
    re.VERBOSE,
)


@lru_cache(maxsize=4096)
def _decode_escape(escape: str) -> str:
    if escape[0] == "%":
        return unquote(escape)
    if escape[0] == "&":
        return html.unescape(escape)
    if escape == r"\/":
        return "/"
    code_units = escape.encode().decode("unicode_escape").encode("utf-16", "surrogatepass")
    return code_units.decode("utf-16", "surrogatepass")  # This joins a surrogate pair.


def decode_layers(text: str) -> list[str]:
    """Return `text`, followed by the result of each pass that removes one level of escaping from it."""
    layers = [text]
    while len(layers) <= _MAX_DEPTH and ("\\" in text or "%" in text or "&" in text):
        text = _ESCAPE.sub(lambda escape: _decode_escape(escape[0]), text)
        if text == layers[-1]:
            break
        layers.append(text)
    return layers


def map_spans(spans: Iterable[Span], encoded_text: str) -> list[Span]:
    """Convert `spans` in the layer that follows `encoded_text` to spans in `encoded_text`."""
    decoded_ends, shifts = array("q", [0]), array("q", [0])
    for escape in _ESCAPE.finditer(encoded_text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_decode_escape(escape[0])))
        decoded_ends.append(escape.end() - shifts[-1])

    def map_index(index: int) -> int:
        return index + shifts[bisect_right(decoded_ends, index) - 1]

    return [(map_index(start), map_index(end)) for start, end in spans]
