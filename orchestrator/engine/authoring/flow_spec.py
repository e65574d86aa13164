"""`FlowSpec`, the editable definition of a flow."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from orchestrator.compilers.readers import is_flow_document, is_yaml_path, read_canvas, resolve_flow_path
from orchestrator.compilers.readers.document_writer import build_document
from orchestrator.compilers.readers.yaml_emitter import format_yaml
from orchestrator.compilers.readers.yaml_parser import parse_yaml
from orchestrator.core.config.limits import Limits
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.engine.authoring.export_editor import edit_export, is_single_flow
from orchestrator.engine.authoring.python_objects import ObjectBinder, ObjectEncoder, encode_inputs, reject_object
from orchestrator.engine.authoring.spec_node import SpecConnection, SpecNode, iter_references
from orchestrator.engine.authoring.yaml_editor import edit_yaml
from orchestrator.engine.bound_source import BoundSource
from orchestrator.engine.conversion import write_atomically

_LIST_INPUTS = ("document", "inputModeration", "promptRetriever", "tools", "vectorStoreRetriever")


@dataclass(frozen=True)
class _SourceFile:
    path: Path
    text: str
    name: str | None
    """The flow that was selected from a file that contains several."""
    structure: Any
    """Everything in the file's flow other than the values of inputs."""

    @property
    def is_json(self) -> bool:
        return not is_yaml_path(self.path)


class FlowSpec:
    """The definition of a flow, to inspect, change and save. `load` and `check` accept it.

    Attributes:
        options: The top-level keys of the YAML format other than `nodes`, such as `name` and `variables`.
    """

    def __init__(self, document: Mapping[str, Any] | None = None) -> None:
        """Create a flow from a copy of `document`, which is the YAML format as a dict, or else an empty flow."""
        if document is not None and not (is_flow_document(document) and isinstance(document.get("nodes"), Mapping)):
            raise FlowError("`document` is not a flow in the YAML format.", "To read a file, call `FlowSpec.read`.")
        data = _copy_data(document or {"flow": 1, "nodes": {}})
        self.options: dict[str, Any] = {key: value for key, value in data.items() if key != "nodes"}
        self._key_order = list(data)
        self._nodes: dict[str, SpecNode] = {}
        self._source: _SourceFile | None = None
        self._limits = Limits()
        self._add_entries(data.get("nodes") or {}, "")

    def _add_entries(self, entries: Mapping[str, Any], parent: str) -> None:
        for node_id, entry in entries.items():
            self._nodes[node_id] = SpecNode(node_id, entry, parent)
            self._add_entries(entry.get("nodes") or {}, node_id)

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, name: str | None = None, limits: Limits | None = None) -> Self:
        """Read a YAML flow or an export.

        Args:
            path: The file.
            name: The name or id of the flow to read from a file that contains several.
            limits: The limits on the file's size and its number of nodes, in place of the defaults.

        Raises:
            FlowError: If the file cannot be read as a flow.
        """
        path, limits = resolve_flow_path(Path(path)), limits or Limits()
        canvas, text = read_canvas(path, limits, name), _read_text(path)
        spec = cls(parse_yaml(text)[0] if is_yaml_path(path) else build_document(canvas))
        spec._source, spec._limits = _SourceFile(path.absolute(), text, name, spec._copy_structure()), limits
        return spec

    @property
    def nodes(self) -> Mapping[str, SpecNode]:
        """The nodes by id, including those in the body of an iteration or a loop."""
        return MappingProxyType(self._nodes)

    @property
    def connections(self) -> list[SpecConnection]:
        """The connections. A placeholder in a text is not a connection."""
        return [connection for node in self._nodes.values() for connection in node.iter_connections()]

    def __repr__(self) -> str:
        return f"<FlowSpec with {len(self._nodes)} nodes>"

    def get_node(self, name: str | SpecNode) -> SpecNode:
        """Return the node whose id, or else whose label or agent name, is `name`.

        Raises:
            FlowError: If no node or several nodes have that name.
        """
        name = name.id if isinstance(name, SpecNode) else name
        if name in self._nodes:
            return self._nodes[name]
        matches = [node for node in self._nodes.values() if name in (node.label, node.title)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            fix = f"Use one of their ids: {', '.join(node.id for node in matches)}."
            raise FlowError(f"{len(matches)} nodes are called {name!r}.", fix, code="unknown-node")
        names = dict.fromkeys(text for node in self._nodes.values() for text in (node.id, node.label, node.title))
        fix = f"The nearest names are: {', '.join(get_close_matches(name, names, cutoff=0))}." if names else ""
        raise FlowError(f"The flow has no node {name!r}.", fix, code="unknown-node")

    def add_node(self, node_id: str, node_type: str, /, **inputs: Any) -> SpecNode:
        """Add a node and return it.

        Args:
            node_id: An id that no other node has.
            node_type: The name of the node's type, such as `worker`.
            **inputs: The node's inputs. A node, or a list of nodes, connects the input.

        Raises:
            FlowError: If `node_id` is empty or in use.
        """
        if not node_id or node_id in self._nodes:
            raise FlowError(f"The node id {node_id!r} is empty or already in use.", "Choose another id.")
        node = self._nodes[node_id] = SpecNode(node_id, {"type": node_type})
        node.inputs.update(inputs)
        return node

    def remove_node(self, name: str | SpecNode) -> None:
        """Remove a node, the nodes in its body, and their connections."""
        removed_ids = [self.get_node(name).id]
        for node_id in removed_ids:
            del self._nodes[node_id]
            removed_ids += [node.id for node in self._nodes.values() if node.parent == node_id]
        for node in self._nodes.values():
            node.remove_connections(lambda item: item.source in removed_ids or item.target in removed_ids)

    def connect(self, source: str | SpecNode, target: str | SpecNode, *, output: str = "", input: str = "") -> None:
        """Connect two nodes, each of which is a node or a name that `get_node` accepts.

        Args:
            source: The node that runs first, or that supplies the value.
            target: The node that runs next, or that receives the value.
            output: The output of `source`, such as a condition's route.
            input: The input of `target` that receives `source`. A list such as `tools` is extended, and any other
                value is replaced. Without `input`, `target` runs after `source`.
        """
        source, target = self.get_node(source), self.get_node(target)
        if not input:
            source.add_target(output, target.id)
            return
        reference, value = {"ref": source.id} | ({"output": output} if output else {}), target.inputs.get(input)
        if not (isinstance(value, list | tuple) or input in _LIST_INPUTS):
            target.inputs[input] = reference
        elif (source.id, output) not in iter_references(value):
            target.inputs[input] = [*(value if isinstance(value, list | tuple) else filter(None, [value])), reference]

    def disconnect(self, source: str | SpecNode, target: str | SpecNode, *, output: str | None = None) -> None:
        """Remove the connections from `source` to `target`, or only those of one `output`.

        Raises:
            FlowError: If there is no such connection.
        """
        source, target = self.get_node(source), self.get_node(target)
        selected = {
            item
            for item in self.connections
            if (item.source, item.target) == (source.id, target.id) and output in (None, item.output)
        }
        if not selected:
            raise FlowError(f"{source.id} is not connected to {target.id}.", "`connections` lists the connections.")
        for node in (source, target):
            node.remove_connections(selected.__contains__)

    def to_dict(self) -> dict[str, Any]:
        """Return the flow in the YAML format, as new JSON data.

        Raises:
            FlowError: If an input holds a Python object.
        """
        return self._build_document(reject_object)

    def _build_document(self, encode_object: ObjectEncoder) -> dict[str, Any]:
        children: dict[str, list[SpecNode]] = {}
        for node in self._nodes.values():
            children.setdefault(node.parent, []).append(node)

        def build_entries(parent: str) -> dict[str, Any]:
            return {
                node.id: node.build_entry(encode_inputs(node, encode_object), build_entries(node.id))
                for node in children.pop(parent, ())
            }

        document = self.options | {"nodes": build_entries("")}
        for parent, (node, *_) in children.items():
            error = FlowError(f"Its parent {parent!r} is not a node that can contain it.", "Set `parent` to an id.")
            raise error.attach_node(node.id, node.title)
        return {key: _copy_data(document[key]) for key in [*self._key_order, *document] if key in document}

    def bind_source(self) -> BoundSource:
        """Return what `load` and `check` compile, in which bindings stand for the Python objects."""
        binder = ObjectBinder({name for node in self._nodes.values() for name in (node.id, node.label)})
        document = self._build_document(binder.bind_object)
        document["nodes"] |= binder.nodes
        origin, name = (self._source.path, self._source.name) if self._source else (document, None)
        return BoundSource(document, origin, name, binder.replacements, binder.functions)

    def save(self, path: str | os.PathLike[str] | None = None) -> None:
        """Write the flow to `path` atomically.

        Args:
            path: A `.yaml`, `.yml` or `.json` file. The default is the file that was read. If the flow was read from
                YAML, only the lines of its changes differ. An export stays an export if only inputs were changed, and
                any other JSON file gets the structure of the YAML format.

        Raises:
            FlowError: If an input holds a Python object, the flow could not be read again, other data in the file would
                be lost, or the file has changed since it was read. `path` is then left as it was.
        """
        source, document = self._source, self.to_dict()
        if path is None:
            if source is None:
                raise FlowError("The flow was not read from a file.", "Pass `path` to `save`.", code="save")
            path = source.path
        path = Path(path)
        read_canvas(document, self._limits)
        is_source = source is not None and path.resolve() == source.path.resolve()
        if source and is_source and path.exists() and _read_text(path) != source.text:
            raise FlowError(
                f"{path} has changed since it was read.", "Read it again, and repeat the change.", code="save"
            )
        if is_yaml_path(path):
            text = edit_yaml(source.text, document) if source and not source.is_json else format_yaml(document)
        elif path.suffix.lower() == ".json" or is_source:
            text = self._format_json(document, replaces_source=is_source)
        else:
            raise FlowError(f"{path} is not the name of a flow file.", "End it with .yaml or .json.", code="save")
        write_atomically(path, text, source.path if source and source.path.exists() else None)
        if source and is_source:
            self._source = replace(source, text=text, structure=self._copy_structure())

    def _copy_structure(self) -> Any:
        nodes = {node.id: (node.options, node.parent) for node in self._nodes.values()}
        return _copy_data([self.options, nodes]), set(self.connections)

    def _format_json(self, document: dict[str, Any], *, replaces_source: bool) -> str:
        if (source := self._source) and source.is_json:
            if self._copy_structure() == source.structure:
                return edit_export(source.text, source.name, document, self._limits)
            if replaces_source and not is_single_flow(source.text):
                cause = f"{source.path} holds more than this flow's canvas, so only changed inputs can be saved in it."
                raise FlowError(cause, "Save the flow as a .yaml file.", code="save")
        return to_json_text(document, indent=2) + "\n"


def _read_text(path: Path) -> str:
    """Return the text of `path` with its line endings and its byte order mark."""
    try:
        return path.read_bytes().decode()
    except (OSError, UnicodeError) as error:
        raise FlowError(f"{path} cannot be read as UTF-8 text: {error}.", "Check the file.", code="no-file") from None


def _copy_data(value: Any) -> Any:
    """Copy the collections in `value`. Unlike `deepcopy`, this separates the values that YAML aliases share."""
    if isinstance(value, Mapping):
        return {key: _copy_data(item) for key, item in value.items()}
    return list(map(_copy_data, value)) if isinstance(value, list | tuple) else value
