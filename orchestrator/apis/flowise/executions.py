"""Steps and pauses in the format that Flowise uses for an Agentflow V2 run."""

from typing import Any

from orchestrator.core.types.result import Result, Step
from orchestrator.engine.flow import Flow

STATUSES = {"running": "INPROGRESS", "finished": "FINISHED", "paused": "STOPPED", "failed": "ERROR"}


def build_execution_entries(flow: Flow, result: Result) -> list[dict[str, Any]]:
    """Return an entry for each step of the whole run, except an iteration that contains a paused node."""
    steps, previous_nodes = [step for step in (*result.earlier, *result.steps) if step.listed], map_previous_nodes(flow)
    paused_parents = {step.details.get("parentNodeId") for step in steps if step.status == "paused"}
    return [
        build_execution_entry(step, previous_nodes)
        for step in steps
        if step.status != "paused" or step.node not in paused_parents
    ]


def map_previous_nodes(flow: Flow) -> dict[str, list[str]]:
    previous_nodes: dict[str, list[str]] = {}
    for connection in flow.info.connections:
        previous_nodes.setdefault(connection.target, []).append(connection.source)
    return previous_nodes


def build_execution_entry(step: Step, previous_nodes: dict[str, list[str]]) -> dict[str, Any]:
    output = dict(step.output or {})
    if step.usage.calls:
        start_ms, duration_ms = round(step.started * 1000), round(step.seconds * 1000)
        output |= {
            "usageMetadata": format_usage(step),
            "timeMetadata": {"start": start_ms, "end": start_ms + duration_ms, "delta": duration_ms},
        }
    data = {"id": step.node, "name": step.type, "input": step.input or {}, "output": output, **step.details}
    return {
        "nodeId": step.node,
        "nodeLabel": step.agent,
        "data": data | {"error": step.error} if step.error else data,
        "previousNodeIds": previous_nodes.get(step.node, []),
        "status": STATUSES[step.status],
    }


def format_usage(step: Step) -> dict[str, int]:
    return {
        "input_tokens": step.usage.input_tokens,
        "output_tokens": step.usage.output_tokens,
        "total_tokens": step.usage.total_tokens,
    }


def build_agentflow_action(action: dict[str, Any], result: Result) -> dict[str, Any]:
    """Return `action` with the button types and data that Agentflow V2 clients expect."""
    node = action["data"]["nodeId"]
    step_input = next((step.input for step in result.steps if step.node == node and step.status == "paused"), None)
    buttons = [button | {"type": f"agentflowv2-{button['type']}"} for button in action.get("elements", ())]
    mapping = dict(action["mapping"])
    data = action["data"] | {"input": step_input or {}, "toolCalls": mapping.pop("toolCalls", [])}
    return action | {"mapping": mapping, "elements": buttons, "data": data}
