"""The built-in tools of OpenAI, Anthropic and Gemini, which the provider executes during a model call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.provider_tools import ProviderTool, get_provider_tools
from orchestrator.core.llm.tool_loop import ToolLoop
from orchestrator.core.runtime.journal import deserialize_as
from orchestrator.core.types import events
from orchestrator.core.types.errors import LimitError
from orchestrator.core.types.fields import flatten_list
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.core.types.messages import Message
from orchestrator.core.types.result import Source, ToolUse


def select_provider_tools(
    inputs: Mapping[str, Any], flow_model_type: str, effective_model_type: str
) -> tuple[list[ProviderTool], list[str]]:
    """Return the tools that an agent's `inputs` select, and the names of those that cannot be offered.

    If the settings replace the model with another provider's, that provider's tools of the same kinds are offered.
    """
    selections = (value for name, value in inputs.items() if name.startswith("agentToolsBuiltIn") and value)
    names = dict.fromkeys(str(name) for value in selections for name in flatten_list(try_parse_json_container(value)))
    kinds = {tool.name: tool.kind for tool in get_provider_tools(flow_model_type).values()}
    available = get_provider_tools(effective_model_type)
    tools = {name: available[kinds[name]] for name in names if kinds.get(name) in available}
    return list(tools.values()), [name for name in names if name not in tools]


@dataclass(kw_only=True)
class ProviderToolLoop(ToolLoop):
    """A tool loop that also offers `provider_tools`, and records their calls and sources on the step."""

    provider_tools: Sequence[ProviderTool] = ()
    _open_calls: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By id, the calls whose results will be in a later reply."""
    _paused_replies: list[Message] = field(default_factory=list)
    """The replies that precede the latest one in the same assistant turn."""

    async def call_model(self, messages: Sequence[Message]) -> Message:
        """Call the model, and again each time that the provider pauses a long turn."""
        if not self.provider_tools:
            return await super().call_model(messages)
        tools = [*(tool.definition for tool in self.provider_tools), *self.toolset.definitions]
        self._paused_replies, round_limit = [], self.ctx.run.env.settings.limits.tool_rounds
        while len(self._paused_replies) <= round_limit:
            reply = await ask(self.ctx, self.model, [*messages, *self._paused_replies], tools=tools)
            self._record_calls(reply.provider_calls)
            if reply.tool_calls:
                return reply
            if not reply.is_paused:
                return replace(reply, content="".join(part.content for part in (*self._paused_replies, reply)))
            self._paused_replies.append(reply)
        raise LimitError.from_limit("tool_rounds", f"The provider was still calling tools after {round_limit} rounds.")

    async def run_round(self, reply: Message) -> tuple[list[Message], str | None]:
        messages, answer = await super().run_round(reply)
        return [*self._paused_replies, *messages], answer

    def _record_calls(self, calls: Iterable[dict[str, Any]]) -> None:
        ctx, names = self.ctx, {tool.kind: tool.name for tool in self.provider_tools}
        for call in calls:
            fields = self._open_calls.pop(call["id"], {}) | ctx.run.passwords.redact_value(call)
            if "tool" not in fields:
                ctx.record_sources([Source(**source) for source in fields.get("sources", ())])
            elif "output" not in fields:
                self._open_calls[call["id"]] = fields
            else:
                call_id = fields.pop("id") or f"provider_call_{len(ctx.step.tools)}"
                use = deserialize_as(ToolUse, fields | {"tool": names.get(fields["tool"], fields["tool"])})
                ctx.run.emit_event(events.ToolCalled(*ctx.event_source, call_id, use.tool, use.input))
                ctx.run.emit_event(events.ToolReturned(*ctx.event_source, call_id, use))
                ctx.step.tools.append(use)
                ctx.record_sources(use.sources)
