"""The part of a stored turn that listings do not need: its model calls, and the data for a fork or a rerun.

The record is compressed against the turn's messages and steps. System messages and tool definitions, which most turns
repeat, are stored once per session in `canvas_shared_values`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import batched
from typing import Any

from orchestrator.core.config.credentials import SecretSource
from orchestrator.core.runtime.history_references import MessageLog, expand_call
from orchestrator.core.types.errors import StorageError
from orchestrator.core.types.messages import Message
from orchestrator.core.types.result import Step
from orchestrator.storage.backend import Backend
from orchestrator.storage.codec import decode_delta, decode_record, encode_delta, encode_record, encode_transcript

type SessionKey = tuple[str, str]
"""The flow key and the session name."""

_MIN_SHARED_BYTES = 256
_ROWS_PER_INSERT = 200
_SESSION_FILTER = "flow = ? AND session = ?"


@dataclass(frozen=True, slots=True)
class TurnDetails:
    """The field names are part of the storage format."""

    calls: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """The compacted model calls, by step id."""
    step_keys: dict[str, str] = field(default_factory=dict)
    request: dict[str, Any] = field(default_factory=dict)
    """The request that began the run. Only the run's first stored turn has it."""
    journal: dict[str, Any] = field(default_factory=dict)
    """The replayable entries that this turn added to the run's journal, in order."""
    state_undo: dict[str, Any] = field(default_factory=dict)
    """The changes that restore the session state from before this turn."""
    shared_digests: list[str] = field(default_factory=list)

    @classmethod
    def from_records(
        cls, record: bytes, base_records: Sequence[bytes], credentials: SecretSource | None = None
    ) -> TurnDetails:
        """Decode `record`. The first of `base_records` is that of the turn's messages."""

        def read_texts() -> Iterator[str]:
            yield from (message["content"] for message in decode_record(base_records[0], credentials))

        return cls(**decode_delta(record, base_records, read_texts(), credentials))

    def encode_with_shared_values(
        self, log: str, base_records: Sequence[bytes], texts: Sequence[str], credentials: SecretSource | None
    ) -> tuple[str, dict[str, str]]:
        """Return the record for the session whose message log is named `log`, and its shared values by digest."""
        shared_values: dict[str, str] = {}

        def share_value(value: Any) -> Any:
            if len(data := encode_transcript(value, credentials)) < _MIN_SHARED_BYTES:
                return value
            digest = sha256(data).hexdigest()[:20]
            shared_values[digest] = data.decode()
            return digest

        def convert_part(item: Any) -> Any:
            # A range of the session's own log has no name, so that it is valid in a copy.
            is_local_range = not isinstance(item, str) and item["range"][0] == log
            return item | {"range": ["", *item["range"][1:]]} if is_local_range else item

        def convert_item(item: Any) -> Any:
            if "range" in item:
                return convert_part(item)
            if "parts" in item:
                return item | {"parts": list(map(convert_part, item["parts"]))}
            return share_value(item) if item.get("role") in ("system", "developer") else item

        def convert_call(call: dict[str, Any]) -> dict[str, Any]:
            tools = call["tools"] and share_value(call["tools"])
            return call | {"messages": list(map(convert_item, call["messages"])), "tools": tools}

        calls = {step_id: list(map(convert_call, calls)) for step_id, calls in self.calls.items()}
        fields = {name: getattr(self, name) for name in self.__slots__}
        fields |= {"calls": calls, "shared_digests": list(shared_values)}
        fields = {name: value for name, value in fields.items() if value}
        record = encode_delta(fields, base_records, texts, credentials)
        return record.decode(), shared_values


def store_shared_values(backend: Backend, session: SessionKey, values: dict[str, str]) -> None:
    for batch in batched(values.items(), _ROWS_PER_INSERT, strict=False):
        rows = ", ".join(["(?, ?, ?, ?)"] * len(batch))
        parameters = [column for digest, data in batch for column in (*session, digest, data.encode())]
        backend.execute(f"INSERT INTO canvas_shared_values VALUES {rows} ON CONFLICT DO NOTHING", parameters)


def load_details(
    backend: Backend, session: SessionKey, first_number: int = 0, credentials: SecretSource | None = None
) -> dict[int, TurnDetails | None]:
    """Return the details of each turn from `first_number` on. Imported turns and those of format 1 have None."""
    sql = f"SELECT number, details, messages, trace FROM canvas_turns WHERE {_SESSION_FILTER} AND number >= ?"
    return {
        number: TurnDetails.from_records(record, base_records, credentials) if record else None
        for number, record, *base_records in backend.execute(f"{sql} ORDER BY number", (*session, first_number))
    }


def prune_shared_values(backend: Backend, session: SessionKey) -> None:
    """Delete the shared values that no turn of `session` refers to."""
    try:
        all_details = list(filter(None, load_details(backend, session).values()))
    except StorageError:  # A damaged turn must not prevent the deletion of others.
        return
    used_digests = {digest for details in all_details for digest in details.shared_digests}
    for (digest,) in backend.execute(f"SELECT digest FROM canvas_shared_values WHERE {_SESSION_FILTER}", session):
        if digest not in used_digests:
            backend.execute(
                f"DELETE FROM canvas_shared_values WHERE {_SESSION_FILTER} AND digest = ?", (*session, digest)
            )


class ModelCallReader:
    """Expands the stored model calls of one session. It reads each message log once."""

    def __init__(self, backend: Backend, session: SessionKey) -> None:
        self._backend, self._session = backend, session
        self._logs: dict[str, MessageLog] = {}
        sql = f"SELECT digest, data FROM canvas_shared_values WHERE {_SESSION_FILTER}"
        self._shared_values = {digest: decode_record(data) for digest, data in backend.execute(sql, session)}

    def attach_calls(self, steps: Iterable[Step], details: TurnDetails) -> None:
        for step in steps:
            for call in details.calls.get(step.id, ()):
                fields = {
                    "messages": list(map(self._resolve_shared_value, call["messages"])),
                    "tools": self._resolve_shared_value(call["tools"]),
                }
                step.model_calls.append(expand_call(call | fields, self._get_log))

    def _resolve_shared_value(self, value: Any) -> Any:
        return self._shared_values[value] if isinstance(value, str) else value

    def _get_log(self, name: str) -> MessageLog:
        if name not in self._logs:
            sql = f"SELECT number, messages FROM canvas_turns WHERE {_SESSION_FILTER} ORDER BY number"
            rows = self._backend.execute(sql, decode_record(name.encode()) if name else self._session)
            self._logs[name] = MessageLog(
                {
                    (number, offset): Message(**data)
                    for number, record in rows
                    for offset, data in enumerate(decode_record(record))
                }
            )
        return self._logs[name]


def compute_state_undo(old_state: dict[str, Any], new_state: dict[str, Any]) -> dict[str, Any]:
    """Return the changes that turn `new_state` into `old_state`. A value that was appended to needs only its length."""
    undo: dict[str, Any] = {key: ["delete"] for key in new_state if key not in old_state}
    for key, old in old_state.items():
        new = new_state.get(key)
        if key in new_state and (new is old or encode_record(new) == encode_record(old)):
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            undo[key] = ["undo", compute_state_undo(old, new)]
        elif isinstance(old, list) and isinstance(new, list) and new[: len(old)] == old:
            undo[key] = ["truncate", len(old)]
        elif isinstance(old, str) and isinstance(new, str) and new.startswith(old):
            undo[key] = ["trim", new[len(old) :]]  # Not a length, which the masking of a secret would change.
        else:
            undo[key] = ["set", old]
    return undo


def apply_state_undo(state: dict[str, Any], undo: dict[str, Any]) -> dict[str, Any]:
    """Return `state` with the output of `compute_state_undo` applied."""
    state = dict(state)
    for key, change in undo.items():
        match change, state.get(key):
            case ["delete"], _:
                state.pop(key, None)
            case ["set", value], _:
                state[key] = value
            case ["undo", nested_undo], dict(members):
                state[key] = apply_state_undo(members, nested_undo)
            case ["truncate", length], list(items):
                state[key] = items[:length]
            case ["trim", suffix], str(text):
                state[key] = text.removesuffix(suffix)
    return state
