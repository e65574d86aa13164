"""Nodes that call no model: direct replies, JavaScript functions, tool calls and subflows."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar

from pydantic import AliasChoices, Field

from orchestrator.core.llm.json_schema import Schema
from orchestrator.core.llm.tool_loop import call_tools
from orchestrator.core.llm.toolset import Toolset
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import InputModel, Json, flatten_list
from orchestrator.core.types.javascript_values import to_json_text, to_text, try_parse_json
from orchestrator.core.types.messages import Message, ToolCall
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.agentflow.base import AgentflowNode, AgentflowOutput, ComponentConfig, build_prefixed_config
from orchestrator.nodes.agentflow.execution_history import UpstreamState
from orchestrator.nodes.agentflow.llm import MessageOutputMixin
from orchestrator.nodes.agentflow.variables import VariableResolver
from orchestrator.nodes.base.scripts import get_code_requirements, run_code_with_state_updates
from orchestrator.nodes.base.subflow import call_subflow, get_subflow_requirements
from orchestrator.nodes.base.workflow_node import WorkflowContext


class DirectReply(AgentflowNode, export="directReplyAgentflow"):
    """Replies with its own text."""

    runs_inline: ClassVar = True

    direct_reply_message: str = ""
    """The text of the reply, which may contain placeholders."""

    async def run_step(self, ctx: WorkflowContext, upstream: UpstreamState) -> AgentflowOutput:
        return self.build_reply(ctx, upstream, VariableResolver(upstream).resolve_text(self.direct_reply_message))


class _VariableRow(InputModel):
    variable_name: str = ""
    """The name that the code reads as `$name`."""
    variable_value: Any = ""
    """The value, which may contain placeholders."""


class AgentflowFunction(AgentflowNode, export="customFunctionAgentflow"):
    """Runs JavaScript."""

    model_config = build_prefixed_config("customFunction")

    input_variables: Json[list[_VariableRow]] = []
    """The variables that the code receives."""
    javascript_function: str
    """The body of a JavaScript function, whose return value is the node's output."""

    def needs(self) -> Iterable[Need]:
        return get_code_requirements(self, self.javascript_function)

    async def run_step(self, ctx: WorkflowContext, upstream: UpstreamState) -> AgentflowOutput:
        variables, question = (
            VariableResolver(upstream),
            "".join(message.content for message in upstream.question_messages),
        )
        inputs = {
            row.variable_name: variables.resolve_value(row.variable_value)
            for row in self.input_variables
            if row.variable_name
        }
        ctx.step.input = {"inputVariables": self.redact_value(inputs)}
        code, arguments = self.javascript_function, {"input": question, **inputs}
        value, state_updates = await run_code_with_state_updates(
            ctx, self, code, arguments, input=question, state=upstream.state
        )
        content = to_json_text(value, 2) if isinstance(value, dict | list) else "" if value is None else value
        self.emit_answer_text(ctx, to_text(content))
        return AgentflowOutput({"content": content}, state_updates | self.resolve_state_updates(upstream, content))


class _ArgumentRow(InputModel):
    input_arg_name: str = ""
    """The name of the tool's parameter."""
    input_arg_value: Any = ""
    """The argument, which may contain placeholders and is converted to the parameter's type."""


class AgentflowTool(AgentflowNode, export="toolAgentflow"):
    """Calls one tool with the given arguments."""

    model_config = build_prefixed_config("tool")

    tool: str = Field(validation_alias=AliasChoices("toolAgentflowSelectedTool", "selectedTool"))
    """The node type of the tool."""
    config: Json[dict[str, Any]] = Field(
        {}, validation_alias=AliasChoices("toolAgentflowSelectedToolConfig", "selectedToolConfig")
    )
    """The inputs of the tool's node type."""
    input_args: Json[list[_ArgumentRow]] = []
    """The arguments of the call."""

    @cached_property
    def _tool_config(self) -> ComponentConfig:
        return ComponentConfig(self.tool, self.config, self.tool)

    def get_component_configs(self) -> Iterable[ComponentConfig]:
        return [self._tool_config]

    async def run_step(self, ctx: WorkflowContext, upstream: UpstreamState) -> AgentflowOutput:
        toolset = Toolset(flatten_list(await self.build_component(ctx, upstream, self._tool_config)), strict=True)
        calls = [
            ToolCall(
                id=f"{ctx.key}/{index}",
                name=tool["name"],
                args=self._resolve_arguments(upstream, tool.get("parameters", {})),
            )
            for index, tool in enumerate(definition["function"] for definition in toolset.definitions)
        ]
        ctx.step.input = {
            "selectedTool": self.tool,
            "toolInputArgs": self.redact_value(calls[0]["args"] if calls else {}),
        }
        # In a dry run, stub text may not match the tool's schema, and a stub tool lacks the real parameters.
        if validation_error := next(filter(None, map(toolset.validate_call, calls)), None):
            self.env.policy.tolerate_error(RunError(validation_error, "Correct Tool Input Arguments.", code="tool"))
        uses = (await call_tools(ctx, toolset, calls)).uses
        artifacts = [artifact for use in uses for artifact in use.artifacts]
        return self.build_reply(ctx, upstream, "\n".join(use.output for use in uses), artifacts=artifacts)

    def _resolve_arguments(self, upstream: UpstreamState, schema: Schema) -> dict[str, Any]:
        """Return the tool's arguments, converted to the types that `schema` declares."""
        variables, arguments, properties = VariableResolver(upstream), {}, schema.get("properties", {})
        for row in (row for row in self.input_args if row.input_arg_name):
            expected_type, value = properties.get(row.input_arg_name, {}).get("type"), row.input_arg_value
            if isinstance(value, str):
                value = (
                    variables.resolve_text(value)
                    if expected_type == "string"
                    else variables.resolve_json_or_text(value)
                )
                value = value if expected_type in ("string", None) else try_parse_json(value)
            arguments[row.input_arg_name] = value
        # Services with a single query parameter name it differently, so any name maps to `input`.
        if len(arguments) == 1 and list(properties) == ["input"]:
            return {"input": to_text(*arguments.values())}
        return arguments


class AgentflowExecuteFlow(MessageOutputMixin, export="executeFlowAgentflow"):
    """Asks another flow."""

    model_config = build_prefixed_config("executeFlow")
    unhonoured: ClassVar = {"executeFlowBaseURL": "The flow that is bound under [subflows] runs in this process."}

    selected_flow: str
    """The id of the flow to call, which `[subflows]` in the settings binds to a file."""
    input: str = ""
    """The question for the called flow, which may contain placeholders."""
    override_config: Any = {}
    """The overrides for the called flow: input values by name, `sessionId` and `vars`."""

    def needs(self) -> Iterable[Need]:
        return get_subflow_requirements(self, self.selected_flow)

    async def run_step(self, ctx: WorkflowContext, upstream: UpstreamState) -> AgentflowOutput:
        variables = VariableResolver(upstream)
        question, overrides = (
            variables.resolve_text(self.input),
            variables.resolve_json_or_text(self.override_config) or {},
        )
        if not isinstance(overrides, dict):
            cause = f"Override Config is not a JSON object: its type is {type(overrides).__name__}."
            raise RunError(cause, "Correct Override Config on the canvas.", code="bad-input")
        ctx.step.input = {"messages": [{"role": "user", "content": self.redact_value(question)}]}
        answer = await call_subflow(ctx, self.selected_flow, question, overrides=overrides)
        return self.build_reply(ctx, upstream, answer)._replace(
            messages=self.create_output_messages(answer), initial_messages=[Message("user", question)]
        )
