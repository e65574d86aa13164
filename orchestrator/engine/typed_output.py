"""Conversion of a run's answer to the caller's `output_type`."""

import re
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.llm.structured_output import request_structured_output
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.invocation import OutputType
from orchestrator.core.runtime.run import ClassicRunState, Run
from orchestrator.core.runtime.spans import trace_step
from orchestrator.core.types.errors import FlowError, InvalidReplyError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.messages import Message
from orchestrator.core.types.result import Step
from orchestrator.nodes.models.base import ChatModel

_CODE_FENCE = re.compile(r"```(?:json)?(.*?)```", re.DOTALL)
_INSTRUCTION = "Restate the answer in the required fields. Take every value from the question and the answer."
_VALUE_KEY = "value"
"""The field that holds a value which is not an object, because a tool's arguments must be one."""


def create_output_type(annotation: Any) -> OutputType:
    """Return the `OutputType` of `annotation`, or raise `FlowError` if it has no JSON Schema."""
    name = annotation.__name__ if isinstance(annotation, type) else repr(annotation)
    try:
        adapter = TypeAdapter[Any](annotation)
        return OutputType(name, adapter, adapter.json_schema())
    except PydanticUserError, NameError, SyntaxError, TypeError:
        raise FlowError(
            f"The `output_type` {name} has no JSON Schema.",
            "Pass a Pydantic model, a dataclass or a TypedDict whose fields are JSON data.",
            code="bad-request",
        ) from None


async def convert_answer(run: Run, flow: CompiledFlow) -> None:
    """Set `Result.output`, if the caller passed `output_type`. A model is called only if the answer does not fit."""
    if (output_type := run.invocation.output_type) is None:
        return
    result = run.result
    for text in (result.text, *_CODE_FENCE.findall(result.text)[:1], to_json_text(result.text)):
        with suppress(ValidationError):
            result.output = output_type.adapter.validate_json(text)
            return
    step = Step("output_type", "Output", "output_type", listed=False)
    with Context(run, step, f"output_type {output_type.name}") as ctx:
        try:
            result.output = await trace_step(ctx, _request_output(ctx, flow, output_type), lambda _: step.output)
        except InvalidReplyError as error:
            cause = f"The answer does not fit the `output_type` {output_type.name}"
            error.problems = [problem.with_context(cause) for problem in error.problems]
            run.env.policy.tolerate_error(error, run.add_notice, f"No stand-in fits the type {output_type.name}")


async def _request_output(ctx: Context, flow: CompiledFlow, output_type: OutputType) -> Any:
    from langchain_core.utils.json_schema import dereference_refs

    schema = dereference_refs(output_type.schema)
    schema.pop("$defs", None)
    is_object = "properties" in schema

    def parse_arguments(arguments: dict[str, Any]) -> Any:
        return output_type.adapter.validate_json(to_json_text(arguments if is_object else arguments.get(_VALUE_KEY)))

    def find_error(arguments: dict[str, Any]) -> str | None:
        try:
            parse_arguments(arguments)
        except ValidationError as error:
            return "; ".join(f"{'.'.join(map(str, ('$', *item['loc'])))}: {item['msg']}" for item in error.errors())
        return None

    prompt = f"Question: {ctx.run.request.question}\n\nAnswer: {ctx.run.result.text}"
    arguments = ctx.step.output = await request_structured_output(
        ctx,
        ctx.run.last_model or await _build_first_model(ctx, flow),
        [Message("system", _INSTRUCTION), Message("user", prompt)],
        schema if is_object else object_of({_VALUE_KEY: schema}),
        validate=find_error,
    )
    return parse_arguments(arguments)


async def _build_first_model(ctx: Context, flow: CompiledFlow) -> Model:
    """Return the flow's first model, for a turn that has called none."""
    instances = ctx.run.get_state(ClassicRunState).instances
    for node in flow.nodes.values():
        for component in (node, *node.get_embedded_components()):
            if isinstance(component, ChatModel):
                model: Model = (component is node and instances.get(node.spec.id)) or await component.create_instance(
                    ctx
                )
                return model
    if ctx.run.env.chat_model is not None:
        return ctx.run.env.chat_model
    raise InvalidReplyError(
        "The flow has no model that could convert it.",
        "Make the flow answer with JSON of that type.",
        code="unstructured",
    )
