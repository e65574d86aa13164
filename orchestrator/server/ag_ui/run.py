"""Translation of a `RunAgentInput` to a turn, or to the turns that answer its interrupts."""

import base64
import mimetypes
from dataclasses import replace

from ag_ui import core as ag_ui
from fastapi import Response

from orchestrator.apis.pause_answers import parse_answer_payload
from orchestrator.core.runtime.run import Listener
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.pause import InvalidAnswerError, Pending
from orchestrator.core.types.request import Request, ResumeRequest, Upload
from orchestrator.core.types.result import Result
from orchestrator.engine.flow import Flow
from orchestrator.engine.requests import build_request
from orchestrator.server.ag_ui.encoder import AgUiEncoder
from orchestrator.server.dependencies import FlowAccess
from orchestrator.server.executor import TurnExecutor
from orchestrator.server.http_turn import HttpTurn
from orchestrator.server.request_bodies import UploadedFile, create_bad_request_error, read_model

type _MediaPart = ag_ui.ImagePart | ag_ui.AudioPart | ag_ui.VideoPart | ag_ui.DocumentPart


async def create_run_response(access: FlowAccess) -> Response:
    run_input = await read_model(access.http_request, ag_ui.RunAgentInput)
    if not run_input.thread_id:
        raise create_bad_request_error("`threadId` is empty.", "Set it to the id of the conversation.")
    properties = run_input.forwarded_props if isinstance(run_input.forwarded_props, dict) else {}
    fields = {"session": run_input.thread_id, "chat_id": run_input.thread_id, "vars": properties.get("vars")}
    if run_input.resume:
        turn = await _prepare_resumption(await access.prepare_turn(build_request(**fields)), run_input.resume)
    else:
        question, uploads, files = _parse_last_message(run_input, access.served.flow)
        fields |= {"overrides": properties.get("overrides"), "form": properties.get("form")}
        turn = await access.prepare_turn(build_request(question=question, uploads=uploads, **fields), files)
    turn.notices.extend(
        f"`{name}` was ignored, because the flow defines its own tools and prompts."
        for name in ("tools", "context")
        if getattr(run_input, name)
    )
    return turn.create_stream_response(AgUiEncoder(turn.flow, run_input))


def _parse_last_message(run_input: ag_ui.RunAgentInput, flow: Flow) -> tuple[str, list[Upload], list[UploadedFile]]:
    """Return the text, the URLs and the files of the last message. The session already has the earlier messages."""
    message = run_input.messages[-1] if run_input.messages else None
    if not isinstance(message, ag_ui.UserMessage):
        fix = "End the list with the question, or send `resume`."
        raise create_bad_request_error("The last item of `messages` must have the role `user`.", fix)
    if isinstance(message.content, str):
        return message.content, [], []
    texts, uploads, files = [], [], []
    for index, part in enumerate(message.content):
        if isinstance(part, ag_ui.TextPart):
            texts.append(part.text)
        elif isinstance(part.source, ag_ui.DataSource):
            files.append(_decode_file(part, part.source, index))
        elif isinstance(part.source, ag_ui.UrlSource) and (part.type == "image" or flow.kind == "workflow"):
            mime = part.source.mime_type or ("image/*" if part.type == "image" else "")
            uploads.append(Upload(type="url", mime=mime, data=part.source.value))
        else:
            cause = f"A flow of kind {flow.kind!r} cannot read a `{part.type}` part from a `{part.source.type}` source."
            raise create_bad_request_error(cause, "Send the content in a `data` source.")
    return "\n".join(texts), uploads, files


def _decode_file(part: _MediaPart, source: ag_ui.DataSource, index: int) -> UploadedFile:
    metadata = part.metadata if isinstance(part.metadata, dict) else {}
    name = metadata.get("filename") or f"{part.type}-{index}{mimetypes.guess_extension(source.mime_type) or ''}"
    try:
        return UploadedFile(str(name), source.mime_type, base64.b64decode(source.value, validate=True))
    except ValueError:
        raise create_bad_request_error(f"The part {name!r} is not valid base64.", "Encode its `value`.") from None


async def _prepare_resumption(turn: HttpTurn, entries: list[ag_ui.ResumeEntry]) -> HttpTurn:
    """Validate all `entries` before any takes effect, and return the turn that applies them."""
    name = turn.request.session or ""
    session = await turn.flow.sessions.select_owner(turn.request.owner).aget(name, model_calls=False)
    pauses = session.pauses if session else []
    unanswered = {pending.id: pending for pending in pauses}
    replies = []
    for entry in entries:
        if (pending := unanswered.pop(entry.interrupt_id, None)) is None:
            cause = f"The interrupt {entry.interrupt_id!r} is not open in the thread {name!r}."
            raise FlowError(cause, "Answer each open interrupt once, or ask a new question.", code="not-paused")
        if reply := _parse_resume_entry(entry, pending):
            replies.append(reply)
    paused_result = Result(session=name, pauses=pauses, state=session.turns[-1].result.state if session else {})
    return replace(turn, executor=_ResumingExecutor(turn.executor, paused_result, replies))


def _parse_resume_entry(entry: ag_ui.ResumeEntry, pending: Pending) -> ResumeRequest | None:
    """Return the answer in `entry`. Cancelling rejects an approval, and leaves any other pause open."""
    if entry.status == "cancelled":
        return ResumeRequest(answer=False, to=pending.id) if pending.kind == "approval" else None
    reply = parse_answer_payload(pending.id, pending.kind, entry.payload)
    try:
        pending.parse_answer(reply.answer)
    except InvalidAnswerError as error:
        cause = f"The `payload` for the interrupt {pending.id!r} does not match its `responseSchema`."
        raise create_bad_request_error(cause, str(error)) from None
    return reply


class _ResumingExecutor(TurnExecutor):
    """Runs one turn for each answer, because an AG-UI run answers all open pauses and a turn answers one."""

    def __init__(self, executor: TurnExecutor, paused_result: Result, replies: list[ResumeRequest]) -> None:
        super().__init__()
        self._executor, self._paused_result, self._replies = executor, paused_result, replies

    async def run(self, flow: Flow, request: Request, listener: Listener | None, *, tokens: bool) -> Result:
        result = self._paused_result
        for reply in self._replies:
            if any(pending.id == reply.to for pending in result.pauses):
                previous = result
                result = await self._executor.run(
                    flow, request.model_copy(update={"reply": reply}), listener, tokens=tokens
                )
                result.usage.add(previous.usage)
                result.notices = list(dict.fromkeys(previous.notices + result.notices))
        return result
