"""Tool call ids are unique in each request, even if the server repeats them."""

import json

import pytest

from orchestrator import Settings, load
from tests.support.durable import FLOWS, TOOLS, read_payments


def build_call_rule(payee):
    call = {"id": "call_0", "type": "function", "function": {"name": "pay", "arguments": json.dumps({"whom": payee})}}
    choice = {"index": 0, "message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    return {"offered": "pay", "times": 1, "raw": json.dumps({"id": "1", "model": "mock", "choices": [choice]})}


@pytest.mark.parametrize("kind", ["chain", "pipeline", "agentflow", "workflow"])
def test_ids_that_repeat_across_rounds_become_unique(model, kind):
    model.set_rules(*map(build_call_rule, ["ada", "bob", "cy"]), {"text": "Paid."})

    load(FLOWS[kind], settings=Settings(tools=TOOLS)).run("Pay")

    messages = model.requests[-1]["messages"]
    call_ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert (len(set(call_ids)), read_payments()) == (3, ["ada", "bob", "cy"])
    assert [message["tool_call_id"] for message in messages if message["role"] == "tool"] == call_ids
