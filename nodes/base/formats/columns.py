"""Infers the type of each column of a table, so that SQL compares and sums its values correctly."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

from orchestrator.nodes.base.formats.date_cells import is_date_like, iter_date_readings
from orchestrator.nodes.base.formats.number_cells import DECIMAL_SEPARATORS, MAGNITUDE_EXPONENTS, Number, parse_number
from orchestrator.nodes.base.formats.summary_rows import remove_notes, remove_totals
from orchestrator.nodes.base.formats.tables import (
    CURRENCY,
    MISSING_PATTERN,
    UNIT_PATTERN,
    FormulaCell,
    Row,
    Table,
    get_column_cells,
)

_CODE_PATTERN = re.compile(r"0\d+|0\d\.(19|20)\d\d|\d{16,}|\+[\d ]{8,}")
"""Matches a postcode, a month, a long id or a phone number, which would lose digits as a number."""
_IDENTIFIER_NAME = re.compile(
    r"(?i:(\b|_)((id|ip|zip|postcode|sku)\b|(no|nr|code|phone|ticket|version)([ _]?(number|\d))?\W*$))"
    r"|[a-z](I[dD]|No|Code)$"
)
_DATE_NAME = re.compile(r"(?i)(\b|_)(date|datum)(\b|_)|[_ ](on|at)$|^(day|dob|created|updated|fecha)$|日期")
_COMMA_CURRENCY = re.compile(rf"(?![$£]|USD|GBP)({CURRENCY})")
"""Matches a currency whose amounts may have a dot as their thousands separator."""
_DATE_SERIAL_RANGE = (20_000, 60_000)  # The years 1954 to 2064.


@dataclass(frozen=True)
class Column:
    name: str
    values: Sequence[str | float | None]
    type: Literal["TEXT", "REAL"] = "TEXT"
    unit: str = ""
    ambiguity: str = ""
    """Why the values cannot be interpreted, if so. They are then the cells' text."""


class _AmbiguityError(Exception):
    def __init__(self, cell: str, reason: str) -> None:
        self.cell, self.reason = cell, reason


def infer_columns(table: Table) -> list[Column]:
    """Return the typed columns of `table`, with only its data rows. Raise `ValueError` if a row does not fit."""
    rows = [row for row in table.rows if row.cells != table.header]  # Concatenated exports repeat the header.
    if len(table.header) > 1:
        rows = remove_notes(rows)
    for row in rows:
        if any(row.cells[len(table.header) :]):
            raise ValueError(f'row {row.number} has more cells than the header, which ends with "{table.header[-1]}"')
    if name := next((name for name in table.header if re.fullmatch(r"-?\d+[.,]\d+", name)), None):
        raise ValueError(f"it has no header row: the first row contains the number {name}")
    units = rows.pop(0).cells if len(rows) > 1 and _is_unit_row(rows[0], rows[1]) else []
    return _convert_columns(table, remove_totals(table.header, rows), dict(enumerate(units, 1)))


def _is_unit_row(row: Row, next_row: Row) -> bool:
    """Return whether `row` contains only units, each of which is above a number in `next_row`."""
    pairs = [pair for pair in zip(row.cells, next_row.cells, strict=False) if not MISSING_PATTERN.fullmatch(pair[0])]
    return bool(pairs) and all(
        UNIT_PATTERN.fullmatch(cell.strip("()[]")) and parse_number(below) for cell, below in pairs
    )


def _convert_columns(table: Table, rows: list[Row], units: dict[int, str]) -> list[Column]:
    cells_by_column = [get_column_cells(rows, index) for index in range(len(table.header))]
    numbers_by_column = [_parse_numbers(cells) for cells in cells_by_column]
    separators = {
        next(iter(number.values))
        for numbers in numbers_by_column
        if all(numbers.values())
        for number in numbers.values()
        if number and len(number.values) == 1
    }
    columns, used_names = [], set[str]()
    for index, (heading, cells, numbers) in enumerate(
        zip(table.header, cells_by_column, numbers_by_column, strict=True), 1
    ):
        if not heading and not any(cells):
            continue
        name = heading or f"column_{index}"
        while name.lower() in used_names:
            name = f"{name}_{index}"
        used_names.add(name.lower())
        texts = [cell or None for cell in cells]
        try:
            if formula := next((cell for cell in cells if isinstance(cell, FormulaCell)), None):
                raise _AmbiguityError(formula, "has no stored result until a spreadsheet program saves the file")
            column = _convert_numbers(name, cells, numbers, separators, table.delimiter) or _convert_dates(name, cells)
        except _AmbiguityError as error:
            location = f'The column "{name}" has "{error.cell[:60]}" in row {rows[cells.index(error.cell)].number}'
            column = Column(name, texts, ambiguity=f"{location}, which {error.reason}.")
        column = column or Column(name, texts)
        columns.append(replace(column, unit=units[index]) if units.get(index) else column)
    return columns


def _parse_numbers(cells: list[str]) -> dict[str, Number | None]:
    """Map each distinct cell that is not a missing-value marker to its number, or to None if it is not a number."""
    return {cell: parse_number(cell) for cell in dict.fromkeys(cells) if not MISSING_PATTERN.fullmatch(cell)}


def _convert_numbers(
    name: str, cells: list[str], parsed: dict[str, Number | None], table_separators: set[str], delimiter: str
) -> Column | None:
    """Return the numeric column for `cells`, or None if they are text. `parsed` is their `_parse_numbers`."""
    numbers = {cell: number for cell, number in parsed.items() if number}
    if not numbers or any(map(_CODE_PATTERN.fullmatch, numbers)):
        return None
    if _IDENTIFIER_NAME.search(name) and not all(cell.isdecimal() for cell in parsed):
        return None
    units = {number.unit: cell for cell, number in numbers.items()}
    if len(units) > 1:  # A word after only some of the numbers, as in "3 Musketeers", is not a unit.
        numbers = {
            cell: number for cell, number in numbers.items() if not number.unit or UNIT_PATTERN.fullmatch(number.unit)
        }
        units = {number.unit: cell for cell, number in numbers.items() if number.unit}
    if texts := [cell for cell in parsed if cell not in numbers]:
        number_count, value_count = sum(cell in numbers for cell in cells), sum(cell in parsed for cell in cells)
        if 2 * number_count < value_count or len(texts) > max(2, value_count // 10):
            return None
        raise _AmbiguityError(texts[0], "is not a number, unlike the other values")
    if len(units) > 1:
        raise _AmbiguityError(list(units.values())[1], f"has a unit other than {next(iter(units))}")
    separator = _choose_decimal_separator(numbers, table_separators, delimiter)
    values = {cell: number.values[separator] for cell, number in numbers.items()}
    unit, magnitudes = next(iter(units), ""), {number.magnitude for number in numbers.values()}
    if len(magnitudes) == 1:
        unit = f"{magnitudes.pop()} {unit}".strip()
    else:
        values = {
            cell: float(Decimal(str(value)).scaleb(MAGNITUDE_EXPONENTS[numbers[cell].magnitude]))
            for cell, value in values.items()
        }
    if unit == "%" and (cell := next((cell for cell in values if "%" not in cell and 0 < abs(values[cell]) < 1), "")):
        raise _AmbiguityError(cell, "may be either a fraction or a percentage")
    if _DATE_NAME.search(name) and all(
        _DATE_SERIAL_RANGE[0] < value < _DATE_SERIAL_RANGE[1] for value in values.values()
    ):
        raise _AmbiguityError(next(iter(values)), "may be a spreadsheet's serial number of a date")
    return Column(name, [values.get(cell) for cell in cells], "REAL", unit)


def _choose_decimal_separator(numbers: dict[str, Number], table_separators: set[str], delimiter: str) -> str:
    """Return the separator that the column implies, else the one of the other columns, else that of `delimiter`."""
    separators = set(DECIMAL_SEPARATORS)
    for cell, number in numbers.items():
        if not (separators := separators & number.values.keys()):
            raise _AmbiguityError(cell, "has a different decimal separator than the values above it")
    if len(separators) == 1:
        return separators.pop()
    ambiguous_cells = [cell for cell, number in numbers.items() if number.values["."] != number.values[","]]
    if not ambiguous_cells:
        return "."
    if len(table_separators) == 1:
        return next(iter(table_separators))
    has_comma = any("," in cell for cell in ambiguous_cells)
    has_comma_currency = any(_COMMA_CURRENCY.fullmatch(numbers[cell].unit) for cell in ambiguous_cells)
    is_conventional = delimiter == "," if has_comma else delimiter != ";" and not has_comma_currency
    if not table_separators and is_conventional:
        return "."
    raise _AmbiguityError(ambiguous_cells[0], "may have either a decimal separator or a thousands separator")


def _convert_dates(name: str, cells: list[str]) -> Column | None:
    """Return `cells` as ISO dates, or None if they are not dates."""
    texts = [cell for cell in dict.fromkeys(cells) if not MISSING_PATTERN.fullmatch(cell)]
    if not all(map(is_date_like, texts)):
        return None
    if not (readings := list(iter_date_readings(texts))):
        if all(re.match(r"\d{4}-\d\d-\d\d", text) for text in texts) or not any(iter_date_readings(texts[:1])):
            return None
        raise _AmbiguityError(texts[0], "has a date format that some other values do not have")
    for text in texts:
        if len({dates[text] for dates in readings}) > 1:
            raise _AmbiguityError(text, "may have either the day or the month first")
    return Column(name, [readings[0].get(cell) for cell in cells])
