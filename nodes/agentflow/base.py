"""The base class of Agentflow nodes, which applies state updates and builds embedded models and tools."""

import time
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel, to_pascal

from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.placeholders import iter_placeholder_names
from orchestrator.core.types.errors import FlowError, LimitError, Problem, RunError, StorageError
from orchestrator.core.types.fields import InputModel, Json
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message
from orchestrator.core.types.result import Step
from orchestrator.nodes.agentflow.execution_history import ExecutionHistory, ExecutionMetadata, UpstreamState
from orchestrator.nodes.agentflow.variables import VariableResolver
from orchestrator.nodes.base.node import Component, create_node, validate_node
from orchestrator.nodes.base.workflow_node import WorkflowContext, WorkflowNode
from orchestrator.nodes.base.workflow_state import NodeResult, Values

_IRREGULAR_ALIASES = {"model_inputs": "ModelConfig", "knowledge_vs_embeddings": "KnowledgeVSEmbeddings"}


def build_prefixed_config(prefix: str, exclude: Collection[str] = ()) -> ConfigDict:
    """Return a model config that reads each field not in `exclude` under `prefix`, as in `llmModel`."""

    def generate_alias(name: str) -> str:
        return (
            to_camel(name)
            if name in (*exclude, "spec", "env")
            else prefix + _IRREGULAR_ALIASES.get(name, to_pascal(name))
        )

    return ConfigDict(alias_generator=generate_alias)


class AgentflowOutput(NamedTuple):
    """The result of one execution of a node."""

    output: Values
    update: Values | None = None
    messages: Sequence[Message] = ()
    initial_messages: Sequence[Message] = ()
    """The messages that represent the question. They are ignored once the conversation has started."""
    handle: str = ""
    """The selected output handle. Unconditional edges are followed as well."""
    is_pause: bool = False
    """Whether `messages` are a Human Input's, which replace the earlier messages of other nodes."""
    nested_outputs: Mapping[str, Values] = {}


class KeyValueRow(InputModel):
    key: str = ""
    """The name."""
    value: Any = ""
    """The value, which may contain placeholders."""


@dataclass(eq=False)
class ComponentConfig:
    """The configuration of a model, tool or store that is embedded in a node's inputs."""

    type: str
    inputs: Mapping[str, Any]
    role: str = ""
    dependencies: Mapping[str, ComponentConfig] = field(default_factory=dict)
    """The inputs that are components themselves, by input name."""

    def list_with_dependencies(self) -> list[ComponentConfig]:
        return [
            self,
            *(config for dependency in self.dependencies.values() for config in dependency.list_with_dependencies()),
        ]


class AgentflowNode(WorkflowNode):
    update_state: Json[list[KeyValueRow]] = []
    """The state keys to set after the node runs. In a value, `{{ output }}` is the node's result."""

    @abstractmethod
    async def run_step(self, ctx: WorkflowContext, upstream: UpstreamState) -> AgentflowOutput: ...

    async def run(self, ctx: WorkflowContext) -> NodeResult:
        history = ctx.get_inputs(ExecutionHistory)
        history.sync_executions(ctx.runtime.finished)
        upstream, step = history.get_upstream_state(self.spec.id, ctx.predecessor_keys), ctx.step
        ctx.branch_state = step.details["state"] = upstream.state
        if history.outer:
            step.details |= {"iterationIndex": history.item[0], "parentNodeId": self.spec.parent}
        predecessor_keys = [entry.key for entry in upstream.predecessors]
        try:
            result = await self.run_step(ctx, upstream)
        except RunError as error:
            if not history.outer or isinstance(error, LimitError | StorageError):
                raise
            # As in Flowise, the error ends only this item of the Iteration, and becomes the item's result.
            step.error = self.redact_value(ctx.wrap_error(error).problems[0].cause)
            content = f"Error in iteration {history.item[0] + 1}: {step.error}"
            ctx.run.add_notice(f'"{self.title}": {content}')
            return NodeResult({"content": content}, take=[], note=ExecutionMetadata(predecessor_keys))
        result = result._replace(update=ctx.tool_state_updates | (result.update or {}))
        step.output = result.output
        if text := to_text(result.output.get("content")):
            step.messages.append(text)
        if result.update:
            step.details["state"] = upstream.state | result.update
        if result.handle.isdigit():
            ctx.record_route(self.get_exit_labels()[int(result.handle)])
        initial_messages = result.initial_messages if result.initial_messages and not upstream.messages else ()
        metadata = ExecutionMetadata(
            predecessor_keys, result.messages, initial_messages, result.is_pause, result.nested_outputs
        )
        return NodeResult(
            result.output | _describe_model_calls(step), ["", result.handle], result.update, note=metadata
        )

    def get_exit_labels(self) -> list[str]:
        """Return the display label of each output handle of a branching node."""
        return []

    def get_history_turn_limit(self) -> int | None:
        names = iter_placeholder_names(dict(self.spec.inputs))
        return None if any(name.startswith(("chat_history", "$flow.chatHistory")) for name in names) else 0

    def resolve_state_updates(self, upstream: UpstreamState, output: Any) -> dict[str, Any]:
        variables = VariableResolver(upstream, output)
        return {row.key: variables.resolve_value(row.value) for row in self.update_state if row.key}

    def emit_answer_text(self, ctx: Context, text: str) -> None:
        """Emit `text`, which no model streams, if this node produces the answer."""
        if ctx.answering:
            ctx.emit_text(text)

    def build_reply(self, ctx: Context, upstream: UpstreamState, content: str, **extra_output: Any) -> AgentflowOutput:
        self.emit_answer_text(ctx, content)
        return AgentflowOutput({"content": content, **extra_output}, self.resolve_state_updates(upstream, content))

    def redact_value(self, value: Any) -> Any:
        """Return `value` with secrets redacted, because a resolved variable may contain one."""
        return self.env.credentials.redact_value(value)

    def get_component_configs(self) -> Iterable[ComponentConfig]:
        """Return the embedded configs. They are keys of `instance_cache`, so every call returns the same objects."""
        return ()

    @cached_property
    def _components(self) -> dict[ComponentConfig, Component | FlowError]:
        components: dict[ComponentConfig, Component | FlowError] = {}
        for config in (config for root in self.get_component_configs() for config in root.list_with_dependencies()):
            try:
                components[config] = self.create_embedded_component(
                    config.type, {**config.inputs, **dict.fromkeys(config.dependencies, ())}, config.role
                )
            except FlowError as error:
                components[config] = error
        return components

    @cached_property
    def _saved_inputs(self) -> dict[str, Mapping[str, Any]]:
        """The inputs in the export, by role. Values from placeholders and overrides are not trusted."""
        saved = cast(AgentflowNode, create_node(self.spec, self.env))
        return {config.role: config.inputs for config in saved._components}

    def get_embedded_components(self) -> Iterable[Component]:
        return [component for component in self._components.values() if isinstance(component, Component)]

    def problems(self) -> Iterable[Problem]:
        for config, component in self._components.items():
            problems = (
                component.problems
                if isinstance(component, FlowError)
                else ()
                if component.is_replaced
                else validate_node(component)
            )
            yield from (replace(problem, node="").with_context(f"Its {config.type}") for problem in problems)

    async def build_component(self, ctx: Context, upstream: UpstreamState, config: ComponentConfig) -> Any:
        """Return the instance for `config`, which is cached unless its inputs depend on the run."""
        cache = self.instance_cache
        if config in cache:
            return cache[config]
        component = self._components[config]
        if isinstance(component, FlowError):
            raise FlowError.from_problems(component.problems)
        if component.is_replaced:
            cache[config] = await component.create_instance(ctx)
            return cache[config]
        resolvable_inputs = {
            key: value for key, value in config.inputs.items() if not _is_literal_input(component, key)
        }
        inputs = {
            **config.inputs,
            **{key: VariableResolver(upstream).resolve_setting(value) for key, value in resolvable_inputs.items()},
        }
        inputs |= {
            name: await self.build_component(ctx, upstream, dependency)
            for name, dependency in config.dependencies.items()
        }
        resolved = create_node(
            replace(component.spec, inputs=self._saved_inputs.get(config.role, {})), self.env, inputs
        )
        assert isinstance(resolved, Component)
        # Only the first run builds a cached component, so a separate context keeps this step's journal keys stable.
        build_context = Context(ctx.run, ctx.step, f"{ctx.key}/{config.role or 'model'}")
        build_context.branch_state = ctx.branch_state
        instance = await resolved.create_instance(build_context)
        if not (
            resolved.per_run
            or any(iter_placeholder_names(resolvable_inputs))
            or any(dependency not in cache for dependency in config.dependencies.values())
        ):
            cache[config] = instance
        return instance


def _describe_model_calls(step: Step) -> Values:
    """Return the fields of a node's output that report its token usage and its duration in milliseconds."""
    if not (usage := step.usage).calls:
        return {}
    start, end = round(step.started * 1000), round(time.time() * 1000)
    tokens = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }
    return {"usageMetadata": tokens, "timeMetadata": {"start": start, "end": end, "delta": end - start}}


def _is_literal_input(component: Component, key: str) -> bool:
    """Return whether the input `key` is deferred or is code, in which placeholders are never resolved."""
    return key in component.deferred_inputs or key.endswith(("Func", "Function"))
