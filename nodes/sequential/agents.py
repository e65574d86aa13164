"""The steps of a sequential flow that call models and tools, with optional approval of tool calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.core.llm.approval import ApprovalGate, CallsRejectedError
from orchestrator.core.llm.json_schema import SchemaProperty, build_table_schema, select_schema_fields
from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.structured_output import request_structured_output
from orchestrator.core.llm.tool_loop import ToolLoop, ToolRound, build_tool_message, call_tools
from orchestrator.core.llm.toolset import EMPTY_TOOLSET, Tools, Toolset
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating import prompt_template
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.fields import Json
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.messages import Message, ToolCall
from orchestrator.core.types.pause import Pending
from orchestrator.core.types.result import ToolUse, collect_tools_and_sources
from orchestrator.nodes.base.agent_node import AgentNode
from orchestrator.nodes.base.graph_node import StepOutput
from orchestrator.nodes.sequential.base import ModelMixin, SequentialInput, StateUpdateMixin, ToolOwner


class SequentialLLM(ModelMixin, StateUpdateMixin, export="seqLLMNode"):
    """A step that calls a model once, for text, data or tool calls."""

    llm_node_name: str
    """The name of the step, which `loopToName` refers to."""
    llm_structured_output: Json[list[SchemaProperty]] = []
    """The fields of a structured reply. Without any, the reply is text or tool calls."""

    @property
    def title(self) -> str:
        return self.llm_node_name

    async def run_step(self, ctx: Context, step_input: SequentialInput) -> StepOutput:
        model, prompt = self.get_model(step_input), await self.build_prompt(ctx, step_input)
        if (schema := build_table_schema(self.llm_structured_output))["properties"]:
            data = select_schema_fields(await request_structured_output(ctx, model, prompt, schema), schema)
            return await self.build_step_output(
                ctx, step_input, [self.create_message("assistant", to_json_text(data))], data
            )
        toolset = _merge_toolsets(step_input.tool_nodes)
        reply = await ask(ctx, model, prompt, tools=toolset.definitions)
        if reply.tool_calls:
            reply = replace(reply, tool_calls=[toolset.resolve_call(call) for call in reply.tool_calls])
        output = {"content": reply.content, "tool_calls": list(reply.tool_calls)}
        return await self.build_step_output(ctx, step_input, [self.with_author(reply)], output)


class _ApprovalMixin(StateUpdateMixin):
    tools: Tools = EMPTY_TOOLSET
    """The tools that the step may run."""
    interrupt: bool = False
    """Whether tool calls pause the run for approval."""
    approval_prompt: str = "These tool calls are about to be made: {tools}. Ask the user, briefly, whether to go ahead."
    """The prompt from which a model writes the approval request. `{tools}` is the pending calls."""
    approve_button_text: str = "Yes"
    """The label of the option that approves."""
    reject_button_text: str = "No"
    """The label of the option that rejects."""

    @property
    def may_pause(self) -> bool:
        return self.interrupt

    def create_gate(self, ctx: Context, step_input: SequentialInput, toolset: Toolset) -> ApprovalGate:
        """Return a gate that requires approval if `interrupt` is set. The Start node's model writes the prompt."""

        async def create_pending(calls: list[ToolCall]) -> Pending:
            calls_json = to_json_text(
                [{"tool": call["name"], "toolInput": call["args"], "toolOutput": ""} for call in calls]
            )
            request = Message("user", prompt_template.render_template(self.approval_prompt, {"tools": calls_json}))
            prompt = (await ask(ctx, step_input.start.model, [request], quiet=True)).content
            return Pending("approval", prompt, [self.approve_button_text, self.reject_button_text], tool_calls=calls)

        return ApprovalGate(ctx, toolset, lambda _: self.interrupt, create_pending)


def _format_rejection(calls: Sequence[ToolCall], feedback: str) -> list[Message]:
    text = f"The user refused this call. Acknowledge that, and do not try it again. {feedback}".strip()
    return [build_tool_message(call, text) for call in calls]


class SequentialAgent(ModelMixin, _ApprovalMixin, AgentNode, export="seqAgent"):
    """A step whose model calls tools, optionally after the user approves them."""

    agent_name: str
    """The name of the step, which `loopToName` refers to."""
    max_iterations: int | None = None
    """The maximum number of tool rounds. The default is the limit `tool_rounds`."""

    @property
    def title(self) -> str:
        return self.agent_name

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if self.has_custom_agent:
            yield from self.validate_custom_agent()
            if self.interrupt:
                cause = "It requires approval of tool calls, which cannot be enforced inside the agent in `replace`."
                yield Problem(
                    "bad-replacement", cause, "Replace its model or tools instead, or turn off Require Approval."
                )

    async def run_step(self, ctx: Context, step_input: SequentialInput) -> StepOutput:
        if self.has_custom_agent:
            prompt = [message for message in await self.build_prompt(ctx, step_input) if message.role != "system"]
            return await self._build_answer_output(ctx, step_input, await self.call_custom_agent(ctx, prompt))
        gate = self.create_gate(ctx, step_input, self.tools)
        agent = _SequentialToolLoop(ctx, self.get_model(step_input), self.tools, self.max_iterations, gate, node=self)
        try:
            text = await agent.run_until_answer(await self.build_prompt(ctx, step_input))
        except CallsRejectedError:
            ctx.step.listed = False
            return StepOutput(agent.reviewed_messages, restart=True)
        step_output = await self._build_answer_output(ctx, step_input, text)
        return replace(step_output, messages=agent.reviewed_messages + step_output.messages)

    async def _build_answer_output(self, ctx: Context, step_input: SequentialInput, text: str) -> StepOutput:
        output = {"content": text} | {key: items for key, items in collect_tools_and_sources(ctx.step).items() if items}
        return await self.build_step_output(ctx, step_input, [self.create_message("user", text)], output)


@dataclass(kw_only=True)
class _SequentialToolLoop(ToolLoop):
    node: SequentialAgent
    reviewed_messages: list[Message] = field(default_factory=list)
    """The calls that the user reviewed, and their results. Unlike other calls, they are added to the conversation."""

    async def execute_tool_calls(self, reply: Message) -> ToolRound:
        try:
            tool_round = await super().execute_tool_calls(reply)
        except CallsRejectedError as error:
            self.reviewed_messages += [
                self.node.with_author(reply),
                *_format_rejection(reply.tool_calls, error.feedback),
            ]
            raise
        if self.node.interrupt:
            self.reviewed_messages += [self.node.with_author(reply), *tool_round.messages]
        return tool_round


class SequentialToolNode(_ApprovalMixin, export="seqToolNode"):
    """Runs the tool calls of the LLM node before it.

    `SequentialInput.tool_nodes` holds all the tool nodes behind the same LLM node, itself included.
    """

    tool_node_name: str
    """The name of the step."""

    @property
    def title(self) -> str:
        return self.tool_node_name

    def select_assigned_calls(self, calls: Sequence[ToolCall], nodes: Sequence[ToolOwner]) -> list[ToolCall]:
        """Return the `calls` assigned to this node.

        A call is assigned to the first of `nodes` that has its tool, and a call to an unknown tool to `nodes[0]`, which
        reports the error to the model.
        """
        toolset = _merge_toolsets(nodes)
        owners = {id(tool): node for node in reversed(nodes) for tool in node.tools.raw_tools}
        owners_by_name = {name: owners[id(tool)] for name, tool in zip(toolset.tools, toolset.raw_tools, strict=True)}
        return [call for call in calls if owners_by_name.get(toolset.resolve_call(call)["name"], nodes[0]) is self]

    async def run_step(self, ctx: Context, step_input: SequentialInput) -> StepOutput:
        requested_calls = next(
            (message.tool_calls for message in reversed(step_input.messages) if message.tool_calls), ()
        )
        calls, toolset = (
            self.select_assigned_calls(requested_calls, step_input.tool_nodes),
            _merge_toolsets(step_input.tool_nodes),
        )
        ctx.step.listed = False  # A step that is paused for approval has no result to report.
        try:
            tool_round = await call_tools(ctx, toolset, calls, self.create_gate(ctx, step_input, toolset))
        except CallsRejectedError as error:
            return StepOutput(_format_rejection(calls, error.feedback), restart=True)
        ctx.step.listed = True
        results = [replace(result, node=self.spec.id) for result in tool_round.results]
        step_output = await self.build_step_output(
            ctx, step_input, results, [_serialize_tool_use(use) for use in tool_round.uses]
        )
        # The step's output is its last message. In a prompt, results are moved directly behind their calls.
        return replace(step_output, messages=[*tool_round.remarks, *step_output.messages])


def _merge_toolsets(nodes: Sequence[ToolOwner]) -> Toolset:
    """Return the tools of all `nodes` as one toolset, in which equal names are made distinct."""
    if len(nodes) == 1:
        return nodes[0].tools
    return Toolset({id(tool): tool for node in nodes for tool in node.tools.raw_tools}.values())


def _serialize_tool_use(use: ToolUse) -> dict[str, Any]:
    return use.to_flowise_dict() | {
        "sourceDocuments": [source.to_flowise_dict() for source in use.sources],
        "artifacts": use.artifacts,
    }
