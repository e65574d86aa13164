"""Flowise's `stats` API, which counts stored turns."""

from dataclasses import replace
from typing import Annotated, get_args

from fastapi import APIRouter, Query

from orchestrator.server.dependencies import FlowAccessDependency
from orchestrator.server.filters import MessageFilter, Rating
from orchestrator.storage.backend import Backend

router = APIRouter(tags=["Flowise"])


@router.get("/stats/{flow}")
async def get_stats(access: FlowAccessDependency, query: Annotated[MessageFilter, Query()]) -> dict[str, int]:
    """Count the caller's messages, sessions and ratings."""
    access.caller.require_key()
    matching = query.to_turn_query(access)
    rated = replace(matching, ratings=matching.ratings or get_args(Rating.__value__))
    positive = replace(matching, ratings=[rating for rating in rated.ratings or () if rating == "THUMBS_UP"])

    def count_messages(backend: Backend) -> dict[str, int]:
        counts = matching.count_turns(backend)
        return {
            "totalMessages": 2 * counts.turns,
            "totalSessions": counts.sessions,
            "totalFeedback": rated.count_turns(backend).turns,
            "positiveFeedback": positive.count_turns(backend).turns,
        }

    return await access.served.flow.get_database().read(count_messages)
