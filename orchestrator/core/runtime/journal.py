"""The record of a run's completed operations, from which it resumes after a pause or a crash.

An interrupted step restarts from its beginning. Its earlier model replies, tool results and human answers are replayed
from the journal, so no cost or side effect is repeated.

An operation is identified by its position in its step. An edit of the flow can change what runs at a position, so each
edit starts a new revision of the journal, in which an earlier entry is matched by the digest of its request instead.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from functools import cache, cached_property
from typing import Any

from pydantic import BaseModel, TypeAdapter

from orchestrator.core.types.pause import HumanAnswer

ANSWER_PREFIX = "answer:"
_REQUEST_PREFIX, _ALIAS_PREFIX, _DISCARDED_PREFIX, _REVISION_KEY = "request:", "alias:", "discarded:", "revision"
_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def deserialize_as[T](shape: type[T], data: Any) -> T:
    """Return `data` as an instance of `shape`. `data` is such an instance or its stored JSON data."""
    value: T = data if isinstance(data, shape) else _get_adapter(shape).validate_python(data)
    return value


def compute_digest(value: Any, passwords: Iterable[str] = ()) -> str:
    """Return a hash of `value` that is equal across processes, and for data before and after it was stored.

    `passwords` are redacted first, so that a stored hash cannot confirm a guessed password.
    """

    def convert_to_data(item: Any) -> Any:
        if is_dataclass(item):
            return [getattr(item, field.name) or None for field in fields(item) if field.compare]
        if isinstance(item, BaseModel):
            return item.model_dump()
        return sorted(item) if isinstance(item, set | frozenset) else type(item).__name__

    text = json.dumps(value, default=convert_to_data, skipkeys=True)
    for password in sorted(passwords, key=lambda password: (-len(password), password)):
        text = text.replace(json.dumps(password)[1:-1], "***")
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Journal:
    """An in-memory journal. The storage layer provides a persistent subclass."""

    def __init__(self, entries: dict[str, Any] | None = None) -> None:
        self.entries = entries or {}
        self.flow_version = ""
        self.revision = 0
        """The number of times that the run was resumed on an edited flow."""
        self.may_be_edited = False
        """Whether the flow was edited during the run, or the run was stored by version 0.1, which records no edits."""
        self._unmatched_keys: dict[str, list[str]] = defaultdict(list)
        """By request digest, the keys of earlier revisions that this revision has not used."""

    def set_entry(self, key: str, value: Any) -> None:
        """Store `value`, which is JSON data or a dataclass and must not be mutated afterwards.

        A callable `value` is evaluated when the journal is written, so snapshots between writes cost nothing.
        """
        self.entries[key] = value

    def get_entry(self, key: str) -> Any:
        value = self.entries.get(key)
        return value() if callable(value) else value

    def set_flow_version(self, version: str) -> None:
        """Start a new revision if `version` differs from that of the flow on which the run last worked."""
        has_answers = any(key.startswith(ANSWER_PREFIX) for key in self.entries)
        previous_version, revision, may_be_edited = self.get_entry(_REVISION_KEY) or (version, 0, has_answers)
        self.flow_version = version
        self.revision = revision + (version != previous_version)
        self.may_be_edited = may_be_edited or self.revision > 0
        self.set_entry(_REVISION_KEY, (version, self.revision, self.may_be_edited))
        if self.revision:
            matched_keys = set(self._get_entries(f"{_ALIAS_PREFIX}{self.revision}:").values())
            for key, digest in self._get_entries(_REQUEST_PREFIX).items():
                if key not in matched_keys:
                    self._unmatched_keys[digest].append(key)

    def resolve_key(self, position: str, get_digest: Callable[[], str]) -> str:
        """Return the key of the operation at `position`, whose request has the digest that `get_digest` returns."""
        key = position
        if self.revision:
            alias = f"{_ALIAS_PREFIX}{self.revision}:{position}"
            if alias not in self.entries:
                candidates = self._unmatched_keys[get_digest()]
                self.set_entry(alias, candidates.pop(0) if candidates else f"{position}~{self.revision}")
            key = self.entries[alias]
        if not self.has_result(key) or _REQUEST_PREFIX + key not in self.entries:
            self.set_entry(_REQUEST_PREFIX + key, get_digest)
        return key

    def is_unmatched(self, key: str) -> bool:
        """Return whether `key` belongs to an earlier revision, and no operation of this revision has matched it."""
        return key in self._unmatched_keys.get(self.get_entry(_REQUEST_PREFIX + key), ())

    def has_result(self, key: str) -> bool:
        return key in self.entries and not self.entries.get(_DISCARDED_PREFIX + key)

    def record_result(self, key: str, value: Any) -> None:
        if key in self.entries:
            self.set_entry(_DISCARDED_PREFIX + key, False)
        self.set_entry(key, value)

    def discard_result(self, key: str) -> None:
        """Make the operation with this `key` run again when the run is resumed."""
        self.set_entry(_DISCARDED_PREFIX + key, True)

    @cached_property
    def rejections(self) -> list[HumanAnswer]:
        """The approvals that a person had rejected when the current turn began."""
        answers = (deserialize_as(HumanAnswer, data) for data in self._get_entries(ANSWER_PREFIX).values())
        return [answer for answer in answers if answer.value is False]

    def _get_entries(self, prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): self.get_entry(key) for key in self.entries if key.startswith(prefix)}

    async def flush(self) -> None:
        """Wait until all entries are durable."""

    def get_checkpointer(self) -> object:
        """Return the checkpointer that stores a graph's position in this run, or None."""
        return None
