"""A node of a `FlowSpec`, and the connections that it declares."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.compilers.readers.flowise_document import is_reference

_TITLE_INPUTS = (
    "agentName",
    "chainName",
    "conditionAgentName",
    "conditionName",
    "functionName",
    "llmNodeName",
    "seqExecuteFlowName",
    "supervisorName",
    "toolNodeName",
    "workerName",
)
TARGET_KEYS = ("onError", "tools")
"""The keys besides `next` in which a FastGPT node lists its targets."""


@dataclass(frozen=True, slots=True)
class SpecConnection:
    """A connection between two nodes, by id.

    Attributes:
        output: The name of the source's output, or "" for its default.
        input: The target's input that receives the source, or "" if the connection determines what runs next.
    """

    source: str
    target: str
    output: str = ""
    input: str = ""

    def __str__(self) -> str:
        output, input_name = f" [{self.output}]" * bool(self.output), f".{self.input}" * bool(self.input)
        return f"{self.source}{output} -> {self.target}{input_name}"


class SpecNode:
    """A node that can be changed. It is valid as a value of another node's input, where it is a connection.

    Attributes:
        inputs: The inputs, by their names in the YAML format. An input that has its default value may be absent.
        parent: The id of the iteration or loop whose body contains the node, or "".
        options: The node's other keys in the YAML format, such as `next`, `credential` and `position`.
    """

    def __init__(self, node_id: str, entry: Mapping[str, Any], parent: str = "") -> None:
        self._id, self._entry, self.parent = node_id, entry, parent
        self.inputs: dict[str, Any] = dict(entry.get("inputs") or {})
        self.options: dict[str, Any] = {key: value for key, value in entry.items() if key not in ("inputs", "nodes")}

    @property
    def id(self) -> str:
        """The node's id, which is unique in the flow."""
        return self._id

    @property
    def type(self) -> str:
        """The name of the node's type."""
        return str(self.options["type"])

    @type.setter
    def type(self, value: str) -> None:
        self.options["type"] = value

    @property
    def label(self) -> str:
        """The node's label, which defaults to its id."""
        return str(self.options.get("label") or self.id)

    @label.setter
    def label(self, value: str) -> None:
        self.options["label"] = value

    @property
    def title(self) -> str:
        """The name of the agent or the step, or else the label."""
        return str(next(filter(None, map(self.inputs.get, _TITLE_INPUTS)), self.label))

    def __repr__(self) -> str:
        return f"<SpecNode {self.id} ({self.type})>"

    def build_entry(self, inputs: dict[str, Any], children: dict[str, Any]) -> dict[str, Any]:
        """Return the node's entry in a document. The keys that were read keep their order."""
        entry = dict(self.options)
        for key, value in (("inputs", inputs), ("nodes", children)):
            if value or (key in self._entry and not self._entry[key]):
                entry[key] = value or self._entry[key]
        order = dict.fromkeys([*self._entry, "label", "inputs", *entry])
        return {key: entry[key] for key in order if key in entry}

    def iter_connections(self) -> Iterator[SpecConnection]:
        """Yield the connections that this node declares: those into its inputs, and those to its next nodes."""
        for name, value in self.inputs.items():
            for source, output in iter_references(value):
                yield SpecConnection(source, self.id, output, name)
        for output, targets in self._get_targets().items():
            yield from (SpecConnection(self.id, target, output) for target in targets)

    def add_target(self, output: str, target: str) -> None:
        """Make `target` run after this node has selected `output`."""
        targets = self._get_targets()
        if target not in targets.setdefault(output, []):
            targets[output].append(target)
            self._set_targets(targets)

    def remove_connections(self, is_selected: Callable[[SpecConnection], bool]) -> None:
        """Remove each of `iter_connections` for which `is_selected` is true."""
        for connection in list(filter(is_selected, self.iter_connections())):
            if connection.input in self.inputs:
                _remove_reference(self.inputs, connection.input, (connection.source, connection.output))
            elif not connection.input:
                targets = self._get_targets()
                targets[connection.output].remove(connection.target)
                self._set_targets(targets)

    def _get_targets(self) -> dict[str, list[str]]:
        """Return the ids of the next nodes by output, in which `onError` and `tools` count as outputs."""
        routes = self.options.get("next")
        routes = routes if isinstance(routes, dict) else {"": routes}
        routes = routes | {key: self.options.get(key) for key in TARGET_KEYS}
        return {
            output: [str(target) for target in (targets if isinstance(targets, list) else [targets])]
            for output, targets in routes.items()
            if targets not in (None, [])
        }

    def _set_targets(self, targets: dict[str, list[str]]) -> None:
        routes = {
            output: ids[0] if len(ids) == 1 and output != "tools" else ids for output, ids in targets.items() if ids
        }
        values = {key: routes.pop(key, None) for key in TARGET_KEYS}
        for key, value in (values | {"next": routes[""] if list(routes) == [""] else routes}).items():
            if value:
                self.options[key] = value
            else:
                self.options.pop(key, None)


def parse_reference(value: Any) -> tuple[str, str] | None:
    """Return the node id and the output that `value` refers to, or None if it is not a reference."""
    if isinstance(value, SpecNode):
        return value.id, ""
    if is_reference(value):
        return str(value["ref"]), str(value.get("output") or "")
    return None


def iter_references(value: Any) -> Iterator[tuple[str, str]]:
    """Yield the node id and the output of each reference in `value`."""
    if reference := parse_reference(value):
        yield reference
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_references(item)


def _remove_reference(container: Any, key: Any, reference: tuple[str, str]) -> None:
    """Delete each `reference` at or below `container[key]`, and each collection that this leaves empty."""
    value = container[key]
    if parse_reference(value) == reference:
        del container[key]
    elif isinstance(value, dict | list) and reference in iter_references(value):
        for item_key in list(value) if isinstance(value, dict) else reversed(range(len(value))):
            _remove_reference(value, item_key, reference)
        if not value:
            del container[key]
