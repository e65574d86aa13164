"""Build the `StateGraph` of a flow, with the state keys `messages`, `state` and, for a team, `next`."""

from collections.abc import Callable, Coroutine, Hashable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from orchestrator.compilers.graph.executor import EXECUTOR_KEY, VertexExecutor
from orchestrator.compilers.graph.graph_values import (
    FlowInput,
    PrivateValues,
    TeamOutput,
    Values,
    create_messages_channel,
)
from orchestrator.compilers.graph.run_graph import add_fixed_edges
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.model.graph_spec import POST_PROCESSING_VERTEX, Vertex
from orchestrator.core.llm.graph_internals import create_reset_writer
from orchestrator.core.types.errors import FlowError

SYNC_KEY = "__orchestrator_sync"
"""In the `configurable` of a vertex, whether the graph was called synchronously."""


class FlowState(FlowInput, PrivateValues):
    pass


class TeamState(TeamOutput, PrivateValues):
    pass


class FlowStateGraph(StateGraph[Any, Any, Any, Any]):
    """The compiled graph needs a `VertexExecutor` in the config of each call."""

    def __init__(self, flow: CompiledFlow, run_sync: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        """`run_sync` runs a vertex for a synchronous caller."""
        self.flow, self.spec, self._run_sync = flow, flow.build_graph_spec(), run_sync
        spec = self.spec
        state_schema, output_schema = (TeamState, TeamOutput) if spec.router else (FlowState, FlowInput)
        super().__init__(state_schema, input_schema=FlowInput, output_schema=output_schema)
        self.channels["messages"] = create_messages_channel(
            {vertex.node_id: rank for rank, vertex in enumerate(spec.vertices)}
        )
        for vertex in spec.vertices:
            self.add_node(vertex.name, self._create_action(vertex), destinations=dict(vertex.routes) or None)
        add_fixed_edges(self, spec.entry, spec.edges)
        for name in spec.terminal_vertices:
            self.add_edge(name, END)
        # `update_state` evaluates conditional edges again, whereas it would discard the `goto` of a `Command`.
        for vertex in (vertex for vertex in spec.vertices if vertex.routes):
            self._add_routes(vertex)
        fixed_sources = {source for sources, _ in spec.edges for source in sources}
        self.last_vertex = next((v.name for v in spec.vertices if v.name not in fixed_sources), None)
        """A vertex that can end a run, if there is one."""
        if flow.is_graph and (flow.env.settings.post_processing or spec.has_concurrent_updates):
            self.add_node(POST_PROCESSING_VERTEX, self._create_action(None), defer=True)
            self.add_edge(START, POST_PROCESSING_VERTEX)
            self.last_vertex = POST_PROCESSING_VERTEX

    def compile(self, *args: Any, **options: Any) -> CompiledStateGraph[Any, Any, Any, Any]:
        graph = super().compile(*args, **options)
        graph.stream_channels = graph.output_channels
        graph.nodes[START].writers.append(create_reset_writer("_steps", "_run"))
        return graph

    def describe_session_state(self, session_state: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        """Return the values other than `messages` between turns with `session_state`, and the vertex that ran last."""
        state = self.flow.read_state(session_state)
        values = {"state": state, "_state": state, "_session": session_state}
        return values | ({"next": self.spec.format_next(())} if self.spec.router else {}), self.last_vertex

    def _create_action(self, vertex: Vertex | None) -> Runnable[Any, Any]:
        """Return the runnable of `vertex`, or of the final vertex if it is None."""

        async def execute_async(values: Values, config: RunnableConfig) -> dict[str, Any]:
            executor: VertexExecutor = config["configurable"][EXECUTOR_KEY]
            if vertex is None:
                return await executor.execute_final_vertex(values, config)
            return await executor.execute_vertex(vertex, values, config)

        def execute_sync(values: Values, config: RunnableConfig) -> Any:
            config = {**config, "configurable": config["configurable"] | {SYNC_KEY: True}}
            return self._run_sync(execute_async(values, config))

        return RunnableLambda(execute_sync, execute_async, vertex.name if vertex else POST_PROCESSING_VERTEX)

    def _add_routes(self, vertex: Vertex) -> None:
        keys: dict[str, str] = {}
        for target, label in vertex.routes.items():
            key = label
            while key in keys.values():  # A drawing shows the key as the edge's label, and keys must be distinct.
                key += " "
            keys[target] = key

        def select_route(values: Values) -> list[Hashable]:
            return [keys[target] for target in self._select_targets(vertex, values)]

        self.add_conditional_edges(vertex.name, select_route, {key: target for target, key in keys.items()})

    def _select_targets(self, vertex: Vertex, values: Values) -> list[str]:
        if vertex.name != self.spec.router:
            record = values.get("_steps", {}).get(vertex.name)
            return record["goto"] if record else []
        choices = values.get("next") or END
        return [_find_target(vertex, choice) for choice in (choices if isinstance(choices, list) else [choices])]


def _find_target(router: Vertex, choice: Any) -> str:
    for target, label in router.routes.items():
        if choice in (target, label):
            return target
    names = ", ".join(label if target == END else target for target, label in router.routes.items())
    raise FlowError(f"`next` is {choice!r}, which names no worker.", f"Use one of: {names}.", code="bad-request")
