"""The routes with which an operator reads a step's model calls, and edits, reruns and saves a node's inputs."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel

from orchestrator.core.types.errors import FlowError, RunError
from orchestrator.core.types.request import Request
from orchestrator.engine.authoring.flow_spec import FlowSpec
from orchestrator.engine.requests import validate_request_model
from orchestrator.engine.rerun import prepare_rerun
from orchestrator.server.dependencies import CallerDependency, FlowAccess, FlowAccessDependency
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.errors import ApiError
from orchestrator.server.executor import TurnExecutor
from orchestrator.server.flow_registry import ServedFlow
from orchestrator.server.page.input_fields import FieldChange, build_edits, is_prompt, serialize_fields
from orchestrator.server.page.records import serialize_result, serialize_step
from orchestrator.server.request_bodies import read_body
from orchestrator.storage.backend import Backend
from orchestrator.storage.sessions import Session


class _EditRequest(BaseModel):
    revision: str
    """The `ServedFlow.revision` from which the editor took its fields."""
    changes: list[FieldChange] = []


class _RerunRequest(_EditRequest):
    session: str
    step: str
    question: str | None = None


async def _require_operator(caller: CallerDependency) -> None:
    caller.require_operator()


router = APIRouter(prefix="/page/flows", dependencies=[Depends(_require_operator)])


@router.get("/{flow}/step")
async def get_step(access: FlowAccessDependency, session: str, step: str) -> Response:
    """Return the stored step with the id `step`, with its model calls."""
    flow = access.served.flow
    stored_session = Session.from_flow(flow.id, session, await access.resolve_owner(session, for_new_turn=False))

    def read_step(backend: Backend) -> dict[str, Any]:
        # A resumed run lists a step again, but only the first turn that lists it has its model calls.
        for turn in stored_session.load_turns(backend):
            if stored_step := next((other for other in turn.result.steps if other.id == step), None):
                stored_session.attach_model_calls(backend, [turn])
                return serialize_step(stored_step, is_operator=True)
        raise ApiError(404, f"The session {session!r} has no stored step {step!r}.", code="no-step")

    return JsonResponse(await flow.get_database().read(read_step))


@router.get("/{flow}/inputs")
async def get_inputs(access: FlowAccessDependency, node_ids: Annotated[list[str], Query(alias="node")]) -> Response:
    """Return the editable fields of the nodes `node_ids` and of their components."""
    served = access.served
    if unknown_ids := set(node_ids) - served.flow.info.nodes.keys():
        raise ApiError(404, f"The flow {served.name} has no node {min(unknown_ids)!r}.", code="no-node")
    groups, can_save = serialize_fields(served.flow, node_ids), access.http_request.app.state.allow_edits
    return JsonResponse({"revision": served.revision, "groups": groups, "can_save": can_save})


@router.patch("/{flow}/inputs")
async def save_inputs(access: FlowAccessDependency) -> Response:
    """Write changed fields to the flow's file, and return the flow's new revision."""
    if not access.http_request.app.state.allow_edits:
        raise ApiError(403, "This server does not save edits. Start it with `serve --edit`.", code="forbidden")
    body, served = await _parse_body(access, _EditRequest), access.served
    if served.error:
        message = (
            f"The file of {served.name} cannot be loaded, so it differs from the flow that runs. Correct it first."
        )
        raise ApiError(409, message, code="conflict")
    edits = build_edits(served.flow, body.changes)
    await served.flow.info.validate_edits(edits)
    spec = FlowSpec.read(served.path, name=served.selected_name, limits=served.settings.limits)
    _require_unchanged(served, body.revision)  # From here on, `save` detects a change of the file.
    connections = spec.connections
    for node_id, inputs in edits.items():
        spec.get_node(node_id).inputs.update(inputs)
    if spec.connections != connections:
        raise FlowError("An edited input contains a connection.", "Edit it in the flow's file.", code="save")
    spec.save(served.path)
    return JsonResponse({"revision": access.context.find_flow(access.http_request, served.name).revision})


@router.post("/{flow}/reruns")
async def rerun_step(access: FlowAccessDependency) -> Response:
    """Repeat a turn from one step in a new session, and return that session's id and the outcome."""
    body = await _parse_body(access, _RerunRequest)
    _require_sandbox(access, body.changes)
    flow, owner = access.served.flow, await access.resolve_owner(body.session, for_new_turn=False)
    turn = await access.prepare_turn(Request())
    edits = build_edits(flow, body.changes)
    request = await prepare_rerun(flow, body.session, body.step, question=body.question, edits=edits, owner=owner)
    try:
        # A cluster's queue does not carry the replayed journal, so the turn runs in this process.
        result, error = await replace(turn, request=request, executor=TurnExecutor()).await_result(), None
    except RunError as failure:
        if failure.result is None:
            raise
        result, error = failure.result, str(failure)
    except FlowError, ApiError:
        await flow.sessions.select_owner(owner).adelete(str(request.session))
        raise
    return JsonResponse(
        {"session": request.session, "result": serialize_result(result, is_operator=True), "error": error}
    )


async def _parse_body[T: _EditRequest](access: FlowAccess, request_type: type[T]) -> T:
    body = validate_request_model(request_type, (await read_body(access.http_request))[0])
    _require_unchanged(access.served, body.revision)
    return body


def _require_sandbox(access: FlowAccess, changes: list[FieldChange]) -> None:
    """Refuse `changes` that might run new code outside the sandbox, unless the caller could also save them."""
    if access.http_request.app.state.allow_edits or not access.served.settings.nodejs:
        return
    if not all(is_prompt(change.path) for change in changes):
        message = "With `nodejs`, code has no sandbox, so a rerun may change only prompts. Start with `serve --edit`."
        raise ApiError(403, message, code="forbidden")


def _require_unchanged(served: ServedFlow, revision: str) -> None:
    if revision != served.revision or served.changed_files:
        message = f"The file of {served.name} has changed since the editor opened. Copy your text, and open it again."
        raise ApiError(409, message, code="conflict")
