"""Flowise's Agentflow V2 as a workflow."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.model.compiled_flow import StartScreen
from orchestrator.compilers.model.overrides import apply_overrides
from orchestrator.compilers.model.placeholder_check import report_unknown_placeholders
from orchestrator.compilers.scheduler import Edge
from orchestrator.compilers.workflow.agentflow_topology import compute_node_order, find_answer_nodes
from orchestrator.compilers.workflow.compiled_flow import Workflow
from orchestrator.compilers.workflow.execution_log import ExecutionLog
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.journal import ANSWER_PREFIX, deserialize_as
from orchestrator.core.runtime.run import Run
from orchestrator.core.templating.placeholders import collect_texts, create_variable_lookup, fill_placeholders
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import to_text, try_parse_json_container
from orchestrator.core.types.messages import Message
from orchestrator.core.types.pause import HumanAnswer
from orchestrator.core.types.request import Request
from orchestrator.nodes.agentflow.execution_history import ExecutionHistory, NodeOrder
from orchestrator.nodes.agentflow.loops import LOOP_BACK_HANDLE, AgentflowLoop, Iteration
from orchestrator.nodes.agentflow.rich_text import to_markdown
from orchestrator.nodes.agentflow.start import AgentflowStart
from orchestrator.nodes.base.node import create_node
from orchestrator.nodes.base.workflow_node import Subgraph, WorkflowNode
from orchestrator.nodes.base.workflow_state import Scope, Values, WorkflowResult


def _iter_approval_messages(run: Run) -> Iterator[Message]:
    """Yield the text that each approval of `run` displayed, and the user's feedback or else the selected option."""
    for key, data in run.journal.entries.items():
        if key.startswith(ANSWER_PREFIX):
            answer = deserialize_as(HumanAnswer, data)
            if (pending := answer.pending) and pending.kind == "approval":
                yield Message("assistant", pending.prompt)
                yield Message("user", answer.feedback or pending.options[0 if answer.value else -1], node=pending.node)


class AgentflowWorkflow(Workflow[ExecutionHistory]):
    stops_at_failure = True
    default_budget = 2_000  # Flowise runs 1,000 nodes, and counts no skips.

    def __init__(self, canvas: Canvas, env: Environment) -> None:
        self._subgraphs: dict[str, Subgraph] = {}
        super().__init__(canvas, env)
        self._check_connections()
        report_unknown_placeholders(self)
        if Subgraph() in self._plans and not env.settings.post_processing:
            self.answering = find_answer_nodes(self.get_plan(Subgraph()))

    def _check_connections(self) -> None:
        for node in self.steps.values():
            if isinstance(node, AgentflowLoop) and not AgentflowLoop.find_loop_target(node.spec, self.canvas.nodes):
                cause = f"The node loops back to {node.back_to_node}, which is not beside it on the canvas."
                self.report_problem(node.spec.id, "dangling", cause, "Choose the node to loop back to again.")
        for plan in self._plans.values():
            for edge in (edge for edges in plan.inputs.values() for edge in edges):
                if edge.source and edge.source not in plan.outgoing:
                    cause = f'The node waits for "{self.titles[edge.source]}" ({edge.source}), which nothing leads to.'
                    self.report_problem(edge.target, "dangling", cause, "Connect that node, or delete its connection.")

    def find_entry_nodes(self) -> list[str]:
        starts = [self.canvas.nodes[node_id] for node_id in self.canvas.filter_node_ids(AgentflowStart)]
        if not starts:
            raise FlowError("The flow has no Start node.", "Add one, and connect it.", code="no-start")
        if not (connected := [spec for spec in starts if spec.id in self._edges]):
            raise FlowError("It leads nowhere.", "Connect it to the first node.", code="dangling").attach_node(
                *starts[0].names
            )
        if len(connected) > 1:
            raise FlowError("The flow has a second Start node.", "Delete one.", code="two-starts").attach_node(
                *connected[1].names
            )
        return [connected[0].id]

    def get_start_screen(self) -> StartScreen:
        return replace(super().get_start_screen(), form=self._start.form)

    def iter_edges(self) -> Iterator[Edge]:
        nodes = self.canvas.nodes
        for link in self.canvas.connections:
            if link.source in nodes and link.target in nodes and nodes[link.source].parent == nodes[link.target].parent:
                yield Edge(link.source, link.target, link.output if link.output.isdigit() else "")
        for node_id in self.canvas.filter_node_ids(AgentflowLoop):
            if target := AgentflowLoop.find_loop_target(nodes[node_id], nodes):
                yield Edge(node_id, target, LOOP_BACK_HANDLE)

    def get_node_subgraphs(self, node: WorkflowNode) -> Iterable[Subgraph]:
        if not isinstance(node, Iteration):
            return ()
        member_ids = [spec.id for spec in self.canvas.nodes.values() if spec.parent == node.spec.id]
        entered = {
            edge.target
            for member in member_ids
            for edge in self._edges.get(member, ())
            if edge.handle != LOOP_BACK_HANDLE
        }
        if not (entries := [member for member in member_ids if member not in entered]):
            cause, fix = "The iteration contains no entry node.", "Drag the nodes that are to repeat into it."
            self.report_problem(node.spec.id, "missing-input", cause, fix, fatal=bool(member_ids))
            return ()
        return [self._subgraphs.setdefault(node.spec.id, Subgraph(tuple(entries), frozenset(member_ids)))]

    @cached_property
    def _order(self) -> NodeOrder:
        return compute_node_order(
            [self.get_plan(body) for body in (Subgraph(), *self._subgraphs.values())], self._subgraphs
        )

    @cached_property
    def _authored_texts(self) -> set[str]:
        tables = [
            try_parse_json_container(to_markdown(value)) if isinstance(value, str) else value
            for spec in self.canvas.nodes.values()
            for name, value in spec.inputs.items()
            if name.endswith(("State", "formInputTypes", "iterationInput"))
        ]
        lookup = create_variable_lookup(self.env.resolve_variables())
        return {fill_placeholders(to_markdown(text), lookup) for text in collect_texts(tables)}

    @cached_property
    def _start_id(self) -> str:
        return self.find_entry_nodes()[0]

    @property
    def _start(self) -> AgentflowStart:
        return cast(AgentflowStart, self.steps[self._start_id])

    def _apply_request_overrides(self, request: Request) -> tuple[AgentflowWorkflow, list[str]]:
        """Return a copy of this flow with the overrides of `request` applied, and notices for ignored overrides."""
        changed, notices = apply_overrides(self.nodes, request.overrides)
        variant = copy(self)
        variant.steps = self.steps | {
            node_id: cast(WorkflowNode, create_node(self.canvas.nodes[node_id], self.env, inputs))
            for node_id, inputs in changed.items()
        }
        vars(variant).pop("history_turn_limit", None)
        return variant, notices

    def get_history_turn_limit(self, request: Request, state: Mapping[str, Any]) -> int | None:
        flow = self._apply_request_overrides(request)[0] if request.overrides else self
        if flow._start.start_ephemeral_memory:
            return 0
        return None if self.env.settings.post_processing else flow.history_turn_limit

    async def run(self, run: Run) -> None:
        flow = self
        if run.request.overrides:
            flow, notices = self._apply_request_overrides(run.request)
            run.result.notices += notices
        await Workflow.run(flow, run)

    async def initialize_run(self, run: Run) -> tuple[Values, ExecutionHistory]:
        return {}, ExecutionHistory(run, self._order, self._authored_texts)

    def finalize_run(
        self, run: Run, result: WorkflowResult, execution_log: ExecutionLog, inputs: ExecutionHistory
    ) -> None:
        final_state = inputs.get_final_state(result.executions)
        last = final_state.entries[-1]
        run.result.text, run.result.state = to_text(last.content), dict(final_state.state)
        if last.content is None:
            run.add_notice(f'The run ended at "{self.titles[last.node]}", which gives no answer.')
        has_memory = self.get_history_turn_limit(run.request, run.session_state) != 0
        question = run.build_stored_question(final_state.start_output["question"], with_uploads=has_memory)
        turn = question, *_iter_approval_messages(run), Message("assistant", run.result.text)
        run.messages_to_persist = [
            message for message in turn if message.content or message.images or message.attachment
        ]
        self._start.persist_session_state(run, final_state)

    def record_partial_result(self, run: Run, scope: Scope, execution_log: ExecutionLog) -> None:
        finished = [execution for execution in execution_log.executions.values() if execution.scope == scope.key]
        run.result.state = dict(ExecutionHistory(run, self._order).get_final_state(finished).state)
        # Branches pause in any order, but an answer without a pause id applies to the first pause.
        run.result.pauses.sort(key=lambda pending: self._order.index.get(pending.node, 0))
