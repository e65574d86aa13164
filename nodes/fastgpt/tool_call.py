"""The tool-calling node. Each of its tools is a chain of other nodes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from orchestrator.core.llm.json_schema import Schema, object_of
from orchestrator.core.llm.tool_loop import ToolLoop, ToolRound, call_tools
from orchestrator.core.llm.toolset import Toolset, create_tool, is_reportable
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.schema_dialects import normalize_schema
from orchestrator.core.types.errors import OrchestratorError
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message
from orchestrator.nodes.base.workflow_node import Subgraph, WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Values, WorkflowResult
from orchestrator.nodes.fastgpt.base import ALL_OUTPUTS, FastGPTNode, to_indented_text
from orchestrator.nodes.fastgpt.conversion import UNDEFINED
from orchestrator.nodes.fastgpt.data_nodes import InlineNode
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs
from orchestrator.nodes.fastgpt.llm_base import ChatModelNode
from orchestrator.nodes.fastgpt.mcp_tools import ToolSet
from orchestrator.nodes.tools.base import refusal

_STOP_KEY_PREFIX = "stop:"


def build_value_schema(value_type: str, description: str, choices: Iterable[str] = ()) -> Schema:
    item_type = value_type.removeprefix("array").lower()
    item_schema: Schema = {"type": item_type if item_type in ("number", "boolean", "object") else "string"}
    if item_schema["type"] == "string" and (allowed := [choice.strip() for choice in choices if choice.strip()]):
        item_schema["enum"] = allowed
    schema = (
        {"type": "array", "items": {} if item_type == "any" else item_schema}
        if value_type.startswith("array")
        else item_schema
    )
    return schema | {"description": description}


class ToolParameters(InlineNode, export="toolParams"):
    """Declares the arguments of a tool that is implemented as a branch."""

    response_fields = {"toolParamsResult": ALL_OUTPUTS}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        return NodeResult(self.resolve_inputs(visit))


class StopTool(InlineNode, export="stopTool"):
    """Ends the tool calls of the node that called this branch."""

    async def run(self, visit: WorkflowContext) -> NodeResult:
        if caller := visit.get_inputs(FlowInputs).tool_round_key:
            visit.run.journal.set_entry(_STOP_KEY_PREFIX + caller, True)
        return NodeResult()


class ToolCaller(ChatModelNode, export="tools"):
    """Runs a model that calls the attached nodes as tools."""

    response_fields = {"textOutput": "answerText"}

    def get_subgraphs(self) -> Sequence[Subgraph]:
        return [Subgraph((tool,)) for tool in self.spec.tools]

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs = self.resolve_inputs(visit)
        system, question = to_text(inputs.get("systemPrompt")), to_text(inputs.get("userChatInput"))
        tool_loop = _ToolChainLoop(visit, await self.get_model(visit, inputs), node=self, visit=visit, inputs=inputs)
        tools = []
        for node_id in self.spec.tools:
            if isinstance(node := visit.runtime.nodes[node_id], ToolSet):
                tools += await tool_loop.create_set_tools(node)
            else:
                tools.append(self._create_chain_tool(tool_loop, node_id))
        tool_loop.toolset = Toolset(tools)
        await tool_loop.run_until_answer(await self.build_prompt(visit, inputs, system, question))
        return NodeResult({"answerText": "".join(visit.step.messages), "reasoningText": "".join(tool_loop.thoughts)})

    def _create_chain_tool(self, tool_loop: _ToolChainLoop, node_id: str) -> Any:
        spec = self.spec.definition.specs[node_id]
        parameters = [port for port in spec.ports.values() if port.tool_description is not None]
        schema = object_of(
            {
                port.key: build_value_schema(port.value_type, port.tool_description or port.key, port.choices)
                for port in parameters
            },
            (port.key for port in parameters if port.required),
        )
        # Each node in the chain journals its side effects, so the tool call itself needs no durable write.
        return create_tool(
            node_id,
            f"{spec.label}: {spec.intro}".removesuffix(": "),
            schema,
            partial(tool_loop.run_chain, node_id),
            repeatable=True,
        )


@dataclass(kw_only=True)
class _ToolChainLoop(ToolLoop):
    node: ToolCaller
    visit: WorkflowContext
    inputs: Values
    thoughts: list[str] = field(default_factory=list)
    round_key: str = ""

    async def call_model(self, messages: Sequence[Message]) -> Message:
        self.round_key = f"{self.visit.key}/{len(messages)}"
        reply = await self.node.call_model(
            self.visit, self.inputs, messages, self.thoughts, tools=self.toolset.definitions
        )
        self.visit.step.messages += filter(None, [reply.content])
        return reply

    async def execute_tool_calls(self, reply: Message) -> ToolRound:
        """Execute the tool calls sequentially, because the chains share node outputs and variables."""
        rounds = [await call_tools(self.ctx, self.toolset, [call]) for call in reply.tool_calls]
        return ToolRound(reply.tool_calls, [use for tool_round in rounds for use in tool_round.uses])

    def get_direct_answer(self, tool_round: ToolRound) -> str | None:
        return "" if _STOP_KEY_PREFIX + self.round_key in self.visit.run.journal.entries else None

    async def create_set_tools(self, tool_set: ToolSet) -> list[Any]:
        """Return a tool for each member of `tool_set`. Each call executes that node."""

        async def run_member(name: str, ctx: Context, arguments: Values) -> str:
            return await self.run_chain(tool_set.spec.id, ctx, {"name": name, "arguments": arguments})

        try:
            offers = await tool_set.server.list_tools(self.visit)
        except OrchestratorError as error:
            raise error.attach_node(*tool_set.spec.names) from error.__cause__
        return [
            create_tool(
                offer.name,
                offer.description,
                normalize_schema(offer.parameters),
                partial(run_member, offer.name),
                repeatable=True,
            )
            for offer in offers
        ]

    async def run_chain(self, node_id: str, ctx: Context, arguments: Values) -> str:
        visit = self.visit
        parent = visit.get_inputs(FlowInputs)
        inputs = replace(
            parent, tool_arguments={**parent.tool_arguments, node_id: arguments}, tool_round_key=self.round_key
        )
        subgraph_result = await visit.run_subgraph(Subgraph((node_id,)), ctx.key.removeprefix(visit.key), inputs=inputs)
        if problems := subgraph_result.problems:
            if not is_reportable(ctx, problems):
                subgraph_result.raise_for_problems()
            visit.run.add_notice(f"A tool failed, and the error was sent to the model: {problems[0]}")
            raise refusal(f"The tool failed: {problems[0].cause}")
        return to_indented_text(self._get_last_tool_output(subgraph_result)) or "none"

    def _get_last_tool_output(self, subgraph_result: WorkflowResult) -> Any:
        for execution in reversed(subgraph_result.executions):
            node = self.visit.runtime.nodes[execution.node]
            result = node.get_tool_output(execution.outputs) if isinstance(node, FastGPTNode) else None
            if result is not None and result is not UNDEFINED:
                return result
        return UNDEFINED
