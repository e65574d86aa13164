"""Small inputs that would expand to much time or memory are refused with an error that names the limit."""

import io
import os
import sys
import time
import zipfile
from functools import partial

import docx
import openpyxl
import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream

from orchestrator import FlowError, LimitError, Limits, Settings, load
from orchestrator.core.sandbox.isolation import run_isolated
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.text_extraction import extract_sources, extract_text
from orchestrator.nodes.chatflow.readonly_database import ReadOnlyDatabase
from orchestrator.nodes.tools.calculator import evaluate_expression
from tests.support.fastgpt import FastGPTBuilder, get_variable_ref
from tests.support.retrieval import encode_inline_file, run_loader

MEGABYTE = 2**20
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="The memory limit is enforced only on Linux.")


def read_text(name, content, **limits):
    return extract_text(name, content, ExpansionBudget(Limits(**limits)))


def save_document(document):
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_docx(body_xml):
    buffer = io.BytesIO()
    template = io.BytesIO(save_document(docx.Document()))
    with zipfile.ZipFile(template) as source, zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"<w:body>", b"<w:body>" + body_xml))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("round(5, -10000000000)", "0"), ("round(1250.5, -2)", "1300"), ("round(2.567, 2)", "2.57"), ("round(2.6)", "3")],
)
def test_calculator_rounds_to_any_number_of_digits(expression, expected):
    assert evaluate_expression(expression) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("'%0999999999d' % 1", "not a number"),
        ("'a'.ljust(999999999)", "not"),
        ("f'{1:999999999}'", "not available"),
        ("(1 << 9000) * (1 << 9000)", "4,000 digits"),
        pytest.param("1+" * 5000 + "1", "10,000 characters", id="long"),
    ],
)
def test_calculator_rejects_large_values(expression, message):
    with pytest.raises(ValueError, match=message):
        evaluate_expression(expression)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["large.docx", "large.xlsx", "large.pptx"])
def test_archive_that_expands_past_the_limit_is_refused(name):
    with pytest.raises(FlowError, match=rf"{name} expands by more than 2 MB.*`document_mb`"):
        read_text(name, build_docx(b" " * 3 * MEGABYTE), document_mb=2)


@pytest.mark.slow
def test_pdf_whose_pages_expand_past_the_limit_is_refused():
    writer = PdfWriter()
    for _ in range(3):
        page, stream = writer.add_blank_page(100, 100), ContentStream(None, writer)
        stream.set_data(b" " * MEGABYTE)
        page.replace_contents(stream.flate_encode())
    writer.write(buffer := io.BytesIO())

    with pytest.raises(FlowError, match="`document_mb`"):
        read_text("large.pdf", buffer.getvalue(), document_mb=2)


@pytest.mark.slow
@requires_linux
def test_parser_memory_is_limited():
    with pytest.raises(FlowError, match="`document_memory_mb`"):
        read_text("dense.docx", build_docx(b"<w:p/>" * 3_000_000), document_memory_mb=200)


@pytest.mark.slow
def test_parser_time_is_limited():
    with pytest.raises(FlowError, match="`document_seconds`"):
        read_text("list.html", b"<ol>" + b"<li>a</li>" * 100_000, document_seconds=0.1)


@pytest.mark.slow
def test_files_of_one_request_share_the_budget():
    budget, html = ExpansionBudget(Limits(document_mb=1)), b"<table><tr>" + b"<td colspan=1000>a</td>" * 60
    extract_text("first.html", html, budget)

    with pytest.raises(FlowError, match=r"second\.html expands"):
        extract_text("second.html", html, budget)


@pytest.mark.slow
def test_sparse_spreadsheet_yields_only_columns_with_values():
    workbook = openpyxl.Workbook()
    for address, value in {"A1": "name", "C1": "note", "A2": "tea", "XFD1048576": "last"}.items():
        workbook.active[address] = value

    assert read_text("sparse.xlsx", save_document(workbook)) == "name: tea\nnote: \n\nname: \nnote: \nlast"


@pytest.mark.parametrize(("limit_name", "value"), [("document_mb", 1), ("document_parts", 10)])
def test_csv_rows_are_limited(limit_name, value):
    with pytest.raises(FlowError, match=f"`{limit_name}`"):
        extract_sources("rows.csv", b"a" * 10_000 + b"\n1" * 200, ExpansionBudget(Limits(**{limit_name: value})))


def test_splitter_overlap_counts_as_expansion():
    splitter = "recursiveCharacterTextSplitter", {"chunkSize": 1000, "chunkOverlap": 999}
    settings = Settings(limits=Limits(document_mb=1))

    with pytest.raises(FlowError, match="`document_mb`"):
        run_loader("textFile", txtFile=encode_inline_file("a.txt", "a" * 5000), splitter=splitter, settings=settings)


@pytest.mark.slow
def test_worker_is_reused_and_replaced_after_a_failure():
    run = partial(run_isolated, timeout=30, memory_mb=1024)
    process_id = run(os.getpid)
    assert run(os.getpid) == process_id != os.getpid()

    with pytest.raises(TimeoutError):
        run(partial(time.sleep, 60), timeout=0.1)
    with pytest.raises(ChildProcessError):
        run(partial(os._exit, 1))

    assert run(os.getpid) != process_id


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "limit_name"),
    [
        ("SELECT hex(zeroblob(800000)) FROM data", "code_output_mb"),
        ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n", "code_seconds"),
        pytest.param("SELECT " + "zeroblob(16000000), " * 100 + "1", "document_memory_mb", marks=requires_linux),
    ],
    ids=["result", "time", "memory"],
)
def test_sql_query_is_limited(query, limit_name):
    timeout = 0.2 if limit_name == "code_seconds" else 60
    tables = ReadOnlyDatabase.from_files(
        [("a.csv", b"a\n1\n")], Limits(code_output_mb=1, code_seconds=timeout, document_memory_mb=300)
    )

    with pytest.raises(ValueError, match=limit_name):
        tables.execute_query(query)


@pytest.mark.parametrize(
    ("initial_value", "update", "message"),
    [
        ("a" * 100, {"value": ["", "{{x}}" * 1001], "renderType": "input"}, "100,000,000 characters"),
        ([1], {"value": [get_variable_ref("x")] * 1001, "renderType": "reference"}, "1,000,000 items"),
    ],
    ids=["text", "list"],
)
def test_variable_that_is_multiplied_repeatedly_is_limited(initial_value, update, message):
    builder = FastGPTBuilder({"key": "x", "defaultValue": initial_value})
    builder.add_node("variableUpdate", builder.start, updateList=[{"variable": get_variable_ref("x"), **update}] * 2)

    with pytest.raises(LimitError, match=message):
        load(builder.to_export(), db=":memory:").run("Go")
