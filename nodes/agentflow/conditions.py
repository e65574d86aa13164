"""Branching nodes, which select an output by comparison, by model call or by human input."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

from pydantic import Field, field_validator

from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.structured_output import extract_json
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.comparisons import Comparator
from orchestrator.core.templating.placeholders import fill_placeholders
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import InputModel, Json
from orchestrator.core.types.javascript_values import to_json_text, to_text
from orchestrator.core.types.messages import Message
from orchestrator.core.types.pause import Pending
from orchestrator.nodes.agentflow.base import (
    AgentflowNode,
    AgentflowOutput,
    ComponentConfig,
    KeyValueRow,
    build_prefixed_config,
)
from orchestrator.nodes.agentflow.execution_history import UpstreamState
from orchestrator.nodes.agentflow.llm import MemoryMixin
from orchestrator.nodes.agentflow.rich_text import strip_markdown, to_markdown
from orchestrator.nodes.agentflow.variables import VariableResolver

APPROVAL_OPTIONS = ["Proceed", "Reject"]

_OPERATORS = {
    "equal": "is",
    "notEqual": "not is",
    "contains": "contains",
    "notContains": "not contains",
    "startsWith": "starts",
    "endsWith": "ends",
    "regex": "matches",
    "isEmpty": "empty",
    "notEmpty": "not empty",
    "larger": ">",
    "largerEqual": ">=",
    "smaller": "<",
    "smallerEqual": "<=",
}
_NUMBER_OPERATORS = _OPERATORS | {"equal": "==", "notEqual": "!="}
_LEADING_NUMBER = re.compile(r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_EDITOR_ESCAPE = re.compile(r"\\([\\\[\]*])")
"""Older editors added these backslashes to patterns, so Flowise removes them."""
_COMPARATOR = Comparator(str, lambda text: float(number[0]) if (number := _LEADING_NUMBER.match(text)) else 0)


class _ConditionRow(InputModel):
    type: str = Field("string", examples=["string", "number", "boolean"])
    """The type as which the operands are compared."""
    value1: Any = ""
    """The left operand, which may contain placeholders."""
    operation: str = Field("equal", examples=[*_OPERATORS])
    """The comparison."""
    value2: Any = ""
    """The right operand, or the pattern of `regex`."""

    @field_validator("operation")
    @classmethod
    def _validate_operation(cls, operation: str) -> str:
        if operation not in _OPERATORS:
            raise ValueError(f"Operation {operation!r} is not one of {', '.join(_OPERATORS)}")
        return operation

    def resolve_operands(self, variables: VariableResolver) -> tuple[str, str]:
        left = variables.resolve_text(to_text(self.value1))
        if self.operation == "regex":
            pattern = _EDITOR_ESCAPE.sub(r"\1", to_markdown(to_text(self.value2)))
            return strip_markdown(left), fill_placeholders(pattern, variables, lambda value: re.escape(to_text(value)))
        right = variables.resolve_text(to_text(self.value2))
        if self.type == "boolean":
            return left.strip().lower() or "false", right.strip().lower() or "false"
        # Stripping a tag such as `<done>` leaves "", which every string contains, so it is compared unstripped.
        if self.type == "number" or (right and not strip_markdown(right)):
            return left, right
        return strip_markdown(left), strip_markdown(right)

    def compare_operands(self, left: str, right: str) -> bool:
        return _COMPARATOR.evaluate_comparison(
            left, (_NUMBER_OPERATORS if self.type == "number" else _OPERATORS)[self.operation], right
        )


class AgentflowCondition(AgentflowNode, export="conditionAgentflow"):
    """Takes the branch of the first condition that holds."""

    conditions: Json[list[_ConditionRow]] = []
    """The conditions, in order. The output is the index of the first true one, or `Else`."""
    update_state: Json[list[KeyValueRow]] = []
    """No effect: this node does not update the state."""

    def get_exit_labels(self) -> list[str]:
        return [*(f"Condition {index}" for index in range(len(self.conditions))), "Else"]

    async def run_step(self, ctx: Context, upstream: UpstreamState) -> AgentflowOutput:
        variables, evaluated = VariableResolver(upstream), []
        selected_index = len(self.conditions)
        for index, condition in enumerate(self.conditions):
            left, right = condition.resolve_operands(variables)
            evaluated.append(
                {"type": condition.type, "value1": left, "operation": condition.operation, "value2": right}
            )
            if (
                await self._matches_regex(ctx, left, right)
                if condition.operation == "regex"
                else condition.compare_operands(left, right)
            ):
                selected_index = index
                break
        ctx.step.input = {"conditions": self.redact_value(evaluated)}
        return AgentflowOutput(
            {"conditions": _build_branch_results(self.get_exit_labels(), selected_index)}, handle=str(selected_index)
        )

    async def _matches_regex(self, ctx: Context, text: str, pattern: str) -> bool:
        """Return whether `text` matches `pattern`. As in Flowise, an invalid `pattern` matches nothing."""
        try:
            return await self.matches_pattern(text, pattern)
        except RunError as error:
            if "SyntaxError" not in error.problems[0].cause:
                raise
            ctx.run.add_notice(f'"{self.title}": The regular expression {self.redact_value(pattern)} is invalid.')
            return False


class _ScenarioRow(InputModel):
    scenario: str = ""
    """The description of the scenario, which also names its output."""


class AgentflowConditionAgent(MemoryMixin, export="conditionAgentAgentflow"):
    """Has a model choose one of its scenarios."""

    model_config = build_prefixed_config("conditionAgent")

    instructions: str = ""
    """The instruction that tells the model how to choose."""
    input: str = ""
    """The text to classify. If it is empty, the question is classified."""
    scenarios: Json[list[_ScenarioRow]] = Field(min_length=1)
    """The scenarios to choose from. The last one is selected if the reply matches none."""
    override_system_prompt: bool = False
    """Whether `conditionAgentSystemPrompt` replaces the built-in system message."""
    system_prompt: str = ""
    """The system message, if `conditionAgentOverrideSystemPrompt` is true."""
    update_state: Json[list[KeyValueRow]] = []
    """No effect: this node does not update the state."""

    def get_exit_labels(self) -> list[str]:
        return [row.scenario for row in self.scenarios]

    async def run_step(self, ctx: Context, upstream: UpstreamState) -> AgentflowOutput:
        model, variables = await self.build_component(ctx, upstream, self.model_component), VariableResolver(upstream)
        custom_prompt = variables.resolve_text(self.system_prompt) if self.override_system_prompt else ""
        system_messages = [
            Message(
                "system",
                custom_prompt or "You sort inputs. Decide which one of the given scenarios fits an input best.",
            )
        ]
        text = variables.resolve_text(self.input) or "".join(message.content for message in upstream.question_messages)
        request = (
            f"Input:\n{text}\n\nInstruction:\n{variables.resolve_text(self.instructions)}\n\n"
            f"Scenarios:\n{to_json_text(self.get_exit_labels())}\n\n"
            'Reply with nothing but this JSON: {"output": "the scenario that fits best, word for word"}'
        )
        history = (
            ctx.run.history + upstream.messages
            if self.enable_memory
            else []
            if upstream.messages
            else ctx.run.request_history
        )
        question = Message("user", request, images=() if upstream.messages else ctx.run.question.images)
        conversation = [
            *(await self.apply_memory_policy(ctx, model, history) if self.enable_memory else history),
            question,
        ]
        self.record_input_messages(ctx, system_messages, conversation)
        reply = (await ask(ctx, model, system_messages + conversation, quiet=True)).content
        is_replaced = any(component.is_replaced for component in self.get_embedded_components())
        selected_index = self.env.policy.call_service(
            lambda: self._match_scenario(ctx, reply),
            stub=None if is_replaced else lambda: ctx.run.increment_counter(self.spec.id) % len(self.scenarios),
        )
        output = {"conditions": _build_branch_results(self.get_exit_labels(), selected_index), "content": reply}
        return AgentflowOutput(output, initial_messages=upstream.question_messages, handle=str(selected_index))

    def _match_scenario(self, ctx: Context, reply: str) -> int:
        data = extract_json(reply)
        choice = to_text(data.get("output") if isinstance(data, dict) else reply).strip().casefold()
        scenarios = [scenario.strip().casefold() for scenario in self.get_exit_labels()]
        for matches in (str.__eq__, str.startswith, lambda scenario, choice: choice in scenario or scenario in choice):
            for index, scenario in enumerate(scenarios):
                if choice and scenario and matches(scenario, choice):
                    return index
        ctx.run.add_notice(f'"{self.title}": The model named none of the scenarios, so the last one was taken.')
        return len(scenarios) - 1


class HumanInput(AgentflowNode, export="humanInputAgentflow"):
    """Pauses for a person to proceed or reject."""

    model_config = build_prefixed_config("humanInput")

    description_type: Literal["fixed", "dynamic"] = "fixed"
    """Whether the approval request is a fixed text or is generated by a model."""
    description: str = "Do you want to proceed?"
    """The text of a `fixed` request, which is shown after the latest message."""
    model: str = ""
    """The node type of the model that generates a `dynamic` request."""
    model_inputs: Json[dict[str, Any]] = {}
    """The inputs of the model's node type."""
    model_prompt: str = (
        "Sum up for a person where this conversation stands and what is about to happen. Give any draft in full. "
        "Then ask whether to proceed, and invite feedback."
    )
    """The instruction with which the model generates a `dynamic` request."""
    enable_feedback: bool = False
    """Whether clients are told to ask for feedback together with the decision."""
    update_state: Json[list[KeyValueRow]] = []
    """No effect: this node does not update the state."""

    @cached_property
    def _model_component(self) -> ComponentConfig | None:
        dynamic = self.description_type == "dynamic" and self.model
        return ComponentConfig(self.model, self.model_inputs) if dynamic else None

    def get_component_configs(self) -> Iterable[ComponentConfig]:
        return [self._model_component] if self._model_component else []

    def get_exit_labels(self) -> list[str]:
        return APPROVAL_OPTIONS

    def get_history_turn_limit(self) -> int | None:
        return None if self._model_component else super().get_history_turn_limit()

    async def run_step(self, ctx: Context, upstream: UpstreamState) -> AgentflowOutput:
        variables, quoted = VariableResolver(upstream), [] if self._model_component else upstream.messages[-1:]
        if self._model_component:
            prompt = [*upstream.conversation, Message("user", variables.resolve_text(self.model_prompt))]
            display_text = (
                await ask(ctx, await self.build_component(ctx, upstream, self._model_component), prompt, quiet=True)
            ).content
        else:
            description = variables.resolve_text(self.description)
            display_text = "\n\n".join([*(message.content for message in quoted), description])
        details = {"humanInputEnableFeedback": self.enable_feedback}
        ctx.step.input, ctx.step.output = details, {"content": display_text}
        answer = ctx.request_human_input(Pending("approval", display_text, APPROVAL_OPTIONS, details=details))
        selected_index = 0 if answer.value else 1
        output = {
            "content": answer.feedback or APPROVAL_OPTIONS[selected_index].lower(),
            "conditions": _build_branch_results(APPROVAL_OPTIONS, selected_index),
        }
        messages = [
            Message("assistant", display_text),
            Message("user", answer.feedback or APPROVAL_OPTIONS[selected_index]),
        ]
        return AgentflowOutput(output, messages=messages, handle=str(selected_index), is_pause=True)


def _build_branch_results(labels: list[str], selected_index: int) -> list[dict[str, Any]]:
    return [{"output": name, "isFulfilled": index == selected_index} for index, name in enumerate(labels)]
