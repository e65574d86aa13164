"""The requests and responses of Flowise's Prediction API."""

from typing import Any
from uuid import uuid4

from orchestrator.apis.flowise.output_formats import OUTPUT_FORMATS
from orchestrator.apis.flowise.reasoning import build_reasoning_entries
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import InputModel, Json
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.request import Request, ResumeRequest
from orchestrator.core.types.result import Result
from orchestrator.engine.flow import Flow
from orchestrator.engine.requests import build_request, validate_request_model


class HumanInputBody(InputModel):
    type: str
    start_node_id: str = ""
    feedback: str = ""


class PredictionRequest(InputModel):
    """The body of a request."""

    question: str = ""
    form: Json[dict[str, Any]] | None = None
    chat_id: str | None = None
    override_config: Json[dict[str, Any]] = {}
    variables: dict[str, Any] = {}
    history: Json[list[Any]] = []
    uploads: Json[list[Any]] = []
    action: Json[dict[str, Any]] | None = None
    human_input: Json[HumanInputBody] | None = None
    streaming: bool = False

    @classmethod
    def from_body(cls, body: Any) -> PredictionRequest:
        return validate_request_model(cls, body)

    def to_request(self) -> Request:
        if self.form and self.question:
            raise FlowError("The request has both a question and a form.", "Send one of them.", code="bad-request")
        overrides = dict(self.override_config)
        session, variables = overrides.pop("sessionId", None), overrides.pop("vars", None) or {}
        return build_request(
            question=self.question,
            session=session or self.chat_id,
            chat_id=self.chat_id or session or str(uuid4()),
            vars=self.variables | variables if isinstance(variables, dict) else variables,
            overrides=overrides,
            history=self.history,
            uploads=self.uploads,
            form=self.form,
            reply=self._build_resume_request(),
        )

    def _build_resume_request(self) -> ResumeRequest | None:
        pause_id = str((self.action or {}).get("id") or "")
        if body := self.human_input:  # A node may pause repeatedly, so the id of the pause takes precedence.
            return ResumeRequest(answer=body.type, feedback=body.feedback, to=pause_id or body.start_node_id)
        return ResumeRequest(answer=self.form or self.question, to=pause_id) if self.action else None


def build_prediction_response(flow: Flow, request: Request, result: Result) -> dict[str, Any]:
    answer = {"text": result.text} if result.json is None else {"json": result.json}
    fields = OUTPUT_FORMATS[flow.kind](flow, request).build_response_fields(result)
    response = answer | fields | build_response_metadata(flow, request, result)
    if result.follow_ups:  # Flowise encodes them once in a stream, and twice in a response.
        response["followUpPrompts"] = encode_json(response["followUpPrompts"]).decode()
    return response


def encode_follow_ups(result: Result) -> str | None:
    return encode_json(result.follow_ups).decode() if result.follow_ups else None


def build_partial_response(flow: Flow, request: Request, result: Result) -> dict[str, Any]:
    """Return the response fields for the steps that a run completed before it failed."""
    if OUTPUT_FORMATS[flow.kind].reports_full_response_on_failure:
        return build_prediction_response(flow, request, result)
    return {"sessionId": result.session, "agentReasoning": build_reasoning_entries(*result.reasoning)}


def build_response_metadata(flow: Flow, request: Request, result: Result) -> dict[str, Any]:
    """Return the fields that a JSON response shares with the `metadata` event of a stream."""
    optional = {
        "question": request.question,
        "memoryType": flow.info.memory_label,
        "flowVariables": {k: v for step in result.steps for k, v in step.details.get("flowVariables", {}).items()},
        "action": OUTPUT_FORMATS[flow.kind](flow, request).build_action(result),
        "followUpPrompts": encode_follow_ups(result),
        "notices": result.notices,
    }
    ids = {"chatId": request.chat_id or result.session, "chatMessageId": result.id, "sessionId": result.session}
    return ids | {key: value for key, value in optional.items() if value}
