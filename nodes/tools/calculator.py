"""The calculator tool and its expression evaluator."""

import ast
import math
from collections.abc import Callable
from typing import Any

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.tools.base import ToolNode

_MAX_EXPRESSION_LENGTH = 10_000
_MAX_DIGITS = 4_000
_INTEGER_LIMIT = 10**_MAX_DIGITS


def _round_number(number: float, digit_count: int | None = None) -> float:
    """Call `round`, which computes `10 ** -digit_count`. No number has enough digits for the clamping to matter."""
    return round(number, None if digit_count is None else max(digit_count, -_MAX_DIGITS - 1))


def _check_operator(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `operator` so that it rejects text operands, as in `"%0999999999d" % 1`, and oversized results."""

    def apply_operator(*operands: Any) -> Any:
        if not all(isinstance(operand, int | float) for operand in operands):
            raise ValueError("an operand is not a number")
        result = operator(*operands)
        if isinstance(result, int) and abs(result) >= _INTEGER_LIMIT:
            raise ValueError(f"a result exceeds the limit of {_MAX_DIGITS:,} digits")
        return result

    return apply_operator


_MATH_NAMES = "sqrt cbrt exp log log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh floor ceil trunc hypot pow"
_FUNCTIONS = {name: getattr(math, name) for name in _MATH_NAMES.split()} | {
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round_number,
    "ln": math.log,
}
_CONSTANTS = {"pi": math.pi, "PI": math.pi, "e": math.e, "E": math.e}


def evaluate_expression(expression: str) -> str:
    """Evaluate `expression`, in which `^` is exponentiation. Raise `ValueError` unless it is arithmetic."""
    from simpleeval import InvalidExpression, SimpleEval

    if len(expression) > _MAX_EXPRESSION_LENGTH:
        raise ValueError(f"the expression exceeds the limit of {_MAX_EXPRESSION_LENGTH:,} characters")
    evaluator = SimpleEval(functions=_FUNCTIONS, names=_CONSTANTS)
    evaluator.operators[ast.Pow] = math.pow  # In floats, so that a huge power overflows instead of taking minutes.
    evaluator.operators = {node: _check_operator(operator) for node, operator in evaluator.operators.items()}
    for node in (ast.Attribute, ast.JoinedStr):  # Methods and f-strings can allocate any amount of memory.
        del evaluator.nodes[node]
    try:
        value = evaluator.eval(expression.strip().replace("^", "**").replace("×", "*").replace("÷", "/"))
    except SyntaxError as error:
        raise ValueError(error.msg) from None
    except (InvalidExpression, ArithmeticError, TypeError, LookupError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from None
    if not isinstance(value, int | float):
        raise ValueError("the result is not a number")
    return to_text(round(value, 15))  # As in Flowise, so that 0.1 + 0.2 is 0.3.


class Calculator(ToolNode, export="calculator"):
    """Evaluates an arithmetic expression."""

    repeatable = True

    def offer(self) -> Offer:
        return Offer("calculator", "Works out an arithmetic expression, such as (2 + 3) * sqrt(16) ^ 2.")

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> str:
        try:
            return evaluate_expression(arguments["input"])
        except ValueError as error:
            return f"That is not an expression that can be worked out: {error}"
