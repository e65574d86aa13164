"""Selects the CLDR date pattern for a skeleton, such as `yMMMd`, by the rules of ICU's pattern generator."""

import re
from functools import cache

from babel import Locale, dates

type _Fields = dict[str, int]
"""The width of each field, by its canonical letter."""

_CANONICAL_LETTERS = {"L": "M", "c": "E", "K": "h", "k": "H"}
_TEXT_DISTANCE = 0x200
"""The distance between the numeric and the textual form of a field."""
_DAY_PERIOD_LETTERS = "abB"
# Babel has variant forms or another CLDR release of these patterns than Node.js.
_PATTERN_OVERRIDES = {
    "en_CA": {"yMd": "y-MM-dd", "yM": "y-MM", "Md": "MM-dd", "yMEd": "E, y-MM-dd", "MEd": "E, MM-dd", "MMdd": "MM-dd"},
    "cs": {"yMMdd": "dd. MM. y"},
    "fr": {"H": "HH 'h'"},
    "ja": {"MMMEEEEd": "M月d日EEEE", "MMMMEEEEd": "M月d日EEEE"},
    "ko": {
        "yMd": "y. M. d.",
        "yM": "y. M.",
        "yMM": "y. M.",
        "Md": "M. d.",
        "MMMMEEEEd": "MMMM d일 EEEE",
        "yMEd": "y. M. d. (E)",
        "yMEEEEd": "y. M. d. EEEE",
        "MEd": "M. d. (E)",
        "MEEEEd": "M. d. EEEE",
        "Hms": "H시 m분 s초",
    },
    "tr": {"yMd": "dd.MM.y"},
    "vi": {"yMMMMd": "d MMMM, y", "yMMMMEd": "E, d MMMM, y"},
    **{name: {"yMMMMEd": "y年M月d日E", "yMMMMEEEEd": "y年M月d日EEEE"} for name in ("zh_Hant_HK", "zh_Hant_TW")},
}


def get_locale_entry[T](table: dict[str, T], locale: Locale) -> T | None:
    return table.get(str(locale), table.get(locale.language))


def find_pattern(locale: Locale, skeleton: str) -> str | None:
    """Return the closest pattern of `locale` with exactly the fields of `skeleton`, in the requested widths."""
    requested = _parse_fields(skeleton)
    candidates = [entry for entry in _list_patterns(locale) if entry[0].keys() == requested.keys()]
    if not candidates:
        return None
    fields, pattern, is_style = min(candidates, key=lambda entry: _measure_distance(entry[0], requested))
    tokens = dates.tokenize_pattern(pattern)
    for index, (kind, token) in enumerate(tokens):
        if isinstance(token, tuple) and (field := _CANONICAL_LETTERS.get(token[0], token[0])) in requested:
            letter, width = token
            is_same_form = _is_text(field, width) == _is_text(field, requested[field])
            if field not in "ms" and (is_style or (fields[field] != requested[field] and is_same_form)):
                tokens[index] = kind, (letter, requested[field])
        elif token == ("B", 1):  # Node.js writes AM or PM instead of a flexible day period.
            tokens[index] = kind, ("a", 1)
    return dates.untokenize_pattern(tokens)


@cache
def _list_patterns(locale: Locale) -> list[tuple[_Fields, str, bool]]:
    """Return the fields and the pattern of each candidate, and whether it is that of a date style or a time style."""
    patterns = {skeleton: pattern.pattern for skeleton, pattern in locale.datetime_skeletons.items()}
    patterns |= get_locale_entry(_PATTERN_OVERRIDES, locale) or {}
    entries = [
        (_parse_fields(skeleton), pattern, False)
        for skeleton, pattern in patterns.items()
        if not re.search("B|yy(?!y)|-", skeleton)  # Node.js selects none of these.
    ]
    styles = ("full", "long", "medium", "short")
    style_patterns = [
        formats[style].pattern for formats in (locale.date_formats, locale.time_formats) for style in styles
    ]
    style_entries = [(_parse_fields(pattern), pattern, True) for pattern in style_patterns]
    # A style's pattern wins a tie, unless a skeleton has the same fields.
    skeleton_fields = [fields for fields, _, _ in entries]
    return [entry for entry in style_entries if entry[0] not in skeleton_fields] + entries


def _parse_fields(pattern: str) -> _Fields:
    tokens = (token for _, token in dates.tokenize_pattern(pattern) if isinstance(token, tuple))
    fields = {_CANONICAL_LETTERS.get(letter, letter): width for letter, width in tokens}
    return {
        field: max(width, 3) if field == "E" else width
        for field, width in fields.items()
        if field not in _DAY_PERIOD_LETTERS
    }


def _is_text(field: str, width: int) -> bool:
    return field in "EG" or (field == "M" and width >= 3)


def _measure_distance(first: _Fields, second: _Fields) -> int:
    def get_position(field: str, width: int) -> int:
        is_narrow = width == 5
        return -_TEXT_DISTANCE - (1 if is_narrow else width) if _is_text(field, width) else width

    return sum(abs(get_position(field, width) - get_position(field, second[field])) for field, width in first.items())
