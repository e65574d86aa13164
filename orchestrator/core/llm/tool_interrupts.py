"""LangGraph's `interrupt`, `get_stream_writer` and `get_store` within a user's tool, for every entry point."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime

from orchestrator.core.llm.graph_internals import add_task_entries
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.json_codec import decode_json, encode_lossless_json
from orchestrator.core.types.pause import Pending


async def invoke_as_task(
    ctx: Context, tool: BaseTool, tool_call: Any, config: RunnableConfig, runtime: Runtime[Any]
) -> Any:
    """Invoke `tool`. An `interrupt` in it pauses the run, and returns the answer when the tool runs again."""
    journal, key = ctx.run.journal, f"interrupts:{ctx.key}"

    def request_answer(value: Any) -> Any:
        return ctx.request_human_input(Pending("interrupt", to_text(value), details={"value": value})).value

    # The journal has the values of earlier interrupts, so that the tool runs once per answer.
    values = journal.get_entry(key) or []
    answers = [request_answer(value) for value in values]
    while True:
        try:
            return await tool.ainvoke(tool_call, add_task_entries(config, runtime, answers))
        except GraphInterrupt as raised:
            value = decode_json(encode_lossless_json(raised.args[0][0].value))
        journal.set_entry(key, values := [*values, ctx.run.passwords.redact_value(value)])
        answers.append(request_answer(values[-1]))
