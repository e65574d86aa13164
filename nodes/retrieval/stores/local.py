"""Vector stores that need no server: one in memory and one in a directory."""

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from orchestrator.core.runtime.lazy import Lazy
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchHit
from orchestrator.nodes.base.documents import to_sources
from orchestrator.nodes.base.file_access import get_path_requirement, require_bound_path
from orchestrator.nodes.retrieval.stores.base import VectorRow, VectorStore

if TYPE_CHECKING:
    from orchestrator.nodes.retrieval.stores.vector_index import VectorIndex


class MemoryStore(VectorStore, export="memoryVectorStore"):
    """Indexes its documents in memory on the first search. An upsert only fills the vector cache."""

    tested = "real"

    def get_unused_inputs(self) -> Iterable[str]:
        return ()

    @cached_property
    def _index(self) -> Lazy[VectorIndex]:
        return Lazy()

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        index = await self._index.get_or_build(lambda: self.build_index(to_sources(self.document)))
        return await asyncio.to_thread(index.find_nearest, vector, k, metadata_filter)

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        return set()

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        return

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        return


class Faiss(VectorStore, export=("faiss", "faissUpsert", "faissExistingIndex")):
    """A directory with `faiss.index` and `docstore.json`, in the format that LangChain.js saves."""

    tested = "real"
    exclusive = True

    base_path: str = ""
    """The directory of the index, which `[files]` in the settings must permit."""

    def needs(self) -> Iterable[Need]:
        return self.get_extra_requirement("faiss", "faiss"), get_path_requirement(
            self, self.base_path, "your/index/folder"
        )

    @property
    def stand_in(self) -> str:
        return "the FAISS index"

    @property
    def _directory(self) -> Path:
        return require_bound_path(self, self.base_path)

    @cached_property
    def _index(self) -> Lazy[VectorIndex]:
        return Lazy()

    @cached_property
    def _rows(self) -> dict[str, VectorRow]:
        """All rows of the index by id. An upsert modifies them before it saves them."""
        return (
            {row.id: row for row in _read_rows(self._directory)} if (self._directory / "docstore.json").exists() else {}
        )

    async def find_nearest(
        self, vector: list[float], k: int, metadata_filter: Mapping[str, Any], owners: list[str]
    ) -> list[SearchHit]:
        try:
            file_status = (self._directory / "docstore.json").stat()
        except FileNotFoundError:
            fix = "Fill it with `orchestrator upsert`, or copy faiss.index and docstore.json there from Flowise."
            raise FlowError(f"There is no index in {self._directory}.", fix, code="empty-store") from None
        index = await self._index.get_or_build(
            lambda: asyncio.to_thread(self._load_index), (file_status.st_mtime_ns, file_status.st_ino)
        )
        return await asyncio.to_thread(index.find_nearest, vector, k, metadata_filter)

    def _load_index(self) -> VectorIndex:
        import numpy as np

        from orchestrator.nodes.retrieval.stores.vector_index import VectorIndex

        rows = _read_rows(self._directory)
        return VectorIndex([row.source for row in rows], np.array([row.vector for row in rows]), euclidean=True)

    async def list_chunk_ids(self, prefix: str) -> set[str]:
        """Return all ids, regardless of `prefix`: as in Flowise, only this node writes to the directory."""
        return await asyncio.to_thread(lambda: set(self._rows))

    async def write_rows(self, rows: Sequence[VectorRow]) -> None:
        self._rows.update((row.id, row) for row in rows)

    async def delete_chunks(self, ids: Sequence[str]) -> None:
        for chunk_id in ids:
            del self._rows[chunk_id]

    async def commit_upsert(self) -> None:
        await asyncio.to_thread(_save_rows, self._directory, list(self._rows.values()))


def _read_rows(directory: Path) -> list[VectorRow]:
    import faiss

    try:
        documents, ids_by_position = json.loads((directory / "docstore.json").read_bytes())
        index, documents_by_id = faiss.read_index(str(directory / "faiss.index")), dict(documents)
        ids = [ids_by_position[str(position)] for position in range(len(ids_by_position))]
        sources = [
            Source(documents_by_id[chunk_id]["pageContent"], documents_by_id[chunk_id].get("metadata") or {})
            for chunk_id in ids
        ]
        return [VectorRow(*row) for row in zip(ids, sources, index.reconstruct_n(0, index.ntotal), strict=True)]
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        cause = f"The index in {directory} cannot be read: {error}."
        raise FlowError(cause, "Delete faiss.index and docstore.json, and upsert again.", code="bad-file") from None


def _save_rows(directory: Path, rows: list[VectorRow]) -> None:
    """Write `rows` to two temporary files, and replace the files in `directory` only when both are complete."""
    import faiss
    import numpy as np

    if len({len(row.vector) for row in rows}) > 1:
        raise FlowError(
            f"The index in {directory} was built with a different embedding model.",
            "Upsert all of the flow's documents again first.",
        )
    index = faiss.IndexFlatL2(len(rows[0].vector))
    index.add(np.array([row.vector for row in rows], np.float32))
    documents = [[[row.id, row.source.to_flowise_dict()] for row in rows], dict(enumerate(row.id for row in rows))]
    directory.mkdir(parents=True, exist_ok=True)
    temporary_paths = {name: directory / f".{uuid4().hex}" for name in ("faiss.index", "docstore.json")}
    try:
        faiss.write_index(index, str(temporary_paths["faiss.index"]))
        temporary_paths["docstore.json"].write_text(json.dumps(documents, default=str))
        for name, temporary_path in temporary_paths.items():
            temporary_path.replace(directory / name)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)
