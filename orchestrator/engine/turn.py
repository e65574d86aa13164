"""One turn of a session, which starts a run or resumes the unfinished one and then stores the outcome."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.core.config.passwords import PasswordRedactor
from orchestrator.core.runtime.invocation import EMPTY_INVOCATION, Invocation
from orchestrator.core.runtime.journal import ANSWER_PREFIX
from orchestrator.core.runtime.run import Listener, Run
from orchestrator.core.runtime.trace import STEP_PREFIX
from orchestrator.core.types import events
from orchestrator.core.types.errors import FlowError, OrchestratorError, RunError
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.messages import Message
from orchestrator.core.types.pause import HumanAnswer, InvalidAnswerError, Pending, RunPaused
from orchestrator.core.types.request import Request, ResumeRequest
from orchestrator.core.types.result import Result
from orchestrator.engine.answer_stream import AnswerStream
from orchestrator.engine.edited_flow import compile_edited_flow
from orchestrator.engine.postprocessing import finalize_answer, transcribe_request
from orchestrator.engine.run_progress import (
    THREAD_KEY,
    BreakpointError,
    RunProgress,
    convert_to_reply,
    find_accepting_pause,
    match_answer,
    read_progress,
)
from orchestrator.engine.run_records import describe_failure, encode_turn, mark_trace_stored, restore_trace
from orchestrator.engine.subflows import SubflowScope, register_caller
from orchestrator.engine.turn_index import add_index_writes
from orchestrator.engine.typed_output import convert_answer
from orchestrator.storage.backend import Backend
from orchestrator.storage.checkpointer import RunCheckpointer
from orchestrator.storage.database import Database
from orchestrator.storage.history import load_history
from orchestrator.storage.sessions import Session
from orchestrator.storage.subflow_turns import LINK_KEY

if TYPE_CHECKING:
    from orchestrator.engine.thread import Thread


class Turn:
    def __init__(
        self,
        compiled_flow: CompiledFlow,
        get_database: Callable[[], Database],
        request: Request,
        listener: Listener | None,
        *,
        streaming: bool,
        invocation: Invocation = EMPTY_INVOCATION,
    ) -> None:
        self._invocation = invocation
        self._get_database, self._request = get_database, request
        self._compiled_flow = compile_edited_flow(compiled_flow, request.edits)
        self._answer_stream = AnswerStream(listener) if listener and request.live_answer else None
        self._listener, self._streaming = self._answer_stream or listener, streaming
        name = request.session or compiled_flow.get_default_session(request) or request.chat_id
        self._session = Session.from_flow(compiled_flow.env.flow_id, name or str(uuid4()), request.owner)
        self._has_session = name is not None
        """A run without a session is stored only if it pauses."""
        self._passwords = PasswordRedactor(compiled_flow.env.credentials)
        self._checkpointer = RunCheckpointer(self._session, get_database, self._passwords, eager=self._has_session)
        self._result = Result(session=self._session.name, id=request.turn_id or str(uuid4()))
        self._question, self._start_time = request.question, time.monotonic()
        self._uploads = request.uploads
        """The uploads as they were sent. Transcription removes the audio from `_request`."""
        self._subflow_link: dict[str, Any] = {}
        """The entry of the stored state that links to sub-flows' turns. It is hidden from the flow."""

    async def execute_turn(self) -> Result:
        try:
            async with self._compiled_flow.env.limit_run_time():
                await self._execute_in_session()
        except OrchestratorError as error:
            error.result, problem = self._result, error.problems[0]
            if self._listener:
                self._listener(events.Failed(problem.node, problem.label, problem.code, str(error)))
            raise error from error.__cause__
        if self._listener:
            for pending in self._result.pauses:
                self._listener(events.Paused(pending.node, pending.agent, pending))
            self._listener(events.Done("", "", self._result))
        return self._result

    async def _execute_in_session(self) -> None:
        if not self._has_session:
            await self._execute_run(await self._start_run({}, []))
            return
        async with self._get_database().locks.lock_session(self._session.thread_id):
            try:
                stored_result, state, history = await self._get_database().read(self._load_session)
                if stored_result:
                    self._result = stored_result
                elif run := await self._start_or_resume_run(state, history):
                    await self._execute_run(run)
            finally:
                self._checkpointer.close()

    def _load_session(self, backend: Backend) -> tuple[Result | None, dict[str, Any], list[Message]]:
        """Return the stored result if this turn id was already executed, and the session's state and history."""
        record = self._checkpointer.load(backend)
        if LINK_KEY in record.state:
            self._subflow_link = {LINK_KEY: record.state.pop(LINK_KEY)}
        stored_result = self._session.find_recent_result(backend, self._result.id) if self._request.turn_id else None
        turn_limit = self._compiled_flow.get_history_turn_limit(self._request, record.state)
        return stored_result, record.state, load_history(backend, self._session, turn_limit)

    async def _start_or_resume_run(self, state: dict[str, Any], history: list[Message]) -> Run | None:
        request, header = self._request, self._checkpointer.get_entry("run")
        progress = read_progress(self._checkpointer)
        open_pauses = [pending for pending in progress.pauses if self._compiled_flow.has_node(pending.node)]
        progress = replace(progress, pauses=open_pauses)
        if header and not progress.pauses and self._result.id == (progress.turn or header["id"]):
            return await self._resume_run(ResumeRequest(), progress, state)
        if request.reply or (progress.pauses and not self._abandons_pauses(progress.pauses)):
            return await self._resume_run(request.reply or convert_to_reply(request, progress.pauses), progress, state)
        # Chat clients send an answer as a plain message. As a question it would abandon the answered run.
        if pending := progress.find_closed_pause(request.question):
            raise progress.build_not_paused_error(self._session.name, pending.id, has_run=bool(header))
        return await self._start_run(state, history)

    def _abandons_pauses(self, pauses: list[Pending]) -> bool:
        """Return whether the run cannot continue, and the request is no answer to `pauses` but a new question."""
        try:
            self._compiled_flow.check_resumable(self._checkpointer)
        except FlowError:
            return find_accepting_pause(pauses, self._request.form or self._request.question) is None
        return False

    def _create_run(self, run_id: str, request: Request, state: dict[str, Any], history: list[Message]) -> Run:
        env = self._compiled_flow.env
        run = Run(
            env,
            request,
            self._result,
            run_id,
            self._checkpointer,
            self._listener,
            self._streaming,
            history,
            dict(state),
        )
        run.passwords, run.invocation = self._passwords, self._invocation
        run.journal.set_flow_version(self._compiled_flow.version)
        restore_trace(run)
        return run

    async def _start_run(self, state: dict[str, Any], history: list[Message]) -> Run:
        if self._request.reply:
            raise FlowError(
                "The request resumes a run but has no `session`.",
                "Pass the session of the run to resume.",
                code="not-paused",
            )
        request = self._request = await transcribe_request(self._compiled_flow.env, self._request)
        self._question = request.question
        self._checkpointer.reset_run()
        run_id = self._result.id  # With `self` in the lambda, a cycle would keep the finished run in memory.
        self._checkpointer.set_entry(
            "run", lambda: {"id": run_id, "request": request.model_dump(exclude_defaults=True)}
        )
        return self._create_run(run_id, request, state, history)

    async def _resume_run(self, reply: ResumeRequest, progress: RunProgress, state: dict[str, Any]) -> Run | None:
        """Return the resumed run, or None if `reply` is not a valid answer and the run stays paused."""
        checkpointer = self._checkpointer
        targets = progress.find_open_pauses(reply.to)
        if "run" not in checkpointer.entries or (reply.is_answer and not targets):
            raise progress.build_not_paused_error(self._session.name, reply.to, has_run="run" in checkpointer.entries)
        edits = checkpointer.get_entry("run")["request"].get("edits", {})
        self._compiled_flow = compile_edited_flow(self._compiled_flow, edits)
        self._compiled_flow.check_resumable(checkpointer)  # Before any write, so that a refusal keeps the pause open.
        if targets:
            try:
                self._record_answer(targets, reply)
            except InvalidAnswerError as error:
                self._result.pauses = targets + [other for other in progress.pauses if other not in targets]
                self._result.text = f"{targets[0].prompt}\n\n{error}".strip()
                self._result.state = progress.state
                return None
            progress = replace(progress, said=self._question or to_text(reply.answer))
        closed_pauses = progress.pauses or progress.closed_pauses
        checkpointer.set_entry(
            "progress", replace(progress, pauses=[], turn=self._result.id, closed_pauses=closed_pauses)
        )
        await checkpointer.flush()
        header = checkpointer.get_entry("run")
        request_fields = header["request"] | {"vars": header["request"].get("vars", {}) | self._request.vars}
        request = Request.model_validate(request_fields | {"single_step": self._request.single_step})
        self._question = request.question if progress.said is None else progress.said
        turn_limit = self._compiled_flow.get_history_turn_limit(request, state)
        history = await self._get_database().read(lambda backend: load_history(backend, self._session, turn_limit))
        if self._request.vars:  # After the last await, because only the run can register them as passwords.
            checkpointer.set_entry("run", header | {"request": request_fields})
        return self._create_run(header["id"], request, state, history)

    def _record_answer(self, pauses: list[Pending], reply: ResumeRequest) -> None:
        """Journal `reply` for the first of `pauses` that accepts it, or raise `InvalidAnswerError`."""
        pending, value = match_answer(pauses, reply.answer)
        for key in (entry.key for entry in pending.fields if entry.type == "password"):
            self._passwords.register_password(value.get(key))
        self._checkpointer.set_entry(ANSWER_PREFIX + pending.id, HumanAnswer(value, reply.feedback, pending))

    @cached_property
    def _thread(self) -> Thread:
        from orchestrator.engine.thread import Thread

        return Thread(self._compiled_flow, self._get_database, self._session, self._checkpointer, self._passwords)

    async def _run_flow(self, run: Run) -> None:
        await (self._thread.execute_run(run) if THREAD_KEY in run.journal.entries else self._compiled_flow.run(run))

    async def _execute_run(self, run: Run) -> None:
        checkpointer, result = self._checkpointer, self._result
        subflows = SubflowScope(checkpointer, self._get_database)
        result.notices += run.env.policy.list_stubbed(self._compiled_flow.list_stub_notices)
        try:
            with register_caller(run, subflows, self._session, is_stored=self._has_session):
                await self._run_flow(run)
            await finalize_answer(run, is_post_processed=THREAD_KEY in checkpointer.entries)
            await convert_answer(run, self._compiled_flow)
            result.text = self._merge_streamed_text(result.text)
        except BreakpointError:
            await checkpointer.flush()
        except RunPaused:
            result.text = self._merge_streamed_text(result.text or result.pauses[0].prompt)
            reported = [key for key in checkpointer.entries if key.startswith(STEP_PREFIX)]
            checkpointer.set_entry("progress", RunProgress(result.pauses, reported, state=result.state))
            await self._commit_unfinished(run)
        except (Exception, asyncio.CancelledError) as error:
            result.pauses.clear()
            if self._has_session:
                with suppress(RunError):  # The first failure is the one to report.
                    await self._commit_unfinished(
                        run, describe_failure(run, error, time.monotonic() - self._start_time)
                    )
            raise
        else:
            if self._has_session:
                await checkpointer.commit_completion(self._prepare_commit(run, subflows))

    async def _commit_unfinished(self, run: Run, error: str | None = None) -> None:
        """Store the turn of a run that paused, or that failed with `error`, together with its journal."""
        mark_trace_stored(run)
        await self._checkpointer.commit_pause(self._prepare_append(run, [], run.initial_session_state, error))

    def _merge_streamed_text(self, answer: str) -> str:
        return self._answer_stream.merge_final_answer(answer) if self._answer_stream else answer

    def _prepare_append(
        self, run: Run, messages: list[Message], state: dict[str, Any], error: str | None = None
    ) -> Callable[[Backend], None]:
        turn = encode_turn(run, self._question, messages, state | self._subflow_link, error)
        append = partial(self._session.append_turn, turn=turn, chat=self._request.chat_id, alias=self._request.alias)
        return add_index_writes(
            append, self._session, self._compiled_flow.canvas.kind, self._uploads, run.result, error
        )

    def _prepare_commit(self, run: Run, subflows: SubflowScope) -> Callable[[Backend], None]:
        """Return the work that stores the turn of a successful run, with the turns of the sub-flows that it called."""
        link = self._subflow_link = subflows.add_link_to_state(self._subflow_link)
        append_turn = self._prepare_append(run, run.messages_to_persist, run.session_state)
        thread = self._thread if THREAD_KEY in run.journal.entries else None

        def commit_turn(backend: Backend) -> None:
            append_turn(backend)
            subflows.commit_turns(backend, link)
            if thread:
                thread.archive_checkpoints(backend)

        return commit_turn
