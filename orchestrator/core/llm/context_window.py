"""Fits a request into a model's context window by omitting the session's oldest turns. Storage keeps every turn.

A window's size is estimated from the model's capabilities and from the requests that the provider rejects. The session
stores the second estimate. Sizes are in characters.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.core.llm.rejections import get_error_status
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.messages import Message, split_turns

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage


OVERFLOW_CODE = "context-window"

_SIZE_LIMITS_KEY = "$request_size_limits"
"""The key in the session state of the maximum request size by node and model. `$` avoids a flow's own state keys."""
_IMAGE_SIZE = 4000
_MIN_OUTPUT_LIMIT = 2048
"""The lowest default limit on output tokens that a provider is assumed to have."""
_SHRINK_FACTORS = (0.75, 0.5, 0.5, 0.5, 0.25, 0.25, 0)
"""For each retry, its size limit as a fraction of the rejected request. The last retry omits the whole history."""
_BLOCKS_PER_WINDOW = 8
"""History is omitted in blocks, so that consecutive turns share a prefix for the provider's prompt cache."""
_OVERFLOW_PATTERN = re.compile(
    r"""
    context_length_exceeded                                        # OpenAI, Azure, Groq
    | maximum\ (context|prompt|model)\ length                      # OpenAI, Azure, vLLM, Mistral, DeepSeek, xAI
    | (prompt|input)\ (is\ )?too\ long                             # Anthropic, Bedrock, Ollama
    | exceeds\ the\ maximum\ number\ of\ tokens                    # Gemini
    | exceed_context_size_error                                    # llama.cpp
    | (exceed|longer\ than|greater\ than).{0,40}context\ (length|limit|size|window)   # Ollama, llama.cpp, LM Studio
    | context\ (length|size|window).{0,20}(exceeded|is\ only)      # llama.cpp, vLLM
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_overflow_error(error: Exception) -> bool:
    """Return whether a provider's `error` reports that the request exceeds the context window."""
    from langchain_core.exceptions import ContextOverflowError

    # LangChain takes any Gemini error that mentions a token limit for an overflow, including a rate limit.
    status = get_error_status(error)
    if status == 429:
        return False
    description = f"{error} {getattr(error, 'body', '')}"
    return status == 413 or isinstance(error, ContextOverflowError) or bool(_OVERFLOW_PATTERN.search(description))


def create_overflow_error(error: Exception) -> RunError:
    """Return the error for a request that the provider rejected with `error` although it held no history."""
    cause = f"The current turn exceeds the model's context window even without earlier turns ({error})."
    fix = "Shorten the question, its uploads, the prompt or the tool results, or use a model with a larger window."
    return RunError(cause, fix, code=OVERFLOW_CODE)


def has_filled_window(reply: AIMessage) -> bool:
    """Return whether a truncated `reply` ended at the context window rather than at an output limit.

    Servers such as llama.cpp and vLLM report both as `length`. A short reply to a long request indicates the former.
    """
    usage = reply.usage_metadata
    return usage is not None and usage["output_tokens"] < min(_MIN_OUTPUT_LIMIT, usage["input_tokens"] / 4)


class _Rendering(NamedTuple):
    """Turns of history that the message at `message_index` contains as text."""

    message_index: int
    turns: Sequence[str]
    separator: str


class _Prompt:
    """The messages of a request, which may hold the latest turns of `history` as messages, as text, or as both."""

    def __init__(self, run: Run, messages: Sequence[Message], history: Sequence[Message]) -> None:
        self._messages = messages
        history = [message for message in history if message.role != "system"]
        self._start, self._end = _find_history_span(messages, history, run.question)
        self._turns = split_turns(messages[self._start : self._end])
        self._renderings: list[_Rendering] = []
        for render_turn, separator in run.history_formats.items():
            texts = [render_turn(turn) for turn in split_turns(history)]
            self._renderings += (
                _Rendering(index, turns, separator)
                for index, message in enumerate(messages)
                if not self._start <= index < self._end
                and (turns := _find_rendered_turns(message.content, texts, separator))
            )
        self.turn_count = max([len(self._turns), *(len(rendering.turns) for rendering in self._renderings)])

    def count_turns_within(self, size_limit: int) -> int:
        """Return how many of the latest turns of history fit in a request of `size_limit`."""
        excess = _measure_size(self._messages) - size_limit
        excess += -excess % max(size_limit // _BLOCKS_PER_WINDOW, 1)
        count = self.turn_count
        while count and excess > 0:
            excess -= sum(len(turns[-count]) for _, turns, _ in self._renderings if count <= len(turns))
            if count <= len(self._turns):
                excess -= _measure_size([message for message in self._turns[-count] if message.role != "system"])
            count -= 1
        return count

    def build_messages(self, turn_count: int) -> list[Message]:
        """Return the messages with only the latest `turn_count` turns of history. System messages are all kept."""
        messages = list(self._messages)
        for index, turns, separator in self._renderings:
            retained_text = separator.join(turns[max(len(turns) - turn_count, 0) :])
            content = messages[index].content.replace(separator.join(turns).rstrip(), retained_text.rstrip())
            messages[index] = replace(messages[index], content=content)
        messages[self._start : self._end] = [
            message
            for index, turn in enumerate(self._turns)
            for message in turn
            if index >= len(self._turns) - turn_count or message.role == "system"
        ]
        return messages


def _find_history_span(messages: Sequence[Message], history: Sequence[Message], question: Message) -> tuple[int, int]:
    """Return the start and end indexes of `history` in `messages`. Nodes copy messages, so text is compared."""
    known = {(message.role, message.content, message.tool_call_id) for message in history if message.content}

    def is_known(message: Message) -> bool:
        return (message.role, message.content, message.tool_call_id) in known

    def is_within_history(message: Message) -> bool:
        return is_known(message) or message.role in ("tool", "system") or not message.content

    indexes = range(len(messages) - 1, -1, -1)
    question_indexes = (i for i in indexes if messages[i].role == "user" and messages[i].content == question.content)
    end = next(question_indexes, max(len(messages) - 1, 0))
    while end and not is_known(messages[end - 1]):
        end -= 1
    start = end
    while start and is_within_history(messages[start - 1]):
        start -= 1
    while 0 < end < len(messages) and messages[end].role == "tool":
        end += 1
    while start < end and messages[start].role in ("tool", "system"):
        start += 1
    return start, end


def _find_rendered_turns(text: str, turns: Sequence[str], separator: str) -> Sequence[str]:
    """Return the longest suffix of `turns` that `text` contains, joined by `separator`."""
    if not turns or (offset := text.rfind(turns[-1].rstrip())) < 0:
        return ()
    index = len(turns) - 1
    while index and text.endswith(turns[index - 1] + separator, 0, offset):
        index -= 1
        offset -= len(turns[index]) + len(separator)
    return turns[index:]


def _measure_size(messages: Sequence[Message]) -> int:
    return sum(
        len(message.content)
        + len(message.attachment)
        + len(str(message.tool_calls or ""))
        + len(message.images) * _IMAGE_SIZE
        for message in messages
    )


class FittedRequest:
    """The messages of one model call, with as much of `history` as the session's size limit for that model allows."""

    def __init__(
        self, ctx: Context, model: Model, messages: Sequence[Message], history: Sequence[Message], window_size: int
    ) -> None:
        self.messages = self._all_messages = messages
        self._ctx, self._history = ctx, history
        self._key = f"{ctx.step.node}/{getattr(model, 'model', '')}"
        self._factors = iter(_SHRINK_FACTORS)
        self._omitted_count = self._rejected_size = 0
        self._size_limit: int = ctx.run.session_state.get(_SIZE_LIMITS_KEY, {}).get(self._key, window_size)
        if self._size_limit and _measure_size(messages) > self._size_limit:
            self._apply_size_limit()

    @cached_property
    def _prompt(self) -> _Prompt:
        return _Prompt(self._ctx.run, self._all_messages, self._history)

    def _apply_size_limit(self) -> None:
        turn_count = self._prompt.count_turns_within(self._size_limit)
        self._omitted_count = self._prompt.turn_count - turn_count
        self.messages = self._prompt.build_messages(turn_count)

    def shrink_history(self) -> bool:
        """Omit more turns from `messages`, which were too large. Return False if no history is left to omit."""
        if self._omitted_count == self._prompt.turn_count:
            return False
        self._rejected_size = _measure_size(self.messages)
        self._size_limit = int(self._rejected_size * next(self._factors))
        self._apply_size_limit()
        return True

    def record_success(self) -> None:
        """Report omitted turns, and store the size limit so that later calls are not rejected first."""
        run = self._ctx.run
        if self._omitted_count:
            run.add_notice(
                f'"{self._ctx.step.agent}": The conversation exceeds the model\'s context window, '
                "so its oldest turns are omitted from requests. They remain stored."
            )
        if self._rejected_size:
            size_limit = max(self._size_limit, self._rejected_size // 2, _measure_size(self.messages))
            run.session_state[_SIZE_LIMITS_KEY] = run.session_state.get(_SIZE_LIMITS_KEY, {}) | {self._key: size_limit}
