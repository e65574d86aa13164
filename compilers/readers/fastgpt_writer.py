"""Build the document entry of a FastGPT node, with only the declarations that affect a run."""

from collections.abc import Collection
from typing import Any

from orchestrator.compilers.readers.fastgpt_ports import BUILTIN_INPUTS, build_default_port, to_reference_pair
from orchestrator.nodes.fastgpt.conversion import UNDEFINED, coerce_value
from orchestrator.nodes.fastgpt.definition import VARIABLE_NODE_ID, FastGPTNodeSpec, InputPort, OutputPort
from orchestrator.nodes.fastgpt.references import is_reference_pair

_LAYOUT_INPUTS = ("nodeWidth", "nodeHeight", "loopNodeInputHeight")
_MODE_DEPENDENT_INPUTS = ("history", "userSelectOptions")
_INTERFACE_TYPES = ("pluginInput", "pluginOutput")
_CALLER_TYPES = ("pluginModule", "appModule", "app", "agent", "tool", "toolSet", "lafModule")
_ERROR_TOLERANT_TYPES = ("code", "httpRequest468")
"""The types that continue after an error if the export predates `catchError`."""


def build_fastgpt_fields(spec: FastGPTNodeSpec, tool_ids: Collection[str], *, has_error_route: bool) -> dict[str, Any]:
    """Return the keys of the entry of `spec` other than its connections. `tool_ids` are the nodes that models call."""
    is_tool, is_caller = spec.id in tool_ids, spec.type in _CALLER_TYPES
    inputs, ports = {}, {}
    for key, port in spec.ports.items():
        if _affects_run(spec, port, is_tool=is_tool):
            inputs[key] = _format_value(spec, port)
            if (declaration := _declare_port(spec, port, inputs[key], is_tool=is_tool)) is not None:
                ports[key] = declaration
    outputs = {
        output_id: _declare_output(output_id, output)
        for output_id, output in spec.outputs.items()
        if is_caller or _is_output_declared(spec, output_id, output)
    }
    fields = {
        "target": spec.target if spec.target != spec.id else "",
        "version": spec.version if spec.type == "readFiles" else "",
        "intro": spec.intro if is_tool else "",
        "inputs": inputs,
        "ports": ports,
        "outputs": outputs,
        "toolConfig": dict(spec.tool_config),
    }
    fields = {key: value for key, value in fields.items() if value}
    catches_errors = spec.catches_errors if spec.type in _ERROR_TOLERANT_TYPES else bool(spec.catches_errors)
    return fields if catches_errors is has_error_route else fields | {"catchError": catches_errors}


def _affects_run(spec: FastGPTNodeSpec, port: InputPort, *, is_tool: bool) -> bool:
    if port.is_custom or spec.type in _INTERFACE_TYPES or (is_tool and port.tool_description is not None):
        return True
    if port.key in _LAYOUT_INPUTS or (port.key == "childrenNodeIdList" and port.value == list(spec.children)):
        return False
    return (
        port.value is not UNDEFINED
        or port.key in _MODE_DEPENDENT_INPUTS
        or port.mode == "password"
        or (port.key == "system_addInputParam" and spec.type in _CALLER_TYPES)
    )


def _format_value(spec: FastGPTNodeSpec, port: InputPort) -> Any:
    def format_pair(pair: Any) -> dict[str, str] | None:
        if not (is_reference_pair(pair) and isinstance(pair[1], str)):
            return None
        if pair[0] == VARIABLE_NODE_ID:
            return {"variable": pair[1]}
        return {"ref": pair[0], "output": pair[1]} if pair[0] in spec.definition.specs else None

    value = None if port.value is UNDEFINED else port.value
    if not (port.is_reference and isinstance(value, list)):
        return value
    references = list(map(format_pair, value))
    return format_pair(value) or (references if all(references) else value)


def _declare_port(spec: FastGPTNodeSpec, port: InputPort, value: Any, *, is_tool: bool) -> dict[str, Any] | None:
    """Return the entry under `ports` that `port` needs if its input is written as `value`, or None."""
    items = value if isinstance(value, list) else [value]
    is_reference = bool(items) and all(map(to_reference_pair, items))
    implied = build_default_port(spec.type, port.key, port.value, is_reference=is_reference)
    is_argument = is_tool and port.tool_description is not None
    is_parameter = is_argument or spec.type in _INTERFACE_TYPES
    needs_mode = port.is_reference and (isinstance(value, list) or port.key in _MODE_DEPENDENT_INPUTS)
    is_dynamic = is_reference or (isinstance(value, str) and "{{" in value) or (needs_mode and bool(value))
    needs_type = (
        is_parameter
        or is_dynamic
        or repr(coerce_value(port.value, port.value_type)) != repr(coerce_value(port.value, implied.value_type))
    )
    candidates = {
        "type": (port.value_type, needs_type and port.value_type != implied.value_type),
        "mode": (port.mode, True) if port.mode == "password" else ("reference", needs_mode and not is_reference),
        "custom": (port.is_custom, port.is_custom != implied.is_custom),
        "required": (True, is_parameter and port.required),
        "default": (port.default, port.default is not None and (is_parameter or bool(port.default))),
        "description": (port.tool_description, is_argument),
        "choices": (list(port.choices), is_argument and bool(port.choices)),
        "toolOutput": (False, spec.type == "pluginOutput" and not port.is_tool_output),
    }
    declaration = {key: setting for key, (setting, is_needed) in candidates.items() if is_needed}
    is_known = implied.is_custom or port.key in BUILTIN_INPUTS.get(spec.type, [port.key])
    return (
        declaration
        if declaration or not is_known or (isinstance(value, dict) and "ref" in value and not is_reference)
        else None
    )


def _is_output_declared(spec: FastGPTNodeSpec, output_id: str, output: OutputPort) -> bool:
    if output.is_custom:
        return True
    if (spec.id, output_id) not in spec.definition.referenced_outputs:
        return False
    # A placeholder converts the value to the output's type, and without an output it reads the input of that name.
    is_converted = output.value_type != "string" and f"{{{{${spec.id}.{output_id}$}}}}" in spec.definition.authored_text
    has_input = output_id in spec.ports and spec.ports[output_id].value is not UNDEFINED
    return is_converted or has_input or output.key != output_id or output.default is not UNDEFINED


def _declare_output(output_id: str, output: OutputPort) -> str | dict[str, Any]:
    declaration: dict[str, Any] = {"type": output.value_type}
    if output.key != output_id:
        declaration["key"] = output.key
    if not output.is_custom:
        declaration["custom"] = False
    if output.default is not UNDEFINED:
        declaration["default"] = output.default
    return declaration if len(declaration) > 1 else output.value_type
