"""Results in the format of FastGPT's chat completions API."""

from typing import Any

from orchestrator.core.types.javascript_values import to_json_text, try_parse_json
from orchestrator.core.types.pause import Pending
from orchestrator.core.types.result import Result, Step
from orchestrator.engine.flow import Flow


def build_response_details(flow: Flow, result: Result) -> dict[str, Any]:
    """Return `responseData`, `newVariables` and, for a paused run, `interactive`. NaN is replaced with null."""
    text = to_json_text({"responseData": build_response_data(flow, result), "newVariables": result.state})
    details: dict[str, Any] = try_parse_json(text)
    return details | {"interactive": format_interactive(result.pending)} if result.pending else details


def build_response_data(flow: Flow, result: Result) -> list[dict[str, Any]]:
    """Return an entry for each execution that ended in this turn, in order of completion."""
    return [_build_response_entry(flow, step) for step in result.steps if step.listed and step.status != "paused"]


def _build_response_entry(flow: Flow, step: Step) -> dict[str, Any]:
    entry = {
        "nodeId": step.node,
        "moduleName": step.agent,
        "moduleType": step.type,
        "runningTime": round(step.seconds, 2),
    }
    entry |= flow.info.build_response_fields(step)
    if step.usage.calls:
        entry |= {"inputTokens": step.usage.input_tokens, "outputTokens": step.usage.output_tokens}
    return entry | {"errorText": step.error} if step.error else entry


def format_interactive(pending: Pending) -> dict[str, Any]:
    kind = {"choice": "userSelect", "approval": "userSelect", "form": "userInput"}.get(pending.kind, pending.kind)
    params: dict[str, Any] = {"description": pending.prompt}
    if pending.kind == "approval":  # FastGPT has no approvals, so its clients display one as a choice.
        params["userSelectOptions"] = [{"key": option, "value": option} for option in pending.options]
    return {"type": kind, "params": params | pending.details, "entryNodeIds": [pending.node]}
