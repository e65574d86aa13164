"""The base class of document loaders, and the loaders of text, files and directories."""

import asyncio
import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from pydantic import AliasChoices, Field

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import Json, Wired, flatten_list
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container
from orchestrator.core.types.request import Upload
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.nodes.base.documents import format_node_output, to_sources
from orchestrator.nodes.base.file_access import FileSource, get_path_requirement, require_bound_path, resolve_bound_path
from orchestrator.nodes.base.node import Component, TestLevel
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.text_extraction import (
    ExtractionOptions,
    describe_empty_file,
    extract_sources,
    get_format_requirements,
    get_suffix,
    is_supported_format,
)
from orchestrator.nodes.retrieval.splitters import Splitter

type File = tuple[str, bytes]  # The name and the content of a file.


class Loader(Component):
    tested: ClassVar[TestLevel] = "real"

    text_splitter: Wired[Splitter | None] = None
    """The splitter that divides the documents into chunks."""
    metadata: Json[dict[str, Any]] = {}
    """The metadata to add to every chunk."""
    omit_metadata_keys: str = ""
    """The metadata keys to remove, separated by commas. `*` keeps only those of `metadata`."""

    @abstractmethod
    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        """Return the documents. The result is consumed in a thread, so a generator may block."""

    @property
    def stand_in(self) -> str | None:
        return next(
            (f"the documents ({requirement.name} is missing)" for requirement in self.needs() if not requirement.met),
            None,
        )

    async def build(self, ctx: Context) -> Any:
        async def fetch_documents() -> list[Source]:
            return await asyncio.to_thread(list, await self.load_documents(ctx))

        is_recorded = self.env.interceptor and self.stand_in
        loading = (
            self.env.call_external("documents", fetch_documents, of=self.spec.id)
            if is_recorded
            else self.load_documents(ctx)
        )
        return await asyncio.to_thread(self._build_output, await loading)

    async def build_stub(self, ctx: Context) -> Any:
        return self._build_output([Source(f"[Dry run: a stand-in for {self.stand_in}.]", {"source": self.title})])

    def _build_output(self, sources: Iterable[Source]) -> Any:
        chunks = split_sources(self.text_splitter, sources)
        return format_node_output(
            (Source(chunk.text, self.build_metadata(chunk.metadata)) for chunk in chunks), self.spec.output
        )

    def build_metadata(self, chunk_metadata: dict[str, Any]) -> dict[str, Any]:
        if self.omit_metadata_keys.strip() == "*":
            return dict(self.metadata)
        metadata = chunk_metadata | self.metadata
        for path in filter(None, map(str.strip, self.omit_metadata_keys.split(","))):
            metadata = _omit_path(metadata, path)
        return metadata


def split_sources(splitter: Any, sources: Iterable[Source]) -> Iterable[Source]:
    """Split `sources` with `splitter`, which is None, a `Splitter` or a LangChain text splitter."""
    if splitter is None or isinstance(splitter, Splitter):
        return splitter.split_sources(sources) if splitter else sources
    if not hasattr(splitter, "create_documents"):
        raise FlowError(
            f"The input textSplitter received a {type(splitter).__name__} where it needs a splitter.",
            "Connect a text splitter.",
        )
    return (
        chunk for source in sources for chunk in to_sources(splitter.create_documents([source.text], [source.metadata]))
    )


def _omit_path(metadata: dict[str, Any], path: str) -> dict[str, Any]:
    key, _, rest = path.partition(".")
    if rest and isinstance(metadata.get(key), dict):
        return metadata | {key: _omit_path(metadata[key], rest)}
    return {name: value for name, value in metadata.items() if name != path}


def list_document_files(path: Path, *, recursive: bool = True) -> list[Path]:
    """Return `[path]` for a file, or the documents in the directory `path`.

    Hidden files and symbolic links that point outside the directory are skipped.
    """
    if not path.is_dir():
        return [path]
    return sorted(_iter_document_files(path, path.resolve(), recursive))


def _iter_document_files(directory: Path, root: Path, recursive: bool) -> Iterator[Path]:
    with suppress(PermissionError, FileNotFoundError), os.scandir(directory) as entries:
        for entry in (entry for entry in entries if not entry.name.startswith((".", "~$"))):
            if entry.is_dir(follow_symlinks=False):
                yield from _iter_document_files(directory / entry.name, root, recursive) if recursive else ()
            elif is_supported_format(entry.name) and (file := directory / entry.name).is_file():
                yield from [file] if not entry.is_symlink() or file.resolve().is_relative_to(root) else ()


def list_watched_paths(path: Path | None, *, recursive: bool = True) -> list[Path]:
    """Return the documents at `path`, or `[path]` for an empty directory, so that new documents are detected."""
    return (list_document_files(path, recursive=recursive) or [path]) if path else []


def read_files(path: Path, *, recursive: bool = True) -> Iterator[File]:
    """Yield the files at `path`. Their names are relative to `path`, so that no response exposes a local path."""
    try:
        if not (files := list_document_files(path, recursive=recursive)):
            raise FlowError(f"The directory {path} contains no documents.", "Check the settings file.", code="bad-file")
        for file in files:
            yield file.name if file == path else file.relative_to(path).as_posix(), file.read_bytes()
    except OSError as error:
        cause = f"{error.filename} cannot be read: {error.strerror}."
        raise FlowError(cause, "Check the settings file.", code="bad-file") from None


def report_empty_file(ctx: Context, node_title: str, file_name: str, sources: list[Source]) -> list[Source]:
    """Return `sources`, and add a notice to the run if they contain no text."""
    if not any(source.text.strip() for source in sources):
        ctx.run.add_notice(f'"{node_title}": {describe_empty_file(file_name)}')
    return sources


class PlainText(Loader, export="plainText"):
    """Text that is entered in the node."""

    text: Any = ""
    """The text of the document."""

    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        return [Source(to_text(self.text))]


class FileLoader(Loader, FileSource, export="fileLoader"):
    """Uploaded files of any known format."""

    suffix: ClassVar[str] = ""
    """The format in which every file is parsed, regardless of its name. If empty, the file name selects the format."""

    file: Any = ""
    """The file or a list of files: each a data URL, or a name that `[files]` in the settings binds."""
    usage: str = Field("perPage", validation_alias=AliasChoices("pdfUsage", "usage"), examples=["perPage", "perFile"])
    """Whether each page of a PDF file is a document, or the whole file."""
    pointer_name: str = ""
    """The key that holds the text in each record of a JSON Lines file."""

    @classmethod
    def get_file_input_name(cls) -> str:
        return str(cls.model_fields["file"].alias)

    @classmethod
    def supports_file(cls, name: str) -> bool:
        return cls.suffix in ("", get_suffix(name))

    def get_extraction_options(self) -> ExtractionOptions:
        return ExtractionOptions(per_page=self.usage != "perFile", pointers=self.pointer_name.split())

    def list_file_entries(self) -> list[str]:
        """Return data URLs and the names of files in Flowise's storage. An empty string denotes a missing upload."""
        value = self.file.removeprefix("FILE-STORAGE::") if isinstance(self.file, str) else self.file
        entries = [str(entry) for entry in flatten_list(try_parse_json_container(value)) if entry]
        has_unbound_file = any(
            not entry.startswith("data:") and not resolve_bound_path(self, entry) for entry in entries
        )
        return [""] if not entries or (has_unbound_file and resolve_bound_path(self, "")) else entries

    def needs(self) -> Iterable[Need]:
        names = []
        for entry in self.list_file_entries():
            if entry.startswith("data:"):
                names.append(entry.rpartition(",filename:")[2])
            else:
                yield get_path_requirement(self, entry, f"your-file.{self.suffix or 'pdf'}")
                if path := resolve_bound_path(self, entry):
                    names += [file.name for file in list_document_files(path)]
        yield from get_format_requirements([self.suffix] if self.suffix else map(get_suffix, names))

    def list_local_files(self) -> Iterable[Path]:
        paths = (resolve_bound_path(self, entry) for entry in self.list_file_entries() if not entry.startswith("data:"))
        return [file for path in paths for file in list_watched_paths(path)]

    def iter_files(self) -> Iterator[File]:
        for entry in self.list_file_entries():
            if entry.startswith("data:"):
                data, _, name = entry.partition(",filename:")
                yield name or "blob", Upload(name=name, data=data).decode_content()
            else:
                path = require_bound_path(self, entry)
                yield from (file for file in read_files(path) if path.is_file() or self.supports_file(file[0]))

    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        budget, options = ExpansionBudget(self.env.limits), self.get_extraction_options()
        return (
            part
            for name, content in self.iter_files()
            for part in report_empty_file(
                ctx, self.title, name, extract_sources(name, content, budget, options, self.suffix)
            )
        )


class TextFile(FileLoader, export="textFile"):
    """Uploaded text files."""

    suffix = "txt"
    file: Any = Field("", alias="txtFile")

    @classmethod
    def supports_file(cls, name: str) -> bool:
        return not get_format_requirements([get_suffix(name)])


class PdfFile(FileLoader, export="pdfFile"):
    """Uploaded PDF files, by page or whole."""

    suffix = "pdf"
    file: Any = Field("", alias="pdfFile")


class DocxFile(FileLoader, export=("docxFile", "microsoftWord")):
    """Uploaded Word files."""

    suffix = "docx"
    file: Any = Field("", alias="docxFile")


class ExcelFile(FileLoader, export="microsoftExcel"):
    """Uploaded Excel workbooks."""

    suffix = "xlsx"
    file: Any = Field("", alias="excelFile")


class PowerpointFile(FileLoader, export="microsoftPowerpoint"):
    """Uploaded PowerPoint files, slide by slide."""

    suffix = "pptx"
    file: Any = Field("", alias="powerpointFile")


class CsvFile(FileLoader, export="csvFile"):
    """Uploaded CSV files, row by row."""

    suffix = "csv"
    file: Any = Field("", alias="csvFile")
    column_name: str = ""
    """The only column to load. The default is all columns."""

    def get_extraction_options(self) -> ExtractionOptions:
        return ExtractionOptions(column=self.column_name.strip())


class JsonFile(FileLoader, export="jsonFile"):
    """Uploaded JSON files, string by string or object by object."""

    suffix = "json"
    file: Any = Field("", alias="jsonFile")
    pointers_name: str = ""
    """The keys whose strings are loaded, separated by commas. The default is all keys."""
    separate_by_object: bool = False
    """Whether each object is a document, instead of each string."""

    def get_extraction_options(self) -> ExtractionOptions:
        return ExtractionOptions(pointers=re.findall(r"[\w-]+", self.pointers_name), per_object=self.separate_by_object)


class JsonLinesFile(FileLoader, export="jsonlinesFile"):
    """Uploaded JSON Lines files, line by line."""

    suffix = "jsonl"
    file: Any = Field("", alias="jsonlinesFile")


class DirectoryLoader(Loader, export="folderFiles"):
    """The documents in a directory that the settings allow."""

    folder_path: str = ""
    """The path of the directory, which `[files]` in the settings must permit."""
    recursive: bool = False
    """Whether subdirectories are included."""
    pdf_usage: str = Field("perPage", examples=["perPage", "perFile"])
    """Whether each page of a PDF file is a document, or the whole file."""
    pointer_name: str = ""
    """The key that holds the text in each record of a JSON Lines file."""

    def needs(self) -> Iterable[Need]:
        yield get_path_requirement(self, self.folder_path, "your/folder")
        if path := resolve_bound_path(self, self.folder_path):
            yield from get_format_requirements(
                get_suffix(file.name) for file in list_document_files(path, recursive=self.recursive)
            )

    def list_local_files(self) -> Iterable[Path]:
        return list_watched_paths(resolve_bound_path(self, self.folder_path), recursive=self.recursive)

    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        options = ExtractionOptions(per_page=self.pdf_usage != "perFile", pointers=self.pointer_name.split())
        files = read_files(require_bound_path(self, self.folder_path), recursive=self.recursive)
        limits = self.env.limits
        return (
            part
            for name, content in files
            for part in report_empty_file(
                ctx, self.title, name, extract_sources(name, content, ExpansionBudget(limits), options)
            )
        )
