"""Nodes that compute a value while the flow is built: functions, branches and variables."""

from collections.abc import Iterable
from typing import Any, ClassVar

from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.run import ClassicRunState
from orchestrator.core.templating.placeholders import create_flowise_lookup, fill_placeholders, resolve_placeholders
from orchestrator.core.types.fields import Json, Wired
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Component, SelectedOutput
from orchestrator.nodes.base.scripts import get_code_requirements, parse_code_arguments, run_code
from orchestrator.nodes.chatflow.chains import Answerer


class _PerRunComponent(Component):
    @property
    def per_run(self) -> bool:
        return True


class _FunctionComponent(_PerRunComponent):
    function_name: str = ""
    """The name of the step in events and errors. The default is the label."""
    function_input_variables: Json[dict[str, Any]] = {}
    """The values that the code reads as `$name`: text with placeholders, or references to nodes."""

    @property
    def title(self) -> str:
        return self.function_name or self.spec.label

    async def evaluate_code(self, ctx: Context, code: str) -> Any:
        """Run `code`. As in Flowise, placeholders resolve to text, and a result that is JSON text is parsed."""
        lookup, variables = create_flowise_lookup(ctx.run), self.function_input_variables
        arguments = parse_code_arguments(
            {
                name: fill_placeholders(value, lookup)
                if isinstance(value, str)
                else resolve_placeholders(value, lookup)
                for name, value in variables.items()
            }
        )
        value = await ctx.run_once(
            object, lambda inner: run_code(inner, self, code, arguments), request=(code, arguments)
        )
        return try_parse_json_container(value)


class CustomFunction(_FunctionComponent, Answerer, export="customFunction"):
    """Runs JavaScript, for a value or as the answer."""

    unhonoured: ClassVar = {"tools": "The code has no $tools. Give the tools to an agent."}

    javascript_function: str = ""
    """The body of a JavaScript function, whose return value is the node's output."""

    @classmethod
    def is_terminal(cls, spec: NodeSpec) -> bool:
        return spec.output == "EndingNode"

    @property
    def per_run(self) -> bool:
        return not self.is_terminal(self.spec)

    @property
    def has_structured_answer(self) -> bool:
        return True

    def needs(self) -> Iterable[Need]:
        return get_code_requirements(self, self.javascript_function)

    async def respond(self, ctx: Context, question: object) -> Any:
        ctx.step.details["is_response"] = True  # An object's fields are those of the API's response.
        return await self.evaluate_code(ctx, self.javascript_function)

    async def build(self, ctx: Context) -> Any:
        return await self.evaluate_code(ctx, self.javascript_function) if self.per_run else self


class IfElse(_FunctionComponent, export="ifElseFunction"):
    """Selects one of two branches by the result of its JavaScript."""

    if_function: str
    """The body of a JavaScript function. A truthy result is the value of the output `returnTrue`."""
    else_function: str = "return false"
    """The body of the function that computes the output `returnFalse` otherwise."""

    def needs(self) -> Iterable[Need]:
        return get_code_requirements(self, self.if_function, self.else_function)

    async def build(self, ctx: Context) -> SelectedOutput:
        value = await self.evaluate_code(ctx, self.if_function)
        # An empty array or object is truthy in JavaScript.
        is_truthy = bool(value) or isinstance(value, list | dict)
        ctx.record_route("True" if is_truthy else "False")
        if is_truthy:
            return SelectedOutput("returnTrue", value)
        return SelectedOutput("returnFalse", await self.evaluate_code(ctx, self.else_function))


class SetVariable(_PerRunComponent, export="setVariable"):
    """Stores a value in a variable for the rest of the run."""

    variable_name: str
    """The name under which the value is stored."""
    input: Wired[Any] = None
    """The node whose output is stored."""
    show_output: bool = False
    """Whether the value is reported under `flowVariables`."""

    async def build(self, ctx: Context) -> Any:
        value = self.input[0] if isinstance(self.input, list) and len(self.input) == 1 else self.input
        ctx.run.get_state(ClassicRunState).named_values[self.variable_name] = value
        if self.show_output:
            ctx.step.details["flowVariables"] = {self.variable_name: value}
        return value


class GetVariable(_PerRunComponent, export="getVariable"):
    """Returns the value that a Set Variable node stored."""

    variable_name: str
    """The name under which a `setVariable` node stored the value."""

    async def build(self, ctx: Context) -> Any:
        return ctx.run.get_state(ClassicRunState).named_values.get(self.variable_name)
