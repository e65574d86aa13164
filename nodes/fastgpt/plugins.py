"""A plugin's input and output nodes, and the nodes that call a plugin, a tool or another app."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Step
from orchestrator.nodes.base.workflow_node import Subgraph, WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Scope, Values, WorkflowResult
from orchestrator.nodes.fastgpt.base import ALL_OUTPUTS, FastGPTNode, collect_child_answer
from orchestrator.nodes.fastgpt.builtin_tools import (
    build_stub_outputs,
    call_system_tool,
    get_tool_requirements,
    strip_tool_prefix,
)
from orchestrator.nodes.fastgpt.conversion import UNDEFINED, coerce_value, filter_items_by_type, to_chat_items
from orchestrator.nodes.fastgpt.data_nodes import InlineNode
from orchestrator.nodes.fastgpt.definition import InputPort
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs
from orchestrator.nodes.fastgpt.llm_base import select_history
from orchestrator.nodes.fastgpt.mcp_tools import RAW_RESPONSE_KEY, McpServer
from orchestrator.nodes.tools.mcp import format_tool_result

_TOOL_RESPONSE_KEY = "system_toolResponse"
_RAW_RESPONSE_KEY = "system_rawResponse"
"""The output of an MCP or HTTP tool that holds its whole result."""


class PluginInput(InlineNode, export="pluginInput"):
    """Outputs the arguments of a plugin."""

    async def run(self, visit: WorkflowContext) -> NodeResult:
        parameters = {key: self._resolve_parameter(visit, port) for key, port in self.spec.ports.items()}
        values = {key: value for key, value in parameters.items() if value is not UNDEFINED}
        for key in (key for key in values if self.spec.ports[key].mode == "password"):
            visit.run.passwords.register_password(values[key])
        visit.step.output = {key: value for key, value in values.items() if self.spec.ports[key].mode != "password"}
        return NodeResult({"userFiles": visit.get_inputs(FlowInputs).files, **values})

    def _resolve_parameter(self, visit: WorkflowContext, port: InputPort) -> Any:
        for value in (visit.get_inputs(FlowInputs).parameters.get(port.key), port.value, port.default):
            if value is not None and value is not UNDEFINED:
                return coerce_value(value, port.value_type)
        if not port.required:
            return UNDEFINED
        sample = 1 if port.value_type == "number" else coerce_value("dry run", port.value_type)
        value, notice = self.env.policy.substitute_value(
            (UNDEFINED, f"The plugin's required parameter {port.key} was not given"),
            (sample, f"Stand-in for the parameter {port.key}"),
        )
        visit.run.add_notice(notice)
        return value


class PluginOutput(InlineNode, export="pluginOutput"):
    """Returns the results of a plugin."""

    response_fields = {"pluginOutput": ALL_OUTPUTS}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        return NodeResult(self.resolve_inputs(visit))


class ChildFlowCaller(FastGPTNode):
    """The base class of nodes that call a target that the export references by id but does not contain."""

    @property
    def calls_flow(self) -> bool:
        return self.spec.target in self.env.settings.subflows

    def get_flow_requirements(self) -> Iterable[Need]:
        yield self.get_setting_requirement("subflows", self.spec.target, "other-flow.json", met=self.calls_flow)

    async def call_flow(
        self, visit: WorkflowContext, inputs: Values, child_inputs: FlowInputs, variables: Values
    ) -> tuple[WorkflowResult, str]:
        """Run the child flow in a separate variable scope, and return its result and answer text."""
        definition = self.spec.definition.children[self.spec.target]
        parent = visit.get_inputs(FlowInputs)
        silenced_by = visit.key if inputs.get("system_forbid_stream") else parent.silenced_by or ""
        scope = Scope(variables=definition.build_variables(visit.run, variables, history=child_inputs.history))
        child_inputs = replace(child_inputs, silenced_by=silenced_by, loop_values=parent.loop_values)
        subgraph_result = await visit.run_subgraph(
            Subgraph(flow_id=self.spec.target), "", scope=scope, inputs=child_inputs
        )
        subgraph_result.raise_for_problems()
        return subgraph_result, collect_child_answer(visit, silenced_by)


class Plugin(ChildFlowCaller, export=("pluginModule", "tool")):
    """Calls a plugin or a tool that is named by id."""

    @cached_property
    def _is_tool(self) -> bool:
        """Whether the target is a tool that FastGPT provides or proxies, rather than a flow."""
        target = self.spec.target
        return self.spec.type == "tool" or strip_tool_prefix(target) != target or target in self.env.settings.tools

    @cached_property
    def _mcp_server(self) -> McpServer | None:
        return None if self.calls_flow else McpServer.from_tool_node(self)

    def needs(self) -> Iterable[Need]:
        if self._mcp_server:
            return self._mcp_server.iter_requirements()
        return (
            get_tool_requirements(self, self.spec.target)
            if self._is_tool and not self.calls_flow
            else self.get_flow_requirements()
        )

    def get_tool_output(self, outputs: Values) -> Any:
        return outputs.get(_TOOL_RESPONSE_KEY, outputs.get("error", UNDEFINED))

    @classmethod
    def build_response_fields(cls, step: Step) -> Values:
        outputs = step.output or {}
        return {"toolRes": outputs.get(RAW_RESPONSE_KEY, outputs)} if step.type == "tool" else {"pluginOutput": outputs}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        resolver = self.create_resolver(visit)
        inputs = self.resolve_inputs(visit, resolver)
        if "system_addInputParam" in self.spec.ports:  # String inputs may reference the custom inputs.
            custom_inputs = dict.fromkeys(self.custom_input_keys, UNDEFINED) | self.select_custom_inputs(inputs)
            texts = {key: text for key, text in self.spec.inputs.items() if isinstance(text, str) and "{{" in text}
            inputs |= {key: resolver.expand_template(text, custom_inputs) for key, text in texts.items()}
        tool_output: Any
        if self.calls_flow:
            outputs, tool_output = await self._call_plugin(visit, inputs)
        elif self._mcp_server:
            result = await self._mcp_server.call_configured_tool(visit, inputs)
            outputs, tool_output = {RAW_RESPONSE_KEY: result}, format_tool_result(result)
        elif self._is_tool:
            tool_output = await call_system_tool(visit, self, self.spec.target, inputs)
            outputs = tool_output if isinstance(tool_output, dict) else {self._first_output_key: tool_output}
        else:
            tool_output = outputs = build_stub_outputs(visit, self, f"the plugin {self.spec.target}")
        visit.step.output = outputs
        raw_output = {_RAW_RESPONSE_KEY: tool_output} if _RAW_RESPONSE_KEY in self._output_keys else {}
        return NodeResult({**raw_output, **outputs, _TOOL_RESPONSE_KEY: tool_output})

    @cached_property
    def _output_keys(self) -> list[str]:
        return [output.key for output in self.spec.outputs.values() if not output.key.startswith("system_error")]

    @property
    def _first_output_key(self) -> str:
        return next(iter(self._output_keys), "result")

    async def _call_plugin(self, visit: WorkflowContext, inputs: Values) -> tuple[Values, Values]:
        """Run the plugin, and return all its outputs and the subset that a calling model receives."""
        parent, specs = visit.get_inputs(FlowInputs), self.spec.definition.children[self.spec.target].specs
        subgraph_result, _ = await self.call_flow(
            visit, inputs, FlowInputs(parent.question, parent.files, parent.history, inputs), {}
        )
        for node_id, outputs in reversed(subgraph_result.outputs.items()):
            if specs[node_id].type == "pluginOutput":
                return outputs, {
                    key: value for key, value in outputs.items() if specs[node_id].ports[key].is_tool_output
                }
        return {}, {}


class App(ChildFlowCaller, export=("appModule", "app")):
    """Calls another app."""

    tool_output_key = "answerText"
    response_fields = {"textOutput": "answerText"}

    def needs(self) -> Iterable[Need]:
        return self.get_flow_requirements()

    @classmethod
    def build_response_fields(cls, step: Step) -> Values:
        return super().build_response_fields(step) if step.type == "appModule" else {}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs = self.resolve_inputs(visit)
        question, history = to_text(inputs.get("userChatInput")), select_history(visit, inputs)
        if self.calls_flow:
            files = filter_items_by_type(inputs.get("fileUrlList", visit.get_inputs(FlowInputs).files), str)
            declared = self.spec.definition.children[self.spec.target].variables
            # The legacy node has no inputs for the child's variables, and passes those of its own flow.
            values = visit.scope.variables if self.spec.type == "app" else inputs
            variables = {key: value for key, value in values.items() if key in declared and value is not None}
            _, text = await self.call_flow(visit, inputs, FlowInputs(question, files, history, {}), variables)
        else:
            text = next(iter(build_stub_outputs(visit, self, f"the app {self.spec.target}").values()))
            with self.open_answer_segment(visit) as segment:
                segment.append_text("" if inputs.get("system_forbid_stream") else text)
        visit.step.output = {"answerText": text}
        conversation = [*history, Message("user", question), Message("assistant", text)]
        return NodeResult({"answerText": text, "history": to_chat_items(conversation)})


class UnsupportedNode(FastGPTNode, export=("agent", "lafModule")):
    """Not supported: `check` says why, and what to use instead."""

    def problems(self) -> Iterable[Problem]:
        cause, fix = {
            "agent": ("The agent node, with its skills and sandbox, is not supported.", "Use a tool-calling node."),
            "lafModule": ("FastGPT itself no longer runs Laf functions.", "Call the function with an HTTP node."),
        }[self.spec.type]
        return [Problem("unknown-node", cause, fix)]

    async def run(self, visit: WorkflowContext) -> NodeResult:
        raise FlowError.from_problems(self.problems())
