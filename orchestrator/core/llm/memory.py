"""The memory policy of every kind of flow: the latest messages verbatim, and a running summary of the earlier ones."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256
from typing import Any, Self

from orchestrator.core.llm.context_window import OVERFLOW_CODE
from orchestrator.core.llm.model_call import ask
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.messages import Message, format_transcript

_CHARACTERS_PER_TOKEN = 4
"""An estimate, because a tokenizer's tables would have to be downloaded."""
_MIN_BATCH_LENGTH = 200
_SUMMARIES_KEY = "summaries"
_SUMMARY_PROMPT = (
    "Write a brief summary of a conversation. Keep every fact, name and decision that may matter later. "
    "Reply with the summary alone.\n\nSummary so far:\n{summary}\n\nWhat was said since:\n{text}"
)


def find_window_start(messages: Sequence[Message], message_count: int) -> int:
    """Return the index of the latest `message_count` messages, or of their tool call if they start with a result."""
    index = max(len(messages) - message_count, 0)
    while 0 < index < len(messages) and messages[index].role == "tool":
        index -= 1
    return index


def count_within_tokens(messages: Sequence[Message], token_limit: int) -> int:
    """Return how many of the latest `messages` fit in `token_limit`."""
    remaining_length = token_limit * _CHARACTERS_PER_TOKEN
    for count, message in enumerate(reversed(messages)):
        remaining_length -= len(message.content) + len(message.attachment)
        if remaining_length < 0:
            return count
    return len(messages)


async def extend_summary(ctx: Context, model: Model, summary: str, messages: Sequence[Message]) -> str:
    """Return `summary` extended with `messages`, or "" if the model's reply is empty.

    Text that exceeds the context window is summarized in batches.
    """
    text = format_transcript(messages)
    offset, batch_length = 0, len(text)
    while offset < len(text):
        prompt = _SUMMARY_PROMPT.format(summary=summary or "(none)", text=text[offset : offset + batch_length])
        try:
            reply = await ask(ctx, model, [Message("user", prompt)], quiet=True, trim_history=False)
        except RunError as error:
            if error.problems[0].code != OVERFLOW_CODE:
                raise
            if offset == 0 and len(summary) > batch_length:  # The summary itself needs batches.
                text, summary, batch_length = f"{summary}\n{text}", "", len(summary)
            batch_length //= 2
            if batch_length < _MIN_BATCH_LENGTH:
                raise
            continue
        if not reply.content.strip():
            ctx.run.add_notice(f'"{ctx.step.agent}": The new summary was empty, so the messages were kept instead.')
            return ""
        summary, offset = reply.content, offset + batch_length
    return summary


@dataclass(frozen=True, slots=True)
class _Summary:
    """A summary that replaces the first `message_count` messages of a conversation, which `digest` identifies."""

    text: str = ""
    message_count: int = 0
    digest: str = ""

    @classmethod
    def from_messages(cls, text: str, messages: Sequence[Message]) -> Self:
        return cls(text, len(messages), sha256(format_transcript(messages).encode(errors="surrogatepass")).hexdigest())


def _load_summary(state: Mapping[str, Any], node_id: str, scope: str, messages: Sequence[Message]) -> _Summary | None:
    """Return the node's stored summary, if it summarizes a prefix of `messages`."""
    summary = _Summary(**state.get(_SUMMARIES_KEY, {}).get(node_id, {}).get(scope, {}))
    return summary if summary == _Summary.from_messages(summary.text, messages[: summary.message_count]) else None


async def summarize_prefix(
    ctx: Context, model: Model, messages: list[Message], end_index: int
) -> tuple[str, list[Message]]:
    """Return a summary of at least `messages[:end_index]`, and the messages that it does not replace.

    `messages` are the session's history followed by the current run's messages. The session stores the calling node's
    summary, so the model is sent only the messages that are new since the node's last call.
    """
    run, node_id = ctx.run, ctx.step.node
    inherited = _load_summary(run.initial_session_state, node_id, "history", run.history) or _Summary()
    end_index = max(end_index, inherited.message_count)
    if not (prefix := messages[:end_index]):
        return "", messages
    base = _load_summary(run.session_state, node_id, "run", prefix) or inherited

    async def request_summary(inner: Context) -> Message:
        return Message("assistant", await extend_summary(inner, model, base.text, prefix[base.message_count :]))

    # One journal entry whatever `base` is, because a resumed run starts from the initial session state again.
    text = (await ctx.run_once(Message, request_summary, request=("summary", tuple(prefix)))).content
    if not text:
        return base.text, messages[base.message_count :]
    # The history keeps only a run's question and answer, so the next turn continues from the end of this history.
    scopes = {"run": prefix, "history": prefix[: len(run.history)]}
    summaries = {scope: asdict(_Summary.from_messages(text, covered)) for scope, covered in scopes.items()}
    run.session_state[_SUMMARIES_KEY] = run.session_state.get(_SUMMARIES_KEY, {}) | {node_id: summaries}
    return text, messages[end_index:]
