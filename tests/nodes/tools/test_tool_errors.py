"""A tool's error goes to the agent, unless no retry can fix it."""

import json
from pathlib import Path

import pytest

from orchestrator import FlowError, LimitError, RunError, Settings, load
from orchestrator.recording import record, replay
from tests.support.durable import FLOWS, build_payment_rules
from tests.support.vendor import build_tool_agent

RECOVERY_RULE = {"last": "No account", "unless": "[boss]", "text": "Paid in full."}
SECRET = "sk-ledger-0123456789"


def pay(whom: str) -> str:
    """Send money."""
    raise LookupError(f"No account for {whom}")


def load_javascript_tool(code, **settings):
    tool = {"name": "pay", "func": code, "schema": [{"property": "whom"}]}
    return load(build_tool_agent("customTool", selectedTool="pay"), settings=Settings(tools={"pay": tool}, **settings))


@pytest.mark.parametrize("kind", FLOWS)
def test_error_reaches_agent_events_and_result(model, kind):
    model.set_rules(*build_payment_rules(RECOVERY_RULE))
    events = list(load(FLOWS[kind], settings=Settings(tools={"pay": pay})).stream("Pay Ada"))

    result = events[-1].result
    [use] = result.tools
    assert result.text == "Paid in full."
    assert "LookupError: No account for ada" in use.error
    assert use.to_flowise_dict()["error"] == use.error
    assert [event.use for event in events if event.type == "tool_result"] == [use]


@pytest.mark.parametrize("kind", FLOWS)
def test_fail_setting_fails_run(model, kind):
    model.set_rules(*build_payment_rules(RECOVERY_RULE))
    with pytest.raises(RunError, match="No account for ada"):
        load(FLOWS[kind], settings=Settings(tools={"pay": pay}, on_tool_error="fail")).run("Pay Ada")


@pytest.mark.parametrize("kind", FLOWS)
def test_reported_error_is_recorded_and_replayed(model, kind):
    model.set_rules(*build_payment_rules(RECOVERY_RULE))
    Path("flow.json").write_text(json.dumps(FLOWS[kind]))
    settings = Settings(tools={"pay": pay})
    recorded = record("flow.json", "turns.yaml", settings=settings).run("Pay Ada")

    [replayed] = replay("turns.yaml", settings=settings)

    assert replayed.tools == recorded.tools
    assert replayed.tools[0].error


@pytest.mark.parametrize("kind", FLOWS)
@pytest.mark.parametrize(
    "error", [LimitError("Too many."), FlowError("No key.", code="missing-credential")], ids=["limit", "credential"]
)
def test_limit_or_missing_credential_fails_run(model, kind, error):
    def pay(whom: str) -> str:
        raise type(error).from_problems(error.problems)

    model.set_rules(*build_payment_rules())
    with pytest.raises((RunError, FlowError)) as caught:
        load(FLOWS[kind], settings=Settings(tools={"pay": pay})).run("Pay Ada")
    assert caught.value.problems[0].code == error.problems[0].code


def test_javascript_error_is_masked(model, monkeypatch):
    monkeypatch.setenv("LEDGER_KEY", SECRET)
    model.set_rules(*build_payment_rules(RECOVERY_RULE))
    flow = load_javascript_tool("throw Error('No account: ' + $vars.key)", variables={"key": {"env": "LEDGER_KEY"}})

    [use] = flow.run("Pay Ada").tools

    assert "No account" in use.error
    assert SECRET not in repr([use, model.requests])


def test_refused_address_in_javascript_fails_run(model, vendor):
    model.set_rules(*build_payment_rules(whom=vendor.url))
    with pytest.raises(RunError, match="private or local address"):
        load_javascript_tool("return await fetch($whom)").run("Pay Ada")
    assert vendor.requests == []


def test_sub_flow_error_reaches_calling_agent(model):
    Path("child.json").write_text(json.dumps(build_tool_agent("calculator")))
    model.set_rules(
        {"times": 1, "calls": [{"name": "ask_flow", "args": {"input": "[child]"}}]},
        {"last": "[child]", "status": 400},
        {"text": "The other flow is down."},
    )
    export = build_tool_agent("ChatflowTool", selectedChatflow="child")

    result = load(export, settings=Settings(subflows={"child": "child.json"})).run("Go")

    assert result.text == "The other flow is down."
    assert "The model call failed" in result.tools[0].error


@pytest.mark.parametrize("kind", FLOWS)
def test_invalid_arguments_show_in_events_and_result(model, kind):
    model.set_rules(*build_payment_rules(RECOVERY_RULE | {"last": "could not be used"}, whom=["ada"]))
    events = list(load(FLOWS[kind], settings=Settings(tools={"pay": pay})).stream("Pay Ada"))

    [use] = events[-1].result.tools
    assert "$.whom" in use.error
    assert [event.type for event in events if event.type.startswith("tool_")] == ["tool_call", "tool_result"]
