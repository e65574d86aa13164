"""`flow.graph` applies the checks, the time limit and the post-processing of `flow.run`."""

import pytest

from orchestrator import FlowError, LimitError, OrchestratorError, Settings, load
from tests.support.durable import FLOWS, TOOLS, build_payment_rules, load_flow
from tests.support.flowise import build_chat


def invoke_graph(flow, **configurable):
    return flow.graph.invoke({"messages": [("user", "Pay Ada")]}, {"configurable": configurable})["messages"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", FLOWS)
def test_post_processing_replaces_the_answer(model, kind):
    model.set_rules(*build_payment_rules())
    settings = Settings(tools=TOOLS, post_processing="return $flow.rawOutput.toUpperCase()")
    flow = load_flow(FLOWS[kind], ":memory:", settings=settings)
    texts = [message.text for message in invoke_graph(flow)]
    assert texts[-1] == flow.run("Pay Ada").text
    assert "PAID IN FULL." in texts[-1]
    assert "Paid in full." not in texts


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["chain", "team"])
def test_run_seconds_bounds_an_invocation(model, kind):
    model.set_rules({"text": "Late.", "delay": 60})
    flow = load_flow(FLOWS[kind], ":memory:", settings=Settings(tools=TOOLS, limits={"run_seconds": 0.2}))
    with pytest.raises(LimitError, match=r"0\.2 seconds"):
        invoke_graph(flow)


def test_private_address_in_an_override_is_refused(model, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(OrchestratorError, match="private"):
        invoke_graph(load(build_chat().to_export()), overrides={"basepath": model.url})
    assert model.requests == []


def test_unmet_need_is_refused_before_any_call(model):
    with pytest.raises(FlowError, match="pay"):
        invoke_graph(load_flow(FLOWS["pipeline"], ":memory:", settings=Settings()))
    assert model.requests == []
