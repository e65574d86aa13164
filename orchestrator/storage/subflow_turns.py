"""Lookup of the turns that a session's runs added to the sessions of sub-flows, so that they are deleted with it."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import uuid4

from orchestrator.storage.backend import Backend

SUBFLOW_TURN_PREFIX = "subflow-"
"""The id of every turn of a sub-flow starts with it."""
LINK_KEY = "__subflows__"
"""The key of a `SubflowLink` in the stored state of a calling session."""
_UUID5_PATTERN = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
"""Version 0.1 gave such an id to the turns of sub-flows, and to no others."""
_SELECT_SESSIONS_BY_NAME = """WITH RECURSIVE flows (flow) AS (
        SELECT min(flow) FROM canvas_sessions
        UNION ALL
        SELECT (SELECT min(s.flow) FROM canvas_sessions s WHERE s.flow > flows.flow) FROM flows WHERE flow IS NOT NULL
    )
    SELECT flow, updated FROM canvas_sessions WHERE flow IN (SELECT flow FROM flows) AND session = ?"""
"""The recursion skips through the primary key, so the cost grows with the number of flows and not of sessions."""
_SELECT_TURN_IDS = "SELECT number, id, created FROM canvas_turns WHERE flow = ? AND session = ? ORDER BY number"


class TurnKey(NamedTuple):
    flow: str
    session: str
    number: int


class SubflowLink(NamedTuple):
    """Identifies a session's sub-flow turns. It names no flow, because copying a session can change flow ids."""

    id_prefix: str
    session_names: list[str]

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> SubflowLink:
        """Return the link in a session's `state`, or a new one."""
        return cls(*state.get(LINK_KEY) or (f"{SUBFLOW_TURN_PREFIX}{uuid4().hex}-", []))

    def find_turns(self, backend: Backend, until: float = math.inf) -> list[TurnKey]:
        """Return the linked turns that were created no later than `until`."""
        return [
            TurnKey(flow, name, number)
            for name in self.session_names
            for flow, _ in backend.execute(_SELECT_SESSIONS_BY_NAME, [name])
            for number, turn_id, created in backend.execute(_SELECT_TURN_IDS, (flow, name))
            if turn_id.startswith(self.id_prefix) and created <= until
        ]


def find_unlinked_turns(
    backend: Backend, caller_flow: str, name: str, get_start_time: Callable[[TurnKey], float]
) -> list[TurnKey]:
    """Return the sub-flow turns that version 0.1 stored, with no link, for the session `name` of `caller_flow`.

    Such a turn is in a session with the same name and owner. It is left out if another of those sessions was active at
    the time, since that one may be its caller. `get_start_time` returns the time at which a turn's run began.
    """
    owner = caller_flow.partition("@")[2]
    rows = backend.execute(_SELECT_SESSIONS_BY_NAME, [name])
    update_times = {flow: updated for flow, updated in rows if flow.partition("@")[2] == owner}
    caller_update_time = update_times.pop(caller_flow, -math.inf)
    candidates, first_direct_turns = list[tuple[TurnKey, float]](), dict[str, TurnKey | None]()
    for flow in update_times:
        turns = backend.execute(_SELECT_TURN_IDS, (flow, name))
        if not turns:  # Its first run is unfinished.
            first_direct_turns[flow] = None
        for number, turn_id, created in turns:
            if _UUID5_PATTERN.fullmatch(turn_id):
                candidates.append((TurnKey(flow, name, number), created))
            elif not turn_id.startswith(SUBFLOW_TURN_PREFIX):
                first_direct_turns.setdefault(flow, TurnKey(flow, name, number))
    if not candidates:
        return []
    start_times = {flow: get_start_time(key) if key else 0 for flow, key in first_direct_turns.items()}
    return [
        key
        for key, created in candidates
        if created <= caller_update_time
        and not any(start <= created <= update_times[flow] for flow, start in start_times.items() if flow != key.flow)
    ]
