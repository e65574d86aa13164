"""The typed, format-independent representation of a flow."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import UnionType
from typing import Any

from orchestrator.core.types.errors import Problem
from orchestrator.core.types.node_spec import FlowKind, NodeSpec
from orchestrator.nodes.base.node import Node, get_node_type

type SourceLocation = tuple[str, str]
"""A node id, and the name of an input or "" for the node itself."""
_INPUT_MENTION = re.compile(r"\binput '?(\w+)")


@dataclass(frozen=True, slots=True)
class Connection:
    source: str
    target: str
    output: str = ""
    """The name of the source's output."""
    label: str = ""
    """The display label of that output."""
    input: str = ""
    """The name of the target's input."""


@dataclass(frozen=True)
class Canvas:
    kind: FlowKind
    nodes: Mapping[str, NodeSpec]
    """The nodes in file order, excluding notes."""
    connections: list[Connection]
    name: str = ""
    id: str = ""
    """The id that the flow had in its old installation."""
    tools: Mapping[str, Any] = field(default_factory=dict)
    """Custom tools that came in the same file, by id."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """Global variables that came in the same file."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """The chat configuration of the export."""
    problems: Sequence[Problem] = ()
    """The problems that the reader found."""
    lines: Mapping[SourceLocation, int] = field(default_factory=dict)
    """The lines of the nodes and their inputs in a YAML file."""

    def locate_problems(self, problems: Iterable[Problem]) -> list[Problem]:
        """Return `problems` with their lines, and without an empty input that only repeats a reference to no node."""
        dangling = {(problem.node, problem.line) for problem in self.problems if problem.code == "dangling"}
        return [
            problem
            for problem in map(self._locate_problem, problems)
            if problem.code != "missing-input" or (problem.node, problem.line) not in dangling
        ]

    def _locate_problem(self, problem: Problem) -> Problem:
        """Return `problem` with the line of the input that its cause names, or else with the line of its node."""
        if problem.line or not self.lines:
            return problem
        locations = ((problem.node, name) for name in (*_INPUT_MENTION.findall(problem.cause), ""))
        return replace(problem, line=next(filter(None, map(self.lines.get, locations)), 0))

    @cached_property
    def successors(self) -> dict[str, list[str]]:
        """The targets of each node's connections, in file order."""
        return self._build_adjacency((connection.source, connection.target) for connection in self.connections)

    @cached_property
    def predecessors(self) -> dict[str, list[str]]:
        return self._build_adjacency((connection.target, connection.source) for connection in self.connections)

    def _build_adjacency(self, pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
        neighbours: dict[str, list[str]] = {node_id: [] for node_id in self.nodes}
        for node_id, other in pairs:
            if node_id in neighbours and other in neighbours:
                neighbours[node_id].append(other)
        return neighbours

    def get_node_type(self, node_id: str) -> type[Node]:
        spec = self.nodes[node_id]
        return get_node_type(spec.origin, spec.type)

    def filter_node_ids(self, kind: type[Node] | UnionType, among: Iterable[str] | None = None) -> list[str]:
        node_ids = self.nodes if among is None else among
        return [node_id for node_id in node_ids if issubclass(self.get_node_type(node_id), kind)]
