"""Conversion of a node's inputs to data, and of the Python objects among them to bindings."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from orchestrator.core.templating.node_names import find_unused_name
from orchestrator.core.types.errors import FlowError
from orchestrator.engine.authoring.spec_node import SpecNode

type ObjectEncoder = Callable[[SpecNode, str, Any], Any]
"""Returns the data that stands for a Python object, given the node, the input's name and the object."""


def encode_inputs(node: SpecNode, encode_object: ObjectEncoder) -> dict[str, Any]:
    """Return a copy of the inputs of `node` that contains only JSON data."""

    def encode_value(name: str, value: Any) -> Any:
        match value:
            case str():
                return str.__str__(value)  # This also converts a subclass, such as a member of a `StrEnum`.
            case None | int() | float():
                return value
            case SpecNode():
                return {"ref": value.id}
            case list() | tuple():
                return [encode_value(name, item) for item in value]
            case Mapping():
                return {str(key): encode_value(name, item) for key, item in value.items()}
        return encode_object(node, name, value)

    return {name: encode_value(name, value) for name, value in node.inputs.items()}


def _is_tool(name: str, value: Any) -> bool:
    return name == "tools" and (callable(value) or hasattr(value, "ainvoke"))


def _is_model(name: str, value: Any) -> bool:
    return name == "model" and hasattr(value, "ainvoke") and not isinstance(value, type)


def _get_object_name(value: Any) -> str:
    return str(getattr(value, "__name__", None) or getattr(value, "name", None) or type(value).__name__)


def reject_object(node: SpecNode, name: str, value: Any) -> NoReturn:
    """Raise the error for saving `value`, with the way to bind such an object to a file."""
    object_name = _get_object_name(value)
    if _is_tool(name, value):
        fix = (
            f'Connect a node {{type: customTool}} with the id "{object_name}" instead, and bind it in the settings: '
            f'[tools] "{object_name}" = "module:{object_name}"'
        )
    elif _is_model(name, value):
        fix = "Name the model as PROVIDER:NAME or connect a model node, and pass the object to `load` as `model`."
    elif callable(value):
        fix = f'Write JavaScript there, and replace it in the settings: [code] "{node.id}/{name}" = "module:function"'
    else:
        fix = "Use text, a number, a boolean, a list, a dict or a node."
    cause = f"The input {name} holds the Python object {object_name}, which a flow file cannot store."
    raise FlowError(cause, fix, code="python-object").attach_node(node.id, node.title)


@dataclass
class ObjectBinder:
    """Replaces Python objects with placeholders, and collects the bindings that restore them in a loaded flow."""

    node_ids: Collection[str]
    """The ids and labels of the flow's own nodes, which `replace` would also match."""
    nodes: dict[str, Any] = field(default_factory=dict)
    """The entries of the placeholder nodes."""
    replacements: dict[str, Any] = field(default_factory=dict)
    functions: dict[str, Any] = field(default_factory=dict)
    """The entries for the `[code]` settings."""

    def bind_object(self, node: SpecNode, name: str, value: Any) -> Any:
        if _is_tool(name, value):
            return self._add_placeholder(value, {"type": "customTool"})
        if _is_model(name, value):
            return self._add_placeholder(value, {"type": "chatOpenAI", "inputs": {"modelName": type(value).__name__}})
        if not (callable(value) and node.inputs[name] is value and name.endswith(("Function", "Code", "code"))):
            cause = f"The input {name} cannot hold the Python object {_get_object_name(value)}."
            fix = "Use data or a node. To replace a node with an object, pass `replace` to `load`."
            raise FlowError(cause, fix, code="python-object").attach_node(node.id, node.title)
        self.functions[f"{node.id}/{name}"] = value
        # A script receives the conversation only if its source mentions `messages`.
        return f"// A Python function replaces {name}, and may read $flow.state.messages."

    def _add_placeholder(self, value: Any, entry: dict[str, Any]) -> dict[str, str]:
        node_id = next((key for key, bound in self.replacements.items() if bound is value), None)
        if node_id is None:
            node_id = find_unused_name(_get_object_name(value).lower(), {*self.node_ids, *self.nodes})
            self.nodes[node_id], self.replacements[node_id] = entry, value
        return {"ref": node_id}
