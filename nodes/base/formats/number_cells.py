"""Parses the numbers in a table's cells, with their separators, signs and units."""

import re
import unicodedata
from typing import NamedTuple

from orchestrator.nodes.base.formats.tables import CURRENCY, UNIT_PATTERN, NumericCell

DECIMAL_SEPARATORS = ".,"
MAGNITUDE_EXPONENTS = {
    **dict.fromkeys(("k", "K", "thousand"), 3),
    **dict.fromkeys(("m", "M", "mn", "Mio", "million"), 6),
    **dict.fromkeys(("B", "bn", "Mrd", "billion"), 9),
    "万": 4,
    "亿": 8,
    "": 0,
}
_MONETARY_MAGNITUDES = ("m", "B")
"""Without a currency, these are more often metres or part of a code such as 12B."""
_MAX_NUMBER_LENGTH = 60
_NUMBER_PATTERN = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<prefix>{CURRENCY})? ?(?P<inner_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?)(?P<exponent>[eE][-+]?\d{1,3})?(?P<trailing_sign>-?)"
    rf"(?: ?(?P<magnitude>{'|'.join(filter(None, MAGNITUDE_EXPONENTS))})(?![A-Za-z])\.?)?"
    r"(?P<suffix> ?[^\d\s.,-]{1,12}\.?)?"
)
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?P<fraction>\.([0-9]{1,2}|[0-9]{4,}))?")
"""Matches most numeric cells. Three digits after the point could be a group of thousands."""
_DIGIT_PATTERNS = {
    decimal: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group}' ]\d\d)*([{group}' ]\d{{3}})+)([{decimal}]\d+)?")
    for decimal, group in (".,", ",.")
}
_NOTATIONS = (
    (re.compile(rf"({CURRENCY})? ?\((.+)\)"), r"-\1\2"),  # A negative amount in an accounting format.
    (re.compile(rf"({CURRENCY}) ?-"), r"\g<1>0"),  # Zero in an accounting format.
    (re.compile(r"(.*\d)([.,])--?(\D*)"), r"\1\g<2>00\3"),  # A whole amount, such as "12,-".
)


class Number(NamedTuple):
    values: dict[str, float]
    """The value under each decimal separator with which the cell is well-formed."""
    unit: str
    magnitude: str
    """A key of `MAGNITUDE_EXPONENTS`, which is not applied to `values`."""


def parse_number(cell: str) -> Number | None:
    if len(cell) > _MAX_NUMBER_LENGTH:
        return None
    if match := _PLAIN_NUMBER.fullmatch(cell):
        is_valid_for_both = not match["fraction"] or isinstance(cell, NumericCell)
        return Number(dict.fromkeys(DECIMAL_SEPARATORS if is_valid_for_both else ".", float(cell)), "", "")
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-").replace("’", "'")
    if "-" in text or "(" in text:
        text = next((match.expand(new) for pattern, new in _NOTATIONS if (match := pattern.fullmatch(text))), text)
    if not (match := _NUMBER_PATTERN.fullmatch(text)):
        return None
    magnitude, suffix = match["magnitude"] or "", match["suffix"] or ""
    if magnitude in _MONETARY_MAGNITUDES and not match["prefix"]:
        magnitude, suffix = "", text[match.end("trailing_sign") :]
    if suffix and not suffix.startswith(" ") and not UNIT_PATTERN.fullmatch(suffix):
        return None
    sign = "-" if "-" in (match["sign"], match["inner_sign"], match["trailing_sign"]) else ""
    values = {
        separator: float(
            sign + re.sub(rf"[^\d{separator}]", "", match["digits"]).replace(",", ".") + (match["exponent"] or "")
        )
        for separator, pattern in _DIGIT_PATTERNS.items()
        if pattern.fullmatch(match["digits"])
    }
    if isinstance(cell, NumericCell):
        values = dict.fromkeys(_DIGIT_PATTERNS, values["."])
    unit = re.sub(r"(?<=[a-z]{3})s$", "", suffix.strip())  # "1 day" and "2 days" have the same unit.
    return Number(values, (match["prefix"] or "") + unit, magnitude) if values else None
