"""The base classes of sequential steps: resolving `$flow` and `$vars`, building prompts and updating the state."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from pydantic import AliasChoices, Field

from orchestrator.core.llm.toolset import Toolset
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.run import ClassicRunState
from orchestrator.core.templating import prompt_template
from orchestrator.core.templating.placeholders import create_flowise_lookup, resolve_placeholders
from orchestrator.core.types.errors import Problem, RunError
from orchestrator.core.types.fields import InputModel, Json, Model
from orchestrator.core.types.javascript_values import get_by_path, try_parse_json_container
from orchestrator.core.types.messages import Message, build_system_messages, normalize_tool_messages
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.graph_node import GraphNode, StepInput, StepOutput
from orchestrator.nodes.base.scripts import get_code_requirements, parse_script_messages, run_code
from orchestrator.nodes.components.prompts import PromptMixin
from orchestrator.nodes.sequential.control import SequentialStart


class ToolOwner(Protocol):
    """A node that executes calls to its tools."""

    tools: Toolset


@dataclass(frozen=True, slots=True)
class SequentialInput(StepInput):
    """The input of a step of a sequential flow."""

    tool_nodes: Sequence[ToolOwner]
    """The tool nodes behind this LLM node, or behind the LLM node that precedes this tool node."""
    start: SequentialStart


class SequentialNode(GraphNode):
    """A node that runs as a step of a sequential flow."""

    @abstractmethod
    async def run_step(self, ctx: Context, step_input: SequentialInput) -> StepOutput: ...

    def build_state_view(self, step_input: SequentialInput, source: str) -> dict[str, Any]:
        """Return `$flow.state` for the cell or code `source`.

        The message list can be long, so it is included only if `source` mentions it.
        """
        if "messages" not in source:
            return step_input.state
        return {**step_input.state, "messages": [_serialize_message(message) for message in step_input.messages]}

    def resolve_cell(self, ctx: Context, step_input: SequentialInput, raw_value: Any, **flow: Any) -> Any:
        """Resolve the table cell `raw_value`, which is `$flow.path`, `$vars.name` or a literal."""
        root, _, path = raw_value.strip().partition(".") if isinstance(raw_value, str) else ("", "", "")
        if root == "$flow":
            return get_by_path(
                {
                    **ctx.run.flow_context,
                    "state": self.build_state_view(step_input, path),
                    "vars": ctx.run.variables,
                    **flow,
                },
                path,
            )
        return get_by_path(ctx.run.variables, path) if root == "$vars" else raw_value

    def resolve_values(self, ctx: Context, step_input: SequentialInput, variables: dict[str, Any]) -> dict[str, Any]:
        """Resolve the placeholders in `variables`. A reference to another step resolves to its latest message."""
        default_lookup = create_flowise_lookup(ctx.run)

        def get_node_output(node: str) -> Any:
            is_step = isinstance(ctx.run.get_state(ClassicRunState).instances.get(node), GraphNode)
            return get_latest_text(step_input, node) or "" if is_step else default_lookup(f"{node}.data.instance")

        lookup = create_flowise_lookup(ctx.run, get_node_output=get_node_output, state=step_input.state)
        return {
            name: self.resolve_cell(ctx, step_input, value)
            if str(value).startswith(("$flow.", "$vars."))
            else resolve_placeholders(value, lookup)
            for name, value in variables.items()
        }

    def report_state_update(self, ctx: Context, step_input: SequentialInput, update: dict[str, Any]) -> None:
        """Report the keys of `update` that the state declares.

        All keys are reported for a state that code declares, because only running that code reveals its keys.
        """
        is_declared_by_code = step_input.start.state and step_input.start.state.code
        ctx.update_state(
            {key: value for key, value in update.items() if is_declared_by_code or key in step_input.state}
        )

    async def evaluate_code(
        self, ctx: Context, step_input: SequentialInput, code: str, arguments: dict[str, Any] | None = None, **flow: Any
    ) -> Any:
        flow |= {"state": self.build_state_view(step_input, code), "vars": ctx.run.variables}
        return await ctx.run_once(
            object, lambda inner: run_code(inner, self, code, arguments, **flow), request=(code, arguments, flow)
        )


def get_latest_text(step_input: SequentialInput, node: str) -> str | None:
    return next((message.content for message in reversed(step_input.messages) if message.node == node), None)


def _serialize_message(message: Message) -> dict[str, Any]:
    """Return `message` as a dict with the fields that code written for LangChain.js reads."""
    kind = {"user": "human", "assistant": "ai"}.get(message.role, message.role)
    defaults: dict[str, Any] = {"tool_calls": []} if message.role == "assistant" else {}
    additional_kwargs = {"nodeId": message.node} if message.node else {}
    return {**defaults, **message.to_dict(), "type": kind, "additional_kwargs": additional_kwargs}


class UpdateRow(InputModel):
    key: str = Field("", validation_alias=AliasChoices("key", "Key"))
    """The state key to set."""
    value: Any = Field("", validation_alias=AliasChoices("value", "Value"))
    """A literal, `$flow.PATH` or `$vars.NAME`. `$flow.output` is the step's result."""


class StateUpdateMixin(SequentialNode):
    """A step that may write to the state, by table or by code."""

    selected_update_state_memory_tab: str = Field(
        "updateStateMemoryUI", examples=["updateStateMemoryUI", "updateStateMemoryCode"]
    )
    """The input that updates the state."""
    update_table: Json[list[UpdateRow]] = Field([], alias="updateStateMemoryUI")
    """The state keys to set after the step."""
    update_state_memory_code: str = ""
    """JavaScript that returns the state update, if `selectedUpdateStateMemoryTab` selects it."""
    update_state_memory: Any = "updateStateMemoryUI"
    """Legacy: the name of the default tab, or in the oldest exports and in overrides the table itself."""

    @property
    def update_code(self) -> str:
        return self.update_state_memory_code if self.selected_update_state_memory_tab == "updateStateMemoryCode" else ""

    def needs(self) -> Iterable[Need]:
        return [*super().needs(), *get_code_requirements(self, self.update_code)]

    async def build_step_output(
        self, ctx: Context, step_input: SequentialInput, messages: list[Message], output: Any
    ) -> StepOutput:
        """Return `messages` with the configured state update, in which `$flow.output` is `output`."""
        if isinstance(rows := try_parse_json_container(self.update_state_memory), list):
            update = self._build_table_update(ctx, step_input, map(UpdateRow.model_validate, rows), output)
        elif self.update_code:
            update = to_state_update(await self.evaluate_code(ctx, step_input, self.update_code, output=output), ctx)
        elif self.selected_update_state_memory_tab == "updateStateMemoryUI":
            update = self._build_table_update(ctx, step_input, self.update_table, output)
        else:
            update = {}
        update.pop("messages", None)
        ctx.step.messages = [message.content for message in messages]
        self.report_state_update(ctx, step_input, update)
        return StepOutput(messages, update)

    def _build_table_update(
        self, ctx: Context, step_input: SequentialInput, rows: Iterable[UpdateRow], output: Any
    ) -> dict[str, Any]:
        values = {row.key: self.resolve_cell(ctx, step_input, row.value, output=output) for row in rows if row.key}
        return {key: value for key, value in values.items() if value is not None}


def to_state_update(value: Any, ctx: Context) -> dict[str, Any]:
    if isinstance(value, dict):
        return dict(value)
    if value is None or ctx.run.env.policy.is_stub_output(value):
        return {}
    raise RunError("The code must return an object to update the state.", "Return one such as { key: value }.")


class ModelMixin(SequentialNode, PromptMixin):
    """A step that calls a model."""

    model: Model | None = None
    """The chat model. The default is the model of the `seqStart` node."""
    system_message_prompt: str = ""
    """The template of the system message, with `{name}` variables."""
    human_message_prompt: str = ""
    """The template of a user message that follows the conversation."""
    message_history: str = ""
    """JavaScript that returns the messages to insert after the system message."""
    conversation_history_selection: Literal["all_messages", "user_question", "last_message", "empty"] = "all_messages"
    """The part of the conversation that the model receives."""

    def get_templates(self) -> Sequence[str]:
        return [self.system_message_prompt, self.human_message_prompt]

    def problems(self) -> Iterable[Problem]:
        return self.report_missing_values(self.find_unbound_variables())

    def needs(self) -> Iterable[Need]:
        return [*super().needs(), *get_code_requirements(self, self.message_history)]

    def get_model(self, step_input: SequentialInput) -> Model:
        return self.model or step_input.start.model

    async def build_prompt(self, ctx: Context, step_input: SequentialInput) -> list[Message]:
        values = self.resolve_values(ctx, step_input, self.prompt_values) if self.prompt_values else {}
        messages = build_system_messages(prompt_template.render_template(self.system_message_prompt, values))
        if self.message_history:
            messages += parse_script_messages(await self.evaluate_code(ctx, step_input, self.message_history))
        match self.conversation_history_selection:
            case "all_messages":
                messages += step_input.messages
            case "user_question":
                messages.append(ctx.run.question)
            case "last_message":
                messages += step_input.messages[-1:]
        if self.human_message_prompt:
            messages.append(Message("user", prompt_template.render_template(self.human_message_prompt, values)))
        return normalize_tool_messages(messages)

    def with_author(self, reply: Message) -> Message:
        return replace(
            self.create_message("assistant", reply.content), tool_calls=reply.tool_calls, native=reply.native
        )
