"""The log of finished nodes, shared by a run and its nested runs.

The log is the entire checkpoint. Scheduling depends only on the handles that nodes took, so a run resumes after a
pause or a crash by replaying them on a new schedule.
"""

from functools import cached_property

from orchestrator.compilers.scheduler import ExecutionPlan
from orchestrator.core.runtime.journal import Journal, deserialize_as
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import FlowError, OrchestratorError, StorageError
from orchestrator.nodes.base.answer_buffer import AnswerBuffer
from orchestrator.nodes.base.workflow_state import Execution, Scope

_VERSION = 1
_HEADER, _NODE = "workflow", "node:"


def check_stored_plan(journal: Journal, plan: ExecutionPlan) -> None:
    """Raise if `journal` has a log of another format version, or of a plan other than `plan`."""
    if _HEADER not in journal.entries:
        return
    version, fingerprint = journal.get_entry(_HEADER)
    if version != _VERSION:
        cause = "The unfinished run was stored by another version of canvas-orchestrator."
        raise StorageError(cause, "Finish it with that version, or start a new session.")
    if fingerprint != plan.fingerprint:
        cause = "The flow's nodes or connections have changed since this run stopped, so it cannot go on."
        raise FlowError(cause, "Put the earlier flow back to finish it, or start a new session.", code="edited")


class ExecutionLog:
    def __init__(self, run: Run, plan: ExecutionPlan) -> None:
        self.run = run
        self.fatal_error: OrchestratorError | None = None
        """The error that aborts the entire run, such as an exceeded limit. No node can catch it."""
        self.executions: dict[str, Execution] = {}
        self._by_scope: dict[str, list[Execution]] = {}
        self.execution_count = 0
        self.resumed = _HEADER in run.journal.entries
        if self.resumed:
            self._load_executions(plan)
        else:
            run.journal.set_entry(_HEADER, lambda: [_VERSION, plan.fingerprint])

    def _load_executions(self, plan: ExecutionPlan) -> None:
        check_stored_plan(self.run.journal, plan)
        entries = self.run.journal.entries
        stored = (deserialize_as(Execution, data) for key, data in entries.items() if data and key.startswith(_NODE))
        for execution in sorted(stored, key=lambda execution: execution.number):
            self.executions[execution.key], self.execution_count = execution, execution.number
            self._by_scope.setdefault(execution.scope, []).append(execution)

    @cached_property
    def answer_buffer(self) -> AnswerBuffer:
        return AnswerBuffer(self.run)

    def restore_scope(self, scope: Scope, key: str) -> Scope:
        """Assign `key` to `scope`, and apply the executions that were logged under that key."""
        scope.key = key
        for execution in self._by_scope.pop(key, ()):
            scope.apply_result(execution.node, execution)
        return scope

    def record_execution(self, execution: Execution) -> None:
        self.executions[execution.key] = execution
        self.run.journal.set_entry(_NODE + execution.key, execution)

    def clear_failures(self) -> None:
        """Remove failed executions from the journal, so that resuming the run retries them."""
        for key, execution in self.executions.items():
            if execution.failed:
                self.run.journal.set_entry(_NODE + key, None)

    def abort_run(self, error: OrchestratorError) -> OrchestratorError:
        self.fatal_error = self.fatal_error or error
        return error
