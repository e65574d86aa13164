"""The base class of the agents that a user's own agent can replace."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.messages import Message
from orchestrator.nodes.base.graph_node import GraphNode

if TYPE_CHECKING:
    from orchestrator.core.llm.custom_agent import CustomAgent


class AgentNode(GraphNode):
    """An agent whose entry in `replace` stands for its model, tools and system prompt. The node remains the step."""

    @property
    def has_custom_agent(self) -> bool:
        return self.env.get_replacement(self.spec) is not None

    def get_replacement(self) -> Any | None:
        return None

    def get_unused_inputs(self) -> Iterable[str]:
        return ("model", "tools") if self.has_custom_agent else ()

    def validate_custom_agent(self) -> Iterable[Problem]:
        agent = self.env.get_replacement(self.spec)
        if isinstance(agent, type) or not (callable(agent) or hasattr(agent, "ainvoke")):
            cause = f"Its replacement is a {type(agent).__name__}, which is not a Runnable or a function."
            yield Problem("bad-replacement", cause, "Pass an agent that takes messages. Compile a StateGraph first.")

    @cached_property
    def _custom_agent(self) -> CustomAgent:
        from orchestrator.core.llm.custom_agent import CustomAgent

        return CustomAgent(self.env.get_replacement(self.spec))

    async def call_custom_agent(self, ctx: Context, messages: Sequence[Message]) -> str:
        def create_stub_answer() -> str:
            ctx.run.add_notice(f'Stand-in for your own agent in "{self.title}"')
            ctx.emit_text(text := f"[Dry run: a stand-in for your own agent answers as {self.title}.]")
            return text

        return await self.env.policy.await_service(
            lambda: self._custom_agent.request_answer(ctx, messages), stub=create_stub_answer
        )
