"""Serializes steps, pauses, results and stored turns for the page, with their text rendered as HTML."""

import re
from dataclasses import fields
from typing import Any

from orchestrator.core.types.pause import Pending
from orchestrator.core.types.result import ModelCall, Result, Step
from orchestrator.engine.run_records import STOPPED_MESSAGE
from orchestrator.server.page.markdown import render_markdown
from orchestrator.storage.sessions import StoredTurn

_MAX_DATA_URL_LENGTH = 2000
_DATA_URL_START = re.compile(r"data:[^,\s]{0,200};base64,[A-Za-z0-9+/]{32}")


def get_fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _abbreviate_data_urls(value: Any) -> Any:
    """Return `value` with its long data URLs cut, because each later model call repeats an uploaded image."""
    match value:
        case dict():
            return {key: _abbreviate_data_urls(item) for key, item in value.items()}
        case list():
            return list(map(_abbreviate_data_urls, value))
        case str() if len(value) > _MAX_DATA_URL_LENGTH and (start := _DATA_URL_START.match(value)):
            return f"{start[0]}… ({len(value):,} characters)"
    return value


def _serialize_model_call(call: ModelCall) -> dict[str, Any]:
    return get_fields(call) | {"messages": _abbreviate_data_urls(call.messages), "cost": call.usage.cost}


def serialize_step(step: Step, *, is_operator: bool) -> dict[str, Any]:
    step = step if is_operator else step.without_prompts()
    return get_fields(step) | {
        "html": render_markdown(step.text),
        "model_calls": list(map(_serialize_model_call, step.model_calls)),
        "cost": step.usage.cost,
    }


def serialize_pause(pause: Pending) -> dict[str, Any]:
    nodes = pause.details["next"] if pause.kind == "step" else [pause.node]
    return get_fields(pause) | {"html": render_markdown(pause.prompt), "details": {}, "nodes": nodes}


def serialize_result(result: Result, *, is_operator: bool) -> dict[str, Any]:
    """Serialize `result`. Only an operator gets model calls, and the steps of sub-flows."""
    return {
        "id": result.id,
        "html": render_markdown(result.text),
        "steps": [
            serialize_step(step, is_operator=is_operator) for step in result.steps if is_operator or not step.parent
        ],
        "edges": result.edges,
        "pauses": [serialize_pause(pause) for pause in result.pauses],
        "notices": result.notices,
    }


def serialize_turn(turn: StoredTurn, *, is_operator: bool) -> dict[str, Any]:
    closed_pauses = [serialize_pause(pause) for pause in turn.closed_pauses]
    result = serialize_result(turn.result, is_operator=is_operator) | {"closed_pauses": closed_pauses}
    return {
        "number": turn.number,
        "run": turn.result.run,
        "question": turn.question,
        "result": result,
        "error": turn.error,
        "is_stopped": turn.error == STOPPED_MESSAGE,
        "flow_version": turn.flow_version,
    }
