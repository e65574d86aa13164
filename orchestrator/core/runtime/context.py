"""The execution context of a node: its run, and the step that records its activity."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import Any, Protocol, Self

from orchestrator.core.runtime.journal import ANSWER_PREFIX, compute_digest, deserialize_as
from orchestrator.core.runtime.run import ClassicRunState, Run
from orchestrator.core.runtime.side_effects import track_side_effect
from orchestrator.core.runtime.trace import STEP_PREFIX
from orchestrator.core.types import events
from orchestrator.core.types.errors import InvalidReplyError, OrchestratorError, RunError
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.pause import HumanAnswer, Pending, RunPaused
from orchestrator.core.types.result import Source, Step

current_context: ContextVar[Context] = ContextVar("context")
"""The active context, for LangChain objects such as tools, which do not receive it as an argument."""


class StepSource(Protocol):
    """The attributes of a node that identify its steps."""

    @property
    def spec(self) -> NodeSpec: ...

    @property
    def title(self) -> str: ...


class Context:
    """The context of one step.

    `with Context.from_node(run, node, key) as ctx:` reports the step and attributes its errors to the node.
    """

    __slots__ = (
        "_operation_count",
        "_owner_key",
        "_provisional_keys",
        "_token",
        "answering",
        "branch_state",
        "event_source",
        "key",
        "run",
        "step",
    )

    def __init__(self, run: Run, step: Step, key: str, *, answering: bool = False) -> None:
        self.run = run
        self.step = step
        self.event_source = step.node, step.agent
        """The id and the display name of the node that events and errors are attributed to."""
        self.key = key
        """The journal key of this execution, which is unique in the run and stable across resumes."""
        self.answering = answering
        """Whether this step's text is known to be the answer."""
        self.branch_state: dict[str, Any] | None = None
        """The state of this step's branch, in a flow whose branches do not share `Result.state`."""
        self._operation_count = 0
        self._owner_key = key
        """The key of the step or operation within which requests are matched after an edit of the flow."""
        self._provisional_keys: list[str] = []
        """The keys of the step's model replies that nothing has acted on, and of the results derived from them."""

    @classmethod
    def from_node(cls, run: Run, node: StepSource, key: str, *, answering: bool = False) -> Self:
        answering = answering and not run.env.settings.post_processing
        return cls(run, Step(node.spec.id, node.title, node.spec.type), key, answering=answering)

    @contextmanager
    def enter_unreported(self) -> Iterator[Self]:
        """Activate the context for set-up work: errors name the node, but no event is emitted.

        The result has an unlisted step for the work only if it calls a model.
        """
        token, step = current_context.set(self), self.step
        step.started = time.time()
        self.run.trace.begin_step(step, self.key)
        try:
            yield self
        except Exception as error:
            failure = self.wrap_error(error)
            step.error = failure.problems[0].cause
            raise failure from (error.__cause__ if failure is error else error)
        finally:
            current_context.reset(token)
            if step.model_calls:
                step.seconds, step.status = time.time() - step.started, "failed" if step.error else "finished"
                step.listed, step.details["setup"] = False, True
                self.run.result.steps.append(step)
            else:
                del self.run.trace.step_keys[step.id]

    @contextmanager
    def enter_nested_step(self, node: StepSource) -> Iterator[Context]:
        """Record the rest of this operation as an unlisted step of `node`, whose events are those of this step."""
        nested = self._create_child(self.key, self._owner_key)
        nested.step = step = Step(node.spec.id, node.title, node.spec.type, listed=False, parent=self.step.id)
        nested._operation_count = self._operation_count
        self._add_called_nodes([step.node])
        try:
            with nested:
                yield nested
        finally:
            self._operation_count = nested._operation_count
            self.step.tools += step.tools
            self.step.sources += step.sources
            self._add_called_nodes(step.called_nodes)

    def __enter__(self) -> Self:
        self._token = current_context.set(self)
        self.step.started = time.time()
        self.run.trace.begin_step(self.step, self.key)
        if self.run.listener and not self.step.parent and STEP_PREFIX + self.key not in self.run.journal.entries:
            self.run.listener(events.StepStarted(*self.event_source))
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        current_context.reset(self._token)
        run, step = self.run, self.step
        step.seconds = time.time() - step.started
        if run.passwords.registered:
            step.output, step.messages = run.passwords.redact_value([step.output, step.messages])
        if error is None:
            step.status = "failed" if step.error else "finished"
            if STEP_PREFIX + self.key not in run.journal.entries:
                run.trace.journal_step(step)
                self._report_step()
            elif step.model_calls:  # An edit of the flow made a finished step call a model again.
                self._report_step()
        elif isinstance(error, RunPaused):
            step.status = "paused"
            self._report_step()
        elif isinstance(error, Exception):
            failure = self.wrap_error(error)
            step.status, step.error = "failed", failure.problems[0].cause
            self._report_step()
            if failure is not error:
                raise failure from error
        else:
            step.status, step.error = "failed", "The step was stopped."
            run.result.steps.append(step)

    def _report_step(self) -> None:
        self.run.result.steps.append(self.step)
        if self.run.listener and not self.step.parent:
            self.run.listener(events.StepEnded(*self.event_source, self.step))

    @property
    def state(self) -> dict[str, Any]:
        """The flow's state, or that of this step's branch, with the updates of this step's tools applied."""
        state = self.run.result.state if self.branch_state is None else self.branch_state
        return state | self.tool_state_updates

    @property
    def tool_state_updates(self) -> dict[str, Any]:
        """The entries that this step's tools have assigned to the state."""
        return {key: value for use in self.step.tools for key, value in use.update.items()}

    def wrap_error(self, error: Exception) -> OrchestratorError:
        """Return `error` as an `OrchestratorError` that names this node, with secrets redacted."""
        if isinstance(error, InvalidReplyError):
            for key in self._provisional_keys:
                self.run.journal.discard_result(key)
        failure = error if isinstance(error, OrchestratorError) else RunError(f"{type(error).__name__}: {error}")
        redact = self.run.passwords.redact_text
        failure.problems = [replace(problem, cause=redact(problem.cause)) for problem in failure.problems]
        return failure.attach_node(*self.event_source)

    def create_child(self) -> Context:
        """Return a context for concurrent or unstreamed work within the same step."""
        return self._create_child(self._allocate_key(), self._owner_key)

    def _create_child(self, key: str, owner_key: str) -> Context:
        child = Context(self.run, self.step, key)
        child._owner_key, child._provisional_keys = owner_key, self._provisional_keys
        child.branch_state, child.event_source = self.branch_state, self.event_source
        return child

    def _allocate_key(self) -> str:
        self._operation_count += 1
        return f"{self.key}/{self._operation_count}"

    def _resolve_key(self, request: Any) -> str:
        get_digest = partial(compute_digest, (self._owner_key, request), tuple(self.run.passwords.registered))
        return self.run.journal.resolve_key(self._allocate_key(), get_digest)

    async def run_once[T](
        self,
        shape: type[T],
        work: Callable[[Context], Awaitable[T]],
        *,
        request: Any = None,
        durable: bool = False,
        is_reply: bool = False,
    ) -> T:
        """Run `work` once in the run, and return its journaled result if this step runs again.

        Args:
            shape: The type of the result: a dataclass, or `object` for any JSON data.
            work: The operation, which gets a context of its own.
            request: The data that determines the result, which must not be mutated afterwards. After an edit of the
                flow, a result is replayed only for an equal `request`.
            durable: Whether `work` has side effects, so that its result must be on disk before the run continues,
                and a concurrent branch that fails must not cancel it.
            is_reply: Whether the result is a model's reply, which an `InvalidReplyError` discards.

        Returns:
            The result of `work`, or the journaled result of an earlier execution.
        """
        key, journal = self._resolve_key(request), self.run.journal
        if journal.has_result(key):
            value = deserialize_as(shape, journal.entries[key])
        else:
            async with track_side_effect() if durable else nullcontext():
                value = await work(self._create_child(key, key))
                journal.record_result(key, value)
            if durable:
                await journal.flush()
        if durable:
            self.accept_replies()
        elif is_reply or self._provisional_keys:
            self._provisional_keys.append(key)
        return value

    def accept_replies(self) -> None:
        """Mark the step's model replies so far as acted on, so that no later `InvalidReplyError` discards them."""
        self._provisional_keys.clear()

    def request_human_input(self, pending: Pending) -> HumanAnswer:
        """Return the person's answer to `pending`, or pause the run. The step runs again when the answer comes."""
        self.accept_replies()
        pause_id = f"{self.run.id}:{self._resolve_key(pending.subject)}"
        while (data := self.run.journal.get_entry(ANSWER_PREFIX + pause_id)) is not None:
            answer = deserialize_as(HumanAnswer, data)
            if not (pending.tool_calls and answer.pending) or answer.pending.subject == pending.subject:
                return answer
            pause_id += "+"  # The answer was given for other tool calls, so these calls need a pause of their own.
        if pending.kind == "approval" and not pending.tool_calls and (rejection := self._find_orphaned_rejection()):
            return rejection
        node, agent = self.event_source
        self.run.result.pauses.append(replace(pending, id=pause_id, node=node, agent=agent))
        raise RunPaused

    def is_pause_from_node(self, pending: Pending) -> bool:
        """Return whether this step's node asked `pending`.

        A sub-flow's pause is shown with the calling node as its `node`. Its id is the caller's key, a colon, and the
        key within the sub-flow.
        """
        if pending.id.startswith(prefix := f"{self.run.id}:{self._owner_key}/"):
            return ":" not in pending.id.removeprefix(prefix)
        return pending.node == self.step.node

    def _find_orphaned_rejection(self) -> HumanAnswer | None:
        """Return this step's rejection of a question that an edit of the flow has reworded since."""
        journal = self.run.journal
        for rejection in journal.rejections:
            key = rejection.pending.id.removeprefix(f"{self.run.id}:") if rejection.pending else ""
            if key.startswith(f"{self._owner_key}/") and journal.is_unmatched(key):
                return rejection
        return None

    def emit_text(self, text: str) -> None:
        """Emit `text` as a token event, for output that does not come from a model's stream."""
        if self.run.streaming and text:
            self.run.emit_event(events.Token(*self.event_source, text, "answer" if self.answering else "aside"))

    def record_route(self, to: str, reason: str = "", instructions: str = "") -> None:
        self.step.next = to
        self.run.emit_event(events.Routed(*self.event_source, to, reason, instructions))

    def record_call(self, instance: object) -> None:
        """Add the node that built `instance`, which is a model or a tool, to the step's `called_nodes`."""
        self._add_called_nodes(self.run.get_state(ClassicRunState).find_source_nodes(instance))

    def _add_called_nodes(self, node_ids: list[str]) -> None:
        self.step.called_nodes += [node_id for node_id in node_ids if node_id not in self.step.called_nodes]

    def record_sources(self, sources: list[Source]) -> None:
        if sources:
            self.step.sources += sources
            self.run.emit_event(events.SourcesRetrieved(*self.event_source, sources))

    def update_state(self, update: dict[str, Any]) -> None:
        if update:
            self.step.state |= update
            self.run.emit_event(events.StateChanged(*self.event_source, update))
