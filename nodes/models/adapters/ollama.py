"""`ChatOllama` with forced tool calls, which Ollama lacks, implemented as schema-constrained replies."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_ollama import ChatOllama

from orchestrator.nodes.models.adapters.message_order import OrderedChatModel


class StrictChatOllama(OrderedChatModel, ChatOllama):
    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Bind `tools`. A forced call becomes a JSON reply, which also works for models without tool support."""
        if tool_choice and len(tools) == 1:
            return self.bind(format=convert_to_openai_tool(tools[0])["function"]["parameters"], **kwargs)
        return super().bind_tools(tools, **kwargs)

    def prepare_messages(self, messages: Sequence[BaseMessage], options: dict[str, Any]) -> list[BaseMessage]:
        if isinstance(schema := options.get("format"), dict):  # Ollama enforces it but omits it from the prompt.
            messages = [*messages, HumanMessage(f"Answer with JSON that fits this schema: {json.dumps(schema)}")]
        return super().prepare_messages(messages, options)
