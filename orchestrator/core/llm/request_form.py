"""Converts a model call to the form that the model's capabilities allow."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.core.llm.capabilities import OUTPUT_LIMIT_FIELDS, Capabilities, ModelDescriptor
from orchestrator.core.llm.json_schema import Schema
from orchestrator.core.types.fields import Model
from orchestrator.core.types.messages import Message

_CHAT_COMPLETIONS_FIELDS = frozenset({"frequency_penalty", "presence_penalty", "seed", "stop"})
"""The optional fields that the Responses API lacks."""


@dataclass(slots=True)
class ModelRequest:
    """The arguments of one request to a model."""

    model: Model
    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]]
    force: str | None
    params: dict[str, Any]
    uses_responses_api: bool = False
    appended_count: int = 0
    """The number of final `messages` that the request form added to the prompt."""

    def get_field(self, name: str) -> Any:
        """Return the value of the request field `name`, which is set on the call or on the model."""
        return self.params.get(name, vars(self.model).get(name))

    def append_instruction(self, text: str) -> None:
        self.messages = [*self.messages, Message("user", text)]
        self.appended_count += 1

    def get_output_limit(self) -> int | None:
        return next(filter(None, map(self.get_field, OUTPUT_LIMIT_FIELDS)), None)


def is_openai_protocol(model: Model) -> bool:
    return "use_responses_api" in vars(model)


def build_response_format(name: str, schema: Schema) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}


def build_schema_instruction(schema: Schema) -> str:
    return f"Reply with JSON of this schema: {json.dumps(schema)}"


def adapt_request(request: ModelRequest, descriptor: ModelDescriptor, capabilities: Capabilities) -> None:
    """Change the fields of `request` to a form that `capabilities` allow. The objects in them are not mutated."""
    if request.force and capabilities.forced_call != "named":
        _replace_forced_call(request, capabilities)
    if "response_format" in request.params:
        _adapt_response_format(request, capabilities)
    model_changes: dict[str, Any] = {}
    if descriptor.get_responses_model:
        request.uses_responses_api = _needs_responses_api(request, capabilities)
        if request.uses_responses_api:
            request.model = descriptor.get_responses_model()
        elif capabilities.use_responses_api is False:
            model_changes["use_responses_api"] = False
    model_changes |= _adapt_fields(request, capabilities)
    if model_changes:
        key = repr((request.uses_responses_api, model_changes))
        if key not in descriptor.copies:
            descriptor.copies[key] = request.model.model_copy(update=model_changes)
        request.model = descriptor.copies[key]
    _adapt_messages(request, capabilities)


def _needs_responses_api(request: ModelRequest, capabilities: Capabilities) -> bool:
    from orchestrator.core.runtime.private_api import uses_responses_api

    if capabilities.use_responses_api is not None:
        return capabilities.use_responses_api
    model: Any = request.model
    return bool(request.tools and capabilities.tools_need_responses_api) or uses_responses_api(
        model, {**request.params, "tools": request.tools}
    )


def _replace_forced_call(request: ModelRequest, capabilities: Capabilities) -> None:
    name, request.force = request.force, None
    if capabilities.forced_call == "required":
        request.params = request.params | {"tool_choice": "required"}
        return
    instruction = f"Reply by calling `{name}`."
    if capabilities.forced_call == "schema":
        function = next(tool["function"] for tool in request.tools if tool["function"]["name"] == name)
        request.tools, instruction = (), build_schema_instruction(function["parameters"])
        if capabilities.structured_output and is_openai_protocol(request.model):
            response_format = build_response_format(function["name"], function["parameters"])
            request.params = request.params | {"response_format": response_format}
    request.append_instruction(instruction)


def _adapt_response_format(request: ModelRequest, capabilities: Capabilities) -> None:
    """Replace a `response_format` that `capabilities` do not allow with an instruction."""
    match request.params["response_format"]:
        case {"type": "json_object"} if not capabilities.json_mode:
            request.append_instruction("Reply with only a JSON object.")
        case {"type": "json_schema", "json_schema": dict() as definition} if not capabilities.structured_output:
            request.append_instruction(build_schema_instruction(definition.get("schema", definition)))
        case _:
            return
    request.params = {name: value for name, value in request.params.items() if name != "response_format"}


def _adapt_fields(request: ModelRequest, capabilities: Capabilities) -> dict[str, Any]:
    """Adapt the `params` of `request`, and return the fields to change in its model."""
    omitted_fields = capabilities.omitted_fields
    if request.uses_responses_api:
        omitted_fields |= _CHAT_COMPLETIONS_FIELDS
    changes: dict[str, Any] = dict.fromkeys(omitted_fields)
    model_fields, extra_body = vars(request.model), None
    if requested_limit := request.get_output_limit():
        limit = min(requested_limit, capabilities.max_output_tokens or requested_limit)
        if capabilities.token_limit_field and not request.uses_responses_api:
            changes["max_tokens"] = None
            extra_body = {capabilities.token_limit_field: limit} | (request.get_field("extra_body") or {})
        elif limit < requested_limit:
            changes |= dict.fromkeys(OUTPUT_LIMIT_FIELDS, limit)
    if changes:
        params = {name: changes.get(name, value) for name, value in request.params.items()}
        request.params = {name: value for name, value in params.items() if value is not None}
        if extra_body:
            request.params["extra_body"] = extra_body
    if "stream_options" in omitted_fields:
        changes["stream_usage"] = False
    if capabilities.streaming != "optional":
        changes["disable_streaming"] = capabilities.streaming == "unsupported"
    return {name: value for name, value in changes.items() if model_fields.get(name) not in (None, value)}


def _adapt_messages(request: ModelRequest, capabilities: Capabilities) -> None:
    messages = request.messages
    if not capabilities.system_role:
        messages = [Message("user", message.content) if message.role == "system" else message for message in messages]
    merges_messages = not (capabilities.consecutive_roles and capabilities.system_role)
    if merges_messages or request.uses_responses_api or not capabilities.message_names:
        messages = list(map(move_name_into_text, messages))
    request.messages = _merge_consecutive_messages(messages) if merges_messages else messages


def move_name_into_text(message: Message) -> Message:
    """Return `message` without a name. A user message keeps it as a prefix, which a supervisor needs."""
    if not message.name or message.role == "tool":
        return message
    content = f"{message.name}: {message.content}" if message.role == "user" else message.content
    return replace(message, content=content, name="")


def _merge_consecutive_messages(messages: Sequence[Message]) -> list[Message]:
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role != "tool" and not merged[-1].tool_calls:
            previous = merged.pop()
            content = f"{previous.model_text}\n\n{message.model_text}"
            message = replace(message, content=content, attachment="", images=(*previous.images, *message.images))
        merged.append(message)
    return merged
