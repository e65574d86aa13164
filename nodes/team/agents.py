"""A supervisor and its workers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import PositiveInt

from orchestrator.core.llm.json_schema import Schema, object_of
from orchestrator.core.llm.structured_output import request_structured_output
from orchestrator.core.llm.tool_loop import ToolLoop
from orchestrator.core.llm.toolset import EMPTY_TOOLSET, Tools
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating import prompt_template
from orchestrator.core.templating.node_names import to_internal_name
from orchestrator.core.templating.placeholders import create_flowise_lookup, resolve_placeholders
from orchestrator.core.types.errors import InvalidReplyError, Problem
from orchestrator.core.types.fields import Model, Wired, WiredList
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message
from orchestrator.nodes.base.agent_node import AgentNode
from orchestrator.nodes.base.graph_node import GraphNode, StepInput, StepOutput
from orchestrator.nodes.components.memory import Memory
from orchestrator.nodes.components.moderation import Moderation, enforce_moderation
from orchestrator.nodes.components.prompts import PromptMixin

FINISH = "FINISH"
_ROUTE_DESCRIPTION = "Choose who acts next."
_FIELD_DESCRIPTIONS = {
    "reasoning": "Why this is the right next step.",
    "instructions": "What the next worker is to do.",
    "summarization": "A summary of the outcome so far.",
}
_PARALLEL_INSTRUCTIONS_DESCRIPTION = "What each of the next workers is to do."
_PARALLEL_RULE = (
    " The workers that you list act at the same time and do not see each other's replies, so list together all those"
    " whose tasks are independent."
)
_NO_WORKER_RAN = "The supervisor finished before any worker ran."


def _match_route(choice: str, workers: Collection[str]) -> str | None:
    """Return the worker's name or `FINISH` that `choice` stands for, if any."""
    if choice != FINISH and to_internal_name(choice) in workers:
        return to_internal_name(choice)
    return FINISH if choice.strip().upper() == FINISH else None


def _list_choices(decision: dict[str, Any]) -> list[Any]:
    """Return the entries of `next`, which is a list if workers may run in parallel. An empty list means `FINISH`."""
    choices = decision.get("next")
    return (choices or [FINISH]) if isinstance(choices, list) else [choices]


def _contains_schema_text(text: str) -> bool:
    """Return whether `text` quotes the route schema, as a small model does instead of filling it in."""
    descriptions = (_ROUTE_DESCRIPTION, _PARALLEL_INSTRUCTIONS_DESCRIPTION, *_FIELD_DESCRIPTIONS.values())
    return any(description.rstrip(".").casefold() in text.casefold() for description in descriptions)


@dataclass(frozen=True, slots=True)
class TeamInput(StepInput):
    """The input of a supervisor's or a worker's step."""

    workers: Sequence[GraphNode]


class _RoutingPrompt(NamedTuple):
    """The parts of a supervisor's request that are the same in every call."""

    system_message: Message
    question: Message
    schema: Schema


class Supervisor(GraphNode, export="supervisor"):
    """Selects the worker that runs next, or finishes the run."""

    supervisor_name: str = "Supervisor"
    """The display name of the supervisor."""
    supervisor_prompt: str = "You lead these workers: {team_members}. Get the user's request done in few steps."
    """The system message, in which `{team_members}` is the names of the workers."""
    model: Model
    """The chat model that selects the next worker. It is also the default model of the workers."""
    agent_memory: Wired[Memory | None] = None
    """The memory node, which gives the team the session's earlier turns."""
    summarization: bool = False
    """Whether the supervisor also writes a summary with each decision."""
    recursion_limit: PositiveInt = 100
    """The limit on the number of supervisor and worker steps in one turn."""
    input_moderation: WiredList[Moderation] = []
    """The moderation nodes that check the question first."""

    @property
    def title(self) -> str:
        return self.supervisor_name

    async def run_step(self, ctx: Context, step_input: TeamInput) -> StepOutput:
        has_worker_run = bool(step_input.messages and step_input.messages[-1].node)
        if not has_worker_run:
            await enforce_moderation(ctx, self.input_moderation)
        workers = {worker.name: worker for worker in step_input.workers}
        decision = await self._request_decision(ctx, step_input.messages, tuple(workers))
        reason, instructions, summary = (
            to_text(decision.get(key)) for key in ("reasoning", "instructions", "summarization")
        )
        choices = {_match_route(choice, workers) for choice in _list_choices(decision)}
        routes = [name for name in workers if name in choices]
        for title in [workers[name].title for name in routes] or [FINISH]:
            ctx.record_route(title, reason, instructions)
        choice = ", ".join(routes) or FINISH
        ctx.step.messages, ctx.step.next, ctx.step.instructions = [reason] if reason else [], choice, instructions
        ctx.step.details["state"] = {"next": choice, "instructions": instructions, "team_members": ", ".join(workers)}
        if summary:
            ctx.step.details["summarization"] = summary
        if not (routes or has_worker_run):
            ctx.run.add_notice(f'"{self.title}": {_NO_WORKER_RAN}')
            answers = (
                text for text in (summary, instructions, reason) if text.strip() and not _contains_schema_text(text)
            )
            return StepOutput([Message("assistant", next(answers, _NO_WORKER_RAN))])
        return StepOutput(update={"instructions": instructions}, workers=routes)

    async def _request_decision(
        self, ctx: Context, messages: list[Message], workers: tuple[str, ...]
    ) -> dict[str, Any]:
        if workers not in self._routing_prompts:
            self._routing_prompts[workers] = self._build_routing_prompt(workers)
        system_message, question, schema = self._routing_prompts[workers]
        unknown_choice = None

        def validate_route(decision: dict[str, Any]) -> str | None:
            nonlocal unknown_choice
            choices, unknown_choice = _list_choices(decision), None
            if not all(isinstance(choice, str) for choice in choices):
                return "`next` is missing"
            unknown_choice = next((choice for choice in choices if not _match_route(choice, workers)), None)
            if unknown_choice is not None:
                return f'`next` is "{unknown_choice}", but must be one of {", ".join([*workers, FINISH])}'
            return None if len(choices) == 1 or self.env.settings.parallel_workers else "`next` must be one name"

        prompt = [system_message, *messages, question]
        try:
            return await request_structured_output(
                ctx, self.model, prompt, schema, name="route", description=_ROUTE_DESCRIPTION, validate=validate_route
            )
        except InvalidReplyError as error:
            if unknown_choice is None:
                raise
            cause = f'The supervisor chose "{unknown_choice}", which is not one of its workers.'
            fix = f"The workers are {', '.join(workers)}: check that supervisorPrompt names no other worker."
            raise InvalidReplyError(cause, fix, code="unknown-worker") from error

    @cached_property
    def _routing_prompts(self) -> dict[tuple[str, ...], _RoutingPrompt]:
        """The prompt for each list of workers, which a request's overrides can change."""
        return {}

    def _build_routing_prompt(self, workers: tuple[str, ...]) -> _RoutingPrompt:
        team = ", ".join(workers)
        question = f"Who acts next: {team}? Choose {FINISH} if the request has been met."
        fields: dict[str, Schema] = {
            "reasoning": {"type": "string", "description": _FIELD_DESCRIPTIONS["reasoning"]},
            "next": {"type": "string", "enum": [FINISH, *workers]},
            "instructions": {"type": "string", "description": _FIELD_DESCRIPTIONS["instructions"]},
        }
        if self.summarization:
            fields["summarization"] = {"type": "string", "description": _FIELD_DESCRIPTIONS["summarization"]}
        if self.env.settings.parallel_workers:
            question += _PARALLEL_RULE
            fields["next"] = {"type": "array", "items": fields["next"]}
            fields["instructions"]["description"] = _PARALLEL_INSTRUCTIONS_DESCRIPTION
        system_prompt = prompt_template.render_template(self.supervisor_prompt, {"team_members": team})
        return _RoutingPrompt(Message("system", system_prompt), Message("user", question), object_of(fields))


class Worker(AgentNode, PromptMixin, export="worker"):
    """An agent that runs when its supervisor selects it."""

    worker_name: str
    """The name by which the supervisor selects the worker."""
    worker_prompt: str = "You are a capable assistant."
    """The system message, with `{name}` variables from `promptValues`."""
    supervisor: Wired[Supervisor]
    """The supervisor of the worker's team."""
    model: Model | None = None
    """The chat model. The default is the supervisor's model."""
    tools: Tools = EMPTY_TOOLSET
    """The tools that the model may call."""
    max_iterations: int | None = None
    """The maximum number of tool rounds. The default is the limit `tool_rounds`."""

    @property
    def title(self) -> str:
        return self.worker_name

    def get_templates(self) -> Sequence[str]:
        return [self.worker_prompt]

    def problems(self) -> Iterable[Problem]:
        if self.has_custom_agent:
            return self.validate_custom_agent()
        return self.report_missing_values([name for name in self.find_unbound_variables() if name != "team_members"])

    async def run_step(self, ctx: Context, step_input: TeamInput) -> StepOutput:
        instructions = step_input.state.get("instructions") if self.env.settings.share_instructions else None
        messages = step_input.messages
        if instructions and not _contains_schema_text(instructions):
            # The instructions differ in every call, so they follow the prefix that a provider can cache.
            messages = [*messages, Message("user", f"Your supervisor asks: {instructions}")]
        if self.has_custom_agent:
            text = await self.call_custom_agent(ctx, messages)
        else:
            text = await self._run_tool_loop(ctx, step_input, messages)
        ctx.step.messages = [text]
        return StepOutput([self.create_message("user", text)])

    async def _run_tool_loop(self, ctx: Context, step_input: TeamInput, messages: Sequence[Message]) -> str:
        team = ", ".join(worker.name for worker in step_input.workers)
        values = {"team_members": team, **resolve_placeholders(self.prompt_values, create_flowise_lookup(ctx.run))}
        system_prompt = (
            f"{prompt_template.render_template(self.worker_prompt, values)}\n\n"
            f"You are {self.name}, in a team of: {team}. Do your part now without asking back; others do theirs."
        )
        agent = ToolLoop(ctx, self.model or self.supervisor.model, self.tools, self.max_iterations)
        return await agent.run_until_answer([Message("system", system_prompt), *messages])
