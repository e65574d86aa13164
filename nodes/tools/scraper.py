"""The tool that scrapes a site whose URL the model supplies."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urldefrag, urljoin
from xml.etree import ElementTree

from orchestrator.core.http.blocked_address import is_blocked_address
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError, RunError
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.formats.encoding import decode_page
from orchestrator.nodes.base.text_extraction import arun_parser
from orchestrator.nodes.tools.base import ToolNode, report_errors_to_model

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

    from orchestrator.core.http.client import HttpResponse

_DEFAULT_MAX_PAGES = 500
_MAX_CONCURRENCY = 8
type Page = tuple[dict[str, str], list[str]]
"""The record that the model receives, and the page's links."""


class WebScraperTool(ToolNode, export="webScraperTool"):
    """Reads a web page and those that it links to, or the pages of a sitemap."""

    repeatable = True
    tested = "real"

    scrape_mode: Literal["recursive", "sitemap"] = "recursive"
    """Whether the tool follows links or reads the pages of the sitemap."""
    max_depth: int = 1
    """The number of link levels to read. With 1, only the given page is read."""
    max_pages: int = 0
    """The maximum number of pages. Zero means 500."""
    timeout_s: float | None = None
    """The timeout of each request in seconds."""
    description: str = "Reads web pages. The input is one URL."
    """The tool description that the model receives."""

    @property
    def stand_in(self) -> str:
        return "reading web pages"

    def offer(self) -> Offer:
        return Offer("web_scraper_tool", self.description)

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> list[dict[str, str]]:
        page_limit = self.max_pages if self.max_pages > 0 else _DEFAULT_MAX_PAGES
        urls, depth = [arguments["input"].strip()], max(self.max_depth, 1)
        if self.scrape_mode == "sitemap":
            with report_errors_to_model():
                urls, depth = await self._fetch_sitemap_urls(urls[0]), 1
        visited_urls: set[str] = set()
        records: list[dict[str, str]] = []
        semaphore = asyncio.Semaphore(_MAX_CONCURRENCY)
        for _ in range(depth):
            urls = [url for url in dict.fromkeys(urls) if url not in visited_urls]
            if len(urls) > page_limit - len(records) and self.max_pages <= 0:
                ctx.run.add_notice(f'"{self.title}" stopped at {page_limit} pages. To read more, set its Max Pages.')
            urls = urls[: page_limit - len(records)]
            visited_urls.update(urls)
            pages = await asyncio.gather(*(self._scrape_page(url, semaphore) for url in urls))
            records += [record for record, _ in pages]
            urls = [link for _, links in pages for link in links]
        return records

    async def _fetch_url(self, url: str) -> HttpResponse:
        response = await self.http.request("GET", url, timeout=self.timeout_s)
        response.raise_for_status()
        return response

    async def _fetch_sitemap_urls(self, site: str) -> list[str]:
        response = await self._fetch_url(site if site.endswith(".xml") else f"{site.rstrip('/')}/sitemap.xml")
        try:
            locations = ElementTree.fromstring(response.body).iterfind(".//{*}url/{*}loc")
        except ElementTree.ParseError:
            raise RunError("The site has no sitemap in XML.") from None
        return [location.text.strip() for location in locations if location.text]

    async def _scrape_page(self, url: str, semaphore: asyncio.Semaphore) -> Page:
        try:
            async with semaphore:
                response = await self._fetch_url(url)
        except RunError as error:
            if is_blocked_address(error.problems[0].code):
                raise
            return {"url": url, "error": error.problems[0].cause}, []
        if "html" not in (content_type := response.headers.get("content-type", "html")):
            return {"url": url, "error": f"It is not a web page but {content_type}."}, []
        try:
            return await arun_parser(
                url, partial(_parse_page, url, response.url, decode_page(response)), self.env.limits
            )
        except (FlowError, RunError) as error:
            return {"url": url, "error": error.problems[0].cause}, []


def _parse_page(url: str, final_url: str, html: str) -> Page:
    from bs4 import BeautifulSoup

    page = BeautifulSoup(html, "html.parser")
    summary = page.select_one('meta[name="description"], meta[property="og:description"]')
    record = {
        "url": url,
        "title": page.title.get_text(strip=True) if page.title else "",
        "description": str(summary.get("content", "")) if summary else "",
        "body_text": " ".join(" ".join(paragraph.get_text() for paragraph in page.find_all("p")).split()),
    }
    return record, extract_links(page, final_url)


def extract_links(page: BeautifulSoup, url: str) -> list[str]:
    """Return the HTTP URLs that `page` links to, resolved against `url`. Skip malformed links."""
    links = (_resolve_link(url, str(anchor["href"])) for anchor in page.select("a[href]"))
    return [link for link in links if link.startswith(("http://", "https://"))]


def _resolve_link(base_url: str, link: str) -> str:
    try:
        return urldefrag(urljoin(base_url, link)).url
    except ValueError:
        return ""
