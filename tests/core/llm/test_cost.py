"""Prompts keep a cacheable prefix, and usage reports what the calls cost."""

import json
import time

import pytest

from orchestrator import Settings, Usage, load
from orchestrator.core.types.prices import CallUsage
from orchestrator.server.usage_metrics import ModelUsageCollector
from tests.support.billing import measure_anthropic_session, measure_automatic_caching
from tests.support.flowise import FlowiseBuilder, build_routing_rules, build_team


def build_chain(model_name, memory="bufferMemory", prompt="Be brief.", **memory_inputs):
    canvas = FlowiseBuilder()
    inputs = {"model": canvas.add_model(modelName=model_name), "memory": canvas.add_node(memory, **memory_inputs)}
    canvas.add_node("conversationChain", systemMessagePrompt=prompt, **inputs)
    return canvas.to_export()


def test_supervisor_instructions_follow_the_conversation(model):
    model.set_rules(*build_routing_rules("writer"))
    load(build_team("Writer").to_export()).run("Write")
    assert [message["content"] for message in model.requests[1]["messages"][1:]] == [
        "Write",
        "Your supervisor asks: Go, writer.",
    ]


def test_instructions_that_quote_the_route_schema_are_not_shared(model):
    decision = {"next": "writer", "instructions": "What the next worker is to do."}
    model.set_rules({"times": 1, "data": decision}, *build_routing_rules())
    load(build_team("Writer").to_export()).run("Write")
    assert model.requests[1]["messages"][-1]["content"] == "Write"


@pytest.mark.slow
def test_team_session_is_billed_at_most_87000_tokens(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    raw_tokens, billed_tokens = measure_automatic_caching()
    assert billed_tokens <= 87_000 < raw_tokens / 4


@pytest.mark.slow
def test_cache_markers_save_60_percent_of_a_team_session(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "scripted")
    marked = measure_anthropic_session("claude-sonnet-4-6", 1024)
    unmarked = measure_anthropic_session("claude-sonnet-4-6", 1024, cache_markers=False)
    assert marked.input_tokens == unmarked.input_tokens
    assert marked.cost <= 0.4 * unmarked.cost


@pytest.mark.parametrize(
    ("memory", "expected_markers"), [("bufferMemory", [0, 5]), ("bufferWindowMemory", [0])], ids=["full", "window"]
)
def test_history_is_marked_only_while_its_start_is_stable(model, memory, expected_markers):
    settings = Settings(model_options={"claude": {"cache_markers": True}})
    flow = load(build_chain("claude", memory, "Be brief. " * 300, k=1), db=":memory:", settings=settings)
    for index in range(4):
        flow.run(f"Question {index}", session="ada")
    messages = model.requests[-1]["messages"]
    assert [index for index, message in enumerate(messages) if "cache_control" in str(message)] == expected_markers


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected_cost"), [("gpt-4o-mini", 0.00018), ("my-own-model", None)])
def test_usage_reports_cached_tokens_and_cost(model, name, expected_cost):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    choice = {"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
    model.set_rules({"raw": json.dumps({"choices": [choice], "usage": usage})})
    usage = load(build_chain(name), db=":memory:").run("Hi", session="ada").usage
    assert usage.by_model == {name: Usage(1000, 100, 1, cached_input_tokens=400)}
    assert usage.cost == pytest.approx(expected_cost)


def test_cost_is_unknown_for_usage_without_a_model():
    assert (Usage().cost, Usage(10, 5, 1).cost) == (0, None)


@pytest.mark.slow
def test_short_calls_are_not_priced_at_the_long_context_rate():
    call = Usage.from_call(CallUsage("gemini-2.5-pro", "google", int(time.time()), 150_000, 10))
    usage, collector = Usage(), ModelUsageCollector()
    for _ in range(3):
        usage.add(call)
    collector.add_usage("team", usage)
    values = {sample.name: sample.value for metric in collector.collect() for sample in metric.samples}
    assert usage.cost == pytest.approx(3 * call.cost)
    assert values["orchestrator_cost_usd_total"] == pytest.approx(usage.cost)
