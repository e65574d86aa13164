"""Limits on what documents expand to when they are decompressed, converted to text or split."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from orchestrator.core.config.limits import Limits
from orchestrator.core.types.errors import FlowError, LimitError
from orchestrator.core.types.result import Source


def build_limit_error(limit_name: str, cause: str) -> FlowError:
    return FlowError.from_problems(LimitError.from_limit(limit_name, cause).problems)


@dataclass
class ExpansionBudget:
    """Counts output against `document_mb` and `document_parts`. The files of one request share a budget."""

    limits: Limits
    excess_size: int = 0
    """The size of the output minus the size of the input."""
    part_count: int = 0

    def add_input(self, size: int) -> None:
        self.excess_size -= size

    def add_output(self, name: str, size: int) -> None:
        self.excess_size += size
        if self.excess_size > self.limits.document_mb * 2**20:
            raise build_limit_error("document_mb", f"{name} expands by more than {self.limits.document_mb:g} MB.")

    def count_parts(self, name: str, parts: Iterable[Source]) -> Iterator[Source]:
        """Yield `parts`, and raise `FlowError` at the first one that exceeds a limit."""
        for part in parts:
            self.add_output(name, len(part.text))
            self.part_count += 1
            if self.part_count > self.limits.document_parts:
                cause = f"{name} has more than {self.limits.document_parts:,} rows, pages or chunks."
                raise build_limit_error("document_parts", cause)
            yield part
