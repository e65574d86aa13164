"""Execute the schedule of a top-level or nested run."""

import asyncio
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

from orchestrator.compilers.scheduler import Budget, ExecutionPlan, Schedule, ScheduleChanges
from orchestrator.compilers.workflow.execution_log import ExecutionLog
from orchestrator.core.runtime.spans import trace_step
from orchestrator.core.types.errors import LimitError, OrchestratorError
from orchestrator.core.types.pause import Pending, RunPaused
from orchestrator.core.types.result import Step
from orchestrator.nodes.base.answer_buffer import AnswerBuffer
from orchestrator.nodes.base.workflow_node import CATCH_HANDLE, Subgraph, WorkflowContext, WorkflowNode
from orchestrator.nodes.base.workflow_state import Execution, NodeResult, Scope, Values, WorkflowResult

_NOT_CAUGHT = (CATCH_HANDLE,)
_YIELD_INTERVAL = 256
"""The number of inline executions between yields to the event loop, which let other runs and cancellation proceed."""
_STUB_ROUNDS = 30


class ExecutableWorkflow(Protocol):
    """The members of a compiled workflow that the executor uses."""

    steps: dict[str, WorkflowNode]
    titles: dict[str, str]
    answering: Collection[str]
    stops_at_failure: bool
    is_child: bool

    def get_plan(self, body: Subgraph) -> ExecutionPlan: ...

    def get_child_flow(self, flow_id: str) -> ExecutableWorkflow: ...

    def filter_visible_variables(self, variables: Values) -> Values: ...


class WorkflowExecutor:
    def __init__(
        self,
        flow: ExecutableWorkflow,
        plan: ExecutionPlan,
        execution_log: ExecutionLog,
        budget: Budget,
        scope: Scope,
        inputs: object,
        key: str = "",
        depth: int = 0,
    ) -> None:
        self.scope, self.inputs, self.nodes = scope, inputs, flow.steps
        self._flow, self._plan, self._execution_log, self._key, self._depth = flow, plan, execution_log, key, depth
        self._run = execution_log.run
        self._schedule = Schedule(plan, budget, execution_log.run.env.limits.concurrency)
        self.finished: list[Execution] = []
        self._visits: dict[str, int] = {}
        self._latest_keys: dict[str, str] = {}  # by node, the key of its last execution
        self._predecessor_keys: dict[str, list[str]] = {}

    @property
    def answer_buffer(self) -> AnswerBuffer:
        return self._execution_log.answer_buffer

    async def run_subgraph(self, key: str, body: Subgraph, scope: Scope | None, inputs: object) -> WorkflowResult:
        execution_log, max_depth = self._execution_log, self._run.env.limits.nesting
        if self._depth + self._run.request.depth >= max_depth:
            cause = f"Loops, tool chains and child flows are nested more than {max_depth} deep."
            raise execution_log.abort_run(LimitError.from_limit("nesting", cause))
        flow = self._flow.get_child_flow(body.flow_id) if body.flow_id else self._flow
        scope = self.scope if scope is None else execution_log.restore_scope(scope, key)
        # A loop is bounded by its rounds, so each may spend what is left. Tool chains and child flows spend from it.
        budget = self._schedule.budget if body.node_ids is None else replace(self._schedule.budget)
        return await WorkflowExecutor(
            flow, flow.get_plan(body), execution_log, budget, scope, inputs, key, self._depth + 1
        ).run_schedule()

    async def run_schedule(self, *, single_step: bool = False) -> WorkflowResult:
        """Run until no node can start. Raise `RunPaused` if a node awaits human input or a single step has ended."""
        schedule = self._schedule
        if self._execution_log.resumed:
            schedule.replay_finished_nodes(self._replay_node)
            self.finished.sort(key=lambda execution: execution.number)
        if single_step:
            schedule.allow_next_layer()
        await self._run_ready_nodes()
        if self._execution_log.fatal_error:
            raise self._execution_log.fatal_error
        if schedule.ready:
            self._run.result.pauses.append(self._create_step_pause())
        if not schedule.done:
            raise RunPaused
        for blocked in schedule.list_blocked_nodes():
            if blocked.active:
                self._run.add_notice(str(blocked.to_problem(self._flow.titles)))
        return WorkflowResult(self.scope, self.finished)

    async def _run_ready_nodes(self) -> None:
        tasks: set[asyncio.Task[None]] = set()
        try:
            while (started := self._start_ready_nodes()) or tasks:
                for node_id in started:
                    if self.nodes[node_id].runs_inline or (len(started) == 1 and not tasks):
                        await self._execute_node(node_id)
                        if not self._execution_log.execution_count % _YIELD_INTERVAL:
                            await asyncio.sleep(0)
                    else:
                        tasks.add(asyncio.create_task(self._execute_node(node_id)))
                if not started:
                    ended, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    for task in ended:
                        task.result()
        finally:
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(tasks)

    def _start_ready_nodes(self) -> list[str]:
        try:
            return [] if self._execution_log.fatal_error else self._schedule.start_ready_nodes()
        except LimitError as error:
            next_node = self.nodes[self._schedule.ready[0]]
            self._execution_log.abort_run(error.attach_node(next_node.spec.id, next_node.title))
            return []

    def _get_next_execution_key(self, node_id: str) -> tuple[str, int]:
        visit_count = self._visits.get(node_id, 0) + 1
        return f"{self._key}{node_id}#{visit_count}", visit_count

    async def _execute_node(self, node_id: str) -> None:
        node, execution_log, run = self.nodes[node_id], self._execution_log, self._run
        key, visit_count = self._get_next_execution_key(node_id)
        step = Step(node_id, self._flow.titles[node_id], node.spec.type)
        if self._flow.is_child:
            step.details["in_child_flow"] = True
        ctx = WorkflowContext(run, step, key, answering=node_id in self._flow.answering and not self._depth)
        ctx.runtime, ctx.scope, ctx.visit_count, ctx.predecessor_keys = (
            self,
            self.scope,
            visit_count,
            self._predecessor_keys.pop(node_id, []),
        )
        failed = False
        try:
            with ctx:
                try:
                    outcome = await trace_step(ctx, node.run(ctx), lambda result: result.outputs)
                except RunPaused:
                    raise
                except Exception as error:
                    outcome = self._handle_node_error(node, ctx, error)
                if step.output is None:
                    step.output = outcome.outputs
                if outcome.variables:
                    ctx.update_state(self._flow.filter_visible_variables(outcome.variables))
        except RunPaused:
            self._schedule.pause_node(node_id)
            return
        except OrchestratorError as error:
            outcome, failed = NodeResult(take=[], problems=error.problems), True
            if self._flow.stops_at_failure:
                execution_log.abort_run(error)
        if visit_count > 1:
            self._exit_stubbed_cycle(node_id, visit_count, outcome)
        execution_log.execution_count += 1
        execution = Execution.from_result(
            outcome, key=key, node=node_id, number=execution_log.execution_count, scope=self.scope.key, failed=failed
        )
        execution_log.record_execution(execution)
        self.scope.apply_result(node_id, outcome)
        self._record_edges(self._finish_node(execution))

    def _handle_node_error(self, node: WorkflowNode, ctx: WorkflowContext, error: Exception) -> NodeResult:
        cause = ctx.wrap_error(error).problems[0].cause
        if self._execution_log.fatal_error or (outcome := node.handle_error(ctx, cause)) is None:
            raise error
        ctx.step.error = cause
        return outcome

    def _finish_node(self, execution: Execution) -> ScheduleChanges:
        node_id, take = execution.node, execution.take
        self._visits[node_id] = self._visits.get(node_id, 0) + 1
        self._latest_keys[node_id] = execution.key
        self.finished.append(execution)
        changes = self._schedule.finish_node(node_id, take, decline=_NOT_CAUGHT if take is None else ())
        for edge in changes.active:
            self._predecessor_keys.setdefault(edge.target, []).append(self._latest_keys[edge.source])
        return changes

    def _record_edges(self, changes: ScheduleChanges, *, is_replay: bool = False) -> None:
        for edges, active in ((changes.active, True), (changes.skipped, False)):
            for source, target, handle in edges:
                self._run.record_edge(source, self._flow.titles[source], target, active, handle, emit=not is_replay)

    def _replay_node(self, node_id: str) -> None:
        if execution := self._execution_log.executions.get(self._get_next_execution_key(node_id)[0]):
            self._predecessor_keys.pop(node_id, None)
            self._record_edges(self._finish_node(execution), is_replay=True)

    def _exit_stubbed_cycle(self, node_id: str, visit_count: int, outcome: NodeResult) -> None:
        """Force a cycle to exit in a dry run, because stubs may never satisfy its exit condition."""
        plan, budget = self._plan, self._schedule.budget
        # A live run has no bound here, because its budget ends a cycle with an error.
        stub_limit = _STUB_ROUNDS if budget.runs * 2 < budget.limit else visit_count
        if outcome.problems or visit_count < self._run.env.policy.get_loop_limit(math.inf, stub_limit=stub_limit):
            return
        edges = [edge for edge in plan.outgoing[node_id] if edge.handle != CATCH_HANDLE]
        back = {edge.handle for edge in edges if edge in plan.back_edges}
        exits = [edge.handle for edge in edges if edge in plan.deferred and edge.handle not in back]
        taken = [edge.handle for edge in edges] if outcome.take is None else outcome.take
        if back.intersection(taken) or (exits and not set(exits).intersection(taken)):
            outcome.take = exits[:1] or [handle for handle in taken if handle not in back]
            self._run.add_notice(f'The dry run ended a cycle at "{self._flow.titles[node_id]}"')

    def _create_step_pause(self) -> Pending:
        schedule, titles = self._schedule, self._flow.titles
        ready = list(schedule.ready)
        details = {
            "next": ready,
            "edges": [{**edge._asdict(), "state": schedule.get_edge_state(edge)} for edge in self._plan.edges],
            "outputs": dict(self.scope.outputs),
            "variables": self._flow.filter_visible_variables(self.scope.variables),
        }
        return Pending(
            "step",
            f"Next: {', '.join(titles[node] for node in ready)}",
            details=details,
            id=f"{self._run.id}:step {self._execution_log.execution_count}",
            node=ready[0],
            agent=titles[ready[0]],
        )
