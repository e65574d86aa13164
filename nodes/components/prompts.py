"""Prompt templates."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from orchestrator.core.runtime.context import Context
from orchestrator.core.templating import prompt_template
from orchestrator.core.templating.placeholders import (
    create_flowise_lookup,
    iter_placeholder_names,
    resolve_placeholders,
)
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.fields import Json, Wired
from orchestrator.core.types.messages import Message, build_system_messages
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.base.scripts import get_code_requirements, parse_script_messages, run_code


class PromptMixin(Component):
    """A node with f-string templates and a table of values for them."""

    prompt_values: Json[dict[str, Any]] = {}
    """The value of each `{name}` in the prompts: text with placeholders, or a reference to a node."""

    @abstractmethod
    def get_templates(self) -> Sequence[str]: ...

    def find_unbound_variables(self) -> list[str]:
        return [
            name
            for name in prompt_template.find_template_variables(*self.get_templates())
            if name not in self.prompt_values
        ]

    def report_missing_values(self, missing: Sequence[str]) -> Iterable[Problem]:
        if missing:
            names = ", ".join(f"{{{name}}}" for name in missing)
            fix = "Add it under Format Prompt Values, or double the braces to keep them as text."
            yield Problem("missing-value", f"The prompt has no value for {names}.", fix)


class Prompt(PromptMixin):
    """The prompt that a chain sends to its model. The question fills the one unbound variable."""

    @cached_property
    def _placeholder_names(self) -> set[str]:
        return set(iter_placeholder_names(self.prompt_values))

    @property
    def includes_history(self) -> bool:
        return "chat_history" in self._placeholder_names or "chat_history" in self.find_unbound_variables()

    def resolve_values(self, ctx: Context, question: Message, extra_values: Mapping[str, Any]) -> dict[str, Any]:
        lookup, question_text = create_flowise_lookup(ctx.run), ctx.run.question.content
        values = resolve_placeholders(
            self.prompt_values, lambda name: question_text if name.strip() == "question" else lookup(name)
        )
        unbound = [name for name in self.find_unbound_variables() if name not in extra_values]
        if "chat_history" in unbound:
            unbound.remove("chat_history")
            values["chat_history"] = lookup("chat_history")
        if len(unbound) > 1:
            raise FlowError.from_problems(self.report_missing_values(unbound)).attach_node(*self.spec.names)
        return {**values, **extra_values, **dict.fromkeys(unbound, question.content)}

    @abstractmethod
    async def render_parts(self, ctx: Context, values: Mapping[str, Any]) -> tuple[list[Message], str]:
        """Return the messages that precede the history, and the user text that follows it."""

    async def build_messages(
        self, ctx: Context, question: Message, history: Sequence[Message] = (), **extra_values: Any
    ) -> list[Message]:
        leading_messages, text = await self.render_parts(ctx, self.resolve_values(ctx, question, extra_values))
        return [*leading_messages, *history, replace(question, content=text or question.content)]


class PromptTemplate(Prompt, export="promptTemplate"):
    """Renders a prompt from a template and its values."""

    template: str = ""
    """The prompt, with `{name}` variables. The question fills the one that has no value."""

    def problems(self) -> Iterable[Problem]:
        if not self.template:
            yield Problem("missing-input", "The template is empty.", "The question is sent unchanged.", fatal=False)

    def get_templates(self) -> Sequence[str]:
        return [self.template]

    async def render_parts(self, ctx: Context, values: Mapping[str, Any]) -> tuple[list[Message], str]:
        return [], prompt_template.render_template(self.template, values)


class ChatPromptTemplate(Prompt, export="chatPromptTemplate"):
    """Renders a system message and a user message from templates."""

    system_message_prompt: str = ""
    """The template of the system message, with `{name}` variables."""
    human_message_prompt: str = ""
    """The template of the user message. If it is empty, the question is sent."""
    message_history_code: str = ""
    """JavaScript that returns the messages to insert after the system message."""

    def get_templates(self) -> Sequence[str]:
        return [self.system_message_prompt, self.human_message_prompt]

    def needs(self) -> Iterable[Need]:
        return get_code_requirements(self, self.message_history_code)

    async def render_parts(self, ctx: Context, values: Mapping[str, Any]) -> tuple[list[Message], str]:
        leading_messages = build_system_messages(prompt_template.render_template(self.system_message_prompt, values))
        if self.message_history_code:
            leading_messages += parse_script_messages(await run_code(ctx, self, self.message_history_code))
        return leading_messages, prompt_template.render_template(self.human_message_prompt, values)


class FewShotPromptTemplate(Prompt, export="fewShotPromptTemplate"):
    """Renders a prompt that includes examples."""

    examples: Json[list[dict[str, Any]]]
    """The examples, each a mapping of the variables of `examplePrompt`."""
    example_prompt: Wired[PromptTemplate]
    """The template that renders one example."""
    prefix: str = ""
    """The template of the text before the examples."""
    suffix: str = ""
    """The template of the text after the examples."""
    example_separator: str = "\n\n"
    """The text between the prefix, the examples and the suffix."""

    def get_templates(self) -> Sequence[str]:
        return [self.prefix, self.suffix]

    async def render_parts(self, ctx: Context, values: Mapping[str, Any]) -> tuple[list[Message], str]:
        rendered_examples = [
            prompt_template.render_template(self.example_prompt.template, example) for example in self.examples
        ]
        pieces = [
            prompt_template.render_template(self.prefix, values),
            *rendered_examples,
            prompt_template.render_template(self.suffix, values),
        ]
        return [], self.example_separator.join(filter(None, pieces))
