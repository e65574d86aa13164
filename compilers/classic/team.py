"""Compile a team: the supervisor routes to a worker or to the end, and every worker returns to it."""

from functools import partial

from orchestrator.compilers.classic.graph_flow import GraphFlow
from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.graph_spec import END, GraphSpec, GraphState, Transition, Vertex, assign_vertex_names
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.run import ClassicRunState, Run
from orchestrator.core.types.errors import LimitError
from orchestrator.nodes.base.graph_node import GraphNode
from orchestrator.nodes.team.agents import FINISH, Supervisor, TeamInput, Worker


class TeamFlow(GraphFlow):
    def __init__(self, canvas: Canvas, env: Environment) -> None:
        super().__init__(canvas, env)
        self._workers = self.dependencies.terminal_nodes
        supervisors = canvas.filter_node_ids(Supervisor, self.dependencies.upstream)
        self._supervisor = next(iter(supervisors), "")
        for other in supervisors[1:]:
            self.report_problem(other, "two-supervisors", "A team can have only one supervisor.", "Delete one.")
        agents = {node_id: node for node_id, node in self.nodes.items() if isinstance(node, GraphNode)}
        self._names = assign_vertex_names({node_id: node.title for node_id, node in agents.items()})
        seen = set()
        for node_id in filter(agents.__contains__, self._workers):
            if (name := agents[node_id].name) in seen:
                self.report_problem(node_id, "same-name", "Another worker has the same name.", "Rename one.")
            seen.add(name)

    def find_terminal_nodes(self) -> list[str]:
        workers = self.canvas.filter_node_ids(Worker)
        if not workers:
            supervisor = next(iter(self.canvas.filter_node_ids(Supervisor)), "")
            self.report_problem(
                supervisor, "no-ending", "The team has no workers.", "Connect a worker to the supervisor."
            )
        # If no worker is connected, validating all of them reports the missing inputs.
        return [worker for worker in workers if self.canvas.predecessors[worker]] or workers

    def build_graph_spec(self) -> GraphSpec:
        supervisor, workers = self._names[self._supervisor], [self._names[worker] for worker in self._workers]
        routes = {self._names[worker]: self.get_node(worker, GraphNode).name for worker in self._workers} | {
            END: FINISH
        }
        vertices = [
            Vertex(self._names[worker], partial(self._run_agent, worker), node_id=worker) for worker in self._workers
        ]
        return GraphSpec(
            [Vertex(supervisor, self._run_supervisor, routes), *vertices],
            supervisor,
            [([worker], supervisor) for worker in workers],
            router=supervisor,
            has_parallel_routes=self.env.settings.parallel_workers,
        )

    async def _run_supervisor(self, state: GraphState, key: str) -> Transition:
        output, _ = await self._run_agent(self._supervisor, state, key)
        instances = state.run.get_state(ClassicRunState).instances
        chosen = (worker for worker in self._workers if instances[worker].name in output.workers)
        return Transition(output, [self._names[worker] for worker in chosen])

    async def _run_agent(self, node_id: str, state: GraphState, key: str) -> Transition:
        instances = state.run.get_state(ClassicRunState).instances
        workers = [instances[worker] for worker in self._workers]
        step_input = TeamInput(state.messages, state.last_update, workers)
        with Context.from_node(state.run, instances[node_id], key) as ctx:
            return Transition(await instances[node_id].run_step(ctx, step_input))

    def get_configured_step_limit(self, run: Run) -> int:
        """Return the recursion limit minus one, because Flowise counts the input as a step."""
        return max(1, int(run.get_state(ClassicRunState).instances[self._supervisor].recursion_limit) - 1)

    def create_limit_error(self, run: Run) -> LimitError:
        supervisor: Supervisor = run.get_state(ClassicRunState).instances[self._supervisor]
        limit, calls = supervisor.recursion_limit, run.result.usage.calls
        cause = f"The team had not finished at its recursion limit of {limit} steps. It made {calls} model calls."
        fix = "State in the supervisor's prompt when to finish, or raise its Recursion Limit."
        return LimitError(cause, fix).attach_node(supervisor.spec.id, supervisor.title)
