"""The state of one run of a flow. Runs share no mutable state."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from orchestrator.core.config.passwords import PasswordRedactor
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.invocation import EMPTY_INVOCATION, Invocation
from orchestrator.core.runtime.journal import Journal
from orchestrator.core.runtime.trace import Trace
from orchestrator.core.types.events import EdgeResolved, Event
from orchestrator.core.types.fields import Model
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message, format_transcript
from orchestrator.core.types.request import Request, index_uploads_by_url
from orchestrator.core.types.result import Result

type Listener = Callable[[Event], object]


@dataclass(slots=True)
class ClassicRunState:
    """The run state of a chain, a team or a sequential flow."""

    instances: dict[str, Any] = field(default_factory=dict)
    """The instance that each node built, by node id."""
    named_values: dict[str, Any] = field(default_factory=dict)
    """The values that Set Variable nodes have assigned."""

    def find_source_nodes(self, instance: object) -> list[str]:
        """Return the ids of the nodes that built `instance`, alone or in a list, as a toolkit does."""
        return [
            node_id
            for node_id, built in self.instances.items()
            if built is instance or (type(built) is list and any(item is instance for item in built))
        ]


@dataclass(eq=False)
class Run:
    env: Environment
    request: Request
    """The request that began the run, also after a pause."""
    result: Result
    id: str = ""
    """The run's id, which is stable across pauses, unlike `Result.id`."""
    journal: Journal = field(default_factory=Journal)
    listener: Listener | None = None
    streaming: bool = False
    """Whether token events are emitted."""
    stored_history: list[Message] = field(default_factory=list)
    """The session's earlier messages, up to the number that the compiled flow requires."""
    session_state: dict[str, Any] = field(default_factory=dict)
    """JSON data that persists between turns. It is stored only if the run succeeds."""
    messages_to_persist: list[Message] = field(default_factory=list)
    """The messages that this turn appends to the session."""
    history: list[Message] = field(default_factory=list)
    """The request's history, followed by the messages from the flow's memory."""
    history_formats: dict[Callable[[Sequence[Message]], str], str] = field(
        default_factory=lambda: {format_transcript: "\n"}
    )
    """How a prompt may contain `history` as text: each function that renders a turn, with the separator of turns."""
    model_calls: int = 0
    """The number of model calls started in this turn. `Result.usage` counts only completed calls."""
    last_model: Model | None = None
    """The model of the latest model call."""
    invocation: Invocation = EMPTY_INVOCATION
    variables: dict[str, Any] = field(init=False)
    """The flow's variables, resolved eagerly so that secrets are registered before any run data is stored."""
    initial_session_state: dict[str, Any] = field(init=False)
    """A shallow copy of `session_state` from before this run changed it."""
    _states: dict[type, Any] = field(default_factory=dict, init=False)
    _counters: Counter[str] = field(default_factory=Counter, init=False)

    def __post_init__(self) -> None:
        self.result.run = self.id
        self.variables = self.env.resolve_variables() | self.request.vars
        self.initial_session_state = dict(self.session_state)
        self.history = self.request_history + self.stored_history

    def get_state[T](self, state_type: type[T]) -> T:
        """Return this run's instance of `state_type`, which holds what only one kind of flow needs.

        The first call creates it, without arguments. It is not stored, so a resumed run has a new one.
        """
        if state_type not in self._states:
            self._states[state_type] = state_type()
        state: T = self._states[state_type]
        return state

    @cached_property
    def passwords(self) -> PasswordRedactor:
        """The redactor of this run. A persisted turn replaces it with that of its session."""
        return PasswordRedactor(self.env.credentials)

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.journal, self.stored_history)

    @cached_property
    def request_history(self) -> list[Message]:
        return [
            Message(message.role, message.content, files=index_uploads_by_url(message.uploads) or None)
            for message in self.request.history
        ]

    @cached_property
    def question(self) -> Message:
        """The user's message as a model receives it: prefixed with the full-text uploads, and with the images."""
        request = self.request
        text = f"{attachment}\n\n{request.question}" if (attachment := request.attachment) else request.question
        return Message("user", text, images=[upload.data for upload in request.uploads if upload.is_image])

    def build_stored_question(self, text: str, *, with_uploads: bool) -> Message:
        """Return the question `text` as later turns receive it, optionally with the request's images and documents."""
        if not (with_uploads and self.request.uploads):
            return Message("user", text)
        return Message("user", text, images=self.question.images, attachment=self.request.attachment)

    def deduplicate_attachments(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Return `messages` without the uploads that prefix the question, if the prompt also has them elsewhere."""
        if not (self.request.uploads and (attachment := self.request.attachment)):
            return messages
        texts = {index: message.content for index, message in enumerate(messages) if message.role in ("system", "user")}
        duplicate_count = sum(text.count(attachment) for text in texts.values()) - 1
        for index in reversed(texts):
            while duplicate_count > 0:
                before, separator, after = texts[index].rpartition(self.question.content)
                text = before + self.request.question + after if separator else after.removeprefix(f"{attachment}\n\n")
                if text == texts[index]:
                    break
                texts[index], duplicate_count = text, duplicate_count - 1
        return [replace(message, content=texts.get(index, message.content)) for index, message in enumerate(messages)]

    @cached_property
    def flow_context(self) -> dict[str, Any]:
        """The entries of `$flow` that all kinds of flow share."""
        session = self.result.session
        return {
            "input": self.request.question,
            "sessionId": session,
            "chatId": self.request.chat_id or session,
            "chatflowId": self.env.flow_id,
        }

    def emit_event(self, event: Event) -> None:
        if self.listener:
            self.listener(event)

    def record_edge(self, node: str, agent: str, target: str, active: bool, handle: str, *, emit: bool = True) -> None:
        """Record the edge from `node` to `target` in `Result.edges`, and emit `EdgeResolved` if `emit` is true."""
        outgoing_edges = self.result.edges.setdefault(node, {})
        outgoing_edges[target] = active or outgoing_edges.get(target, False)
        if emit and self.listener:
            self.listener(EdgeResolved(node, agent, target, active, handle))

    def increment_counter(self, series: str) -> int:
        """Return the next number of `series`, starting at 0. Stubs use it to cycle through choices."""
        self._counters[series] += 1
        return self._counters[series] - 1

    def add_notice(self, notice: str) -> None:
        if notice not in self.result.notices:
            self.result.notices.append(notice)

    def set_answer(self, value: Any) -> None:
        """Set the result's `text` from `value`, and its `json` if `value` is a dict or a list."""
        self.result.text = to_text(value)
        self.result.json = value if isinstance(value, dict | list) else None
