"""Streaming of an answer to a client that displays text as it arrives and cannot retract it."""

from orchestrator.core.runtime.run import Listener
from orchestrator.core.types.events import Event, ModelCallEnded, StepEnded, Token

MAX_BUFFERED_CHARACTERS = 200
"""The preamble that a model writes before a tool call is usually shorter than this."""
_SEPARATOR = "\n\n"


class StreamedAnswer:
    """The text that a client has received, reconciled with a later version of the answer.

    The versions differ when post-processing changes the answer, or when a worker dies in the middle of a reply and the
    next worker's model writes a different one.
    """

    def __init__(self) -> None:
        self._tokens: list[str] = []

    @property
    def text(self) -> str:
        if len(self._tokens) != 1:
            self._tokens = ["".join(self._tokens)]
        return self._tokens[0]

    def append_token(self, token: str) -> None:
        self._tokens.append(token)

    def is_ahead_of(self, partial_answer: str) -> bool:
        """Return whether `partial_answer` is a proper prefix of the text, so that more of it is needed to compare."""
        return len(partial_answer) < len(self.text) and self.text.startswith(partial_answer)

    def get_continuation(self, answer: str) -> str:
        """Return the rest of `answer` if it starts with the text, or else all of `answer` as a new paragraph."""
        return answer.removeprefix(self.text) if answer.startswith(self.text) else _SEPARATOR + answer

    def get_unsent_text(self, final_answer: str) -> str:
        """Return `get_continuation(final_answer)`, or an empty string if the text ends with `final_answer`."""
        return "" if self.text.endswith(final_answer) else self.get_continuation(final_answer)


class AnswerStream:
    """A listener that forwards each `draft` token as `answer` or `aside`, and records the answer that it has sent.

    A draft is buffered until its reply ends, or until it is too long to be the preamble of a tool call.
    """

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._sent_preambles = ""
        self._sent_reply = StreamedAnswer()
        self._drafts: dict[str, Token] = {}
        self._unbuffered_nodes: set[str] = set()

    def __call__(self, event: Event) -> None:
        if type(event) is not Token:
            if isinstance(event, ModelCallEnded):
                self._end_reply(event.node, event.agent, is_preamble=event.calls_tools)
            elif isinstance(event, StepEnded):
                self._end_reply(event.node, event.agent, is_preamble=event.step.status != "finished")
            self._listener(event)
        elif event.part == "aside":
            self._listener(event)
        elif event.part == "answer" or event.node in self._unbuffered_nodes:
            self._send_token(event)
        else:
            self._buffer_token(event)

    def merge_final_answer(self, answer: str) -> str:
        """Return all the text that was sent, followed by the part of `answer` that was not."""
        reply = self._sent_reply.text
        is_redundant = not answer.startswith(reply) and answer.strip() in ("", reply.strip())
        return self._sent_preambles + reply + ("" if is_redundant else self._sent_reply.get_continuation(answer))

    def _send_token(self, token: Token) -> None:
        self._sent_reply.append_token(token.text)
        self._listener(token if token.part == "answer" else Token(token.node, token.agent, token.text, "answer"))

    def _buffer_token(self, token: Token) -> None:
        draft = self._drafts.setdefault(token.node, Token(token.node, token.agent, ""))
        draft.text += token.text
        if len(draft.text) > MAX_BUFFERED_CHARACTERS:
            self._unbuffered_nodes.add(token.node)
            self._send_token(self._drafts.pop(token.node))

    def _end_reply(self, node: str, agent: str, *, is_preamble: bool) -> None:
        if draft := self._drafts.pop(node, None):
            (self._listener if is_preamble else self._send_token)(draft)
        elif is_preamble and node in self._unbuffered_nodes:
            self._send_token(Token(node, agent, _SEPARATOR))
            self._sent_preambles += self._sent_reply.text
            self._sent_reply = StreamedAnswer()
        self._unbuffered_nodes.discard(node)
