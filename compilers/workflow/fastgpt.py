"""A FastGPT app or plugin as a workflow, with the child flows that the settings bind."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.compiled_flow import StartScreen
from orchestrator.compilers.readers import read_canvas
from orchestrator.compilers.readers.fastgpt import TOOL_HANDLE
from orchestrator.compilers.scheduler import Edge
from orchestrator.compilers.workflow.compiled_flow import Workflow
from orchestrator.compilers.workflow.execution_log import ExecutionLog
from orchestrator.core.config.settings import EnvironmentVariable
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.journal import compute_digest
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import FlowError, Problem, RunError
from orchestrator.core.types.javascript_values import get_by_path, to_text
from orchestrator.core.types.messages import Message
from orchestrator.core.types.request import Request, index_uploads_by_url
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.base.workflow_state import Scope, Values, WorkflowResult
from orchestrator.nodes.fastgpt.base import FastGPTNode
from orchestrator.nodes.fastgpt.definition import FastGPTDefinition, FastGPTNodeSpec
from orchestrator.nodes.fastgpt.file_fields import persist_variable_files
from orchestrator.nodes.fastgpt.files import get_upload_urls
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs
from orchestrator.nodes.fastgpt.plugins import ChildFlowCaller, PluginOutput


class FastGPTWorkflow(Workflow[FlowInputs]):
    variables_are_inputs = True
    state_key = "variables"

    def __init__(self, canvas: Canvas, env: Environment, *, child: bool = False) -> None:
        super().__init__(canvas, env)
        self.is_child = child
        self.definition = next(
            (spec.definition for spec in canvas.nodes.values() if isinstance(spec, FastGPTNodeSpec)),
            FastGPTDefinition({}),
        )
        self._children: dict[str, FastGPTWorkflow] = {}
        self._flows = [self]
        """This flow and all flows that it calls, directly or indirectly."""
        if not child:
            self._load_children()

    def _load_children(self) -> None:
        """Load the child flows, reading each file once so that flows may call each other."""
        loaded: dict[Path, FastGPTWorkflow] = {}
        for flow in self._flows:
            for node in (node for node in flow.steps.values() if isinstance(node, ChildFlowCaller) and node.calls_flow):
                target = node.spec.target
                path = self.env.settings.resolve_path(self.env.settings.subflows[target])
                try:
                    if path not in loaded:
                        loaded[path] = self._load_child(path)
                        self._flows.append(loaded[path])
                        self.problems += (problem.with_context(f"In {path.name}") for problem in loaded[path].problems)
                    flow._children[target], flow.definition.children[target] = loaded[path], loaded[path].definition
                except FlowError as error:
                    self.problems += error.attach_node(node.spec.id, node.title).problems

    def _load_child(self, path: Path) -> FastGPTWorkflow:
        canvas = read_canvas(path, self.env.settings.limits)
        if canvas.kind != "workflow":
            raise FlowError(f"{path} is not a FastGPT export.", "Correct it under [subflows] in the settings file.")
        return FastGPTWorkflow(canvas, self.env, child=True)

    @cached_property
    def version(self) -> str:
        """A digest of this flow and its child flows, which share its journal."""
        return compute_digest([super().version, *(flow.version for flow in self._flows[1:])])

    def get_child_flow(self, flow_id: str) -> Workflow:
        return self._children[flow_id]

    def _iter_unreplaced_nodes(self) -> Iterator[Node]:
        return (node for flow in self._flows for node in flow.nodes.values() if not node.is_replaced)

    def get_start_screen(self) -> StartScreen:
        configured = self.env.settings.variables
        requested = (
            v
            for v in self.definition.variables.values()
            if v.type != "internal" and not {v.key, v.label} & set(configured)
        )
        fields = [v.to_form_field(None if v.type == "password" else v.default_value) for v in requested]
        config = self.canvas.config
        welcome = get_by_path(config, "welcomeConfig.welcomeText") or config.get("welcomeText")
        return StartScreen(str(welcome or ""), fields)

    def can_receive_passwords(self) -> bool:
        nodes = (node for node in self._iter_unreplaced_nodes() if isinstance(node, FastGPTNode))
        return any(flow.definition.passwords for flow in self._flows) or any(
            node.can_receive_passwords() for node in nodes
        )

    @cached_property
    def _reads_files(self) -> bool:
        return any(node.uses_files() for node in self._iter_unreplaced_nodes() if isinstance(node, FastGPTNode))

    def has_node(self, node_id: str) -> bool:
        return any(node_id in flow.nodes for flow in self._flows)

    def iter_edges(self) -> Iterable[Edge]:
        return (edge for edge in super().iter_edges() if edge.handle != TOOL_HANDLE)

    def find_entry_nodes(self) -> Iterable[str]:
        """Find the entry nodes by type name, which avoids importing the classes of unused nodes."""
        for types in (("workflowStart", "pluginInput"), ("tool",)):
            if entry_ids := [node_id for node_id, spec in self.canvas.nodes.items() if spec.type in types]:
                return entry_ids
        raise FlowError("The flow has no start node.", "Export the whole canvas again.", code="no-start")

    def get_history_turn_limit(self, request: Request, state: Mapping[str, Any]) -> int | None:
        """Return the largest limit among this flow and its child flows, because a plugin reads its caller's history."""
        limits = [None if flow.definition.reads_history else flow.history_turn_limit for flow in self._flows]
        return None if None in limits else max(filter(None, limits), default=0)

    @cached_property
    def _stored_variables(self) -> frozenset[str]:
        """The declared variables that a session persists, excluding those read from the environment."""
        secret = {name for name, value in self.env.settings.variables.items() if isinstance(value, EnvironmentVariable)}
        return frozenset(v.key for v in self.definition.variables.values() if secret.isdisjoint((v.key, v.label)))

    def filter_visible_variables(self, variables: Values) -> Values:
        return {
            key: value
            for key, value in variables.items()
            if key in self._stored_variables and key not in self.definition.passwords
        }

    async def initialize_run(self, run: Run) -> tuple[Values, FlowInputs]:
        request = run.request
        for name in request.overrides:
            run.add_notice(f"The override {name} was ignored: a FastGPT flow takes variables instead.")
        passwords = {
            key: run.passwords.read_secret(text) for key, text in run.session_state.get("passwords", {}).items()
        }
        layers = self.env.resolve_variables(), run.session_state.get("variables", {}), passwords, request.vars
        inputs = FlowInputs(
            request.question, get_upload_urls(request.uploads), run.history, run.variables | (request.form or {})
        )
        return self.definition.build_variables(run, *layers, history=run.history), inputs

    async def run(self, run: Run) -> None:
        try:
            await super().run(run)
        except RunError as error:  # An earlier, handled failure is often the root cause.
            named = {problem.node for problem in error.problems}
            earlier = {s.node: s for s in run.result.steps if s.error and s.node not in named}.values()
            error.problems += (
                Problem("earlier", f"This node failed too: {s.error}", "", s.node, s.agent) for s in earlier
            )
            raise

    def record_partial_result(self, run: Run, scope: Scope, execution_log: ExecutionLog) -> None:
        super().record_partial_result(run, scope, execution_log)
        if run.result.pauses:
            execution_log.answer_buffer.record_pause()
        run.result.text = execution_log.answer_buffer.text

    def finalize_run(self, run: Run, result: WorkflowResult, execution_log: ExecutionLog, inputs: FlowInputs) -> None:
        answer_buffer, remembered = execution_log.answer_buffer, dict(run.session_state.get("remembered", {}))
        for execution in result.executions:
            node, outputs = self.steps[execution.node], execution.outputs
            if isinstance(node, PluginOutput):
                previous_text = answer_buffer.text
                run.set_answer(outputs)
                with answer_buffer.open_segment((node.spec.id, node.title), execution.key) as segment:
                    segment.append_text("" if previous_text else run.result.text)
            elif isinstance(node, FastGPTNode) and node.persisted_output_key in outputs:
                remembered[execution.node] = run.passwords.redactor.redact_data(outputs[node.persisted_output_key])
        run.result.text = answer_buffer.text
        files = index_uploads_by_url(run.request.uploads) if run.request.uploads and self._reads_files else None
        requested = replace(run.question, content=run.request.question, images=(), files=files)
        run.messages_to_persist = [requested, Message("assistant", answer_buffer.full_text)]
        secret = {
            key: result.scope.variables.get(key)
            for key in self._stored_variables.intersection(self.definition.passwords)
        }
        passwords = {key: run.passwords.encrypt_password(to_text(value)) for key, value in secret.items() if value}
        run.session_state |= {"variables": run.result.state, "remembered": remembered, "passwords": passwords}
        persist_variable_files(run)
