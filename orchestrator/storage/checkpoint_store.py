"""The checkpoints of one session, which come from three sources.

- LangGraph's saver holds the checkpoints that were written since the graph last completed a turn.
- When the graph completes a turn, those checkpoints are moved into one compressed archive row.
- A turn that was taken without the graph has no stored checkpoint, and one is derived from the turn log.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from orchestrator.core.config.credentials import SecretSource
from orchestrator.core.types.errors import StorageError
from orchestrator.storage.backend import Backend, get_graph_thread_id
from orchestrator.storage.channel_codec import ChannelCodec
from orchestrator.storage.codec import decode_record, encode_redacted
from orchestrator.storage.history import HistoryVersion, LoggedTurn, MessageLog
from orchestrator.storage.sessions import Session
from orchestrator.storage.subflow_turns import LINK_KEY
from orchestrator.storage.turn_details import apply_state_undo, load_details

_UUID_EPOCH_OFFSET = 0x01B21DD213814000
"""The number of 100 ns intervals from 1582-10-15, the epoch of a version 6 UUID, to 1970-01-01."""
_CHECKPOINT_FORMAT = 4

type StateDescriber = Callable[[dict[str, Any]], tuple[dict[str, Any], str | None]]
"""For a session state, the graph's values between turns other than `messages`, and the vertex that ran last."""


class _Entry(NamedTuple):
    """A checkpoint that has not been decoded yet."""

    id: str
    namespace: str
    load: Callable[[], CheckpointTuple]


class CheckpointStore:
    """Its methods run in the database's thread. It caches the log, so it must not outlive the session's lock or job."""

    def __init__(
        self, session: Session, credentials: SecretSource, serde: SerializerProtocol, describe_state: StateDescriber
    ) -> None:
        self._session, self._credentials, self._serde, self._describe_state = (
            session,
            credentials,
            serde,
            describe_state,
        )
        self._thread_id = get_graph_thread_id(session.thread_id)
        self._log: MessageLog | None = None

    def get_log(self, backend: Backend) -> MessageLog:
        self._log = self._log or MessageLog.from_backend(backend, self._session)
        return self._log

    def store_history(self, backend: Backend, messages: Sequence[BaseMessage]) -> None:
        """Make `messages` the history that the session's next turn reads."""
        if self.get_log(backend).store_edit(backend, messages, self._credentials):
            self._log = None

    def put_checkpoint(
        self, backend: Backend, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> None:
        codec = self._create_codec(backend)
        values = {name: self._encode_value(codec, value) for name, value in checkpoint["channel_values"].items()}
        # Every value is text, which PostgreSQL's saver stores inline, so no version of a channel needs a blob.
        backend.saver.put(self._to_stored_config(config), {**checkpoint, "channel_values": values}, metadata, {})

    def put_writes(
        self, backend: Backend, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        codec = self._create_codec(backend)
        encoded = [(channel, self._encode_value(codec, value)) for channel, value in writes]
        backend.saver.put_writes(self._to_stored_config(config), encoded, task_id, task_path)

    def get_checkpoint(self, backend: Backend, namespace: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        """Return the checkpoint with `checkpoint_id`, or the latest one if it is None."""
        live = backend.saver.get_tuple(self._to_stored_config(self._build_config(namespace, checkpoint_id)))
        for entry in self._iterate_entries(backend, [live] if live else [], checkpoint_id):
            if checkpoint_id and entry.id < checkpoint_id:
                break
            if entry.namespace == namespace and checkpoint_id in (None, entry.id):
                return entry.load()
        return None

    def iterate_checkpoints(
        self, backend: Backend, namespace: str | None, before_id: str | None
    ) -> Iterator[CheckpointTuple]:
        """Yield the checkpoints in `namespace`, or in all namespaces if it is None, the latest first."""
        for entry in self._iterate_entries(backend, self._list_live(backend), before_id):
            if namespace in (None, entry.namespace) and (before_id is None or entry.id < before_id):
                yield entry.load()

    def build_current_checkpoint(self, backend: Backend, checkpoint_id: str, created: float) -> Checkpoint:
        """Return a checkpoint of the session's history and state, with no unfinished run."""
        return self._derive_checkpoint(
            backend, checkpoint_id, created, self.get_log(backend).version, self._load_state(backend)
        )

    def archive_checkpoints(self, backend: Backend) -> None:
        """Archive the live checkpoints under the turn that was just appended, with references to its messages."""
        self._log = None
        log, codec = self.get_log(backend), self._create_codec(backend)
        checkpoints = [self._decode_live(backend, live) for live in self._list_live(backend)]
        # The last checkpoint must agree with the log, which omits images and refused questions, and redacts secrets.
        last = next(saved for saved in checkpoints if not saved.config["configurable"]["checkpoint_ns"])
        last.checkpoint["channel_values"]["messages"] = list(map(log.convert_message, log.get_messages(log.version)))
        records = [
            [
                saved.checkpoint["id"],
                saved.config["configurable"]["checkpoint_ns"],
                _get_parent_id(saved),
                codec.pack_value([saved.checkpoint, saved.metadata, [*map(list, saved.pending_writes or ())]]),
            ]
            for saved in checkpoints
        ]
        data = zstd.compress(encode_redacted(records, self._credentials), level=9)
        turn_count = self._session.load_record(backend, self._credentials).turns
        row = self._session.thread_id, turn_count, records[-1][0], records[0][0], data
        backend.execute("INSERT INTO canvas_checkpoint_archives VALUES (?, ?, ?, ?, ?)", row)
        backend.saver.delete_thread(self._thread_id)
        self._log = None

    def _list_live(self, backend: Backend) -> list[CheckpointTuple]:
        return list(backend.saver.list({"configurable": {"thread_id": self._thread_id}}))

    def _iterate_entries(self, backend: Backend, live: list[CheckpointTuple], max_id: str | None) -> Iterator[_Entry]:
        """Merge the three sources, the latest first. Archives that start after `max_id` are skipped."""
        sql = "SELECT turn, first_id, last_id FROM canvas_checkpoint_archives WHERE thread_id = ? ORDER BY turn DESC"
        archives = backend.execute(sql, [self._session.thread_id])
        live_entries = (
            _Entry(item.checkpoint["id"], _get_namespace(item), partial(self._decode_live, backend, item))
            for item in live
        )
        archived_entries = (
            entry
            for turn, first_id, _ in archives
            if max_id is None or first_id <= max_id
            for entry in self._read_archive(backend, turn)
        )
        derived_entries = self._derive_entries(backend, {turn: last_id for turn, _, last_id in archives}, bool(live))
        return heapq.merge(live_entries, archived_entries, derived_entries, key=lambda entry: entry.id, reverse=True)

    def _decode_live(self, backend: Backend, live: CheckpointTuple) -> CheckpointTuple:
        codec = self._create_codec(backend)

        def decode_value(text: str) -> Any:
            return codec.unpack_value(decode_record(text.encode(), self._credentials))

        values = {name: decode_value(text) for name, text in live.checkpoint["channel_values"].items()}
        writes = [(task_id, channel, decode_value(text)) for task_id, channel, text in live.pending_writes or ()]
        checkpoint: Checkpoint = {**live.checkpoint, "channel_values": values}
        return self._build_tuple(_get_namespace(live), _get_parent_id(live), checkpoint, live.metadata, writes)

    def _read_archive(self, backend: Backend, turn: int) -> Iterator[_Entry]:
        def load_checkpoint(namespace: str, parent_id: str | None, data: Any) -> CheckpointTuple:
            checkpoint, metadata, writes = self._create_codec(backend).unpack_value(data)
            return self._build_tuple(namespace, parent_id, checkpoint, metadata, list(map(tuple, writes)))

        sql = "SELECT data FROM canvas_checkpoint_archives WHERE thread_id = ? AND turn = ?"
        try:
            record = zstd.decompress(backend.execute(sql, (self._session.thread_id, turn))[0][0])
        except zstd.ZstdError:
            cause = f'The checkpoints of turn {turn} of the session "{self._session.name}" are damaged.'
            raise StorageError(cause, "Restore the database from a backup.", code="damaged") from None
        for checkpoint_id, namespace, parent_id, data in decode_record(record, self._credentials):
            yield _Entry(checkpoint_id, namespace, partial(load_checkpoint, namespace, parent_id, data))

    def _derive_entries(self, backend: Backend, archived_ids: dict[int, str], has_live: bool) -> list[_Entry]:
        """Return an entry for each turn that has no archive. `archived_ids` has the last id of each archive."""
        log, entries = self.get_log(backend), list[_Entry]()
        turns = log.turns or ([LoggedTurn(0, 0, [])] if log.edits and not has_live else [])

        load_states = cache(partial(self._load_turn_states, backend))

        def load_checkpoint(checkpoint_id: str, parent_id: str | None, turn: LoggedTurn) -> CheckpointTuple:
            # A copy of a session has its edits, but not the checkpoints that made them.
            is_head = turn is turns[-1] and not self._has_later_checkpoint(backend, checkpoint_id, archived_ids)
            version = log.version if is_head else log.get_turn_version(turn.number)
            state = self._load_state(backend) if is_head else load_states().get(turn.number, {})
            checkpoint = self._derive_checkpoint(backend, checkpoint_id, turn.created, version, state)
            return self._build_tuple("", parent_id, checkpoint, {"source": "loop", "step": turn.number, "parents": {}})

        parent_id, created = None, 0.0
        for turn in turns:
            created = max(created, turn.created)  # An imported turn can be older than its predecessor.
            if (checkpoint_id := archived_ids.get(turn.number)) is None:
                checkpoint_id = _derive_checkpoint_id(created, turn.number)
                entries.append(_Entry(checkpoint_id, "", partial(load_checkpoint, checkpoint_id, parent_id, turn)))
            parent_id = checkpoint_id
        return entries[::-1]

    def _has_later_checkpoint(self, backend: Backend, checkpoint_id: str, archived_ids: dict[int, str]) -> bool:
        sql = "SELECT 1 FROM checkpoints WHERE thread_id = ? AND checkpoint_id > ? LIMIT 1"
        is_archived = max(archived_ids.values(), default="") > checkpoint_id
        return is_archived or bool(backend.execute(sql, (self._thread_id, checkpoint_id)))

    def _load_state(self, backend: Backend) -> dict[str, Any]:
        state = self._session.load_record(backend, self._credentials).state
        return {key: value for key, value in state.items() if key != LINK_KEY}

    def _load_turn_states(self, backend: Backend) -> dict[int, dict[str, Any]]:
        """Return the session's state after each turn, back to the latest turn that has no record of its changes."""
        states, state = {}, self._load_state(backend)
        for number, details in reversed(load_details(backend, self._session.key, 0, self._credentials).items()):
            states[number] = state
            if details is None:
                break
            state = apply_state_undo(state, details.state_undo)
        return states

    def _derive_checkpoint(
        self, backend: Backend, checkpoint_id: str, created: float, version: HistoryVersion, state: dict[str, Any]
    ) -> Checkpoint:
        log, (values, last_vertex) = self.get_log(backend), self._describe_state(state)
        values["messages"] = list(map(log.convert_message, log.get_messages(version)))
        triggers: dict[str, Any] = {f"branch:to:{last_vertex}": 1} if last_vertex else {}
        return Checkpoint(
            v=_CHECKPOINT_FORMAT,
            id=checkpoint_id,
            ts=datetime.fromtimestamp(created, UTC).isoformat(),
            channel_values=values,
            channel_versions=dict.fromkeys(values, 1) | triggers,
            versions_seen={last_vertex: triggers} if last_vertex else {},
            updated_channels=None,
        )

    def _create_codec(self, backend: Backend) -> ChannelCodec:
        return ChannelCodec(self._serde, partial(self.get_log, backend))

    def _encode_value(self, codec: ChannelCodec, value: Any) -> str:
        return encode_redacted(codec.pack_value(value), self._credentials).decode()

    def _to_stored_config(self, config: RunnableConfig) -> RunnableConfig:
        return {**config, "configurable": {"checkpoint_ns": "", **config["configurable"], "thread_id": self._thread_id}}

    def _build_config(self, namespace: str, checkpoint_id: str | None) -> RunnableConfig:
        name = self._session.name
        return {"configurable": {"thread_id": name, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}

    def _build_tuple(
        self,
        namespace: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        writes: Sequence[Any] = (),
    ) -> CheckpointTuple:
        parent = self._build_config(namespace, parent_id) if parent_id else None
        return CheckpointTuple(self._build_config(namespace, checkpoint["id"]), checkpoint, metadata, parent, [*writes])


def list_thread_names(backend: Backend, flow: str) -> list[str]:
    """Return the names of the sessions of `flow`, and of the threads that have only checkpoints."""
    names = {name for (name,) in backend.execute("SELECT session FROM canvas_sessions WHERE flow = ?", [flow])}
    prefix = get_graph_thread_id("")
    for (thread_id,) in backend.execute("SELECT DISTINCT thread_id FROM checkpoints"):
        if thread_id.startswith(prefix) and (key := decode_record(thread_id.removeprefix(prefix).encode()))[0] == flow:
            names.add(key[1])
    return sorted(names)


def _get_namespace(saved: CheckpointTuple) -> str:
    return str(saved.config["configurable"]["checkpoint_ns"])


def _get_parent_id(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None


def _derive_checkpoint_id(created: float, turn_number: int) -> str:
    """Return a version 6 UUID, which sorts by time among the ids that LangGraph generates."""
    timestamp = int(created * 1e7) + _UUID_EPOCH_OFFSET
    return str(UUID(int=(timestamp >> 12) << 80 | (timestamp & 0xFFF) << 64 | turn_number, version=6))
