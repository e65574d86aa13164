"""The nodes that select a sequential flow's route. They add no messages to the conversation."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import Field

from orchestrator.core.llm.json_schema import SchemaProperty, build_table_schema
from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.structured_output import request_structured_output
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.comparisons import Comparator
from orchestrator.core.types.errors import InvalidReplyError, LimitError, RunError
from orchestrator.core.types.fields import InputModel, Json
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.graph_node import StepOutput
from orchestrator.nodes.base.scripts import get_code_requirements
from orchestrator.nodes.sequential.base import ModelMixin, SequentialInput, SequentialNode, get_latest_text

DEFAULT_ROUTE = "End"
_OPERATORS = {
    "Contains": "contains",
    "Not Contains": "not contains",
    "Start With": "starts",
    "End With": "ends",
    "Is": "is",
    "Is Not": "not is",
    "Is Empty": "empty",
    "Is Not Empty": "not empty",
    "Greater Than": ">",
    "Less Than": "<",
    "Equal To": "==",
    "Not Equal To": "!=",
    "Greater Than or Equal To": ">=",
    "Less Than or Equal To": "<=",
}
_NUMBER_PATTERN = re.compile(r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?")


def _to_comparable_text(value: Any) -> str:
    return ",".join(map(_to_comparable_text, value)) if isinstance(value, list) else to_text(value)


_COMPARATOR = Comparator(
    _to_comparable_text,
    lambda value: float(text) if _NUMBER_PATTERN.fullmatch(text := to_text(value).strip()) else None,
)


class ConditionRow(InputModel):
    variable: str = ""
    """The value to test: `$flow.PATH`, `$vars.NAME`, or `$ID` for the latest message of a step."""
    operation: str = Field("", examples=[*_OPERATORS])
    """The comparison."""
    value: Any = ""
    """The right operand."""
    output: str = ""
    """The output that is selected if the comparison is true."""

    def matches_value(self, actual: Any) -> bool:
        """Return whether `actual` satisfies this row. A missing value satisfies only "Is Empty"."""
        if actual is None or actual == "":
            return self.operation == "Is Empty"
        return self.operation in _OPERATORS and _COMPARATOR.evaluate_comparison(
            actual, _OPERATORS[self.operation], self.value
        )


class SequentialCondition(SequentialNode, export="seqCondition"):
    """Chooses a branch by a table or by JavaScript."""

    condition_name: str = ""
    """The name of the step. The default is the label."""
    selected_condition_function_tab: str = Field("conditionUI", examples=["conditionUI", "conditionFunction"])
    """The input that selects the output."""
    table: Json[list[ConditionRow]] = Field([], alias="conditionUI")
    """The conditions, in order. If none is true, the output is `End`."""
    condition_function: str = ""
    """JavaScript that returns the output's name, if `selectedConditionFunctionTab` selects it."""

    @property
    def title(self) -> str:
        return self.condition_name or self.spec.label

    @property
    def code(self) -> str:
        return self.condition_function if self.selected_condition_function_tab == "conditionFunction" else ""

    def needs(self) -> Iterable[Need]:
        return [*super().needs(), *get_code_requirements(self, self.code)]

    async def run_step(self, ctx: Context, step_input: SequentialInput) -> StepOutput:
        return await self.select_route(ctx, step_input)

    async def select_route(self, ctx: Context, step_input: SequentialInput, **flow: Any) -> StepOutput:
        if self.code:
            return StepOutput(route=to_text(await self.evaluate_code(ctx, step_input, self.code, **flow)))
        for row in self.table:
            is_step_reference = not row.variable.startswith(("$flow", "$vars"))
            actual = (
                get_latest_text(step_input, row.variable[1:])
                if is_step_reference
                else self.resolve_cell(ctx, step_input, row.variable, **flow)
            )
            if row.variable.startswith("$") and row.matches_value(actual):
                return StepOutput(route=row.output)
        return StepOutput(route=DEFAULT_ROUTE)


class SequentialConditionAgent(SequentialCondition, ModelMixin, export="seqConditionAgent"):
    """Chooses a branch from a model's reply."""

    condition_agent_name: str = ""
    """The name of the step. The default is the label."""
    condition_agent_structured_output: Json[list[SchemaProperty]] = []
    """The fields of a structured reply, which conditions read as `$flow.output.KEY`."""

    @property
    def title(self) -> str:
        return self.condition_agent_name or self.spec.label

    async def run_step(self, ctx: Context, step_input: SequentialInput) -> StepOutput:
        model, prompt = self.get_model(step_input), await self.build_prompt(ctx, step_input)
        if (schema := build_table_schema(self.condition_agent_structured_output))["properties"]:
            ctx.step.output = await request_structured_output(ctx, model, prompt, schema)
        else:
            ctx.step.output = {"content": (await ask(ctx, model, prompt, quiet=True)).content}
        try:
            return await self.select_route(ctx, step_input, output=ctx.step.output)
        except LimitError:
            raise
        except RunError as error:  # The condition's code failed on this reply.
            raise InvalidReplyError.from_problems(error.problems) from error
