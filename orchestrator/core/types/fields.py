"""Pydantic field types that convert the values in an export to a node's inputs."""

import json
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

T = TypeVar("T")
_CONNECTION_MARKER = object()


def _parse_json(value: Any) -> Any:
    try:
        return json.loads(value, strict=False) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None


def flatten_list(value: Any) -> list[Any]:
    """Return `value` as a flat list. `value` is an object or nested lists, such as a toolkit among tools."""
    if not isinstance(value, list | tuple):
        return [value]
    return [item for part in value for item in flatten_list(part)]


Json = Annotated[T, BeforeValidator(_parse_json)]
"""A table or an object that the export stores as a JSON string."""

# Connected instances do not exist when a flow is checked, so their types are not validated at run time.
if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    Wired = Annotated[T, "one instance"]
    WiredList = Annotated[list[T], "several instances"]
    Model = BaseChatModel
else:
    Model = Annotated[Any, _CONNECTION_MARKER]

    class Wired:
        def __class_getitem__(cls, _):
            return Model

    class WiredList:
        def __class_getitem__(cls, _):
            return Annotated[list[Any], BeforeValidator(flatten_list), _CONNECTION_MARKER]


class InputModel(BaseModel):
    """Inputs in the export's format: camel-case keys, `""` for unset, numbers as strings, and unknown keys."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        arbitrary_types_allowed=True,
        frozen=True,
        defer_build=True,
    )

    def get_connected_inputs(self) -> dict[str, list[Any]]:
        """Return the values of each set input that accepts other nodes, by camel-case name."""
        fields = type(self).model_fields
        return {
            to_camel(name): flatten_list(getattr(self, name))
            for name in fields
            if name in self.model_fields_set
            and (_CONNECTION_MARKER in fields[name].metadata or Model in get_args(fields[name].annotation))
        }

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, inputs: Any) -> Any:
        if not isinstance(inputs, dict):
            return inputs
        return {
            key: value for key, value in inputs.items() if value is not None and (not isinstance(value, str) or value)
        }


def split_commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def drop_none_values(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
