"""Removes the rows of a table that describe its data: totals, statistics and notes."""

import math
import re
from collections.abc import Iterable, Iterator

from orchestrator.nodes.base.formats.number_cells import DECIMAL_SEPARATORS, parse_number
from orchestrator.nodes.base.formats.tables import FormulaCell, Row, get_column_cells

_FOOTNOTE = re.compile(r"(?i)[*#] |(source|notes?|quelle)\s*:|(generated|exported|printed) (on|at|by|from) ")
_MIN_NOTE_WORD_COUNT = 3
_TOTAL_WORD = re.compile(
    r"(?i:(sub-?|sous-)?tot(als?|ale|alt|aal)|sum|s[ou]m(a|m[ae])|(gesamt|zwischen|end)(summe|betrag|ergebnis)|(ins)?gesamt"
    r"|razem|celkem|yhteensä|összesen|toplam|jumlah|tổng|итого|всего|[合总總小][计計]|总和|总数|합계|총계|รวม|المجموع)[:：]?"
)
_TOTAL_LABEL = re.compile(rf"(.* )?{_TOTAL_WORD.pattern}( .*)?")
_STATISTIC_LABEL = re.compile(r"(?i)(average|avg|mean|median|min(imum)?|max(imum)?|count|durchschnitt|平均值?)[.:：]?")
_SUM_FORMULA = re.compile(r"(?i)=(SUM\(|SUBTOTAL\(\d+,)\$?([A-Z]+)\$?\d+:\$?\2\$?\d+\)")
_MAX_LABEL_LENGTH = 40
_ROUNDING_ERROR = 0.005


def remove_notes(rows: list[Row]) -> list[Row]:
    """Return `rows` without the notes at their end. The table must have several columns."""
    end = len(rows)
    while end and not any(rows[end - 1].cells[1:]):
        end -= 1
    for index in range(end, len(rows)):
        text, previous = rows[index].cells[0], rows[max(index - 1, 0)]
        is_set_apart = rows[index].number > previous.number + 1 or _TOTAL_WORD.fullmatch(previous.cells[0])
        if _FOOTNOTE.match(text) or (is_set_apart and len(text.split()) >= _MIN_NOTE_WORD_COUNT):
            return rows[:index]
    return rows


def remove_totals(header: list[str], rows: list[Row]) -> list[Row]:
    """Return `rows` without their totals and statistics. Raise `ValueError` if a final total is not their sum."""
    end = len(rows)
    while end > 1 and _STATISTIC_LABEL.fullmatch(rows[end - 1].cells[0]):
        end -= 1
    total_numbers = _find_total_rows(rows[:end], len(header))
    # Without a total or a mean, rows such as "Max" may be data.
    if end < len(rows) and (rows[end - 1].number in total_numbers or _has_mean(rows[:end], rows[end:], len(header))):
        rows = rows[:end]
    last_row = rows[-1] if rows else Row(0, [""])
    if last_row.number not in total_numbers and re.fullmatch(r"(?i)((grand )?totals?|average):?", last_row.cells[0]):
        label = f'"{last_row.cells[0]}" in the column "{header[0]}"'
        raise ValueError(f"row {last_row.number} has {label}, but is not the sum of the rows above it")
    return [row for row in rows if row.number not in total_numbers]


def _find_total_rows(rows: list[Row], column_count: int) -> set[int]:
    """Return the numbers of the rows that have a label such as "Total" and hold a sum of other rows."""
    candidates = {
        row.number
        for row in rows
        if any(len(cell) < _MAX_LABEL_LENGTH and _TOTAL_LABEL.fullmatch(cell) for cell in row.cells)
    }
    if len(rows) > 2 and not rows[-1].cells[0] and all(row.cells[0] for row in rows[:-1]):
        candidates.add(rows[-1].number)
    if not candidates:
        return set()
    total_numbers = {
        row.number
        for row in rows
        if row.number in candidates
        and any(isinstance(cell, FormulaCell) and _SUM_FORMULA.fullmatch(cell) for cell in row.cells)
    }
    if len(rows) > 2 and _TOTAL_WORD.fullmatch(rows[0].cells[0]):  # The total precedes its terms.
        rows = [*rows[1:], rows[0]]
    for values in _iter_column_values(rows, column_count):
        total_numbers.update(_iter_sum_rows(zip(rows, values, strict=True), candidates))
    return total_numbers


def _has_mean(rows: list[Row], statistic_rows: list[Row], column_count: int) -> bool:
    return len(rows) > 1 and any(
        value and math.isclose(value, sum(values[: len(rows)]) / len(rows), abs_tol=_ROUNDING_ERROR)
        for values in _iter_column_values([*rows, *statistic_rows], column_count)
        for row, value in zip(statistic_rows, values[len(rows) :], strict=True)
        if not row.cells[0].lower().startswith(("min", "max", "count"))
    )


def _iter_column_values(rows: list[Row], column_count: int) -> Iterator[list[float]]:
    """Yield the values of each column under each decimal separator. A cell that is not a number is 0."""
    for index in range(column_count):
        numbers = [parse_number(cell) for cell in get_column_cells(rows, index)]
        for separator in DECIMAL_SEPARATORS:
            yield [number.values.get(separator, 0) if number else 0 for number in numbers]


def _iter_sum_rows(values: Iterable[tuple[Row, float]], candidates: set[int]) -> Iterator[int]:
    """Yield the `candidates` whose value is the sum of all previous rows, or of those since the last such row."""
    total = subtotal = 0.0
    term_count = 0
    for row, value in values:
        tolerance = _ROUNDING_ERROR * (1 + math.sqrt(term_count))  # Each term may be displayed rounded.
        is_sum = value and any(math.isclose(value, expected, abs_tol=tolerance) for expected in (total, subtotal))
        # A value that merely repeats the only previous one, such as a year, is weak evidence.
        if row.number in candidates and is_sum and (term_count > 1 or _TOTAL_WORD.fullmatch(row.cells[0])):
            yield row.number
            subtotal = 0
        else:
            total, subtotal, term_count = total + value, subtotal + value, term_count + 1
