"""Execution of a user's agent as a step, with its model calls and tool calls reported like those of a node."""

import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, get_origin, is_typeddict
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langchain_core.outputs import LLMResult
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.utils.pydantic import get_fields
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime

from orchestrator.core.llm.call_recorder import CallRecorder
from orchestrator.core.llm.graph_internals import add_task_entries
from orchestrator.core.llm.model_call import check_model_limits, record_usage
from orchestrator.core.llm.tool_runtime import bind_to_loop, create_stream_writer, get_caller_objects
from orchestrator.core.llm.toolset import convert_tool_message
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.private_api import set_parent_config
from orchestrator.core.types import events
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message, ToolCall
from orchestrator.core.types.result import ToolUse


@dataclass(frozen=True)
class _AgentReply:
    text: str
    uses: list[ToolUse]


class _MessageList(list[BaseMessage]):
    """Messages that can also be read as `state["messages"]`, because an unannotated function may expect either."""

    def __getitem__(self, key: Any) -> Any:
        return self if key == "messages" else super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self if key == "messages" else default


class CustomAgent:
    """A user's Runnable or function from messages to messages."""

    def __init__(self, agent: Any) -> None:
        self._runnable: Runnable[Any, Any] = coerce_to_runnable(agent)
        self._takes_state = isinstance(agent, Pregel) or _has_dict_input(self._runnable)

    async def request_answer(self, ctx: Context, messages: Sequence[Message]) -> str:
        """Return the text of the agent's last message. The agent completes at most once per step, also on a resume."""
        reporter = (_StreamingReporter if ctx.run.streaming else _Reporter)(ctx)

        async def invoke_agent(inner: Context) -> _AgentReply:
            return _AgentReply(await self._invoke_runnable(inner, messages, reporter), reporter.list_tool_uses())

        try:
            reply = await ctx.run_once(_AgentReply, invoke_agent, request=tuple(messages), durable=True)
        except Exception:
            ctx.step.tools += reporter.list_tool_uses()
            raise
        ctx.step.tools += reply.uses
        ctx.record_sources([source for use in reply.uses for source in use.sources])
        if not reporter.streamed_text.endswith(reply.text):
            ctx.emit_text(reply.text)
        return reply.text

    async def _invoke_runnable(self, ctx: Context, messages: Sequence[Message], reporter: _Reporter) -> str:
        # LangGraph assigns ids to the messages that it receives, and the originals are shared with other steps.
        inputs = [message.to_langchain().model_copy() for message in messages]
        (context, store), write_custom = get_caller_objects(ctx), create_stream_writer(ctx)
        runnable, current = self._runnable, ensure_config()
        # The step passes the whole conversation, so an agent with a checkpointer gets a new thread each time.
        configurable = {**ctx.run.invocation.configurable, "thread_id": str(uuid4())}
        inherited = RunnableConfig(callbacks=current["callbacks"], tags=current["tags"], metadata=current["metadata"])
        agent_input: Any = {"messages": inputs} if self._takes_state else _MessageList(inputs)
        output = None
        with set_parent_config({}):  # Otherwise the agent would become a subgraph on our checkpointer.
            config = merge_configs(inherited, {"callbacks": [reporter], "configurable": configurable})
            if not isinstance(runnable, Pregel):
                runtime = Runtime(context=context, store=store, stream_writer=write_custom)
                try:
                    output = await runnable.ainvoke(agent_input, add_task_entries(config, runtime, ()))
                except GraphInterrupt as raised:
                    output = {"__interrupt__": raised.args}
                return _extract_answer(output, inputs)
            if runnable.store is None and store is not None:
                runnable = runnable.copy({"store": store})
            chunks: Any = runnable.astream(agent_input, config, context=context, stream_mode=["values", "custom"])
            async with aclosing(chunks):
                async for mode, chunk in chunks:
                    if mode == "custom":
                        write_custom(chunk)
                    else:
                        output = chunk
        return _extract_answer(output, inputs)


def _has_dict_input(runnable: Runnable[Any, Any]) -> bool:
    """Return whether `runnable` declares or implies an input of the form `{"messages": [...]}`."""
    fields: dict[str, Any] = get_fields(runnable.get_input_schema())
    annotation = getattr(fields.get("root"), "annotation", None)
    return "messages" in fields or is_typeddict(annotation) or (get_origin(annotation) or annotation) is dict


def _extract_answer(output: Any, inputs: Sequence[BaseMessage]) -> str:
    if isinstance(output, Mapping) and "__interrupt__" in output:
        raise RunError(
            "The agent in `replace` called `interrupt()`, but only the flow's own steps and tools can pause a run.",
            "Ask for approval in a step of the flow.",
            code="agent",
        )
    value = output.get("messages", output) if isinstance(output, Mapping) else getattr(output, "messages", output)
    last: Any = (value[-1] if value else None) if isinstance(value, list) else value
    fix = 'Return a message, a list of messages, or a dict with "messages".'
    try:
        (message,) = convert_to_messages([last])
    except ValueError, NotImplementedError:
        cause = f"The agent in `replace` returned a {type(output).__name__} that has no message."
        raise RunError(cause, fix, code="agent") from None
    if any(message is sent for sent in inputs):
        raise RunError("The agent in `replace` added no message to the conversation.", fix, code="agent")
    return str(message.text)


class _Reporter(BaseCallbackHandler):
    """Converts an agent's callbacks to events, usage and tool uses. LangChain may call it from any thread."""

    run_inline = raise_error = True

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._call_on_loop = ctx, bind_to_loop(lambda action: action())
        self._emit_event = bind_to_loop(ctx.run.emit_event)
        self._model_calls: dict[UUID, tuple[CallRecorder, float]] = {}
        self._calls: dict[UUID, ToolCall] = {}
        self._uses: dict[UUID, ToolUse] = {}
        self._tokens: list[str] = []

    @property
    def streamed_text(self) -> str:
        return "".join(self._tokens)

    def list_tool_uses(self) -> list[ToolUse]:
        return [self._uses[run_id] for run_id in self._calls if run_id in self._uses]

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        check_model_limits(self._ctx)
        model: Any = SimpleNamespace(model_name=(details.get("metadata") or {}).get("ls_model_name") or "unknown")
        tools = (details.get("invocation_params") or {}).get("tools") or ()
        recorder = CallRecorder(self._ctx, model, list(map(Message.from_langchain, messages[0])), tools)
        self._model_calls[run_id] = recorder, time.perf_counter()

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._model_calls:
            recorder, start_time = self._model_calls.pop(run_id)
            reply: AIMessage = getattr(response.generations[0][0], "message", AIMessage(""))
            seconds = time.perf_counter() - start_time
            self._call_on_loop(lambda: recorder.record_reply(reply, record_usage(self._ctx, reply, seconds)))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._model_calls:
            recorder = self._model_calls.pop(run_id)[0]
            self._call_on_loop(lambda: recorder.record_error(error))

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **details: Any) -> None:
        arguments = {"input": input_str} if (inputs := details.get("inputs")) is None else inputs
        call_id = details.get("tool_call_id") or str(run_id)
        self._calls[run_id] = ToolCall(id=call_id, name=serialized["name"], args=arguments)
        self._emit_event(events.ToolCalled(*self._ctx.event_source, call_id, serialized["name"], arguments))

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        message = output if isinstance(output, ToolMessage) else ToolMessage(to_text(output), tool_call_id="")
        self._end_tool_call(run_id, message)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._end_tool_call(run_id, ToolMessage(f"{type(error).__name__}: {error}", tool_call_id="", status="error"))

    def _end_tool_call(self, run_id: UUID, message: ToolMessage) -> None:
        call = self._calls[run_id]
        use = self._uses[run_id] = convert_tool_message(self._ctx, call, message)
        self._emit_event(events.ToolReturned(*self._ctx.event_source, call["id"], use))


class _StreamingReporter(_Reporter):
    """Also reports tokens. A chat model streams within `invoke` if a handler has the two `tap_output` methods."""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if text := str(chunk.text if chunk else token):
            self._tokens.append(text)
            self._emit_event(events.Token(*self._ctx.event_source, text, "draft" if self._ctx.answering else "aside"))

    def tap_output_aiter[T](self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def tap_output_iter[T](self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output
