"""Custom JavaScript tools. An export contains only a tool's ID, so the settings bind that ID to a definition."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, ValidationError

from orchestrator.core.config.settings import import_binding
from orchestrator.core.llm.json_schema import SchemaProperty, build_table_schema
from orchestrator.core.llm.toolset import StateUpdate, to_langchain_tool
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.zod import parse_zod_schema, validate_zod_schema
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.fields import InputModel, Json
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.scripts import get_code_requirements, run_code_with_state_updates
from orchestrator.nodes.tools.base import ToolNode

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool


class ExportedTool(InputModel):
    """A tool as Flowise exports it, alone or in a workspace."""

    name: str
    description: str = ""
    parameters: Json[list[SchemaProperty]] = Field(default=[], alias="schema")
    func: str = ""

    @classmethod
    def from_file(cls, path: Path) -> ExportedTool:
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig"))
        except (OSError, UnicodeError, ValidationError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a tool exported from Flowise"
            raise FlowError(f"{path} cannot be used: {cause}.", "Correct it under [tools] in the settings.") from None


class CustomTool(ToolNode, export="customTool"):
    """A tool written in JavaScript, or the Python function that the settings bind instead."""

    selected_tool: str = ""
    """The tool's key under `tools` in the flow, or under `[tools]` in the settings."""
    custom_tool_schema: str = ""
    """A parameter schema as Zod source code, which replaces that of the selected tool."""
    custom_tool_name: str = ""
    """A name that replaces that of the selected tool."""
    custom_tool_desc: str = ""
    """A description that replaces that of the selected tool."""
    custom_tool_func: str = ""
    """JavaScript that replaces the code of the selected tool."""

    @property
    def _binding_key(self) -> str:
        return self.selected_tool or self.spec.id

    @property
    def _binding(self) -> Any:
        tools = self.env.settings.tools
        return next((tools[name] for name in (self.selected_tool, *self.spec.names) if name in tools), None)

    @cached_property
    def exported(self) -> ExportedTool | None:
        """The exported definition, or None if the tool is unbound or bound to a Python object."""
        binding = self._binding
        if isinstance(binding, dict):
            return ExportedTool.model_validate(binding)
        if isinstance(binding, str | Path) and str(binding).endswith(".json"):
            return ExportedTool.from_file(self.env.settings.resolve_path(binding))
        return None

    @property
    def _code(self) -> str:
        return self.custom_tool_func or (
            self.env.credentials.restore_secrets(self.exported.func) if self.exported else ""
        )

    def get_authored_inputs(self) -> Any:
        return [self.spec.inputs, self._code]

    def problems(self) -> Iterable[Problem]:
        return validate_zod_schema("customToolSchema", self.custom_tool_schema)

    def needs(self) -> Iterable[Need]:
        yield self.get_setting_requirement(
            "tools", self._binding_key, "exported-tool.json", met=self._binding is not None
        )
        yield from get_code_requirements(self, self._code)

    @property
    def stand_in(self) -> str | None:
        names = self.spec.names
        runs_python = any(key in names or key.rpartition("/")[0] in names for key in self.env.settings.code)
        return None if self.exported and not runs_python else f"the tool {self._binding_key}"

    @property
    def runs_in_replay(self) -> bool:
        return self.exported is not None

    def offer(self) -> Offer:
        tool = self.exported or ExportedTool(name=self.spec.id)
        zod = self.custom_tool_schema
        schema = parse_zod_schema(zod) if zod else build_table_schema(tool.parameters, all_required=False)
        return Offer(self.custom_tool_name or tool.name, self.custom_tool_desc or tool.description, schema)

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        from orchestrator.core.llm.function_tool import ToolOutput

        properties = self.offer().parameters.get("properties", {})
        variables = {name: arguments.get(name, field.get("default")) for name, field in properties.items()}
        value, state_changes = await run_code_with_state_updates(ctx, self, self._code, variables, state=ctx.state)
        return ToolOutput(to_text(value), [StateUpdate(state_changes)] if state_changes else ())

    async def build(self, ctx: Context) -> BaseTool:
        if self.exported:
            return await super().build(ctx)
        return self.adapt_tool(load_python_tool(self._binding))


def load_python_tool(binding: Any) -> BaseTool:
    """Return the tool for `binding`, which is a function, a LangChain tool or a `module:name` reference to one."""
    return to_langchain_tool(import_binding(binding, "tools"))
