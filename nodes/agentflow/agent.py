"""The Agent node: an LLM node with tools and knowledge sources."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from orchestrator.core.llm.approval import ApprovalGate, CallsRejectedError
from orchestrator.core.llm.provider_tools import ProviderTool
from orchestrator.core.llm.structured_output import request_structured_output
from orchestrator.core.llm.tool_loop import ToolRound
from orchestrator.core.llm.toolset import Toolset
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.fields import InputModel, Json, Model, flatten_list
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.messages import Message, ToolCall
from orchestrator.core.types.pause import Pending
from orchestrator.core.types.result import collect_tools_and_sources
from orchestrator.nodes.agentflow.base import AgentflowOutput, ComponentConfig, build_prefixed_config
from orchestrator.nodes.agentflow.conditions import APPROVAL_OPTIONS
from orchestrator.nodes.agentflow.execution_history import UpstreamState
from orchestrator.nodes.agentflow.llm import AgentflowLLM
from orchestrator.nodes.agentflow.output_schema import build_output_schema
from orchestrator.nodes.agentflow.provider_tools import ProviderToolLoop, select_provider_tools
from orchestrator.nodes.agentflow.retrieval import DocumentStoreRow, VectorStoreRow
from orchestrator.nodes.agentflow.variables import VariableResolver
from orchestrator.nodes.models.base import ChatModel


class _ToolRow(InputModel):
    model_config = build_prefixed_config("agentSelected")

    tool: str = ""
    """The node type of the tool."""
    tool_config: Json[dict[str, Any]] = {}
    """The inputs of the tool's node type."""
    tool_requires_human_input: bool = False
    """Whether each call of the tool pauses the run for approval."""


@dataclass(frozen=True)
class _AgentTools:
    toolset: Toolset
    guarded: Mapping[str, ComponentConfig]
    """The config of each tool that requires approval, by tool name."""


class AgentflowAgent(AgentflowLLM, export="agentAgentflow"):
    """A model that calls tools and searches knowledge until it can answer."""

    model_config = build_prefixed_config("agent")

    tools: Json[list[_ToolRow]] = []
    """The tools that the model may call."""
    knowledge_document_stores: Json[list[DocumentStoreRow]] = []
    """The document stores that the model may search, each as a tool."""
    knowledge_vs_embeddings: Json[list[VectorStoreRow]] = []
    """The vector stores that the model may search, each as a tool."""

    @cached_property
    def _approval_by_tool(self) -> dict[ComponentConfig, bool]:
        """Whether each tool requires approval. Users replace a tool by role: `calculator`, `calculator_2`, etc."""
        counts = Counter[str]()

        def allocate_role(name: str) -> str:
            counts[name] += 1
            return name if counts[name] == 1 else f"{name}_{counts[name]}"

        selected = {
            ComponentConfig(row.tool, row.tool_config, allocate_role(row.tool)): row.tool_requires_human_input
            for row in self.tools
            if row.tool
        }
        documents = [
            row.to_tool_config(allocate_role("knowledge"))
            for row in self.knowledge_document_stores
            if row.document_store
        ]
        vectors = [
            row.to_tool_config(allocate_role(row.vector_store))
            for row in self.knowledge_vs_embeddings
            if row.vector_store
        ]
        return selected | dict.fromkeys(documents + vectors, False)

    def get_component_configs(self) -> Iterable[ComponentConfig]:
        return [self.model_component, *self._approval_by_tool]

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if names := self._select_provider_tools()[1]:
            cause = f"The agent's model does not have these built-in tools: {', '.join(names)}."
            yield Problem("unhonoured", cause, "Add a tool that does the same under Tools.", fatal=False)

    def _select_provider_tools(self) -> tuple[list[ProviderTool], list[str]]:
        node, effective_type = self._components[self.model_component], self.model
        if isinstance(node, ChatModel) and not node.is_replaced:
            with suppress(FlowError):  # The model's requirements report an invalid replacement.
                effective_type = node.effective_node.spec.type
        return select_provider_tools(self.spec.inputs, self.model, effective_type)

    async def _build_tools(self, ctx: Context, upstream: UpstreamState) -> _AgentTools:
        cached: _AgentTools | None = self.instance_cache.get(_AgentTools)
        if cached:
            return cached
        tools = [
            (config, tool)
            for config in self._approval_by_tool
            for tool in flatten_list(await self.build_component(ctx, upstream, config))
        ]
        toolset = Toolset(tool for _, tool in tools)
        guarded = {
            name: config
            for name, (config, _) in zip(toolset.tools, tools, strict=True)
            if self._approval_by_tool[config]
        }
        agent_tools = _AgentTools(toolset, guarded)
        if all(config in self.instance_cache for config in self._approval_by_tool):
            self.instance_cache[_AgentTools] = agent_tools
        return agent_tools

    async def generate_response(
        self, ctx: Context, upstream: UpstreamState, model: Model, prompt: list[Message]
    ) -> tuple[AgentflowOutput, str]:
        agent_tools, schema = (
            await self._build_tools(ctx, upstream),
            build_output_schema(self.structured_output, VariableResolver(upstream)),
        )
        agent = _ApprovalToolLoop(
            ctx.create_child() if schema else ctx,
            model,
            agent_tools.toolset,
            guarded=agent_tools.guarded,
            provider_tools=self._select_provider_tools()[0],
        )
        content = result = await agent.run_until_answer(prompt)
        output = {"content": content}
        if schema:
            request = Message("user", f"Put this reply into the fields, and add nothing to it:\n\n{content}")
            result = to_json_text(data := await request_structured_output(ctx, model, [request], schema), 2)
            output = self.build_structured_output(ctx, data, f"```json\n{result}\n```").output
        details = {key: items for key, items in collect_tools_and_sources(ctx.step).items() if items}
        return AgentflowOutput(output | details, messages=agent.remarks), result


@dataclass(kw_only=True)
class _ApprovalToolLoop(ProviderToolLoop):
    """A tool loop that omits a rejected call from the conversation, removes its tool and calls the model again."""

    guarded: Mapping[str, ComponentConfig]
    remarks: list[Message] = field(default_factory=list)
    """The feedback messages that the user sent with approvals and rejections."""
    _reply_text: str = ""

    def __post_init__(self) -> None:
        self.gate = ApprovalGate(self.ctx, self.toolset, self._is_guarded, self._create_pending)

    def _is_guarded(self, call: ToolCall) -> bool:
        return call["name"] in self.guarded and not self.toolset.validate_call(call)

    async def _create_pending(self, calls: list[ToolCall]) -> Pending:
        calls_json = to_json_text([{"name": call["name"], "args": call["args"]} for call in calls], 2)
        prompt = f"{self._reply_text}\n\nAbout to use:\n```json\n{calls_json}\n```".strip()
        self.ctx.step.output = {"content": prompt, "isWaitingForHumanInput": True}
        return Pending("approval", prompt, APPROVAL_OPTIONS, tool_calls=calls)

    async def execute_tool_calls(self, reply: Message) -> ToolRound:
        self._reply_text = reply.content
        tool_round = await super().execute_tool_calls(reply)
        self.remarks += tool_round.remarks
        return tool_round

    async def run_round(self, reply: Message) -> tuple[list[Message], str | None]:
        try:
            return await super().run_round(reply)
        except CallsRejectedError as error:
            self._remove_tools({call["name"] for call in error.calls})
            remarks = [Message("user", error.feedback)] if error.feedback else []
            self.remarks += remarks
            return remarks, None

    def _remove_tools(self, names: set[str]) -> None:
        """Remove the tools in `names`, and all other tools that the same rows of the node's Tools provide."""
        configs = {self.guarded[name] for name in names if name in self.guarded}
        names |= {name for name, config in self.guarded.items() if config in configs}
        self.toolset = Toolset(tool for name, tool in self.toolset.tools.items() if name not in names)
