"""Output parsers, which add format instructions to a prompt and parse the model's reply."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from orchestrator.core.llm.json_schema import (
    Schema,
    SchemaProperty,
    build_table_schema,
    create_schema_validator,
    select_schema_fields,
)
from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.reply_correction import request_valid_reply
from orchestrator.core.llm.structured_output import extract_json
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import InvalidReplyError
from orchestrator.core.types.fields import Json, Model
from orchestrator.core.types.javascript_values import to_json_text
from orchestrator.core.types.messages import Message
from orchestrator.nodes.base.node import Component


class OutputParser(Component):
    autofix_parser: bool = False
    """Whether the model is asked once to correct a reply that cannot be parsed."""

    @abstractmethod
    def get_format_instructions(self) -> str: ...

    @abstractmethod
    def parse_reply(self, text: str) -> Any:
        """Parse the reply `text`, or raise a `ValueError` that describes the mismatch."""

    @abstractmethod
    def generate_sample(self) -> Any:
        """Return the value that replaces a parsed reply in a dry run."""

    async def call_and_parse(self, ctx: Context, model: Model, messages: Sequence[Message]) -> Any:
        async def parse_content(reply: Message) -> Any:
            return self.env.policy.call_service(partial(self.parse_reply, reply.content), stub=self.generate_sample)

        return await request_valid_reply(
            messages,
            request_reply=partial(ask, ctx, model, quiet=True),
            parse_reply=parse_content,
            build_correction=lambda reply, reason: [
                reply,
                Message("user", f"That could not be read: {reason}. {self.get_format_instructions()}"),
            ],
            create_error=lambda reason: InvalidReplyError(
                f'"{self.title}" could not parse the reply: {reason}.',
                "Enable the parser's Autofix input, or describe the output format more clearly.",
                code="unstructured",
            ),
            max_attempts=2 if self.autofix_parser else 1,
        )


class SchemaParser(OutputParser):
    @abstractmethod
    def get_output_schema(self) -> Schema: ...

    @cached_property
    def _validator(self) -> Callable[[Any], str | None]:
        return create_schema_validator(self.get_output_schema())

    def get_format_instructions(self) -> str:
        return f"Answer with JSON alone, and make it fit this JSON Schema:\n{to_json_text(self.get_output_schema())}"

    def parse_reply(self, text: str) -> Any:
        return self.validate_value(extract_json(text))

    def validate_value(self, value: Any) -> Any:
        if validation_error := self._validator(value):
            raise ValueError(validation_error)
        return value

    def generate_sample(self) -> Any:
        from orchestrator.core.llm.stub_model import generate_sample_value

        return generate_sample_value(self.get_output_schema())


class StructuredParser(SchemaParser, export="structuredOutputParser"):
    """Parses the reply as JSON with the listed fields."""

    json_structure: Json[list[SchemaProperty]]
    """The fields of the reply."""

    def get_output_schema(self) -> Schema:
        return build_table_schema(self.json_structure, all_required=False)

    def parse_reply(self, text: str) -> dict[str, Any]:
        if isinstance(value := extract_json(text), dict):  # Models often write null for an omitted field.
            value = {key: item for key, item in value.items() if item is not None}
        return select_schema_fields(self.validate_value(value), self.get_output_schema())


class ListParser(OutputParser, export=("csvOutputParser", "customListOutputParser")):
    """Parses the reply as a list."""

    separator: str = ","
    """The text between two items."""
    length: int | None = None
    """The exact number of items that the reply must have."""

    def get_format_instructions(self) -> str:
        items = f"exactly {self.length} items" if self.length else "items"
        return f"Answer with nothing but a list of {items}, separated by {to_json_text(self._separator)}."

    @property
    def _separator(self) -> str:
        return self.separator.replace("\\n", "\n")

    def parse_reply(self, text: str) -> list[str]:
        items = [item.strip() for item in text.strip().split(self._separator)]
        if self.length and len(items) != self.length:
            raise ValueError(f"it has {len(items)} items instead of {self.length}")
        return items

    def generate_sample(self) -> list[str]:
        return ["dry run"] * (self.length or 2)
