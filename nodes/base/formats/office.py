"""Extracts the text of DOCX and PPTX files.

The `text` properties of python-docx and python-pptx skip the elements that they do not model, such as tracked
insertions. These libraries therefore only open the package, and one traversal visits every element of a part.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lxml import etree

from orchestrator.nodes.base.formats.encoding import decode_text
from orchestrator.nodes.base.formats.markdown import convert_to_markdown, format_superscript

_RELATIONSHIP_NAMESPACE = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
_SKIPPED_ELEMENTS = frozenset({"del", "moveFrom", "pPr", "rPr", "rt", "rPh", "extLst"})
"""Tracked deletions, properties (which contain tab stops) and phonetic guides."""
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_DOCX_PARTS = ("header", "footnotes", "endnotes", "comments", "footer")
_NOTE_PREFIXES = {"footnote": "", "endnote": "e", "comment": "c"}
_SYMBOL_FONTS = {
    "Symbol": dict(zip(b"abgdelmpsDSW\xa3\xb0\xb1\xb3\xb4\xb9\xae", "αβγδελμπσΔΣΩ≤°±≥×≠→", strict=True)),
    "Wingdings": dict(zip(b"o\xa8\xe0\xfb\xfc\xfd\xfe", "☐☐→✗✓☒☑", strict=True)),
}
"""The Unicode equivalents of the common characters in these fonts, by the low byte of their code."""
_MATH_OPERATORS = {"f": "/", "sSup": "^", "sSub": "_"}
_FALSE_VALUES = ("0", "false", "off")
_HYPERLINK_FIELD = re.compile(r'\s*HYPERLINK\s+"([^"]+)"')


def parse_xml(content: bytes) -> Any:
    return etree.fromstring(content, etree.XMLParser(resolve_entities=False))


def get_relationship_id(element: Any, name: str = "id") -> str:
    return str(element.get(_RELATIONSHIP_NAMESPACE + name, ""))


def format_link(text: str, url: str) -> str:
    if not url or text.strip() in (url, url.removeprefix("mailto:")):
        return text
    return f"[{text}]({url})" if text else url


def extract_xml_text(element: Any) -> str:
    """Return the text in `element`, without resolving its links and charts."""
    return _PartReader(None, "\n").render_element(element).strip()


def extract_docx_text(content: bytes) -> str:
    """Return the body of the Word file `content`, followed by its headers, notes, comments and footers."""
    from docx import Document

    document = Document(io.BytesIO(content))
    texts = [_PartReader(document.part, "\n\n").render_element(document.element.body).strip()]
    texts += [text for kind in _DOCX_PARTS for text in _read_related_parts(document.part, kind, "\n\n")]
    return "\n\n".join(dict.fromkeys(filter(None, texts)))  # Sections often repeat a header.


def iter_slide_texts(content: bytes) -> Iterator[str]:
    """Yield the text of each slide of the PowerPoint file `content`, with its speaker notes and comments."""
    from pptx import Presentation

    for slide in Presentation(io.BytesIO(content)).slides:
        texts = [_PartReader(slide.part, "\n").render_element(slide.element).strip()]
        for kind, label in (("notesSlide", "Notes"), ("comments", "Comments")):
            texts += [f"{label}: {text}" for text in _read_related_parts(slide.part, kind, "\n") if text]
        yield "\n".join(filter(None, texts))


def _read_related_parts(part: Any, kind: str, separator: str) -> Iterator[str]:
    for relationship in part.rels.values():
        if relationship.reltype.endswith(f"/{kind}") and not relationship.is_external:
            target = relationship.target_part
            yield _PartReader(target, separator).render_element(parse_xml(target.blob)).strip()


def _get_attribute(element: Any, name: str) -> str:
    """Return the attribute `name` of `element` in any namespace, or an empty string if either is missing."""
    attributes = () if element is None else element.items()
    return next((str(value) for key, value in attributes if key.rpartition("}")[2] == name), "")


def _is_enabled(element: Any) -> bool:
    return element is not None and _get_attribute(element, "val") not in _FALSE_VALUES


def _iter_children(element: Any, name: str) -> Iterator[Any]:
    """Yield the nearest descendants of `element` called `name`. Content controls may wrap rows and cells."""
    for child in element.iterchildren("{*}*"):
        if etree.QName(child).localname == name:
            yield child
        else:
            yield from _iter_children(child, name)


@dataclass
class _PartReader:
    """Renders the XML of one part of a package. Word, PowerPoint and Excel use the same local names for text."""

    part: Any
    paragraph_separator: str
    _field_codes: list[str] = field(default_factory=list)
    """The instructions of the Word fields that are open at the current element."""

    def render_element(self, element: Any) -> str:
        name = element.tag.rpartition("}")[2]
        if name in _SKIPPED_ELEMENTS:
            return ""
        if name in _CHARACTERS:
            return _CHARACTERS[name]
        return _RENDERERS.get(name, _PartReader._render_children)(self, element)

    def _render_children(self, element: Any) -> str:
        return "".join(map(self.render_element, element.iterchildren("{*}*")))

    def _render_text(self, element: Any) -> str:
        return str(element.text or "") + self._render_children(element)

    def _render_paragraph(self, element: Any) -> str:
        text = self._render_children(element)
        return text.rstrip("\n") + self.paragraph_separator if text.strip() else ""

    def _render_text_box(self, element: Any) -> str:
        return "\n" + self._render_children(element)

    def _render_alternatives(self, element: Any) -> str:
        return next(filter(None, map(self.render_element, element.iterchildren("{*}*"))), "")

    def _render_shape(self, element: Any) -> str:
        is_slide_number = _get_attribute(element.find("{*}nvSpPr/{*}nvPr/{*}ph"), "type") == "sldNum"
        return "" if is_slide_number else self._render_children(element)

    def _render_run(self, element: Any) -> str:
        text, properties = self._render_children(element), element.find("{*}rPr")
        if properties is None or not text.strip():
            return text
        # Word stores these properties as elements, and PowerPoint as attributes.
        is_raised = properties.get("baseline", "0")[:1] not in "0-"
        if is_raised or _get_attribute(properties.find("{*}vertAlign"), "val") == "superscript":
            text = format_superscript(text)
        is_struck = properties.get("strike", "noStrike") != "noStrike"
        if is_struck or any(map(_is_enabled, properties.iterchildren("{*}strike", "{*}dstrike"))):
            text = text.replace(text.strip(), f"~~{text.strip()}~~")
        link = properties.find("{*}hlinkClick")
        return text if link is None else format_link(text, self._get_url(link))

    def _render_symbol(self, element: Any) -> str:
        code = int(_get_attribute(element, "char") or "0", 16)
        return _SYMBOL_FONTS.get(_get_attribute(element, "font"), {}).get(code & 0xFF, "\N{REPLACEMENT CHARACTER}")

    def _render_math_operation(self, element: Any) -> str:
        operands = filter(None, map(self.render_element, element.iterchildren("{*}*")))
        operator = _MATH_OPERATORS[etree.QName(element).localname]
        return operator.join(operand if operand.isalnum() else f"({operand})" for operand in operands)

    def _render_radical(self, element: Any) -> str:
        degree, radicand = ("".join(map(self.render_element, element.iterchildren(tag))) for tag in ("{*}deg", "{*}e"))
        return f"{format_superscript(degree)}√({radicand})"

    def _render_delimiters(self, element: Any) -> str:
        start, end = (_get_attribute(element.find(f"{{*}}dPr/{{*}}{name}"), "val") for name in ("begChr", "endChr"))
        return f"{start or '('}{', '.join(map(self.render_element, element.iterchildren('{*}e')))}{end or ')'}"

    def _render_check_box(self, element: Any) -> str:
        state = element.find("{*}checked")
        return "☒" if _is_enabled(element.find("{*}default") if state is None else state) else "☐"

    def _render_drop_down(self, element: Any) -> str:
        index = int(_get_attribute(element.find("{*}result"), "val") or 0)
        return "".join(_get_attribute(entry, "val") for entry in element.findall("{*}listEntry")[index : index + 1])

    def _render_embedded_document(self, element: Any) -> str:
        """Return the text of the HTML, text or DOCX part that a report generator has embedded in the document."""
        part = self._find_relationship(get_relationship_id(element)).target_part
        if part.blob.startswith(b"PK"):
            text = extract_docx_text(part.blob)
        elif "html" in part.content_type:
            text = convert_to_markdown(decode_text(part.blob, is_markup=True))
        else:
            text = decode_text(part.blob)
        return text.strip() + self.paragraph_separator

    def _render_hyperlink(self, element: Any) -> str:
        url, anchor = self._get_url(element), _get_attribute(element, "anchor")
        return format_link(self._render_children(element), f"{url}#{anchor}" if url and anchor else url)

    def _render_simple_field(self, element: Any) -> str:
        link = _HYPERLINK_FIELD.match(_get_attribute(element, "instr"))
        return format_link(self._render_children(element), link[1] if link else "")

    def _render_field_code(self, element: Any) -> str:
        if self._field_codes:
            self._field_codes[-1] += element.text or ""
        return ""

    def _render_field_boundary(self, element: Any) -> str:
        boundary = _get_attribute(element, "fldCharType")
        if boundary == "begin":
            self._field_codes.append("")
        elif boundary == "end" and self._field_codes and (link := _HYPERLINK_FIELD.match(self._field_codes.pop())):
            return f" ({link[1]})"
        return self._render_children(element)

    def _render_note_reference(self, element: Any) -> str:
        prefix = _NOTE_PREFIXES[etree.QName(element).localname.removesuffix("Reference")]
        return f"[^{prefix}{_get_attribute(element, 'id')}]"

    def _render_note(self, element: Any) -> str:
        text = self._render_children(element).lstrip()
        return text and f"{self._render_note_reference(element)}: {text}"

    def _render_table(self, element: Any) -> str:
        """Return a line for each row. A vertically merged cell is repeated in each of its rows."""
        lines, texts_by_column = [], dict[int, str]()
        for row in _iter_children(element, "tr"):
            if row.find("{*}trPr/{*}del") is not None:
                continue
            texts, column = [], int(_get_attribute(row.find("{*}trPr/{*}gridBefore"), "val") or 0)
            for cell in _iter_children(row, "tc"):
                text, merge = re.sub(r"\n+", " ", self._render_children(cell).strip()), cell.find("{*}tcPr/{*}vMerge")
                continues_in_word = merge is not None and _get_attribute(merge, "val") != "restart"
                if text or not (continues_in_word or cell.get("vMerge") in ("1", "true")):
                    texts_by_column[column] = text
                span = int(_get_attribute(cell.find("{*}tcPr/{*}gridSpan"), "val") or 1)
                texts += [texts_by_column.get(column, ""), *[""] * (span - 1)]
                column += span
            if any(texts):
                lines.append(" | ".join(texts))
        return "\n".join(lines) + self.paragraph_separator if lines else ""

    def _render_graphic(self, element: Any) -> str:
        """Return the text of the chart or SmartArt diagram that `element` refers to."""
        relationship = self._find_relationship(get_relationship_id(element) or get_relationship_id(element, "dm"))
        if relationship is None or relationship.is_external:
            return self._render_children(element)
        return "\n" + _PartReader(None, "\n").render_element(parse_xml(relationship.target_part.blob))

    def _render_series(self, element: Any) -> str:
        name = " ".join(value.text or "" for value in element.iterfind("{*}tx//{*}v"))
        categories = {point.get("idx"): point.findtext("{*}v") for point in element.iterfind("{*}cat//{*}pt")}
        points = (
            f"{categories.get(point.get('idx'), '')} {point.findtext('{*}v')}".strip()
            for point in element.iterfind("{*}val//{*}pt")
        )
        return f"{name}: {', '.join(points)}\n"

    def _find_relationship(self, relationship_id: str) -> Any:
        return self.part.rels.get(relationship_id) if self.part is not None else None

    def _get_url(self, element: Any) -> str:
        relationship = self._find_relationship(get_relationship_id(element))
        return str(relationship.target_ref) if relationship is not None and relationship.is_external else ""


_RENDERERS = {
    "t": _PartReader._render_text,
    "text": _PartReader._render_text,
    "p": _PartReader._render_paragraph,
    "r": _PartReader._render_run,
    "sp": _PartReader._render_shape,
    "txbxContent": _PartReader._render_text_box,
    "AlternateContent": _PartReader._render_alternatives,
    "hyperlink": _PartReader._render_hyperlink,
    "fldSimple": _PartReader._render_simple_field,
    "instrText": _PartReader._render_field_code,
    "fldChar": _PartReader._render_field_boundary,
    "sym": _PartReader._render_symbol,
    "rad": _PartReader._render_radical,
    "d": _PartReader._render_delimiters,
    **dict.fromkeys(_MATH_OPERATORS, _PartReader._render_math_operation),
    "checkBox": _PartReader._render_check_box,
    "ddList": _PartReader._render_drop_down,
    "altChunk": _PartReader._render_embedded_document,
    "tbl": _PartReader._render_table,
    "chart": _PartReader._render_graphic,
    "relIds": _PartReader._render_graphic,
    "ser": _PartReader._render_series,
    **dict.fromkeys(_NOTE_PREFIXES, _PartReader._render_note),
    **{f"{kind}Reference": _PartReader._render_note_reference for kind in _NOTE_PREFIXES},
}
