"""Documents lose no text, and a file without text is reported."""

import io
import zipfile

import docx
import openpyxl
import pptx
import pytest
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from openpyxl.comments import Comment
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pypdf import PdfWriter
from pypdf.annotations import FreeText, Link

from orchestrator import FlowError, Limits, load
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.text_extraction import extract_text
from tests.support.flowise import FlowiseBuilder
from tests.support.retrieval import build_pdf, build_qa_flow, encode_inline_file, get_page_contents, run_loader
from tests.support.vendor import VendorResponse

pytestmark = pytest.mark.slow

URL = "https://shop.example/returns"
NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)


def read_text(name, content):
    return extract_text(name, content, ExpansionBudget(Limits()))


def save_document(document):
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def build_workbook(*rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


TEXT_BOX = f"<w:txbxContent><w:p>{build_run('boxed')}</w:p></w:txbxContent>"


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (f"<w:ins>{build_run('not')}</w:ins><w:del><w:r><w:delText>fully</w:delText></w:r></w:del>", "not"),
        (f"<w:moveFrom>{build_run('old')}</w:moveFrom><w:moveTo>{build_run('new')}</w:moveTo>", "new"),
        (f"<w:sdt><w:sdtContent>{build_run('chosen')}</w:sdtContent></w:sdt>", "chosen"),
        (f'<w:hyperlink r:id="LINK">{build_run("returns")}</w:hyperlink>', f"[returns]({URL})"),
        (
            f'<w:r><w:fldChar w:fldCharType="begin"/><w:instrText>HYPERLINK "{URL}"</w:instrText></w:r>'
            f'{build_run("returns")}<w:r><w:fldChar w:fldCharType="end"/></w:r>',
            f"returns ({URL})",
        ),
        (
            f"<w:r><mc:AlternateContent><mc:Choice>{TEXT_BOX}</mc:Choice><mc:Fallback>{TEXT_BOX}</mc:Fallback>"
            "</mc:AlternateContent></w:r>",
            "\nboxed\n\n",
        ),
    ],
    ids=["insertion", "move", "content_control", "hyperlink", "hyperlink_field", "text_box"],
)
def test_inline_word_markup_is_read(markup, expected):
    document = docx.Document()
    markup = markup.replace('LINK">', document.part.relate_to(URL, "hyperlink", is_external=True) + '">')
    document.element.body.insert(0, parse_xml(f"<w:p {NAMESPACES}>{build_run('A ')}{markup}{build_run(' B')}</w:p>"))
    assert read_text("a.docx", save_document(document)) == f"A {expected} B"


def build_form_field(markup):
    start = f'<w:fldChar w:fldCharType="begin"><w:ffData>{markup}</w:ffData></w:fldChar>'
    return f'<w:r>{start}<w:fldChar w:fldCharType="end"/></w:r>'


def build_math(name, **operands):
    children = "".join(f"<m:{tag}><m:r><m:t>{text}</m:t></m:r></m:{tag}>" for tag, text in operands.items())
    return f'<m:{name} xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math">{children}</m:{name}>'


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ('<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>-6</w:t></w:r>', "⁻⁶"),
        ("<w:r><w:rPr><w:strike/></w:rPr><w:t>not</w:t></w:r>", "~~not~~"),
        ('<w:r><w:rPr><w:strike w:val="0"/></w:rPr><w:t>not</w:t></w:r>', "not"),
        ('<w:r><w:sym w:font="Symbol" w:char="F06D"/><w:t>g</w:t></w:r>', "μg"),
        (build_form_field('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>'), "☒"),
        (build_form_field('<w:checkBox><w:default w:val="0"/></w:checkBox>'), "☐"),
        (
            build_form_field(
                '<w:ddList><w:result w:val="1"/><w:listEntry w:val="No"/><w:listEntry w:val="Yes"/></w:ddList>'
            ),
            "Yes",
        ),
        (build_math("f", num="a+1", den="2"), "(a+1)/2"),
        (build_math("rad", deg="3", e="8"), "³√(8)"),
        (build_math("d", e="x"), "(x)"),
    ],
)
def test_word_notation_keeps_its_meaning(markup, expected):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:p {NAMESPACES}>{markup}</w:p>"))
    assert read_text("a.docx", save_document(document)) == expected


def test_slide_superscript_does_not_join_the_preceding_number():
    presentation = pptx.Presentation()
    paragraph = presentation.slides.add_slide(presentation.slide_layouts[5]).shapes.title.text_frame.paragraphs[0]
    for text, baseline in [("10", "0"), ("6", "30000")]:
        run = paragraph.add_run()
        run.text = text
        run.font._element.set("baseline", baseline)
    assert read_text("a.pptx", save_document(presentation)) == "10⁶"


@pytest.mark.parametrize("content_type", ["text/html", "text/plain", "application/zip"])
def test_document_embedded_in_word_file_is_read(content_type):
    inner, document = docx.Document(), docx.Document()
    inner.add_paragraph("Terms")
    content = {"text/html": b"<p>Terms</p>", "text/plain": b"Terms"}.get(content_type) or save_document(inner)
    part = Part(PackURI("/word/chunk.dat"), content_type, content, document.part.package)
    chunk = f'<w:altChunk {NAMESPACES} r:id="{document.part.relate_to(part, "aFChunk")}"/>'
    document.element.body.insert(0, parse_xml(chunk))
    assert read_text("a.docx", save_document(document)) == "Terms"


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("10<sup>6</sup>", "10⁶"),
        ("<details><summary>Why?</summary>Because</details>", "Why?\n\nBecause"),
        ('<img alt="Logo" src="data:image/png;base64,AAAA">', "![Logo]()"),
        (
            "<table><tr><th>a</th><th>b</th></tr>"
            '<tr><td rowspan="2">North</td><td>1</td></tr><tr><td>2</td></tr></table>',
            "| a | b |\n| --- | --- |\n| North | 1 |\n| North | 2 |",
        ),
    ],
)
def test_html_upload_keeps_its_structure(html, expected):
    assert read_text("a.html", html.encode()) == expected


def test_word_tables_headers_and_notes_are_read():
    document = docx.Document()
    table = document.add_table(2, 2)
    table.cell(0, 0).merge(table.cell(1, 0)).text = "Lapland"
    table.cell(0, 1).text, table.cell(1, 1).text = "Kemi", "Tornio"
    document.add_comment(document.add_paragraph("Body").runs, "Check this")
    document.sections[0].header.paragraphs[0].text = "Draft"
    document.sections[0].footer.paragraphs[0].text = "Confidential"
    footnotes = (
        f'<w:footnotes {NAMESPACES}><w:footnote w:id="2"><w:p>{build_run("Net")}</w:p></w:footnote></w:footnotes>'
    )
    part = docx.opc.part.Part(docx.opc.packuri.PackURI("/word/footnotes.xml"), "application/xml", footnotes.encode())
    document.part.relate_to(part, docx.opc.constants.RELATIONSHIP_TYPE.FOOTNOTES)
    assert read_text("a.docx", save_document(document)).split("\n\n") == [
        "Lapland | Kemi\nLapland | Tornio",
        "Body[^c0]",
        "Draft",
        "[^2]: Net",
        "[^c0]: Check this",
        "Confidential",
    ]


def test_slide_groups_links_charts_and_notes_are_read():
    presentation, chart = pptx.Presentation(), CategoryChartData()
    slide = presentation.slides.add_slide(presentation.slide_layouts[6])
    run = slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 1, 1).text_frame.paragraphs[0].add_run()
    run.text, run.hyperlink.address = "returns", URL
    chart.categories = ["North"]
    chart.add_series("Sales", [12])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 1, 1, chart)
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    text = read_text("a.pptx", save_document(presentation))
    assert text == f"[returns]({URL})\n\nSales: North 12\nNotes: Speak slowly"


def test_workbook_with_wrong_dimension_is_read_completely():
    content, buffer = save_document(build_workbook(["item", "price"], ["kettle", 19])), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'ref="A1:B2"', b'ref="A1"'))
    assert read_text("a.xlsx", buffer.getvalue()) == "item: kettle\nprice: 19"


def test_workbook_titles_merges_links_formulas_and_comments_are_read():
    workbook = build_workbook(["Towns"], ["region", "town"], ["Lapland", "Kemi"], [None, "=1+1"])
    sheet = workbook.active
    sheet.merge_cells("A1:B1")
    sheet.merge_cells("A3:A4")
    sheet["B3"].hyperlink, sheet["B3"].comment = URL, Comment("A port", "Ada")
    assert read_text("a.xlsx", save_document(workbook)).split("\n\n") == [
        "Towns",
        f"region: Lapland\ntown: [Kemi]({URL})",
        "region: Lapland\ntown: =1+1",
        "Comment on B3: A port",
    ]


def test_group_names_distinguish_repeated_column_names():
    workbook = build_workbook(["region", "plan", None, "actual"], [None, "Q1", "Q2", "Q1"], ["North", 1, 2, 3])
    workbook.active.merge_cells("A1:A2")
    assert read_text("a.xlsx", save_document(workbook)) == "region: North\nplan Q1: 1\nplan Q2: 2\nactual Q1: 3"


def test_pdf_annotations_are_read():
    writer = PdfWriter(io.BytesIO(build_pdf("Terms")))
    writer.add_annotation(0, FreeText(text="Void", rect=(0, 0, 9, 9)))
    writer.add_annotation(0, Link(url=URL, rect=(0, 0, 9, 9)))
    writer.write(buffer := io.BytesIO())
    assert read_text("a.pdf", buffer.getvalue()) == f"Terms\nVoid\n{URL}"


def test_long_and_surplus_csv_cells_are_loaded():
    body = "word" * 40_000
    documents = run_loader("csvFile", csvFile=encode_inline_file("a.csv", f"title,body\nManual,{body},surplus\n"))
    assert get_page_contents(documents) == [f"title: Manual\nbody: {body}\nsurplus"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("item,price\nCafé crème,£3", "cp1252"),
        ("město;počet\nPlzeň;1\nTřebíč;2", "cp1250"),
        ("il,adet\nİzmir,1\nEskişehir,2", "cp1254"),
        ("ad,adet\nAyşe,1", "cp1254"),
        ("miasto,n\nGdańsk,1\nPoznań,2", "cp1250"),
        ("name,item\nMüller,crème", "cp1252"),
        ("nafn,staður\nÞórður,Reykjavík", "cp1252"),
        ("город;число\nМосква;12", "cp1251"),
        ("地区,数量\n北京,12", "gbk"),
        ("a,b\n1,é", "utf-16"),
        ("a,b\n1,2", "utf-16-le"),
    ],
)
def test_encoding_is_detected(text, encoding):
    assert read_text("a.csv", text.encode(encoding)) == text


def test_ambiguous_encoding_is_refused_with_both_readings():
    with pytest.raises(FlowError, match=r'a\.csv is ambiguous.*"Muğla" in Windows-1254 or "Muðla" in Windows-1252'):
        read_text("a.csv", "il,adet\nMuğla,1".encode("cp1254"))


@pytest.mark.parametrize(("text", "charset"), [("今天天气很好", "gb2312"), ("Muğla", "windows-1254")])
def test_page_is_decoded_with_its_meta_charset(vendor, text, charset):
    page = f'<html><head><meta charset="{charset}"></head><body><p>{text}</p></body></html>'.encode(charset)
    vendor.set_responses(VendorResponse(page, content_type="text/html"))
    assert get_page_contents(run_loader("cheerioWebScraper", url=vendor.url)) == [text]
    assert read_text("a.html", page) == text


def test_file_without_text_is_reported(model):
    with pytest.raises(FlowError, match=r"scan\.pdf contains no text.*OCR"):
        read_text("scan.pdf", build_pdf(""))
    canvas = FlowiseBuilder()
    loader = canvas.add_node("pdfFile", pdfFile=encode_inline_file("scan.pdf", build_pdf("")))
    [notice] = load(build_qa_flow(canvas=canvas, document=loader)).run("Who?").notices
    assert "scan.pdf contains no text" in notice
