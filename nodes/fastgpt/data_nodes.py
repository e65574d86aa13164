"""Nodes that pass, format or assign values without calling a service."""

import math
import operator
from functools import cached_property
from typing import Any

from pydantic import Field

from orchestrator.core.types.fields import InputModel
from orchestrator.core.types.javascript_values import to_text
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult
from orchestrator.nodes.fastgpt.base import FastGPTNode, to_indented_text
from orchestrator.nodes.fastgpt.conversion import (
    UNDEFINED,
    coerce_value,
    filter_items_by_type,
    normalize_number,
    to_js_number,
)
from orchestrator.nodes.fastgpt.definition import VARIABLE_NODE_ID
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs
from orchestrator.nodes.fastgpt.references import ReferenceResolver, is_reference_pair

_ARITHMETIC_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class InlineNode(FastGPTNode):
    runs_inline = True


class FastGPTStart(InlineNode, export="workflowStart"):
    """Starts the workflow with the question and its files."""

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs = visit.get_inputs(FlowInputs)
        files = [*inputs.files, *filter_items_by_type(visit.scope.variables.get("fileUrlList"), str)]
        question = inputs.question or to_text(self.resolve_inputs(visit).get("userChatInput") or "")
        return NodeResult({"userChatInput": question, "userFiles": files})


class EmptyNode(InlineNode, export="emptyNode"):
    """Does nothing."""

    async def run(self, visit: WorkflowContext) -> NodeResult:
        return NodeResult()


class AnswerNode(InlineNode, export="answerNode"):
    """Appends its text to the answer."""

    tool_output_key = "answerText"
    response_fields = {"textOutput": "answerText"}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        text = to_indented_text(self.resolve_inputs(visit).get("text", UNDEFINED))
        with self.open_answer_segment(visit, separator="\n") as segment:
            segment.append_text(text)
        visit.step.messages.append(text)
        return NodeResult({"answerText": text})


class TextEditor(InlineNode, export="textEditor"):
    """Joins text and variables."""

    raw_inputs = frozenset({"system_textareaInput"})
    tool_output_key = "system_text"
    response_fields = {"textOutput": "system_text"}

    @cached_property
    def _template(self) -> Any:
        return self.spec.inputs.get("system_textareaInput") or ""

    async def run(self, visit: WorkflowContext) -> NodeResult:
        resolver = self.create_resolver(visit)
        if not isinstance(self._template, str):
            return NodeResult({"system_text": to_indented_text(resolver.resolve_reference(self._template))})
        node_inputs = (
            dict.fromkeys(self.custom_input_keys, UNDEFINED) | self.resolve_inputs(visit, resolver)
            if self.custom_input_keys
            else None
        )
        return NodeResult({"system_text": resolver.expand_template(self._template, node_inputs, to_indented_text)})


class Feedback(InlineNode, export="customFeedback"):
    """Attaches a feedback note to the answer."""

    response_fields = {"textOutput": "feedback"}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        return NodeResult({"feedback": self.resolve_inputs(visit).get("system_textareaInput", "")})


class VariableUpdateRow(InputModel):
    variable: Any = None
    """The variable or output to set, as the pair `[ID, NAME]`."""
    value: Any = None
    """The new value as `["", LITERAL]`, or the pair `[ID, NAME]` if `renderType` is `reference`."""
    value_type: str = ""
    """The type that a literal is converted to."""
    render_type: str = Field("input", examples=["input", "reference"])
    """Whether `value` is a literal or a reference."""
    number_operator: str = "="
    """For a number: `=`, `+`, `-`, `*`, `/` or `clear`."""
    boolean_mode: str = ""
    """For a boolean: `true`, `false` or `negate`."""
    array_mode: str = ""
    """For an array: `append` or `clear`. Otherwise the array is replaced."""

    def compute_value(self, resolver: ReferenceResolver) -> Any:
        if self.render_type != "input":
            return resolver.resolve_reference(self.value)
        current_value = resolver.resolve_reference(self.variable)
        literal = self.value[1] if isinstance(self.value, list) and len(self.value) > 1 else UNDEFINED
        new_value = resolver.expand_template(literal) if isinstance(literal, str) else literal
        if self.value_type.startswith("array") and self.array_mode in ("append", "clear"):
            item = coerce_value(new_value, self.value_type.removeprefix("array").lower())
            items = current_value if isinstance(current_value, list) else []
            return [] if self.array_mode == "clear" else items if item is UNDEFINED else [*items, item]
        if self.value_type == "boolean" and self.boolean_mode:
            was_true = current_value is not UNDEFINED and coerce_value(current_value, "boolean")
            return not was_true if self.boolean_mode == "negate" else self.boolean_mode == "true"
        if self.value_type == "number" and self.number_operator == "clear":
            return None
        if self.value_type == "number" and self.number_operator in _ARITHMETIC_OPERATORS:
            left, right = (
                0 if math.isnan(number) else number for number in map(to_js_number, (current_value, new_value))
            )
            divides_by_zero = self.number_operator == "/" and not right
            return (
                current_value
                if divides_by_zero
                else normalize_number(_ARITHMETIC_OPERATORS[self.number_operator](float(left), right))
            )
        return coerce_value(new_value, self.value_type)


class VariableUpdate(InlineNode, export="variableUpdate"):
    """Sets variables."""

    update_list: list[VariableUpdateRow] = []
    """The assignments, in order. Each one reads the results of the earlier ones."""

    async def run(self, visit: WorkflowContext) -> NodeResult:
        definition, draft_scope = self.spec.definition, visit.scope.fork()  # Updates read earlier updates.
        resolver = ReferenceResolver(definition, draft_scope, visit.get_inputs(FlowInputs))
        patches: dict[str, dict[str, Any]] = {}
        for update in (update for update in self.update_list if is_reference_pair(update.variable)):
            node_id, name = update.variable
            value = update.compute_value(resolver)
            value = None if value is UNDEFINED else value
            if node_id == VARIABLE_NODE_ID and name:
                visit.run.passwords.register_password(value if name in definition.passwords else None)
                draft_scope.apply_result(self.spec.id, NodeResult(variables={name: value}))
            elif node_id in definition.specs and (output := definition.specs[node_id].outputs.get(name)):
                patches.setdefault(node_id, {})[output.key] = value
                draft_scope.apply_result(self.spec.id, NodeResult(patches=patches))
        return NodeResult(variables=draft_scope.changed, patches=patches)
