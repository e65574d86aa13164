"""Resolution of references and templates. Only authored text is expanded, and inserted text is never re-expanded."""

from collections.abc import Callable, Mapping
from typing import Any

from orchestrator.core.templating.placeholders import MAX_TEXT_LENGTH, UNKNOWN, build_growth_error, fill_placeholders
from orchestrator.nodes.base.workflow_state import Scope
from orchestrator.nodes.fastgpt.conversion import UNDEFINED, coerce_value, to_js_number, to_template_text
from orchestrator.nodes.fastgpt.definition import VARIABLE_NODE_ID, FastGPTDefinition, InputPort, OutputPort
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs

_MAX_LIST_LENGTH = 1_000_000


def _concatenate_values(values: list[Any]) -> list[Any]:
    """Flatten `values` by one level. Raises `LimitError` if the result is too large, as when a loop doubles a list."""
    lists = [value if isinstance(value, list) else [value] for value in values if value is not UNDEFINED]
    if len(lists) > 1:
        if sum(map(len, lists)) > _MAX_LIST_LENGTH:
            raise build_growth_error(f"{_MAX_LIST_LENGTH:,} items")
        if sum(len(to_template_text(items)) for items in lists) > MAX_TEXT_LENGTH:
            raise build_growth_error(f"{MAX_TEXT_LENGTH:,} characters")
    return [item for items in lists for item in items if item is not UNDEFINED]


def is_reference_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str)


class ReferenceResolver:
    __slots__ = ("_arguments", "_definition", "_resolving_ports", "_scope")

    def __init__(self, definition: FastGPTDefinition, scope: Scope, inputs: FlowInputs) -> None:
        self._definition, self._scope = definition, scope
        self._arguments = inputs.tool_arguments
        self._resolving_ports: tuple[InputPort, ...] = ()  # Detects cycles between inputs.

    def resolve_port(self, node_id: str, port: InputPort) -> Any:
        """Return the tool argument that a model passed for `port`, or else the port's resolved value."""
        value = port.value
        if self._arguments and self._arguments.get(node_id, {}).get(port.key) is not None:
            value = self._arguments[node_id][port.key]
        elif isinstance(value, str):
            value = self.expand_template(value)
        elif port.is_reference:
            value = self.resolve_reference(value)
        return coerce_value(value, port.value_type)

    def resolve_reference(self, value: Any) -> Any:
        """Resolve a `[node_id, output_id]` pair or a list of pairs. Any other `value` is returned unchanged."""
        if is_reference_pair(value):
            return (
                self._get_output(*value)
                if value[0] == VARIABLE_NODE_ID or value[0] in self._definition.specs
                else value
            )
        if isinstance(value, list) and all(map(is_reference_pair, value)):
            return _concatenate_values([self.resolve_reference(pair) for pair in value])
        return value

    def _get_output(self, node_id: str, output_id: Any) -> Any:
        if node_id == VARIABLE_NODE_ID:
            return self._scope.variables.get(str(output_id), UNDEFINED)
        if (outputs := self._scope.outputs.get(node_id)) is None:
            return UNDEFINED
        output = self._definition.specs[node_id].outputs.get(str(output_id)) or OutputPort(str(output_id))
        return outputs.get(output.key, output.default)

    def lookup_name(self, name: str) -> Any:
        """Return the value of `{{name}}`, or `UNKNOWN` to leave the placeholder unchanged."""
        if not (name[:1] == "$" == name[-1:] and "." in name):
            return self._scope.variables.get(name, UNDEFINED if name in self._definition.variables else UNKNOWN)
        node_id, _, key = name[1:-1].partition(".")
        if node_id == VARIABLE_NODE_ID:
            return self._get_output(node_id, key)
        if (spec := self._definition.specs.get(node_id)) is None:
            return UNDEFINED
        value = self._get_output(node_id, key)
        if output := spec.outputs.get(key):
            if output.value_type == "number" and isinstance(value, str | bool):
                return to_js_number(value)
            if output.value_type == "boolean" and isinstance(value, int | float):
                return coerce_value(value, "boolean")
            is_structured = output.value_type == "object" or output.value_type.startswith("array")
            return UNDEFINED if value is None or (is_structured and not isinstance(value, dict | list)) else value
        if value is not UNDEFINED or (port := spec.ports.get(key)) is None or port in self._resolving_ports:
            return value
        self._resolving_ports += (port,)
        value = self.resolve_port(node_id, port)
        self._resolving_ports = self._resolving_ports[:-1]
        return value

    def expand_template(
        self,
        text: str,
        node_inputs: Mapping[str, Any] | None = None,
        format_input: Callable[[Any], str] = to_template_text,
    ) -> str:
        """Expand the placeholders in `text`, using `node_inputs` for names that no variable defines."""
        if "{{" not in text:
            return text
        if not node_inputs:
            return fill_placeholders(text, self.lookup_name, to_template_text)

        def lookup_with_inputs(name: str) -> Any:
            value = self.lookup_name(name)
            return (
                format_input(node_inputs[name])
                if name in node_inputs and (value is UNKNOWN or value is UNDEFINED)
                else value
            )

        return fill_placeholders(text, lookup_with_inputs, to_template_text)
