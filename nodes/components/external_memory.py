"""Memory nodes that configure an external database. Their sessions are stored in the orchestrator's database."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pydantic import PositiveInt

from orchestrator.core.types.errors import Problem
from orchestrator.nodes.components.memory import STORAGE_NOTICE, Memory


class ExternalMemory(
    Memory,
    export=("MongoDBAtlasChatMemory", "RedisBackedChatMemory", "upstashRedisBackedChatMemory", "DynamoDBChatMemory"),
):
    """Stores the conversation in the orchestrator's database instead of the configured one."""

    unhonoured: ClassVar = {"sessionTTL": "A conversation is stored until it is deleted."}

    window_size: PositiveInt | None = None
    """The maximum number of messages to load."""

    def problems(self) -> Iterable[Problem]:
        yield Problem(
            "unhonoured", "The node's external database is neither read nor written.", STORAGE_NOTICE, fatal=False
        )

    def get_history_turn_limit(self, state: Mapping[str, Any]) -> int | None:
        return self.window_size and (self.window_size + 1) // 2
