"""Text extraction from files. A format with pages, rows or slides yields one document for each of them."""

import asyncio
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import PurePath
from typing import Any
from zipfile import ZipFile

from orchestrator.core.config.limits import Limits
from orchestrator.core.sandbox.isolation import MAX_WORKERS, run_isolated
from orchestrator.core.types.errors import FlowError, OrchestratorError
from orchestrator.core.types.javascript_values import get_by_path, to_text
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.nodes.base.documents import join_source_texts
from orchestrator.nodes.base.formats.encoding import AmbiguousEncodingError, decode_text
from orchestrator.nodes.base.formats.tables import Table, read_csv
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.base.size_limits import ExpansionBudget, build_limit_error

_TEXT_SUFFIXES = """txt text md markdown mdx rst tex ltx yaml yml toml log css less scss js ts py python
rb ruby rs go java kt c h cpp cs php proto scala sc sol sql swift vb asp aspx"""
_MARKUP_SUFFIXES = ("html", "htm", "xml")
_LIBXML2_NO_MEMORY = 2
"""The `code` of the `XMLSyntaxError` with which lxml reports a failed allocation."""

type _Parser = Callable[[bytes, ExtractionOptions], Iterable[Source]]


@dataclass(frozen=True)
class ExtractionOptions:
    """The settings of a loader that control how files are parsed."""

    per_page: bool = True
    column: str = ""
    pointers: Sequence[str] = ()
    """The keys or slash-separated paths that select the values to extract from JSON."""
    per_object: bool = False


async def aextract_text(name: str, content: bytes, budget: ExpansionBudget) -> str:
    """Run `extract_text` in a dedicated thread pool, so that slow files do not occupy the loop's default executor."""
    executor = _get_executor(os.getpid())
    return await asyncio.get_running_loop().run_in_executor(executor, extract_text, name, content, budget)


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the executor of `process_id`. A forked process needs its own, because threads do not survive a fork."""
    return ThreadPoolExecutor(MAX_WORKERS, thread_name_prefix="extract")


def extract_text(name: str, content: bytes, budget: ExpansionBudget) -> str:
    """Return the text of `content`, or raise `FlowError` if it has none. The suffix of `name` selects the format."""
    suffix = get_suffix(name)
    is_verbatim = suffix in ("csv", "tsv", "json", "jsonl")  # These formats are most informative as they are.
    text = join_source_texts(extract_sources(name, content, budget, suffix="txt" if is_verbatim else ""))
    if suffix in ("html", "htm"):
        text = convert_html(name, text, budget).strip()
    if not text.strip():
        raise FlowError(describe_empty_file(name), "Provide a file that contains text.", code="bad-file")
    return text


def describe_empty_file(name: str) -> str:
    is_scannable = get_suffix(name) in ("pdf", "docx", "pptx")
    return f"{name} contains no text." + (" Scanned pages and images need OCR first." if is_scannable else "")


def extract_sources(
    name: str, content: bytes, budget: ExpansionBudget, options: ExtractionOptions | None = None, suffix: str = ""
) -> list[Source]:
    """Parse `content` into sources, in the format of `suffix` or else of the suffix of `name`.

    A format that needs a third-party library is parsed in a worker process.
    """
    parser, module = _FORMATS.get(suffix or get_suffix(name), (_parse_text, None))
    if parser is _parse_text and get_suffix(name) in _MARKUP_SUFFIXES:
        parser = _parse_markup
    if module and not content:
        return []
    if module:
        require_parser_module(name, module)
    parse = partial(_parse_file, parser, name, content, options or ExtractionOptions(), budget.limits)
    parts = run_parser(name, parse, budget.limits) if module else parse()
    budget.add_input(len(content))
    return list(budget.count_parts(name, parts))


def require_parser_module(name: str, module: str) -> None:
    """Raise `FlowError` if `module`, which is needed to read the file `name`, is not installed."""
    if not find_spec(module):
        raise FlowError.from_problems([Node.get_extra_requirement("documents", module).to_problem().with_context(name)])


def convert_html(name: str, html: str, budget: ExpansionBudget) -> str:
    """Convert `html` to Markdown in a worker process. The converter is quadratic in lists and expands tables."""
    markdown = run_parser(name, partial(_render_markdown, name, html), budget.limits)
    budget.add_output(name, len(markdown) - len(html))
    return markdown


def run_parser[T](name: str, parse: Callable[[], T], limits: Limits) -> T:
    """Call `parse` in a worker process, under `document_seconds` and `document_memory_mb`."""
    try:
        return run_isolated(parse, timeout=limits.document_seconds, memory_mb=limits.document_memory_mb)
    except TimeoutError:
        cause = f"Parsing {name} took more than {limits.document_seconds:g} seconds."
        raise build_limit_error("document_seconds", cause) from None
    except MemoryError:
        cause = f"Parsing {name} needed more than {limits.document_memory_mb:,} MB of memory."
        raise build_limit_error("document_memory_mb", cause) from None
    except ChildProcessError as error:
        raise _build_parse_error(name, error) from None


async def arun_parser[T](name: str, parse: Callable[[], T], limits: Limits) -> T:
    """Await `run_parser` in the thread pool of `aextract_text`."""
    executor = _get_executor(os.getpid())
    return await asyncio.get_running_loop().run_in_executor(executor, run_parser, name, parse, limits)


def _build_parse_error(name: str, error: Exception) -> FlowError:
    return FlowError(f"{name} cannot be read: {error}.", "Open the file and save it again.", code="bad-file")


def _render_markdown(name: str, html: str) -> str:
    from orchestrator.nodes.base.formats.markdown import convert_to_markdown

    try:
        return convert_to_markdown(html)
    except RecursionError as error:
        raise _build_parse_error(name, error) from None


def _parse_file(parser: _Parser, name: str, content: bytes, options: ExtractionOptions, limits: Limits) -> list[Source]:
    with translate_parse_errors(name):
        if measure_size := _DECOMPRESSED_SIZES.get(parser):
            check_decompressed_size(name, content, measure_size(content), limits)
        parts = ExpansionBudget(limits, -len(content)).count_parts(name, parser(content, options))
        return [Source(part.text, {"source": name, **part.metadata}) for part in parts]


def check_decompressed_size(name: str, content: bytes, sizes: Iterable[int], limits: Limits) -> None:
    """Raise `FlowError` if the sum of `sizes` exceeds the size of `content` by more than `document_mb`."""
    budget = ExpansionBudget(limits, -len(content))
    for size in sizes:
        budget.add_output(name, size)


@contextmanager
def translate_parse_errors(name: str) -> Iterator[None]:
    """Convert a parser's exception to a `FlowError` that names the file `name`."""
    try:
        yield
    except AmbiguousEncodingError as error:
        cause = f"The encoding of {name} is ambiguous: it has either {error}."
        raise FlowError(cause, "Save the file as UTF-8.", code="bad-file") from None
    except UnicodeError:
        fix = "Save the file as UTF-8 text, PDF, DOCX, XLSX or PPTX."
        raise FlowError(f"{name} is not text in a known encoding.", fix, code="bad-file") from None
    except OrchestratorError, MemoryError:
        raise
    except Exception as error:  # Each library raises different exception types for a corrupt file.
        if isinstance(error, SyntaxError) and getattr(error, "code", None) == _LIBXML2_NO_MEMORY:
            raise MemoryError from None
        raise _build_parse_error(name, error) from error


def measure_zip_members(content: bytes) -> Iterator[int]:
    """Yield the declared sizes. `zipfile` returns no more than those, and the worker's memory limit covers the rest."""
    with ZipFile(io.BytesIO(content)) as archive:
        yield from (member.file_size for member in archive.infolist())


def _measure_pdf_pages(content: bytes) -> Iterator[int]:
    from pypdf import PdfReader

    for page in PdfReader(io.BytesIO(content)).pages:
        with suppress(AttributeError, KeyError):  # `extract_text` also treats a malformed page as empty.
            if (stream := page.get_contents()) is not None:
                yield len(stream.get_data())


def get_suffix(name: str) -> str:
    return PurePath(name).suffix[1:].lower()


def is_supported_format(name: str) -> bool:
    return get_suffix(name) in _FORMATS


def get_format_requirements(suffixes: Iterable[str]) -> list[Need]:
    modules = {_FORMATS[suffix][1] for suffix in suffixes if suffix in _FORMATS}
    return [Node.get_extra_requirement("documents", module) for module in modules if module]


def _parse_text(content: bytes, _: ExtractionOptions) -> Iterator[Source]:
    yield Source(decode_text(content))


def _parse_markup(content: bytes, _: ExtractionOptions) -> Iterator[Source]:
    yield Source(decode_text(content, is_markup=True))


def _parse_pdf(content: bytes, options: ExtractionOptions) -> list[Source]:
    from pypdf import PdfReader

    pages = PdfReader(io.BytesIO(content)).pages
    metadata = {"pdf": {"totalPages": len(pages)}}
    sources = [
        Source(_extract_page_text(page), {**metadata, "loc": {"pageNumber": page_number}})
        for page_number, page in enumerate(pages, 1)
    ]
    return sources if options.per_page else [Source(join_source_texts(sources), metadata)]


def _extract_page_text(page: Any) -> str:
    """Return the text of the PDF `page`, followed by its form values, comments and link targets."""
    text, lines = page.extract_text(), []
    for reference in page.annotations or ():
        with suppress(AttributeError, KeyError, TypeError):  # A malformed annotation does not invalidate the page.
            annotation = reference.get_object()
            if annotation["/Subtype"] == "/Widget":
                form_field = annotation if "/T" in annotation else annotation["/Parent"]
                lines += [f"{form_field['/T']}: {str(form_field['/V']).removeprefix('/')}"] if form_field["/V"] else []
            else:
                value = annotation["/A"]["/URI"] if annotation["/Subtype"] == "/Link" else annotation["/Contents"]
                lines += [value] if isinstance(value, str) and value not in text else []
    return "\n".join(filter(None, [text, *dict.fromkeys(lines)]))


def _parse_docx(content: bytes, _: ExtractionOptions) -> Iterator[Source]:
    from orchestrator.nodes.base.formats.office import extract_docx_text

    yield Source(extract_docx_text(content))


def _parse_pptx(content: bytes, _: ExtractionOptions) -> Iterator[Source]:
    from orchestrator.nodes.base.formats.office import iter_slide_texts

    return (Source(text, {"slideNumber": number}) for number, text in enumerate(iter_slide_texts(content), 1))


def _parse_xlsx(content: bytes, options: ExtractionOptions) -> Iterator[Source]:
    from orchestrator.nodes.base.formats.workbooks import read_workbook

    for table, annotations in read_workbook(content, include_annotations=True):
        for source in _format_table(table, options.column):
            yield Source(source.text, {"worksheet": table.worksheet, **source.metadata})
        if annotations:
            yield Source(annotations, {"worksheet": table.worksheet})


def _parse_csv(content: bytes, options: ExtractionOptions) -> Iterator[Source]:
    return _format_table(read_csv(content), options.column)


def _format_table(table: Table, column: str) -> Iterator[Source]:
    """Yield a source for the preamble and for each row of `table`, or only for the cells of `column` if it is set."""
    if column and column not in table.header:
        fix = f"Set the column name to one of: {', '.join(table.header)}."
        raise FlowError(f"The table has no column {column}.", fix, code="bad-file")
    if table.preamble and not column:
        yield Source(table.preamble, {"line": 0})
    line_number = 0
    for line_number, row in enumerate(table.rows, 1):
        cells = list(zip_longest(table.header[: len(row.cells)], row.cells, fillvalue=""))
        lines = (f"{heading}: {cell}" if heading else cell for heading, cell in cells if heading or cell)
        yield Source(dict(cells).get(column, "") if column else "\n".join(lines), {"line": line_number})
    if table.header and not line_number and not column:  # The only row may be a note instead of a header.
        yield Source(" ".join(filter(None, table.header)), {"line": 0})


def _parse_json(content: bytes, options: ExtractionOptions) -> Iterator[Source]:
    data = json.loads(decode_text(content))
    if options.per_object:
        texts = ["\n".join(_format_lines(item)) for item in (data if isinstance(data, list) else [data])]
    else:
        texts = list(_iter_strings(data, {pointer.strip("/") for pointer in options.pointers}))
    return (Source(text, {"line": line}) for line, text in enumerate(texts, 1))


def _format_lines(item: Any) -> Iterable[str]:
    return (f"{key}: {to_text(value)}" for key, value in item.items()) if isinstance(item, dict) else [to_text(item)]


def _iter_strings(data: Any, keys: set[str]) -> Iterator[str]:
    """Yield every string in `data`, or, if `keys` is not empty, every string nested under one of `keys`."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _iter_strings(value, set() if key in keys else keys)
    elif isinstance(data, list):
        for item in data:
            yield from _iter_strings(item, keys)
    elif isinstance(data, str) and not keys:
        yield data


def _parse_jsonl(content: bytes, options: ExtractionOptions) -> Iterator[Source]:
    path = "".join(options.pointers[:1]).replace("/", ".")
    for line, row in enumerate(decode_text(content).split("\n"), 1):
        if row.strip():
            yield Source(to_text(get_by_path(json.loads(row), path)), {"line": line})


_FORMATS: dict[str, tuple[_Parser, str | None]] = {
    **dict.fromkeys((*_TEXT_SUFFIXES.split(), *_MARKUP_SUFFIXES), (_parse_text, None)),
    "pdf": (_parse_pdf, "pypdf"),
    "docx": (_parse_docx, "docx"),
    "pptx": (_parse_pptx, "pptx"),
    "xlsx": (_parse_xlsx, "openpyxl"),
    "xlsm": (_parse_xlsx, "openpyxl"),
    "csv": (_parse_csv, None),
    "tsv": (_parse_csv, None),
    "json": (_parse_json, None),
    "jsonl": (_parse_jsonl, None),
}
_DECOMPRESSED_SIZES: dict[_Parser, Callable[[bytes], Iterable[int]]] = {
    _parse_pdf: _measure_pdf_pages,
    **dict.fromkeys((_parse_docx, _parse_pptx, _parse_xlsx), measure_zip_members),
}
