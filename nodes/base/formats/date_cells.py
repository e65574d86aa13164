"""Converts the dates in a table's cells to ISO 8601, which sorts chronologically."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from functools import cache, partial

_DATE_PATTERN = re.compile(
    r"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<date>\d{1,4}(?:st|nd|rd|th)?[-/. ]\w{1,9}[-/. ]\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d|\d{4}年\d\d?月(?:\d\d?日)?"
    r"|[a-z]{3,9}\.? \d\d?(?:st|nd|rd|th)?,? \d{4}|(?:[a-z]{3,9}[- ]|\d\d[/.])(?:19|20)\d\d)"
    r"(?:,? (?P<time>\d.*))?"
)
_DAY_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d %b %Y", "%d %b %y", "%d-%b-%Y", "%d-%b-%y", "%b %d %Y"),
)
_MONTH_FORMATS = ("%b %Y", "%b-%Y", "%m/%Y", "%m.%Y", "%Y年%m月")
_REDUNDANT_TEXT = re.compile(
    r"(?i),|(?<=\d)(st|nd|rd|th)|(?<=[a-z])\."
    r"|(?<=jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t?ember|ober|t)\b"
)
"""Matches punctuation, an ordinal suffix, and the rest of a month's name after its abbreviation."""
_VERSION_PATTERN = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d")
_ISO_TIME = re.compile(r"([01][0-9]|2[0-3])(:[0-5][0-9]){1,2}")
_TIME_FORMATS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
_MAX_TWO_DIGIT_YEAR = 2049  # As in Excel.


def is_date_like(cell: str) -> bool:
    return bool(_DATE_PATTERN.fullmatch(cell)) and not _VERSION_PATTERN.fullmatch(cell)


def iter_date_readings(cells: Iterable[str]) -> Iterator[dict[str, str]]:
    """Yield the ISO text of each of the date-like `cells`, once for each format that all of them have."""
    matches = [match for match in map(_DATE_PATTERN.fullmatch, cells) if match]
    for date_format in (*_DAY_FORMATS, *_MONTH_FORMATS) if matches else ():
        format_date = cache(partial(_format_date, date_format=date_format))  # Timestamps repeat their dates.
        try:
            yield {match[0]: format_date(match["date"]) + _format_time(match["time"]) for match in matches}
        except ValueError:
            continue


def _format_date(text: str, date_format: str) -> str:
    date = datetime.strptime(_REDUNDANT_TEXT.sub("", text), date_format).date()
    if "%y" in date_format and date.year > _MAX_TWO_DIGIT_YEAR:
        date = date.replace(year=date.year - 100)
    return date.isoformat() if date_format in _DAY_FORMATS else f"{date:%Y-%m}"


def _format_time(text: str | None) -> str:
    if not text:
        return ""
    if _ISO_TIME.fullmatch(text):  # `strptime` is much slower.
        return f" {time.fromisoformat(text)}"
    time_format = _TIME_FORMATS[(text.count(":") > 1) + 2 * text.upper().endswith("M")]
    return datetime.strptime("".join(text.split()), time_format).strftime(" %H:%M:%S")
