"""The FastGPT-specific parts of an export: ports, variables and node specifications."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

from pydantic import AliasChoices, Field, ValidationError, WrapValidator

from orchestrator.core.runtime.run import Run
from orchestrator.core.types.field_constraints import FILE_FIELD_TYPES, FieldConstraints
from orchestrator.core.types.fields import InputModel
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.pause import FormField
from orchestrator.nodes.fastgpt.conversion import UNDEFINED, coerce_value, to_chat_items
from orchestrator.nodes.fastgpt.file_fields import convert_files_to_urls, list_file_types

VARIABLE_NODE_ID = "VARIABLE_NODE_ID"
"""The node id that a reference uses to address a global variable."""
_DEFAULT_MAX_FILES = 5
_REFERENCE_PATTERN = re.compile(r'\["([^"]*)","([^"]*)"\]')
_ORIGIN_PATTERN = re.compile(r'https?://[^\s/"\\]+', re.IGNORECASE)
_PLACEHOLDER_PATTERN = re.compile(r"\{\{\$([^.{}]*)\.([^{}]*)\$\}\}")


@dataclass(frozen=True, slots=True)
class InputPort:
    key: str
    value: Any
    value_type: str
    mode: str
    is_custom: bool
    """Whether the flow's author added the input."""
    required: bool
    default: Any
    tool_description: str | None
    """The description sent to a model that may supply the input as a tool argument."""
    choices: tuple[str, ...]
    is_tool_output: bool
    """Whether a model that calls the plugin receives this plugin output."""

    @property
    def is_reference(self) -> bool:
        return self.mode in ("reference", "settingDatasetQuotePrompt", "addInputParam")


@dataclass(frozen=True, slots=True)
class OutputPort:
    key: str
    value_type: str = ""
    is_custom: bool = False
    default: Any = UNDEFINED


class Choice(InputModel):
    key: str = ""
    """The name."""
    value: str = ""
    """The value."""


def _ignore_invalid_value(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


type _Optional[T] = Annotated[T | None, WrapValidator(_ignore_invalid_value)]
"""A setting of a field's control. The editor leaves arbitrary values in those that the field's type does not use."""


class VariableDefinition(InputModel):
    """A global variable, or a field of a form."""

    key: str
    """The name of the value."""
    label: str = ""
    """The label that is shown for the field."""
    type: str = "input"
    """The control, such as `input`, `numberInput`, `select`, `switch` or `password`."""
    value_type: str = ""
    """The type that the value is converted to."""
    required: bool = False
    """Whether a value must be supplied."""
    default_value: Any = None
    """The initial value."""
    choices: list[Choice] = Field([], validation_alias=AliasChoices("list", "enums"))
    """The options of a selection."""
    description: _Optional[str] = None
    """The help text that is shown for the field."""
    min: _Optional[float] = None
    """The minimum of a number."""
    max: _Optional[float] = None
    """The maximum of a number."""
    min_length: _Optional[int] = None
    """The minimum length of a text."""
    max_length: _Optional[int] = None
    """The maximum length of a text."""
    time_range_start: _Optional[str] = None
    """The earliest time that can be selected."""
    time_range_end: _Optional[str] = None
    """The latest time that can be selected."""
    time_granularity: _Optional[str] = None
    """The precision of a selected time."""
    max_files: _Optional[int] = None
    """The maximum number of files."""
    can_select_file: _Optional[bool] = True
    """Whether documents are accepted."""
    can_select_img: _Optional[bool] = None
    """Whether images are accepted."""
    can_select_audio: _Optional[bool] = None
    """Whether audio files are accepted."""
    can_select_video: _Optional[bool] = None
    """Whether video files are accepted."""
    can_select_custom_file_extension: _Optional[bool] = None
    """Whether the extensions in `customFileExtensionList` are accepted."""
    custom_file_extension_list: _Optional[list[str]] = None
    """The additional file extensions."""
    checks_format: ClassVar[bool] = False
    """FastGPT's API accepts any value for a variable, so only the bounds that its author set apply to one."""

    def convert_value(self, value: Any) -> Any:
        """Convert a caller's `value` to the value that nodes receive."""
        return convert_files_to_urls(value) if self.type in FILE_FIELD_TYPES else coerce_value(value, self.value_type)

    def generate_sample(self, index: int) -> Any:
        """Return a dry-run value. `index` makes variables with the same choices, such as languages, differ."""
        if choices := [choice.value for choice in self.choices if choice.value]:
            return choices[index % len(choices)]
        return 1 if self.value_type == "number" else "dry run"

    def to_form_field(self, default: Any) -> FormField:
        options = [choice.value for choice in self.choices if choice.value]
        description, constraints = self.description or "", self._build_constraints()
        return FormField(self.key, self.label, self.type, self.required, default, options, description, constraints)

    def _build_constraints(self) -> FieldConstraints:
        """Return the constraints that FastGPT's control for the field's type applies."""
        constraints = FieldConstraints(self.checks_format)
        match self.type:
            case "numberInput":
                return replace(constraints, minimum=self.min, maximum=self.max)
            case "input" | "textarea":
                return replace(constraints, min_length=self.min_length, max_length=self.max_length)
            case "password":
                return replace(constraints, min_length=self.min_length)
            case "timePointSelect" | "timeRangeSelect":
                time_unit = self.time_granularity or "second"
                return replace(
                    constraints, earliest=self.time_range_start, latest=self.time_range_end, time_unit=time_unit
                )
            case _ if self.type in FILE_FIELD_TYPES:
                file_types = list_file_types(self.model_dump(by_alias=True))
                return replace(constraints, max_files=self.max_files or _DEFAULT_MAX_FILES, file_types=file_types)
        return constraints


@dataclass(eq=False)
class FastGPTDefinition:
    """The flow-level data that all nodes of one flow share."""

    variables: Mapping[str, VariableDefinition]
    specs: dict[str, FastGPTNodeSpec] = field(default_factory=dict)
    children: dict[str, FastGPTDefinition] = field(default_factory=dict)
    """The child apps and plugins that the settings bind, by id."""

    @cached_property
    def authored_text(self) -> str:
        """All variable defaults, input values and tool configurations in the export, serialized as JSON."""
        defaults = [variable.default_value for variable in self.variables.values()]
        ports = [[port.value, port.default] for spec in self.specs.values() for port in spec.ports.values()]
        values = [[value for value in pair if value is not UNDEFINED] for pair in ports]
        return to_text([defaults, values, [spec.tool_config for spec in self.specs.values()]])

    @cached_property
    def origins(self) -> list[str]:
        """The origins in `authored_text`. Any node of the flow may request them, even on a private network."""
        return sorted(set(_ORIGIN_PATTERN.findall(self.authored_text)))

    @cached_property
    def referenced_outputs(self) -> frozenset[tuple[str, str]]:
        """The (node id, output id) pairs that appear in references and templates."""
        return frozenset(
            _REFERENCE_PATTERN.findall(self.authored_text) + _PLACEHOLDER_PATTERN.findall(self.authored_text)
        )

    @cached_property
    def reads_history(self) -> bool:
        return (VARIABLE_NODE_ID, "histories") in self.referenced_outputs or "{{histories}}" in self.authored_text

    @cached_property
    def passwords(self) -> list[str]:
        return [key for key, variable in self.variables.items() if variable.type == "password"]

    def build_variables(self, run: Run, *layers: Mapping[str, Any], history: Sequence[Message]) -> dict[str, Any]:
        """Return the defaults overridden by each of `layers` in order. A layer may use a variable's label as key."""
        values = {
            key: variable.default_value
            for key, variable in self.variables.items()
            if variable.default_value is not None
        }
        for layer in filter(None, layers):
            values |= layer
            values |= {
                key: layer[variable.label]
                for key, variable in self.variables.items()
                if variable.label and variable.label in layer
            }
        missing = run.env.policy.list_stubbed(
            lambda: (variable for key, variable in self.variables.items() if variable.required and key not in values)
        )
        for index, variable in enumerate(missing):
            run.add_notice(f"Stand-in for the variable {variable.label or variable.key}")
            values[variable.key] = variable.generate_sample(index)
        values |= {
            key: variable.convert_value(values[key]) for key, variable in self.variables.items() if key in values
        }
        for key in self.passwords:
            run.passwords.register_password(values.get(key))
        return {
            "userId": "",
            **values,
            "appId": run.env.flow_id,
            "chatId": run.request.chat_id or run.result.session,
            "responseChatItemId": run.result.id,
            "histories": to_chat_items(history) if self.reads_history else [],
            "cTime": format_current_time(),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class FastGPTNodeSpec(NodeSpec):
    definition: FastGPTDefinition = field(repr=False, compare=False)
    ports: Mapping[str, InputPort]
    outputs: Mapping[str, OutputPort]
    """The output ports by id. Output values are stored by port key instead."""
    catches_errors: bool | None
    """Whether the catch handle is enabled, or None in an export that predates it."""
    target: str
    """The id of the plugin, app or tool that the node calls."""
    tool_config: Mapping[str, Any]
    """The export's `toolConfig`, which describes an MCP server's tools."""
    intro: str
    version: str
    tools: tuple[str, ...]
    """The ids of the nodes that are attached as tools."""
    children: tuple[str, ...]
    """The ids of the nodes whose parent is this loop node."""


def format_current_time() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %A")
