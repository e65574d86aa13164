"""Nodes that run a body once for each item or round."""

import asyncio
import math
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic import Field

from orchestrator.core.llm.tool_loop import run_concurrently
from orchestrator.core.types.errors import FlowError, LimitError, Problem, RunError
from orchestrator.nodes.base.workflow_node import Subgraph, WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Scope, Values, WorkflowResult
from orchestrator.nodes.fastgpt.base import FastGPTNode
from orchestrator.nodes.fastgpt.conversion import UNDEFINED, coerce_value, filter_items_by_type
from orchestrator.nodes.fastgpt.data_nodes import InlineNode
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs
from orchestrator.nodes.fastgpt.references import ReferenceResolver

_DEFAULT_MAX_ROUNDS, _STUB_ROUNDS = 100, 3


def _clamp_count(value: Any, default: int, minimum: int, maximum: int) -> int:
    """Clamp `value` to the range, using `default` if it is not a finite number."""
    count = int(value) if isinstance(value, int | float) and math.isfinite(value) else default
    return max(minimum, min(count, maximum))


class RoundStart(InlineNode, export=("loopStart", "loopRunStart")):
    """Outputs the current item and index to the loop body."""

    response_fields = {"loopInputValue": "loopStartInput"}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        return NodeResult(visit.get_inputs(FlowInputs).loop_values)


class RoundEnd(InlineNode, export="loopEnd"):
    """Outputs the result of one loop round."""

    response_fields = {"loopOutputValue": "loopEndInput"}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        return NodeResult({"loopEndInput": self.resolve_inputs(visit).get("loopEndInput")})


class Break(InlineNode, export="loopRunBreak"):
    """Ends the enclosing loop."""

    async def run(self, visit: WorkflowContext) -> NodeResult:
        return NodeResult()


class LoopBase(FastGPTNode):
    @cached_property
    def _member_types(self) -> dict[str, str]:
        """The type of each node in the loop body, by node id."""
        specs, listed_ids = (
            self.spec.definition.specs,
            filter_items_by_type(self.spec.inputs.get("childrenNodeIdList"), str),
        )
        return {node_id: specs[node_id].type for node_id in (*listed_ids, *self.spec.children) if node_id in specs}

    def find_member_ids(self, *types: str) -> list[str]:
        return [node_id for node_id, type_ in self._member_types.items() if type_ in types]

    @cached_property
    def subgraph(self) -> Subgraph:
        if not (start_ids := self.find_member_ids("loopStart", "loopRunStart")):
            raise FlowError("The loop body has no start node.", "Recreate the loop on the canvas.").attach_node(
                self.spec.id, self.title
            )
        return Subgraph(tuple(start_ids), frozenset(self._member_types))

    @property
    def max_rounds(self) -> int:
        return self.env.limits.loop_rounds or _DEFAULT_MAX_ROUNDS

    def get_subgraphs(self) -> Sequence[Subgraph]:
        return [self.subgraph]

    async def resolve_items(self, visit: WorkflowContext, key: str) -> list[Any]:
        items = await visit.record_snapshot(coerce_value(self.resolve_inputs(visit).get(key, []), "arrayAny"))
        if not isinstance(items, list):
            raise RunError(f"The loop input {key!r} is not a list.", "Connect an array to this input.")
        if len(items) > self.max_rounds:
            raise LimitError.from_limit(
                "loop_rounds", f"The loop input {key!r} has {len(items)} items, more than {self.max_rounds}."
            )
        return items

    async def run_round(
        self, visit: WorkflowContext, name: object, index: int, item: Any, scope: Scope | None = None
    ) -> WorkflowResult:
        inputs = replace(
            visit.get_inputs(FlowInputs), loop_values={"loopStartInput": item, "loopStartIndex": index + 1}
        )
        return await visit.run_subgraph(self.subgraph, name, scope=scope, inputs=inputs)

    def get_round_result(self, subgraph_result: WorkflowResult) -> Any:
        """Return the input of the body's end node, or `UNDEFINED` if no end node ran."""
        outputs = subgraph_result.outputs
        return next(
            (outputs[node_id]["loopEndInput"] for node_id in self.find_member_ids("loopEnd") if node_id in outputs),
            UNDEFINED,
        )


class FastGPTLoop(LoopBase, export="loop"):
    """Runs its body for each item of a list."""

    response_fields = {"loopResult": "loopArray"}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        results, problems = [], list[Problem]()
        for index, item in enumerate(await self.resolve_items(visit, "loopInputArray")):
            subgraph_result = await self.run_round(visit, index, index, item)
            results.append(None if (result := self.get_round_result(subgraph_result)) is UNDEFINED else result)
            problems += (problem.with_context(f"Item {index + 1}") for problem in subgraph_result.problems)
        return NodeResult({"loopArray": results}, problems=problems)


class Parallel(LoopBase, export="parallelRun"):
    """Runs its body concurrently for the items of a list."""

    tool_output_key = "parallelFullResults"
    response_fields = {"parallelResult": "parallelSuccessResults"}

    async def run(self, visit: WorkflowContext) -> NodeResult:
        inputs, items = self.resolve_inputs(visit), await self.resolve_items(visit, "loopInputArray")
        max_concurrency = _clamp_count(inputs.get("parallelRunMaxConcurrency"), 5, 1, self.env.limits.concurrency)
        semaphore = asyncio.Semaphore(max_concurrency)
        max_attempts = 1 + _clamp_count(inputs.get("parallelRunMaxRetryTimes"), 3, 0, 5)

        async def run_item(index: int, item: Any) -> tuple[Values, Values]:
            async with semaphore:
                for attempt in range(max_attempts):
                    subgraph_result = await self.run_round(visit, f"{index}.{attempt}", index, item, visit.scope.fork())
                    if (result := self.get_round_result(subgraph_result)) is not UNDEFINED:
                        return {"success": True, "message": "", "data": result}, subgraph_result.scope.changed
            message = (
                subgraph_result.problems[0].cause
                if subgraph_result.problems
                else "It did not reach the end of the body."
            )
            visit.run.add_notice(f'"{self.title}": item {index + 1} failed: {message}')
            return {"success": False, "message": message, "data": None}, {}

        outcomes = await run_concurrently([run_item(index, item) for index, item in enumerate(items)])
        results = [result["data"] for result, _ in outcomes if result["success"]]
        outputs = {
            "parallelSuccessResults": results,
            "parallelFullResults": [result for result, _ in outcomes],
            "parallelStatus": "success"
            if len(results) == len(outcomes)
            else "partial_success"
            if results
            else "failed",
        }
        return NodeResult(outputs, variables={key: value for _, changed in outcomes for key, value in changed.items()})


class LoopRun(LoopBase, export="loopRun"):
    """Runs its body for each item, or until a break node runs."""

    loop_run_mode: str = Field("array", examples=["array", "conditional"])
    """Whether the body runs for each item, or until a break node runs."""

    def get_tool_output(self, outputs: Values) -> Any:
        return self.select_custom_inputs(outputs) or UNDEFINED

    def problems(self) -> Sequence[Problem]:
        if self.loop_run_mode == "conditional" and not self.find_member_ids("loopRunBreak"):
            return [
                Problem(
                    "endless-loop", "The loop body has no break node, so the loop would never end.", "Add a break node."
                )
            ]
        return ()

    async def run(self, visit: WorkflowContext) -> NodeResult:
        max_rounds = self.env.policy.get_loop_limit(self.max_rounds, stub_limit=_STUB_ROUNDS)
        is_conditional = self.loop_run_mode == "conditional"
        if is_conditional:
            rounds = [{"currentIteration": index + 1} for index in range(max_rounds)]
        else:
            items = await self.resolve_items(visit, "loopRunInputArray")
            rounds = [{"currentItem": item, "currentIndex": index} for index, item in enumerate(items)]
        last_outputs: dict[str, Values] = {}
        for index, loop_values in enumerate(rounds):
            inputs = replace(visit.get_inputs(FlowInputs), loop_values=loop_values)
            subgraph_result = await visit.run_subgraph(self.subgraph, index, inputs=inputs)
            subgraph_result.raise_for_problems()
            last_outputs = subgraph_result.outputs
            if any(node_id in last_outputs for node_id in self.find_member_ids("loopRunBreak")):
                break
        else:
            if is_conditional:
                self.env.policy.tolerate_error(
                    LimitError.from_limit(
                        "loop_rounds", f"The loop did not reach a break node in {max_rounds} rounds."
                    ),
                    visit.run.add_notice,
                    f'The dry run ended the loop "{self.title}" after {max_rounds} rounds',
                )
        # A body node that did not run in the last round has no outputs, even if it ran in an earlier round.
        outputs = ChainMap(
            {node_id: last_outputs.get(node_id, {}) for node_id in self._member_types}, visit.scope.outputs
        )
        resolver = ReferenceResolver(
            self.spec.definition, Scope(variables=visit.scope.variables, outputs=outputs), visit.get_inputs(FlowInputs)
        )
        return NodeResult(self.select_custom_inputs(self.resolve_inputs(visit, resolver)))
