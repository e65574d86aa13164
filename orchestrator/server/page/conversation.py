"""One session as the page sees it: its stored turns, its variables, and the run that is in progress."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from fastapi import Response

from orchestrator.core.types.request import Request
from orchestrator.engine.flow import Flow
from orchestrator.engine.unfinished_run import load_unfinished_run
from orchestrator.server.dependencies import FlowAccess
from orchestrator.server.detached_stream import DetachedStream
from orchestrator.server.errors import ApiError
from orchestrator.server.executor import TurnExecutor
from orchestrator.server.http_turn import HttpTurn
from orchestrator.server.page.attachments import is_inline_image, serialize_upload
from orchestrator.server.page.records import serialize_turn
from orchestrator.server.page.stream import PageEncoder
from orchestrator.storage.backend import Backend
from orchestrator.storage.sessions import Session, SessionInfo, StoredTurn
from orchestrator.storage.turn_inputs import TurnInputs, load_turn_inputs


@dataclass(frozen=True)
class Conversation:
    flow: Flow
    executor: TurnExecutor
    owner: str
    name: str
    is_operator: bool

    @classmethod
    async def from_access(cls, access: FlowAccess, session: str) -> Conversation:
        owner = await access.resolve_owner(session, for_new_turn=False)
        return cls(access.served.flow, access.context.executor, owner, session, access.caller.operator)

    @property
    def session(self) -> Session:
        return Session.from_flow(self.flow.id, self.name, self.owner)

    @property
    def stream(self) -> DetachedStream | None:
        """The stream of the turn that a page has started on this server, while it runs."""
        return self.executor.detached_streams.get(self.session)

    async def is_running(self) -> bool:
        return bool(self.stream) or await self.executor.has_active_turn(self.flow, self.owner, self.name)

    async def get_revision(self) -> str:
        """Return a text that changes whenever the result of `load_snapshot` may have."""
        is_running = await self.is_running()
        return _format_revision(await self.flow.get_database().read(self.session.load_info), is_running=is_running)

    async def load_snapshot(self, after: int, traced_turn_count: int) -> dict[str, Any]:
        """Return the session's state, and its turns whose number is above `after`.

        An operator also gets the model calls of the latest `traced_turn_count` of those turns.
        """
        session = self.session

        def read_session(backend: Backend) -> tuple[Any, ...]:
            info = session.load_info(backend)
            turns = _load_turns(backend, session, after, info.turns if info else 0)
            if self.is_operator and traced_turn_count:
                session.attach_model_calls(backend, turns[-traced_turn_count:])
            records = [(turn, load_turn_inputs(backend, session, turn)) for turn in turns]
            run = load_unfinished_run(backend, session) if info and info.unfinished else None
            return info, records, run, session.load_state(backend)

        was_running = await self.is_running()
        info, records, run, state = await self.flow.get_database().read(read_session)
        is_running = was_running or await self.is_running()
        turn_count, is_paused = (info.turns, info.paused) if info else (0, False)
        if (stream := self.stream) and stream.description["after"] == turn_count:
            active_turn = stream.description | {"status": "streaming"}
        elif run and not is_paused:
            status = "running" if is_running else "interrupted"
            active_turn = _describe_turn(run.id, run.question, run.inputs) | {"status": status}
        else:
            active_turn = None
        return {
            "revision": _format_revision(info, is_running=is_running),
            "turn_count": turn_count,
            # Rendering a long conversation's Markdown takes seconds.
            "turns": await asyncio.to_thread(lambda: [self._serialize_record(*record) for record in records]),
            "is_paused": is_paused,
            "active_turn": active_turn,
            "state": run.state if run and is_paused else self.flow.sessions.extract_state(state),
            "stored_passwords": list(state.get("passwords", ())),
        }

    def _serialize_record(self, turn: StoredTurn, inputs: TurnInputs) -> dict[str, Any]:
        uploads = [serialize_upload(upload, with_image=False) for upload in inputs.uploads]
        return serialize_turn(turn, is_operator=self.is_operator) | {"uploads": uploads, "feedback": inputs.feedback}

    async def load_image(self, turn_number: int, index: int) -> str:
        """Return the data URL of the image that is the upload `index` of the turn `turn_number`."""

        def read_uploads(backend: Backend) -> TurnInputs:
            turn = self.session.get_turn(backend, turn_number)
            return load_turn_inputs(backend, self.session, turn) if turn else TurnInputs([])

        uploads = (await self.flow.get_database().read(read_uploads)).uploads
        if index >= len(uploads) or not is_inline_image(uploads[index]):
            raise ApiError(404, f"Turn {turn_number} has no image at index {index}.", code="no-file")
        return uploads[index].data

    async def start_turn(self, turn: HttpTurn, after: int | None) -> Response:
        """Start `turn` so that it outlives this request, and return its stream.

        Args:
            turn: A turn of this session.
            after: The number of stored turns that the caller has seen. If there are others, `turn` is refused, so a
                repeated request cannot run twice, and an answer cannot reach a run that the caller has not seen.
        """
        request, session = turn.request, self.session

        def read_position(backend: Backend) -> tuple[SessionInfo | None, str]:
            info = session.load_info(backend)
            run = load_unfinished_run(backend, session) if info and (info.paused or request.reply) else None
            return info, run.id if run else ""

        was_running = await self.is_running()
        info, run_id = await self.flow.get_database().read(read_position)
        turn_count = info.turns if info else 0
        # A cluster lists a turn as active for a moment after it was stored, so the session's status must agree.
        if (was_running and info and info.status == "unfinished") or self.stream or after not in (None, turn_count):
            message = "The conversation changed in another tab or through the API, so the message was not sent."
            raise ApiError(409, message, code="conflict")
        encoder = PageEncoder(is_operator=self.is_operator)
        stream = DetachedStream(
            lambda receive: replace(turn, receive=receive).create_stream_response(encoder),
            _describe_turn(run_id, request.question, _collect_inputs(request)) | {"after": turn_count},
        )
        self.executor.register_stream(session, stream)
        return await stream.create_response()

    async def stop_turn(self) -> None:
        """Cancel the active turn, whichever entry point started it, and wait until it is stored."""
        await self.executor.cancel_turns(self.flow, self.owner, self.name)
        if stream := self.stream:
            await stream.cancel()

    async def abandon_run(self) -> None:
        """Close the open pauses and discard their run, so that the next message is a new question."""
        database = self.flow.get_database()
        async with database.locks.lock_session(self.session.thread_id):
            await database.write(self.session.drop_run)

    async def delete(self) -> None:
        await self.stop_turn()
        await self.flow.delete_sessions({self.session: None})


def _format_revision(info: SessionInfo | None, *, is_running: bool) -> str:
    return repr((info and (info.turns, info.updated, info.status), is_running))


def _load_turns(backend: Backend, session: Session, after: int, turn_count: int) -> list[StoredTurn]:
    """Return the turns whose number is above `after`."""
    later_turns = (session.get_turn(backend, number) for number in range(after + 1, turn_count + 1))
    return list(filter(None, later_turns)) if after else session.load_turns(backend)


def _collect_inputs(request: Request) -> TurnInputs:
    answer = {"value": request.reply.answer, "feedback": request.reply.feedback} if request.reply else None
    return TurnInputs.from_request(request.model_dump(include={"uploads", "vars", "form"}), answer)


def _describe_turn(run_id: str, question: str, inputs: TurnInputs) -> dict[str, Any]:
    """Describe a turn that is not stored. `run_id` is empty if its run has no id yet."""
    uploads = [serialize_upload(upload, with_image=True) for upload in inputs.uploads]
    return {"run": run_id, "question": question, "uploads": uploads, "feedback": inputs.feedback}
