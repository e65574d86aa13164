"""The external requirements of a flow, such as credentials and settings."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.core.types.errors import Problem


@dataclass(frozen=True, slots=True)
class Need:
    """An external requirement of a live run.

    Attributes:
        kind: The type of requirement.
        name: The name of the credential, extra, module or setting.
        met: Whether the requirement is satisfied.
        fix: A sentence that describes how to satisfy it.
        node: The id of the node that has the requirement.
        label: That node's label.
        setting: The table of the settings file, and the line in it, that would satisfy the requirement.
    """

    kind: Literal["credential", "extra", "module", "setting"]
    name: str
    met: bool
    fix: str
    node: str = ""
    label: str = ""
    setting: tuple[str, str] | None = None

    def to_problem(self) -> Problem:
        return Problem(
            f"missing-{self.kind}", f"The {self.kind} {self.name} is missing.", self.fix, self.node, self.label
        )
