"""The LangChain class behind the tools that nodes build."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple

from langchain_core.tools import BaseTool

from orchestrator.core.runtime.context import Context, current_context
from orchestrator.core.types.javascript_values import to_text


class ToolOutput(NamedTuple):
    """A tool's `text` for the model, and `extras`, such as documents or artifacts, for the caller."""

    text: str
    extras: Sequence[Any] = ()


class FunctionTool(BaseTool):
    """A tool that awaits `work`. A `ToolException` is sent to the model, and other errors follow `on_tool_error`."""

    work: Callable[[Context, dict[str, Any]], Awaitable[Any]]
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    handle_tool_error: Any = True

    async def _arun(self, /, **arguments: Any) -> tuple[str, Sequence[Any]]:
        # `self` is positional-only and no other parameter is declared, so that an argument can have any name.
        output = await self.work(current_context.get(), arguments)
        return output if isinstance(output, ToolOutput) else (to_text(output), ())

    def _run(self, /, **arguments: Any) -> Any:
        raise TypeError(f"The tool {self.name} is asynchronous, and works only within a flow's run.")
