"""The single entry point for calling a chat model."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler, BaseCallbackManager
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config, merge_configs

from orchestrator.core.llm.openai_transport.chat_model import FastChatOpenAI
from orchestrator.core.llm.openai_transport.messages import JsonObject, join_block_text, parse_tool_calls
from orchestrator.core.llm.openai_transport.reasoning_state import drop_invalid_state, tag_reasoning_state
from orchestrator.core.llm.openai_transport.surrogates import SurrogateBuffer, join_surrogates
from orchestrator.core.llm.replies import THINK_BLOCK_KEY
from orchestrator.core.llm.text_tool_calls import TextCallBuffer, get_tool_names, parse_text_calls
from orchestrator.core.llm.think_tags import ThinkTagSplitter, split_reasoning
from orchestrator.core.runtime.private_api import can_stream, get_parent_config

Model = Runnable[LanguageModelInput, AIMessage]
_STREAMED_FIELDS = ("content", "additional_kwargs", "tool_calls")


async def complete_chat(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    *,
    tools: Sequence[JsonObject] = (),
    force: str | None = None,
    on_token: Callable[[str], None] | None = None,
    on_thought: Callable[[str], None] | None = None,
    config: RunnableConfig | None = None,
    may_be_traced: bool = True,
    **params: Any,
) -> AIMessage:
    """Return the reply of `model` to `messages`.

    `tools` are in OpenAI's format, `force` names the tool that must be called, and `params` are additional request
    fields. With `on_token`, the reply is streamed. A reply that is not streamed is passed to `on_token` and
    `on_thought` in one call each. `may_be_traced` is False if the caller knows that neither the environment nor a
    context manager adds a callback handler, which is slow to determine.

    For every provider, a leading `<think>` block becomes reasoning, a text that consists of calls of `tools` becomes
    tool calls, and reasoning state in `messages` is sent only to the model that issued it.
    """
    messages = drop_invalid_state(messages, model, tools)
    stream = _ReplyStream(on_token, on_thought, has_tools=bool(tools)) if on_token else None
    write_token, write_thought = (stream.tokens.write, stream.on_thought) if stream else (None, on_thought)
    reply = await _invoke_model(
        model, messages, tools, force, write_token, write_thought, config, params, may_be_traced
    )
    if stream:
        fields = {name: join_surrogates(value) for name, value in vars(reply).items() if name in _STREAMED_FIELDS}
        reply = reply.model_copy(update=fields)
        stream.flush_reasoning()
    reply = _remove_think_block(reply, None if stream and stream.splitter.has_block else on_thought)
    if tools and (calls := _find_text_calls(reply, tools)):
        valid, invalid = parse_tool_calls((None, name, arguments) for name, arguments in calls)
        reply = _replace_text(reply, "", tool_calls=valid, invalid_tool_calls=invalid)
    elif stream and stream.call_buffer:
        stream.call_buffer.flush()
    tag_reasoning_state(reply, model, messages, tools)
    return reply


class _ReplyStream:
    """The filters between a model's stream and the caller's callbacks."""

    def __init__(
        self, on_token: Callable[[str], None], on_thought: Callable[[str], None] | None, *, has_tools: bool
    ) -> None:
        self.call_buffer = TextCallBuffer(on_token) if has_tools else None
        self.splitter = ThinkTagSplitter(self.call_buffer.write if self.call_buffer else on_token, on_thought)
        self.tokens = SurrogateBuffer(self.splitter.write)
        self._thoughts = SurrogateBuffer(on_thought) if on_thought else None
        self.on_thought = self._thoughts.write if self._thoughts else None

    def flush_reasoning(self) -> None:
        """Flush every filter but `call_buffer`, whose text is discarded if it is a tool call."""
        self.tokens.flush()
        self.splitter.flush()
        if self._thoughts:
            self._thoughts.flush()


def _get_text(reply: AIMessage) -> str:
    return reply.content if isinstance(reply.content, str) else str(reply.text)


def _remove_think_block(reply: AIMessage, on_thought: Callable[[str], None] | None) -> AIMessage:
    if "think>" not in (text := _get_text(reply)):
        return reply
    reasoning, answer, is_unclosed = split_reasoning(text)
    if reasoning and on_thought:
        on_thought(reasoning)
    metadata = reply.response_metadata | {THINK_BLOCK_KEY: "unclosed" if is_unclosed else "closed"}
    return reply if answer == text else _replace_text(reply, answer, response_metadata=metadata)


def _find_text_calls(reply: AIMessage, tools: Sequence[JsonObject]) -> list[tuple[str, Any]]:
    if reply.tool_calls or reply.invalid_tool_calls or "{" not in (text := _get_text(reply)):
        return []
    return parse_text_calls(text, get_tool_names(tools))


def _replace_text(reply: AIMessage, text: str, **fields: Any) -> AIMessage:
    """Return a copy of `reply` with `text` and `fields`. Content blocks other than text are kept."""
    content: str | list[str | JsonObject] = text
    if not isinstance(reply.content, str):
        blocks = [block for block in reply.content if isinstance(block, dict) and block.get("type") != "text"]
        content = [*blocks, {"type": "text", "text": text}] if text else list(blocks)
    return reply.model_copy(update={"content": content, **fields})


async def _invoke_model(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    tools: Sequence[JsonObject],
    force: str | None,
    on_token: Callable[[str], None] | None,
    on_thought: Callable[[str], None] | None,
    config: RunnableConfig | None,
    params: JsonObject,
    may_be_traced: bool,
) -> AIMessage:
    forwarder = _TokenForwarder(on_token, on_thought)
    if type(model) is FastChatOpenAI and _can_bypass_langchain(model, config, may_be_traced):
        options = {**params, "tools": list(tools)} if tools else params
        if tools and force:
            options["tool_choice"] = {"type": "function", "function": {"name": force}}
        stream = on_token is not None and can_stream(model, tools)
        if call := model.prepare_request(messages, options, stream=stream):
            if on_token and stream:
                return await call.stream_message(on_token, on_thought)
            return forwarder.forward_message(await call.fetch_message())

    runnable = _bind_tools(model, tools, force) if tools else model
    if on_token is None:
        return forwarder.forward_message(await runnable.ainvoke(messages, config, **params))
    if isinstance(model, BaseChatModel) and _is_cached(model):
        # `astream` bypasses the cache, so stream from within `ainvoke`.
        config = merge_configs(ensure_config(config), {"callbacks": [forwarder]})
        if can_stream(model, tools):
            params["stream"] = True
        reply = await runnable.ainvoke(messages, config, **params)
        return reply if forwarder.has_streamed else forwarder.forward_message(reply)
    async with aclosing(cast(AsyncGenerator[AIMessage], runnable.astream(messages, config, **params))) as chunks:
        return _merge_chunks([forwarder.forward_message(chunk) async for chunk in chunks])


def _is_cached(model: BaseChatModel) -> bool:
    return get_llm_cache() is not None if model.cache is None else model.cache is not False


def _can_bypass_langchain(model: BaseChatModel, config: RunnableConfig | None, may_be_traced: bool) -> bool:
    """Return whether no rate limiter, cache, output conversion or callback handler applies to the call."""
    if model.rate_limiter or model.output_version == "v1" or _is_cached(model):
        return False
    callbacks = config.get("callbacks") if config else None
    if callbacks is None and (parent_config := get_parent_config()):
        callbacks = parent_config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):  # `configure` would copy all its tags and metadata.
        callbacks = callbacks.handlers
    if not (may_be_traced or callbacks or model.callbacks or model.verbose):
        return True
    return not AsyncCallbackManager.configure(callbacks, model.callbacks, model.verbose).handlers


def _bind_tools(model: Model, tools: Sequence[JsonObject], force: str | None) -> Model:
    """Bind the tools beneath any wrappers, which would otherwise be lost or have no `bind_tools`."""
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": _bind_tools(model.bound, tools, force)})
    if isinstance(model, RunnableWithFallbacks):
        first, *rest = (_bind_tools(fallback, tools, force) for fallback in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": rest})
    chat = cast(BaseChatModel, model)
    return chat.bind_tools(tools, tool_choice=force) if force else chat.bind_tools(tools)


def _merge_chunks(messages: list[AIMessage]) -> AIMessage:
    chunks = [message for message in messages if isinstance(message, AIMessageChunk)]
    if not chunks:  # A model that cannot stream yields one complete message.
        return messages[-1]
    merged = add_ai_message_chunks(*chunks)
    # LangChain repairs truncated JSON arguments, and a tool must not run with those.
    merged.tool_calls, merged.invalid_tool_calls = parse_tool_calls(
        (call["id"], call["name"], call["args"]) for call in merged.tool_call_chunks
    )
    return cast(AIMessage, message_chunk_to_message(merged))


class _TokenForwarder(BaseCallbackHandler):
    """Forwards the text and reasoning of messages and chunks to the caller's callbacks."""

    run_inline = raise_error = True

    def __init__(self, on_token: Callable[[str], None] | None, on_thought: Callable[[str], None] | None) -> None:
        self._on_token, self._on_thought = on_token, on_thought
        self.has_streamed = False

    def forward_message(self, message: AIMessage) -> AIMessage:
        if self._on_thought and (thought := _extract_reasoning(message)):
            self._on_thought(thought)
        if self._on_token and (text := message.text):
            self._on_token(str(text))
        return message

    def on_llm_new_token(self, token: object, *, chunk: Any = None, **kwargs: Any) -> None:
        if chunk is not None:
            self.has_streamed = True
            self.forward_message(chunk.message)


def _extract_reasoning(message: AIMessage) -> str:
    if isinstance(thought := message.additional_kwargs.get("reasoning_content"), str):
        return thought
    if isinstance(message.content, str):
        return ""
    return "".join(
        join_block_text(block.get(block["type"]) or block.get("summary") or "")
        for block in message.content
        if isinstance(block, dict) and block.get("type") in ("thinking", "reasoning")
    )
