"""The results of a workflow's node executions, and the scopes that hold their values."""

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.core.types.errors import LimitError, Problem, RunError

type Values = dict[str, Any]
"""JSON values by name. They are journaled, so they are replaced instead of mutated."""


@dataclass(slots=True)
class NodeResult:
    """The changes that a node makes. They are applied atomically when the node finishes."""

    outputs: Values = field(default_factory=dict)
    take: list[str] | None = None
    """The selected output handles. None selects all except the catch handle."""
    variables: Values | None = None
    patches: dict[str, Values] | None = None
    """Changes to other nodes' outputs."""
    problems: Sequence[Problem] = ()
    """Unhandled failures. The run continues, and fails with them at its end."""
    note: Any = None
    """Execution metadata specific to the kind of flow. After a pause, a dataclass is restored as JSON data."""


@dataclass(slots=True, kw_only=True)
class Execution(NodeResult):
    """A finished execution of one node, with its result."""

    key: str
    node: str
    number: int
    """The sequence number among all executions of the run, in order of completion."""
    scope: str
    failed: bool = False

    @classmethod
    def from_result(cls, result: NodeResult, **execution_fields: Any) -> Execution:
        changes = result.outputs, result.take, result.variables, result.patches, result.problems, result.note
        return cls(*changes, **execution_fields)


@dataclass(slots=True)
class Scope:
    """The outputs and variables that a node sees."""

    key: str = ""
    variables: Values = field(default_factory=dict)
    outputs: MutableMapping[str, Values] = field(default_factory=dict)
    """The outputs of each node's latest execution, by node id."""
    changed: Values = field(default_factory=dict)
    """The variables that were set in this scope."""

    def fork(self) -> Scope:
        """Return a copy whose changes do not affect this scope."""
        return Scope(variables=dict(self.variables), outputs=ChainMap({}, self.outputs))

    def apply_result(self, node: str, result: NodeResult) -> None:
        self.outputs[node] = result.outputs
        if result.variables:
            self.variables |= result.variables
            self.changed |= result.variables
        if result.patches:
            for patched_node, patch in result.patches.items():
                self.outputs[patched_node] = self.outputs.get(patched_node, {}) | patch


@dataclass(slots=True)
class WorkflowResult:
    """The result of a run or a nested run."""

    scope: Scope
    executions: list[Execution]
    """The executions in order of completion, excluding nested runs. Unlike `scope`, they are stable across a pause."""

    @property
    def outputs(self) -> dict[str, Values]:
        """The outputs of the nodes that succeeded in this run, by node id."""
        return {execution.node: execution.outputs for execution in self.executions if not execution.failed}

    @property
    def problems(self) -> list[Problem]:
        return [problem for execution in self.executions for problem in execution.problems]

    def raise_for_problems(self) -> None:
        """Raise the unhandled failures, if there are any."""
        if problems := self.problems:
            raise (LimitError if problems[0].code == LimitError.code else RunError).from_problems(
                dict.fromkeys(problems)
            )
