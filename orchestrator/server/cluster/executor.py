"""The producer side of the turn queue. Any server can start, follow or cancel any run."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial
from uuid import uuid4

from dbos import DBOS, DBOSClient, EnqueueOptions, WorkflowStatus

from orchestrator.core.config.passwords import PasswordRedactor
from orchestrator.core.config.settings import Settings
from orchestrator.core.runtime.run import Listener
from orchestrator.core.types import events
from orchestrator.core.types.errors import LimitError, OrchestratorError, RunError
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine import sync
from orchestrator.engine.answer_stream import StreamedAnswer
from orchestrator.engine.flow import Flow
from orchestrator.server.cluster import protocol
from orchestrator.server.cluster.worker import QueueWorker
from orchestrator.server.executor import TurnExecutor, create_aborted_error
from orchestrator.server.flow_registry import FlowRegistry
from orchestrator.storage.codec import decode_record, encode_redacted
from orchestrator.storage.database import open_database
from orchestrator.storage.sessions import Session


class QueueExecutor(TurnExecutor):
    def __init__(self, url: str, settings: Settings) -> None:
        super().__init__()
        self._url, self._settings = url, settings
        self._database = open_database(url)
        sync.run_sync(self._check_connection())
        self._exit_stack = AsyncExitStack()
        self._worker: QueueWorker | None = None

    async def _check_connection(self) -> None:
        """Raise a connection error before the server listens, and before DBOS logs a long traceback for it."""
        await self._database.read(lambda _: None)

    async def open(self, flow_registry: FlowRegistry) -> None:
        if self._settings.cluster.servers_work:
            self._worker = QueueWorker(self._url, self._settings, flow_registry.find_by_flow_id)
            await self._exit_stack.enter_async_context(self._worker.consume_queue())
        else:
            await asyncio.to_thread(DBOS.migrate, protocol.to_dbos_url(self._url))
        self._client = DBOSClient(
            system_database_url=protocol.to_dbos_url(self._url),
            application_name=protocol.APPLICATION_NAME,
            serializer=protocol.SERIALIZER,
            use_listen_notify=True,
        )
        self._exit_stack.callback(self._client.destroy)

    async def close(self) -> None:
        await super().close()
        await self._exit_stack.aclose()

    async def run(self, flow: Flow, request: Request, listener: Listener | None, *, tokens: bool) -> Result:
        if flow.location != self._url:  # The flow uses a different database.
            return await super().run(flow, request, listener, tokens=tokens)
        turn_id, session_name = (
            str(uuid4()),
            request.session or flow.get_default_session(request) or request.chat_id,
        )
        # Recovery needs a journal, which needs a session, so a run without one gets a temporary session.
        request = request.model_copy(
            update={"turn_id": turn_id} | ({} if session_name or request.reply else {"session": turn_id})
        )
        session = Session.from_flow(flow.id, session_name or turn_id, request.owner)
        timeout_seconds, result = flow.settings.limits.run_seconds, None
        output_mode = "result" if listener is None else "tokens" if tokens else "events"
        enqueued = asyncio.ensure_future(self._enqueue_turn(flow, request, session, output_mode))
        try:
            async with asyncio.timeout(timeout_seconds):
                await asyncio.shield(enqueued)
                result = await self._follow_run(turn_id, session, listener)
                return result
        except (asyncio.CancelledError, TimeoutError) as error:
            await enqueued
            await self._client.cancel_workflow_async(turn_id)
            if isinstance(error, TimeoutError):
                raise LimitError.from_limit(
                    "run_seconds", f"No worker finished the run in {timeout_seconds:g} seconds."
                ) from None
            raise
        finally:
            if not session_name and not (result and result.pauses):
                async with self._database.locks.lock_session(session.thread_id):
                    await self._database.write(session.delete)

    async def cancel_turns(self, flow: Flow, owner: str, chat: str) -> None:
        runs = await self._list_active_runs(Session.from_flow(flow.id, chat, owner))
        if runs:
            await self._client.cancel_workflows_async([run.workflow_id for run in runs])
        for thread_id in {str((run.attributes or {})["thread"]) for run in runs}:
            # The worker releases the lock once it has stopped.
            async with self._database.locks.lock_session(thread_id):
                pass
        await super().cancel_turns(flow, owner, chat)

    async def has_active_turn(self, flow: Flow, owner: str, chat: str) -> bool:
        runs = await self._list_active_runs(Session.from_flow(flow.id, chat, owner))
        return bool(runs) or await super().has_active_turn(flow, owner, chat)

    async def create_follower(self, chat: Session) -> TurnExecutor | None:
        """Return an executor that replays the active run of `chat`, if any. Cancelling it does not cancel the run."""
        if not (runs := await self._list_active_runs(chat)):
            return None
        session = Session(*decode_record(str((runs[0].attributes or {})["thread"]).encode()))
        return _RunFollower(partial(self._follow_run, runs[0].workflow_id, session))

    async def _enqueue_turn(self, flow: Flow, request: Request, session: Session, output_mode: str) -> None:
        options: EnqueueOptions = {
            "workflow_name": protocol.WORKFLOW_NAME,
            "workflow_id": request.turn_id,
            "queue_name": protocol.QUEUE_NAME,
            "queue_partition_key": hashlib.sha256(session.thread_id.encode()).hexdigest(),
            "app_version": protocol.VERSION,
            "attributes": {"thread": session.thread_id, "chat": replace(session, name=request.chat_id or "").thread_id},
        }
        text = encode_redacted(request.model_dump(exclude_defaults=True), flow.environment.credentials).decode()
        if flow.info.can_receive_passwords:  # Only the run can identify the password fields.
            text = PasswordRedactor(flow.environment.credentials).encrypt_password(text)
        await self._client.enqueue_async(options, flow.id, text, output_mode)
        if self._worker:
            self._worker.trigger_poll()

    async def _list_active_runs(self, chat: Session) -> list[WorkflowStatus]:
        """Return the enqueued and pending runs whose session or chat is `chat`, oldest first."""
        runs_by_id = {
            run.workflow_id: run
            for key in ("thread", "chat")
            for run in await self._client.list_workflows_async(
                status=["ENQUEUED", "PENDING"], attributes={key: chat.thread_id}, load_input=False, load_output=False
            )
        }
        return sorted(runs_by_id.values(), key=lambda run: run.created_at or 0)

    async def _follow_run(self, turn_id: str, session: Session, listener: Listener | None) -> Result:
        forwarder, outcome = _EventForwarder(listener or (lambda _: None)), None
        async with aclosing(self._client.read_stream_async(turn_id, protocol.STREAM_KEY)) as stream:
            async for text in stream:
                forwarder.forward_batch(batch := protocol.EventBatch.from_json(text))
                if batch.outcome:
                    outcome = batch.outcome.to_result_or_error()
                    break
        return forwarder.forward_outcome(outcome or await self._recover_outcome(turn_id, session))

    async def _recover_outcome(self, turn_id: str, session: Session) -> Result | OrchestratorError:
        """Return the outcome of a run whose stream ended without one.

        Cancellation takes time to reach the worker, so the turn may already be stored.
        """
        async with self._database.locks.lock_session(session.thread_id):
            if result := await self._database.read(lambda backend: session.find_recent_result(backend, turn_id)):
                return result
        [run] = await self._client.list_workflows_async(workflow_ids=[turn_id], load_input=False, load_output=False)
        if run.status == "CANCELLED":
            raise create_aborted_error()
        return RunError("Every worker that started the run failed or died.", "See the workers' logs.", code="abandoned")


class _RunFollower(TurnExecutor):
    def __init__(self, follow_run: Callable[[Listener | None], Awaitable[Result]]) -> None:
        super().__init__()
        self._follow_run = follow_run

    async def run(self, flow: Flow, request: Request, listener: Listener | None, *, tokens: bool) -> Result:
        return await self._follow_run(listener)


class _EventForwarder:
    """Forwards events to a listener, without repeating the tokens of a reply that is retried after a worker died."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self._attempt, self._batch_number = listener, "", 0
        self._current_texts: defaultdict[str, StreamedAnswer] = defaultdict(StreamedAnswer)
        """The text of each node's current step in this attempt."""
        self._previous_texts: dict[str, StreamedAnswer] = {}
        """The text of each node's step in the previous attempt."""

    def forward_batch(self, batch: protocol.EventBatch) -> None:
        if batch.attempt != self._attempt:
            self._attempt, self._previous_texts, self._current_texts = (
                batch.attempt,
                self._current_texts | self._previous_texts,
                defaultdict(StreamedAnswer),
            )
        elif batch.number == self._batch_number:
            return
        self._batch_number = batch.number
        for event in batch.events:
            if isinstance(event, events.StepStarted):
                self._current_texts.pop(event.node, None)
            if not isinstance(event, events.Token):
                self._listener(event)
            elif text := self._get_unsent_text(event):
                self._listener(replace(event, text=text))

    def _get_unsent_text(self, token: events.Token) -> str:
        self._current_texts[token.node].append_token(token.text)
        if token.node not in self._previous_texts:
            return token.text
        current, previous = self._current_texts[token.node].text, self._previous_texts[token.node]
        if previous.is_ahead_of(current):
            return ""
        del self._previous_texts[token.node]
        return previous.get_continuation(current)

    def forward_outcome(self, outcome: Result | OrchestratorError) -> Result:
        if isinstance(outcome, OrchestratorError):
            problem = outcome.problems[0]
            self._listener(events.Failed(problem.node, problem.label, problem.code, str(outcome)))
            raise outcome
        for pending in outcome.pauses:
            self._listener(events.Paused(pending.node, pending.agent, pending))
        self._listener(events.Done("", "", outcome))
        return outcome
