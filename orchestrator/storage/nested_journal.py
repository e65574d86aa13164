"""The journal and the graph checkpoint of a sub-flow's run, stored as entries of the outermost run's journal."""

import base64
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from orchestrator.core.config.credentials import SecretSource
from orchestrator.core.runtime.journal import Journal
from orchestrator.storage.codec import decode_record, encode_redacted

_CHECKPOINT_KEY = "checkpoint"


class NestedJournal(Journal, BaseCheckpointSaver[int]):
    """Each entry is stored in `root` as text redacted with `credentials`, because a sub-flow has separate secrets."""

    def __init__(self, root: Journal, run_id: str, credentials: SecretSource) -> None:
        Journal.__init__(self)
        BaseCheckpointSaver.__init__(self)
        self._root, self._prefix, self._credentials = root, f"subflow:{run_id}|", credentials
        if self._prefix in root.entries:  # The marker saves a scan for each new run.
            self.entries = {
                key.removeprefix(self._prefix): decode_record(root.get_entry(key).encode(), credentials)
                for key in root.entries
                if key.startswith(self._prefix) and key != self._prefix
            }
        else:
            root.set_entry(self._prefix, True)

    def set_entry(self, key: str, value: Any) -> None:
        self.entries[key] = value
        self._root.set_entry(
            self._prefix + key, lambda: encode_redacted(self.get_entry(key), self._credentials).decode()
        )

    async def flush(self) -> None:
        await self._root.flush()

    def get_checkpointer(self) -> BaseCheckpointSaver[int]:
        return self

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if (entry := self.get_entry(_CHECKPOINT_KEY)) is None:
            return None
        encoding, payload = entry
        checkpoint, metadata = self.serde.loads_typed((encoding, base64.b64decode(payload)))
        return CheckpointTuple(self._build_config(checkpoint), checkpoint, metadata, pending_writes=[])

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        def serialize_checkpoint() -> tuple[str, str]:
            encoding, payload = self.serde.dumps_typed([checkpoint, metadata])
            return encoding, base64.b64encode(payload).decode()

        self.set_entry(_CHECKPOINT_KEY, serialize_checkpoint)
        return self._build_config(checkpoint)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """Ignore the writes: a vertex whose step did not complete runs again, and replays the journal."""

    def _build_config(self, checkpoint: Checkpoint) -> RunnableConfig:
        return {"configurable": {"thread_id": self._prefix, "checkpoint_ns": "", "checkpoint_id": checkpoint["id"]}}
