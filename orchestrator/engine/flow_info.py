"""Read-only descriptions of a compiled flow, for the packages above the engine.

Node classes are imported inside the members that test for them, so that loading a flow imports only its own nodes.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from orchestrator.compilers.model.canvas import Connection
from orchestrator.compilers.model.compiled_flow import CompiledFlow, StartScreen
from orchestrator.compilers.model.edits import Edits
from orchestrator.compilers.model.overrides import apply_overrides
from orchestrator.compilers.model.topology import find_reachable
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import Step
from orchestrator.core.types.webhook import WebhookTrigger
from orchestrator.engine.edited_flow import compile_edited_flow
from orchestrator.nodes.base.graph_node import GraphNode
from orchestrator.nodes.base.node import Component, Node, get_node_type


class NodeInfo:
    """A node on the canvas.

    Attributes:
        spec: The node as exported. Its inputs may contain secrets and code.
        title: The name that events and errors use for the node.
    """

    def __init__(self, spec: NodeSpec, node: Node | None) -> None:
        self.spec = spec
        self.title = node.title if node else spec.label
        self._node = node

    @property
    def is_passive(self) -> bool:
        """Whether the node only configures other nodes and never runs as a step."""
        from orchestrator.nodes.chatflow.chains import Answerer

        node = self._node
        return isinstance(node, Component) and not (node.per_run or isinstance(node, GraphNode | Answerer))

    @property
    def is_callable(self) -> bool:
        """Whether the node is a model or a tool, which a step lists in `called_nodes` if it calls it."""
        from orchestrator.nodes.models.base import ChatModel
        from orchestrator.nodes.tools.base import ToolSource

        return isinstance(self._node, ChatModel | ToolSource)

    @property
    def default_texts(self) -> dict[str, str]:
        """The default of each text input that the flow leaves out, by input name."""
        if self._node is None or self.spec.origin == "fastgpt":
            return {}
        return {
            name: field.default
            for field in type(self._node).model_fields.values()
            if isinstance(name := field.validation_alias, str)
            and isinstance(field.default, str)
            and name not in self.spec.inputs
        }


class FlowInfo:
    """The structure, capabilities and requirements of a flow.

    Attributes:
        title: The flow's name in its export, or an empty string.
        exported_id: The flow's id in the installation that exported it, or an empty string.
        chat_config: The chat page configuration in the export.
        connections: The connections, in the order of the export.
        problems: The non-fatal problems that compilation reported.
        is_graph: Whether `Flow.graph` has one vertex per stage instead of a single vertex.
        is_parallel: Whether steps may run concurrently and finish in any order.
        supports_single_step: Whether a run can pause after each layer of nodes.
        variables_are_inputs: Whether variables are request inputs, so that setting one is not an override.
    """

    def __init__(self, compiled_flow: CompiledFlow) -> None:
        self._compiled_flow = compiled_flow
        self.title = compiled_flow.canvas.name
        self.exported_id = compiled_flow.canvas.id
        self.chat_config = compiled_flow.canvas.config
        self.connections: Sequence[Connection] = compiled_flow.canvas.connections
        self.problems: Sequence[Problem] = compiled_flow.problems
        self.is_graph = compiled_flow.is_graph
        self.is_parallel = compiled_flow.parallel
        self.supports_single_step = compiled_flow.scheduled
        self.variables_are_inputs = compiled_flow.variables_are_inputs

    @cached_property
    def nodes(self) -> Mapping[str, NodeInfo]:
        """Every node on the canvas by id, in the order of the export."""
        specs, nodes = self._compiled_flow.canvas.nodes, self._compiled_flow.nodes
        return {node_id: NodeInfo(spec, nodes.get(node_id)) for node_id, spec in specs.items()}

    @cached_property
    def control_edges(self) -> Sequence[tuple[str, str]]:
        """The source and target of each edge that a run records in `Result.edges`, including a Loop node's return."""
        return list(dict.fromkeys(self._compiled_flow.list_control_edges()))

    @cached_property
    def components(self) -> Mapping[str, Sequence[str]]:
        """For each node, the passive nodes that a run builds it from. A vector store's loaders are not among them."""
        from orchestrator.compilers.classic.compiled_flow import ClassicFlow

        flow = self._compiled_flow
        upstream = flow.dependencies.upstream if isinstance(flow, ClassicFlow) else {}
        return {
            node_id: [source for source in upstream.get(node_id, ()) if self.nodes[source].is_passive]
            for node_id in self.nodes
        }

    @cached_property
    def start_node_id(self) -> str:
        """The id of the first step: the node that no other step precedes, and that leads to the most nodes."""
        canvas = self._compiled_flow.canvas
        step_ids = dict.fromkeys(node_id for node_id in self._compiled_flow.nodes if not self.nodes[node_id].is_passive)
        following_ids = find_reachable(canvas.successors, (t for step in step_ids for t in canvas.successors[step]))
        first_ids = [step for step in step_ids if step not in following_ids and not canvas.nodes[step].parent]
        return max(first_ids or canvas.nodes, key=lambda step: len(find_reachable(canvas.successors, [step])))

    def list_components(self, node_id: str) -> list[str]:
        """Return the passive nodes that `node_id` is built from, directly or indirectly, in the order of the export."""
        component_ids = find_reachable(self.components, self.components[node_id])
        return [other for other in self.nodes if other in component_ids]

    def convert_overrides_to_edits(self, overrides: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Return the edits that have the effect of `overrides`, or raise `FlowError` if one matches no input."""
        changed, notices = apply_overrides(self._compiled_flow.nodes, overrides)
        if notices:
            cause = " ".join(notices).replace("was ignored", "cannot be applied")
            raise FlowError(cause, "Use the key of one of the node's inputs.", code="bad-request")
        return {
            node_id: {name: value for name, value in inputs.items() if name in overrides}
            for node_id, inputs in changed.items()
        }

    async def validate_edits(self, edits: Edits) -> None:
        """Raise an error if the flow does not compile with `edits`, or if they have an invalid value or URL."""
        from orchestrator.core.http.host_access import validate_override_urls

        flow = self._compiled_flow
        # In a file, a value of the wrong type is only a warning, and the default is used.
        new_problems = [
            problem for problem in compile_edited_flow(flow, edits).problems if problem not in flow.problems
        ]
        if invalid_inputs := [problem for problem in new_problems if problem.code == "bad-input"]:
            raise FlowError.from_problems(invalid_inputs)
        for inputs in edits.values():
            await validate_override_urls(flow.env, inputs, flow.canvas.nodes.values())

    @property
    def version(self) -> str:
        """The digest that a turn which runs now is stored with, as `StoredTurn.flow_version`."""
        return self._compiled_flow.version

    @property
    def accepts_images(self) -> bool:
        """Whether a Flowise model has Allow Image Uploads on."""
        inputs = [node.spec.inputs for node in self.nodes.values()]
        nested_inputs = [value for group in inputs for value in group.values() if isinstance(value, dict)]
        return any(group.get("allowImageUploads") for group in (*inputs, *nested_inputs))

    @property
    def selectable_file_types(self) -> list[str]:
        """The media types and extensions that a FastGPT app accepts with a message."""
        from orchestrator.nodes.fastgpt.file_fields import list_file_types

        config = self.chat_config.get("fileSelectConfig")
        return list_file_types(config) if isinstance(config, dict) else []

    @property
    def start_screen(self) -> StartScreen:
        """The welcome message, variables and form that a client shows before the first message."""
        return self._compiled_flow.get_start_screen()

    @cached_property
    def webhook(self) -> WebhookTrigger | None:
        """The trigger of an Agentflow V2 flow that starts from a webhook, or None."""
        canvas, nodes = self._compiled_flow.canvas, self._compiled_flow.nodes
        if canvas.kind != "agentflow":
            return None
        from orchestrator.nodes.agentflow.start import AgentflowStart

        starts = (node for node in nodes.values() if isinstance(node, AgentflowStart))
        return next((start.webhook for start in starts if canvas.successors[start.spec.id]), None)

    @property
    def needs(self) -> list[Need]:
        """The credentials, extras and settings that a real run requires, evaluated on each access."""
        return self._compiled_flow.needs()

    @property
    def has_structured_answer(self) -> bool:
        """Whether the answer may be an object or a list, which a text stream cannot carry."""
        return self._compiled_flow.has_structured_answer()

    @property
    def can_receive_passwords(self) -> bool:
        """Whether a request may contain a password, as a variable or in a form."""
        return self._compiled_flow.can_receive_passwords()

    @property
    def stores_uploads(self) -> bool:
        """Whether a vector store indexes the files that callers upload."""
        return any(getattr(node, "stores_uploads", False) for node in self._compiled_flow.nodes.values())

    @cached_property
    def memory_label(self) -> str | None:
        """The label of the flow's first memory node, or None if it has none."""
        from orchestrator.nodes.components.memory import Memory

        return next((node.spec.label for node in self._compiled_flow.nodes.values() if isinstance(node, Memory)), None)

    def find_file_input(self, file_name: str) -> str | None:
        """Return the input name of the first document loader that supports `file_name`, or None."""
        from orchestrator.nodes.retrieval.loaders.base import FileLoader

        for node in self._compiled_flow.nodes.values():
            if isinstance(node, FileLoader) and node.supports_file(file_name):
                return node.get_file_input_name()
        return None

    def build_response_fields(self, step: Step) -> Mapping[str, Any]:
        """Return the fields that the node type of `step` adds to FastGPT's `responseData`."""
        if self._compiled_flow.canvas.kind != "workflow":
            return {}
        from orchestrator.nodes.fastgpt.base import FastGPTNode

        node_type = get_node_type("fastgpt", step.type)
        return node_type.build_response_fields(step) if issubclass(node_type, FastGPTNode) else {}
