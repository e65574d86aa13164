"""Adapts a text completion model to LangChain's chat model interface."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, get_buffer_string
from langchain_core.outputs import ChatGeneration, ChatResult

from orchestrator.core.types.errors import RunError


class CompletionChatModel(BaseChatModel):
    model: str
    max_tokens: int | None = None
    complete_prompt: Callable[[str], Awaitable[AIMessage]]
    parameters: dict[str, Any] = {}
    """The request parameters, which are part of the cache key."""

    @property
    def _llm_type(self) -> str:
        return "completion"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, **self.parameters}

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Any:
        raise RunError(
            f"The model {self.model!r} is a text completion model and cannot call tools.", "Use a chat model."
        )

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        prompt = messages[0].text if len(messages) == 1 else f"{get_buffer_string(messages)}\nAI:"
        return ChatResult(generations=[ChatGeneration(message=await self.complete_prompt(str(prompt)))])

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        raise TypeError(f"The model {self.model} is asynchronous, and works only within a flow's run.")
