"""Functions that build a team or a pipeline as a `FlowSpec`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.core.templating.node_names import find_unused_name, to_internal_name, to_provider_name
from orchestrator.core.templating.prompt_template import escape_braces
from orchestrator.core.types.errors import FlowError
from orchestrator.engine.authoring.flow_spec import FlowSpec
from orchestrator.engine.authoring.spec_node import SpecNode
from orchestrator.nodes.models.base import parse_model_reference

if TYPE_CHECKING:
    from langchain_core.runnables import Runnable

type ModelSource = str | Runnable[Any, Any]
_PLACEHOLDER_START = re.compile(
    r"\{\{(?=\s*(?:\$vars\.|\$flow\.|question|chat_history|file_attachment|[^{}.]+\.data\.instance)[^{}]*\}\})"
)


@dataclass(frozen=True)
class AgentSpec:
    """A worker of a team or a step of a pipeline.

    Attributes:
        name: The agent's name in events, which must be unique in the flow.
        prompt: The system prompt. It is plain text, so braces need no escaping.
        tools: Python functions or LangChain tools.
        model: `PROVIDER:NAME` or a LangChain chat model. The default is the model of the team or the pipeline.
        condition: In a pipeline, the step runs only if this holds. It is a statement that the model judges, or a
            function that receives the text of the latest message.
        requires_approval: In a pipeline, whether the run pauses for approval before each call of a tool.
    """

    name: str
    prompt: str
    tools: Sequence[Any] = ()
    _: KW_ONLY
    model: ModelSource | None = None
    condition: str | Callable[[str], object] | None = None
    requires_approval: bool = False


@dataclass(frozen=True)
class BranchSpec:
    """A step of a pipeline that selects one route. The pipeline continues after the route's last step.

    Attributes:
        name: The step's name in events, which must be unique in the flow.
        selector: A question that the model answers with the name of a route, or a function that receives the text
            of the latest message and returns that name.
        routes: The steps of each route, by name. A route may be empty.
    """

    name: str
    selector: str | Callable[[str], str]
    routes: Mapping[str, Sequence[AgentSpec | BranchSpec]]


def create_team(model: ModelSource, workers: Sequence[AgentSpec], *, supervisor_prompt: str | None = None) -> FlowSpec:
    """Build a team, whose supervisor selects the next worker until the request is met.

    Args:
        model: `PROVIDER:NAME` or a LangChain chat model.
        workers: The supervisor's workers.
        supervisor_prompt: The supervisor's system prompt, in which `{team_members}` is the list of workers.

    Returns:
        The flow, to pass to `load`, change or save. Its sessions have memory.

    Raises:
        FlowError: If `model` names no provider, or a worker is invalid.
    """
    builder = _Builder()
    prompt = {"supervisorPrompt": supervisor_prompt} if supervisor_prompt else {}
    supervisor = builder.add_root_node("supervisor", "supervisor", model, **prompt)
    for worker in _require_items("workers", workers, AgentSpec):
        if worker.condition is not None or worker.requires_approval:
            cause = (
                f"The worker {worker.name!r} sets `condition` or `requires_approval`, which a team does not support."
            )
            raise FlowError(cause, "Use `create_pipeline`.")
        prompt_inputs = _quote_prompt("workerPrompt", worker.prompt)
        builder.add_agent(worker, "worker", workerName=worker.name, supervisor=supervisor, **prompt_inputs)
    return builder.spec


def create_pipeline(model: ModelSource, steps: Sequence[AgentSpec | BranchSpec]) -> FlowSpec:
    """Build a pipeline, whose steps run in order on one conversation.

    Args:
        model: `PROVIDER:NAME` or a LangChain chat model.
        steps: The agents and branches.

    Returns:
        The flow, to pass to `load`, change or save. Its sessions have memory.

    Raises:
        FlowError: If `model` names no provider, or a step is invalid.
    """
    builder = _Builder()
    start = builder.add_root_node("start", "seqStart", model)
    for output in builder.add_steps(_require_items("steps", steps, AgentSpec, BranchSpec), [_Output(start)]):
        builder.connect_step(output, builder.add_node("end", "seqEnd"))
    return builder.spec


def _quote_prompt(name: str, text: str) -> dict[str, Any]:
    """Return the inputs with which the prompt template `name` produces exactly `text`."""
    # An escaped `{question}` is Flowise's placeholder `{{question}}`, unless an empty variable interrupts it.
    template, placeholder_count = _PLACEHOLDER_START.subn("{{{empty}", escape_braces(text))
    return {name: template} | ({"promptValues": {"empty": ""}} if placeholder_count else {})


def _require_items[T](parameter: str, items: Sequence[T], *item_types: type) -> Sequence[T]:
    if not (isinstance(items, Sequence) and items and all(isinstance(item, item_types) for item in items)):
        names = " or ".join(item_type.__name__ for item_type in item_types)
        raise FlowError(f"`{parameter}` must be a non-empty list of {names}, but it is {items!r}.", "Correct the call.")
    return items


class _Output(NamedTuple):
    """An output that the next step is to be connected to."""

    node: SpecNode
    route: str = ""


class _Builder:
    def __init__(self) -> None:
        self.spec = FlowSpec()
        self._step_names: set[str] = set()

    def add_node(self, name: str, node_type: str, /, **inputs: Any) -> SpecNode:
        """Add a node whose id is derived from `name`."""
        node_id = find_unused_name(to_provider_name(name, node_type.lower()), self.spec.nodes)
        return self.spec.add_node(node_id, node_type, **inputs)

    def add_root_node(self, name: str, node_type: str, model: ModelSource, **inputs: Any) -> SpecNode:
        model_input, memory = self._add_model("model", model), self.add_node("memory", "agentMemory")
        return self.add_node(name, node_type, model=model_input, agentMemory=memory, **inputs)

    def _add_model(self, name: str, model: ModelSource) -> Any:
        if not isinstance(model, str):
            return model
        node_type, model_name = parse_model_reference(model)
        return self.add_node(name, node_type, modelName=model_name)

    def _reserve_name(self, name: str) -> None:
        if not (internal_name := to_internal_name(name)) or internal_name in self._step_names:
            raise FlowError(f"The name {name!r} is empty or is used twice.", "Give each agent and branch its own name.")
        self._step_names.add(internal_name)

    def add_agent(self, agent: AgentSpec, node_type: str, **inputs: Any) -> SpecNode:
        self._reserve_name(agent.name)
        if not isinstance(agent.tools, Sequence) or isinstance(agent.tools, str):
            raise FlowError(f"`tools` of {agent.name!r} must be a list, but it is {agent.tools!r}.", "Pass a list.")
        if agent.tools:
            inputs["tools"] = list(agent.tools)
        if agent.model is not None:
            inputs["model"] = self._add_model(f"{agent.name} model", agent.model)
        return self.add_node(agent.name, node_type, **inputs)

    def add_steps(self, steps: Sequence[AgentSpec | BranchSpec], outputs: list[_Output]) -> list[_Output]:
        """Add `steps` after `outputs`, and return the outputs of the last one."""
        for step in steps:
            if isinstance(step, BranchSpec):
                outputs = self._add_branch(step, outputs)
            elif step.condition is not None:
                outputs = self._add_branch(_create_condition_branch(step, step.condition), outputs)
            else:
                outputs = [_Output(self._add_agent_step(step, outputs))]
        return outputs

    def _add_agent_step(self, agent: AgentSpec, outputs: list[_Output]) -> SpecNode:
        if agent.requires_approval and not agent.tools:
            cause = f"The step {agent.name!r} sets `requires_approval`, which applies to tool calls, but has no tools."
            raise FlowError(cause, "Put the action that needs approval in a tool.")
        approval = {"interrupt": True} if agent.requires_approval else {}
        prompt_inputs = _quote_prompt("systemMessagePrompt", agent.prompt)
        node = self.add_agent(agent, "seqAgent", agentName=agent.name, **prompt_inputs, **approval)
        # A step waits for every agent that is connected to it, so all but one route reach it through a Loop node.
        rejoining = [output for output in outputs if not output.route][1:]
        for output in outputs:
            is_direct = output not in rejoining
            self.connect_step(output, node if is_direct else self.add_node("join", "seqLoop", loopToName=agent.name))
        return node

    def _add_branch(self, branch: BranchSpec, outputs: list[_Output]) -> list[_Output]:
        self._reserve_name(branch.name)
        if not branch.routes or any(not route or route != route.strip() or "," in route for route in branch.routes):
            cause = f"The routes of {branch.name!r} are invalid: {list(branch.routes)!r}."
            raise FlowError(cause, "Name at least one route, without commas or surrounding spaces.")
        if isinstance(branch.selector, str):
            node = self._add_model_condition(branch, branch.selector)
        else:
            node = self._add_function_condition(branch, branch.selector)
        for output in outputs:
            self.connect_step(output, node)
        return [end for route, steps in branch.routes.items() for end in self.add_steps(steps, [_Output(node, route)])]

    def _add_model_condition(self, branch: BranchSpec, question: str) -> SpecNode:
        return self.add_node(
            branch.name,
            "seqConditionAgent",
            conditionAgentName=branch.name,
            **_quote_prompt("systemMessagePrompt", question),
            humanMessagePrompt="Select the route that applies to the conversation above.",
            conditionAgentStructuredOutput=[{"key": "route", "type": "Enum", "enumValues": ", ".join(branch.routes)}],
            selectedConditionFunctionTab="conditionFunction",
            conditionFunction="return $flow.output.route",
        )

    def _add_function_condition(self, branch: BranchSpec, selector: Callable[[str], str]) -> SpecNode:
        def select_route(flow: Mapping[str, Any]) -> str:
            return selector(flow["state"]["messages"][-1]["content"])

        inputs = {"selectedConditionFunctionTab": "conditionFunction", "conditionFunction": select_route}
        return self.add_node(branch.name, "seqCondition", conditionName=branch.name, **inputs)

    def connect_step(self, output: _Output, target: SpecNode) -> None:
        self.spec.connect(output.node, target, output=output.route)


def _create_condition_branch(agent: AgentSpec, condition: str | Callable[[str], object]) -> BranchSpec:
    name, routes = f"{agent.name} condition", {"yes": [replace(agent, condition=None)], "no": []}
    if isinstance(condition, str):
        return BranchSpec(name, f"Decide whether this statement is true: {condition}", routes)
    return BranchSpec(name, lambda text: "yes" if condition(text) else "no", routes)
