"""The structure of a table: its delimiter, its header and the rows above the header. Cells stay text."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice, zip_longest
from typing import NamedTuple

from orchestrator.nodes.base.formats.encoding import decode_text

SAMPLE_ROW_COUNT = 100
"""The number of rows from which the delimiter and the header are inferred."""
_DELIMITERS = "\t;,|"
_UNUSED_DELIMITER = "\x1f"
_END_MARKER = "\0"  # `decode_text` returns no text that contains it.
_MAX_CELL_LENGTH = 2**31 - 1
_VALUE_PATTERN = re.compile(r"(?!(19|20)\d\d$)[-+(]?[$€£¥]?\d[\d.,:/ -]*[%)]?")
"""Matches a number or a date, except a year, which is a common column name."""
_LEADING_DIGIT_PATTERN = re.compile(r"\W{0,2}\d")
_MAX_TITLE_ROWS = 3
MISSING_PATTERN = re.compile(
    r"(?i)|[-–—?.]+|n[./]?a\.?|nan|null|none|nil|missing|unknown|tb[ad]|k\.a\.|\\N|<na>|#n/a|#nv|#[\w/]+[!?]"
)
CURRENCY = (
    r"[A-Z]{0,2}[$£¥฿\u20a0-\u20c0]|USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|INR|SEK|NOK|DKK|PLN|BRL|MXN|ARS|CLP|COP|NZD|SGD"
    r"|HKD|TWD|KRW|IDR|MYR|THB|VND|PKR|AED|ZAR|NGN|KES|CZK|HUF|RUB|UAH|RM|(?:kr|Rs|Rp|Fr|руб)\.?|zł|Kč|[元円원đ]"
)
UNIT_PATTERN = re.compile(
    rf"{CURRENCY}|%|°[CF]?|[kmc]?[gm]|m?[lL]|lbs?|oz|t|h|min|m?s|pcs|kWh|[KMGT]B|[CD][Rr]|[个件人台次天岁]"
)


class NumericCell(str):
    """The text of a cell that a workbook stores as a number, so that its decimal separator is known."""

    __slots__ = ()


class FormulaCell(str):
    """The source of a formula whose result a workbook does not store."""

    __slots__ = ()


class Row(NamedTuple):
    number: int
    """The row's number in a spreadsheet program, which counts from 1 and includes blank rows."""
    cells: list[str]


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Iterator[Row]
    """The non-blank rows below the header."""
    preamble: str = ""
    """The text above the header, such as a title."""
    delimiter: str = ""
    worksheet: str = ""
    is_hidden: bool = False


def get_column_cells(rows: Iterable[Row], index: int) -> list[str]:
    return [row.cells[index] if index < len(row.cells) else "" for row in rows]


def clean_cell(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def read_csv(content: bytes) -> Table:
    """Parse `content` as delimited text. Iterating over the rows raises `ValueError` at an unclosed quote."""
    text = decode_text(content)
    if text.startswith("```"):
        text = text.partition("\n")[2].rstrip().removesuffix("```")
    if declaration := re.match(r'(?i)"?sep=(.)"?[,;\t]*\n', text):
        text, delimiter = "\n" + text[declaration.end() :], declaration[1]
    else:
        delimiter = _detect_delimiter(text)
    return build_table(_parse_rows(text, delimiter), delimiter=delimiter)


def _parse_rows(text: str, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(_MAX_CELL_LENGTH)  # The module has no limit per reader.
    lines = chain((line[0] for line in re.finditer(r".*\n|.+", text)), ["\n", _END_MARKER])
    for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        if cells == [_END_MARKER]:
            return
        if cells and cells[-1].endswith(_END_MARKER):
            raise ValueError(f"row {number} has a quotation mark that is not closed")
        if any(cells := [clean_cell(cell) for cell in cells]):
            yield Row(number, cells)


def _detect_delimiter(text: str) -> str:
    """Return the delimiter that gives the most rows the same width, or one that splits nothing for a single column."""

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        rows = _sample_rows(text, delimiter)
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        row_count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        if row_count and len(rows[0].cells) == 1:  # The first row is a title, or the header of a single column.
            first_split_row = next(row for row in rows if len(row.cells) == width)
            following_count = sum(row.number >= first_split_row.number for row in rows)
            has_decimal_comma = delimiter == "," and width == 2 and not _is_header_like(first_split_row)
            if has_decimal_comma or row_count < max(2, 0.6 * following_count):
                return 0, 0
        return row_count, width

    scores = {delimiter: score_delimiter(delimiter) for delimiter in _DELIMITERS if delimiter in text}
    return max(scores, key=scores.__getitem__) if any(map(any, scores.values())) else _UNUSED_DELIMITER


def _sample_rows(text: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(ValueError):  # The rows before an unclosed quote are a sufficient sample.
        rows.extend(islice(_parse_rows(text, delimiter), SAMPLE_ROW_COUNT))
    return rows


def build_table(rows: Iterable[Row], *, delimiter: str = "", worksheet: str = "") -> Table:
    """Split the non-blank `rows` into the preamble, the header and the data."""
    rows = iter(rows)
    sample = list(islice(rows, SAMPLE_ROW_COUNT))
    if not sample:
        return Table([], rows, worksheet=worksheet)
    index = find_header_index(sample)
    header, preamble_rows = sample[index].cells, sample[:index]
    if preamble_rows and _is_group_row(preamble_rows[-1], sample[index]):
        header = _prefix_group_names(preamble_rows.pop().cells, header)
    preamble = "\n".join(" ".join(filter(None, row.cells)) for row in preamble_rows)
    return Table(header, chain(sample[index + 1 :], rows), preamble, delimiter, worksheet)


def split_table(table: Table) -> list[Table]:
    """Return `table`, cut before each further table that follows it after a blank row."""
    # Consecutive rows have the same difference between their number and their index.
    blocks = [
        [row for _, row in group] for _, group in groupby(enumerate(table.rows), lambda item: item[1].number - item[0])
    ]
    parts: list[tuple[Table, list[Row]]] = [(table, [])]
    for block in blocks:
        current, rows = parts[-1]
        index = find_header_index(block[:SAMPLE_ROW_COUNT]) if rows and len(block) > 1 else -1
        if (
            index >= 0
            and block[index].cells != current.header
            and _is_new_table(rows[:SAMPLE_ROW_COUNT], block[index:])
        ):
            following = build_table(block, delimiter=table.delimiter, worksheet=table.worksheet)
            parts.append((replace(following, is_hidden=table.is_hidden), list(following.rows)))
        else:
            rows += block
    return [replace(part, rows=iter(rows)) for part, rows in parts]


def _is_new_table(previous_rows: list[Row], rows: list[Row]) -> bool:
    """Return whether `rows` start with a header. One word among a column's numbers is not enough evidence."""
    if len(rows) < 2 or not _has_only_names(rows[0]):
        return False
    numeric_columns = set.intersection(*map(_get_value_columns, previous_rows))
    named_columns = numeric_columns & _get_filled_columns(rows[0])
    return len(named_columns) > 1 or (
        bool(named_columns) and all(_get_value_columns(row) != numeric_columns for row in rows[1:])
    )


def _get_value_columns(row: Row) -> set[int]:
    return {column for column, cell in enumerate(row.cells) if _VALUE_PATTERN.fullmatch(cell)}


def find_header_index(rows: Sequence[Row]) -> int:
    """Return the index of the header in `rows`: the first row that names the columns in which the data is."""
    filled = [_get_filled_columns(row) for row in rows]
    if len(set().union(*filled)) == 1:
        return _find_single_header_index(rows)
    data_sample = filled[len(rows) // 2 :]
    counts = Counter(chain.from_iterable(data_sample))
    data_columns = {column for column, count in counts.items() if 2 * count >= len(data_sample)}
    # A title is a single cell, and is followed by a row with several names.
    first = next((index for index, columns in enumerate(filled[:-1]) if len(columns) > 1), 0)
    if first and not _is_header_like(rows[first]) and len(data_columns) < 2:
        return 0
    for index in range(first + 1, min(first + 20, len(rows) - 1)):
        names_more_columns = len(filled[index]) > max(map(len, filled[:index]))
        follows_blank_row = rows[index].number > rows[index - 1].number + 1
        if follows_blank_row and _are_properties(rows[first:index], rows[index], rows[index + 1 :]):
            return index
        if not (names_more_columns and _is_header_like(rows[index])):
            continue
        covers_data = len(data_columns - filled[index]) <= 1
        is_first_incomplete = bool(data_columns - filled[first])
        is_first_short = max(filled[first]) < min(max(data_columns, default=0), max(filled[index + 1]))
        if covers_data and (
            (follows_blank_row and len(filled[first]) <= 2)
            or (is_first_incomplete and (is_first_short or _has_values_below(rows[index], rows[index + 1])))
        ):
            return index
    return first


def _are_properties(rows: Sequence[Row], header: Row, data_rows: Sequence[Row]) -> bool:
    """Return whether `rows` are pairs such as "Owner: Ada" above the table of `header` and `data_rows`."""
    pairs = [list(filter(None, row.cells)) for row in rows]
    if any(len(pair) > 2 for pair in pairs) or not _has_only_names(header):
        return False
    if all(pair[0].endswith(":") and not pair[-1].endswith(":") for pair in pairs):
        return not header.cells[0].endswith(":")
    has_values = len(data_rows) > 1 and all(_has_values_below(header, row) for row in data_rows)
    return has_values and len(rows) > 1 and all(map(_is_header_like, rows))


def _has_only_names(row: Row) -> bool:
    names = list(filter(None, row.cells))
    return len(names) > 1 and all(map(_is_column_name, names))


def _find_single_header_index(rows: Sequence[Row]) -> int:
    """Return the index of the header of a table with one column, whose title is as wide as its header."""
    texts = ["".join(row.cells) for row in rows]
    if texts[0].startswith("# ") and ":" in texts[0]:  # The file starts with comments, such as "# Source: shop".
        return next((index for index, text in enumerate(texts) if not text.startswith("# ")), 0)
    block_starts = [index for index in range(1, len(rows)) if rows[index].number > rows[index - 1].number + 1]
    value_indexes = [index for index, text in enumerate(texts) if _LEADING_DIGIT_PATTERN.match(text)]
    if 2 * len(value_indexes) > len(rows) - min(value_indexes, default=0):
        # The header is the last name above the numbers or dates.
        index = max((index for index in range(value_indexes[0]) if _is_column_name(texts[index])), default=0)
        is_set_apart = index in block_starts
    else:
        # Above text, the header follows a blank row, unless blank rows separate the data too.
        index, is_set_apart = min(block_starts, default=0), False
        if index + 1 == len(rows) or index + 1 in block_starts or not _is_column_name(texts[index]):
            return 0
    has_title = is_set_apart or len(texts[0].split()) > len(texts[index].split())
    return index if has_title and index <= _MAX_TITLE_ROWS else 0


def _is_column_name(text: str) -> bool:
    return not any(pattern.fullmatch(text.strip("()[]")) for pattern in (_VALUE_PATTERN, MISSING_PATTERN, UNIT_PATTERN))


def _get_filled_columns(row: Row) -> set[int]:
    return {column for column, cell in enumerate(row.cells) if cell}


def _is_header_like(row: Row) -> bool:
    return not any(map(_VALUE_PATTERN.fullmatch, row.cells))


def _has_values_below(row: Row, next_row: Row) -> bool:
    return any(name and _VALUE_PATTERN.fullmatch(cell) for name, cell in zip(row.cells, next_row.cells, strict=False))


def _is_group_row(row: Row, header: Row) -> bool:
    """Return whether `row` holds group names without which the names in `header` are repeated or missing."""
    names, group_columns = list(filter(None, header.cells)), _get_filled_columns(row)
    is_incomplete = len(set(names)) < len(names) or not group_columns <= _get_filled_columns(header)
    return row.number + 1 == header.number and len(group_columns) > 1 and is_incomplete


def _prefix_group_names(groups: list[str], names: list[str]) -> list[str]:
    prefixed_names, current_group = [], ""
    for group, name in zip_longest(groups, names, fillvalue=""):
        current_group = group or current_group
        prefixed_names.append(f"{current_group} {name}".strip() if name and name != current_group else group or name)
    return prefixed_names
