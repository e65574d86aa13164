"""Nodes that make one model call to answer, classify, extract fields or rewrite a query."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.structured_output import extract_json, request_structured_output
from orchestrator.core.templating.placeholders import UNKNOWN, fill_placeholders
from orchestrator.core.types.errors import InvalidReplyError, Problem, RunError
from orchestrator.core.types.fields import InputModel
from orchestrator.core.types.javascript_values import get_by_path, to_json_text, to_text
from orchestrator.core.types.messages import Message, format_transcript
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Values
from orchestrator.nodes.fastgpt.base import ALL_OUTPUTS
from orchestrator.nodes.fastgpt.conversion import coerce_value, filter_items_by_type, to_chat_items, to_template_text
from orchestrator.nodes.fastgpt.definition import Choice
from orchestrator.nodes.fastgpt.llm_base import ChatModelNode, ModelNode, select_history
from orchestrator.nodes.fastgpt.tool_call import build_value_schema

_DEFAULT_QUOTE_TEMPLATE = "{{q}}\n{{a}}"
_DEFAULT_QUOTE_PROMPT = (
    "These passages come from a knowledge base. Answer from them where they apply, in the language of the question."
    "\n<passages>\n{{quote}}\n</passages>"
)
_CLASSIFY_PROMPT = (
    "Decide which class the user's message belongs to. Reply with the key of that class and nothing else."
)
_EXTRACT_PROMPT = "Take the fields from the user's text. Leave out a field that the text does not give."
_PREVIOUS_FIELDS_PROMPT = "These fields were extracted earlier. Keep each one unless the text changes it:"
_REWRITE_PROMPT = (
    "Write up to three search queries for the user's message, in its language. Each must make sense without the "
    "conversation. Reply with a JSON array of strings and nothing else."
)
_MAX_REWRITES = 10


def _build_system_message(task: str, background: Any, history: list[Message], *sections: str) -> Message:
    parts = [
        task,
        background and f"Background:\n{background}",
        history and f"Conversation:\n{format_transcript(history)}",
    ]
    return Message("system", "\n\n".join(str(part) for part in (*parts, *sections) if part))


def _get_previous_output(visit: WorkflowContext, node_id: str, history: list[Message]) -> Any:
    """Return the output that the session stored for `node_id`, or None if the node's `history` is empty."""
    return visit.run.session_state.get("remembered", {}).get(node_id) if history else None


def _format_quote_rules(settings: Any) -> str:
    """Return the instructions that the `aiChatQuoteSettings` input adds to the default quote prompt."""
    language, rules = (to_text(get_by_path(settings, key)) for key in ("replyLanguage", "additionalRules"))
    return "\n".join(filter(None, [language and f"The language of the answer must be: {language}", rules]))


def _build_user_message(inputs: Values, key: str) -> Message:
    if text := to_text(inputs.get(key)):
        return Message("user", text)
    raise RunError(f"The input {key!r} is empty.", "Check the value that this input references.")


class Chat(ChatModelNode, export="chatNode"):
    """Calls a chat model with the history and any quoted passages."""

    raw_inputs = frozenset({"quoteTemplate", "quotePrompt"})
    strips_whitespace = True
    response_fields = {"textOutput": "answerText", "reasoningText": "reasoningText"}

    quote_template: str = _DEFAULT_QUOTE_TEMPLATE
    """The template of one passage, with `{{q}}`, `{{a}}`, `{{source}}` and `{{index}}`."""
    quote_prompt: str = _DEFAULT_QUOTE_PROMPT
    """The template around the passages, with `{{quote}}` and optionally `{{question}}`."""
    ai_chat_quote_role: str = Field("system", examples=["system", "user"])
    """The role of the message that contains the passages."""

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs = self.resolve_inputs(visit)
        system, question = self._insert_quotes(visit, inputs)
        messages, thoughts = await self.build_prompt(visit, inputs, system, question), list[str]()
        reply = await self.call_model(visit, inputs, messages, thoughts)
        if not (reply.content or thoughts):
            raise InvalidReplyError("The model's reply is empty.", "Try again, or use another model.", code="model")
        visit.step.messages.append(text := reply.content.strip())
        outputs = visit.step.output = {"answerText": text, "reasoningText": "".join(thoughts)}
        return NodeResult(
            {**outputs, "history": to_chat_items([*messages, reply])} if self._is_history_referenced else outputs
        )

    @property
    def _is_history_referenced(self) -> bool:
        """Whether the flow references the `history` output, which would store the conversation again on each call."""
        return (self.spec.id, "history") in self.spec.definition.referenced_outputs

    def _insert_quotes(self, visit: WorkflowContext, inputs: Values) -> tuple[str, str]:
        system, question = to_text(inputs.get("systemPrompt")), to_text(inputs.get("userChatInput"))
        quotes = filter_items_by_type(inputs.get("quoteQA"), dict)
        has_custom_prompt = self.spec.inputs.get("quotePrompt")
        rules = "" if has_custom_prompt else _format_quote_rules(inputs.get("aiChatQuoteSettings"))
        if not quotes and not ((has_custom_prompt or rules) and "quoteQA" in inputs):
            return system, question
        lookup = self.create_resolver(visit).lookup_name

        def render_template(template: str, variables: Values) -> str:
            return fill_placeholders(
                template,
                lambda name: lookup(name) if (value := variables.get(name, UNKNOWN)) is UNKNOWN else value,
                to_template_text,
            )

        defaults = dict.fromkeys(("q", "a", "id", "sourceId", "updateTime"), "")
        passages = (
            render_template(
                self.quote_template, defaults | quote | {"source": quote.get("sourceName", ""), "index": index}
            ).strip()
            for index, quote in enumerate(quotes, 1)
        )
        prompt = render_template(self.quote_prompt, {"quote": "\n------\n".join(passages), "question": question})
        prompt += rules and f"\n{rules}"
        if "{{question}}" in self.quote_prompt:
            return system, prompt
        if self.ai_chat_quote_role == "user":
            return system, f"{prompt}\n\n{question}"
        return f"{system}\n\n{prompt}".lstrip(), question


class Classify(ModelNode, export="classifyQuestion"):
    """Classifies the input with a model and follows the branch of that class."""

    persisted_output_key = "cqResult"
    response_fields = {"cqResult": "cqResult"}

    agents: list[Choice]
    """The classes. Each `key` names an output, and its `value` describes the class."""

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if not self.agents:
            yield Problem("missing-input", "The input 'agents' has no classes.", "Add a class on the canvas.")

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs = self.resolve_inputs(visit)
        history = select_history(visit, inputs)
        previous_class = _get_previous_output(visit, self.spec.id, history)
        system_message = _build_system_message(
            _CLASSIFY_PROMPT,
            inputs.get("systemPrompt"),
            history,
            f"The previous message was of the class: {previous_class}" if previous_class else "",
            "Classes:\n" + "\n".join(f"key {agent.key}: {agent.value}" for agent in self.agents),
        )
        messages = [system_message, _build_user_message(inputs, "userChatInput")]
        reply = await ask(visit, await self.get_model(visit, inputs), messages, quiet=True)
        selected = self.env.policy.call_service(
            lambda: self._match_class(visit, reply.content),
            stub=lambda: self.agents[(visit.visit_count - 1) % len(self.agents)],
        )
        visit.record_route(selected.value)
        return NodeResult({"cqResult": selected.value}, [selected.key])

    def _match_class(self, visit: WorkflowContext, reply: str) -> Choice:
        exact = (agent for agent in self.agents if reply.strip() in (agent.key, agent.value))
        by_key = (agent for agent in self.agents if agent.key and agent.key in reply)
        by_value = (agent for agent in self.agents if agent.value and agent.value in reply)
        if selected := next(exact, None) or next(by_key, None) or next(by_value, None):
            return selected
        last = self.agents[-1]
        visit.run.add_notice(
            f'"{visit.step.agent}": The reply names no class, so the last one, "{last.value}", is used.'
        )
        return last


class ExtractionField(InputModel):
    key: str
    """The name of the field and of its output."""
    desc: str = ""
    """The description that the model receives."""
    value_type: str = Field("string", examples=["string", "number", "boolean"])
    """The type of the value."""
    required: bool = False
    """Whether the field takes `defaultValue` if the model omits it."""
    default_value: Any = ""
    """The value of a required field that the model omits."""
    enum: str = ""
    """The allowed values, one on each line."""


class Extract(ModelNode, export="contentExtract"):
    """Extracts fields from text with a model."""

    tool_output_key = persisted_output_key = "fields"
    response_fields = {"extractResult": ALL_OUTPUTS}

    extract_keys: list[ExtractionField] = []
    """The fields to extract."""

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs = self.resolve_inputs(visit)
        history = select_history(visit, inputs)
        previous_fields = _get_previous_output(visit, self.spec.id, history)
        previous_section = f"{_PREVIOUS_FIELDS_PROMPT} {previous_fields}" if previous_fields else ""
        messages = [
            _build_system_message(_EXTRACT_PROMPT, inputs.get("description"), history, previous_section),
            _build_user_message(inputs, "content"),
        ]
        schema = object_of(
            {
                field.key: build_value_schema(field.value_type, field.desc, field.enum.splitlines())
                for field in self.extract_keys
            },
            required=(),
        )
        try:
            model = await self.get_model(visit, inputs)
            extracted = await request_structured_output(visit, model, messages, schema, validate=lambda _: None)
        except InvalidReplyError:
            extracted = {}
        fields = {
            field.key: extracted[field.key] for field in self.extract_keys if extracted.get(field.key) not in (None, "")
        }
        for field in (field for field in self.extract_keys if field.required and field.key not in fields):
            fields[field.key] = field.default_value and coerce_value(field.default_value, field.value_type)
        return NodeResult(
            {
                "fields": to_json_text(fields),
                "success": all(field.key in fields for field in self.extract_keys),
                **fields,
            }
        )


async def generate_queries(
    visit: WorkflowContext, node: ModelNode, inputs: Values, question: str, background: Any
) -> list[str]:
    """Return `question` followed by the alternative queries that the model generates for it."""
    messages = [
        _build_system_message(_REWRITE_PROMPT, background, select_history(visit, inputs)),
        Message("user", question),
    ]
    reply = await ask(visit, await node.get_model(visit, inputs), messages, quiet=True)
    parsed: Any = node.env.policy.call_service(lambda: extract_json(reply.content), stub=list)
    rewrites = (
        [text.strip() for text in filter_items_by_type(parsed, str) if text.strip()] if isinstance(parsed, list) else []
    )
    return list(dict.fromkeys([question, *rewrites[:_MAX_REWRITES]]))


class QueryExtension(ModelNode, export="cfr"):
    """Rewrites the question into several queries."""

    tool_output_key = "system_text"
    response_fields = {"textOutput": "system_text"}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs = self.resolve_inputs(visit)
        question = _build_user_message(inputs, "userChatInput").content
        queries = await generate_queries(visit, self, inputs, question, inputs.get("systemPrompt"))
        return NodeResult({"system_text": to_json_text(queries)})
