"""Converts HTML to Markdown, including the elements whose text markdownify would join or misplace."""

import re
from copy import copy

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_SUPERSCRIPTS = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_BLOCK_TAGS = (
    "address",
    "aside",
    "details",
    "fieldset",
    "figure",
    "footer",
    "header",
    "legend",
    "main",
    "nav",
    "option",
    "summary",
)


def format_superscript(text: str) -> str:
    """Return `text` in superscript characters if it is a number, which would otherwise join the preceding one."""
    return text.translate(_SUPERSCRIPTS) if re.fullmatch(r"[-+−\d, ]+", text) else text


def convert_to_markdown(html: str) -> str:
    soup = BeautifulSoup(html, "html.parser")
    for element in soup.find_all(_BLOCK_TAGS):
        element.name = "div"
    for element in soup.find_all("sup"):
        if element.string and not element.find(True):
            element.string = format_superscript(element.string)
    for element in soup.select('img[src^="data:"]'):  # The encoded image would fill the model's context window.
        element["src"] = ""
    for table in soup.find_all("table"):
        if table.find(rowspan=True):
            _copy_spanning_cells(table)
    return MarkdownConverter(heading_style="ATX").convert_soup(soup)


def _copy_spanning_cells(table: Tag) -> None:
    """Copy each cell with a `rowspan` to its other rows, whose cells would otherwise shift to the left."""
    spanning_cells: dict[int, Tag] = {}
    for row in table.select(":scope > tr, :scope > * > tr"):
        cells, column = row.find_all(("td", "th"), recursive=False)[::-1], 0
        while cells or column in spanning_cells:
            row.append(cell := spanning_cells.pop(column, None) or cells.pop())
            if (row_count := _get_span(cell, "rowspan")) > 1:
                spanning_cells[column] = copy(cell)
                spanning_cells[column]["rowspan"] = str(row_count - 1)
            column += _get_span(cell, "colspan")


def _get_span(cell: Tag, attribute: str) -> int:
    value = str(cell.get(attribute, ""))
    return max(int(value), 1) if value.isdecimal() else 1
