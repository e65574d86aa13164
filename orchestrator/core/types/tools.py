"""The description of a tool that is sent to a model."""

from typing import Any, NamedTuple

SINGLE_INPUT_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
}


class Offer(NamedTuple):
    """A tool definition: the `name`, `description` and JSON Schema `parameters` that a model receives."""

    name: str
    description: str
    parameters: dict[str, Any] = SINGLE_INPUT_SCHEMA
