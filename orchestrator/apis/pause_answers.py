"""The JSON Schema of the answer to a pause, from which MCP and AG-UI clients build a form, and its parsing."""

from typing import Any

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import to_text
from orchestrator.core.types.pause import FormField, Pending
from orchestrator.core.types.request import ResumeRequest

_JSON_TYPES = {"number": "number", "numberInput": "number", "boolean": "boolean", "switch": "boolean"}
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


def build_answer_schema(pending: Pending) -> dict[str, Any]:
    """Return the schema of an object that answers `pending`. It is flat, as MCP's elicitation requires."""
    match pending.kind:
        case "form":
            fields = pending.fields
        case "approval":
            fields = [FormField("approved", "Approve", "boolean", required=True), FormField("feedback", "Feedback")]
        case _:
            fields = [FormField("answer", "Answer", required=True, options=pending.options)]
    return {
        "type": "object",
        "properties": {field.key: _build_field_schema(field) for field in fields},
        "required": [field.key for field in fields if field.required],
    }


def _build_field_schema(field: FormField) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": _JSON_TYPES.get(field.type, "string"), "title": field.label or field.key}
    if field.options:
        choice = {"type": "string", "enum": field.options}
        schema |= {"type": "array", "items": choice} if field.type == "multipleSelect" else choice
    if field.description:
        schema["description"] = field.description
    if field.default != "" and type(field.default) in _PYTHON_TYPES[schema["type"]]:
        schema["default"] = field.default
    return schema


def parse_answer_payload(pause_id: str, kind: str, payload: Any) -> ResumeRequest:
    """Return the request that answers a pause with `payload`: an object in its schema, or the bare answer.

    Raises:
        FlowError: `payload` edits the arguments of a call, so approving would run a call that was not approved.
    """
    if kind == "form" or not isinstance(payload, dict):
        return ResumeRequest(answer=payload, to=pause_id)
    if kind != "approval":
        return ResumeRequest(answer=payload["answer"] if payload.keys() == {"answer"} else payload, to=pause_id)
    if payload.get("editedArgs") is not None:
        fix = "Reject the call, and describe the change in `feedback`."
        raise FlowError("An approval cannot have `editedArgs`.", fix, code="bad-request")
    return ResumeRequest(answer=payload.get("approved"), feedback=to_text(payload.get("feedback") or ""), to=pause_id)
