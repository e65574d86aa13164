"""Nodes that select a branch by a condition or pause for human input."""

import math
from functools import cached_property
from typing import Any

from pydantic import Field, model_validator

from orchestrator.core.templating.comparisons import Comparator
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import InputModel
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.pause import FormField, Pending
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Values
from orchestrator.nodes.fastgpt.base import FastGPTNode
from orchestrator.nodes.fastgpt.conversion import (
    UNDEFINED,
    filter_items_by_type,
    to_js_number,
    to_js_string,
)
from orchestrator.nodes.fastgpt.definition import Choice, VariableDefinition
from orchestrator.nodes.fastgpt.references import ReferenceResolver, is_reference_pair

_COMPARATOR = Comparator(lambda value: to_js_string(value).strip(), to_js_number)
_ORDERING_OPERATORS = {"GreaterThan": ">", "GreaterThanOrEqualTo": ">=", "LessThan": "<", "LessThanOrEqualTo": "<="}
_VALUE_OPERATORS = {"equalTo": "is", "notEqual": "not is"} | {
    name[0].lower() + name[1:]: symbol for name, symbol in _ORDERING_OPERATORS.items()
}
_LENGTH_OPERATORS = {
    f"length{name}": symbol for name, symbol in {**_ORDERING_OPERATORS, "EqualTo": "==", "NotEqualTo": "!="}.items()
}
_AFFIX_OPERATORS = {"startWith": str.startswith, "endWith": str.endswith}
_REFERENCE_HANDLE = "ref_default"
"""The only handle of a selection whose options are a reference."""
_MAX_REFERENCED_OPTIONS = 200


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is UNDEFINED or value is None or value in ([], {}) or (isinstance(value, float) and math.isnan(value))


def _contains_value(left: Any, right: Any) -> bool:
    if isinstance(left, list):
        return isinstance(right, str | int | float) and to_js_string(right) in map(to_js_string, left)
    return isinstance(left, str | int | float) and to_js_string(right) in to_js_string(left)


def _strip_regex_delimiters(pattern: str) -> str:
    """Return `pattern` without its enclosing slashes, or unchanged if it does not have an unescaped pair."""
    body = pattern[1:-1]
    is_escaped = (len(body) - len(body.rstrip("\\"))) % 2
    return body if len(pattern) > 1 and pattern[0] == "/" == pattern[-1] and not is_escaped else pattern


def _resolve_options(resolver: ReferenceResolver, reference: Any, owner: str) -> list[Choice]:
    """Return the non-blank values of `reference` as options. Raises `RunError`, naming `owner`, if there is none."""
    references = [reference] if is_reference_pair(reference) else filter_items_by_type(reference, list)
    texts = (to_text(value).strip() for value in resolver.resolve_reference(references))
    if options := [Choice(key=_REFERENCE_HANDLE, value=text) for text in texts if text]:
        return options[:_MAX_REFERENCED_OPTIONS]
    raise RunError(f"The reference of {owner} resolves to no options.", "Check the value that it references.")


def _get_js_length(value: Any) -> float:
    if isinstance(value, str):
        return len(value.encode("utf-16-le", "surrogatepass")) // 2
    return len(value) if isinstance(value, list) else math.nan


def evaluate_condition(left: Any, operator: str, right: Any) -> bool:
    """Evaluate any `operator` except `reg`. An unknown operator evaluates to False."""
    if operator in _VALUE_OPERATORS:
        return _COMPARATOR.evaluate_comparison(left, _VALUE_OPERATORS[operator], right)
    if operator in _LENGTH_OPERATORS:
        return _COMPARATOR.evaluate_comparison(_get_js_length(left), _LENGTH_OPERATORS[operator], right)
    if operator in ("isEmpty", "isNotEmpty"):
        return _is_empty(left) == (operator == "isEmpty")
    if operator in ("include", "notInclude"):
        return _contains_value(left, right) == (operator == "include")
    if operator not in _AFFIX_OPERATORS or left is UNDEFINED or left is None:
        return False
    return _AFFIX_OPERATORS[operator](to_js_string(left).strip(), to_js_string(right))


class ConditionTest(InputModel):
    variable: Any = None
    """The left operand, as the pair `[ID, NAME]`."""
    condition: str = ""
    """The comparison, such as `equalTo`, `include`, `greaterThan`, `isEmpty` or `reg`."""
    value: Any = ""
    """The right operand."""
    value_type: str = Field("input", examples=["input", "reference"])
    """Whether `value` is a literal or the pair `[ID, NAME]`."""


class ConditionCase(InputModel):
    condition: str = Field("AND", examples=["AND", "OR"])
    """How the tests are combined."""
    branch_id: str = ""
    """The name of the output. The default is `IF`, `ELSE IF 1` and so on."""
    list: tuple[ConditionTest, ...] = ()
    """The tests."""


class FastGPTIfElse(FastGPTNode, export="ifElseNode"):
    """Follows the branch of the first condition that is true."""

    response_fields = {"ifElseResult": "ifElseResult"}

    if_else_list: list[ConditionCase] = []
    """The cases, in order. If none is true, the output is `ELSE`."""

    @cached_property
    def runs_inline(self) -> bool:  # type: ignore[override]
        return not any(test.condition == "reg" for case in self.if_else_list for test in case.list)

    async def run(self, visit: WorkflowContext) -> NodeResult:
        resolver, name, handle = self.create_resolver(visit), "ELSE", ""
        for index, case in enumerate(self.if_else_list):
            if await self._evaluate_case(case, resolver):
                name, handle = f"ELSE IF {index}" if index else "IF", case.branch_id
                break
        visit.record_route(name)
        return NodeResult({"ifElseResult": name}, [handle or name])

    async def _evaluate_case(self, case: ConditionCase, resolver: ReferenceResolver) -> bool:
        short_circuit_value = case.condition.upper() == "OR"
        for test in case.list:
            left = resolver.resolve_reference(test.variable)
            right = resolver.resolve_reference(test.value) if test.value_type == "reference" else test.value
            is_match = (
                await self._matches_regex(left, right)
                if test.condition == "reg"
                else evaluate_condition(left, test.condition, right)
            )
            if is_match == short_circuit_value:
                return short_circuit_value
        return not short_circuit_value

    async def _matches_regex(self, text: Any, pattern: Any) -> bool:
        if any(operand is None or operand is UNDEFINED for operand in (text, pattern)):
            return False
        source = _strip_regex_delimiters(to_js_string(pattern))
        return bool(source) and await self.matches_pattern(to_js_string(text).strip(), source)


class UserSelect(FastGPTNode, export="userSelect"):
    """Pauses for a person to choose an option."""

    runs_inline = True
    raw_inputs = frozenset({"userSelectOptions"})
    tool_output_key = "selectResult"
    response_fields = {"userSelectResult": "selectResult"}

    user_select_options: list[Choice]
    """The options. Each `key` names an output, and its `value` is the text that is shown."""

    @model_validator(mode="before")
    @classmethod
    def _drop_referenced_options(cls, inputs: Values) -> Values:
        """Exclude a reference from validation, because it is resolved at run time."""
        port = inputs["spec"].ports.get("userSelectOptions")
        return inputs | {"userSelectOptions": []} if port and port.is_reference else inputs

    async def run(self, visit: WorkflowContext) -> NodeResult:
        options, port = self.user_select_options, self.spec.ports["userSelectOptions"]
        if port.is_reference:
            reference = port.default if port.value is UNDEFINED else port.value
            options = _resolve_options(self.create_resolver(visit), reference, f"the input {port.key!r}")
        details = {"userSelectOptions": [option.model_dump() for option in options]}
        prompt = to_text(self.resolve_inputs(visit).get("description"))
        selected = visit.request_human_input(
            Pending("choice", prompt, [option.value for option in options], details=details)
        ).value
        visit.record_route(selected)
        handles = dict.fromkeys(option.key for option in options if option.value == selected)
        return NodeResult({"selectResult": selected}, list(handles))


class FormFieldDefinition(VariableDefinition):
    checks_format = True

    list_input_type: str = ""
    """`reference` if the options of a selection come from `listReference`."""
    list_reference: Any = None
    """The pair `[ID, NAME]` of the value that lists the options."""

    def resolve_field(self, resolver: ReferenceResolver) -> FormField:
        if self.list_input_type == "reference" and self.type in ("select", "multipleSelect"):
            choices = _resolve_options(resolver, self.list_reference, f"the field {self.key!r}")
            return self.model_copy(update={"choices": choices}).to_form_field(None)
        default = self.default_value
        return self.to_form_field(resolver.expand_template(default) if isinstance(default, str) else default)


class FormInput(FastGPTNode, export="formInput"):
    """Pauses for a person to fill in a form."""

    runs_inline = True
    response_fields = {"formInputResult": "formInputResult"}

    user_input_forms: list[FormFieldDefinition] = []
    """The fields of the form. Each one is also an output."""

    def can_receive_passwords(self) -> bool:
        return any(field.type == "password" for field in self.user_input_forms)

    def get_tool_output(self, outputs: Values) -> Any:
        return self._omit_passwords(outputs["formInputResult"]) if "formInputResult" in outputs else UNDEFINED

    def _omit_passwords(self, values: Values) -> Values:
        password_keys = {field.key for field in self.user_input_forms if field.type == "password"}
        return {key: value for key, value in values.items() if key not in password_keys}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        resolver = self.create_resolver(visit)
        fields = [field.resolve_field(resolver) for field in self.user_input_forms]
        prompt = to_text(self.resolve_inputs(visit, resolver).get("description"))
        rows = [
            row | {"list": [{"label": option, "value": option} for option in field.options]}
            if row.get("listInputType") == "reference"
            else row
            for row, field in zip(self.spec.inputs.get("userInputForms") or [], fields, strict=True)
        ]
        details = {"inputForm": rows}
        submitted = visit.request_human_input(Pending("form", prompt, fields=fields, details=details)).value
        values = {
            field.key: field.convert_value(submitted[field.key])
            for field in self.user_input_forms
            if field.key in submitted
        }
        visit.step.output = {"formInputResult": self._omit_passwords(values)}
        return NodeResult({**values, "formInputResult": values})
