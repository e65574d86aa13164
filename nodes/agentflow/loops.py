"""The Loop and Iteration nodes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import NonNegativeInt

from orchestrator.core.types.errors import LimitError, OrchestratorError, RunError
from orchestrator.core.types.fields import Json
from orchestrator.core.types.javascript_values import parse_lenient_json, to_text
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.nodes.agentflow.base import AgentflowNode, AgentflowOutput, KeyValueRow, build_prefixed_config
from orchestrator.nodes.agentflow.execution_history import ExecutionHistory, UpstreamState
from orchestrator.nodes.agentflow.variables import VariableResolver
from orchestrator.nodes.base.workflow_node import WorkflowContext

LOOP_BACK_HANDLE = "again"
"""The handle of a loop's back edge, which the export does not contain."""
_ESCAPED_SYNTAX = re.compile(r"""\\(["'\[\]{}])""")
_DEFAULT_MAX_ITEMS, _STUB_PASSES = 10_000, 10


class AgentflowLoop(AgentflowNode, export="loopAgentflow"):
    """Goes back to an earlier node, a limited number of times."""

    runs_inline: ClassVar = True
    model_config = build_prefixed_config("loop", exclude=("max_loop_count", "fallback_message"))

    back_to_node: str
    """The earlier node that runs again, as `{ref: ID}`."""
    max_loop_count: NonNegativeInt = 5
    """The maximum number of passes, including the first."""
    fallback_message: str = ""
    """The node's output when `maxLoopCount` is reached."""

    @staticmethod
    def find_loop_target(spec: NodeSpec, canvas: Mapping[str, NodeSpec]) -> str | None:
        """Return the id of the sibling node that `spec` loops back to, or None if there is none.

        The export stores the target as `id-label`, and both parts may contain hyphens.
        """
        name = str(spec.inputs.get("loopBackToNode") or "")
        while name and name not in canvas:
            name = name.rpartition("-")[0]
        return name if name and canvas[name].parent == spec.parent else None

    async def run_step(self, ctx: WorkflowContext, upstream: UpstreamState) -> AgentflowOutput:
        limit = self.env.policy.get_loop_limit(self.max_loop_count, stub_limit=min(self.max_loop_count, _STUB_PASSES))
        ctx.step.input = {"loopBackToNode": self.back_to_node, "maxLoopCount": limit}
        content, handle = f"Loop back to {self.back_to_node.partition('-')[2] or self.back_to_node}", LOOP_BACK_HANDLE
        if ctx.visit_count >= limit:
            notice = f"The loop stopped at its maximum of {limit} passes."
            ctx.run.add_notice(f'"{self.title}": {notice}')
            content, handle = VariableResolver(upstream).resolve_text(self.fallback_message) or notice, ""
        return AgentflowOutput(
            {"content": content, "loopCount": ctx.visit_count},
            self.resolve_state_updates(upstream, content),
            handle=handle,
        )


class Iteration(AgentflowNode, export="iterationAgentflow"):
    """Runs the nodes inside it for each item of a list."""

    iteration_input: Any
    """The items: a list, a JSON array as text, or a placeholder that resolves to one."""
    update_state: Json[list[KeyValueRow]] = []
    """No effect: this node does not update the state."""

    async def run_step(self, ctx: WorkflowContext, upstream: UpstreamState) -> AgentflowOutput:
        items, history = self._resolve_items(ctx, upstream), upstream.history
        ctx.step.input = {"iterationInput": items}
        subgraph = history.order.subgraphs.get(self.spec.id)
        results, update, nested_outputs = [], dict[str, Any](), dict[str, Any]()
        for index, item in enumerate(items if subgraph else ()):
            assert subgraph
            item_history = ExecutionHistory(
                ctx.run,
                history.order,
                history.authored_texts,
                replace(upstream, state=upstream.state | update),
                (index, item),
            )
            try:
                result = await ctx.run_subgraph(subgraph, index, scope=ctx.scope.fork(), inputs=item_history)
            except OrchestratorError as error:
                if error.problems[0].node in (subgraph.node_ids or ()):
                    item_label = (
                        f'Item {index + 1} of "{self.title}", {self.env.credentials.redact_text(to_text(item))[:80]}'
                    )
                    error.problems = [problem.with_context(item_label) for problem in error.problems]
                raise
            final_state = item_history.get_final_state(result.executions)
            update |= final_state.updates
            for entry in final_state.entries:
                nested_outputs |= {**entry.metadata.nested_outputs, entry.node: entry.output}
            # Only a node that failed takes no output handle.
            errors = (execution.outputs["content"] for execution in result.executions if not execution.take)
            results.append(to_text(next(errors, final_state.entries[-1].content)))
        self.emit_answer_text(ctx, content := "\n".join(filter(None, results)))
        return AgentflowOutput({"content": content, "iterationResults": results}, update, nested_outputs=nested_outputs)

    def _resolve_items(self, ctx: WorkflowContext, upstream: UpstreamState) -> list[Any]:
        try:
            items = VariableResolver(upstream).resolve_json(self.iteration_input)
        except ValueError:
            items = VariableResolver(upstream).resolve_value(self.iteration_input)
        if isinstance(items, str):
            items = _parse_array(items)
        if not isinstance(items, list):
            cause = f"Array Input is not a JSON array: {to_text(items)[:200] or '(nothing)'}"
            error = RunError(
                cause, "Set Array Input to an array, such as a field of structured output.", code="bad-input"
            )
            self.env.policy.tolerate_error(error, ctx.run.add_notice, f'Stand-in for the list of "{self.title}"')
            return [items]
        if len(items) > (limit := self.env.limits.loop_rounds or _DEFAULT_MAX_ITEMS):
            raise LimitError.from_limit("loop_rounds", f"Array Input has {len(items)} items, more than {limit}.")
        return items


def _parse_array(text: str) -> Any:
    """Parse `text` as JSON5, which may be in a code fence or have escaped syntax. Return `text` if that fails."""
    source = text.strip().removeprefix("```json").strip("`")
    for candidate in (source, _ESCAPED_SYNTAX.sub(r"\1", source)):
        with suppress(ValueError):
            return parse_lenient_json(candidate)
    return text
