"""Create tools, describe LangChain tools to a model, and execute their calls."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PlainValidator

from orchestrator.core.http.blocked_address import is_blocked_address
from orchestrator.core.llm.json_schema import ArgumentValidator, Schema
from orchestrator.core.runtime.context import Context, current_context
from orchestrator.core.templating.node_names import assign_tool_names, find_unused_name
from orchestrator.core.types import events
from orchestrator.core.types.errors import FlowError, LimitError, OrchestratorError, Problem, RunError, StorageError
from orchestrator.core.types.fields import flatten_list
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message, ToolCall
from orchestrator.core.types.pause import RunPaused
from orchestrator.core.types.result import Source, Step, ToolUse

if TYPE_CHECKING:
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import BaseTool

    from orchestrator.core.llm.tool_runtime import InjectingTool

_FATAL_CODES = frozenset({FlowError.code, LimitError.code, StorageError.code, "not-recorded"})
current_conversation: ContextVar[tuple[Step, Sequence[Message]]] = ContextVar("conversation")
"""The step whose tool loop is executing tools, and its messages up to the reply that called them."""


@dataclass(frozen=True)
class StateUpdate:
    """An item of `ToolOutput.extras` with the state entries that the tool changed."""

    entries: dict[str, Any]


def create_tool(
    name: str,
    description: str,
    schema: Schema,
    work: Callable[[Context, dict[str, Any]], Awaitable[Any]],
    *,
    return_direct: bool = False,
    repeatable: bool = False,
    local: bool = True,
) -> BaseTool:
    """Create a LangChain tool from a coroutine function.

    Args:
        name: The tool's name.
        description: The description that the model receives.
        schema: The JSON Schema of the arguments.
        work: The implementation, called as `work(ctx, arguments)`. It may return a `ToolOutput`.
        return_direct: Whether the tool's result is the agent's answer.
        repeatable: Whether the tool has no side effects, so that its result need not be flushed to disk.
        local: Whether all external calls use `Environment.call_external`, so that a replay executes the tool.

    Returns:
        An asynchronous tool that can be called only within a run.
    """
    from orchestrator.core.llm.function_tool import FunctionTool

    return FunctionTool(
        name=name,
        description=description,
        args_schema=schema,
        work=work,
        return_direct=return_direct,
        metadata={"repeatable": repeatable, "local": local},
    )


def to_langchain_tool(value: Any) -> BaseTool:
    """Return a user's LangChain tool unchanged, or convert a callable to one."""
    from langchain_core.tools import BaseTool

    from orchestrator.core.llm.callables import convert_callable

    if isinstance(value, BaseTool):
        return value
    if not callable(value):
        raise FlowError(f"The node received a {type(value).__name__} where it needs a tool.", "Connect a tool.")
    return convert_callable(value)


def is_reportable(ctx: Context, problems: Iterable[Problem]) -> bool:
    """Return whether a tool's failure goes to the agent. No retry can fix a missing dependency or a limit."""
    return ctx.run.env.settings.on_tool_error == "report" and not any(
        problem.code in _FATAL_CODES or is_blocked_address(problem.code) or problem.code.startswith("missing-")
        for problem in problems
    )


class Toolset:
    """The tools of one agent."""

    def __init__(self, tools: Iterable[Any] = (), *, strict: bool = False) -> None:
        self.raw_tools = list(tools)
        self.strict = strict
        """Whether every tool error fails the run, because there is no model to report it to."""
        self._user_tools: dict[str, InjectingTool] = {}

    def __bool__(self) -> bool:
        return bool(self.raw_tools)

    @cached_property
    def _originals(self) -> list[BaseTool]:
        return [to_langchain_tool(value) for value in self.raw_tools]

    @cached_property
    def tools(self) -> dict[str, BaseTool]:
        """One tool per item of `raw_tools`, in the same order, each with a distinct name that providers accept."""
        names = assign_tool_names([tool.name for tool in self._originals])
        return {
            name: tool if tool.name == name else tool.model_copy(update={"name": name})
            for name, tool in zip(names, self._originals, strict=True)
        }

    @cached_property
    def definitions(self) -> list[dict[str, Any]]:
        """The tool definitions in OpenAI's format."""
        from langchain_core.utils.function_calling import convert_to_openai_tool

        return [convert_to_openai_tool(tool) for tool in self.tools.values()]

    @cached_property
    def _parameters(self) -> dict[str, ArgumentValidator]:
        return {
            name: ArgumentValidator(
                definition["function"].get("parameters", {}), tool.tool_call_schema if tool.args_schema else None
            )
            for (name, tool), definition in zip(self.tools.items(), self.definitions, strict=True)
        }

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """Offered names by case-folded offered or original name. The first match wins."""
        pairs = [*zip(self.tools, self.tools, strict=True)]
        pairs += zip((tool.name for tool in self._originals), self.tools, strict=True)
        return {alias.casefold(): name for alias, name in reversed(pairs)}

    def resolve_call(self, call: ToolCall) -> ToolCall:
        """Return the call with its tool's offered name, or with a valid name that matches no tool if it is unknown."""
        if call["name"] in self.tools:
            return call
        name = self._aliases.get(call["name"].casefold()) or find_unused_name(call["name"], self._aliases)
        return {**call, "name": name}

    def validate_call(self, call: ToolCall) -> str | None:
        """Return an error message for the model if `call` is invalid, and otherwise None."""
        if call["name"] not in self.tools:
            return f"There is no tool {call['name']}. The tools are: {', '.join(self.tools)}."
        validation_error = call.get("error") or self._parameters[call["name"]].find_error(call["args"])
        return (
            validation_error
            and f"The arguments for {call['name']} could not be used ({validation_error}). Correct them."
        )

    def is_return_direct(self, call: ToolCall) -> bool:
        """Return whether the result of `call` is the answer, provided that the call succeeds."""
        return call["name"] in self.tools and self.tools[call["name"]].return_direct and not self.validate_call(call)

    async def call_tool(self, ctx: Context, call: ToolCall) -> ToolUse:
        """Execute `call` once per run. The caller records it on the step, which keeps concurrent calls in order."""
        if call["name"] in self.tools:
            ctx.record_call(self.raw_tools[list(self.tools).index(call["name"])])
        if error_message := self.validate_call(call):
            use = ToolUse(call["name"], call["args"], error_message, error=error_message)
            if call["name"] not in self.tools:
                return use
            return await ctx.run_once(ToolUse, partial(_emit_invalid_call, call, use), request=use)
        metadata = self.tools[call["name"]].metadata or {}
        work, request = partial(self._trace_call, call), (call["name"], call["args"])
        return await ctx.run_once(ToolUse, work, request=request, durable=not metadata.get("repeatable"))

    async def _trace_call(self, call: ToolCall, ctx: Context) -> ToolUse:
        """Execute the call between its two events, and pass it through the recording if there is one."""
        from orchestrator.core.llm.function_tool import FunctionTool

        name, tool = call["name"], self.tools[call["name"]]
        ctx.run.emit_event(events.ToolCalled(*ctx.event_source, call["id"], name, call["args"]))
        token = current_context.set(ctx)
        try:
            env, stub = ctx.run.env, None if isinstance(tool, FunctionTool) else partial(_call_stub, call, ctx)
            work = partial(env.policy.call_service, partial(self._execute_call, call, ctx), stub=stub)
            use = await (
                work()
                if (tool.metadata or {}).get("local")
                else env.call_external("tool", work, tool=name, arguments=call["args"])
            )
        finally:
            current_context.reset(token)
        ctx.run.emit_event(events.ToolReturned(*ctx.event_source, call["id"], use))
        return use

    async def _execute_call(self, call: ToolCall, ctx: Context) -> ToolUse:
        """Return the tool's result or its reportable error. Raise any other error."""
        name = call["name"]
        arguments = self._parameters[name].drop_nulls(call["args"])
        try:
            tool_call = {"type": "tool_call", "id": call["id"], "name": name, "args": arguments}
            message = await self._invoke_tool(ctx, tool_call)
        except RunPaused:
            raise
        except OrchestratorError as error:
            return self._handle_error(ctx, call, error)
        except Exception as error:
            failure = RunError(f"{type(error).__name__}: {error}", code="tool")
            failure.__cause__ = error
            return self._handle_error(ctx, call, failure)
        if self.strict and message.status == "error":
            ctx.run.env.policy.tolerate_error(RunError(f"The tool {name} failed: {message.text}", code="tool"))
        return convert_tool_message(ctx, call, message)

    def _invoke_tool(self, ctx: Context, call: dict[str, Any]) -> Awaitable[Any]:
        from orchestrator.core.llm.function_tool import FunctionTool

        if isinstance(tool := self.tools[call["name"]], FunctionTool):
            return tool.ainvoke(call)
        if tool.name not in self._user_tools:
            from orchestrator.core.llm.tool_runtime import InjectingTool

            self._user_tools[tool.name] = InjectingTool(tool, self.tools.values())
        step, conversation = current_conversation.get((None, ()))
        if step is not ctx.step:  # The node calls the tool without a tool loop.
            conversation = [*ctx.run.history, ctx.run.question]
        return self._user_tools[tool.name].invoke_tool(ctx, call, conversation)

    def _handle_error(self, ctx: Context, call: ToolCall, error: OrchestratorError) -> ToolUse:
        prefix, problems = f"The tool {call['name']} failed", error.problems
        is_fatal = isinstance(error, FlowError) or not is_reportable(ctx, problems)
        if self.strict or is_fatal:
            error.problems = [problem.with_context(prefix) for problem in problems]
            if is_fatal:
                raise error
            ctx.run.env.policy.tolerate_error(error)
        cause = ctx.run.passwords.redact_text("\n".join(problem.cause for problem in problems))
        return ToolUse(call["name"], call["args"], f"{prefix}: {cause}", error=cause)


Tools = Annotated[Toolset, PlainValidator(lambda inputs: Toolset(flatten_list(inputs)))]
"""The field type of an input that takes tools."""
EMPTY_TOOLSET = Toolset()


async def _call_stub(call: ToolCall, ctx: Context) -> ToolUse:
    ctx.run.add_notice(f'Stand-in for the tool {call["name"]} in "{ctx.step.agent}"')
    return ToolUse(call["name"], call["args"], f"[Dry run: a stand-in for the tool {call['name']}.]")


async def _emit_invalid_call(call: ToolCall, use: ToolUse, ctx: Context) -> ToolUse:
    """Emit the two events of a call that was not executed because its arguments are invalid."""
    ctx.run.emit_event(events.ToolCalled(*ctx.event_source, call["id"], call["name"], call["args"]))
    ctx.run.emit_event(events.ToolReturned(*ctx.event_source, call["id"], use))
    return use


def convert_tool_message(ctx: Context, call: ToolCall, message: ToolMessage) -> ToolUse:
    from langchain_core.documents import Document

    # LangChain treats a list of strings as content blocks, and `text` would concatenate them.
    has_blocks = all(isinstance(item, dict) for item in message.content)
    redact = ctx.run.passwords.redact_value
    output = redact((has_blocks and str(message.text)) or to_text(message.content))
    extras = flatten_list(message.artifact or [])
    return ToolUse(
        call["name"],
        call["args"],
        output,
        [Source(redact(item.page_content), redact(item.metadata)) for item in extras if isinstance(item, Document)],
        [redact(item) for item in extras if isinstance(item, dict)],
        next((item.entries for item in extras if isinstance(item, StateUpdate)), {}),
        error=(output or "The tool failed.") if message.status == "error" else "",
    )
