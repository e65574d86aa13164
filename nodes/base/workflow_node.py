"""A node of a workflow, and the context in which it runs."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from orchestrator.core.runtime.context import Context
from orchestrator.nodes.base.answer_buffer import AnswerBuffer
from orchestrator.nodes.base.node import Component, Node
from orchestrator.nodes.base.workflow_state import Execution, NodeResult, Scope, WorkflowResult

CATCH_HANDLE = "catch"
"""The output handle that is taken only when the node's `handle_error` selects it."""


class Subgraph(NamedTuple):
    """The part of a workflow that a nested run covers."""

    entries: tuple[str, ...] = ()
    """The ids of the entry nodes. The default is the flow's entry nodes."""
    node_ids: frozenset[str] | None = None
    """The ids of the nodes that the nested run may execute. None means all nodes."""
    flow_id: str = ""
    """The id of a child flow. The default is the flow of the node that starts the nested run."""


class WorkflowRuntime(Protocol):
    """The run, or nested run, that a node is part of."""

    scope: Scope
    inputs: object
    """The inputs of the run, whose type depends on the kind of flow. See `WorkflowContext.get_inputs`."""

    @property
    def nodes(self) -> Mapping[str, WorkflowNode]: ...

    @property
    def finished(self) -> Sequence[Execution]:
        """The executions of this run's nodes in order of completion, excluding nested runs."""

    @property
    def answer_buffer(self) -> AnswerBuffer: ...

    async def run_subgraph(
        self, key: str, subgraph: Subgraph, scope: Scope | None, inputs: object
    ) -> WorkflowResult: ...


class WorkflowContext(Context):
    """One execution of a workflow node."""

    __slots__ = ("predecessor_keys", "runtime", "scope", "visit_count")

    runtime: WorkflowRuntime
    scope: Scope
    visit_count: int
    """How often the node has been visited in this run or nested run, counting from 1."""
    predecessor_keys: list[str]
    """The keys of the executions whose edges led here. An entry node has none."""

    def get_inputs[T](self, inputs_type: type[T]) -> T:
        """Return the inputs of the run or nested run, which this node's kind of flow passes as an `inputs_type`."""
        inputs = self.runtime.inputs
        assert isinstance(inputs, inputs_type)
        return inputs

    async def run_subgraph(
        self, subgraph: Subgraph, name: object, *, inputs: object, scope: Scope | None = None
    ) -> WorkflowResult:
        """Run `subgraph` in `scope`, which defaults to this node's scope.

        `name` must be unique among the nested runs of this execution. Node failures are returned in the result, and a
        pause is raised. After a pause this node is re-executed with the scope as it was at the pause, and finished
        nodes are not repeated.
        """
        return await self.runtime.run_subgraph(f"{self.key}[{name}]", subgraph, scope, inputs)

    async def record_snapshot(self, value: Any) -> Any:
        """Return the JSON `value` as it was on the first attempt of this execution, before nested runs changed it."""

        async def get_value(_: Context) -> Any:
            return value

        return await self.run_once(object, get_value)


class WorkflowNode(Node):
    """A workflow node. One instance serves every run, so values from a scope are resolved in `run`."""

    runs_inline: ClassVar[bool] = False
    """Whether `run` never suspends, so that it needs no task to run concurrently with other nodes."""

    @abstractmethod
    async def run(self, visit: WorkflowContext) -> NodeResult:
        """Execute the node. Any exception is recorded as the node's failure."""

    def handle_error(self, visit: WorkflowContext, cause: str) -> NodeResult | None:
        """Return the result to continue with after a failure.

        None skips all outgoing edges, and the run fails at its end.
        """
        return None

    def get_history_turn_limit(self) -> int | None:
        """Return the number of recent turns that the node reads, or None for all turns."""
        return 0

    def get_subgraphs(self) -> Sequence[Subgraph]:
        """Return the subgraphs that the node may run within its flow, so that their nodes are also validated."""
        return ()

    @cached_property
    def instance_cache(self) -> dict[Hashable, Any]:
        """The objects built from this node's embedded components that every run may reuse."""
        return {}

    async def get_component_instance(self, ctx: Context, component: Component) -> Any:
        """Return the instance of the embedded `component`, which is built on first use."""
        key = component.spec.id, component.spec.type
        if key not in self.instance_cache:
            self.instance_cache[key] = await component.create_instance(ctx)
        return self.instance_cache[key]

    async def matches_pattern(self, text: str, pattern: str) -> bool:
        """Search `text` for `pattern` in the sandbox, which uses JavaScript's regex dialect and enforces a timeout.

        Raises:
            RunError: `pattern` is invalid. The subclass `LimitError` reports a timeout.
        """
        from orchestrator.core.sandbox.javascript import run_javascript

        script, script_globals = "return new RegExp(pattern).test(text)", {"text": text, "pattern": pattern}
        return bool(await run_javascript(script, script_globals, http=self.http, limits=self.env.limits))

    def resolve_request_url(self, url: str) -> str:
        """Return `url`, or a placeholder URL if this is a dry run and `url` is not an HTTP URL, as with stub output."""
        return (
            url if url.lower().startswith("http") else self.env.policy.substitute_value(url, "https://stand-in.invalid")
        )
