"""The model of a dry run, which identifies itself, calls each tool once, and cycles through enum choices."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable

from orchestrator.core.llm.json_schema import Schema
from orchestrator.core.runtime.context import current_context


def generate_sample_value(schema: Schema, text: str = "dry run") -> Any:
    """Return a value that matches `schema`. Repeated calls in a run cycle through the choices of an enum."""
    schema = next(iter(schema.get("anyOf", ())), schema)
    kind = schema.get("type")
    kind = kind[0] if isinstance(kind, list) else kind
    if choices := sorted(schema.get("enum", ()), key=lambda choice: str(choice).upper() in ("FINISH", "END")):
        return choices[current_context.get().run.increment_counter(f"choices {choices}") % len(choices)]
    if kind == "object" or "properties" in schema:
        return {name: generate_sample_value(field, text) for name, field in schema.get("properties", {}).items()}
    if kind == "array":
        return [generate_sample_value(schema.get("items", {}), text)]
    return {"number": 1, "integer": 1, "boolean": True}.get(str(kind), text)


class StubChatModel(BaseChatModel):
    replaces: str

    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def bind_tools(self, tools: Sequence[Any], *, tool_choice: Any = None, **_: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[tool["function"] for tool in tools if "function" in tool], forced=tool_choice)

    def _build_reply(
        self, messages: list[BaseMessage], tools: Sequence[Schema] = (), forced: Any = None, **_: Any
    ) -> AIMessage:
        text = f"[Dry run: a stand-in for {self.replaces} answers as {current_context.get().step.agent}.]"
        if tools and (forced or not any(isinstance(message, ToolMessage) for message in messages)):
            number = current_context.get().run.increment_counter("tool calls")
            calls = [
                {
                    "id": f"dry_{number}_{index}",
                    "name": tool["name"],
                    "args": generate_sample_value(tool.get("parameters", {}), text if forced else "dry run"),
                }
                for index, tool in enumerate(tools)
            ]
            return AIMessage("", tool_calls=calls)
        return AIMessage(text)

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._build_reply(messages, **kwargs))])

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        reply = self._build_reply(messages, **kwargs)
        if reply.tool_calls:
            yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_calls=reply.tool_calls))
        for word in re.findall(r"\S+\s*", reply.text):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
