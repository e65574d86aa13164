"""The names and types of the inputs that a Flowise node type accepts."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, get_args

from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo

from orchestrator.core.types.fields import Json
from orchestrator.nodes.base.node import Node

CREDENTIAL_INPUTS = ("credential", "FLOWISE_CREDENTIAL_ID")
VARIABLE_TABLES = ("promptValues", "functionInputVariables")
"""The inputs that map a variable's name to a text or to a connected node."""

UNDECLARED_INPUT = re.compile(
    r"credential|FLOWISE_CREDENTIAL_ID|fileUpload|allowImageUploads|outputParser|callbackUrl|callbackSecret"
    r"|(?:agentToolsBuiltIn|webhook|requests?(?:Get|Post|Put|Delete))\w+"
)
"""The inputs that are read from the node's specification, and therefore need no field."""
_TEMPLATED_INPUT = re.compile(
    r"promptValues|functionInputVariables|query|overrideConfig|externalUserId|qdrantCollection|startState"
    r"|filter|\w+Filter|requests?(?:Get|Post|Put|Delete)(?:Url|Headers|Body)"
)
_JSON_VALIDATOR = get_args(Json)[1]


def is_templated_by_default(name: str) -> bool:
    """Return whether Flowise's editor lets the input `name` contain any placeholder."""
    return bool(_TEMPLATED_INPUT.fullmatch(name))


@cache
def get_input_fields(node_type: type[Node]) -> Mapping[str, FieldInfo]:
    """Return the field of each input of `node_type`, under each name that an export may use."""
    fields: dict[str, FieldInfo] = {}
    for name, field in node_type.model_fields.items():
        alias = field.validation_alias
        if name not in ("spec", "env"):
            fields |= dict.fromkeys(map(str, alias.choices if isinstance(alias, AliasChoices) else [alias]), field)
    return fields


def list_input_names(node_type: type[Node]) -> list[str]:
    return [*get_input_fields(node_type), *node_type.unhonoured]


def accepts_input(node_type: type[Node], name: str) -> bool:
    """Return whether `node_type` may read the input `name`. An unknown type may read any."""
    return (
        name in get_input_fields(node_type)
        or name in node_type.unhonoured
        or node_type is Node
        or node_type.model_config.get("extra") == "allow"
        or bool(UNDECLARED_INPUT.fullmatch(name))
    )


@cache
def get_json_text_inputs(node_type: type[Node]) -> frozenset[str]:
    """Return the inputs in which a classic export stores a table or an object as JSON text."""
    return frozenset(
        name
        for name, field in get_input_fields(node_type).items()
        if field.annotation in (str, str | None)
        or _JSON_VALIDATOR in (*field.metadata, *_iter_type_arguments(field.annotation))
    )


def is_stored_as_text(node_type: type[Node], name: str, value: Any) -> bool:
    """Return whether an export stores the numbers in `value`, the value of the input `name`, as text."""
    annotation = field.annotation if (field := get_input_fields(node_type).get(name)) else None
    if isinstance(value, list):  # The cells of a table are text, unlike the values of arbitrary JSON.
        return any(isinstance(row, type) and issubclass(row, BaseModel) for row in _iter_type_arguments(annotation))
    return name in VARIABLE_TABLES if isinstance(value, Mapping) else annotation in (str, str | None)


def _iter_type_arguments(annotation: Any) -> Iterator[Any]:
    for argument in get_args(annotation):
        yield argument
        yield from get_args(argument)


def find_embedded_type(inputs: Mapping[str, Any], name: str) -> str | None:
    """Return the node type that the input `name` configures, as `llmModelConfig` configures `llmModel`."""
    if not (name.endswith("Config") and isinstance(inputs[name], dict)):
        return None
    return type_name if isinstance(type_name := inputs.get(name.removesuffix("Config")), str) else None
