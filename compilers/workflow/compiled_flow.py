"""The base class of flows whose nodes start as soon as their incoming edges resolve."""

from abc import abstractmethod
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.scheduler import Budget, Edge, ExecutionPlan
from orchestrator.compilers.workflow.execution_log import ExecutionLog, check_stored_plan
from orchestrator.compilers.workflow.executor import WorkflowExecutor
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.journal import Journal
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import FlowError, OrchestratorError
from orchestrator.core.types.pause import RunPaused
from orchestrator.nodes.base.workflow_node import Subgraph, WorkflowNode
from orchestrator.nodes.base.workflow_state import Scope, Values, WorkflowResult


class Workflow[Inputs = Any](CompiledFlow):
    """A scheduled flow. Subclasses define the entry nodes, the initial values and the answer."""

    may_pause = scheduled = parallel = True
    stops_at_failure = False
    """Whether an uncaught failure prevents all other nodes from starting."""
    is_child = False
    """Whether the flow runs within its caller's run, so that its node ids may equal those of the caller."""
    default_budget = 500
    """The budget that applies if `limits.budget` is not set."""
    answering: Collection[str] = ()
    """The nodes whose model output is always the answer. Nodes that write to the answer buffer may be omitted."""

    def __init__(self, canvas: Canvas, env: Environment) -> None:
        super().__init__(canvas, env)
        self.steps: dict[str, WorkflowNode] = {}
        """The reachable nodes. Unreachable nodes are not validated."""
        self._plans: dict[Subgraph, ExecutionPlan] = {}
        self._edges: dict[str, list[Edge]] = {}
        for edge in self.iter_edges():
            self._edges.setdefault(edge.source, []).append(edge)
        try:
            self._collect_steps()
        except FlowError as error:
            self.problems += error.problems
        self.titles = {node_id: spec.label for node_id, spec in canvas.nodes.items()}
        self.titles |= {node_id: node.title for node_id, node in self.steps.items()}

    @abstractmethod
    def find_entry_nodes(self) -> Iterable[str]:
        """Return the ids of the entry nodes, or raise `FlowError` if there are none."""

    @abstractmethod
    async def initialize_run(self, run: Run) -> tuple[Values, Inputs]:
        """Return the initial variables and the node inputs of `run`. This is called again after a pause."""

    @abstractmethod
    def finalize_run(self, run: Run, result: WorkflowResult, execution_log: ExecutionLog, inputs: Inputs) -> None:
        """Set the answer, the messages to persist and the session state after `run` succeeds."""

    def record_partial_result(self, run: Run, scope: Scope, execution_log: ExecutionLog) -> None:
        """Set the partial result after `run` pauses or fails."""
        run.result.state = self.filter_visible_variables(scope.variables)

    def iter_edges(self) -> Iterable[Edge]:
        return (Edge(link.source, link.target, link.output) for link in self.canvas.connections)

    def list_control_edges(self) -> Iterable[tuple[str, str]]:
        return [(edge.source, edge.target) for edge in self.iter_edges()]

    def get_node_subgraphs(self, node: WorkflowNode) -> Iterable[Subgraph]:
        return node.get_subgraphs()

    def filter_visible_variables(self, variables: Values) -> Values:
        """Return the `variables` that events and results may expose."""
        return dict(variables)

    def get_child_flow(self, flow_id: str) -> Workflow:
        """Return the child flow that is bound to `flow_id`."""
        raise FlowError(f"The flow {flow_id} is not bound.", "Add it under [subflows] in the settings file.")

    @cached_property
    def history_turn_limit(self) -> int | None:
        """The maximum number of recent turns that any step reads, or None for all turns."""
        limits = [node.get_history_turn_limit() for node in self.steps.values()]
        return None if None in limits else max(filter(None, limits), default=0)

    def get_plan(self, body: Subgraph) -> ExecutionPlan:
        if body not in self._plans:
            known = self.canvas.nodes
            nodes = known if body.node_ids is None else [node for node in sorted(body.node_ids) if node in known]
            edges = [edge for node in nodes for edge in self._edges.get(node, ())]
            self._plans[body] = ExecutionPlan(nodes, edges, body.entries or self.find_entry_nodes())
        return self._plans[body]

    def _collect_steps(self) -> None:
        bodies, seen = [Subgraph()], set()
        for body in bodies:
            reached = self.get_plan(body).outgoing
            for node_id in (node_id for node_id in reached if node_id in self.canvas.nodes and node_id not in seen):
                seen.add(node_id)
                if node := self.add_node(node_id, WorkflowNode):
                    self.steps[node_id] = node
                    bodies += self.get_node_subgraphs(node)

    def check_resumable(self, journal: Journal) -> None:
        check_stored_plan(journal, self.get_plan(Subgraph()))

    async def run(self, run: Run) -> None:
        plan = self.get_plan(Subgraph())
        run.result.pauses.clear()
        execution_log, budget = ExecutionLog(run, plan), Budget(run.env.limits.budget or self.default_budget)
        variables, inputs = await self.initialize_run(run)
        scope = execution_log.restore_scope(Scope(variables=variables), "")
        try:
            result = await WorkflowExecutor(self, plan, execution_log, budget, scope, inputs).run_schedule(
                single_step=run.request.single_step
            )
            result.raise_for_problems()
        except RunPaused:
            self.record_partial_result(run, scope, execution_log)
            raise
        except OrchestratorError:
            run.result.pauses.clear()
            execution_log.clear_failures()
            self.record_partial_result(run, scope, execution_log)
            raise
        run.result.state = self.filter_visible_variables(scope.variables)
        self.finalize_run(run, result, execution_log, inputs)
