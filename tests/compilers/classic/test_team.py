import re

import pytest
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage

from orchestrator import FlowError, LimitError, RunError, Settings, check, load
from tests.support.flowise import FlowiseBuilder, build_routing_rules, build_team, get_request_text


def test_result_lists_worker_replies_in_order_and_answers_with_the_last(model):
    model.set_rules(
        *build_routing_rules("writer", "fact_finder"), {"when": "[Writer]", "text": "A draft."}, {"text": "Checked."}
    )
    result = load(build_team("Fact Finder", "Writer", "Idle").to_export()).run("Write")
    assert [(step.agent, step.next, step.text) for step in result.reasoning] == [
        ("Boss", "writer", "Now writer."),
        ("Writer", None, "A draft."),
        ("Boss", "fact_finder", "Now fact_finder."),
        ("Fact Finder", None, "Checked."),
        ("Boss", "FINISH", "Now FINISH."),
    ]
    assert result.text == "Checked."
    assert (result.usage.calls, result.usage.total_tokens) == (5, 75)


def test_stream_emits_routes_and_worker_tokens(model):
    model.set_rules(*build_routing_rules("writer"), {"text": "One two three"})
    events = list(load(build_team("Writer").to_export()).stream("Write"))
    assert [(e.next, e.reason) for e in events if e.type == "route"] == [
        ("Writer", "Now writer."),
        ("FINISH", "Now FINISH."),
    ]
    tokens = [(e.agent, e.text) for e in events if e.type == "token"]
    assert tokens == [("Writer", "One "), ("Writer", "two "), ("Writer", "three")]
    assert events[-1].result.text == "One two three"


@pytest.mark.parametrize("shared_", [True, False])
def test_worker_is_given_the_supervisors_instructions_unless_that_is_switched_off(model, shared_):
    model.set_rules(*build_routing_rules("writer"))
    load(build_team("Writer").to_export(), settings=Settings(share_instructions=shared_)).run("Write")
    assert ("Go, writer." in get_request_text(model.requests[1])) is shared_


def test_supervisor_that_never_finishes_stops_at_its_limit_with_the_work_so_far(model):
    model.set_rules({"when": "[boss]", "data": {"next": "writer"}}, {"text": "Again."})
    with pytest.raises(LimitError, match=r'"Boss".*limit of 6 steps. It made 5 model calls') as raised:
        load(build_team("Writer", recursionLimit="6").to_export()).run("Hello")
    assert raised.value.result.text == "Again."
    assert [step.agent for step in raised.value.result.reasoning] == ["Boss", "Writer", "Boss", "Writer", "Boss"]


def test_team_that_finishes_on_its_last_permitted_step_succeeds(model):
    model.set_rules(*build_routing_rules("writer", "writer"))
    assert load(build_team("Writer", recursionLimit=6).to_export()).run("Hello").usage.calls == 5


def test_unknown_worker_raises_error(model):
    model.set_rules(*build_routing_rules("ghost", "ghost"))
    with pytest.raises(RunError, match=r'"Boss".*"ghost".*writer') as raised:
        load(build_team("Writer").to_export()).run("Hello")
    assert raised.value.problems[0].code == "unknown-worker"


def test_worker_may_be_named_by_its_label(model):
    model.set_rules(*build_routing_rules("Fact Finder"))
    assert load(build_team("Fact Finder").to_export()).run("Hello").reasoning[0].next == "fact_finder"


def test_summary_is_the_answer_when_no_worker_ran(model):
    model.set_rules({"data": {"next": "FINISH", "summarization": "Hello to you."}})
    assert load(build_team("Writer", summarization=True).to_export()).run("Hello").text == "Hello to you."


def test_workers_failing_model_names_the_worker_and_keeps_the_session(model):
    flow = load(build_team("Writer").to_export())
    model.set_rules(*build_routing_rules("writer"), {"text": "Kept."})
    flow.run("first", session="s")
    model.set_rules(*build_routing_rules("writer"), {"status": 400})
    with pytest.raises(RunError, match=r'"Writer" \(worker_0\).*scripted failure'):
        flow.run("second", session="s")
    model.set_rules(*build_routing_rules())
    flow.run("third", session="s")
    assert re.findall("first|Kept|second|third", get_request_text(model.requests[0])) == ["first", "Kept", "third"]


def test_workers_failing_tool_names_the_worker_the_tool_and_the_cause(model):
    def lookup(input: str):
        raise KeyError("no such order")

    canvas = FlowiseBuilder()
    build_team({"workerName": "Clerk", "tools": [canvas.add_node("calculator")]}, canvas=canvas)
    model.set_rules(*build_routing_rules("clerk"), {"calls": [{"name": "lookup", "args": {"input": "7"}}]})
    with pytest.raises(RunError, match=r'"Clerk".*lookup.*no such order'):
        load(canvas.to_export(), replace={"calculator_0": lookup}, settings=Settings(on_tool_error="fail")).run(
            "Find it"
        )


def test_content_blocks_are_text_in_the_answer_the_trace_and_the_history(model):
    blocks = AIMessage([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Plain words."}])
    canvas = FlowiseBuilder()
    build_team({"workerName": "Writer", "model": canvas.add_model(label="Own")}, canvas=canvas)
    flow = load(canvas.to_export(), replace={"Own": FakeMessagesListChatModel(responses=[blocks])})
    model.set_rules(*build_routing_rules("writer"), *build_routing_rules())
    result = flow.run("Write", session="s")
    flow.run("Again", session="s")
    assert result.text == result.reasoning[1].text == model.requests[-1]["messages"][2]["content"] == "Plain words."


def test_moderation_fails_the_run_before_any_model_call(model):
    canvas = FlowiseBuilder()
    deny = canvas.add_node("inputModerationSimple", denyList="secret plan", moderationErrorMessage="Not here.")
    with pytest.raises(RunError, match="Not here"):
        load(build_team("Writer", canvas=canvas, inputModeration=[deny]).to_export()).run("The SECRET plan")
    assert not model.requests


def test_without_memory_each_request_starts_empty(model):
    flow = load(build_team("Writer", memory=False).to_export())
    model.set_rules(*build_routing_rules(), *build_routing_rules())
    flow.run("first", session="s")
    flow.run("second", session="s")
    assert "first" not in get_request_text(model.requests[1])


def test_check_reports_a_missing_prompt_value_and_a_repeated_name_together():
    report = check(build_team({"workerName": "Seller", "workerPrompt": "Sell {product}"}, "seller").to_export())
    assert [(problem.code, problem.node) for problem in report.problems] == [
        ("missing-value", "worker_0"),
        ("same-name", "worker_1"),
    ]


def test_team_without_workers_is_refused():
    with pytest.raises(FlowError, match="no workers"):
        load(build_team().to_export())


@pytest.mark.slow
def test_dry_run_visits_each_of_thirty_workers_once():
    names = [f"Worker {number}" for number in range(30)]
    result = load(build_team(*names).to_export(), dry_run=True).run("Hello")
    assert [step.agent for step in result.reasoning if step.type == "worker"] == names
    assert result.notices == ['Stand-in for the model gpt-4o-mini in "chatOpenAI"']
