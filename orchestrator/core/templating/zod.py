"""Convert Zod source to JSON Schema. The source is parsed with a restricted grammar and is never executed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.core.types.errors import Problem

type Schema = dict[str, Any]

_TOKEN = re.compile(
    r"""\s+ | //[^\n]* | /\*.*?\*/ | (?P<token>
        "(?:\\.|[^"\\])*+" | '(?:\\.|[^'\\])*+' | `(?:\\.|[^`\\])*+`
        | /(?!\*)(?:\\.|\[(?:\\.|[^\]\\\n])*+\]|[^/\[\\\n])++/[a-z]*
        | -?\d+(?:\.\d+)?(?:e-?\d+)? | [\w$]+ | .)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_KEYWORDS = {"true": True, "false": False, "null": None}
_PRIMITIVE_SCHEMAS: dict[str, Schema] = {
    **{name: {"type": name} for name in ("string", "number", "boolean", "null")},
    "int": {"type": "integer"},
    "date": {"type": "string", "format": "date-time"},
    "any": {},
    "unknown": {},
}
_FIXED_CONSTRAINTS: dict[str, Schema] = {
    "int": {"type": "integer"},
    "positive": {"exclusiveMinimum": 0},
    "nonnegative": {"minimum": 0},
    "negative": {"exclusiveMaximum": 0},
    "nonpositive": {"maximum": 0},
    "strict": {"additionalProperties": False},
    "passthrough": {"additionalProperties": True},
    "email": {"format": "email"},
    "url": {"format": "uri"},
    "uuid": {"format": "uuid"},
    "date": {"format": "date"},
    "datetime": {"format": "date-time"},
}
_COMPARISONS = {"gt": "exclusiveMinimum", "gte": "minimum", "lt": "exclusiveMaximum", "lte": "maximum"}
_SIZE_SUFFIXES = {"string": "Length", "array": "Items"}
_MAX_CHAIN_LENGTH = 50
"""Each call may nest the schema one level deeper."""


@dataclass(frozen=True)
class _ZodType:
    schema: Schema
    optional: bool = False


def parse_zod_schema(source: str) -> Schema:
    """Return the JSON Schema for `source`. Raise `ValueError` for invalid or unsupported syntax."""
    parser = _Parser(source)
    try:
        value = parser.parse_value()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    parser.accept_token(";")
    parser.expect_token("")
    return _get_schema(value)


def validate_zod_schema(name: str, source: str) -> Iterator[Problem]:
    try:
        if source:
            parse_zod_schema(source)
    except ValueError as error:
        yield Problem("bad-input", f"The Zod schema in {name} cannot be read: {error}.", "Correct it on the canvas.")


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens: list[str] = []
        for token in filter(None, (match["token"] for match in _TOKEN.finditer(source))):
            if token in ('"', "'", "`", "/"):  # Continuing would rescan the source for each later delimiter.
                raise ValueError(f"a {token} is not closed")
            self._tokens.append(token)
        self._tokens.reverse()

    def pop_token(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def accept_token(self, token: str) -> bool:
        return self._tokens[-1:] == [token] and bool(self.pop_token())

    def expect_token(self, expected: str) -> None:
        if (token := self.pop_token()) != expected:
            raise ValueError(f"{expected or 'the end'} was expected in place of {token[:30] or 'the end'}")

    def _iterate_items(self, closing_token: str) -> Iterator[None]:
        """Yield once before each item of a comma-separated list that ends with `closer`."""
        while not self.accept_token(closing_token):
            yield
            if not self.accept_token(","):
                self.expect_token(closing_token)
                return

    def parse_value(self) -> Any:
        token = self.pop_token()
        if token == "[":
            return [self.parse_value() for _ in self._iterate_items("]")]
        if token == "{":
            return dict(self._parse_entry() for _ in self._iterate_items("}"))
        if token != "z":
            return _parse_literal(token)
        self.expect_token(".")
        zod_type = _ZodType(_build_schema(*self._parse_call()))
        for _ in range(_MAX_CHAIN_LENGTH):
            if not self.accept_token("."):
                return zod_type
            zod_type = _apply_method(zod_type, *self._parse_call())
        raise ValueError(f"a type has {_MAX_CHAIN_LENGTH} or more calls in a row")

    def _parse_entry(self) -> tuple[str, Any]:
        key = self.pop_token()
        self.expect_token(":")
        return _parse_literal(key) if key[0] in "\"'" else key, self.parse_value()

    def _parse_call(self) -> tuple[str, list[Any]]:
        name = self.pop_token()
        self.expect_token("(")
        return name, [self.parse_value() for _ in self._iterate_items(")")]


def _parse_literal(token: str) -> Any:
    if token in _KEYWORDS:
        return _KEYWORDS[token]
    if len(token) > 1 and token[0] in "\"'`":
        return _ESCAPE.sub(_decode_escape, token[1:-1])
    if len(token) > 1 and token[0] == "/":
        pattern, _, flags = token[1:].rpartition("/")
        with suppress(re.error, OverflowError):
            return re.compile(f"(?i){pattern}" if "i" in flags else pattern)
    if re.match(r"-?\d", token):
        return int(token) if token.lstrip("-").isdigit() else float(token)
    raise ValueError(f"{token[:30] or 'the end'} is neither a Zod type nor a plain value")


def _decode_escape(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else {"n": "\n", "t": "\t"}.get(escape[1], escape[1])


def _get_schema(value: Any) -> Schema:
    if not isinstance(value, _ZodType):
        raise ValueError(f"{str(value)[:30]} is not a Zod type")
    return value.schema


def _build_schema(name: str, arguments: list[Any]) -> Schema:
    match name, arguments:
        case "object", [dict(fields), *_]:
            properties = {key: _get_schema(field) for key, field in fields.items()}
            required = [key for key, field in fields.items() if not field.optional]
            return {"type": "object", "properties": properties, "required": required}
        case "array", [item, *_]:
            return {"type": "array", "items": _get_schema(item)}
        case "enum", [list(choices), *_] if all(isinstance(choice, str) for choice in choices):
            return {"type": "string", "enum": choices}
        case "literal", [str() | int() | float() as value]:
            return {"enum": [value]}
        case "union", [list(options)]:
            return {"anyOf": list(map(_get_schema, options))}
        case "record", [*_, item]:
            return {"type": "object", "additionalProperties": _get_schema(item)}
        case _ if name in _PRIMITIVE_SCHEMAS:
            return _PRIMITIVE_SCHEMAS[name]
    raise ValueError(f"z.{name}() is not supported with these arguments")


def _apply_method(zod_type: _ZodType, name: str, arguments: list[Any]) -> _ZodType:
    match name, arguments:
        case "optional", []:
            return replace(zod_type, optional=True)
        case "nullable" | "nullish", []:
            return _ZodType({"anyOf": [zod_type.schema, {"type": "null"}]}, zod_type.optional or name == "nullish")
        case "array", []:
            return _ZodType({"type": "array", "items": zod_type.schema})
        case "default", [value] if not isinstance(value, _ZodType | re.Pattern):
            return _ZodType(zod_type.schema | {"default": value}, optional=True)
    return replace(
        zod_type, schema=zod_type.schema | _build_constraint(zod_type.schema.get("type", ""), name, arguments)
    )


def _build_constraint(kind: str, name: str, arguments: list[Any]) -> Schema:
    match name, arguments:
        case "describe", [str(text)]:
            return {"description": text}
        case "min" | "max", [int() | float() as bound, *_]:
            return {name + _SIZE_SUFFIXES.get(kind, "imum"): bound}
        case "length", [int(size), *_] if kind in _SIZE_SUFFIXES:
            return {f"min{_SIZE_SUFFIXES[kind]}": size, f"max{_SIZE_SUFFIXES[kind]}": size}
        case "nonempty", _ if kind in _SIZE_SUFFIXES:
            return {f"min{_SIZE_SUFFIXES[kind]}": 1}
        case "regex", [re.Pattern() as pattern, *_]:
            return {"pattern": pattern.pattern}
        case _, [int() | float() as bound, *_] if name in _COMPARISONS:
            return {_COMPARISONS[name]: bound}
        case _ if name in _FIXED_CONSTRAINTS:
            return _FIXED_CONSTRAINTS[name]
    raise ValueError(f".{name}() is not supported with these arguments")
