"""`ChatOpenAI` with a faster HTTP transport."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing
from typing import Any, Self

import openai
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletion
from pydantic import Field, model_validator

from orchestrator.core.llm.openai_transport import errors
from orchestrator.core.llm.openai_transport.accumulator import CompletionAccumulator
from orchestrator.core.llm.openai_transport.endpoint import OpenAIEndpoint, SdkEndpoint
from orchestrator.core.llm.openai_transport.messages import (
    JsonObject,
    parse_completion,
    serialize_message,
)
from orchestrator.core.runtime.callback_stream import iterate_callback_items
from orchestrator.core.runtime.private_api import uses_responses_api

_REQUEST_FIELDS = (
    *("temperature", "top_p", "presence_penalty", "frequency_penalty", "seed", "logit_bias", "max_tokens", "n"),
    *("logprobs", "top_logprobs", "reasoning_effort", "verbosity", "prompt_cache_options", "service_tier", "store"),
    "extra_body",
)
"""The fields of `ChatOpenAI` that are sent unless they are None."""
_SDK_ONLY_OPTIONS = frozenset({"extra_headers", "extra_query", "timeout", "audio", "functions"})
_CHOICE_METADATA = ("finish_reason", "logprobs", "normalized_finish_reason")
_DEVELOPER_ROLE_MODEL = re.compile(r"o\d|gpt-5(?!-chat)")
_base_validator: Any = ChatOpenAI.validate_environment


class FastChatOpenAI(ChatOpenAI):
    """Sends asynchronous Chat Completions requests itself, and inherits synchronous calls and the Responses API.

    Unlike `ChatOpenAI`, it preserves reasoning state and streamed refusals, and always rejects a truncated stream.
    """

    stream_chunk_timeout: float | None = Field(default=None, exclude=True)
    """By default only the request's timeout applies, because a reasoning model can send no chunk for minutes."""
    dialect: Callable[[JsonObject], None] | None = Field(default=None, exclude=True)
    """A function that mutates each request payload, for a server that deviates from the OpenAI protocol."""
    returns_reasoning: bool = Field(default=False, exclude=True)
    """Whether the server requires `reasoning_content` to be sent back with the tool calls of the same message."""
    _endpoint: OpenAIEndpoint | None = None

    @model_validator(mode="after")
    def validate_environment(self) -> Self:
        """Defer building the SDK's clients, which is slow, unless a setting requires them for every request."""
        self._endpoint = OpenAIEndpoint.from_model(self, "chat/completions")
        if self._endpoint is None:
            _base_validator(self)
        return self

    def _build_sdk_clients(self) -> None:
        if self.async_client is None:
            _base_validator(self)

    def prepare_request(
        self, messages: Sequence[BaseMessage], options: JsonObject, *, stream: bool
    ) -> ChatCompletionRequest | None:
        """Return the request for `messages` and `options`, or None if only `ChatOpenAI` can send it."""
        fields = vars(self)
        payload = {name: fields[name] for name in _REQUEST_FIELDS if fields[name] is not None}
        payload = {"model": self.model_name, **payload, **self.model_kwargs, **options, "stream": stream}
        if self._needs_chat_openai(payload):
            return None
        if stop := payload.pop("stop", None) or self.stop:
            payload["stop"] = stop
        if "max_tokens" in payload:
            payload["max_completion_tokens"] = payload.pop("max_tokens")
        if payload.pop("stream_usage", self.stream_usage) and stream:
            payload.setdefault("stream_options", {"include_usage": True})
        payload["messages"] = self._serialize_messages(messages)
        if self.dialect:
            self.dialect(payload)
        payload.update(payload.pop("extra_body", None) or {})
        return ChatCompletionRequest(self, self._endpoint or SdkEndpoint(self.root_async_client), payload)

    def _needs_chat_openai(self, payload: JsonObject) -> bool:
        return (
            self.include_response_headers
            or not _SDK_ONLY_OPTIONS.isdisjoint(payload)
            or payload.get("n", 1) != 1
            or not isinstance(payload.get("response_format", {}), dict)
            or uses_responses_api(self, payload)
        )

    def _serialize_messages(self, messages: Sequence[BaseMessage]) -> list[JsonObject]:
        serialized = [serialize_message(message) for message in messages]
        if self.returns_reasoning:
            for message, item in zip(messages, serialized, strict=True):
                if "tool_calls" in item:
                    item.setdefault("reasoning_content", message.additional_kwargs.get("reasoning_content", ""))
        if _DEVELOPER_ROLE_MODEL.match(self.model_name):
            for item in serialized:
                if item["role"] == "system":
                    item["role"] = "developer"
        return serialized

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        self._build_sdk_clients()
        return super()._generate(messages, stop, run_manager, **kwargs)

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        self._build_sdk_clients()
        return super()._stream(*args, **kwargs)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        request = self.prepare_request(messages, {"stop": stop, **kwargs}, stream=False)
        if request is None:
            self._build_sdk_clients()
            return await super()._agenerate(messages, stop, run_manager, **kwargs)
        message = await request.fetch_message()
        output, message.response_metadata = message.response_metadata, {}
        info = {key: output.pop(key) for key in _CHOICE_METADATA if key in output}
        return ChatResult(generations=[ChatGeneration(message=message, generation_info=info)], llm_output=output)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        request = self.prepare_request(messages, {"stop": stop, **kwargs}, stream=True)
        if request is None:
            self._build_sdk_clients()
        async for chunk in request.iter_chunks() if request else super()._astream(messages, stop=stop, **kwargs):
            if run_manager:
                await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
            yield chunk


class ChatCompletionRequest:
    """One Chat Completions request, which runs no LangChain callbacks."""

    def __init__(self, model: FastChatOpenAI, endpoint: OpenAIEndpoint | SdkEndpoint, payload: JsonObject) -> None:
        self._model, self._endpoint, self._payload = model, endpoint, payload
        self._received_done = False

    async def fetch_message(self) -> AIMessage:
        return self._parse_message(await self._endpoint.post_json(self._payload))

    async def stream_message(
        self, on_token: Callable[[str], None], on_thought: Callable[[str], None] | None
    ) -> AIMessage:
        """Pass text to `on_token` and reasoning to `on_thought` as they arrive, without building chunk objects."""
        completion = CompletionAccumulator()

        def handle_chunk(chunk: JsonObject) -> None:
            text, reasoning = completion.add_chunk(chunk)
            if reasoning and on_thought:
                on_thought(reasoning)
            if text:
                on_token(text)

        await self._stream_chunks(handle_chunk)
        return self._finalize_message(completion.to_completion())

    async def _stream_chunks(self, on_chunk: Callable[[JsonObject], None]) -> None:
        self._received_done = await self._endpoint.stream_chunks(
            self._payload, self._model.stream_chunk_timeout, on_chunk
        )

    async def iter_chunks(self) -> AsyncIterator[ChatGenerationChunk]:
        """Yield the text and reasoning of each chunk, and then one chunk with the tool calls and the metadata."""
        accumulator = CompletionAccumulator()
        async with aclosing(iterate_callback_items(self._stream_chunks)) as stream:
            async for chunk in stream:
                text, reasoning = accumulator.add_chunk(chunk)
                extras = {"reasoning_content": reasoning} if reasoning else {}
                yield ChatGenerationChunk(message=AIMessageChunk(content=text, additional_kwargs=extras, id=None))
        completion = accumulator.to_completion()
        message = self._finalize_message(completion)
        last_chunk = AIMessageChunk(
            content="",
            id=None,
            additional_kwargs={
                key: value for key, value in message.additional_kwargs.items() if value and key != "reasoning_content"
            },
            response_metadata=message.response_metadata,
            usage_metadata=message.usage_metadata,
            tool_call_chunks=[
                tool_call_chunk(
                    id=call["id"],
                    name=call["function"]["name"],
                    args=call["function"]["arguments"],
                    index=index,
                )
                for index, call in enumerate(completion["choices"][0]["message"]["tool_calls"])
            ],
            chunk_position="last",
        )
        yield ChatGenerationChunk(message=last_chunk)

    def _finalize_message(self, completion: JsonObject) -> AIMessage:
        """Return the streamed message. It needs a finish reason, or `[DONE]` if the server may omit that reason."""
        message, is_required = self._parse_message(completion), self._model.require_finish_signal
        if message.response_metadata["finish_reason"] or is_required is False:
            return message
        if (
            self._received_done
            and not is_required
            and (message.content or message.tool_calls or message.invalid_tool_calls)
        ):
            return message
        raise IncompleteStreamError("The stream ended before the reply was complete.", raw_message=message)

    def _parse_message(self, completion: JsonObject) -> AIMessage:
        message = parse_completion(completion, self._model.model_name)
        match message.response_metadata["finish_reason"]:
            case "error":
                default_error = {"message": "The model's server aborted the response with the finish reason 'error'."}
                raise errors.create_stream_error(
                    self._endpoint.url, completion["choices"][0].get("error") or default_error
                )
            case "length" if "response_format" in self._payload:
                raise openai.LengthFinishReasonError(completion=ChatCompletion.model_construct(**completion))
            case "content_filter" if "response_format" in self._payload:
                raise openai.ContentFilterFinishReasonError
        return message
