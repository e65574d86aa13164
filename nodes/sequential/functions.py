"""The steps of a sequential flow that run code or call another flow."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.fields import Json
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container
from orchestrator.core.types.messages import Message
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.graph_node import StepOutput
from orchestrator.nodes.base.scripts import (
    get_code_requirements,
    parse_code_arguments,
    parse_script_messages,
    run_code_with_state_updates,
)
from orchestrator.nodes.base.subflow import call_subflow, get_subflow_requirements
from orchestrator.nodes.sequential.base import SequentialInput, SequentialNode, to_state_update


class _ReturnValueNode(SequentialNode):
    return_value_as: Literal["aiMessage", "humanMessage", "stateObj"] = "aiMessage"
    """Whether the result is an assistant message, a user message or a state update."""

    def to_step_output(self, ctx: Context, step_input: SequentialInput, value: Any) -> StepOutput:
        if self.return_value_as != "stateObj":
            role: Literal["user", "assistant"] = "user" if self.return_value_as == "humanMessage" else "assistant"
            step_output = StepOutput([Message(role, to_text(value), node=self.spec.id)])
        else:
            update = to_state_update(try_parse_json_container(value), ctx)
            step_output = StepOutput(
                _strip_existing_messages(parse_script_messages(update.pop("messages", [])), step_input.messages), update
            )
            self.report_state_update(ctx, step_input, update)
        ctx.step.messages = [message.content for message in step_output.messages]
        return step_output


def _strip_existing_messages(returned: list[Message], existing: list[Message]) -> list[Message]:
    """Return `returned` without the prefix `existing`, because code often returns the conversation that it received."""
    has_existing_prefix = [message.content for message in returned[: len(existing)]] == [
        message.content for message in existing
    ]
    return returned[len(existing) :] if has_existing_prefix else returned


class SequentialFunction(_ReturnValueNode, export="seqCustomFunction"):
    """A step that runs JavaScript."""

    function_name: str
    """The name of the step."""
    function_input_variables: Json[dict[str, Any]] = {}
    """The values that the code reads as `$name`: text with placeholders, or references to nodes."""
    javascript_function: str = ""
    """The body of a JavaScript function, whose return value is the step's result."""

    @property
    def title(self) -> str:
        return self.function_name

    def needs(self) -> Iterable[Need]:
        return get_code_requirements(self, self.javascript_function)

    async def run_step(self, ctx: Context, step_input: SequentialInput) -> StepOutput:
        arguments = parse_code_arguments(self.resolve_values(ctx, step_input, self.function_input_variables))
        code = self.javascript_function
        if self.return_value_as != "stateObj":
            return self.to_step_output(ctx, step_input, await self.evaluate_code(ctx, step_input, code, arguments))
        # Flowise merges the result into the state object that the code received, so in-place assignments apply.
        flow = {"state": self.build_state_view(step_input, code), "vars": ctx.run.variables}
        value, changed = await ctx.run_once(
            tuple,
            lambda inner: run_code_with_state_updates(inner, self, code, arguments, **flow),
            request=(code, arguments, flow),
        )
        changed = {key: entry for key, entry in changed.items() if key != "messages"}
        return self.to_step_output(ctx, step_input, changed | to_state_update(try_parse_json_container(value), ctx))


class SequentialExecuteFlow(_ReturnValueNode, export="seqExecuteFlow"):
    """A step that calls another flow."""

    deferred_inputs: ClassVar = frozenset({"seqExecuteFlowInput"})

    seq_execute_flow_name: str
    """The name of the step."""
    selected_flow: str
    """The id of the flow to call, which `[subflows]` in the settings binds to a file."""
    seq_execute_flow_input: str = "userQuestion"
    """The question for the called flow: `userQuestion`, or the id of the step whose message is sent."""
    override_config: Json[dict[str, Any]] = {}
    """The overrides for the called flow: input values by name, `sessionId` and `vars`."""
    start_new_session: bool = False
    """Whether each call starts a new session instead of using the caller's session id."""

    @property
    def title(self) -> str:
        return self.seq_execute_flow_name

    def needs(self) -> Iterable[Need]:
        return get_subflow_requirements(self, self.selected_flow)

    async def run_step(self, ctx: Context, step_input: SequentialInput) -> StepOutput:
        source = self.seq_execute_flow_input.strip("{}$ ").removesuffix(".data.instance")
        placeholder = "{{question}}" if source == "userQuestion" else f"{{{{{source}.data.instance}}}}"
        question = to_text(self.resolve_values(ctx, step_input, {"input": placeholder})["input"])
        answer = await call_subflow(
            ctx, self.selected_flow, question, overrides=self.override_config, new_session=self.start_new_session
        )
        return self.to_step_output(ctx, step_input, answer)
