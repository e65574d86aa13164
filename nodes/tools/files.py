"""Tools that read and write text files in the directories that the `[files]` setting permits."""

import asyncio
import posixpath
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.file_access import get_path_requirement, require_bound_path, resolve_bound_path
from orchestrator.nodes.tools.base import ToolNode, refusal

_PATH_PROPERTY = {"file_path": {"type": "string", "description": "The file's path, relative to the working folder."}}


class _FileTool(ToolNode):
    tested = "real"

    base_path: str = Field("", validation_alias=AliasChoices("basePath", "workspacePath"))
    """The directory that contains the files, which `[files]` in the settings must permit."""

    @abstractmethod
    def run_file_operation(self, path: Path, arguments: dict[str, Any]) -> str: ...

    def needs(self) -> Iterable[Need]:
        return [get_path_requirement(self, self.base_path, "a/working/folder")]

    @property
    def stand_in(self) -> str:
        return "access to files"

    def _resolve_path(self, name: str) -> Path:
        """Resolve `name` inside this node's directory, even if the settings also permit other directories."""
        root, base = require_bound_path(self, self.base_path), self.base_path.replace("\\", "/")
        name = name.replace("\\", "/")
        if base:
            path = resolve_bound_path(self, posixpath.join(base, name) if not name.startswith(base) else name)
        else:
            path = None if "\0" in name else (root / name).resolve()
        if path is None or not path.is_relative_to(root):
            raise refusal("That path is outside the working folder.")
        return path

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> str:
        try:
            return await asyncio.to_thread(
                lambda: self.run_file_operation(self._resolve_path(arguments["file_path"]), arguments)
            )
        except OSError as error:
            raise refusal(f"{arguments['file_path']}: {error.strerror}.") from None


class ReadFile(_FileTool, export="readFile"):
    """Reads a text file in a directory that the settings permit."""

    repeatable = True

    def offer(self) -> Offer:
        return Offer("read_file", "Reads a text file.", object_of(_PATH_PROPERTY))

    def run_file_operation(self, path: Path, arguments: dict[str, Any]) -> str:
        if path.stat().st_size > (max_megabytes := self.env.limits.upload_mb) * 2**20:
            raise refusal(f"The file is larger than {max_megabytes:g} MB.")
        return path.read_text("utf-8-sig", "replace")


class WriteFile(_FileTool, export="writeFile"):
    """Writes a text file in a directory that the settings permit."""

    def offer(self) -> Offer:
        parameters = object_of(_PATH_PROPERTY | {"text": {"type": "string"}})
        return Offer("write_file", "Writes a text file, in place of any that has this path.", parameters)

    def run_file_operation(self, path: Path, arguments: dict[str, Any]) -> str:
        content = arguments["text"].encode(errors="replace")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return f"{arguments['file_path']} was written."
