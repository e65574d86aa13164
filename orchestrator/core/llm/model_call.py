"""The single entry point for model calls, with usage accounting, limits, streaming and journaling."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from orchestrator.core.llm.call_recorder import CallRecorder
from orchestrator.core.llm.capabilities import Capabilities, ModelDescriptor, get_descriptor
from orchestrator.core.llm.context_window import (
    FittedRequest,
    create_overflow_error,
    has_filled_window,
    is_overflow_error,
)
from orchestrator.core.llm.prompt_cache import build_marked_messages
from orchestrator.core.llm.provider_tools import convert_provider_tools
from orchestrator.core.llm.rejections import (
    Correction,
    find_correction,
    is_invalid_generation_error,
    is_unavailable_error,
)
from orchestrator.core.llm.replies import convert_error, has_output_limit, is_truncated, read_reply
from orchestrator.core.llm.request_form import ModelRequest, adapt_request
from orchestrator.core.runtime.context import Context
from orchestrator.core.types import events
from orchestrator.core.types.errors import FlowError, LimitError, OrchestratorError, RunError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.messages import Message
from orchestrator.core.types.prices import LOCAL_CACHE, CallUsage
from orchestrator.core.types.result import Usage

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

_MAX_CORRECTIONS = 8
_MAX_REGENERATIONS = 2


async def ask(
    ctx: Context,
    model: Model,
    messages: Sequence[Message],
    *,
    tools: Sequence[dict[str, Any]] = (),
    force: str | None = None,
    quiet: bool = False,
    on_token: Callable[[str], None] | None = None,
    thoughts: list[str] | None = None,
    trim_history: bool = True,
    **params: Any,
) -> Message:
    """Call a chat model, or replay its journaled reply.

    Args:
        ctx: The context of the calling step.
        model: The chat model.
        messages: The prompt.
        tools: Tool definitions in OpenAI's format.
        force: The name of a tool that the model must call.
        quiet: Whether the reply is internal, and therefore not streamed.
        on_token: A callback that receives the streamed text instead of the run's listener.
        thoughts: A list to which a reasoning model's reasoning is appended.
        trim_history: Whether to omit the session's oldest turns from a request that exceeds the context window.
        **params: Additional fields of the request.

    Returns:
        The model's reply.

    Raises:
        FlowError: `model` is not a chat model.
        LimitError: The run reached its limit of calls or tokens, or the reply was truncated.
        RunError: The call failed, or the provider refused to answer.
    """
    run = ctx.run
    run.last_model = model
    ctx.record_call(model)
    messages = _drop_unsupported_images(ctx, model, run.deduplicate_attachments(messages))
    streams = run.streaming and not (quiet or force)
    call = _ModelCall(ctx, model, tools, force, params, streams, on_token, collects_thoughts=thoughts is not None)

    async def request_reply(_: Context) -> Message:
        check_model_limits(ctx)
        work = partial(call.request_reply, messages, run.history if trim_history else ())
        reply, thought = await run.env.call_external(
            "model", work, messages=messages, tools=tools, force=force, **params
        )
        if thought and thoughts is not None:
            thoughts.append(thought)
        return reply

    message = await ctx.run_once(Message, request_reply, request=(tuple(messages), tools, force, params), is_reply=True)
    if streams and not (call.was_sent or message.tool_calls or on_token):
        ctx.emit_text(message.content)
    return message


def _drop_unsupported_images(ctx: Context, model: Model, messages: Sequence[Message]) -> Sequence[Message]:
    """Return `messages` without their images if the profile of `model` has `image_inputs` set to False."""
    if (getattr(model, "profile", None) or {}).get("image_inputs", True):
        return messages
    if not any(message.images for message in messages):
        return messages
    ctx.run.add_notice(f'"{ctx.step.agent}": Images were not sent, because Allow Image Uploads is off for its model.')
    return [
        replace(message, content=message.content or "[image]", images=()) if message.images else message
        for message in messages
    ]


@dataclass(slots=True)
class _ModelCall:
    """The part of `ask` that reaches the provider, which a journal or a recording replaces on replay."""

    ctx: Context
    model: Model
    tools: Sequence[dict[str, Any]]
    force: str | None
    params: dict[str, Any]
    streams: bool
    on_token: Callable[[str], None] | None
    collects_thoughts: bool
    was_sent: bool = False
    _has_streamed: bool = False
    _thoughts: list[str] = field(default_factory=list)

    async def request_reply(self, messages: Sequence[Message], history: Sequence[Message]) -> tuple[Message, str]:
        """Return the reply to `messages` and the model's reasoning. Turns of `history` may be omitted to fit."""
        self.was_sent = True
        if not hasattr(self.model, "ainvoke"):
            raise FlowError(
                f"The node received a {type(self.model).__name__} where it needs a model.", "Connect a chat model."
            )
        descriptor = get_descriptor(self.ctx.run.env, self.model)
        if descriptor.fallbacks:
            return await self._request_with_fallbacks(descriptor, messages, history)
        return await self._request_from_model(self.model, descriptor, messages, history)

    async def _request_with_fallbacks(
        self, primary: ModelDescriptor, messages: Sequence[Message], history: Sequence[Message]
    ) -> tuple[Message, str]:
        """Request the reply from the first available model. Later calls of the run try an unavailable one last."""
        run, errors = self.ctx.run, list[tuple[str, RunError]]()
        for model, descriptor in self._iterate_candidates(primary):
            try:
                reply = await self._request_from_model(model, descriptor, messages, history)
            except RunError as error:
                is_unavailable = error.problems[0].code == "model" and is_unavailable_error(error.__cause__ or error)
                if self._has_streamed or not is_unavailable:
                    raise
                descriptor.memory.unavailable_run_id = run.id
                errors.append((descriptor.name, error))
                self._thoughts.clear()
            else:
                if errors:
                    names = ", ".join(name for name, _ in errors)
                    run.add_notice(f'"{self.ctx.step.agent}": {descriptor.name} answered for the unavailable {names}.')
                return reply
        causes = " ".join(f"{name}: {error.problems[0].cause}" for name, error in errors)
        fix = "Try again later, or add another model under [fallback_models] in the settings file."
        raise RunError(f"The model and its fallbacks are unavailable. {causes}", fix, code="model") from errors[-1][1]

    def _iterate_candidates(self, primary: ModelDescriptor) -> Iterator[tuple[Model, ModelDescriptor]]:
        run, deferred = self.ctx.run, []
        for get_model in (lambda: self.model, *primary.fallbacks):
            descriptor = get_descriptor(run.env, model := get_model())
            if descriptor.memory.unavailable_run_id == run.id:
                deferred.append((model, descriptor))
            else:
                yield model, descriptor
        yield from deferred

    async def _request_from_model(
        self, model: Model, descriptor: ModelDescriptor, messages: Sequence[Message], history: Sequence[Message]
    ) -> tuple[Message, str]:
        prompt = FittedRequest(self.ctx, model, messages, history, descriptor.request_size_limit)
        reply = await self._send_until_accepted(model, descriptor, prompt)
        has_shrunk = (
            is_truncated(reply) and not has_output_limit(model) and has_filled_window(reply) and prompt.shrink_history()
        )
        # Streamed text cannot be retracted, so it is accepted: a failed turn would not store the lower size limit.
        accept_truncated = has_shrunk and self._has_streamed
        if has_shrunk and not accept_truncated:
            self._thoughts.clear()
            reply = await self._send_until_accepted(model, descriptor, prompt)
        message = read_reply(self.ctx, model, reply, self.tools, accept_truncated=accept_truncated)
        prompt.record_success()
        return message, "".join(self._thoughts)

    async def _send_until_accepted(self, model: Model, descriptor: ModelDescriptor, prompt: FittedRequest) -> AIMessage:
        """Send `prompt`, and correct each request that the server rejects. Remember the corrections that succeed."""
        corrections: Correction = {}
        rejected_forms: list[Capabilities] = []
        capabilities, regeneration_count = descriptor.get_capabilities(), 0
        tools = self.tools if model is self.model else self._convert_tools(descriptor)
        while True:
            request = ModelRequest(model, prompt.messages, tools, self.force, descriptor.params | self.params)
            adapt_request(request, descriptor, capabilities)
            try:
                reply = await self._send_request(request, descriptor, capabilities)
            except OrchestratorError:
                raise
            except Exception as error:
                can_retry = not self._has_streamed
                if can_retry and is_overflow_error(error):
                    if not prompt.shrink_history():
                        raise create_overflow_error(error) from error
                elif can_retry and is_invalid_generation_error(error) and regeneration_count < _MAX_REGENERATIONS:
                    regeneration_count += 1
                else:
                    rejected_forms.append(capabilities)
                    corrections |= find_correction(error, request, descriptor, capabilities, is_forced=bool(self.force))
                    capabilities = descriptor.get_capabilities(corrections)
                    if not can_retry or capabilities in rejected_forms or len(rejected_forms) > _MAX_CORRECTIONS:
                        raise convert_error(self.ctx, model, error, has_tools=bool(self.tools)) from error
            else:
                if corrections:
                    self._report_omitted_fields(
                        descriptor, capabilities.omitted_fields - rejected_forms[0].omitted_fields
                    )
                    descriptor.memory.corrections |= corrections
                return reply

    def _convert_tools(self, fallback: ModelDescriptor) -> list[dict[str, Any]]:
        """Return the tools for the model `fallback`, whose provider may have other built-in tools."""
        tools, missing_names = convert_provider_tools(self.tools, fallback.node_type)
        if names := ", ".join(missing_names):
            notice = f"The fallback model {fallback.name} does not have these built-in tools: {names}."
            self.ctx.run.add_notice(f'"{self.ctx.step.agent}": {notice}')
        return tools

    async def _send_request(
        self, request: ModelRequest, descriptor: ModelDescriptor, capabilities: Capabilities
    ) -> AIMessage:
        """Send `request`, which is final, and record its usage."""
        from orchestrator.core.llm.openai_transport.invocation import complete_chat
        from orchestrator.core.llm.openai_transport.response_limit import max_response_mb

        ctx = self.ctx
        if capabilities.cache_markers:
            messages = build_marked_messages(request, descriptor.memory.prefix_hashes.setdefault(ctx.step.node, {}))
        else:
            messages = [message.to_langchain() for message in request.messages]
        on_token = self._create_token_handler() if self.streams else None
        if capabilities.streaming == "required" and not on_token:
            on_token = _discard_token
        start_time, limit_token = time.perf_counter(), max_response_mb.set(ctx.run.env.limits.response_mb)
        try:
            with CallRecorder(ctx, request.model, request.messages, request.tools) as recorder:
                reply = await complete_chat(
                    request.model,
                    messages,
                    tools=request.tools,
                    force=request.force,
                    on_token=on_token,
                    on_thought=self._emit_thought if ctx.run.listener or self.collects_thoughts else None,
                    may_be_traced=ctx.run.invocation.is_traced,
                    **request.params,
                )
        finally:
            max_response_mb.reset(limit_token)
        recorder.record_reply(reply, record_usage(ctx, reply, time.perf_counter() - start_time, descriptor))
        return reply

    def _report_omitted_fields(self, descriptor: ModelDescriptor, names: frozenset[str]) -> None:
        for name in sorted(names):
            self.ctx.run.add_notice(f"The model {descriptor.name} rejects the field {name}, so it is not sent.")

    def _create_token_handler(self) -> Callable[[str], None]:
        run, (node, agent), on_token = self.ctx.run, self.ctx.event_source, self.on_token
        part: events.TokenPart = ("draft" if self.tools else "answer") if self.ctx.answering else "aside"

        def handle_token(text: str) -> None:
            self._has_streamed = True
            if on_token:
                on_token(text)
            else:
                run.emit_event(events.Token(node, agent, text, part))

        return handle_token

    def _emit_thought(self, text: str) -> None:
        self._thoughts.append(text)
        self.ctx.run.emit_event(events.Thought(*self.ctx.event_source, text))


def _discard_token(text: str) -> None:
    """Ignore the `text` of a reply that is streamed only because the server requires it."""


def check_model_limits(ctx: Context) -> None:
    run, limits = ctx.run, ctx.run.env.limits
    run.model_calls += 1
    if run.model_calls > limits.model_calls:
        raise LimitError.from_limit("model_calls", f"The run has made its {limits.model_calls} model calls.")
    if run.result.usage.total_tokens >= limits.tokens:
        raise LimitError.from_limit("tokens", f"The run has used its {limits.tokens} tokens.")


def _read_call_usage(descriptor: ModelDescriptor | None, reply: AIMessage) -> CallUsage:
    name, provider = (descriptor.name, descriptor.provider) if descriptor else ("", "")
    tokens: Any = reply.usage_metadata or {}
    details = tokens.get("input_token_details") or {}
    # LangChain prefixes the keys with OpenAI's service tier, and splits Anthropic's writes by their time to live.
    return CallUsage(
        name or reply.response_metadata.get("model_name") or "",
        LOCAL_CACHE if tokens.get("total_cost") == 0 else provider,
        int(time.time()),
        tokens.get("input_tokens", 0),
        tokens.get("output_tokens", 0),
        sum(count for key, count in details.items() if count and key.endswith("cache_read")),
        sum(count for key, count in details.items() if count and key.endswith(("cache_creation", "_input_tokens"))),
    )


def record_usage(ctx: Context, reply: AIMessage, seconds: float, descriptor: ModelDescriptor | None = None) -> Usage:
    usage = Usage.from_call(_read_call_usage(descriptor, reply))
    ctx.step.usage.add(usage)
    ctx.run.result.usage.add(usage)
    calls_tools = bool(reply.tool_calls or reply.invalid_tool_calls)
    ctx.run.emit_event(
        events.ModelCallEnded(
            *ctx.event_source, usage, reply.response_metadata.get("model_name", ""), seconds, calls_tools
        )
    )
    return usage
