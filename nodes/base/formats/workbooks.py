"""Reads the worksheets of an XLSX file as tables."""

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, time, timedelta
from itertools import islice
from typing import Any
from zipfile import ZipFile

from lxml import etree
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from orchestrator.nodes.base.formats.office import extract_xml_text, format_link, get_relationship_id, parse_xml
from orchestrator.nodes.base.formats.tables import (
    SAMPLE_ROW_COUNT,
    FormulaCell,
    NumericCell,
    Row,
    Table,
    build_table,
    clean_cell,
    find_header_index,
)

_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].')
"""Matches the text and the padding in a number format, in which `%` does not scale the value."""

type _Grid = dict[int, dict[int, str]]
"""The non-empty cells by row number and column number."""


def read_workbook(content: bytes, *, include_annotations: bool) -> Iterator[tuple[Table, str]]:
    """Yield the table of each worksheet, and the text of its comments and text boxes.

    If `include_annotations` is false, that text is empty and cells do not contain the targets of their links.
    """
    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns of features that it could not write back.
        reader.read()
    paths = {sheet.name: relationship.target for sheet, relationship in reader.parser.find_sheets()}
    for sheet in reader.wb.worksheets:
        sheet.reset_dimensions()  # The declared dimension may be too small, or pad every row to the last column.
        grid = {
            number: cells
            for number, row in enumerate(sheet.iter_rows(), 1)
            if (cells := {cell.column: text for cell in row if cell.value is not None and (text := _format_cell(cell))})
        }
        path = paths[sheet.title]
        relationships = _read_relationships(reader.archive, path) if include_annotations else {}
        merged_ranges = _apply_sheet_markup(grid, reader.archive, path, relationships)
        _fill_merged_ranges(grid, merged_ranges)
        table = replace(build_table(_iter_rows(grid), worksheet=sheet.title), is_hidden=sheet.sheet_state != "visible")
        yield table, _read_annotations(reader.archive, relationships)


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' if value.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return clean_cell(str(value))
    if "%" in _FORMAT_LITERAL.sub("", cell.number_format):
        return NumericCell(f"{value * 100:.15g}%")
    if isinstance(value, int):
        is_zero_padded = not cell.number_format.strip("0")
        return NumericCell(str(value).zfill(len(cell.number_format) if is_zero_padded else 0))
    return NumericCell(f"{value:.15g}")  # Spreadsheet programs display 15 significant digits.


def _read_relationships(archive: ZipFile, path: str) -> dict[str, Any]:
    if get_rels_path(path) not in archive.namelist():
        return {}
    return {relationship.id: relationship for relationship in get_dependents(archive, get_rels_path(path))}


def _apply_sheet_markup(grid: _Grid, archive: ZipFile, path: str, relationships: dict[str, Any]) -> list[str]:
    """Add links and formulas without a stored result to `grid`, and return the merged ranges.

    openpyxl's streaming mode omits all three, and its other mode needs several times the memory.
    """
    merged_ranges = []
    with archive.open(path) as source:
        tags = ("{*}row", "{*}f", "{*}mergeCell", "{*}hyperlink")
        for _, element in etree.iterparse(source, tag=tags, resolve_entities=False):
            match etree.QName(element).localname:
                case "row":
                    element.clear()
                case "mergeCell":
                    merged_ranges.append(element.get("ref"))
                case "hyperlink" if relationship := relationships.get(get_relationship_id(element)):
                    row, column = coordinate_to_tuple(element.get("ref").partition(":")[0])
                    cells = grid.setdefault(row, {})
                    cells[column] = format_link(cells.get(column, ""), relationship.target)
                case "f" if (cell := element.getparent()).get("r") and cell.get("t") != "str":
                    row, column = coordinate_to_tuple(cell.get("r"))
                    grid.setdefault(row, {}).setdefault(column, FormulaCell(f"={element.text or ''}"))
    return merged_ranges


def _fill_merged_ranges(grid: _Grid, merged_ranges: list[str]) -> None:
    """Copy the value of each merged range to its other non-blank rows, and below the header to its other columns."""
    ranges = [
        (range(top, bottom + 1), range(left, right + 1), value)
        for left, top, right, bottom in map(range_boundaries, merged_ranges)
        if (value := grid.get(top, {}).get(left))
    ]
    if not ranges:
        return
    for rows, columns, value in ranges:
        for row in filter(grid.__contains__, rows):
            grid[row][columns[0]] = value
    sample = list(islice(_iter_rows(grid), SAMPLE_ROW_COUNT))
    header_number = sample[find_header_index(sample)].number
    for rows, columns, value in ranges:
        for row in filter(grid.__contains__, rows):
            if row > header_number and len(grid[row]) > 1:  # A row with one value is a note or a section title.
                grid[row] |= dict.fromkeys(filter(grid[header_number].__contains__, columns), value)


def _iter_rows(grid: _Grid) -> Iterator[Row]:
    columns = sorted({column for cells in grid.values() for column in cells})
    return (Row(number, [grid[number].get(column, "") for column in columns]) for number in sorted(grid))


def _read_annotations(archive: ZipFile, relationships: dict[str, Any]) -> str:
    texts = []
    for relationship in relationships.values():
        if relationship.Type.endswith("/drawing"):
            texts.append(extract_xml_text(parse_xml(archive.read(relationship.target))))
        elif relationship.Type.endswith("/comments"):
            comments = parse_xml(archive.read(relationship.target)).iter("{*}comment")
            texts += [f"Comment on {comment.get('ref')}: {extract_xml_text(comment[0])}" for comment in comments]
    return "\n".join(filter(None, texts))
