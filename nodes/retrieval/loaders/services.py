"""Loaders that fetch their documents from a remote service."""

import asyncio
import json
import os
import re
from collections.abc import Iterable
from itertools import batched
from typing import Any, ClassVar, Literal
from urllib.parse import quote, urlsplit

from pydantic import Field, PositiveInt

from orchestrator.core.http.messages import FilePart, get_display_origin
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError, LimitError
from orchestrator.core.types.fields import Json
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.nodes.base.service import request_with_retries
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.text_extraction import extract_sources, is_supported_format
from orchestrator.nodes.retrieval.api_client import get_optional_key, request_json
from orchestrator.nodes.retrieval.loaders.base import FileLoader, Loader
from orchestrator.nodes.tools.web_search import Brave, SearchTool, SerpApi

_GITHUB_API_URL = "https://api.github.com"
_REPOSITORY_PATH = re.compile(r"/([\w.-]+/[\w.-]+?)(?:\.git)?(?:/tree/([^/]+)(?:/(.*?))?)?/?")
_UNSTRUCTURED_API_URL = "https://api.unstructuredapp.io/general/v0/general"


class SearchLoader(Loader):
    tested = "wire"
    engine: ClassVar[type[SearchTool]]

    query: str
    """The search text."""

    def needs(self) -> Iterable[Need]:
        return self.engine.service.needs(self)

    @property
    def stand_in(self) -> str:
        return "a web search"

    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        search = self.engine(spec=self.spec, env=self.env)
        return [
            Source(row.pop("snippet") or "", row)
            for row in search.extract_results(await search.fetch_results(self.query))
        ]


class BraveLoader(SearchLoader, export="braveSearchApiLoader"):
    """The results of one search with Brave."""

    engine = Brave


class SerpApiLoader(SearchLoader, export="serpApi"):
    """The results of one search with SerpApi."""

    engine = SerpApi


class ApiLoader(Loader, export="apiLoader"):
    """The response to one HTTP request."""

    unhonoured = {"caFile": "Name the certificate's file in SSL_CERT_FILE."}

    method: Literal["GET", "POST"] = "GET"
    """The HTTP method."""
    url: str
    """The request URL."""
    headers: Json[dict[str, Any]] = {}
    """The request headers."""
    body: Json[Any] = {}
    """The JSON body of a POST request."""

    @property
    def stand_in(self) -> str:
        return f"the answer of {get_display_origin(self.url)}"

    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        body = self.body if self.method == "POST" else None
        response = await self.http.request(self.method, self.url, headers=self.headers, json=body)
        response.raise_for_status()
        data = try_parse_json_container(response.text)
        text = data if isinstance(data, str) else json.dumps(data, indent=2, ensure_ascii=False)
        return [Source(text, {"url": self.url.partition("?")[0]})]  # The query may contain an API key.


class GitHub(Loader, export="github"):
    """The text files of a GitHub repository."""

    tested = "wire"

    repo_link: str
    """The URL of the repository, which may end with `/tree/BRANCH/DIRECTORY`."""
    branch: str = "main"
    """The branch, unless `repoLink` names one."""
    recursive: bool = False
    """Whether subdirectories are included."""
    max_concurrency: PositiveInt = 5
    """The number of concurrent downloads, up to 20."""
    github_instance_api: str = ""
    """The API URL of a GitHub Enterprise server."""
    ignore_path: Json[list[str]] = []
    """The paths to skip, as gitignore patterns."""

    def needs(self) -> Iterable[Need]:
        return [self.get_extra_requirement("documents", "pathspec")] if self.ignore_path else []

    @property
    def stand_in(self) -> str:
        return f"the repository {self.repo_link}"

    def _select_files(self, tree: list[dict[str, Any]], directory: str) -> list[dict[str, Any]]:
        files = [entry for entry in tree if entry["type"] == "blob" and entry["path"].startswith(directory)]
        files = [file for file in files if self.recursive or "/" not in file["path"].removeprefix(directory)]
        if self.ignore_path:
            from pathspec import GitIgnoreSpec

            ignored = GitIgnoreSpec.from_lines(self.ignore_path)
            files = [file for file in files if not ignored.match_file(file["path"])]
        return [
            file for file in files if is_supported_format(file["path"]) or "." not in file["path"].rpartition("/")[2]
        ]

    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        if not (match := _REPOSITORY_PATH.fullmatch(urlsplit(self.repo_link.strip()).path)):
            raise FlowError(
                f"The repoLink {self.repo_link!r} is not a repository URL.",
                "Use the form https://github.com/OWNER/NAME.",
            )
        repository, branch, directory = match[1], match[2] or self.branch, f"{match[3]}/" if match[3] else ""
        api_url = self.github_instance_api.rstrip("/") or _GITHUB_API_URL
        token = get_optional_key(self, "GITHUB_TOKEN", api_url, _GITHUB_API_URL, "GITHUB_API_URL")
        headers = {"Authorization": token and f"Bearer {token}", "Accept": "application/vnd.github.raw+json"}
        tree = await request_json(
            self, "GET", f"{api_url}/repos/{repository}/git/trees/{quote(branch)}?recursive=1", headers=headers
        )
        files, max_files = self._select_files(tree["tree"], directory), self.env.limits.crawl_pages
        if tree.get("truncated"):
            raise FlowError(
                f"The repository {repository} is too large for GitHub to list.", "Clone it, and load the directory."
            )
        if len(files) > max_files:
            raise LimitError.from_limit("crawl_pages", f"The repository has more than {max_files} files.")

        async def fetch_file(file: dict[str, Any]) -> list[Source]:
            url = f"{api_url}/repos/{repository}/git/blobs/{file['sha']}"
            if api_url == _GITHUB_API_URL and not token:  # Without a key, the API allows 60 requests an hour.
                url = f"https://raw.githubusercontent.com/{repository}/{quote(branch)}/{quote(file['path'])}"
            response = await request_with_retries(self, "GET", url, headers=headers)
            response.raise_for_status()
            budget = ExpansionBudget(self.env.limits)
            try:
                text = extract_sources(file["path"], response.body, budget, suffix="txt")[0].text
            except FlowError:
                return []  # The file is binary.
            return [Source(text, {"source": file["path"], "repository": self.repo_link, "branch": branch})]

        sources: list[Source] = []
        for batch in batched(files, min(self.max_concurrency, 20), strict=False):
            sources += [
                source for file_sources in await asyncio.gather(*map(fetch_file, batch)) for source in file_sources
            ]
        return sources


class Unstructured(FileLoader, export="unstructuredFileLoader"):
    """Uploaded files, partitioned by an Unstructured server."""

    tested = "wire"

    file: Any = Field("", alias="fileObject")
    url: str = Field("", alias="unstructuredAPIUrl")
    """The URL of the partition endpoint. The default is `UNSTRUCTURED_API_URL`, or else the hosted API."""
    source_id_key: str = "source"
    """The metadata key that receives the file name."""
    strategy: str = Field("auto", examples=["auto", "fast", "hi_res", "ocr_only"])
    """The partitioning strategy."""
    encoding: str | None = None
    """The text encoding of the files."""
    ocr_languages: Json[list[str]] = []
    """The language codes for OCR."""
    skip_infer_table_types: Json[list[str]] = []
    """The file types in which tables are not extracted."""
    hi_res_model_name: str | None = None
    """The layout model of the strategy `hi_res`."""
    chunking_strategy: str = "None"
    """The server's chunking strategy, such as `by_title`. `None` disables chunking."""
    coordinates: bool | None = None
    """Whether the metadata includes the coordinates of each element."""
    xml_keep_tags: bool | None = None
    """Whether the text of an XML file keeps its tags."""
    include_page_breaks: bool | None = None
    """Whether page breaks are returned as elements."""
    multipage_sections: bool | None = Field(None, alias="multiPageSections")
    """Whether a chunk may span pages."""
    combine_under_n_chars: int | None = None
    """The length in characters below which sections are combined."""
    new_after_n_chars: int | None = None
    """The length in characters after which a new chunk starts."""
    max_characters: int | None = None
    """The maximum length of a chunk in characters."""

    def needs(self) -> Iterable[Need]:
        return (requirement for requirement in super().needs() if requirement.kind != "extra")

    @property
    def stand_in(self) -> str:
        return "the documents from Unstructured"

    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        url = self.url or os.environ.get("UNSTRUCTURED_API_URL") or _UNSTRUCTURED_API_URL
        key = get_optional_key(self, "UNSTRUCTURED_API_KEY", url, _UNSTRUCTURED_API_URL, "UNSTRUCTURED_API_URL")
        form = self.model_dump(exclude={*FileLoader.model_fields, "url", "source_id_key"})
        form["chunking_strategy"] = None if self.chunking_strategy == "None" else self.chunking_strategy
        request: dict[str, Any] = {"headers": {"unstructured-api-key": key}, "trusted": not self.url, "timeout": 900}
        sources = []
        for name, content in await asyncio.to_thread(list, self.iter_files()):
            for element in await request_json(
                self, "POST", url, form=form | {"files": FilePart(name, content)}, **request
            ):
                metadata = {**element.get("metadata", {}), "category": element.get("type"), self.source_id_key: name}
                metadata.pop("orig_elements", None)  # This is a compressed copy of the chunk.
                sources.append(Source(element.get("text") or "", metadata))
        return sources
