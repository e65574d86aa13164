"""The run state from which a turn's trace is stored, and restored when its run is resumed."""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from orchestrator.core.runtime.history_references import HistoryIndex, compact_call
from orchestrator.core.types.result import ModelCall, Step

if TYPE_CHECKING:
    from orchestrator.core.runtime.journal import Journal
    from orchestrator.core.types.messages import Message

STEP_PREFIX, CALL_PREFIX = "step:", "call:"


class Trace:
    """Steps and model calls are separate journal entries, so that the calls of an interrupted step are not lost."""

    def __init__(self, journal: Journal, stored_history: list[Message]) -> None:
        self._journal, self._stored_history = journal, stored_history
        self.step_keys: dict[str, str] = {}
        """The execution key of each step, by step id."""
        self.subflow_histories: dict[str, HistoryIndex] = {}
        """By step id, the history of the sub-flow that executed the step."""
        self.interrupted_calls: dict[str, list[ModelCall]] = {}
        """By execution key, the calls that a process made before it was killed, and that no stored turn has."""
        self.stored_entries: dict[str, Any] = {}
        """The journal entries that an earlier turn of this run has stored."""
        self.clean_texts = defaultdict[object, set[str]](set)
        """By redactor, the message texts in which it has found no secret."""

    @cached_property
    def history(self) -> HistoryIndex:
        return HistoryIndex(self._stored_history)

    def begin_step(self, step: Step, key: str) -> None:
        self.step_keys[step.id] = key
        for call in self.interrupted_calls.pop(key, ()):
            step.model_calls.append(call)
            step.usage.add(call.usage)

    def journal_step(self, step: Step) -> None:
        self._journal.set_entry(STEP_PREFIX + self.step_keys[step.id], step.without_model_calls())

    def journal_call(self, step: Step, call: ModelCall) -> None:
        key, history = self.step_keys.get(step.id, ""), self.history
        self._journal.set_entry(
            f"{CALL_PREFIX}{len(self._journal.entries)}", lambda: [key, compact_call(call, history)]
        )
