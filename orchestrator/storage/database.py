"""A database with a dedicated connection thread. Jobs that are queued during a commit share the next commit."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from orchestrator.core.types.errors import FlowError, StorageError
from orchestrator.storage.backend import Backend, DisconnectedError
from orchestrator.storage.locations import redact_location
from orchestrator.storage.locks import FileLocks, SessionLocks, SharedLocks
from orchestrator.storage.sqlite import SqliteBackend

IN_MEMORY = ":memory:"


class _Job(NamedTuple):
    work: Callable[[Backend], Any]
    is_write: bool
    future: asyncio.Future[Any] | None


class Database:
    def __init__(self, backend: Backend, locks: SharedLocks | None = None) -> None:
        self.locks = SessionLocks(locks)
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        thread = threading.Thread(
            target=_process_jobs, args=(backend, self._jobs), name="orchestrator-database", daemon=True
        )
        thread.start()
        weakref.finalize(self, _stop_thread, thread, self._jobs)

    def read[T](self, work: Callable[[Backend], T]) -> asyncio.Future[T]:
        return self._submit_job(work, is_write=False)

    def write[T](self, work: Callable[[Backend], T]) -> asyncio.Future[T]:
        """Return a future for the commit of `work`. Jobs run in order, even if their future is cancelled."""
        return self._submit_job(work, is_write=True)

    def write_blocking[T](self, work: Callable[[Backend], T]) -> T:
        """Run `write` from synchronous code, whether or not its thread runs an event loop."""

        async def await_write() -> T:
            return await self.write(work)

        with ThreadPoolExecutor(1) as executor:
            return executor.submit(asyncio.run, await_write()).result()

    def write_in_background(self, work: Callable[[Backend], object]) -> None:
        """Queue `work` without a future. A failure is not reported."""
        self._jobs.put(_Job(work, True, None))

    def trigger_transaction(self) -> None:
        """Queue an empty transaction, so that the backend performs its per-transaction work."""
        self._jobs.put(_Job(lambda _: None, False, None))

    def _submit_job[T](self, work: Callable[[Backend], T], *, is_write: bool) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put(_Job(work, is_write, future))
        return future


_open_databases: weakref.WeakValueDictionary[tuple[int, str], Database] = weakref.WeakValueDictionary()
_registry_lock = threading.Lock()


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def open_database(location: str) -> Database:
    """Return the `Database` that this process shares for `location`. No file is created before the first job."""
    if location == IN_MEMORY:
        return Database(SqliteBackend(None))
    key = os.getpid(), location if "://" in location else str(Path(location).resolve())
    with _registry_lock:
        if (database := _open_databases.get(key)) is None:
            database = _open_databases[key] = _create_database(key[1])
        return database


def _create_database(location: str) -> Database:
    if "://" not in location:
        return Database(SqliteBackend(Path(location)), FileLocks(Path(f"{location}-lock")))
    if not is_postgres(location):
        cause = f"The database URL {redact_location(location)} has an unsupported scheme."
        raise FlowError(cause, "Pass a file path or a postgresql:// URL.", code="settings")
    with require_cluster_extra():
        from orchestrator.storage.postgres import AdvisoryLocks, PostgresBackend
    backend = PostgresBackend(location)
    database = Database(backend)
    database.locks = SessionLocks(AdvisoryLocks(database, backend))
    return database


@contextmanager
def require_cluster_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        fix = 'In the project\'s directory, run: pip install ".[cluster]"'
        raise FlowError(f"PostgreSQL needs the package {error.name}.", fix, code="missing-extra") from None


def _stop_thread(thread: threading.Thread, jobs: SimpleQueue[_Job | None]) -> None:
    jobs.put(None)
    if thread is not threading.current_thread():
        thread.join(5)


def _process_jobs(backend: Backend, queue: SimpleQueue[_Job | None]) -> None:
    while _run_batch(backend, queue):
        pass
    backend.close()


def _run_batch(backend: Backend, queue: SimpleQueue[_Job | None]) -> bool:
    """Run the queued jobs in one transaction. Return False if the queue contained the stop sentinel."""
    batch = [queue.get()]
    while not queue.empty():
        batch.append(queue.get())
    jobs = [job for job in batch if job]
    outcomes: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], Any]]] = {}
    for job, outcome in zip(jobs, _run_transaction(backend, jobs) if jobs else (), strict=True):
        if job.future:
            outcomes.setdefault(job.future.get_loop(), []).append((job.future, outcome))
    for loop, loop_outcomes in outcomes.items():
        with suppress(RuntimeError):  # The loop is closed, so no task awaits the futures.
            loop.call_soon_threadsafe(_resolve_futures, loop_outcomes)
    return len(jobs) == len(batch)


def _run_transaction(backend: Backend, jobs: list[_Job], retries: int = 2) -> list[Any]:
    """Run `jobs` in one transaction, and return a result or an exception for each."""
    results, has_begun = list[Any](), False
    try:
        with backend.begin_transaction(write=any(job.is_write for job in jobs)):
            has_begun = True
            results.extend(job.work(backend) for job in jobs)
        return results
    except Exception as error:
        if isinstance(error, DisconnectedError) and retries:
            return _run_transaction(backend, jobs, retries - 1)
        if has_begun and len(results) < len(jobs):  # An error in one job must not fail the others.
            failed_job = jobs[len(results)]
            return [error if job is failed_job else _run_transaction(backend, [job])[0] for job in jobs]
        return [StorageError.from_problems(error.problems) if isinstance(error, StorageError) else error for _ in jobs]


def _resolve_futures(loop_outcomes: list[tuple[asyncio.Future[Any], Any]]) -> None:
    for future, outcome in loop_outcomes:
        if not future.done():
            (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
