"""The pauses of an unfinished run, and the matching of answers to them."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from orchestrator.core.runtime.journal import Journal, deserialize_as
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.pause import InvalidAnswerError, Pending
from orchestrator.core.types.request import Request, ResumeRequest

THREAD_KEY = "thread"
"""The journal entry of a run that has public checkpoints, and must therefore continue on the flow's graph."""


class BreakpointError(Exception):
    """Unwinds a run whose graph has stopped before its end with no pause."""


@dataclass(frozen=True)
class RunProgress:
    """The journal entry `progress` of an unfinished run. The field names are part of the storage format."""

    pauses: list[Pending] = field(default_factory=list)
    reported: list[str] = field(default_factory=list)
    """The journal keys of the steps that an earlier turn has returned."""
    turn: str = ""
    """The id of the turn that last resumed the run."""
    said: str | None = None
    """The caller's latest answer, or None if the caller has sent only the first question."""
    state: dict[str, Any] = field(default_factory=dict)
    """The state of the result at the pause."""
    closed_pauses: list[Pending] = field(default_factory=list)
    """The pauses that were open when the run was last resumed. Empty once it has paused again."""

    def find_open_pauses(self, target: str) -> list[Pending]:
        """Return the open pauses whose id, node or agent is `target`, or all of them if `target` is empty."""
        return [pending for pending in self.pauses if target in ("", pending.id, pending.node, pending.agent)]

    def find_closed_pause(self, message: str) -> Pending | None:
        """Return a closed pause for which `message` is a valid answer."""
        return find_accepting_pause(self.closed_pauses, message)

    def build_not_paused_error(self, session: str, target: str, *, has_run: bool) -> FlowError:
        """Return the error for an answer to `target`, which is the id or node of a pause, or is empty."""
        target = target or ", ".join(pending.id for pending in self.closed_pauses)
        reason = f'the pause "{target}" is not open' if target else "it has no open pause"
        if self.pauses:
            fix = f"Answer an open pause: {', '.join(pending.id for pending in self.pauses)}."
        elif has_run:
            fix = "Resume with no answer to continue the unfinished run, or ask a new question to abandon it."
        else:
            fix = "The pause may have been answered already. Ask a new question."
        return FlowError(f'The session "{session}" is not waiting for that answer: {reason}.', fix, code="not-paused")


def read_progress(journal: Journal) -> RunProgress:
    return deserialize_as(RunProgress, journal.get_entry("progress") or {})


def find_accepting_pause(pauses: list[Pending], answer: Any) -> Pending | None:
    """Return the first of `pauses` for which `answer` is valid, except for the kinds that accept any answer."""
    for pending in (pending for pending in pauses if pending.kind not in ("step", "interrupt")):
        with suppress(InvalidAnswerError):
            pending.parse_answer(answer)
            return pending
    return None


def convert_to_reply(request: Request, pauses: list[Pending]) -> ResumeRequest:
    """Return the message of `request` as the answer to one of `pauses`, or no answer if it must not approve."""
    answer = request.form or request.question
    pending = None if request.question_can_approve else find_accepting_pause(pauses, answer)
    if pending and pending.parse_answer(answer) is True:
        return ResumeRequest(to=pending.id)
    return ResumeRequest(answer=answer)


def match_answer(pauses: list[Pending], answer: Any) -> tuple[Pending, Any]:
    """Return the first of `pauses` that accepts `answer`, and the parsed value. Otherwise raise the first's error."""
    for pending in pauses:
        with suppress(InvalidAnswerError):
            return pending, pending.parse_answer(answer)
    return pauses[0], pauses[0].parse_answer(answer)
