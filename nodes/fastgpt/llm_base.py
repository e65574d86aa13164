"""Base classes of the nodes that call a model: model creation, history selection and answer streaming."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.replies import TruncatedReplyError
from orchestrator.core.types.errors import Problem, RunError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.javascript_values import to_json_text, to_text
from orchestrator.core.types.messages import Message, build_system_messages
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.base.workflow_state import Values
from orchestrator.nodes.fastgpt import files
from orchestrator.nodes.fastgpt.base import FastGPTNode
from orchestrator.nodes.fastgpt.conversion import (
    coerce_value,
    filter_items_by_type,
    from_chat_item,
    to_chat_items,
    to_js_number,
)
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs

_DEFAULT_HISTORY_TURNS = 6


def select_history(visit: WorkflowContext, inputs: Values) -> list[Message]:
    requested = inputs.get("history", _DEFAULT_HISTORY_TURNS)
    if not isinstance(requested, int | float):
        return [from_chat_item(item) for item in filter_items_by_type(requested, dict)]
    if not requested >= 1:
        return []
    history: Sequence[Message] = visit.get_inputs(FlowInputs).history
    start_index = next((index for index, message in enumerate(history) if message.role != "system"), len(history))
    return [*history[:start_index], *history[start_index:][-2 * int(requested) :]]


def _render_turn_as_json(turn: Sequence[Message]) -> str:
    """Return the items that `{{histories}}` prints for `turn`, without the enclosing brackets."""
    return to_json_text(to_chat_items(turn))[1:-1]


class ModelNode(FastGPTNode):
    model_input: ClassVar[str] = "model"

    def problems(self) -> Iterable[Problem]:
        if self.spec.inputs.get("modelId") and not self.spec.inputs.get(self.model_input):
            cause = "The input 'modelId' identifies a model only on the FastGPT server, so the default model is used."
            yield Problem("unhonoured", cause, "Add the input 'model' with the model's name.", fatal=False)

    def _create_model_component(self, inputs: Values) -> Component:
        temperature = inputs.get("temperature")
        settings = {
            "modelName": inputs.get(self.model_input),
            "temperature": None if temperature is None else max(round(to_js_number(temperature) / 10, 2), 0.01),
            "maxTokens": inputs.get("maxToken") or None,
            "topP": inputs.get("aiChatTopP"),
            "reasoningEffort": inputs.get("aiChatReasoningEffort"),
            "allowImageUploads": True,  # `aiChatVision` determines whether the prompt has images.
        }
        return self.create_embedded_component("chatOpenAI", settings)

    @cached_property
    def _static_model_component(self) -> Component:
        return self._create_model_component(self._partitioned_inputs[0])

    def get_embedded_components(self) -> Iterable[Component]:
        return [self._static_model_component]

    @cached_property
    def _has_dynamic_model(self) -> bool:
        return any(
            port.key in (self.model_input, "temperature", "maxToken", "aiChatTopP", "aiChatReasoningEffort")
            for port in self._partitioned_inputs[1]
        )

    async def get_model(self, visit: WorkflowContext, inputs: Values) -> Model:
        visit.run.history_formats[_render_turn_as_json] = ","
        model: Model = await (
            self._create_model_component(inputs).create_instance(visit)
            if self._has_dynamic_model
            else self.get_component_instance(visit, self._static_model_component)
        )
        return model


class ChatModelNode(ModelNode):
    tool_output_key = "answerText"
    strips_whitespace: ClassVar[bool] = False
    """Whether leading and trailing whitespace is stripped from the text that is appended to the answer."""

    async def build_prompt(
        self, visit: WorkflowContext, inputs: Values, system_prompt: str, question: str
    ) -> list[Message]:
        """Return the system message, the history and the user message.

        A node that has a file input also reads the files in the history.
        """
        has_file_input = self.spec.inputs.get("fileUrlList") or inputs.get("fileUrlList")
        urls = filter_items_by_type(inputs.get("fileUrlList"), str) if has_file_input else None
        candidate_urls = visit.get_inputs(FlowInputs).files if urls is None else urls
        images = files.get_image_urls(visit.run, candidate_urls) if inputs.get("aiChatVision") else []
        history = select_history(visit, inputs)
        if self.uses_files() and (history_urls := files.get_attached_urls(history)):
            urls = [*history_urls, *(urls or ())]
            if inputs.get("aiChatVision"):
                history = [
                    replace(message, images=files.get_image_urls(visit.run, files.get_attached_urls([message])))
                    for message in history
                ]
        documents = files.join_documents(await files.read_documents(visit, self, urls)) if urls else ""
        if documents := documents or to_text(inputs.get("stringQuoteText")):
            system_prompt = (
                f"{system_prompt}\n\nThe user has attached these files.\n<files>\n{documents}\n</files>".lstrip()
            )
        if not (question or images or documents):
            raise RunError(
                "The node has no question: the input 'userChatInput' is empty.",
                "Check the value that this input references.",
            )
        return [*build_system_messages(system_prompt), *history, Message("user", question, images=images)]

    async def call_model(
        self, visit: WorkflowContext, inputs: Values, messages: Sequence[Message], thoughts: list[str], **options: Any
    ) -> Message:
        """Call the model and append its reply to the answer, unless `isResponseAnswerText` is false."""
        model, options = await self.get_model(visit, inputs), _build_request_options(inputs) | options
        if inputs.get("isResponseAnswerText") is False:
            return await ask(visit, model, messages, thoughts=thoughts, **options)
        with self.open_answer_segment(visit, len(messages)) as segment:
            write = _create_stripping_writer(segment.append_text) if self.strips_whitespace else segment.append_text
            on_token = write if segment.is_streamed else None
            try:
                reply = await ask(visit, model, messages, on_token=on_token, thoughts=thoughts, **options)
            except TruncatedReplyError as error:
                if not segment.pieces:
                    write(error.text)
                raise
            if not segment.pieces:
                write(reply.content)
        return reply


def _create_stripping_writer(write: Callable[[str], None]) -> Callable[[str], None]:
    """Wrap `write` to drop leading whitespace and to buffer trailing whitespace until more text follows."""
    buffered_whitespace: str | None = None

    def write_stripped(piece: str) -> None:
        nonlocal buffered_whitespace
        if text := piece.lstrip() if buffered_whitespace is None else buffered_whitespace + piece:
            write(stripped := text.rstrip())
            buffered_whitespace = text[len(stripped) :]

    return write_stripped


def _build_request_options(inputs: Values) -> Values:
    """Return the `stop` and `response_format` request fields that `inputs` configure."""
    options: Values = {}
    if stops := [stop for stop in to_text(inputs.get("aiChatStopSign")).split("|") if stop]:
        options["stop"] = stops
    if (response_format := inputs.get("aiChatResponseFormat")) == "json_object":
        options["response_format"] = {"type": response_format}
    elif response_format == "json_schema":
        if not (schema := coerce_value(inputs.get("aiChatJsonSchema"), "object")):
            raise RunError("The input 'aiChatJsonSchema' is not a JSON object.", "Correct the schema on the canvas.")
        options["response_format"] = {"type": response_format, "json_schema": schema}
    return options
