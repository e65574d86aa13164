"""Read exports of FastGPT 4.8 and later: a canvas, or a template or plugin package that contains one."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from orchestrator.compilers.model.canvas import Canvas, Connection
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import InputModel
from orchestrator.core.types.javascript_values import get_by_path
from orchestrator.nodes.base.workflow_node import CATCH_HANDLE
from orchestrator.nodes.fastgpt.base import DEFAULT_HANDLE
from orchestrator.nodes.fastgpt.conversion import UNDEFINED, filter_items_by_type
from orchestrator.nodes.fastgpt.definition import (
    FastGPTDefinition,
    FastGPTNodeSpec,
    InputPort,
    OutputPort,
    VariableDefinition,
)

TOOL_HANDLE = "selectedTools"
"""The handle of a connection that attaches a tool, and carries no control."""

_ENUM_PREFIX = re.compile(r"^[A-Z]\w+Enum\.")
_NAME_KEY = re.compile(r"^(?:common|workflow|app):(?:\w+\.)+(\w+)$")
"""A built-in name may be saved as the key of its translation."""
_SIDES = ("right", "left", "top", "bottom")
_ANNOTATION_TYPES = ("comment", "userGuide", "pluginConfig", "globalVariable")
_TOOL_IDS = ("systemTool.toolId", "mcpTool.toolId", "httpTool.toolId")

# Some templates were written with the names of enum members in place of their values.
_Name = Annotated[str, BeforeValidator(lambda name: _ENUM_PREFIX.sub("", name) if isinstance(name, str) else name)]


class _Input(BaseModel):
    """A node input. Unlike `InputModel`, this model preserves an empty or null `value`."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)

    key: _Name
    value: Any = None
    value_type: _Name | None = None
    render_type_list: list[_Name] | None = None
    selected_type_index: int | None = None
    selected_type: str | None = None
    required: bool | None = None
    default_value: Any = None
    can_edit: bool | None = None
    description: str | None = None
    tool_description: str | None = None
    is_tool_output: bool | None = None
    enum: str | None = None

    def to_input_port(self) -> InputPort:
        modes, index = self.render_type_list or [], self.selected_type_index or 0
        mode = self.selected_type or (modes[index] if 0 <= index < len(modes) else "")
        tool_description = self.tool_description or (self.description or self.key if mode == "agentGenerated" else None)
        return InputPort(
            self.key,
            UNDEFINED if self.value is None else self.value,
            self.value_type or "",
            mode,
            is_custom=bool(self.can_edit),
            required=bool(self.required),
            default=self.default_value,
            tool_description=tool_description,
            choices=tuple((self.enum or "").splitlines()),
            is_tool_output=self.is_tool_output is not False,
        )


class _Output(InputModel):
    id: _Name = ""
    key: _Name = ""
    value_type: _Name = ""
    type: _Name = ""
    required: bool = False
    default_value: Any = None

    def to_output_port(self) -> OutputPort:
        added = self.type == "dynamic" and self.key != "system_addOutputParam"
        default = self.default_value if self.required and self.default_value is not None else UNDEFINED
        return OutputPort(self.key, self.value_type, added, default)


class _FastGPTExportNode(InputModel):
    node_id: str
    flow_node_type: _Name
    name: str = ""
    intro: str = ""
    version: Any = ""
    tool_description: str = ""
    inputs: list[_Input] = []
    outputs: list[_Output] = []
    catch_error: bool | None = None
    plugin_id: str = ""
    tool_config: dict[str, Any] = {}
    parent_node_id: str = ""
    position: dict[str, float | None] = {}

    @model_validator(mode="after")
    def _group_legacy_conditions(self) -> _FastGPTExportNode:
        """Convert the legacy if/else format: a flat list of conditions, with the operator in a separate input."""
        inputs = {item.key: item for item in self.inputs} if self.flow_node_type == "ifElseNode" else {}
        if (conditions := inputs.get("ifElseList")) and any(
            "variable" in row for row in filter_items_by_type(conditions.value, dict)
        ):
            conditions.value = [
                {"condition": getattr(inputs.get("condition"), "value", "AND"), "list": conditions.value}
            ]
        return self

    def get_input_value(self, key: str) -> Any:
        return next((item.value for item in self.inputs if item.key == key), None)

    def get_target_id(self) -> str:
        candidates = (
            self.plugin_id,
            *(get_by_path(self.tool_config, path) for path in _TOOL_IDS),
            get_by_path(self.get_input_value("app"), "id"),
        )
        return str(next(filter(None, candidates), self.node_id))


class _FastGPTEdge(InputModel):
    source: str
    target: str
    source_handle: str = ""
    target_handle: str = ""

    def to_connection(self) -> Connection:
        handle = self.source_handle.removeprefix(f"{self.source}-").removeprefix("source-")
        if TOOL_HANDLE in (self.source_handle, self.target_handle):
            handle = TOOL_HANDLE
        handle = CATCH_HANDLE if handle.startswith("source_catch") else DEFAULT_HANDLE if handle in _SIDES else handle
        return Connection(self.source, self.target, handle, handle)


class _FastGPTExport(InputModel):
    nodes: list[_FastGPTExportNode]
    edges: list[_FastGPTEdge] = []
    chat_config: dict[str, Any] = {}
    name: Any = ""


def is_fastgpt(document: Any) -> bool:
    nodes = document
    if isinstance(document, Mapping):
        package = document.get("workflow")
        export = package if isinstance(package, Mapping) else document
        nodes = export.get("nodes") or export.get("modules")
    return any("flowNodeType" in node or "moduleId" in node for node in filter_items_by_type(nodes, Mapping))


def read_fastgpt(document: Any) -> Canvas:
    if isinstance(document, Mapping) and isinstance(document.get("workflow"), Mapping):
        document = {**document, **document["workflow"]}
    if not isinstance(document, Mapping) or any(
        "flowType" in n for n in filter_items_by_type(document.get("modules"), Mapping)
    ):
        fix = "Upgrade the app in FastGPT 4.8 or later, and export it again."
        raise FlowError("The file was exported by a FastGPT older than 4.8, whose format differs.", fix, code="too-old")
    export = _FastGPTExport.model_validate(dict(document))
    user_guide = next((node for node in export.nodes if node.flow_node_type == "userGuide"), None)
    config = (
        {item.key: item.value for item in user_guide.inputs} | export.chat_config if user_guide else export.chat_config
    )
    definition = create_definition(config)

    nodes = [node for node in export.nodes if node.flow_node_type not in _ANNOTATION_TYPES]
    ids = {node.node_id for node in nodes}
    links = [edge.to_connection() for edge in export.edges if edge.source in ids and edge.target in ids]
    tools: dict[str, dict[str, None]] = {}
    children: dict[str, list[str]] = {}
    for link in (link for link in links if link.output == TOOL_HANDLE):
        tools.setdefault(link.source, {})[link.target] = None
    for node in nodes:
        children.setdefault(node.parent_node_id, []).append(node.node_id)
    for node in nodes:
        if node.node_id in definition.specs:
            fix = "Delete one and draw it again."
            raise FlowError("Another node has the same id.", fix).attach_node(node.node_id, node.name)
        related_ids = tuple(tools.get(node.node_id, ())), tuple(children.get(node.node_id, ()))
        definition.specs[node.node_id] = _build_node_spec(node, definition, *related_ids)
    name = export.name if isinstance(export.name, str) else ""
    return Canvas("workflow", definition.specs, list(dict.fromkeys(links)), name=name, config=config)


def create_definition(config: Mapping[str, Any]) -> FastGPTDefinition:
    """Return a definition without nodes that has the variables of the chat configuration `config`."""
    declared = (
        VariableDefinition.model_validate(row)
        for row in filter_items_by_type(config.get("variables"), dict)
        if row.get("key")
    )
    return FastGPTDefinition({variable.key: variable for variable in declared})


def _build_node_spec(
    node: _FastGPTExportNode, definition: FastGPTDefinition, tools: tuple[str, ...], children: tuple[str, ...]
) -> FastGPTNodeSpec:
    return FastGPTNodeSpec(
        node.node_id,
        node.flow_node_type,
        _NAME_KEY.sub(lambda key: key[1].replace("_", " ").capitalize(), node.name) or node.node_id,
        {item.key: item.value for item in node.inputs},
        "fastgpt",
        parent=node.parent_node_id,
        box=(node.position.get("x") or 0, node.position.get("y") or 0, 0, 0),
        definition=definition,
        ports={item.key: item.to_input_port() for item in node.inputs},
        outputs={output.id or output.key: output.to_output_port() for output in node.outputs},
        catches_errors=node.catch_error,
        target=node.get_target_id(),
        tool_config=node.tool_config,
        intro=node.tool_description or node.intro,
        version=str(node.version),
        tools=tools,
        children=children,
    )
