"""One call of a flow's tool: its turns, its progress notifications, and the elicitation of answers to its pauses."""

import asyncio
from dataclasses import replace
from itertools import count
from typing import Any
from uuid import uuid4

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel

from orchestrator.apis.pause_answers import parse_answer_payload
from orchestrator.core.types.events import Event, StepEnded, StepStarted, ToolCalled
from orchestrator.core.types.field_constraints import FILE_FIELD_TYPES
from orchestrator.core.types.pause import Pending
from orchestrator.core.types.request import Request, ResumeRequest
from orchestrator.core.types.result import Result
from orchestrator.engine.requests import build_request, validate_request_model
from orchestrator.server.dependencies import FlowAccess
from orchestrator.server.errors import ApiError
from orchestrator.server.mcp.catalog import ToolCatalog
from orchestrator.server.mcp.results import (
    build_call_result,
    build_elicitation,
    build_error_result,
    build_unanswered_result,
)
from orchestrator.server.request_bodies import create_bad_request_error

type _CallResult = types.CallToolResult | types.InputRequiredResult
_INPUT_KEY = "answer"
_UNELICITABLE_FIELD_TYPES = ("password", "timeRangeSelect", *FILE_FIELD_TYPES)
"""MCP forbids secrets in an elicitation's form, and has no field for a list of times or a file."""


class _Arguments(BaseModel):
    question: str | None = None
    session: str | None = None
    form: dict[str, Any] | None = None

    def to_request(self, *, question_can_approve: bool) -> Request:
        if self.question is None and self.form is None:
            raise create_bad_request_error("The argument `question` is missing.", "Set it to the message.")
        session = self.session or None
        return build_request(
            question=self.question,
            form=self.form,
            session=session,
            chat_id=session or str(uuid4()),
            question_can_approve=question_can_approve,
        )


class _ElicitedPause(BaseModel):
    """The `requestState` of a call. It needs no signature, because the owner of `session` comes from the API key."""

    session: str
    id: str
    kind: str

    def parse_response(self, response: object) -> ResumeRequest | None:
        """Return the answer in an elicitation's `response`, or None if the pause stays open."""
        match response:
            case types.ElicitResult(action="accept"):
                return parse_answer_payload(self.id, self.kind, response.content or {})
            case types.ElicitResult(action="decline") if self.kind == "approval":
                return ResumeRequest(answer=False, to=self.id)
        return None


async def call_tool(
    catalog: ToolCatalog, context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> _CallResult:
    """Run the flow that `params` names. Any failure is a tool error, which the calling model can read."""
    try:
        if access := catalog.authorize_tool(params.name):
            return await _ToolCall(access, context).execute_call(params)
    except Exception as error:
        return build_error_result(str(ApiError.from_exception(error)))
    raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name!r}. `tools/list` lists the tools.")


class _ToolCall:
    def __init__(self, access: FlowAccess, context: ServerRequestContext[Any]) -> None:
        self._access, self._context = access, context
        self._progress_values = count(1)

    async def execute_call(self, params: types.CallToolRequestParams) -> _CallResult:
        if params.request_state is None:
            # The calling model writes the arguments, so it may relay an approval only if its user cannot be asked.
            arguments = validate_request_model(_Arguments, params.arguments or {})
            request = arguments.to_request(question_can_approve=not self._supports_forms)
            return await self._complete_call(await self._run_turn(request))
        try:
            pause = _ElicitedPause.model_validate_json(params.request_state)
        except ValueError:
            raise create_bad_request_error("`requestState` is invalid.", "Send it as it was received.") from None
        return await self._answer_pause(pause, (params.input_responses or {}).get(_INPUT_KEY))

    async def _complete_call(self, result: Result) -> _CallResult:
        """Return `result`, or elicit the answer to its pause if the client can ask its user."""
        pending, session = result.pending, self._context.session
        if not (pending and self._can_elicit(pending)):
            return build_call_result(result)
        pause = _ElicitedPause(session=result.session, id=pending.id, kind=pending.kind)
        form = build_elicitation(result.text, pending)
        if self._context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            try:
                response = await session.elicit_form(form.message, form.requested_schema, self._context.request_id)
            except MCPError:
                return build_call_result(result)
            return await self._answer_pause(pause, response)
        request = types.ElicitRequest(params=form)
        return types.InputRequiredResult(input_requests={_INPUT_KEY: request}, request_state=pause.model_dump_json())

    @property
    def _supports_forms(self) -> bool:
        capabilities = self._context.session.client_capabilities
        capability = capabilities.elicitation if capabilities else None
        return capability is not None and (capability.form is not None or capability.url is None)

    def _can_elicit(self, pending: Pending) -> bool:
        return self._supports_forms and not any(field.type in _UNELICITABLE_FIELD_TYPES for field in pending.fields)

    async def _answer_pause(self, pause: _ElicitedPause, response: object) -> _CallResult:
        reply = pause.parse_response(response)
        if reply is None:
            return build_unanswered_result(pause.session)
        result = await self._run_turn(build_request(session=pause.session, chat_id=pause.session, reply=reply))
        # After an invalid answer the call ends, so that a client which repeats the answer cannot loop.
        is_rejected = result.pending is not None and result.pending.id == pause.id
        return build_call_result(result) if is_rejected else await self._complete_call(result)

    async def _run_turn(self, request: Request) -> Result:
        # The transport reads the connection, and cancels this task if the client disconnects.
        turn = replace(await self._access.prepare_turn(request), receive=asyncio.Future)
        messages = asyncio.Queue[str | None]()

        def queue_progress(event: Event) -> None:
            if message := _describe_progress(event):
                messages.put_nowait(message)

        async with turn.start_task(queue_progress, tokens=False) as task:
            task.add_done_callback(lambda _: messages.put_nowait(None))
            while message := await messages.get():
                await self._context.session.report_progress(next(self._progress_values), message=message)
            return task.result()


def _describe_progress(event: Event) -> str | None:
    match event:
        case StepStarted():
            return f"{event.agent} started"
        case ToolCalled():
            return f"{event.agent} calls {event.tool}"
        case StepEnded():
            return f"{event.agent} {event.step.status}"
    return None
