"""A chain or agent, exposed to another agent as a tool."""

from typing import Any

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.fields import Wired
from orchestrator.core.types.messages import Message
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.chatflow.chains import Answerer
from orchestrator.nodes.tools.base import ToolNode


class ChainTool(ToolNode, export="chainTool"):
    """Exposes a chain or an agent as a tool."""

    name: str
    """The tool name that the model receives."""
    description: str = ""
    """The tool description that the model receives."""
    base_chain: Wired[Answerer]
    """The chain or agent that answers the tool's input."""

    def offer(self) -> Offer:
        return Offer(self.name, self.description)

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        with ctx.enter_nested_step(self.base_chain) as nested:
            answer = await self.base_chain.respond(nested, Message("user", arguments["input"]))
            nested.step.input, nested.step.output = arguments["input"], answer
        return answer
