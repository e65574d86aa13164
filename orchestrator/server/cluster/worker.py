"""The consumer side of the turn queue, which also requeues the turns of dead workers.

A turn is one DBOS step, because the journal already records a run's progress. DBOS can requeue an executor's workflows,
but only its hosted Conductor detects that an executor has died. Each worker therefore holds an advisory lock, which
PostgreSQL releases when the worker dies.
"""

import asyncio
import contextvars
import itertools
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from dbos import DBOS

from orchestrator.core.config.passwords import PasswordRedactor
from orchestrator.core.config.settings import Settings
from orchestrator.core.types import events
from orchestrator.core.types.errors import OrchestratorError, RunError
from orchestrator.core.types.request import Request
from orchestrator.engine.flow import Flow
from orchestrator.server.cluster import protocol
from orchestrator.storage.codec import decode_record
from orchestrator.storage.database import open_database
from orchestrator.storage.locks import compute_lock_id
from orchestrator.storage.postgres import UNREACHABLE, list_advisory_locks

log = logging.getLogger("orchestrator.worker")

_BATCH_SECONDS = 0.05
_POLL_SECONDS = 0.1
_MAX_MISSED_SWEEPS = 3
"""Sweeps run once a second. Allowing several lets live workers reacquire their locks after a database restart."""
_MAX_RECOVERY_ATTEMPTS = 5
"""The limit on recoveries, because a run may itself be what crashes its workers."""
RUN_RETENTION = timedelta(minutes=5)
"""How long a completed run stays in the queue, for clients that are still reading its events."""
_DELETE_BATCH_SIZE = 2_000


class QueueWorker:
    """Runs queued turns. DBOS has global state, so a process can have only one worker."""

    def __init__(self, url: str, settings: Settings, find_flow: Callable[[str], Flow | None]) -> None:
        self._url, self._settings, self._find_flow = url, settings, find_flow
        self._database = open_database(url)
        self._id = f"worker-{uuid4()}"
        self._missed_sweeps: Counter[str] = Counter()
        self._active_tasks: set[asyncio.Task[protocol.TurnOutcome]] = set()

    @asynccontextmanager
    async def consume_queue(self) -> AsyncIterator[None]:
        """Run queued turns. On exit, wait `shutdown_seconds` for active runs; other workers recover the rest."""
        async with self._database.locks.lock_session(self._id):
            await self._launch_dbos()
            sweep_task = asyncio.create_task(self._sweep_queue_periodically())
            keepalive_task = asyncio.create_task(self._keep_connection_alive())
            log.info("Taking runs as %s", self._id)
            try:
                yield
            finally:
                sweep_task.cancel()
                timeout_seconds = self._settings.server.shutdown_seconds if self._active_tasks else 0
                await asyncio.to_thread(
                    DBOS.destroy, destroy_registry=True, workflow_completion_timeout_sec=timeout_seconds
                )
                for task in (keepalive_task, *self._active_tasks):
                    task.cancel()
                await asyncio.gather(*self._active_tasks, return_exceptions=True)

    def trigger_poll(self) -> None:
        DBOS.wake_queue(protocol.QUEUE_NAME)

    async def _launch_dbos(self) -> None:
        DBOS(
            config={
                "name": protocol.APPLICATION_NAME,
                "application_version": protocol.VERSION,
                "executor_id": self._id,
                "system_database_url": protocol.to_dbos_url(self._url),
                "sys_db_pool_size": 8,
                "serializer": protocol.SERIALIZER,
                "log_level": "WARNING",
            }
        )
        DBOS.logger.handlers, DBOS.logger.propagate = [], True  # Use the process's log handler and format.

        @DBOS.step(name="attend", preemptible=True)
        async def run_turn_step(flow_id: str, request: str, output_mode: str) -> None:
            await self._stream_turn(flow_id, request, output_mode)

        @DBOS.workflow(name=protocol.WORKFLOW_NAME, max_recovery_attempts=_MAX_RECOVERY_ATTEMPTS)
        async def run_turn_workflow(flow_id: str, request: str, output_mode: str) -> None:
            await run_turn_step(flow_id, request, output_mode)

        DBOS.launch()
        await DBOS.register_queue_async(
            protocol.QUEUE_NAME,
            worker_concurrency=self._settings.cluster.worker_runs,
            partition_concurrency=1,  # A session's next turn stays queued, even during a recovery.
            polling_interval_sec=_POLL_SECONDS,
            on_conflict="always_update",
        )

    async def _stream_turn(self, flow_id: str, request: str, output_mode: str) -> None:
        """Run a turn, and write to its stream what `output_mode` selects: `result`, `events` or `tokens`."""
        flow, buffer = self._find_flow(flow_id), _EventBuffer()
        credentials = flow.environment.credentials if flow else None
        # A fresh context keeps a tool that uses DBOS from running inside this DBOS step.
        task = asyncio.create_task(
            self._execute_turn(flow, flow_id, request, output_mode, buffer), context=contextvars.Context()
        )
        self._active_tasks.add(task)
        try:
            while not (await asyncio.wait([task], timeout=None if output_mode == "result" else _BATCH_SECONDS))[0]:
                if buffer.events:
                    await DBOS.write_stream_async(protocol.STREAM_KEY, buffer.flush_batch().to_json(credentials))
            await DBOS.write_stream_async(protocol.STREAM_KEY, buffer.flush_batch(task.result()).to_json(credentials))
        finally:
            task.cancel()
            await asyncio.wait([task])
            self._active_tasks.discard(task)

    async def _execute_turn(
        self, flow: Flow | None, flow_id: str, text: str, output_mode: str, buffer: _EventBuffer
    ) -> protocol.TurnOutcome:
        if flow is None:
            fix = "Give every server and worker the same flows, at the same path from its working directory."
            return protocol.TurnOutcome.from_result_or_error(
                RunError(f"A worker does not have the flow {flow_id}.", fix, code="no-flow")
            )
        while True:
            try:
                credentials = flow.environment.credentials
                request = Request.model_validate(
                    decode_record(PasswordRedactor(credentials).decrypt_password(text).encode(), credentials)
                )
                listener = None if output_mode == "result" else buffer.add_event
                return protocol.TurnOutcome.from_result_or_error(
                    await flow.execute_request(request, listener, tokens=output_mode == "tokens")
                )
            except OrchestratorError as error:
                if error.problems[0].code != UNREACHABLE:
                    return protocol.TurnOutcome.from_result_or_error(error)
                log.warning("%s", error)
                buffer.start_attempt()
            except Exception:
                log.exception("A run of %s failed", flow.name)
                return protocol.TurnOutcome.from_result_or_error(
                    RunError("The worker failed.", "See its log.", code="internal")
                )

    async def _keep_connection_alive(self) -> None:
        """Reacquire the lock promptly after a database restart, when a sweep may still be in DBOS's backoff."""
        while True:
            await asyncio.sleep(0.5)
            self._database.trigger_transaction()

    async def _sweep_queue_periodically(self) -> None:
        while True:
            await asyncio.sleep(1)
            try:
                await self._sweep_queue()
            except Exception as error:
                self._missed_sweeps.clear()
                log.warning("The queue sweep failed: %s", str(error).partition("\n")[0])

    async def _sweep_queue(self) -> None:
        pending_runs = await DBOS.list_workflows_async(status="PENDING", load_input=False, load_output=False)
        lock_ids = await self._database.read(list_advisory_locks)
        unlocked_workers = {
            run.executor_id
            for run in pending_runs
            if run.executor_id and compute_lock_id(run.executor_id) not in lock_ids
        }
        self._missed_sweeps = Counter(
            {worker: self._missed_sweeps[worker] + 1 for worker in unlocked_workers - {self._id}}
        )
        dead_workers = [
            worker for worker, miss_count in self._missed_sweeps.items() if miss_count >= _MAX_MISSED_SWEEPS
        ]
        if dead_workers and (requeued := await DBOS.recover_workflows_async(dead_workers)):
            log.warning("Requeued %d runs of the dead workers %s", len(requeued), ", ".join(dead_workers))
        cutoff = (datetime.now(UTC) - RUN_RETENTION).isoformat()
        if expired_runs := await DBOS.list_workflows_async(
            completed_before=cutoff, limit=_DELETE_BATCH_SIZE, load_input=False, load_output=False
        ):
            await DBOS.delete_workflows_async([run.workflow_id for run in expired_runs])


class _EventBuffer:
    """Buffers events until the next stream write, and merges adjacent tokens."""

    def __init__(self) -> None:
        self.start_attempt()

    def start_attempt(self) -> None:
        self._attempt, self._batch_numbers = uuid4().hex[:8], itertools.count()
        self.events: list[events.Event] = []

    def add_event(self, event: events.Event) -> None:
        last = self.events[-1] if self.events else None
        if (
            isinstance(event, events.Token)
            and isinstance(last, events.Token)
            and replace(last, text=event.text) == event
        ):
            self.events[-1] = replace(last, text=last.text + event.text)
        elif not isinstance(event, events.Done | events.Failed | events.Paused):  # The outcome carries these.
            self.events.append(event)

    def flush_batch(self, outcome: protocol.TurnOutcome | None = None) -> protocol.EventBatch:
        buffered_events, self.events = self.events, []
        return protocol.EventBatch(self._attempt, next(self._batch_numbers), buffered_events, outcome)
