"""Export files as JSON documents, before any flow in them is compiled."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from orchestrator.compilers.readers import read_json
from orchestrator.compilers.readers.fastgpt import is_fastgpt
from orchestrator.compilers.readers.flowise import list_flow_records
from orchestrator.core.config.limits import Limits


@dataclass(frozen=True)
class ExportFile:
    """A parsed export: one flow, a list of API records or a Flowise workspace."""

    document: Any

    @classmethod
    def from_path(cls, path: Path, limits: Limits) -> Self:
        """Parse `path`. Raise `FlowError` if it is unreadable, is not JSON or exceeds `limits.file_mb`."""
        return cls(read_json(path, limits))

    @property
    def is_fastgpt(self) -> bool:
        return is_fastgpt(self.document)

    def list_flow_records(self) -> list[Mapping[str, Any]]:
        """Return each Flowise flow as an API record, which has `flowData` and may have `id` and `name`."""
        return list_flow_records(self.document)
