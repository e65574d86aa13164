"""A flow as a LangChain tool."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool

from orchestrator.core.llm.tool_runtime import get_caller_objects, get_graph_runtime
from orchestrator.core.runtime.context import current_context
from orchestrator.core.templating.node_names import assign_tool_names
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.result import Result
from orchestrator.engine.sync import run_sync


def create_flow_tool(run_turn: Callable[..., Coroutine[Any, Any, Result]], name: str, description: str) -> BaseTool:
    """Return a tool that calls `run_turn` with the context and the configuration of the calling agent."""

    async def run_flow_async(question: str) -> str:
        ctx = current_context.get(None)
        context = get_caller_objects(ctx)[0] if ctx else get_graph_runtime().context
        result = await run_turn(question, context=context, config={"configurable": ensure_config()["configurable"]})
        if result.pending:  # Returning the prompt would invite the calling model to answer for the person.
            error = RunError(
                f"The flow {name} paused for human input: {result.pending.prompt}",
                f'Answer it with `resume(answer, session="{result.session}")`.',
                code="paused",
            )
            error.result = result
            raise error
        return result.text

    def run_flow_sync(question: Annotated[str, "The complete question or task."]) -> str:
        return run_sync(run_flow_async(question))

    return StructuredTool.from_function(run_flow_sync, run_flow_async, assign_tool_names([name])[0], description)
