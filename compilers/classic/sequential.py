"""Compile a sequential flow. Each step is a vertex, which also evaluates the conditions that follow it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from orchestrator.compilers.classic.graph_flow import GraphFlow
from orchestrator.compilers.classic.sequential_topology import SequentialTopology
from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.graph_spec import GraphSpec, GraphState, Transition, Vertex
from orchestrator.compilers.model.topology import find_reachable
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.run import ClassicRunState, Run
from orchestrator.core.types.errors import InvalidReplyError, LimitError
from orchestrator.nodes.base.graph_node import GraphNode, StepOutput
from orchestrator.nodes.sequential.base import SequentialInput
from orchestrator.nodes.sequential.conditions import DEFAULT_ROUTE
from orchestrator.nodes.sequential.control import SequentialEnd, SequentialLoop, SequentialStart, SequentialState


class SequentialFlow(GraphFlow):
    parallel = True

    def __init__(self, canvas: Canvas, env: Environment) -> None:
        super().__init__(canvas, env)
        self._topology = SequentialTopology(self.dependencies)

    def find_terminal_nodes(self) -> list[str]:
        """Return the sink nodes reachable from the start, including those of branches without an End node."""
        canvas = self.canvas
        starts = canvas.filter_node_ids(SequentialStart)
        for extra in starts[1:]:
            self.report_problem(extra, "two-starts", "A pipeline can have only one Start node.", "Delete one.")
        if not starts:
            fix = "Add one, and connect it to the first step."
            self.report_problem("", "no-start", "The pipeline has no Start node.", fix)
            return []
        reached = find_reachable(canvas.successors, starts)
        if not canvas.filter_node_ids(SequentialEnd | SequentialLoop, reached):
            fix = "Connect an End node to its last step."
            self.report_problem(starts[0], "no-ending", "The pipeline has no ending.", fix)
        connected_to_ending = find_reachable(
            canvas.predecessors, canvas.filter_node_ids(SequentialEnd | SequentialLoop)
        )
        for step in canvas.filter_node_ids(GraphNode):
            if (
                step in connected_to_ending
                and step not in starts
                and not canvas.filter_node_ids(GraphNode, canvas.predecessors[step])
            ):
                cause, fix = (
                    "The node has no preceding step, so it never runs.",
                    "Connect a step to its input, or delete it.",
                )
                self.report_problem(step, "no-predecessor", cause, fix, fatal=False)
        return [node_id for node_id in canvas.nodes if node_id in reached and not canvas.successors[node_id]]

    def get_configured_step_limit(self, run: Run) -> int:
        return self.env.limits.steps + 1  # The start is a vertex, but not a step.

    def list_control_edges(self) -> Iterable[tuple[str, str]]:
        return self._topology.list_control_edges()

    def _record_edge(self, run: Run, source: str, target: str, active: bool, label: str = "") -> None:
        """Record the edge from `source` to `target`, and the return edge of `target` if it is a Loop node."""
        run.record_edge(source, self.nodes[source].title, target, active, label)
        if isinstance(loop := self.nodes.get(target), SequentialLoop):
            run.record_edge(target, loop.title, self._topology.resolve_edge_target(target), active, "")

    def build_graph_spec(self) -> GraphSpec:
        steps, vertices = self._topology.steps, []
        entry = steps[self._topology.start].vertex
        for step, step_edges in steps.items():
            routes, pauses = dict(self._topology.iter_routes(step)), self.get_node(step, GraphNode).may_pause
            if pauses:
                vertices.append(Vertex(step_edges.exit_vertex, _skip_vertex))
                routes |= {step_edges.exit_vertex: "approved", entry: "refused"}
            vertices.append(Vertex(step_edges.vertex, partial(self._run_step, step), routes, step))
        ends = [step_edges.exit_vertex for step_edges in steps.values() if step_edges.is_terminal]
        is_concurrent = self._state_id is not None and self._topology.has_forks
        return GraphSpec(vertices, entry, self._topology.list_fixed_edges(), ends, has_concurrent_updates=is_concurrent)

    async def _run_step(self, step: str, graph_state: GraphState, key: str) -> Transition:
        run, topology = graph_state.run, self._topology
        instances, step_edges = run.get_state(ClassicRunState).instances, topology.steps[step]
        step_input = SequentialInput(
            graph_state.messages,
            graph_state.state,
            [instances[p] for p in step_edges.peers],
            instances[topology.start],
        )
        with Context.from_node(run, instances[step], key, answering=step in topology.answering) as ctx:
            if step_edges.incoming_conditions:
                ctx.step.details["conditions"] = [
                    _describe_condition(instances[condition]) for condition in step_edges.incoming_conditions
                ]
            output: StepOutput = await instances[step].run_step(ctx, step_input)
        if output.restart:
            return Transition(output, [topology.steps[topology.start].vertex])
        goto = [step_edges.exit_vertex] if step_edges.exit_vertex != step_edges.vertex else []
        if tool_nodes := [instances[node_id] for node_id in step_edges.tool_nodes]:
            calls = output.messages[-1].tool_calls if output.messages else ()
            goto += [
                topology.steps[node.spec.id].vertex
                for node in tool_nodes
                if node.select_assigned_calls(calls, tool_nodes)
            ]
        for target in dict.fromkeys(self.canvas.successors[step]):
            is_taken = target not in step_edges.tool_nodes or topology.steps[target].vertex in goto
            self._record_edge(run, step, target, is_taken)
        if conditions := topology.get_next_conditions(step):
            state = (
                await self.reduce_state(run, step_input.state, [output.update]) if output.update else step_input.state
            )
            step_input = replace(step_input, messages=step_input.messages + output.messages, state=state)
            goto += await self._evaluate_conditions(run, conditions, step_input, key)
        return Transition(output, goto)

    async def _evaluate_conditions(
        self, run: Run, conditions: Iterable[str], step_input: SequentialInput, key: str
    ) -> list[str]:
        """Evaluate `conditions` and any conditions that they lead to, and return the selected vertices."""
        topology, goto, queue = self._topology, list[str](), list(conditions)
        instances = run.get_state(ClassicRunState).instances
        for index, condition in enumerate(queue):
            with Context.from_node(run, instances[condition], f"{key}?{index}") as ctx:
                route = self._validate_route(ctx, (await instances[condition].run_step(ctx, step_input)).route or "")
                targets = topology.branches[condition].get(route, [])
                ctx.record_route(route)
                for label, ends in topology.branches[condition].items():
                    for target in ends:
                        self._record_edge(run, condition, target, label == route, label)
                ctx.step.messages = [self.nodes[target].title for target in targets if target in topology.steps]
            resolved_targets = [topology.resolve_edge_target(target) for target in targets]
            goto += [topology.steps[step].vertex for step in resolved_targets if step in topology.steps]
            queue += [node_id for node_id in resolved_targets if node_id in topology.branches and node_id not in queue]
        return goto

    def _validate_route(self, ctx: Context, route: str) -> str:
        connected_routes = self._topology.branches[ctx.step.node]
        if route in connected_routes:
            return route
        fix = f"Connect that output. The connected ones are: {', '.join(connected_routes)}."
        self.env.policy.tolerate_error(
            InvalidReplyError(f'The condition chose "{route}", which leads nowhere.', fix, code="unwired-route"),
            ctx.run.add_notice,
            f'"{ctx.step.agent}" chose "{route}", which leads nowhere; the dry run ended that branch',
        )
        return DEFAULT_ROUTE

    @cached_property
    def _state_id(self) -> str | None:
        return next(iter(self.canvas.filter_node_ids(SequentialState, self.dependencies.build_order)), None)

    async def reduce_state(self, run: Run, state: dict[str, Any], updates: list[dict[str, Any]]) -> dict[str, Any]:
        if self._state_id is None:
            return {}
        # The replay of a stored run builds no instances.
        node: SequentialState = run.get_state(ClassicRunState).instances.get(self._state_id, self.nodes[self._state_id])
        with Context.from_node(run, node, "state").enter_unreported() as ctx:
            return await node.reduce_updates(ctx, state, updates)

    def read_state(self, session_state: Mapping[str, Any]) -> dict[str, Any]:
        if self._state_id is None:
            return {}
        node = self.get_node(self._state_id, SequentialState)
        declaration = node.code or node.get_rows()
        return {key: value for key, value in session_state.items() if key in declaration}

    def write_state(self, session_state: Mapping[str, Any], entries: Mapping[str, Any]) -> dict[str, Any]:
        return {**session_state, **self.read_state(entries)}

    def persist_state(self, session_state: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
        if self.dependencies.memory_id:
            return session_state | state
        return {key: value for key, value in session_state.items() if key not in state}

    def create_limit_error(self, run: Run) -> LimitError:
        last, calls = run.result.steps[-1], run.result.usage.calls
        cause = f"The pipeline had not ended after {self.env.limits.steps} steps. It made {calls} model calls."
        return LimitError.from_limit("steps", cause).attach_node(last.node, last.agent)


async def _skip_vertex(graph_state: GraphState, key: str) -> Transition:
    return Transition(StepOutput())


def _describe_condition(condition: GraphNode) -> dict[str, str]:
    return {"agentName": condition.title, "nodeId": condition.spec.id, "nodeName": condition.spec.type}
