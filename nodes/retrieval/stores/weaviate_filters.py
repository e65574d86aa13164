"""Conversion of a Weaviate filter from the JSON of Flowise's node to the objects of the Python client."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

_METHODS_BY_OPERATOR = {
    "Equal": "equal",
    "NotEqual": "not_equal",
    "LessThan": "less_than",
    "LessThanEqual": "less_or_equal",
    "GreaterThan": "greater_than",
    "GreaterThanEqual": "greater_or_equal",
    "Like": "like",
    "IsNull": "is_none",
    "ContainsAny": "contains_any",
    "ContainsAll": "contains_all",
    "ContainsNone": "contains_none",
}


def convert_filter(condition: Mapping[str, Any]) -> Any:
    """Return the client's filter for `condition`.

    Flowise 3 passes the JavaScript client's form, with `target`, `value` and `filters`. Earlier versions pass a GraphQL
    `where`, with `path`, `valueText` and `operands`. A mapping without an operator lists the values of properties.

    Raises:
        ValueError: `condition` has an unsupported operator, or does not name one property and one value.
    """
    from weaviate.classes.query import Filter

    match condition:
        case {"where": Mapping() as where}:
            return convert_filter(where)
        case {"operator": "And" | "Or" | "Not" as operator}:
            operands = list(map(convert_filter, condition.get("filters") or condition.get("operands") or ()))
            combined = Filter.any_of(operands) if operator == "Or" else Filter.all_of(operands)
            return Filter.not_(combined) if operator == "Not" else combined
        case {"operator": str(operator), "target": {"property": str(name)}} | {
            "operator": str(operator),
            "path": [str(name)] | str(name),
        } if operator in _METHODS_BY_OPERATOR:
            return getattr(Filter.by_property(name), _METHODS_BY_OPERATOR[operator])(_get_value(condition))
        case {"operator": _}:
            operators = ", ".join(["And", "Or", "Not", *_METHODS_BY_OPERATOR])
            raise ValueError(f"the filter {dict(condition)} must name one property and one of {operators}")
        case _:
            return Filter.all_of([Filter.by_property(name).equal(value) for name, value in condition.items()])


def _get_value(condition: Mapping[str, Any]) -> Any:
    match [(key, value) for key, value in condition.items() if key.startswith("value")]:
        case [("valueDate", str(value))]:
            return datetime.fromisoformat(value)
        case [("valueNumber", int(value))]:
            return float(value)
        case [(_, value)]:
            return value
    raise ValueError(f"the filter {dict(condition)} must have one value")
