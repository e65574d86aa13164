"""The approval gate, which every tool call passes before it executes."""

from collections.abc import Awaitable, Callable, Collection, Sequence

from orchestrator.core.llm.toolset import Toolset
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.messages import Message, ToolCall
from orchestrator.core.types.pause import Pending


class CallsRejectedError(Exception):
    """A person rejected `calls`, so no call of the model's reply was executed."""

    def __init__(self, calls: Sequence[ToolCall], feedback: str) -> None:
        super().__init__()
        self.calls = calls
        self.feedback = feedback


class ApprovalGate:
    """Asks a person about the guarded tool calls of one step."""

    def __init__(
        self,
        ctx: Context,
        toolset: Toolset,
        is_guarded: Callable[[ToolCall], bool],
        create_pending: Callable[[list[ToolCall]], Awaitable[Pending]],
    ) -> None:
        """`is_guarded` selects the calls that the flow guards, and `create_pending` builds their approval request."""
        self._ctx, self._is_guarded, self._create_pending = ctx, is_guarded, create_pending
        self._rejected_names = _find_rejected_names(ctx, toolset)

    async def require_approval(self, calls: Sequence[ToolCall]) -> list[Message]:
        """Return the person's remark as a message, if they made one, once all guarded `calls` are approved.

        Raises:
            RunPaused: The person has not decided on exactly these calls yet.
            CallsRejectedError: The person rejected them.
        """
        guarded_calls = [call for call in calls if self._is_guarded(call) or call["name"] in self._rejected_names]
        if not guarded_calls:
            return []
        answer = self._ctx.request_human_input(await self._create_pending(guarded_calls))
        if answer.value is not True:
            raise CallsRejectedError(guarded_calls, answer.feedback)
        return [Message("user", answer.feedback)] if answer.feedback else []


def _find_rejected_names(ctx: Context, toolset: Toolset) -> Collection[str]:
    """Return the tools that stay guarded because a person rejected them, even if an edit removed their guard."""
    journal = ctx.run.journal
    if not journal.may_be_edited:
        return ()
    pauses = [answer.pending for answer in journal.rejections if answer.pending]
    names = {call["name"] for pending in filter(ctx.is_pause_from_node, pauses) for call in pending.tool_calls}
    # If a rejected tool was renamed, it can be any of the tools.
    return names if names.issubset(toolset.tools) else toolset.tools.keys()
