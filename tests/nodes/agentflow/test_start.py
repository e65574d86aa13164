import pytest

from orchestrator import check, load
from tests.support.agentflow import AgentflowBuilder, build_rows, get_request_messages

TOPIC, COUNT = {"name": "topic", "label": "Topic", "type": "string"}, {"name": "count", "type": "number"}


def build_form_flow(*fields):
    flow = AgentflowBuilder(startInputType="formInput", formTitle="Order", formInputTypes=list(fields))
    flow.add_reply("{{ $form.topic }}/{{ $form.count }}", flow.add_llm("a", flow.start))
    return flow.to_export()


def test_form_becomes_question_and_persists_in_session(model):
    flow = load(build_form_flow(TOPIC, COUNT))
    assert flow.run(form={"topic": "Oak", "count": 0}, session="ada").text == "Oak/0"
    assert flow.run("Again", session="ada").text == "Oak/0"
    assert [text for _, text in get_request_messages(model.requests[1])[1:]] == [
        "topic: Oak\ncount: 0",
        "Oak/0",
        "Again",
    ]


def test_plain_question_fills_single_field_each_time(model):
    flow = load(build_form_flow(TOPIC))
    assert [flow.run(topic, session="ada").text[:3] for topic in ("Oak", "Elm")] == ["Oak", "Elm"]


def test_plain_question_asks_for_the_other_fields(model):
    flow = load(build_form_flow(COUNT, TOPIC))
    pending = flow.run("Oak", session="ada").pending
    assert (pending.prompt, [field.default for field in pending.fields]) == ("Order", ["", "Oak"])
    assert flow.resume({"count": 2}, session="ada").text == "Oak/2"
    assert flow.run('{"topic": "Elm", "count": 3}').text == "Elm/3"


def test_dry_run_stubs_form_fields():
    result = load(build_form_flow(COUNT, TOPIC), dry_run=True).run("Oak")
    assert (result.text, 'Stand-in for the field count in "Start"' in result.notices) == ("Oak/1", True)


def load_stateful_flow(**start):
    flow = AgentflowBuilder({"items": "", "owner": "nobody"}, **start)
    flow.add_function("return $flow.state.items + $input", flow.start, update={"items": "{{output}}"})
    return load(flow.to_export())


@pytest.mark.parametrize(("persist", "items"), [(True, "ab"), ("", "b")])
def test_state_persists_only_if_enabled(persist, items):
    flow = load_stateful_flow(startPersistState=persist)
    flow.run("a", session="ada")
    assert (flow.run("b", session="ada").text, flow.run("c", session="bob").text) == (items, "c")


@pytest.mark.parametrize("override", [build_rows(items=""), {"items": ""}, {"startAgentflow_0": build_rows(items="")}])
def test_state_override_takes_precedence_over_persisted_state(override):
    flow = load_stateful_flow(startPersistState=True)
    flow.run("a", session="ada")
    assert flow.run("b", session="ada", overrides={"startState": override}).state == {"items": "b", "owner": "nobody"}


def test_trigger_input_type_is_rejected():
    flow = AgentflowBuilder(startInputType="scheduleInput")
    flow.add_reply("Hi", flow.start)
    (problem,) = check(flow.to_export()).problems
    assert (problem.label, "scheduleInput" in problem.cause) == ("Start", True)
