"""Memory nodes, which select the history that a model receives. Storage is always the orchestrator's database."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, ClassVar

from pydantic import NonNegativeInt

from orchestrator.core.llm.memory import count_within_tokens, extend_summary
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.fields import Model
from orchestrator.core.types.messages import Message, build_system_messages, split_turns
from orchestrator.nodes.base.node import Component

STORAGE_NOTICE = "Conversations are stored in the database that is passed to load or --db."


class Memory(Component, export="bufferMemory"):
    """Provides the whole conversation."""

    session_id: str | None = None
    """The id of the session that is used if the caller names none."""

    def get_history_turn_limit(self, state: Mapping[str, Any]) -> int | None:
        """Return the number of recent turns to load from storage, or None for all turns."""
        return None

    async def load_history(self, ctx: Context) -> list[Message]:
        return ctx.run.stored_history


class AgentMemory(Memory, export=("agentMemory", "sqliteAgentMemory", "postgresAgentMemory", "mySQLAgentMemory")):
    """Provides a team or a sequential flow with the whole conversation from the orchestrator's database."""

    unhonoured: ClassVar = {"databaseFilePath": STORAGE_NOTICE, "host": STORAGE_NOTICE}


class WindowMemory(Memory, export="bufferWindowMemory"):
    """Provides the most recent turns of the conversation."""

    k: NonNegativeInt = 4
    """The number of recent turns to provide."""

    def get_history_turn_limit(self, state: Mapping[str, Any]) -> int:
        return self.k


class SummaryMemory(Memory, export="conversationSummaryMemory"):
    """Provides a summary that is stored in the session and extended with new turns."""

    model: Model
    """The chat model that writes the summary."""

    def get_history_turn_limit(self, state: Mapping[str, Any]) -> int | None:
        return state.get("unsummarised")

    def count_verbatim(self, messages: list[Message]) -> int:
        """Return how many of the latest `messages` may stay out of the summary."""
        return 0

    async def load_history(self, ctx: Context) -> list[Message]:
        state, messages = ctx.run.session_state, ctx.run.stored_history
        turn_starts = accumulate(map(len, split_turns(messages)), initial=0)
        min_index = len(messages) - self.count_verbatim(messages)
        index = next(start for start in turn_starts if start >= min_index)
        if index and (summary := await extend_summary(ctx, self.model, state.get("summary", ""), messages[:index])):
            state["summary"], messages = summary, messages[index:]
        state["unsummarised"] = len(split_turns(messages)) + 1
        return build_system_messages(state.get("summary", "")) + messages


class SummaryBufferMemory(SummaryMemory, export="conversationSummaryBufferMemory"):
    """Provides the most recent messages verbatim, and a summary of the earlier ones."""

    max_token_limit: int = 2000
    """The number of recent tokens that are not summarized."""

    def count_verbatim(self, messages: list[Message]) -> int:
        return count_within_tokens(messages, self.max_token_limit)
