"""Request data that matches a JSON Schema from a model."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from orchestrator.core.llm.capabilities import get_descriptor
from orchestrator.core.llm.json_schema import Schema, build_tool_definition, create_schema_validator
from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.rejections import get_error_status
from orchestrator.core.llm.reply_correction import request_valid_reply
from orchestrator.core.llm.request_form import build_response_format, build_schema_instruction, is_openai_protocol
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import InvalidReplyError, RunError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.messages import Message

_MAX_REPAIR_LENGTH = 100_000
"""Repair blocks the event loop, so the JSON in a longer reply must be valid."""


def extract_json(text: str) -> Any:
    """Return the JSON in `text`, which may be fenced, surrounded by prose or slightly malformed, or None."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        from json_repair import loads
    try:
        if len(text) <= _MAX_REPAIR_LENGTH:
            return loads(text, skip_json_loads=True) or None
        start = re.search(r"[{\[]", text)
        return json.JSONDecoder(strict=False).raw_decode(text, start.start())[0] if start else None
    except ValueError, RecursionError:
        return None


async def _request_json(ctx: Context, model: Model, messages: Sequence[Message], name: str, schema: Schema) -> Message:
    """Request a text reply, which an OpenAI-compatible server constrains to `schema` if it supports that."""

    async def request_with_fallback() -> tuple[Message, str]:
        descriptor = get_descriptor(ctx.run.env, model)
        if is_openai_protocol(model) and descriptor.get_capabilities().structured_output:
            try:
                reply = await ask(ctx, model, messages, quiet=True, response_format=build_response_format(name, schema))
            except RunError as error:
                if error.problems[0].code != "model" or get_error_status(error) not in (400, 422):
                    raise
            else:
                return reply, ""
        return await ask(ctx, model, messages, quiet=True), ""

    # The attempts are recorded as one call, because a replay has no provider class to select them by.
    return (await ctx.run.env.call_external("model", request_with_fallback, messages=messages))[0]


async def request_structured_output(
    ctx: Context,
    model: Model,
    messages: Sequence[Message],
    schema: Schema,
    *,
    name: str = "extract",
    description: str = "Give the answer in these fields.",
    validate: Callable[[dict[str, Any]], str | None] | None = None,
) -> dict[str, Any]:
    """Return an object that passes `validate`, or by default matches `schema`. Retry an invalid reply once."""
    validate = validate or create_schema_validator(schema)
    tools = [build_tool_definition(name, description, schema)]
    use_tool_call = True  # Some servers, such as llama.cpp's, ignore `tool_choice` and may omit the tool.

    async def request_reply(prompt: Sequence[Message]) -> Message:
        if use_tool_call:
            return await ask(ctx, model, prompt, tools=tools, force=name)
        return await _request_json(ctx, model, prompt, name, schema)

    async def parse_reply(reply: Message) -> dict[str, Any]:
        call = reply.tool_calls[0] if reply.tool_calls else None
        data = call["args"] if call else extract_json(reply.content)
        if not isinstance(data, dict) or (call and "error" in call):
            raise ValueError("it is not a JSON object")
        if (validation_error := validate(data)) is not None:
            raise ValueError(validation_error)
        return dict(data)

    def build_correction(reply: Message, reason: str) -> list[Message]:
        nonlocal use_tool_call
        use_tool_call = bool(reply.tool_calls)
        instruction = f"Call `{name}` correctly." if use_tool_call else build_schema_instruction(schema)
        return [Message("user", f"Your last reply could not be used ({reason}). {instruction}")]

    output = await request_valid_reply(
        messages,
        request_reply=request_reply,
        parse_reply=parse_reply,
        build_correction=build_correction,
        create_error=lambda reason: InvalidReplyError(
            f"The model's reply did not fit the required fields, twice: {reason}.",
            "Use a model that can call tools, or describe the fields more clearly.",
            code="unstructured",
        ),
        max_attempts=2,
    )
    if not use_tool_call and is_openai_protocol(model):
        memory = get_descriptor(ctx.run.env, model).memory
        # `ask` sends later forced calls as requests for JSON, so journals and recordings keep one form.
        if memory.unavailable_run_id != ctx.run.id:  # Otherwise a fallback model gave the replies.
            memory.corrections["forced_call"] = "schema"
    return output
