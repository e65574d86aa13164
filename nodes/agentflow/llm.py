"""The LLM node, and the mixins for conversation memory and message output."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from orchestrator.core.llm.memory import count_within_tokens, find_window_start, summarize_prefix
from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.structured_output import request_structured_output
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.node_names import to_provider_name
from orchestrator.core.types.fields import InputModel, Json, Model
from orchestrator.core.types.javascript_values import to_json_text, to_text
from orchestrator.core.types.messages import Message, Role
from orchestrator.nodes.agentflow.base import AgentflowNode, AgentflowOutput, ComponentConfig, build_prefixed_config
from orchestrator.nodes.agentflow.execution_history import UpstreamState
from orchestrator.nodes.agentflow.output_schema import OutputField, build_output_schema
from orchestrator.nodes.agentflow.variables import VariableResolver

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant", "user": "user"}
"""As in Flowise, the transport restores `developer` for OpenAI's reasoning models. Many other servers reject it."""


class MessageOutputMixin(AgentflowNode):
    """A node whose result is appended to the conversation."""

    return_response_as: str = Field("userMessage", examples=["userMessage", "assistantMessage"])
    """The role with which the result is appended to the conversation."""

    @cached_property
    def _author_name(self) -> str:
        return to_provider_name(self.title, self.spec.id)

    def create_output_messages(self, text: str) -> list[Message]:
        role: Role = "assistant" if self.return_response_as == "assistantMessage" else "user"
        return [Message(role, text, self._author_name, self.spec.id)] if text else []


class MemoryMixin(AgentflowNode):
    """A node with a model that can receive the conversation history."""

    model: str
    """The node type of the chat model, such as `chatOpenAI`."""
    model_inputs: Json[dict[str, Any]] = {}
    """The inputs of the model's node type."""
    enable_memory: bool = False
    """Whether the model receives the conversation, including the messages of earlier nodes."""
    memory_type: Literal["allMessages", "windowSize", "conversationSummary", "conversationSummaryBuffer"] = (
        "allMessages"
    )
    """How the conversation is truncated or summarized if memory is enabled."""
    memory_window_size: NonNegativeInt = 20
    """The number of message pairs that `windowSize` keeps. Zero keeps all messages."""
    memory_max_token_limit: NonNegativeInt = 2000
    """The number of recent tokens that `conversationSummaryBuffer` does not summarize."""

    @cached_property
    def model_component(self) -> ComponentConfig:
        return ComponentConfig(self.model, self.model_inputs)

    def get_component_configs(self) -> Iterable[ComponentConfig]:
        return [self.model_component]

    def get_history_turn_limit(self) -> int | None:
        limit = super().get_history_turn_limit()
        if limit is None or not self.enable_memory:
            return limit
        return (self.memory_window_size or None) if self.memory_type == "windowSize" else None

    async def apply_memory_policy(self, ctx: Context, model: Model, messages: list[Message]) -> list[Message]:
        """Return `messages` truncated or summarized according to `memory_type`."""
        # Flowise evaluates a window of 0 as `slice(-0)`, which keeps every message.
        if self.memory_type == "allMessages" or (self.memory_type == "windowSize" and not self.memory_window_size):
            return messages
        if self.memory_type == "windowSize":
            return messages[find_window_start(messages, self.memory_window_size * 2) :]
        verbatim_count = 0
        if self.memory_type == "conversationSummaryBuffer":
            verbatim_count = max(count_within_tokens(messages, self.memory_max_token_limit), 1)
        summary, recent = await summarize_prefix(ctx, model, messages, find_window_start(messages, verbatim_count))
        return [Message("user", f"A summary of the conversation so far: {summary}"), *recent] if summary else recent

    def record_input_messages(
        self, ctx: Context, node_messages: Sequence[Message], conversation: Sequence[Message]
    ) -> None:
        """Record the step's input. Only the last message of `conversation` is included, to avoid quadratic growth."""
        serialized = [
            {"role": message.role, "content": self.redact_value(message.content)}
            for message in [*node_messages, *conversation[-1:]]
        ]
        ctx.step.input = {"messages": serialized, "earlierMessages": max(len(conversation) - 1, 0)}


class _MessageRow(InputModel):
    role: str = Field("", examples=[*_ROLES])
    """The role of the message. A row without a known role is omitted."""
    content: str = ""
    """The text of the message, which may contain placeholders."""


class AgentflowLLM(MemoryMixin, MessageOutputMixin, export="llmAgentflow"):
    """Asks a model once, for text or data."""

    model_config = build_prefixed_config("llm")

    messages: Json[list[_MessageRow]] = []
    """The messages that start the prompt."""
    user_message: str = ""
    """A user message that is appended after the conversation if memory is enabled."""
    structured_output: Json[list[OutputField]] = []
    """The fields of a structured reply. Without any, the reply is text."""

    async def run_step(self, ctx: Context, upstream: UpstreamState) -> AgentflowOutput:
        model, variables = await self.build_component(ctx, upstream, self.model_component), VariableResolver(upstream)
        # Most providers accept system and developer messages only at the start of a conversation.
        node_messages = [
            Message(_ROLES[row.role], text)
            for row in sorted(self.messages, key=lambda row: (row.role != "system", row.role != "developer"))
            if row.role in _ROLES and (text := variables.resolve_text(row.content))
        ]
        user_messages = [] if self.enable_memory else [message for message in node_messages if message.role == "user"]
        conversation = await self._build_conversation(ctx, upstream, model, has_user_message=bool(user_messages))
        self.record_input_messages(ctx, node_messages, conversation)
        if not (self.enable_memory or upstream.messages):
            system_count = sum(message.role == "system" for message in node_messages)
            node_messages[system_count:system_count] = ctx.run.request_history
        response, result = await self.generate_response(ctx, upstream, model, node_messages + conversation)
        new_messages = [*response.messages, *self.create_output_messages(response.output["content"])]
        return AgentflowOutput(
            response.output,
            self.resolve_state_updates(upstream, result),
            new_messages,
            user_messages or upstream.question_messages,
        )

    async def _build_conversation(
        self, ctx: Context, upstream: UpstreamState, model: Model, *, has_user_message: bool
    ) -> list[Message]:
        if not self.enable_memory:
            return [] if upstream.messages or has_user_message else upstream.question_messages
        history = await self.apply_memory_policy(ctx, model, upstream.conversation)
        if user_text := VariableResolver(upstream).resolve_text(self.user_message):
            return [*history, Message("user", user_text)]
        if self.memory_type == "conversationSummary" and history[-1:] != upstream.question_messages:
            return history + upstream.question_messages
        return history

    async def generate_response(
        self, ctx: Context, upstream: UpstreamState, model: Model, prompt: list[Message]
    ) -> tuple[AgentflowOutput, str]:
        """Return the node's output and the value of `{{output}}`."""
        if not (schema := build_output_schema(self.structured_output, VariableResolver(upstream))):
            content = (await ask(ctx, model, prompt)).content
            return AgentflowOutput({"content": content}), content
        data = await request_structured_output(ctx, model, prompt, schema)
        return self.build_structured_output(ctx, data, result := to_json_text(data, 2)), result

    def build_structured_output(self, ctx: Context, data: dict[str, Any], default_content: str) -> AgentflowOutput:
        """Return `data` as the output. Its `content` field, if any, takes precedence over `default_content`."""
        self.emit_answer_text(ctx, content := to_text(data.get("content", default_content)))
        return AgentflowOutput(data | {"content": content})
