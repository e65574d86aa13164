"""Web search tools. Each class builds one service's request and locates the results in its response."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pydantic import Field

from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.fields import Json, drop_none_values, split_commas
from orchestrator.core.types.javascript_values import get_by_path
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.tools.base import ToolNode

_DESCRIPTION = (
    "Searches the web. Use it for recent events and for facts that you are not sure of. The input is the query."
)
_MAX_RETRIES = 2


class SearchTool(ToolNode):
    repeatable = True
    tested = "wire"

    service: ClassVar[Service]
    default_tool_name: ClassVar[str] = "search"
    """The tool name that prompts written on the canvas refer to."""
    results_path: ClassVar[str]
    """The path to the list of results in the response."""
    columns: ClassVar[tuple[str, str, str]] = ("title", "link", "snippet")
    direct_answer_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of the response whose values may answer the query directly."""

    @abstractmethod
    def build_request(self, query: str) -> dict[str, Any]:
        """Return the keyword arguments of `Service.call` that search for `query`."""

    def needs(self) -> Iterable[Need]:
        return self.service.needs(self)

    @property
    def stand_in(self) -> str:
        return f"a web search with {self.spec.type}"

    def offer(self) -> Offer:
        return Offer(self.default_tool_name, _DESCRIPTION)

    async def fetch_results(self, query: str) -> Any:
        return (await self.service.call(self, retries=_MAX_RETRIES, **self.build_request(query))).json()

    def extract_results(self, response: Any) -> list[dict[str, Any]]:
        rows = get_by_path(response, self.results_path) or ()
        return [dict(zip(SearchTool.columns, map(row.get, self.columns), strict=True)) for row in rows]

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        response = await self.fetch_results(arguments["input"])
        direct_answers = [
            _compact_direct_answer(response[part]) for part in self.direct_answer_keys if response.get(part)
        ]
        return direct_answers + self.extract_results(response) or response.get("error") or "The search found nothing."


def _compact_direct_answer(part: Any) -> Any:
    """Return `part` without inline thumbnails and nested data."""
    if not isinstance(part, Mapping):
        return part
    scalars = ((name, value) for name, value in part.items() if isinstance(value, str | int | float) or name == "list")
    return {name: value for name, value in scalars if not str(value).startswith("data:")}


class GoogleSearch(SearchTool, export="googleCustomSearch"):
    """Google's Custom Search JSON API."""

    service = Service("https://www.googleapis.com", "GOOGLE_API_KEY", signature=("headers", "X-Goog-Api-Key", "{}"))
    default_tool_name, results_path = "google-custom-search", "items"

    def problems(self) -> Iterable[Problem]:
        cause = "Google discontinued the Custom Search JSON API on 2027-01-01."
        fix = "Replace the tool with Serper, SerpApi, Brave Search or Tavily, or with Gemini's built-in Google Search."
        yield Problem("discontinued", cause, fix, fatal=False)

    def needs(self) -> Iterable[Need]:
        return [*super().needs(), self.get_secret_requirement("GOOGLE_CSE_ID")]

    def build_request(self, query: str) -> dict[str, Any]:
        return {
            "method": "GET",
            "path": "/customsearch/v1",
            "params": {"cx": self.require_secret("GOOGLE_CSE_ID"), "q": query},
        }


class SerpApi(SearchTool, export="serpAPI"):
    """Google's results through SerpApi."""

    service = Service("https://serpapi.com", "SERPAPI_API_KEY", signature=("params", "api_key", "{}"))
    results_path, direct_answer_keys = "organic_results", ("answer_box", "sports_results", "knowledge_graph")

    def build_request(self, query: str) -> dict[str, Any]:
        return {"method": "GET", "path": "/search.json", "params": {"engine": "google", "q": query}}


class Serper(SearchTool, export="serper"):
    """Google's results through Serper."""

    service = Service("https://google.serper.dev", "SERPER_API_KEY", signature=("headers", "X-API-KEY", "{}"))
    results_path, direct_answer_keys = "organic", ("answerBox", "knowledgeGraph")

    def build_request(self, query: str) -> dict[str, Any]:
        return {"method": "POST", "path": "/search", "json": {"q": query}}


class SearchApi(SearchTool, export="searchAPI"):
    """Google's results through SearchApi."""

    service = Service("https://www.searchapi.io", "SEARCHAPI_API_KEY")
    results_path, direct_answer_keys = "organic_results", ("answer_box", "knowledge_graph")

    def build_request(self, query: str) -> dict[str, Any]:
        return {"method": "GET", "path": "/api/v1/search", "params": {"engine": "google", "q": query}}


class Brave(SearchTool, export="braveSearchAPI"):
    """Brave Search."""

    service = Service(
        "https://api.search.brave.com", "BRAVE_SEARCH_API_KEY", signature=("headers", "X-Subscription-Token", "{}")
    )
    default_tool_name, results_path, columns = "brave-search", "web.results", ("title", "url", "description")

    def build_request(self, query: str) -> dict[str, Any]:
        return {
            "method": "GET",
            "path": "/res/v1/web/search",
            "params": {"q": query},
            "headers": {"Accept": "application/json"},
        }


class SearXNG(SearchTool, export="searXNG"):
    """A SearXNG server."""

    service = Service("http://localhost:8080")
    results_path, columns, direct_answer_keys = "results", ("title", "url", "content"), ("answers",)

    api_base: str
    """The base URL of the server."""
    tool_name: str = "searxng-search"
    """The tool name that the model receives."""
    tool_description: str = _DESCRIPTION
    """The tool description that the model receives."""
    headers: Json[dict[str, Any]] = {}
    """The request headers."""
    categories: str | None = None
    """The search categories, separated by commas."""
    engines: str | None = None
    """The search engines, separated by commas."""
    language: str | None = None
    """The language code of the search."""
    pageno: int | None = None
    """The number of the result page."""
    time_range: str | None = Field(None, alias="time_range", examples=["day", "month", "year"])
    """The maximum age of a result."""
    safesearch: int | None = None
    """The level of the safe search filter, from 0 to 2."""

    def offer(self) -> Offer:
        return Offer(self.tool_name, self.tool_description)

    def extract_results(self, response: Any) -> list[dict[str, Any]]:
        """Return the results, or else the infoboxes, in which the Wikipedia engine answers, or else the suggestions."""
        infoboxes = [
            {"title": box.get("infobox"), "link": box.get("id"), "snippet": box.get("content")}
            for box in response.get("infoboxes") or ()
        ]
        suggestions = [{"suggestion": text} for text in response.get("suggestions") or ()]
        return super().extract_results(response) or infoboxes or suggestions

    def build_request(self, query: str) -> dict[str, Any]:
        filters = self.model_dump(include={"categories", "engines", "language", "pageno", "time_range", "safesearch"})
        return {
            "method": "GET",
            "path": "/search",
            "base_url": self.api_base,
            "params": {"q": query, "format": "json", **filters},
            "headers": self.headers,
        }


class Tavily(SearchTool, export="tavilyAPI"):
    """Tavily's search for agents."""

    service = Service("https://api.tavily.com", "TAVILY_API_KEY")

    topic: str = Field("general", examples=["general", "news"])
    """The category of the search."""
    search_depth: str = Field("basic", examples=["basic", "advanced"])
    """The depth of the search."""
    chunks_per_source: int | None = None
    """The number of excerpts from each result of an `advanced` search."""
    max_results: int = 5
    """The maximum number of results."""
    time_range: str | None = Field(None, examples=["day", "week", "month", "year"])
    """The maximum age of a result."""
    days: int | None = None
    """The maximum age in days of a `news` result, unless `timeRange` is set."""
    include_answer: bool = False
    """Whether the response includes a generated answer."""
    include_raw_content: bool = False
    """Whether the response includes the content of each page."""
    include_images: bool = False
    """Whether the response includes images."""
    include_image_descriptions: bool = False
    """Whether each image has a description."""
    include_domains: str = ""
    """The only domains to search, separated by commas."""
    exclude_domains: str = ""
    """The domains to exclude, separated by commas."""

    def offer(self) -> Offer:
        return Offer("tavily_search", _DESCRIPTION, object_of({"query": {"type": "string"}}))

    def build_request(self, query: str) -> dict[str, Any]:
        body = self.model_dump(include=Tavily.model_fields.keys() - SearchTool.model_fields.keys()) | {
            "query": query,
            "chunks_per_source": self.chunks_per_source if self.search_depth == "advanced" else None,
            "days": self.days if self.topic == "news" and not self.time_range else None,
            "include_domains": split_commas(self.include_domains),
            "exclude_domains": split_commas(self.exclude_domains),
        }
        return {"method": "POST", "path": "/search", "json": drop_none_values(**body)}

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        return await self.fetch_results(arguments["query"])


class Exa(SearchTool, export="exaSearch"):
    """Exa's search, with the text of each page."""

    service = Service("https://api.exa.ai", "EXA_API_KEY", signature=("headers", "x-api-key", "{}"))
    results_path, columns = "results", ("title", "url", "text")

    description: str = _DESCRIPTION
    """The tool description that the model receives."""
    num_results: int | None = None
    """The number of results."""
    type: str | None = None
    """The search type, such as `auto`."""
    use_autoprompt: bool | None = None
    """Whether Exa rewrites the query."""
    category: str | None = None
    """The category of the results, such as `news`."""
    include_domains: str = ""
    """The only domains to search, separated by commas."""
    exclude_domains: str = ""
    """The domains to exclude, separated by commas."""
    start_crawl_date: str | None = None
    """The earliest crawl date of a result, in ISO 8601 format."""
    end_crawl_date: str | None = None
    """The latest crawl date of a result, in ISO 8601 format."""
    start_published_date: str | None = None
    """The earliest publication date of a result, in ISO 8601 format."""
    end_published_date: str | None = None
    """The latest publication date of a result, in ISO 8601 format."""

    def offer(self) -> Offer:
        return Offer("exa_search_results_json", self.description)

    def build_request(self, query: str) -> dict[str, Any]:
        body = self.model_dump(exclude={*SearchTool.model_fields, "description"}, by_alias=True)
        body |= {name: split_commas(body[name]) or None for name in ("includeDomains", "excludeDomains")}
        return {
            "method": "POST",
            "path": "/search",
            "json": drop_none_values(query=query, contents={"text": True}, **body),
        }
