"""The base class of compiled flows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.graph_spec import GraphSpec, GraphState, Transition, Vertex
from orchestrator.compilers.model.overrides import apply_overrides
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.journal import Journal, compute_digest
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.messages import Message
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.pause import FormField, Pending
from orchestrator.core.types.request import Request
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.graph_node import StepOutput
from orchestrator.nodes.base.node import Component, Node, create_node, validate_node


@dataclass(frozen=True)
class StartScreen:
    """The content that is displayed before the first message."""

    welcome: str = ""
    variables: Sequence[FormField] = ()
    """The variables that the user may set with a message."""
    form: Pending | None = None
    """The form that starts the flow instead of a message."""


class CompiledFlow(ABC):
    """A validated flow. The constructor runs no node, imports no heavy library, and collects errors in `problems`."""

    may_pause = False
    is_graph = False
    """Whether the graph has one vertex per step instead of one for the entire flow."""
    scheduled = False
    """Whether nodes start as their edges resolve, which allows single-stepping by layer."""
    parallel = False
    """Whether steps may run concurrently and finish in any order."""
    variables_are_inputs = False
    """Whether variables are request inputs, so that setting one is not an override."""
    state_key = "state"
    """The key of the session state that holds the flow's own state."""

    def __init__(self, canvas: Canvas, env: Environment) -> None:
        self.canvas = canvas
        self.env = env
        self.nodes: dict[str, Node] = {}
        """The nodes that a run may use, as they were saved."""
        self.problems = list(canvas.problems)

    @cached_property
    def version(self) -> str:
        """A digest of the nodes' inputs and the connections. Moving a node on the canvas does not change it."""
        nodes = [(spec.id, spec.type, spec.label, spec.output, spec.inputs) for spec in self.canvas.nodes.values()]
        return compute_digest((nodes, self.canvas.connections))

    @abstractmethod
    async def run(self, run: Run) -> None:
        """Execute `run`, and set its answer, its state and the messages to persist.

        A run with a non-empty journal is resumed. `RunPaused` is raised to wait for human input.
        """

    def has_structured_answer(self) -> bool:
        """Return whether the answer may be an object or a list, which cannot be streamed as text."""
        return False

    def can_receive_passwords(self) -> bool:
        """Return whether a request may contain a password, as a variable or in the answer to a form."""
        return False

    def get_history_turn_limit(self, request: Request, state: Mapping[str, Any]) -> int | None:
        """Return the number of recent turns that the run reads, or None for all turns."""
        return 0

    def get_default_session(self, request: Request) -> str | None:
        """Return the session id configured in the flow, which applies if `request` has none."""
        return None

    def get_start_screen(self) -> StartScreen:
        return StartScreen(str(self.canvas.config.get("welcomeMessage") or ""))

    def list_control_edges(self) -> Iterable[tuple[str, str]]:
        """Return the source and target of each edge that a run records in `Result.edges` when it resolves it."""
        return ()

    def has_node(self, node_id: str) -> bool:
        """Return whether `node_id` still exists. The flow may have been edited since it paused at that node."""
        return node_id in self.nodes

    def check_resumable(self, journal: Journal) -> None:
        """Raise `FlowError` if an edit of the flow prevents the run of `journal` from continuing."""
        return

    def get_static_inputs(self, spec: NodeSpec) -> Mapping[str, Any]:
        """Return the inputs of the node `spec` as far as they are known without a request."""
        return spec.inputs

    def add_node[N: Node](self, node_id: str, kind: type[N]) -> N | None:
        """Create and validate a node, and add it to `nodes` if it is an instance of `kind`."""
        spec = self.canvas.nodes[node_id]
        try:
            node = self.nodes[node_id] = create_node(spec, self.env, self.get_static_inputs(spec))
            self.problems += validate_node(node)
        except FlowError as error:
            self.problems += error.attach_node(*spec.names).problems
        if (created := self.nodes.get(node_id)) is None or isinstance(created, kind):
            return created
        self.report_problem(node_id, "unknown-node", "The node belongs to another kind of canvas.", "Delete it.")
        del self.nodes[node_id]
        return None

    def get_node[N: Node](self, node_id: str, kind: type[N]) -> N:
        node = self.nodes[node_id]
        assert isinstance(node, kind)
        return node

    def report_problem(self, node_id: str, code: str, cause: str, fix: str, *, fatal: bool = True) -> None:
        node, spec = self.nodes.get(node_id), self.canvas.nodes.get(node_id)
        label = node.title if node else spec.label if spec else ""
        self.problems.append(Problem(code, cause, fix, node_id, label, fatal))

    def _iter_unreplaced_nodes(self) -> Iterator[Node]:
        return (node for node in self.nodes.values() if not node.is_replaced)

    def needs(self) -> list[Need]:
        """Return the distinct requirements, each attributed to the first node that has it."""
        requirements: dict[tuple[str, str], Need] = {}
        for name in self.env.settings.inline_secrets:
            met = bool(self.env.credentials.read_variable(name))
            requirements["credential", name] = Need("credential", name, met, f"Set the environment variable {name}.")
        for node in self._iter_unreplaced_nodes():
            try:
                for need in node.needs():
                    requirements.setdefault((need.kind, need.name), replace(need, node=node.spec.id, label=node.title))
            except FlowError as error:
                raise error.attach_node(node.spec.id, node.title) from None
        return list(requirements.values())

    def check_requirements(self, overrides: Mapping[str, Any]) -> bool:
        """Return whether all requirements are met.

        Raise `FlowError` for an unmet requirement, unless it is a file that `overrides` may supply.
        """
        unmet = (
            [] if self.env.replaying else [need for need in self.env.policy.list_external(self.needs) if not need.met]
        )
        changed, _ = apply_overrides(self.nodes, overrides if unmet else {})
        if missing := [need for need in unmet if not (need.name.startswith("files.") and need.node in changed)]:
            raise FlowError.from_problems(need.to_problem() for need in missing)
        return not unmet

    def list_stub_notices(self) -> list[str]:
        """Return a notice for each component that a dry run replaces with a stub."""
        return [
            f'Stand-in for {part.stand_in} in "{node.title}"'
            for node in self._iter_unreplaced_nodes()
            for part in (node, *node.get_embedded_components())
            if isinstance(part, Component) and part.stand_in
        ]

    async def prepare_run(self, run: Run) -> None:
        """Prepare `run` before the first vertex executes."""
        return

    def get_step_limit(self, run: Run) -> int:
        """Return the maximum number of supersteps of `run`."""
        return 1

    def report_step_limit(self, run: Run) -> None:
        """Raise `LimitError` for a run that exceeds `get_step_limit`, unless the execution policy tolerates it."""
        return

    async def reduce_state(self, run: Run, state: dict[str, Any], updates: list[dict[str, Any]]) -> dict[str, Any]:
        """Return the flow's state after the `updates` of vertices, with defaults for the entries that `state` lacks."""
        return {}

    def finish_graph(self, state: GraphState) -> None:
        """Set the answer, the messages to persist and the session state of a run whose graph has ended in `state`."""
        return

    def read_state(self, session_state: Mapping[str, Any]) -> dict[str, Any]:
        """Return the part of `session_state` that is the flow's own state."""
        return dict(session_state.get(self.state_key, {}))

    def write_state(self, session_state: Mapping[str, Any], entries: Mapping[str, Any]) -> dict[str, Any]:
        """Return `session_state` with `entries` assigned to the flow's own state."""
        return {**session_state, self.state_key: {**self.read_state(session_state), **entries}}

    def persist_state(self, session_state: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
        """Return the session state that a graph leaves if it ends with the flow's state `state`."""
        return session_state

    def build_graph_spec(self) -> GraphSpec:
        """Return the graph of the flow, which is a single vertex by default."""

        async def run_flow(state: GraphState, key: str) -> Transition:
            await self.run(state.run)
            return Transition(StepOutput([Message("assistant", state.run.result.text)]))

        name = self.canvas.kind
        return GraphSpec([Vertex(name, run_flow)], entry=name, terminal_vertices=[name])
