"""`limits=` and `config=` for one call, and `model=` with a model object."""

import asyncio
import json
from pathlib import Path
from uuid import uuid4

import pytest
from langchain_core.tracers.context import collect_runs
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from orchestrator import FlowError, LimitError, Limits, RunError, Settings, check, load
from tests.support.agentflow import AgentflowBuilder
from tests.support.durable import FLOWS, build_payment_rules, load_flow
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flow_kinds import SAMPLES, SAMPLES_WITH_TOOLS, build_answer_rules, create_chat_model
from tests.support.flowise import SequentialBuilder

CALCULATE = {"offered": "calculator", "calls": [{"name": "calculator", "args": {"input": "1+1"}}]}


def list_span_paths(span, parent=()):
    path = (*parent, span.name)
    return [path, *(descendant for child in span.child_runs for descendant in list_span_paths(child, path))]


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLES)
def test_timeout_applies_to_one_call(model, kind):
    flow = load(SAMPLES[kind].export)
    model.set_rules({"delay": 5})
    with pytest.raises(LimitError, match=r"0\.05 seconds.*`limits`"):
        flow.run("Go", limits=Limits(run_seconds=0.05))

    model.set_rules(*build_answer_rules())
    assert flow.run("Go").text == "Done."


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLES_WITH_TOOLS)
def test_only_the_given_limits_replace_the_settings(model, kind):
    flow = load(SAMPLES[kind].export, settings=Settings(limits=Limits(tool_rounds=2)))
    model.set_rules(*build_answer_rules(CALCULATE))

    with pytest.raises(LimitError, match="after 2 rounds"):
        flow.run("Go", limits=Limits(run_seconds=60))
    with pytest.raises(LimitError, match="after 3 rounds"):
        flow.run("Go", limits=Limits(tool_rounds=3))


async def test_concurrent_runs_keep_their_own_limits(model):
    flow = load(SAMPLES["team"].export)
    model.set_rules(*build_answer_rules())

    limited, unlimited = await asyncio.gather(
        flow.arun("Go", limits=Limits(model_calls=1)), flow.arun("Go"), return_exceptions=True
    )

    assert (type(limited), unlimited.text) == (LimitError, "Done.")


@pytest.mark.parametrize("source", ["http-node", "sandbox-fetch", "sandbox-output"])
def test_limits_reach_http_and_the_sandbox_without_being_cached(model, source):
    url = model.url.removesuffix("/v1") + "/log"
    if source == "http-node":
        canvas = AgentflowBuilder()
        canvas.add_node("http", canvas.start, method="GET", url=url)
    else:
        canvas = AgentflowBuilder()
        code = f"return await (await fetch('{url}')).text()" if source == "sandbox-fetch" else "return 'text'"
        canvas.add_function(code, canvas.start)
    flow, field = load(canvas.to_export()), "code_output_mb" if source == "sandbox-output" else "response_mb"

    for _ in range(2):
        with pytest.raises(RunError, match="MB"):
            flow.run("Go", limits=Limits(**{field: 1e-6}))
        assert flow.run("Go").text


def test_invalid_options_are_named():
    canvas = FastGPTBuilder()
    canvas.add_answer("Hello", canvas.start)
    with pytest.raises(FlowError, match="`limits` must be a `Limits`"):
        canvas.load().run("Go", limits=30)
    with pytest.raises(TypeError, match="'question'"):
        canvas.load().resume(session="ada", question="Go")
    with pytest.raises(FlowError, match="`model` must be"):
        load(canvas.to_export(), model=3)


@pytest.mark.parametrize("kind", SAMPLES)
def test_model_object_replaces_every_model_and_its_key(model, monkeypatch, kind):
    chat_model = create_chat_model("own-model")
    monkeypatch.delenv("OPENAI_API_KEY")
    model.set_rules(*build_answer_rules())

    assert load(SAMPLES[kind].export, model=chat_model).run("Go").text == "Done."
    assert {request["model"] for request in model.requests} == {"own-model"}
    assert check(SAMPLES[kind].export, model=chat_model).needs == []


def test_replace_takes_precedence_over_a_model_object(model):
    replacements = {"chatOpenAI_0": create_chat_model("specific")}

    load(SAMPLES["chain"].export, model=create_chat_model("general"), replace=replacements).run("Go")

    assert model.requests[0]["model"] == "specific"


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLES)
def test_turn_is_one_root_span(model, kind):
    Path("support.json").write_text(json.dumps(SAMPLES[kind].export))
    model.set_rules(*build_answer_rules())
    collector = RunCollectorCallbackHandler()

    load("support.json").run("Go", session="ada", config={"callbacks": [collector], "metadata": {"tenant": "acme"}})

    (root,) = collector.traced_runs
    assert (root.name, root.inputs, root.outputs) == ("support", {"question": "Go"}, {"answer": "Done."})
    expected = {"session_id": "ada", "langfuse_session_id": "ada", "tenant": "acme"}
    assert all(expected.items() <= span.metadata.items() for span in (root, *root.child_runs))
    assert any(path[-2] == "Clerk" and "ChatOpenAI" in path[-1] for path in list_span_paths(root)[1:])


def test_spans_of_a_team_show_messages_and_routes(model):
    model.set_rules(*build_payment_rules())
    with collect_runs() as collector:
        load_flow(FLOWS["team"], "sessions.db").run("Pay Ada.")

    (root,) = collector.traced_runs
    assert [(span.name, span.inputs, span.outputs) for span in root.child_runs] == [
        ("Boss", {"input": "Pay Ada."}, {"update": {"instructions": "Go."}, "next": ["Clerk"]}),
        ("Clerk", {"input": "Pay Ada."}, {"output": "Paid in full."}),
        ("Boss", {"input": "Paid in full."}, {"update": {"instructions": "Paid in full."}}),
    ]
    assert [span.run_type for span in root.child_runs[1].child_runs] == ["llm", "tool", "llm"]


def test_pause_resume_and_failure_each_end_their_span(model):
    canvas = SequentialBuilder()
    canvas.add_end(canvas.add_agent("Clerk", tools=[canvas.add_node("calculator")], interrupt=True))
    flow, run_id = load(canvas.to_export()), uuid4()
    model.set_rules(CALCULATE | {"times": 1}, {"offered": "calculator", "status": 400}, {"text": "Proceed?"})
    collector = RunCollectorCallbackHandler()

    flow.run("Go", session="ada", config={"callbacks": [collector]})
    with pytest.raises(RunError):
        flow.resume(
            "approve", session="ada", config={"callbacks": [collector], "run_name": "approval", "run_id": run_id}
        )

    paused, failed = collector.traced_runs
    assert (paused.name, paused.outputs) == ("sequential", {"answer": "Proceed?", "paused": True})
    assert (failed.name, failed.id, failed.inputs) == ("approval", run_id, {"resume": "approve"})
    assert "The model call failed" in failed.error


def test_handler_of_a_context_manager_gets_the_root_span(model):
    with collect_runs() as collector:
        load(SAMPLES["chain"].export).run("Go")

    assert collector.traced_runs[-1].inputs == {"question": "Go"}
