"""Spans for LangChain's callback handlers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context as VariableContext
from typing import TYPE_CHECKING, Any

from orchestrator.core.types.pause import RunPaused

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from orchestrator.core.runtime.context import Context


async def run_in_span[T](
    work: Awaitable[T], config: RunnableConfig, inputs: dict[str, Any], describe_outputs: Callable[[T], dict[str, Any]]
) -> T:
    """Await `work` in a span named `config["run_name"]`, which is the parent of the spans that `work` starts."""
    from langchain_core.runnables.config import (
        ensure_config,
        get_async_callback_manager_for_config,
        patch_config,
    )

    from orchestrator.core.runtime.private_api import set_parent_config

    config = ensure_config(config)
    span = await get_async_callback_manager_for_config(config).on_chain_start(
        None, inputs, config.get("run_id"), name=config["run_name"]
    )
    try:
        with set_parent_config(patch_config(config, callbacks=span.get_child())):
            value = await work
    except RunPaused:
        await span.on_chain_end({"paused": True})
        raise
    except BaseException as error:
        await span.on_chain_error(error)
        raise
    await span.on_chain_end(describe_outputs(value))
    return value


async def run_without_spans[T](work: Awaitable[T]) -> T:
    """Await `work` in a task with no context variables, so that it reaches no callback handler."""
    from langsmith import tracing_context

    async def await_work() -> T:
        with tracing_context(enabled=False):  # An environment variable can also enable tracing.
            return await work

    return await asyncio.create_task(await_work(), context=VariableContext())


def trace_step[T](ctx: Context, work: Awaitable[T], get_output: Callable[[T], Any]) -> Awaitable[T]:
    """Return `work` in a span named after the step of `ctx`, or unchanged if there is no callback handler."""
    if not ctx.run.invocation.is_traced:
        return work
    step, redact = ctx.step, ctx.run.passwords.redact_value
    inputs = {"node": step.node, "type": step.type}
    return run_in_span(work, {"run_name": step.agent}, inputs, lambda value: {"output": redact(get_output(value))})
