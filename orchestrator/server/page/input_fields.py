"""Conversion between nodes' inputs and the fields of the page's editor. A field is one scalar within an input."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from pydantic import BaseModel, Field

from orchestrator.core.templating.placeholders import is_node_reference
from orchestrator.core.types.errors import FlowError
from orchestrator.engine.flow import Flow
from orchestrator.engine.flow_info import NodeInfo

type _Scalar = str | int | float | bool
type _Path = tuple[str | int, ...]

_SECRET_NAME = re.compile(r"(?i)api_?key|secret|passw|credential|authori[sz]ation|header|(?<!max)token$")
_PROMPT_NAME = re.compile(r"(?i)prompt$|message$|template$|instructions$|^content$|^text$")


class FieldChange(BaseModel):
    node: str
    path: _Path = Field(min_length=1)
    """The input's name, followed by the keys and indexes of the field within that input."""
    value: _Scalar


def serialize_fields(flow: Flow, node_ids: Sequence[str]) -> list[dict[str, Any]]:
    """Return the editable fields of the nodes `node_ids` and of their components, grouped by node."""
    groups = []
    component_ids = (component for node_id in node_ids for component in flow.info.list_components(node_id))
    for node in (flow.info.nodes[node_id] for node_id in dict.fromkeys([*node_ids, *component_ids])):
        fields = [
            {"path": path, "value": value, "is_prompt": isinstance(value, str) and is_prompt(path)}
            for path, value in _collect_fields(flow, node).items()
        ]
        groups.append({"node": node.spec.id, "title": node.title, "fields": fields})
    return groups


def build_edits(flow: Flow, changes: Sequence[FieldChange]) -> dict[str, dict[str, Any]]:
    """Return the new value of each input that `changes` affect, by node id and input name."""
    edits: dict[str, dict[str, Any]] = {}
    for change in changes:
        node = flow.info.nodes.get(change.node)
        if node is None or change.path not in _collect_fields(flow, node):
            cause = f"The node {change.node} has no editable field {'.'.join(map(str, change.path))}."
            raise FlowError(cause, "Open the editor again.", code="bad-request")
        name = str(change.path[0])
        parent: Any = edits.setdefault(change.node, {})
        parent.setdefault(name, deepcopy(node.spec.inputs.get(name)))
        for key in change.path[:-1]:
            parent = parent[key]
        parent[change.path[-1]] = change.value
    return edits


def _collect_fields(flow: Flow, node: NodeInfo) -> dict[_Path, _Scalar]:
    """Return the fields of `node` by path, without connections, and without the inputs that contain a secret."""
    redact = flow.environment.credentials.redact_value
    default_prompts = {name: text for name, text in node.default_texts.items() if is_prompt((name,))}
    return {
        path: value
        for name, saved in {**node.spec.inputs, **default_prompts}.items()
        if not is_node_reference(saved) and redact(saved) == saved
        for path, value in _iter_scalars(saved, (name,))
    }


def _iter_scalars(value: Any, path: _Path) -> Iterator[tuple[_Path, _Scalar]]:
    if _SECRET_NAME.search(str(path[-1])):
        return
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_scalars(item, (*path, key))
    elif value is not None or is_prompt(path):
        yield path, "" if value is None else value


def is_prompt(path: _Path) -> bool:
    return bool(_PROMPT_NAME.search(str(path[-1])))
