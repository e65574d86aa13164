"""Writing changed inputs back to a canvas export, whose other content is preserved."""

import json
import re
from collections.abc import Iterator
from typing import Any

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.readers import is_flow_document, read_canvas
from orchestrator.compilers.readers.document import read_document
from orchestrator.compilers.readers.document_writer import build_document
from orchestrator.compilers.readers.fastgpt import is_fastgpt
from orchestrator.compilers.readers.flowise import list_flow_records
from orchestrator.core.config.limits import Limits
from orchestrator.core.types.errors import FlowError

_INDENTATION = re.compile(r"\s*[\[{]\r?\n([ \t]*)")
_REMOVED = object()


def edit_export(text: str, name: str | None, document: dict[str, Any], limits: Limits) -> str:
    """Return the export `text` with the inputs of `document` in its flow `name`.

    Raises:
        FlowError: If the edited export would not equal `document`.
    """
    export = json.loads(text.removeprefix("\ufeff"))
    if is_flow_document(export):
        return _format_like(document, text)

    def read_export() -> dict[str, Any]:
        return build_document(read_canvas(json.dumps(export), limits, name))

    new = read_document(document)
    changes = list(_iter_input_changes(read_document(read_export()), new))
    if is_fastgpt(export):
        _edit_fastgpt(export, changes)
    else:
        _edit_flowise(export, name, changes)
    if read_export() != build_document(new):
        cause = "The changed inputs cannot be saved in the export, because they affect its connections or ports."
        raise FlowError(cause, "Save the flow as a .yaml file.", code="save")
    return _format_like(export, text) if changes else text


def is_single_flow(text: str) -> bool:
    """Return whether the export `text` is one canvas, as opposed to API records or a workspace."""
    export = json.loads(text.removeprefix("\ufeff"))
    return is_fastgpt(export) or "nodes" in export


def _iter_input_changes(old: Canvas, new: Canvas) -> Iterator[tuple[str, str, Any]]:
    """Yield the node id, the name and the new value of each changed input of a node that both canvases have."""
    for node_id in filter(old.nodes.__contains__, new.nodes):
        old_inputs, new_inputs = old.nodes[node_id].inputs, new.nodes[node_id].inputs
        for name in {**old_inputs, **new_inputs}:
            if repr(value := new_inputs.get(name, _REMOVED)) != repr(old_inputs.get(name, _REMOVED)):
                yield node_id, name, value


def _edit_fastgpt(export: dict[str, Any], changes: list[tuple[str, str, Any]]) -> None:
    package = export.get("workflow")
    nodes = {node["nodeId"]: node for node in (package if isinstance(package, dict) else export)["nodes"]}
    for node_id, name, value in changes:
        ports = nodes[node_id].setdefault("inputs", [])
        if not (port := next((port for port in reversed(ports) if port["key"].rpartition("Enum.")[2] == name), None)):
            ports.append(port := {"key": name})
        port["value"] = None if value is _REMOVED else value


def _edit_flowise(export: Any, name: str | None, changes: list[tuple[str, str, Any]]) -> None:
    record: Any = next(row for row in list_flow_records(export) if name in (None, row.get("name"), row.get("id")))
    flow_data = json.loads(source) if isinstance(source := record["flowData"], str) else source
    nodes = {node["id"]: node["data"] for node in flow_data["nodes"]}
    for node_id, input_name, value in changes:
        inputs = nodes[node_id].setdefault("inputs", {})
        key = f"{input_name}_{node_id}" if f"{input_name}_{node_id}" in inputs else input_name
        if value is _REMOVED:
            inputs.pop(key, None)
        else:  # The canvas saves most tables as JSON text.
            is_json_text = isinstance(value, dict | list) and isinstance(inputs.get(key), str) and inputs[key]
            inputs[key] = _format_like(value, inputs[key]) if is_json_text else value
    if isinstance(source, str):
        record["flowData"] = _format_like(flow_data, source)


def _format_like(data: Any, original: str) -> str:
    """Return `data` as JSON text with the indentation and the line endings of `original`."""
    indentation = match[1] if (match := _INDENTATION.match(original.removeprefix("\ufeff"))) else None
    separators = (",", ":") if indentation is None else None
    text = json.dumps(data, indent=indentation, separators=separators, ensure_ascii=False)
    text = text.encode(errors="backslashreplace").decode()  # This escapes lone surrogates as JSON does.
    return text.replace("\n", "\r\n" if "\r\n" in original else "\n") + original[len(original.rstrip()) :]
