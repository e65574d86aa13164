"""Conversion of uploaded documents to text."""

from orchestrator.core.config.limits import Limits
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.text_extraction import aextract_text, extract_text


class UploadConverter:
    """Extracts the text of one request's files, which share the `document_mb` and `document_parts` limits."""

    def __init__(self, limits: Limits) -> None:
        self._budget = ExpansionBudget(limits)

    def extract_text(self, file_name: str, content: bytes) -> str:
        """Return the text of `content`, whose format is inferred from `file_name`."""
        return extract_text(file_name, content, self._budget)

    async def aextract_text(self, file_name: str, content: bytes) -> str:
        """Run `extract_text` without blocking the event loop."""
        return await aextract_text(file_name, content, self._budget)
