"""The tool that searches arXiv."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar
from xml.etree import ElementTree

from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.text_extraction import aextract_text
from orchestrator.nodes.tools.base import ToolNode

_ARXIV_ID = re.compile(r"\d{4}\.\d{4,5}(v\d+)?|[a-z-]+(\.[A-Z]{2})?/\d{7}(v\d+)?")


class Arxiv(ToolNode, export="arxiv"):
    """Searches arXiv, and gives each paper's abstract or full text."""

    repeatable = True
    tested = "wire"
    service: ClassVar = Service("https://export.arxiv.org")

    arxiv_name: str = "arxiv_search"
    """The tool name that the model receives, in lowercase."""
    arxiv_description: str = "Searches arXiv for scientific papers, by keywords, authors or ids."
    """The tool description that the model receives."""
    top_k_results: int = 3
    """The number of papers to return."""
    max_query_length: int = 300
    """The number of characters at which the query is truncated."""
    doc_content_chars_max: int = 10_000
    """The number of characters at which the text of a paper is truncated. Zero means no limit."""
    load_full_content: bool = False
    """Whether the text of the PDF file is returned instead of the abstract."""
    continue_on_failure: bool = False
    """Whether the abstract is returned if the PDF file cannot be read."""

    def needs(self) -> Iterable[Need]:
        return [self.get_extra_requirement("documents", "pypdf")] if self.load_full_content else []

    @property
    def stand_in(self) -> str:
        return "a search of arXiv"

    def offer(self) -> Offer:
        return Offer(self.arxiv_name.lower(), self.arxiv_description, object_of({"query": {"type": "string"}}))

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> str:
        query = arguments["query"][: self.max_query_length]
        by_id = all(map(_ARXIV_ID.fullmatch, query.split()))
        params = {"id_list": ",".join(query.split())} if by_id else {"search_query": query}
        params["max_results"] = str(self.top_k_results)
        feed = await self.service.call(self, "GET", "/api/query", params=params, retries=2)
        papers = [await self._format_paper(entry) for entry in ElementTree.fromstring(feed.body).iterfind("{*}entry")]
        return "\n\n".join(papers) or "The search found nothing."

    async def _format_paper(self, entry: ElementTree.Element) -> str:
        def get_field(name: str) -> str:
            return " ".join(entry.findtext(f"{{*}}{name}", "").split())

        content = get_field("summary")
        if self.load_full_content:
            try:
                pdf = await self.service.call(self, "GET", f"/pdf/{get_field('id').partition('/abs/')[2]}", retries=2)
                content = await aextract_text("paper.pdf", pdf.body, ExpansionBudget(self.env.limits))
            except Exception:
                if not self.continue_on_failure:
                    raise
                content = f"(The full text could not be read. This is the abstract.) {content}"
        authors = ", ".join(name.text or "" for name in entry.iterfind("{*}author/{*}name"))
        return (
            f"Title: {get_field('title')}\nAuthors: {authors}\nPublished: {get_field('published')[:10]}\n"
            f"URL: {get_field('id')}\n{content[: self.doc_content_chars_max or None]}"
        )
