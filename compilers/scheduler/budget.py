"""The limit on node executions in a workflow run."""

from dataclasses import dataclass

from orchestrator.core.types.errors import LimitError


@dataclass(slots=True)
class Budget:
    """A run of a node costs 1 and a skip a tenth. Nested runs share their parent's budget."""

    limit: int
    runs: int = 0
    skips: int = 0

    @property
    def exhausted(self) -> bool:
        return self.runs + self.skips // 10 >= self.limit

    def create_limit_error(self) -> LimitError:
        return LimitError.from_limit("budget", f"The run used up its budget of {self.limit} node runs.")
