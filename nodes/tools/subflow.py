"""The tool that runs another flow."""

from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import AliasChoices, Field

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.fields import Json
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.subflow import call_subflow, get_subflow_requirements
from orchestrator.nodes.tools.base import ToolNode


class FlowTool(ToolNode, export=("ChatflowTool", "agentAsTool")):
    """Runs the flow that `[subflows]` binds to its ID."""

    unhonoured: ClassVar = {"baseURL": "The flow is run here, from the file that [subflows] names."}

    flow_id: str = Field(validation_alias=AliasChoices("selectedChatflow", "selectedAgentflow"))
    """The id of the flow to call, which `[subflows]` in the settings binds to a file."""
    name: str = "ask_flow"
    """The tool name that the model receives."""
    description: str = ""
    """The tool description that the model receives."""
    override_config: Json[dict[str, Any]] = {}
    """The overrides for the called flow: input values by name, `sessionId` and `vars`."""
    start_new_session: bool = False
    """Whether each call starts a new session instead of using the caller's session id."""
    use_question_from_chat: bool = False
    """Whether the user's question is sent instead of the model's argument."""
    custom_input: str = ""
    """A text that is sent instead of the model's argument."""

    def needs(self) -> Iterable[Need]:
        return get_subflow_requirements(self, self.flow_id)

    def offer(self) -> Offer:
        return Offer(self.name, self.description)

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> str:
        question = ctx.run.request.question if self.use_question_from_chat else self.custom_input or arguments["input"]
        return await call_subflow(
            ctx, self.flow_id, question, overrides=self.override_config, new_session=self.start_new_session
        )
