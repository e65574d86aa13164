"""Loaders of web pages."""

import asyncio
import html
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from pydantic import AliasChoices, Field, NonNegativeInt

from orchestrator.core.config.credentials import get_url_origin
from orchestrator.core.http.messages import get_display_origin
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import LimitError, RunError
from orchestrator.core.types.fields import Json
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.nodes.base.formats.encoding import decode_page
from orchestrator.nodes.base.text_extraction import run_parser
from orchestrator.nodes.retrieval.loaders.base import Loader
from orchestrator.nodes.tools.scraper import extract_links

_MAX_CONCURRENT_PAGES = 5
_NON_HTML_URL = re.compile(r"(?i)\.(pdf|zip|gz|png|jpe?g|gif|svg|webp|ico|mp[34]|css|js|docx?|xlsx?|pptx?)($|\?)")
_BLOCK_SELECTOR = "p, div, li, tr, br, h1, h2, h3, h4, h5, h6, section, article, pre, blockquote"


def _parse_page(url: str, page: str, selector: str) -> tuple[Source, list[str]]:
    from bs4 import BeautifulSoup

    soup = BeautifulSoup(page, "html.parser")
    links = extract_links(soup, url)
    title = soup.title.get_text(strip=True) if soup.title else ""
    for hidden_element in soup.select("script, style, noscript, template"):
        hidden_element.decompose()
    for block in soup.select(_BLOCK_SELECTOR):
        block.append("\n")
    for cell in soup.select("td, th"):
        cell.append(" ")
    parts = soup.select(selector) if selector else [soup.body or soup]
    text = "\n".join(part.get_text() for part in parts)
    source = Source(re.sub(r"\n\s*\n", "\n\n", text).strip(), {"source": url, "title": title})
    return source, [
        link for link in links if get_url_origin(link) == get_url_origin(url) and not _NON_HTML_URL.search(link)
    ]


class WebScraper(Loader, export="cheerioWebScraper"):
    """The text of a page, of the pages on the same site that it links to, or of the pages in a sitemap."""

    url: str
    """The URL of the page or of the sitemap."""
    relative_links_method: str = Field("", examples=["webCrawl", "scrapeXMLSitemap"])
    """How further pages are found. If it is empty, only `url` is loaded."""
    limit: NonNegativeInt = 10
    """The maximum number of pages. With zero, only the limit `crawl_pages` applies."""
    selector: str = Field("", validation_alias=AliasChoices("selector", "cssSelector"))
    """The CSS selector of the elements to read. The default is the body."""
    selected_links: Json[list[str]] = []
    """The URLs to load instead of `url` and the pages that it leads to."""

    @property
    def stand_in(self) -> str:
        return f"pages of {get_display_origin(self.url)}"

    async def fetch_page(self, url: str) -> tuple[str, str]:
        """Return the URL after redirects and the HTML of the page at `url`."""
        response = await self.http.request("GET", url)
        response.raise_for_status()
        return response.url, decode_page(response) if re.search(
            "text|ml", response.headers.get("content-type", "text")
        ) else ""

    def parse_page(self, url: str, page: str) -> tuple[Source, list[str]]:
        """Return the text of the HTML `page` and its same-origin links."""
        return run_parser(get_display_origin(url), partial(_parse_page, url, page, self.selector), self.env.limits)

    async def _list_start_urls(self) -> list[str]:
        if self.selected_links or self.relative_links_method != "scrapeXMLSitemap":
            return self.selected_links or [self.url.strip()]
        response = await self.http.request("GET", self.url)
        response.raise_for_status()
        return [html.unescape(link) for link in re.findall(r"<loc>\s*([^<\s]+)\s*</loc>", response.text)]

    async def _scrape_page(self, url: str) -> tuple[Source, list[str]] | RunError:
        try:
            return await asyncio.to_thread(self.parse_page, *await self.fetch_page(url))
        except RunError as error:
            return error

    async def load_documents(self, ctx: Context) -> Iterable[Source]:
        follows_links = self.relative_links_method == "webCrawl" and not self.selected_links
        queue, max_pages = await self._list_start_urls(), self.env.limits.crawl_pages
        seen_urls, visited_count = set(queue), 0
        pages: dict[str, Source] = {}
        failures: list[RunError] = []
        while urls := queue[visited_count : min(visited_count + _MAX_CONCURRENT_PAGES, self.limit or len(queue))]:
            if (visited_count := visited_count + len(urls)) > max_pages:
                raise LimitError.from_limit("crawl_pages", f"The site has more than {max_pages} pages.")
            for url, result in zip(urls, await asyncio.gather(*map(self._scrape_page, urls)), strict=True):
                if isinstance(result, RunError):
                    failures.append(result)
                    ctx.run.add_notice(f'"{self.title}": {url} was left out. {result}')
                    continue
                page, links = result
                if not page.text:
                    ctx.run.add_notice(f'"{self.title}": {url} contains no text.')
                pages[page.metadata["source"]] = page
                seen_urls.add(page.metadata["source"])
                queue += [link for link in dict.fromkeys(links) if follows_links and link not in seen_urls]
                seen_urls.update(links)
        if not pages:
            raise failures[0] if failures else RunError("The sitemap lists no pages.", "Check the URL.")
        return pages.values()


class BrowserScraper(WebScraper, export=("puppeteerWebScraper", "playwrightWebScraper")):
    """The text of pages after their scripts have run in Chromium."""

    wait_until_go_to_option: str = Field("domcontentloaded", examples=["load", "domcontentloaded", "networkidle"])
    """The browser event after which the page counts as loaded."""
    wait_for_selector: str = ""
    """The CSS selector of an element to wait for."""

    def needs(self) -> Iterable[Need]:
        yield self.get_extra_requirement("browser", "playwright")
        # Setting the executable's path is the user's permission for a flow to start it.
        fix = "Set the environment variable CHROMIUM to the path of Chromium or Chrome."
        yield Need("credential", "CHROMIUM", bool(self.env.credentials.read_variable("CHROMIUM")), fix)

    async def fetch_page(self, url: str) -> tuple[str, str]:
        """Render `url` in an offline browser, whose requests the node's HTTP client sends or rejects."""
        from playwright.async_api import Error, async_playwright

        url, page_html = await super().fetch_page(url)

        async def proxy_request(route: Any) -> None:
            request = route.request
            if request.url == url and request.is_navigation_request():
                await route.fulfill(body=page_html, content_type="text/html; charset=utf-8")
                return
            try:
                response = await self.http.request(
                    request.method, request.url, headers=request.headers, body=request.post_data_buffer
                )
                await route.fulfill(
                    status=response.status, body=response.body, content_type=response.headers.get("content-type")
                )
            except RunError:
                await route.abort()

        load_event: Any = self.wait_until_go_to_option.rstrip("02")  # Puppeteer has networkidle0 and networkidle2.
        executable, disable_dns_flag = self.require_secret("CHROMIUM"), "--host-resolver-rules=MAP * ~NOTFOUND"
        async with (
            async_playwright() as playwright,
            await playwright.chromium.launch(executable_path=executable, args=[disable_dns_flag]) as browser,
        ):
            page = await browser.new_page(offline=True, service_workers="block")
            await page.route("**/*", proxy_request)
            try:
                await page.goto(url, wait_until=load_event)
                await page.wait_for_selector(self.wait_for_selector or "html", state="attached")
                return url, await page.content()
            except Error as error:
                raise RunError(f"The browser could not load the page: {error.message}") from error
