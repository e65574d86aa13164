"""Tests of loops, child flows and pauses for human input."""

import json
from pathlib import Path

import pytest

from orchestrator import FlowError, LimitError, RunError, check
from tests.support.fastgpt import FastGPTBuilder, FastGPTRef, create_custom_input, get_variable_ref, join_answer_tokens

COUNTER = {"key": "n", "valueType": "number", "defaultValue": 0}
HALVE_EVEN_SOURCE = "function main({n}) { if (n % 2) throw Error('odd'); return {half: n / 2} }"


def write_subflow(builder, name):
    Path(f"{name}.json").write_text(json.dumps(builder.to_export()))
    return {name: f"{name}.json"}


def test_loop_runs_sequentially_with_shared_variables():
    builder = FastGPTBuilder(COUNTER)
    loop, start = builder.add_loop(["a", "b"], builder.start)
    text = builder.add_text(
        f"{start['loopStartIndex']}{start['loopStartInput']}{{{{n}}}}", builder.add_increment("n", start)
    )
    builder.close_loop(loop, text["system_text"], text)
    builder.add_answer(f"{loop['loopArray']} {{{{n}}}}", loop)
    assert builder.load().run().text == '["1a1","2b2"] 2'


def test_error_output_is_reset_between_rounds():
    builder = FastGPTBuilder()
    loop, start = builder.add_loop([1, 2], builder.start)
    code = builder.add_code(HALVE_EVEN_SOURCE, start, n=create_custom_input(start["loopStartInput"]))
    builder.close_loop(loop, code["error"], code)
    builder.add_answer(loop["loopArray"], loop)
    assert [bool(error) for error in json.loads(builder.load().run().text)] == [True, False]


def test_failed_round_is_reported_without_stopping_loop():
    builder = FastGPTBuilder()
    loop, start = builder.add_loop([1, 2], builder.start)
    code = builder.add_code(
        HALVE_EVEN_SOURCE, start, n=create_custom_input(start["loopStartInput"]), node={"catchError": False}
    )
    builder.close_loop(loop, code["half"], code)
    builder.add_answer(f"{loop['loopArray']}", loop)
    with pytest.raises(RunError, match=r"Item 1: .*odd") as exc_info:
        builder.load().run()
    assert exc_info.value.result.text == "[null,1]"


def test_loop_pauses_in_each_round_and_preserves_items():
    builder = FastGPTBuilder({"key": "list", "defaultValue": ["a", "b"]}, COUNTER)
    loop, start = builder.add_loop(get_variable_ref("list"), builder.start)
    cleared = builder.add_variable_update(
        get_variable_ref("list"), "[]", builder.add_increment("n", start), value_type="arrayAny"
    )
    form = builder.add_form(f"{start['loopStartInput']}?", [{"key": "x", "valueType": "number"}], cleared)
    builder.close_loop(loop, form["x"], form)
    builder.add_answer(f"{loop['loopArray']} {{{{n}}}}", loop)
    turns = [builder.load().run(text, session="s").text for text in ("Hi", '{"x": "1"}', '{"x": 2}')]
    assert turns == ["a?", "b?", "[1,2] 2"]


def test_too_many_items_raise_limit_error():
    builder = FastGPTBuilder()
    loop, _ = builder.add_loop(list(range(101)), builder.start)
    builder.close_loop(loop)
    with pytest.raises(LimitError, match=r"101 items.*`loop_rounds`"):
        builder.load().run()


def test_parallel_tasks_use_forked_scopes_and_preserve_order():
    builder = FastGPTBuilder(COUNTER)
    loop, start = builder.add_loop([40, 1, 2], builder.start, type_="parallelRun", parallelRunMaxRetryTimes=1)
    delay = builder.add_delay(start["loopStartInput"], builder.add_increment("n", start))
    code = builder.add_code(
        HALVE_EVEN_SOURCE, delay, id="half", n=create_custom_input(start["loopStartInput"]), node={"catchError": False}
    )
    builder.close_loop(loop, code["half"], code)
    builder.add_answer(f"{loop['parallelSuccessResults']} {loop['parallelStatus']} {{{{n}}}}", loop)
    result = builder.load().run()
    assert result.text == "[20,1] partial_success 1"
    assert [step.status for step in result.steps if step.node == "half"].count("failed") == 2


def test_parallel_tasks_pause_together():
    builder = FastGPTBuilder()
    loop, start = builder.add_loop(["a", "b"], builder.start, type_="parallelRun")
    form = builder.add_form(f"{start['loopStartInput']}?", [{"key": "x"}], start)
    text = builder.add_text(f"{start['loopStartInput']}{form['x']}", form)
    builder.close_loop(loop, text["system_text"], text)
    builder.add_answer(f"{loop['parallelSuccessResults']}", loop)
    first, second = builder.load().run(session="s").pauses
    builder.load().resume({"x": 2}, session="s", to=second.id)
    assert builder.load().resume({"x": 1}, session="s", to=first.id).text == '["a1","b2"]'


def build_conditional_loop(break_iteration):
    builder = FastGPTBuilder()
    outputs = {
        "round": create_custom_input(FastGPTRef("loopRunStart1", "currentIteration")),
        "skipped": create_custom_input(FastGPTRef("early", "system_text")),
    }
    loop, start = builder.add_loop(
        None, builder.start, type_="loopRun", loopRunMode="conditional", outputs=outputs, **outputs
    )
    if_else = builder.add_if_else(start["currentIteration"], "equalTo", break_iteration, start)
    builder.add_node("loopRunBreak", if_else.select_handle("IF"))
    builder.add_text("early", if_else.select_handle("ELSE"), id="early")
    builder.close_loop(loop)
    builder.add_answer(f"{loop['round']}|{loop['skipped']}", loop)
    return builder


def test_conditional_loop_outputs_values_of_last_round():
    assert build_conditional_loop(4).load().run().text == "4|"


def test_conditional_loop_without_break_reaches_round_limit():
    with pytest.raises(LimitError, match="`loop_rounds`"):
        build_conditional_loop(0).load().run()
    assert "dry run ended the loop" in build_conditional_loop(0).load(dry_run=True).run().notices[0]


def test_array_loop_run_stops_at_first_failure():
    builder = FastGPTBuilder()
    loop, start = builder.add_loop([2, 3, 4], builder.start, type_="loopRun")
    code = builder.add_code(
        HALVE_EVEN_SOURCE, start, n=create_custom_input(start["currentItem"]), node={"catchError": False}
    )
    builder.add_answer(f"round {start['currentIndex']}", code)
    builder.close_loop(loop)
    with pytest.raises(RunError, match="odd") as exc_info:
        builder.load().run()
    assert exc_info.value.result.text == "round 0"


def test_plugin_runs_standalone_and_as_child_flow():
    plugin = FastGPTBuilder(
        start="pluginInput",
        name=create_custom_input(None, "string"),
        mark=create_custom_input(None, "string", defaultValue="!"),
    )
    text = plugin.add_text(f"{plugin.start['name']}{plugin.start['mark']}{{{{n}}}}", plugin.start)
    plugin.add_node("pluginOutput", text, greeting=create_custom_input(text["system_text"]))
    events = list(plugin.load().stream(vars={"name": 5}))
    assert (events[-1].result.json, join_answer_tokens(events)) == ({"greeting": "5!{{n}}"}, events[-1].result.text)

    builder = FastGPTBuilder(COUNTER)
    node = builder.add_plugin_call("greet", builder.start, name=builder.question)
    builder.add_answer(node["greeting"], node)
    assert [need.name for need in check(builder.to_export()).needs] == ["subflows.greet"]
    assert builder.load(subflows=write_subflow(plugin, "greet")).run("Ada").text == "Ada!{{n}}"
    assert "Stand-in for the plugin greet" in builder.load(dry_run=True).run("Ada").notices[0]


@pytest.mark.parametrize(
    ("forbid_stream", "expected"), [(False, "tea for Ada\n[Hello.\ntea for Ada]"), (True, "[Hello.\ntea for Ada]")]
)
def test_child_app_can_pause_and_disable_streaming(forbid_stream, expected):
    child = FastGPTBuilder({"key": "drink"})
    user_select = child.add_user_select("Sure?", ["yes"], child.add_answer("Hello.", child.start), id="inner")
    child.add_answer(f"{{{{drink}}}} for {child.question}", user_select.select_handle("yes"))
    builder = FastGPTBuilder()
    inputs = {"userChatInput": builder.question, "drink": "tea", "system_forbid_stream": forbid_stream}
    node = builder.add_node("appModule", builder.start, node={"pluginId": "child"}, **inputs)
    builder.add_answer(f"[{node['answerText']}]", node)
    subflows = write_subflow(child, "child")
    assert builder.load(subflows=subflows).run("Ada", session="s").text == ("Sure?" if forbid_stream else "Hello.")
    assert builder.load(subflows=subflows).run("yes", session="s").text == expected


def test_recursive_app_reaches_nesting_limit():
    builder = FastGPTBuilder()
    builder.add_node("appModule", builder.start, node={"pluginId": "self", "catchError": True})
    with pytest.raises(LimitError, match=r"more than 20 deep.*`nesting`") as exc_info:
        builder.load(subflows=write_subflow(builder, "self")).run()
    assert sum(step.node == "start" for step in exc_info.value.result.steps) == 1 + 20


def test_child_problems_and_requirements_propagate_to_parent():
    child, builder = FastGPTBuilder(), FastGPTBuilder()
    child.add_chat(child.start)
    builder.add_node("appModule", builder.start, node={"pluginId": "child"})
    with pytest.raises(FlowError, match="OPENAI_API_KEY"):
        builder.load(subflows=write_subflow(child, "child")).run("Hi")
    child.add_node("agent", child.start)
    with pytest.raises(FlowError, match=r"In child\.json: The agent node"):
        builder.load(subflows=write_subflow(child, "child"))


def test_invalid_reply_leaves_run_paused():
    builder = FastGPTBuilder()
    choice = builder.add_user_select("Size?", ["small", "large"], builder.start)
    form = builder.add_form("Who?", [{"key": "name", "required": True}, {"key": "note"}], choice.select_handle("large"))
    builder.add_answer(f"{form['formInputResult']}", form)
    replies = ("Hi", "medium", "large", "Ada", '{"note": "x"}', '{"name": "Ada"}')
    assert [builder.load().run(reply, session="s").text for reply in replies] == [
        "Size?",
        "Size?\n\nReply with one of: small, large.",
        "Who?",
        "Who?\n\nReply with a JSON object with the fields: name, note.",
        "Who?\n\nThe form also needs: name.",
        '{"name":"Ada"}',
    ]


def test_legacy_app_node_passes_the_variables_of_its_flow():
    child = FastGPTBuilder({"key": "drink"})
    child.add_answer(f"{{{{drink}}}} for {child.question}", child.start)
    builder = FastGPTBuilder({"key": "drink", "defaultValue": "tea"})
    builder.add_node("app", builder.start, app={"id": "child"}, userChatInput=builder.question)
    assert builder.load(subflows=write_subflow(child, "child")).run("Ada").text == "tea for Ada"
