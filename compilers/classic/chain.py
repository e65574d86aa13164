"""Compile a chatflow, which builds its nodes and then runs its terminal node directly."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from orchestrator.compilers.classic.compiled_flow import ClassicFlow
from orchestrator.compilers.model.topology import compute_depths
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.run import ClassicRunState, Run
from orchestrator.core.runtime.spans import trace_step
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message
from orchestrator.core.types.request import Request
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.chatflow.chains import Answerer
from orchestrator.nodes.chatflow.functions import IfElse
from orchestrator.nodes.retrieval.stores.base import VectorStore


class ChainFlow(ClassicFlow):
    def find_terminal_nodes(self) -> list[str]:
        """Return the terminal nodes by increasing depth. The deepest one produces the answer."""
        canvas, is_single_node = self.canvas, len(self.canvas.nodes) == 1
        sink_ids = [
            node_id
            for node_id in canvas.nodes
            if not canvas.successors[node_id] and (canvas.predecessors[node_id] or is_single_node)
        ]
        terminal_ids = list(filter(self._can_be_terminal, sink_ids))
        if not terminal_ids:
            cause = "The flow has no ending: no chain or agent comes last."
            fix = "Connect a chain or an agent at its end."
            if stores := canvas.filter_node_ids(VectorStore, sink_ids):
                fix = f"{fix} If it only fills its vector store, use `orchestrator upsert`."
            self.report_problem(next(iter(stores + sink_ids), ""), "no-ending", cause, fix)
        return sorted(terminal_ids, key=compute_depths(canvas.predecessors).__getitem__)

    def _can_be_terminal(self, node_id: str) -> bool:
        spec, node_type = self.canvas.nodes[node_id], self.canvas.get_node_type(node_id)
        if node_type is Node:  # Including an unknown type gets it reported as unsupported.
            return spec.category in ("Chains", "Agents", "Engine")
        return issubclass(node_type, Answerer) and node_type.is_terminal(spec)

    @cached_property
    def _uses_implicit_history(self) -> bool:
        return not self.dependencies.memory_id and any(
            self.get_node(node_id, Answerer).uses_history for node_id in self.dependencies.terminal_nodes
        )

    def list_control_edges(self) -> Iterable[tuple[str, str]]:
        branches = self.canvas.filter_node_ids(IfElse)
        return [(source, target) for source in branches for target in self.canvas.successors[source]]

    def has_structured_answer(self) -> bool:
        return any(
            self.get_node(node_id, Answerer).has_structured_answer for node_id in self.dependencies.terminal_nodes
        )

    def get_history_turn_limit(self, request: Request, state: Mapping[str, Any]) -> int | None:
        return None if self._uses_implicit_history else super().get_history_turn_limit(request, state)

    async def run(self, run: Run) -> None:
        terminal_ids = await self.build_instances(run)
        if not terminal_ids:
            raise RunError("The branch that was taken leads to no chain or agent.", "Connect one to each branch.")
        instance = run.get_state(ClassicRunState).instances[terminal_ids[-1]]
        if isinstance(instance, Answerer):
            with Context.from_node(run, instance, "ending", answering=True) as ctx:
                moderation_reply = await instance.check_moderation(ctx)
                run.set_answer(moderation_reply or await trace_step(ctx, instance.respond(ctx, run.question), to_text))
                ctx.step.messages = [run.result.text]
            if moderation_reply:
                return  # A rejected question must not reach the model later as history.
        else:
            run.set_answer(instance)
        has_memory = bool(self.dependencies.memory_id)
        question = run.build_stored_question(run.request.question, with_uploads=has_memory)
        run.messages_to_persist = [question, Message("assistant", run.result.text)]
