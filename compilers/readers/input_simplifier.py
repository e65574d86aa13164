"""Rewrite the inputs of a Flowise node in their shortest form that the node reads as the same values."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from orchestrator.compilers.readers import input_names
from orchestrator.compilers.readers.flowise_document import is_reference
from orchestrator.core.templating.classic_inputs import is_code_input
from orchestrator.core.templating.placeholders import is_node_reference
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.nodes.agentflow.rich_text import to_markdown
from orchestrator.nodes.base.node import Component, Node, get_node_type

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(\.[0-9]{1,15})?")
_VERBATIM_INPUT = re.compile(r"form[A-Z]\w*|\w*(?:Scenarios|StructuredOutput|Knowledge\w*)|key")
"""The Agentflow inputs and columns whose HTML a run does not convert."""
_EXPLICIT_INPUTS = ("modelName", "model", "startInputType")
"""The inputs that are written even at their default: readers look for the model, and clients for the input type."""
_GRID_COLUMNS = ("id", "actions")
_OMITTED: Any = object()
_UNUSED_ENVIRONMENT = object()


def simplify_inputs(spec: NodeSpec) -> dict[str, Any]:
    """Return the inputs of `spec` without those that are empty, unread or at their default, and with parsed tables."""
    node_type = get_node_type("flowise", spec.type)
    is_plugin = not node_type.__module__.startswith("orchestrator.nodes.")
    inputs = {
        name: value
        for name, value in spec.inputs.items()
        if value not in ("", None) and (is_plugin or input_names.accepts_input(node_type, name))
    }
    if (expected := _read_fields(node_type, spec, inputs)) is not None:
        for name, value in list(inputs.items()):
            for candidate in _iter_candidates(node_type, spec, name, value, expected):
                changed = {key: candidate if key == name else item for key, item in inputs.items()}
                changed = {key: item for key, item in changed.items() if item is not _OMITTED}
                if _read_fields(node_type, spec, changed) == expected:
                    inputs = changed
                    break
    return _simplify_agentflow_values(spec, inputs) if spec.category == "Agent Flows" else inputs


def _read_fields(node_type: type[Node], spec: NodeSpec, inputs: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the field values that `inputs` validate to, or None if they are invalid."""
    with suppress(ValidationError):
        return dict(node_type.model_validate({**inputs, "spec": spec, "env": _UNUSED_ENVIRONMENT}))
    return None


def _iter_candidates(
    node_type: type[Node], spec: NodeSpec, name: str, value: Any, fields: Mapping[str, Any]
) -> Iterator[Any]:
    """Yield the simpler forms of the input `name`, the simplest first."""
    if name not in input_names.get_input_fields(node_type):
        if value is False or value == []:
            yield _OMITTED
        return
    if is_node_reference(value):
        return
    is_url = "://" in str(value)  # A URL is trusted only if the author wrote it.
    if not is_url and name not in _EXPLICIT_INPUTS and not (value and name in node_type.unhonoured):
        yield _OMITTED
    if not isinstance(value, str):
        return
    if (number := _NUMBER.fullmatch(value)) and value not in fields.values():
        yield float(value) if number[1] else int(value)
    table = try_parse_json_container(value)
    if table is value or name not in input_names.get_json_text_inputs(node_type) or _contains_reference(table):
        return
    if isinstance(table, list) and all(isinstance(row, dict) for row in table):
        yield [{key: cell for key, cell in row.items() if key not in _GRID_COLUMNS} for row in table]
    yield table


def _contains_reference(table: Any) -> bool:
    """Return whether a reader would take a part of `table` for a connection."""
    return any(map(is_reference, [table, *(table.values() if isinstance(table, dict) else table)]))


def _simplify_agentflow_values(spec: NodeSpec, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Simplify the embedded models and tools in `inputs`, and convert the editor's HTML to the text that a run uses."""
    simplified: dict[str, Any] = {}
    for name, value in inputs.items():
        if type_name := input_names.find_embedded_type(inputs, name):
            if config := _simplify_embedded_inputs(spec, type_name, value):
                simplified[name] = config
        elif (name == "startState" and name not in spec.templated) or name.endswith("Config"):
            simplified[name] = value
        elif isinstance(value, list) and not _VERBATIM_INPUT.fullmatch(name):
            simplified[name] = [
                _simplify_agentflow_values(spec, row) if isinstance(row, dict) else row for row in value
            ]
        else:
            simplified[name] = _convert_rich_text(name, value)
    return simplified


def _simplify_embedded_inputs(spec: NodeSpec, type_name: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
    node_type = get_node_type("flowise", type_name)
    deferred_inputs = node_type.deferred_inputs if issubclass(node_type, Component) else ()
    simplified = simplify_inputs(replace(spec, type=type_name, inputs=inputs, category=""))
    return {
        # A run fills the placeholders of JSON text and of a table differently, so those keep their form.
        name: value
        if name in deferred_inputs
        else _convert_rich_text(name, inputs[name] if "{{" in str(value) else value)
        for name, value in simplified.items()
    }


def _convert_rich_text(name: str, value: Any) -> Any:
    if not isinstance(value, str) or is_code_input(name) or _VERBATIM_INPUT.fullmatch(name):
        return value
    text = to_markdown(value)
    return text if text and to_markdown(text) == text else value
