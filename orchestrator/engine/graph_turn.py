"""A turn or a state update that is made through the flow's graph, on the flow's checkpointer."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import get_checkpoint_id
from langgraph.graph import add_messages
from langgraph.types import Command

from orchestrator.compilers.graph.graph_values import Values, merge_entries, split_messages
from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.graph_messages import from_graph_message
from orchestrator.core.types.messages import Message
from orchestrator.core.types.pause import InvalidAnswerError, Pending
from orchestrator.core.types.request import ResumeRequest
from orchestrator.engine.graph_requests import RequestValidator, build_graph_request, build_reply
from orchestrator.engine.run_progress import THREAD_KEY, RunProgress, read_progress
from orchestrator.engine.thread import Graph, GraphCall, Thread, get_interrupt_id
from orchestrator.engine.turn import Turn
from orchestrator.storage.database import Database


class GraphTurn(Turn):
    def __init__(
        self,
        compiled_flow: CompiledFlow,
        get_database: Callable[[], Database],
        validate_request: RequestValidator,
        graph: Graph,
        call: GraphCall,
    ) -> None:
        """`call.config` must contain the `thread_id`."""
        self._options = dict(call.config["configurable"])
        request = build_graph_request(self._options).model_copy(update={"session": str(self._options["thread_id"])})
        super().__init__(compiled_flow, get_database, request, None, streaming=False)
        self._validate_request, self._graph, self._call = validate_request, graph, call
        self._checkpoint_id: str | None = self._options.get("checkpoint_id")

    @cached_property
    def _thread(self) -> Thread:
        flow, journal = self._compiled_flow, self._checkpointer
        return Thread(flow, self._get_database, self._session, journal, self._passwords, self._graph)

    async def replay_paused_run(self) -> None:
        """Create the checkpoints of a run that `Flow.run` left paused. A session that is not paused is not locked."""
        database = self._get_database()
        if (info := await database.read(self._session.load_info)) and info.paused:
            async with database.locks.lock_session(self._session.thread_id):
                await database.read(self._checkpointer.load)
                await self._thread.replay_run()

    async def update_state(self, supersteps: Any) -> RunnableConfig:
        """Apply `supersteps`, and bring the session's history, state and unfinished run in line with the result."""
        database, thread, journal = self._get_database(), self._thread, self._checkpointer
        async with database.locks.lock_session(self._session.thread_id):
            await database.read(journal.load)
            if read_progress(journal).pauses:
                await thread.replay_run()
            is_head = await self._is_head()
            config = await thread.update_state(self._call.config, supersteps)
            values, has_tasks = await thread.load_values(), bool((await thread.get_state()).tasks)
            run = journal.get_entry(THREAD_KEY) if is_head and has_tasks else None
            if run is None and journal.entries:
                await database.write(self._session.drop_run)
            is_running = has_tasks and bool(run or values.get("_run"))
            await thread.store_values(values, is_running=is_running, question_id=run and run["question"])
            return config

    async def _is_head(self) -> bool:
        """Return whether the call addresses the latest checkpoint. Raise `FlowError` if it addresses an unknown one."""
        if not self._checkpoint_id:
            return True
        if (await self._thread.get_state(self._checkpoint_id)).metadata is None:
            cause = f'The session "{self._session.name}" has no checkpoint "{self._checkpoint_id}".'
            raise FlowError(cause, "Use a config from `get_state_history`.", code="unknown-checkpoint")
        return get_checkpoint_id((await self._thread.get_state()).config) == self._checkpoint_id

    async def _start_or_resume_run(self, state: dict[str, Any], history: list[Message]) -> Run | None:
        await self._validate_request(self._request)
        thread, journal, call = self._thread, self._checkpointer, self._call
        command, is_head = call.input if isinstance(call.input, Command) else None, await self._is_head()
        if call.input is not None and command is None:
            if journal.entries and is_head:  # The new question abandons the unfinished run.
                self._address_head()
                await thread.reset_head()
            return await self._start_from_input(await thread.load_values(self._checkpoint_id))
        # After a replay from an earlier checkpoint, its config still identifies the run that is being answered.
        origin = (journal.get_entry(THREAD_KEY) or {}).get("origin")
        if "run" in journal.entries and (is_head or (command and origin == self._checkpoint_id)):
            self._compiled_flow.check_resumable(journal)
            self._address_head()
            await thread.replay_run()
            return await self._continue_run(command, state)
        if command and command.resume is not None and not is_head:
            # The vertex runs again and may ask about other tool calls, so an earlier answer must not apply.
            call.input = _remove_resume(command)
        if (await thread.get_state(self._checkpoint_id)).tasks or (command and command.goto):
            return await self._start_from_values(await thread.load_values(self._checkpoint_id))
        if command and command.resume is not None:
            raise RunProgress().build_not_paused_error(self._session.name, "", has_run=False)
        await thread.stream_without_run(call)
        return None

    def _address_head(self) -> None:
        self._checkpoint_id = None
        self._options.pop("checkpoint_id", None)
        self._call.config = {**self._call.config, "configurable": self._options}

    async def _start_from_input(self, values: Values) -> Run:
        """Start a run for the call's input, which is applied to `values` as LangGraph will apply it."""
        graph_input = dict(self._call.input)
        new_messages: Any = graph_input.get("messages") or []
        new_messages = convert_to_messages(new_messages if isinstance(new_messages, list) else [new_messages])
        if not any(message.type == "human" for message in new_messages):
            new_messages.append(HumanMessage(""))
        messages = add_messages(values["messages"], new_messages)  # It assigns the missing ids in place.
        self._call.input = graph_input | {"messages": new_messages}
        state = merge_entries(values.get("state", {}), graph_input.get("state", {}))
        values = {**values, "messages": messages, "state": state, "_run": {}}
        new_ids = {message.id for message in new_messages}
        preamble = [from_graph_message(message) for message in split_messages(values)[0] if message.id in new_ids]
        return await self._start_from_values(values, preamble)

    async def _start_from_values(self, values: Values, preamble: list[Message] | None = None) -> Run:
        """Start a run whose history and state are `values`. `preamble` is the input that precedes the question."""
        flow, question = self._compiled_flow, next(iter(split_messages(values)[1]), None)
        # A flow with memory reads the preamble from the session.
        history = preamble or [] if flow.get_history_turn_limit(self._request, {}) == 0 else []
        request = build_graph_request(self._options, question, history)
        self._request = request.model_copy(update={"session": self._session.name})
        await self._validate_request(self._request)
        await self._thread.store_values(values, is_running=True)
        _, state, stored_history = await self._get_database().read(self._load_session)
        run = await self._start_run(state, stored_history)
        run.journal.set_entry(THREAD_KEY, {"question": question and question.id, "origin": self._checkpoint_id})
        return run

    async def _continue_run(self, command: Command[Any] | None, state: dict[str, Any]) -> Run | None:
        """Resume the unfinished run. If it is paused and `command` has no valid answer, interrupt again instead."""
        progress = read_progress(self._checkpointer)
        replies = [ResumeRequest()]
        if progress.pauses:
            self._call.input = command and _remove_resume(command)
            replies = _match_replies(self._session.name, progress, command and command.resume)
            errors = {reply.to: error for reply in replies if (error := _find_error(progress, reply))}
            if errors or not replies:
                pauses = [_add_error(pending, errors.get(pending.id)) for pending in progress.pauses]
                await self._thread.repeat_interrupts(self._call, pauses)
                return None
        for reply in replies[1:]:
            self._record_answer(progress.find_open_pauses(reply.to), reply)
        return await self._resume_run(replies[0], progress, state)

    async def _run_flow(self, run: Run) -> None:
        await self._thread.execute_run(run, self._call)


def _remove_resume(command: Command[Any]) -> Command[Any] | None:
    """Return `command` without its answer, which the journal stores with its passwords encrypted."""
    return replace(command, resume=None) if command.update or command.goto else None


def _match_replies(session: str, progress: RunProgress, resume: Any) -> list[ResumeRequest]:
    """Return the replies in `resume`, which is None, one answer, or answers by interrupt id."""
    pauses = {get_interrupt_id(pending): pending for pending in progress.pauses}
    if isinstance(resume, dict) and resume and all(_is_interrupt_id(key) for key in resume):
        if unknown_ids := sorted(resume.keys() - pauses.keys()):
            raise progress.build_not_paused_error(session, unknown_ids[0], has_run=True)
        return [build_reply(pauses[key], value) for key, value in resume.items()]
    if resume is None:
        return [ResumeRequest(to=pending.id) for pending in progress.pauses if pending.kind == "step"]
    if len(pauses) > 1:
        cause = f'The session "{session}" has {len(pauses)} open interrupts, and the resume value names none of them.'
        raise FlowError(cause, "Pass `Command(resume={interrupt.id: answer})`.", code="bad-request")
    return [build_reply(progress.pauses[0], resume)]


def _is_interrupt_id(key: object) -> bool:
    return isinstance(key, str) and len(key) == 32 and set(key) <= set("0123456789abcdef")


def _find_error(progress: RunProgress, reply: ResumeRequest) -> InvalidAnswerError | None:
    try:
        progress.find_open_pauses(reply.to)[0].parse_answer(reply.answer)
    except InvalidAnswerError as error:
        return error
    return None


def _add_error(pending: Pending, error: InvalidAnswerError | None) -> Pending:
    return replace(pending, prompt=f"{pending.prompt}\n\n{error}") if error else pending
