"""The comparisons of condition nodes. Each kind of flow supplies operator names and value conversions."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

TEXT_OPERATORS: dict[str, Callable[[str, str], bool]] = {
    "is": operator.eq,
    "contains": operator.contains,
    "starts": str.startswith,
    "ends": str.endswith,
    "empty": lambda text, _: not text.strip(),
}
NUMBER_OPERATORS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


@dataclass(frozen=True, slots=True)
class Comparator:
    text: Callable[[Any], str]
    number: Callable[[Any], float | None]
    """Returns None for a non-numeric value, which fails every numeric comparison."""

    def evaluate_comparison(self, left: Any, test: str, right: Any) -> bool:
        """Apply `test`, a key of `NUMBER_OPERATORS` or `TEXT_OPERATORS`. The prefix `not ` negates a text test."""
        if test in NUMBER_OPERATORS:
            first, second = self.number(left), self.number(right)
            return first is not None and second is not None and NUMBER_OPERATORS[test](first, second)
        operator_name = test.removeprefix("not ")
        return TEXT_OPERATORS[operator_name](self.text(left), self.text(right)) == (operator_name == test)
