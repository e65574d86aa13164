"""The results and elicitation requests with which a call of a flow's tool responds."""

import json
from typing import Any

from mcp import types

from orchestrator.apis.pause_answers import build_answer_schema
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.pause import Pending
from orchestrator.core.types.result import Result


def build_call_result(result: Result) -> types.CallToolResult:
    text = answer = result.text or ("" if result.json is None else encode_json(result.json).decode())
    if pending := result.pending:
        text = f"{_describe_pause(answer, pending)}\n\n{_describe_resumption(result.session)}"
        if pending.options:
            text += f" The valid answers are: {', '.join(pending.options)}."
        elif pending.fields:
            text += f" The answer is JSON text with this schema: {encode_json(build_answer_schema(pending)).decode()}"
    pauses = [
        {name: getattr(pause, name) for name in ("id", "kind", "agent", "prompt", "options", "tool_calls")}
        for pause in result.pauses
    ]
    fields = {"answer": answer, "session": result.session, "pauses": pauses, "notices": result.notices}
    return _create_text_result(text, fields)


def build_unanswered_result(session: str) -> types.CallToolResult:
    text = f"The user gave no answer. {_describe_resumption(session)}"
    return _create_text_result(text, {"answer": "", "session": session})


def build_error_result(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=_replace_surrogates([{"type": "text", "text": message}]), is_error=True)


def build_elicitation(text: str, pending: Pending) -> types.ElicitRequestFormParams:
    message, schema = _replace_surrogates([_describe_pause(text, pending), build_answer_schema(pending)])
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def _describe_pause(text: str, pending: Pending) -> str:
    """Return `text`, followed by the prompt of `pending` if it lacks that, and by the calls that await approval."""
    calls = (f"{call['name']}({encode_json(call['args']).decode()})" for call in pending.tool_calls)
    return "\n\n".join(filter(None, [text, "" if pending.prompt in text else pending.prompt, *calls]))


def _describe_resumption(session: str) -> str:
    return (
        "The run is paused until the user answers. Ask the user, then call this tool again with "
        f"`session` set to {json.dumps(session, ensure_ascii=False)} and their answer as `question`."
    )


def _create_text_result(text: str, fields: dict[str, Any]) -> types.CallToolResult:
    content, structured_content = _replace_surrogates([[{"type": "text", "text": text}], fields])
    return types.CallToolResult(content=content, structured_content=structured_content)


def _replace_surrogates(value: Any) -> Any:
    """Return `value` as JSON data without lone surrogates, which the transport cannot encode."""
    return json.loads(json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace"))
