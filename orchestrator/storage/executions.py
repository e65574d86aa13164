"""An index of Agentflow V2 runs. Each entry refers to the latest turn of its run, and is deleted with that turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from orchestrator.core.types.result import Step
from orchestrator.storage.backend import MAX_ROW_COUNT, Backend, Select, select_page
from orchestrator.storage.sessions import Session
from orchestrator.storage.turn_queries import load_intact_turn

type ExecutionState = Literal["FINISHED", "STOPPED", "ERROR", "TERMINATED"]


class Execution(NamedTuple):
    """A row of `canvas_executions`."""

    flow: str
    session: str
    number: int
    """The number of the run's latest turn."""
    first_number: int
    id: str
    state: ExecutionState
    created: float
    updated: float

    def load_steps(self, backend: Backend) -> list[Step]:
        """Return the finished steps of the run's earlier turns, and all steps of its latest turn."""
        session, steps = Session(self.flow, self.session), dict[str, Step]()
        for number in range(self.first_number, self.number + 1):
            if (turn := load_intact_turn(backend, session, number)) and turn.result.run == self.id:
                steps = {step_id: step for step_id, step in steps.items() if step.status == "finished"}
                steps |= {step.id: step for step in turn.result.steps}
        return list(steps.values())


def record_execution(backend: Backend, session: Session, run_id: str, state: ExecutionState, started: float) -> None:
    """Record that the latest turn of `session`, which began at `started`, left the run `run_id` in `state`."""
    sql = """INSERT INTO canvas_executions SELECT flow, session, number, number, ?, ?, ?, created
        FROM canvas_turns WHERE flow = ? AND session = ? ORDER BY number DESC LIMIT 1
        ON CONFLICT (id, flow, session) DO UPDATE
        SET number = excluded.number, state = excluded.state, updated = excluded.updated"""
    backend.execute(sql, (run_id, state, started, *session.key))


@dataclass(frozen=True)
class ExecutionQuery:
    """A filter for executions. A field that is None matches every execution."""

    flows: Sequence[str]
    """Flow keys, as `encode_flow_key` returns them."""
    id: str | None = None
    session: str | None = None
    state: str | None = None
    since: float | None = None
    until: float | None = None

    def find_executions(self, backend: Backend, limit: int) -> list[Execution]:
        """Return the `limit` matching executions that were most recently updated."""
        order = f"{self._range_columns[1]} DESC, id"
        return [Execution(*row) for row in select_page(backend, self._build_selects("*"), order, 0, limit)]

    def count_executions(self, backend: Backend, max_count: int) -> int:
        """Return the number of matching executions, or `max_count` if there are more."""
        count = 0
        for select, parameters in self._build_selects("1"):
            sql = f"SELECT count(*) FROM ({select} LIMIT ?) AS matches"
            count += backend.execute(sql, [*parameters, min(max_count - count, MAX_ROW_COUNT)])[0][0]
        return count

    @property
    def _range_columns(self) -> tuple[str, str]:
        """The state and the update time. With a key to look up, expressions keep the planner off their indexes."""
        return ("state", "updated") if (self.id, self.session) == (None, None) else ("state || ''", "updated + 0")

    def _build_selects(self, columns: str) -> list[Select]:
        state, updated = self._range_columns
        filters: dict[str, Any] = {
            "id = ?": self.id,
            "session = ?": self.session,
            f"{state} = ?": self.state,
            f"{updated} >= ?": self.since,
            f"{updated} <= ?": self.until,
        }
        conditions = {sql: value for sql, value in filters.items() if value is not None}
        select = f"SELECT {columns} FROM canvas_executions WHERE {' AND '.join(['flow = ?', *conditions])}"
        return [(select, [flow, *conditions.values()]) for flow in self.flows]
