import json

import pytest

from orchestrator import LimitError, RunError, Settings, load
from tests.support.agentflow import AgentflowBuilder, build_rows


def build_loop_flow(**loop):
    flow = AgentflowBuilder({"log": ""})
    body = flow.add_reply("Pass", flow.start)
    flow.add_loop(body, body, loopUpdateState=build_rows(log="{{ $flow.state.log }}{{ loop_count }}"), **loop)
    return flow.to_export()


def test_loop_reports_reaching_max_count():
    result = load(build_loop_flow(max_loops=3)).run("Q")
    assert (result.text, result.state) == ("The loop stopped at its maximum of 3 passes.", {"log": "012"})
    with_fallback = load(build_loop_flow(max_loops=3, fallbackMessage="Gave up on {{question}}")).run("Q")
    assert (with_fallback.text, with_fallback.notices) == ("Gave up on Q", [f'"loop": {result.text}'])


@pytest.mark.slow
def test_infinite_loop_exceeds_budget_except_in_dry_run():
    with pytest.raises(LimitError, match="budget"):
        load(build_loop_flow(max_loops=10**6)).run("Q")
    assert "maximum of 10 passes" in load(build_loop_flow(max_loops=10**6), dry_run=True).run("Q").text


def build_iteration_flow(code="return $item", items="{{question}}"):
    flow = AgentflowBuilder({"seen": ""})
    iteration = flow.add_iteration(items, flow.start)
    update = {"seen": "{{ $flow.state.seen }}{{ $iteration }};"}
    flow.add_function(code, inside=iteration, variables={"item": "{{ $iteration }}"}, update=update)
    return flow.to_export()


def test_every_item_is_filled_and_the_passes_share_the_state():
    result = load(build_iteration_flow()).run('[0, false, {"a": 1}]')
    assert (result.text, result.state) == ('0\nfalse\n{"a":1}', {"seen": '0;false;{"a":1};'})
    assert [step.details.get("iterationIndex") for step in result.steps] == [None, 0, 1, 2, None]


@pytest.mark.parametrize(
    ("items", "question", "text"),
    [
        ("{{question}}", '```json\n["a", "b"]\n```', "a\nb"),
        ("{{question}}", "[]", ""),
        ("<p>['a', \"{{question}}\",]</p>", 'b", "c', 'a\nb", "c'),
    ],
)
def test_iteration_parses_list_formats(items, question, text):
    assert load(build_iteration_flow(items=items)).run(question).text == text


def test_item_error_becomes_its_result_and_later_items_run():
    flow = AgentflowBuilder()
    iteration = flow.add_iteration('["ash", "elm", "yew"]', flow.start)
    code = "if ($item == 'elm') throw Error('Blight'); return $item"
    function = flow.add_function(code, variables={"item": "{{ $iteration }}"}, inside=iteration)
    flow.add_reply(f"Kept {function}", function, inside=iteration)
    result = load(flow.to_export()).run("Q")
    first, second, third = result.text.split("\n")
    assert (first, third) == ("Kept ash", "Kept yew")
    assert second.startswith("Error in iteration 2: ") and "Blight" in second
    assert result.notices == [f'"customFunction": {second}']


def test_limit_error_in_item_fails_run_and_names_item():
    export = build_iteration_flow("while ($item == 'elm'); return 1")
    with pytest.raises(LimitError, match=r'customFunctionAgentflow_0.*Item 1 of "iteration", elm: '):
        load(export, settings=Settings(limits={"code_seconds": 0.2})).run('["elm", "yew"]')


def test_iteration_rejects_non_array_or_oversized_input():
    with pytest.raises(RunError, match=r"iterationAgentflow_0.*not a JSON array: ash"):
        load(build_iteration_flow()).run("ash")
    with pytest.raises(LimitError, match="loop_rounds"):
        load(build_iteration_flow(), settings=Settings(limits={"loop_rounds": 2})).run("[1, 2, 3]")


@pytest.mark.slow
def test_pause_within_a_pass_repeats_nothing(model):
    flow = AgentflowBuilder({"kept": ""})
    iteration = flow.add_iteration('["ash", "elm"]', flow.start)
    human_input = flow.add_human_input(
        flow.add_llm("a", inside=iteration), text="Keep {{$iteration}}?", inside=iteration
    )
    update = {"kept": "{{ $flow.state.kept }}{{ $iteration }}"}
    flow.add_function("return 'kept'", human_input[0], update=update, inside=iteration)
    assert load(flow.to_export()).run("Q", session="ada").text.endswith("Keep ash?")
    assert load(flow.to_export()).resume("proceed", session="ada").text.endswith("Keep elm?")
    done = load(flow.to_export()).resume("reject", session="ada")
    assert (done.text, done.state, len(model.requests)) == ("kept\nreject", {"kept": "ash"}, 2)


@pytest.mark.slow
def test_default_limits_allow_what_flowise_runs():
    flow = AgentflowBuilder()
    condition = flow.add_condition(flow.start)
    flow.add_loop(condition, condition[0], max_loops=499)
    assert len(load(flow.to_export()).run("Q").steps) == 999

    flow = AgentflowBuilder()
    flow.add_reply("{{ $iteration.name }}", inside=flow.add_iteration("{{question}}", flow.start))
    assert load(flow.to_export()).run(json.dumps(["a", {"name": "b"}] * 750)).text == "\n".join("ab" * 750)


def test_item_error_is_kept_across_pause():
    flow = AgentflowBuilder()
    iteration = flow.add_iteration('["elm", "yew"]', flow.start)
    code = "if ($item == 'elm') throw Error('Blight'); return $item"
    function = flow.add_function(code, variables={"item": "{{ $iteration }}"}, inside=iteration)
    flow.add_reply("Kept", flow.add_human_input(function, inside=iteration)[0], inside=iteration)
    load(flow.to_export()).run("Q", session="ada")
    first, second = load(flow.to_export()).resume("proceed", session="ada").text.split("\n")
    assert first.startswith("Error in iteration 1: ") and second == "Kept"
