"""`flow.rerun` repeats a stored turn from one step."""

import asyncio

import pytest

from orchestrator import FlowError, RunError, Settings
from tests.support.durable import (
    APPROVAL,
    FLOWS,
    TOOLS,
    build_payment_rules,
    build_subflow_caller,
    load_flow,
    read_payments,
)
from tests.support.flowise import build_chat, get_request_text
from tests.support.trace import load_stored_requests


def list_names(result):
    return [step.agent for step in result.steps]


@pytest.mark.slow
@pytest.mark.parametrize("kind", FLOWS)
def test_rerun_from_each_step_calls_only_that_step_and_later_ones(model, kind):
    model.set_rules(*build_payment_rules())
    flow = load_flow(FLOWS[kind], "sessions.db")
    original = flow.run("Pay Ada.", session="ada")
    stored = flow.sessions.get("ada")

    for step in original.steps:
        earlier = [other for other in original.steps if other.started + other.seconds <= step.started]
        earlier_call_count = sum(len(other.model_calls) for other in earlier)
        # The step of a FastGPT tool call starts before the tool's own step, and ends after it.
        earlier_call_count += kind == "workflow" and step.node == "pay"
        has_paid = any(other.tools for other in earlier)
        request_count, payment_count = len(model.requests), len(read_payments())

        result = flow.rerun(session="ada", step=step.id, to=step.id)

        assert (result.text, result.session, list_names(result)) == (original.text, step.id, list_names(original))
        assert len(model.requests) - request_count == result.usage.calls == original.usage.calls - earlier_call_count
        assert len(read_payments()) - payment_count == (not has_paid)
        assert load_stored_requests(flow, step.id) == model.requests[request_count:]
    assert flow.sessions.get("ada") == stored


def test_overrides_apply_from_the_step_on_and_earlier_turns_are_copied(model):
    flow = load_flow(FLOWS["team"], "sessions.db")
    model.set_rules(*build_payment_rules())
    flow.run("First question.", session="ada", overrides={"temperature": 0.25})
    model.set_rules()
    second = flow.run("Second question.", session="ada", overrides={"temperature": 0.25})
    flow.run("Third question.", session="ada")
    step = second.reasoning[1]
    model.set_rules(
        {"when": "Be brief.", "text": "Brief."}, {"data": {"reasoning": "", "next": "FINISH", "instructions": ""}}
    )

    result = flow.rerun(session="ada", step=step.id, to="bob", overrides={"workerPrompt": {step.node: "Be brief."}})

    text = get_request_text(model.requests[0])
    assert ("First question." in text, "Second question." in text, "Third question." in text) == (True, True, False)
    assert [request["temperature"] for request in model.requests] == [0.25, 0.25]
    assert result.reasoning[1].text == "Brief."
    assert [turn.question for turn in flow.sessions.get("bob").turns] == ["First question.", "Second question."]


def test_earlier_steps_are_replayed_after_an_edit_of_their_prompts(model):
    model.set_rules(*build_payment_rules())
    last_step = load_flow(FLOWS["team"], "sessions.db").run("Pay Ada.", session="ada").steps[-1]
    edited = FLOWS["team"] | {"nodes": [_edit_prompt(node) for node in FLOWS["team"]["nodes"]]}
    flow = load_flow(edited, "sessions.db")

    result = flow.rerun(session="ada", step=last_step.id, to="bob")

    assert (result.usage.calls, read_payments()) == (1, ["ada"])
    assert flow.sessions.get("bob").turns[0].flow_version != flow.sessions.get("ada").turns[0].flow_version


def _edit_prompt(node):
    inputs = {name: f"{value} Edited." if "Prompt" in name else value for name, value in node["data"]["inputs"].items()}
    return node | {"data": node["data"] | {"inputs": inputs}}


def test_rerun_of_a_rerun_and_of_a_fork(model):
    model.set_rules(*build_payment_rules())
    flow = load_flow(FLOWS["team"], "sessions.db")
    step = flow.run("Pay Ada.", session="ada").steps[-1]
    flow.sessions.fork("ada", to="copy")
    flow.sessions.delete("ada")

    first = flow.rerun(session="copy", step=step.id)
    second = asyncio.run(flow.arerun(session=first.session, step=first.reasoning[1].id))

    assert (first.usage.calls, second.usage.calls, read_payments()) == (1, 3, ["ada", "ada"])


def test_approval_is_requested_again_for_the_repeated_step(model):
    model.set_rules(*build_payment_rules())
    flow = load_flow(APPROVAL, "sessions.db")
    call_count = flow.run("Pay Ada.", session="ada").steps[-1].usage.calls
    clerk = next(step for step in flow.resume("approve", session="ada").steps if step.agent == "Clerk")

    result = flow.rerun(session="ada", step=clerk.id, to="bob")

    assert (result.pending.kind, result.usage.calls, read_payments()) == ("approval", call_count, ["ada"])
    assert flow.resume("approve", session="bob").text == "Paid in full."
    assert [turn.question for turn in flow.sessions.get("bob").turns] == ["Pay Ada.", "approve"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["team", "pipeline", "agentflow", "workflow"])
def test_rerun_from_the_failed_step(model, kind):
    model.set_rules(*build_payment_rules({"last": "Receipt for", "status": 400, "times": 1}))
    flow = load_flow(FLOWS[kind], "sessions.db")
    with pytest.raises(RunError):
        flow.run("Pay Ada.", session="ada")
    [step] = [step for step in flow.sessions.get("ada").turns[0].result.steps if step.status == "failed"]

    result = flow.rerun(session="ada", step=step.id, to="bob")

    assert (result.text, result.usage.calls) == ("Paid in full.", 3 if kind == "team" else 2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["team", "agentflow"])
def test_rerun_from_a_step_of_a_subflow(model, kind):
    model.set_rules(*build_payment_rules())
    load_flow(FLOWS[kind], "sessions.db", file="inner.json")
    settings = Settings(tools=TOOLS, subflows={"inner": "inner.json"})
    flow = load_flow(build_subflow_caller("inner"), "sessions.db", settings=settings)
    original = flow.run("Pay Ada.", session="ada")
    step = [step for step in original.steps if step.parent][-1]

    result = flow.rerun(session="ada", step=step.id, to="bob")

    assert (result.text, result.usage.calls) == (original.text, step.usage.calls)
    assert flow.rerun(session="ada", step=original.steps[-1].id).usage.calls == original.usage.calls


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"session": "nobody"}, "nobody"),
        ({"step": "no-such-step"}, "no-such-step"),
        ({"to": "taken"}, "taken"),
        ({"to": ""}, "`to`"),
        ({"overrides": {"temperature": "hot"}}, "(?i)temperature"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(model, arguments, name):
    flow = load_flow(build_chat(), "sessions.db")
    flow.run("Hi.", session="taken")
    flow.run("Hi.", session="ada")
    step = flow.run("Again.", session="ada").steps[-1]
    sessions = flow.sessions.list()

    with pytest.raises(FlowError, match=name):
        flow.rerun(**{"session": "ada", "step": step.id, "to": "bob"} | arguments)

    assert (flow.sessions.list(), len(model.requests)) == (sessions, 3)


def test_fastgpt_rerun_refuses_an_override_of_an_unknown_input(model):
    model.set_rules(*build_payment_rules())
    flow = load_flow(FLOWS["workflow"], "sessions.db")
    step = flow.run("Pay Ada.", session="ada").steps[-1]

    with pytest.raises(FlowError, match="noSuchInput"):
        flow.rerun(session="ada", step=step.id, to="bob", overrides={"noSuchInput": {step.node: "Be brief."}})

    assert (flow.sessions.get("bob"), read_payments()) == (None, ["ada"])
