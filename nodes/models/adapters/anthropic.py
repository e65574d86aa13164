"""`ChatAnthropic` with messages normalized to the order that the Anthropic API requires."""

from typing import Any

from langchain_anthropic import ChatAnthropic
from pydantic import Field

from orchestrator.nodes.models.adapters.message_order import OrderedChatModel


class StrictChatAnthropic(OrderedChatModel, ChatAnthropic):
    has_default_max_tokens: bool = Field(default=False, exclude=True)
    """Whether `max_tokens`, which the API requires, is LangChain's default and not the flow's choice."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**{"has_default_max_tokens": fields.get("max_tokens") is None, **fields})
