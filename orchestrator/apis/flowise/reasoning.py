"""Steps and pauses in the format of Flowise's `agentReasoning` and `action` fields."""

from dataclasses import asdict
from typing import Any

from orchestrator.core.types.pause import Pending
from orchestrator.core.types.result import Step, collect_tools_and_sources

_CONDITION_TYPES = ("seqCondition", "seqConditionAgent")
"""Conditions are identified by type name, because a stored or imported step has no node object."""


def build_reasoning_entries(*steps: Step) -> list[dict[str, Any]]:
    """Return the entries of `steps`. Flowise lists a condition before each step that it leads to, not when it runs."""
    entries = []
    for step in steps:
        if step.type not in _CONDITION_TYPES:
            entry = _build_reasoning_entry(step)
            entries += [condition | {"messages": [step.agent]} for condition in entry.pop("conditions", ())]
            entries.append(entry)
    return entries


def _build_reasoning_entry(step: Step) -> dict[str, Any]:
    entry = {"agentName": step.agent, "messages": step.messages, "state": step.state, "nodeId": step.node}
    routing = {} if step.instructions is None else {"next": step.next, "instructions": step.instructions}
    return {**entry, "nodeName": step.type, **routing, **collect_tools_and_sources(step), **step.details}


def build_pause_action(pending: Pending) -> dict[str, Any]:
    """Return the action for `pending`. Flowise's clients render the `elements` of an approval as buttons."""
    data = {"nodeId": pending.node, "nodeLabel": pending.agent}
    action = {"id": pending.id, "type": pending.kind, "prompt": pending.prompt, "data": data}
    if pending.kind != "approval":
        return {**action, "mapping": {}, "options": pending.options, "fields": list(map(asdict, pending.fields))}
    approve, reject = pending.options
    tool_calls = [{**call, "type": "tool_call"} for call in pending.tool_calls]
    return {
        **action,
        "mapping": {"approve": approve, "reject": reject, "toolCalls": tool_calls},
        "elements": [{"type": "approve-button", "label": approve}, {"type": "reject-button", "label": reject}],
    }
