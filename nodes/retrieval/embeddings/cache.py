"""A vector cache that all of a user's processes share. Keys are hashes of the model and the text; no text is stored."""

import logging
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import batched
from pathlib import Path

from platformdirs import user_cache_path

log = logging.getLogger("orchestrator")
_SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE NOT NULL, vector BLOB NOT NULL)"
_SELECT_USED_BYTES = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_DELETE_OLDEST = """DELETE FROM vectors WHERE rowid IN
    (SELECT rowid FROM vectors ORDER BY rowid LIMIT (SELECT count(*) / 10 + 1 FROM vectors))"""


def load_vectors(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    vectors: dict[bytes, bytes] = {}
    with _open_database() as database:
        for batch in batched(keys, 900, strict=False):
            vectors.update(
                database.execute(f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(batch))})", batch)
            )
    return vectors


def store_vectors(vectors: Mapping[bytes, bytes], max_mb: float) -> None:
    """Add `vectors` to the cache, and evict the oldest entries while the cache exceeds `max_mb`."""
    with _open_database() as database, database:
        database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", vectors.items())
        while (
            database.execute(_SELECT_USED_BYTES).fetchone()[0] > max_mb * 2**20
            and database.execute(_DELETE_OLDEST).rowcount
        ):
            pass


@contextmanager
def _open_database() -> Iterator[sqlite3.Connection]:
    """Open the cache. If it is unusable, for example on a read-only disk, log a warning and let the run continue."""
    path = Path(os.environ.get("ORCHESTRATOR_VECTOR_CACHE") or user_cache_path("canvas-orchestrator")) / "vectors-1.db"
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            database = stack.enter_context(closing(sqlite3.connect(path, timeout=30)))
            database.execute(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            log.warning(
                "Vectors are not cached in %s: %s. Set ORCHESTRATOR_VECTOR_CACHE to a writable directory.", path, error
            )
            database = stack.enter_context(closing(sqlite3.connect(":memory:")))
            database.execute(_SCHEMA)
        try:
            yield database
        except sqlite3.Error as error:
            log.warning("The vector cache %s failed: %s. The file can be deleted safely.", path, error)
