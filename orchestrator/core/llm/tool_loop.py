"""The tool-calling loop that all agents share."""

import asyncio
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from orchestrator.core.llm.approval import ApprovalGate
from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.toolset import EMPTY_TOOLSET, Toolset, current_conversation
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import LimitError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.messages import Message, ToolCall
from orchestrator.core.types.pause import RunPaused
from orchestrator.core.types.result import ToolUse

_FINAL_INSTRUCTION = (
    "No more tools can be called. Answer now from the results above, and say what you could not find out or do."
)


@dataclass(frozen=True)
class ToolRound:
    """The executed tool calls of one model reply."""

    calls: Sequence[ToolCall]
    uses: Sequence[ToolUse]
    remarks: Sequence[Message] = ()
    """The feedback that the person gave with the approval."""

    @property
    def results(self) -> list[Message]:
        return [build_tool_message(call, use.output) for call, use in zip(self.calls, self.uses, strict=True)]

    @property
    def messages(self) -> list[Message]:
        """The messages that follow the reply in the conversation."""
        return [*self.results, *self.remarks]


@dataclass
class ToolLoop:
    """A model with tools. Subclasses change how the model is called, or what a round adds to the conversation."""

    ctx: Context
    model: Model
    toolset: Toolset = EMPTY_TOOLSET
    max_rounds: int | None = None
    gate: ApprovalGate | None = None

    async def run_until_answer(self, prompt: Sequence[Message]) -> str:
        """Call the model and execute its tool calls, in turn, until it answers."""
        messages = list(prompt)
        round_limit = self.max_rounds or self.ctx.run.env.limits.tool_rounds
        for round_count in range(round_limit + 1):
            reply = await self.call_model(messages)
            if not reply.tool_calls or not self.toolset:
                return reply.content
            if round_count == round_limit:
                break
            calls = _assign_unique_ids(reply.tool_calls, messages)
            reply = replace(reply, tool_calls=[self.toolset.resolve_call(call) for call in calls])
            with current_conversation.set((self.ctx.step, [*messages, reply])):
                added_messages, direct_answer = await self.run_round(reply)
            if direct_answer is not None:
                self.ctx.emit_text(direct_answer)
                return direct_answer
            messages += added_messages
        cause = f"The agent was still calling tools after {round_limit} rounds."
        if not self.max_rounds:
            raise LimitError.from_limit("tool_rounds", cause)
        return await self._request_final_answer(messages, cause)

    async def _request_final_answer(self, messages: Sequence[Message], cause: str) -> str:
        """Return the model's answer to a request without tools, or the last tool result if it gives no answer.

        Calls and results are sent as text, because providers refuse them in a request that offers no tools.
        """
        self.toolset, fix = EMPTY_TOOLSET, "To allow more, raise the node's Max Iterations."
        reply = await self.call_model([*map(_convert_to_text, messages), Message("user", _FINAL_INSTRUCTION)])
        self.ctx.run.add_notice(f'"{self.ctx.step.agent}": {cause} It answered from the results that it had. {fix}')
        if reply.content.strip() and not reply.tool_calls:
            return reply.content
        results = (_convert_to_text(message).content for message in reversed(messages) if message.role == "tool")
        answer = f"{cause} {next(results, '')}".strip()
        self.ctx.emit_text(answer)
        return answer

    async def call_model(self, messages: Sequence[Message]) -> Message:
        return await ask(self.ctx, self.model, messages, tools=self.toolset.definitions if self.toolset else ())

    async def run_round(self, reply: Message) -> tuple[list[Message], str | None]:
        """Return the messages that `reply` and its calls add, and the answer if a result ends the loop."""
        tool_round = await self.execute_tool_calls(reply)
        return [reply, *tool_round.messages], self.get_direct_answer(tool_round)

    async def execute_tool_calls(self, reply: Message) -> ToolRound:
        return await call_tools(self.ctx, self.toolset, reply.tool_calls, self.gate)

    def get_direct_answer(self, tool_round: ToolRound) -> str | None:
        """Return the answer if `tool_round` ends the loop with no further model call."""
        if (
            len(tool_round.calls) == 1
            and self.toolset.is_return_direct(tool_round.calls[0])
            and not tool_round.uses[0].error
        ):
            return tool_round.uses[0].output
        return None


async def call_tools(
    ctx: Context, toolset: Toolset, calls: Sequence[ToolCall], gate: ApprovalGate | None = None
) -> ToolRound:
    """Execute `calls` concurrently, once `gate` has passed them, and record them on the step in the given order.

    This is the only function that executes tools. Names are resolved first, so the gate sees the tools that will run.
    """
    resolved_calls = [toolset.resolve_call(call) for call in calls]
    remarks = await gate.require_approval(resolved_calls) if gate else []
    ctx.accept_replies()
    uses = await run_concurrently([toolset.call_tool(ctx.create_child(), call) for call in resolved_calls])
    ctx.accept_replies()
    ctx.step.tools += [use for use in uses if use.tool in toolset.tools]
    ctx.record_sources([source for use in uses for source in use.sources])
    return ToolRound(calls, uses, remarks)


def build_tool_message(call: ToolCall, text: str) -> Message:
    return Message("tool", text, name=call["name"], tool_call_id=call["id"])


def _assign_unique_ids(calls: Sequence[ToolCall], messages: Sequence[Message]) -> list[ToolCall]:
    """Return `calls` with ids that `messages` does not use. Some servers number the calls of each reply from 0."""
    used_ids = {call["id"] for message in messages for call in message.tool_calls}
    reserved_ids = used_ids | {call["id"] for call in calls}
    unused_ids = (call_id for number in count() if (call_id := f"call_{number}") not in reserved_ids)
    return [{**call, "id": next(unused_ids)} if call["id"] in used_ids else call for call in calls]


def _convert_to_text(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"Result of {message.name}: {message.content}")
    if message.tool_calls:
        lines = [f"Called {call['name']} with {to_json_text(call['args'])}" for call in message.tool_calls]
        return Message("assistant", "\n".join(filter(None, [message.content, *lines])))
    return message


async def run_concurrently[T](coroutines: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Await all `coroutines` before raising any error, because their side effects must be recorded."""
    if len(coroutines) == 1:
        return [await coroutines[0]]
    outcomes = await asyncio.gather(*coroutines, return_exceptions=True)
    if errors := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise min(errors, key=lambda error: isinstance(error, RunPaused))
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]
