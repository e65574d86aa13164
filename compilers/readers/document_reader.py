"""The part of reading a flow document that Flowise and FastGPT flows share: node ids, lines and problems."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from orchestrator.compilers.model.branches import map_branch_names
from orchestrator.compilers.model.canvas import SourceLocation
from orchestrator.compilers.readers.document_model import (
    ALWAYS,
    FlowDocument,
    NodeEntry,
    find_nearest_name,
    suggest_name,
)
from orchestrator.compilers.readers.yaml_parser import KeyPath, SourceMap
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.nodes.base.builtin_modules import MODULES_BY_TYPE

_DYNAMIC_BRANCH_TYPES = ("seqCondition", "ifElseFunction", "userSelect")
"""The types whose outputs may be known only during a run."""
_MAX_SUGGESTIONS = 50
"""The search for a similar name is linear in the number of nodes, so later problems get none."""


class DocumentNode(NamedTuple):
    id: str
    entry: NodeEntry
    parent: str
    path: KeyPath

    @property
    def label(self) -> str:
        return self.entry.label or self.id

    @property
    def box(self) -> tuple[float, float, float, float]:
        left, top, width, height, *_ = (*self.entry.position, 0, 0, 0, 0)
        return left, top, width, height


def _iter_nodes(entries: Mapping[str, NodeEntry], parent: str, path: KeyPath) -> Iterator[DocumentNode]:
    for node_id, entry in entries.items():
        yield (node := DocumentNode(node_id, entry, parent, (*path, "nodes", node_id)))
        if entry.nodes:
            yield from _iter_nodes(entry.nodes, node_id, node.path)


class DocumentReader:
    def __init__(self, document: FlowDocument, source_map: SourceMap) -> None:
        self.document, self.source_map = document, source_map
        self.problems: list[Problem] = []
        self.nodes: dict[str, DocumentNode] = {}
        for node in _iter_nodes(document.nodes, "", ()):
            if not node.id or self.nodes.setdefault(node.id, node) is not node:
                cause = "Another node has the same id." if node.id else "A node has an empty id."
                self.report_problem(node, (), "duplicate-id", cause, "Rename it.")
                raise FlowError.from_problems(self.problems)

    def report_problem(
        self, node: DocumentNode, keys: KeyPath, code: str, cause: str, fix: str, *, fatal: bool = True
    ) -> None:
        """Add a problem of `node`, on the line of the value that `keys` lead to."""
        line = self.source_map.find_line((*node.path, *keys))
        self.problems.append(Problem(code, cause, fix, node.id, node.label, fatal, line))

    def check_node_id(self, node: DocumentNode, keys: KeyPath, node_id: str, *, fatal: bool = True) -> bool:
        """Return whether the node `node_id` exists, and report the reference at `keys` if it does not."""
        if node_id in self.nodes:
            return True
        subject = f"input {keys[1]}" if keys[0] == "inputs" else f"key {keys[0]}"
        fix = suggest_name(node_id, self.nodes) if len(self.problems) < _MAX_SUGGESTIONS else "Correct the id."
        cause = f"Its {subject} refers to {node_id}, which is not a node of this flow."
        self.report_problem(node, keys, "dangling", cause, fix, fatal=fatal)
        return False

    def report_unknown_input(self, node: DocumentNode, keys: KeyPath, type_name: str, known_names: list[str]) -> None:
        """Report an input as an error if it resembles one of `known_names`, and otherwise as a warning."""
        name = str(keys[-1])
        nearest = find_nearest_name(name, known_names, cutoff=0.8)
        if nearest:
            cause, fix = f"The node type {type_name} has no input {name}.", f"Did you mean {nearest}?"
        else:
            cause = f"The node type {type_name} does not read the input {name}, so it has no effect."
            fix = suggest_name(name, known_names) if known_names else "Remove it."
        self.report_problem(node, keys, "unknown-input", cause, fix, fatal=bool(nearest))

    def iter_targets(self, node: DocumentNode, keys: KeyPath, target_ids: list[str]) -> Iterator[str]:
        """Yield the nodes among `target_ids`, which are listed at `keys`, and report the other ids."""
        for index, target_id in enumerate(target_ids):
            if self.check_node_id(node, (*keys, index), target_id):
                yield target_id

    def find_handle(self, node: DocumentNode, name: str) -> str:
        """Return the handle of the output that `name`, a key of `next`, selects. Report a name that selects none."""
        entry = node.entry
        if name == ALWAYS or name in (names := map_branch_names(entry.type, entry.inputs)):
            return name
        for normalize in (str, str.casefold):
            if matches := [handle for handle, other in names.items() if normalize(other) == normalize(name)]:
                return matches[0]
        if names or not entry.type.startswith(_DYNAMIC_BRANCH_TYPES):
            fix = suggest_name(name, list(names.values())) if names else "Write the id directly after `next:`."
            # An export keeps the connection of a deleted row, so a converted flow may have one too.
            is_fatal = not names and node.entry.type not in MODULES_BY_TYPE["fastgpt"]
            cause = f"The node has no output {name}."
            self.report_problem(node, ("next", name), "unknown-output", cause, fix, fatal=is_fatal)
        return name

    def map_lines(self) -> dict[SourceLocation, int]:
        lines, find_line = {}, self.source_map.find_line
        for node in self.nodes.values() if self.source_map.lines else ():
            lines[node.id, ""] = find_line(node.path)
            for name in node.entry.inputs:
                lines[node.id, name] = find_line((*node.path, "inputs", name))
        return lines
