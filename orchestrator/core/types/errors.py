"""The exception hierarchy of the package.

OrchestratorError
├── FlowError         the flow, the settings or the call is invalid (exit status 2)
└── RunError          the run failed (exit status 1)
    ├── InvalidReplyError  a model's reply cannot be used
    ├── LimitError         the run reached a limit
    └── StorageError       the database could not be read or written
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from orchestrator.core.types.result import Result


@dataclass(frozen=True, slots=True)
class Problem:
    """One defect of a flow, its settings or a run.

    Attributes:
        code: The stable identifier of the kind of problem.
        cause: A sentence that describes the defect.
        fix: A sentence that describes the next step, if there is one.
        node: The id of the affected node, or "".
        label: That node's label.
        fatal: False if the flow can run despite the problem.
        line: The line of the YAML file that has the defect, or 0.
    """

    code: str
    cause: str
    fix: str = ""
    node: str = ""
    label: str = ""
    fatal: bool = True
    line: int = 0

    def with_node(self, node: str, label: str) -> Problem:
        """Return the problem attributed to `node`, unless it already names a node."""
        return self if self.node else replace(self, node=node, label=label)

    def with_context(self, context: str) -> Problem:
        """Return a copy whose cause is prefixed with `context`."""
        return replace(self, cause=f"{context}: {self.cause}")

    def __str__(self) -> str:
        location = f'"{self.label}" ({self.node}): ' if self.node else ""
        line = f"line {self.line}: " if self.line else ""
        return f"{line}{location}{self.cause} {self.fix}".rstrip()


class OrchestratorError(Exception):
    """The base class of the package's exceptions. `cause` and `fix` are full sentences.

    Attributes:
        code: The default problem code of the class.
        problems: The problems that the error reports, each with its own code.
        result: The partial result, if a run had started.
        response: That result in the command line's JSON format.
    """

    code = "error"
    result: Result | None = None
    response: dict[str, Any] | None = None

    def __init__(self, cause: str, fix: str = "", *, code: str | None = None) -> None:
        super().__init__(cause)
        self.problems = [Problem(code or self.code, cause, fix)]

    @classmethod
    def from_problems(cls, problems: Iterable[Problem]) -> Self:
        """Return one error that reports all `problems`."""
        error = cls("")
        error.problems = list(problems)
        return error

    def attach_node(self, node: str, label: str) -> Self:
        """Attribute the problems that name no node to `node`, and return this error."""
        self.problems = [problem.with_node(node, label) for problem in self.problems]
        return self

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class FlowError(OrchestratorError):
    """The flow, the settings or the call is invalid."""

    code = "invalid"


class RunError(OrchestratorError):
    """A valid flow failed while it ran."""

    code = "failed"


class InvalidReplyError(RunError):
    """A model's reply is unusable. Resuming the run calls the model again instead of replaying that reply."""


class LimitError(RunError):
    """A run reached one of its limits."""

    code = "limit"

    @classmethod
    def from_limit(cls, name: str, cause: str) -> Self:
        """Return the error for the field `name` of `Limits`."""
        return cls(cause, f"To allow more, raise `{name}` under [limits] in the settings file.")


class StorageError(RunError):
    """The database could not be read or written."""

    code = "storage"
