"""The base class of teams and sequential flows, whose graphs have one vertex per step."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from orchestrator.compilers.classic.compiled_flow import ClassicFlow
from orchestrator.compilers.model.graph_spec import GraphState
from orchestrator.core.runtime.journal import Journal
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import LimitError
from orchestrator.core.types.messages import Message

if TYPE_CHECKING:
    from orchestrator.compilers.graph.run_graph import RunGraph

_STUB_STEPS_PER_NODE = 6


def _select_answer(run: Run, messages: list[Message]) -> str:
    """Return the text of the last of `messages`, or of the latest reply that has text if the last one is empty."""
    if not messages or messages[-1].content.strip():
        return messages[-1].content if messages else ""
    replies = (message.content for message in reversed(messages) if message.role != "tool")
    if answer := next(filter(str.strip, replies), ""):
        run.add_notice("The last reply was empty, so the answer is the latest reply that has text.")
    return answer


class GraphFlow(ClassicFlow):
    is_graph = True

    @abstractmethod
    def get_configured_step_limit(self, run: Run) -> int:
        """Return the maximum number of supersteps that the flow or its settings specify."""

    @abstractmethod
    def create_limit_error(self, run: Run) -> LimitError:
        """Return the error for a run that has not ended at its step limit."""

    @cached_property
    def _graph(self) -> RunGraph:
        from orchestrator.compilers.graph.run_graph import RunGraph

        return RunGraph(self)

    def check_resumable(self, journal: Journal) -> None:
        self._graph.check_resumable(journal)

    async def prepare_run(self, run: Run) -> None:
        await self.build_instances(run)

    async def run(self, run: Run) -> None:
        await self.prepare_run(run)
        state, completed = await self._graph.execute_run(run)
        self.finish_graph(state)
        if not completed:
            self.report_step_limit(run)

    def get_step_limit(self, run: Run) -> int:
        limit, stub_limit = (
            self.get_configured_step_limit(run),
            _STUB_STEPS_PER_NODE * len(self.dependencies.build_order),
        )
        return run.env.policy.get_loop_limit(limit, stub_limit=min(limit, stub_limit))

    def report_step_limit(self, run: Run) -> None:
        notice = f"The dry run ended a loop after {self.get_step_limit(run)} steps"
        run.env.policy.tolerate_error(self.create_limit_error(run), run.add_notice, notice)

    def finish_graph(self, state: GraphState) -> None:
        run = state.run
        _question, *added = turn = state.messages[len(run.history) :]
        run.result.text = _select_answer(run, added)
        # With agent memory, a history that opens a session stays part of it.
        messages = state.messages if self.dependencies.memory_id and not run.stored_history else turn
        # Flowise's agent memory holds no images.
        run.messages_to_persist = [replace(message, images=()) if message.images else message for message in messages]
        run.session_state = self.persist_state(run.session_state, state.state)
