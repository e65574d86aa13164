"""Describe the fields of an input model: their names in a flow, their types, their defaults and their meanings."""

import annotationlib
import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from pydantic import AliasChoices, BaseModel
from pydantic.alias_generators import to_camel, to_snake
from pydantic_core import to_jsonable_python

type ValueKind = Literal["text", "integer", "number", "boolean", "list", "mapping", "reference", "any"]

LEGACY_PREFIX, NO_EFFECT_PREFIX = "Legacy: ", "No effect: "
_MAX_DEFAULT_LENGTH = 64
_KINDS: Mapping[Any, ValueKind] = {str: "text", int: "integer", float: "number", bool: "boolean"}
_CONNECTION = re.compile(r"(?P<list>WiredList\[|(?=Tools\b))(?P<items>\w+)|(?:Wired\[|(?=Model\b))(?P<item>\w+)")
"""Matches the source text of a connected input's annotation, because `Wired` discards its argument at run time."""


@dataclass(frozen=True, slots=True)
class ValueType:
    kind: ValueKind
    choices: tuple[Any, ...] = ()
    """The only valid values, if there are any."""
    minimum: float | None = None
    items: tuple[ValueType, ...] = ()
    """The alternative types of a list's items or of a mapping's values."""
    columns: tuple[InputDescription, ...] = ()
    """The known keys of a mapping."""
    target: str = ""
    """The kind of node that a reference connects, such as `model`, or an empty string for any node."""


@dataclass(frozen=True, slots=True)
class InputDescription:
    name: str
    types: tuple[ValueType, ...]
    """The alternative types of the value."""
    meaning: str
    default: Any = None
    """The default as JSON data, or None if the input has none or it is empty."""
    is_required: bool = False
    aliases: tuple[str, ...] = ()
    """The other names that exports use."""
    examples: tuple[Any, ...] = ()
    """The values to suggest. Other values are valid too."""

    @property
    def is_obsolete(self) -> bool:
        """Whether the input is accepted only because exports have it."""
        return self.meaning.startswith((LEGACY_PREFIX, NO_EFFECT_PREFIX))

    def format_default(self) -> str:
        """Return the default as one line of JSON, which is truncated if it is as long as a prompt."""
        text = json.dumps(self.default, ensure_ascii=False)
        return text if len(text) <= _MAX_DEFAULT_LENGTH else text[: _MAX_DEFAULT_LENGTH - 1].replace("`", "'") + "…"


def describe_fields(model: type[BaseModel], parents: tuple[type, ...] = ()) -> tuple[InputDescription, ...]:
    """Return a description of each field of `model` that a flow can set. `parents` are the models that contain it."""
    names = () if model in parents else model.model_fields
    return tuple(_describe_field(model, name, (*parents, model)) for name in names if name not in ("spec", "env"))


def _describe_field(model: type[BaseModel], field_name: str, parents: tuple[type, ...]) -> InputDescription:
    field = model.model_fields[field_name]
    alias = field.validation_alias or field_name
    names = list(map(str, alias.choices if isinstance(alias, AliasChoices) else [alias]))
    name, *aliases = sorted(names, key=lambda name: name != to_camel(field_name))
    docstrings = (_read_attribute_docstrings(base).get(field_name) for base in model.__mro__ if _has_fields(base))
    connection = _describe_connection(model, field_name)
    has_default = not (connection or field.is_required() or field.default_factory)
    default = to_jsonable_python(field.default, fallback=str) if has_default else None
    return InputDescription(
        name,
        (connection,) if connection else tuple(_iter_value_types(parents, field.annotation, *field.metadata)),
        field.description or next(filter(None, docstrings), ""),
        None if default in ("", [], {}) else default,
        field.is_required(),
        tuple(aliases),
        tuple(field.examples or ()),
    )


def _has_fields(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation is not BaseModel


@cache
def _read_attribute_docstrings(model: type) -> Mapping[str, str]:
    """Return the docstring of each attribute that the class `model` annotates, or none if it has no source file."""
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    except OSError, TypeError, SyntaxError:
        return {}
    docstrings = {}
    for statements in pairwise(definition.body if isinstance(definition, ast.ClassDef) else ()):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = " ".join(text.split())
    return docstrings


@cache
def _read_annotation_texts(model: type) -> Mapping[str, str]:
    return annotationlib.get_annotations(model, format=annotationlib.Format.STRING)


def _describe_connection(model: type[BaseModel], field_name: str) -> ValueType | None:
    """Return the type of the field `field_name` if its value is another node or a list of nodes."""
    texts = (_read_annotation_texts(base).get(field_name) for base in model.__mro__ if _has_fields(base))
    if not (match := _CONNECTION.match(next(filter(None, texts), ""))):
        return None
    class_name = match["item"] or match["items"].replace("Tools", "Tool")
    reference = ValueType("reference", target="" if class_name == "Any" else to_snake(class_name).replace("_", " "))
    return ValueType("list", items=(reference,)) if match["items"] else reference


def _iter_value_types(parents: tuple[type, ...], annotation: Any, *constraints: Any) -> Iterator[ValueType]:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        yield from _iter_value_types(parents, *arguments, *constraints)
    elif isinstance(origin, TypeAliasType):
        yield from _iter_value_types(
            parents, origin.__value__[arguments] if arguments else origin.__value__, *constraints
        )
    elif origin is Union:
        for member in filter(lambda member: member is not type(None), arguments):
            yield from _iter_value_types(parents, member, *constraints)
    elif origin is Literal:
        yield ValueType(_KINDS.get(type(arguments[0]), "any"), choices=arguments)
    elif origin in (list, tuple, set, frozenset):
        yield ValueType("list", items=tuple(_iter_value_types(parents, arguments[0] if arguments else Any)))
    elif origin is dict:
        yield ValueType("mapping", items=tuple(_iter_value_types(parents, arguments[1] if arguments else Any)))
    elif _has_fields(origin):
        yield ValueType("mapping", columns=describe_fields(origin, parents))
    else:
        yield ValueType(_KINDS.get(origin, "any"), minimum=_find_minimum(origin, constraints))


def _find_minimum(value_class: Any, constraints: tuple[Any, ...]) -> float | None:
    for constraint in constraints:
        if value_class is int and hasattr(constraint, "gt"):
            return int(constraint.gt) + 1
        if isinstance(minimum := getattr(constraint, "ge", None), int | float):
            return minimum
    return None
