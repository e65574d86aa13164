"""`ChatBedrockConverse` with messages normalized to the order that the Converse API requires."""

from collections.abc import Sequence
from typing import Any

from langchain_aws import ChatBedrockConverse
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable

from orchestrator.nodes.models.adapters.message_order import OrderedChatModel


class StrictChatBedrock(OrderedChatModel, ChatBedrockConverse):
    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Bind `tools`, and weaken a forced call to the strongest `toolChoice` that the model supports."""
        supported = self.supports_tool_choice_values or ()
        if tool_choice and "tool" not in supported:
            tool_choice = "any" if "any" in supported else None
        return super().bind_tools(tools, tool_choice=tool_choice, **kwargs)
