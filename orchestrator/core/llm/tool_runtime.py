"""The arguments that a user's tool receives from the run instead of from the model, such as `ToolRuntime`."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from langchain_core.runnables.config import ContextThreadPoolExecutor, RunnableConfig, ensure_config, run_in_executor
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool
from langchain_core.tools.base import get_all_basemodel_annotations
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.runtime import DEFAULT_RUNTIME, Runtime, get_runtime
from pydantic import BaseModel, PlainSerializer, create_model

from orchestrator.core.llm.tool_interrupts import invoke_as_task
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.private_api import get_parent_config
from orchestrator.core.types import events
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.messages import Message

type _Injector = Callable[[ToolRuntime[Any, Any]], Any]
_Opaque = Annotated[Any, InjectedToolArg, PlainSerializer(lambda _: None)]


class InjectingTool:
    """A user's tool, called with the values that the run supplies."""

    def __init__(self, tool: BaseTool, all_tools: Iterable[BaseTool]) -> None:
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        hints = get_all_basemodel_annotations(tool.get_input_schema())
        if function:  # An explicit schema omits the injected parameters.
            hints = _read_type_hints(function) | hints
        self._injectors = {name: injector for name, hint in hints.items() if (injector := _find_injector(hint))}
        self._tool, self._all_tools = _add_coroutine(_disable_validation(tool, self._injectors)), list(all_tools)

    async def invoke_tool(self, ctx: Context, call: dict[str, Any], conversation: Sequence[Message]) -> Any:
        """Return the tool's message for LangChain's `call`. Injected values replace any that the model sent."""
        arguments = call["args"] | self._build_injected_arguments(ctx, call["id"], conversation)
        return await _invoke_user_tool(ctx, self._tool, call | {"args": arguments})

    async def invoke_with_arguments(
        self, ctx: Context, arguments: dict[str, Any], conversation: Sequence[Message]
    ) -> Any:
        """Return the tool's own return value for `arguments`, which a node supplies without a model's tool call."""
        injected = self._build_injected_arguments(ctx, ctx.key, conversation)
        return await _invoke_user_tool(ctx, self._tool, arguments | injected)

    def _build_injected_arguments(self, ctx: Context, call_id: str, conversation: Sequence[Message]) -> dict[str, Any]:
        if not self._injectors:
            return {}
        runtime = _build_tool_runtime(ctx, call_id, conversation, self._all_tools)
        return {name: inject(runtime) for name, inject in self._injectors.items()}


async def _invoke_user_tool(ctx: Context, tool: BaseTool, tool_input: Any) -> Any:
    """Invoke `tool` with the caller's configuration, context, store and stream writer."""
    context, store = get_caller_objects(ctx)
    runtime = get_graph_runtime().override(context=context, store=store, stream_writer=create_stream_writer(ctx))
    return await invoke_as_task(ctx, tool, tool_input, _build_tool_config(ctx), runtime)


def _add_coroutine(tool: BaseTool) -> BaseTool:
    """Return `tool` with a coroutine that calls its synchronous function in a new thread, if it has no coroutine.

    LangChain would use the event loop's executor, whose few threads also serve name resolution and all other runs.
    """
    # A subclass may override `_run`, which a coroutine would bypass.
    if not (type(tool) is StructuredTool or type(tool) is Tool) or tool.coroutine or not (function := tool.func):
        return tool

    @wraps(function)
    async def call_in_thread(*arguments: Any, **keywords: Any) -> Any:
        executor = ContextThreadPoolExecutor(1)
        try:
            return await run_in_executor(executor, partial(function, *arguments, **keywords))
        finally:
            executor.shutdown(wait=False)

    return tool.model_copy(update={"coroutine": call_in_thread})


def _disable_validation(tool: BaseTool, names: Iterable[str]) -> BaseTool:
    """Return `tool` with a schema that passes the parameters `names` through.

    LangChain serializes all arguments, which would traverse the caller's context and quote it in a warning.
    """
    schema = tool.args_schema
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return tool
    fields: dict[str, Any] = {name: (_Opaque, None) for name in names if name in schema.model_fields}
    if not fields:
        return tool
    return tool.model_copy(update={"args_schema": create_model(schema.__name__, __base__=schema, **fields)})


def _read_type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except NameError, TypeError:  # With an explicit schema, the function need not have readable hints.
        return {}


def _find_injector(hint: Any) -> _Injector | None:
    for part in (hint, *get_args(hint)):
        if (get_origin(part) or part) is ToolRuntime:
            return lambda runtime: runtime
        if part is InjectedStore or isinstance(part, InjectedStore):
            return _require_store
        if part is InjectedState or isinstance(part, InjectedState):
            return partial(_select_state, getattr(part, "field", None))
    return None


def _require_store(runtime: ToolRuntime[Any, Any]) -> Any:
    if runtime.store is None:
        raise FlowError("It has an `InjectedStore` parameter, but the run has no store.", "Compile with `store=`.")
    return runtime.store


def _select_state(field: str | None, runtime: ToolRuntime[Any, Any]) -> Any:
    return runtime.state[field] if field else runtime.state


def get_graph_runtime() -> Runtime[Any]:
    """Return the runtime of the LangGraph vertex that is executing, or an empty one."""
    config = get_parent_config()
    return (get_runtime() if config and config.get("configurable") else None) or DEFAULT_RUNTIME


def get_caller_objects(ctx: Context) -> tuple[Any, Any]:
    """Return the context and the store that the caller passed to the flow, or else to the executing graph."""
    invocation, runtime = ctx.run.invocation, get_graph_runtime()
    return (
        runtime.context if invocation.context is None else invocation.context,
        runtime.store if invocation.store is None else invocation.store,
    )


def _build_tool_config(ctx: Context) -> RunnableConfig:
    """Return the current configuration with the caller's `configurable` entries."""
    config = ensure_config()
    config["configurable"] = {**ctx.run.invocation.configurable, **config["configurable"]}
    return config


def _build_tool_runtime(
    ctx: Context, call_id: str, conversation: Sequence[Message], tools: Iterable[BaseTool]
) -> ToolRuntime[Any, Any]:
    context, store = get_caller_objects(ctx)
    config = _build_tool_config(ctx)
    config["configurable"]["thread_id"] = ctx.run.result.session
    messages = [message.to_langchain().model_copy() for message in conversation if message.role != "system"]
    return ToolRuntime(
        state={"messages": messages, "state": ctx.state},
        context=context,
        config=config,
        stream_writer=create_stream_writer(ctx),
        tool_call_id=call_id,
        store=store,
        tools=list(tools),
    )


def create_stream_writer(ctx: Context) -> Callable[[Any], None]:
    """Return a function that emits a `Custom` event, or else writes to the custom stream of the executing graph."""
    if (listener := ctx.run.invocation.listener) is None:
        return get_graph_runtime().stream_writer
    emit_event, redact = bind_to_loop(listener), ctx.run.passwords.redact_value
    return lambda data: emit_event(events.Custom(*ctx.event_source, redact(data)))


def bind_to_loop(function: Callable[[Any], object]) -> Callable[[Any], None]:
    """Return a function that any thread can call, and that calls `function` on the running event loop."""
    loop, loop_thread = asyncio.get_running_loop(), threading.get_ident()

    def call_on_loop(argument: Any) -> None:
        if threading.get_ident() == loop_thread:
            function(argument)
        else:
            loop.call_soon_threadsafe(function, argument)

    return call_on_loop
