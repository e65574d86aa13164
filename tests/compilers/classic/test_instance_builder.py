import json
from collections import Counter

import pytest
from langchain_core.language_models import FakeListChatModel

from orchestrator import FlowError, RunError, check, load
from orchestrator.nodes.base.node import Component
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import FlowiseBuilder, FlowiseRef, SequentialBuilder, build_chat, get_request_text


def add_chain(canvas, template, values=None, **inputs):
    prompt = canvas.add_node("promptTemplate", template=template, promptValues=values or "")
    return canvas.add_node("llmChain", model=canvas.add_model(), prompt=prompt, **inputs)


def add_function(canvas, code, output="output", **variables):
    return canvas.add_node("customFunction", javascriptFunction=code, functionInputVariables=variables, output=output)


def problems(canvas):
    return [(problem.code, problem.node, problem.fatal) for problem in check(canvas.to_export()).problems]


def test_single_node_is_terminal():
    canvas = FlowiseBuilder()
    add_function(canvas, "return { echo: $input }", "EndingNode")
    result = load(canvas.to_export()).run("hi")
    assert (result.json, result.text) == ({"echo": "hi"}, '{"echo":"hi"}')


def test_deepest_terminal_node_answers(model):
    canvas = FlowiseBuilder()
    add_chain(canvas, "deep {x}", {"x": add_function(canvas, "return 1")})
    add_chain(canvas, "shallow {q}")
    load(canvas.to_export()).run("hi")
    assert [get_request_text(request) for request in model.requests] == ["deep 1"]


def test_flow_without_terminal_node_is_rejected():
    canvas = FlowiseBuilder()
    canvas.add_node("promptTemplate", template="{x}", promptValues={"x": add_function(canvas, "return 1")})
    assert problems(canvas) == [("no-ending", "promptTemplate_0", True)]


def test_every_problem_is_reported_at_once():
    canvas = FlowiseBuilder()
    tools = [canvas.add_node("calculater")]
    canvas.add_node(
        "toolAgent", model=canvas.add_model(temperature="warm"), tools=tools, memory="{{gone_0.data.instance}}"
    )
    report = check(canvas.to_export())
    assert {(problem.code, problem.node) for problem in report.problems} == {
        ("unknown-node", "calculater_0"),
        ("bad-input", "chatOpenAI_0"),
        ("dangling", "toolAgent_0"),
    }
    assert "nearest that is supported is calculator" in "".join(map(str, report.problems))


def test_unused_nodes_do_not_fail_validation():
    canvas = FlowiseBuilder()
    canvas.add_node("inventedNode")
    agent = canvas.add_node("toolAgent", model=canvas.add_model(), tools=[canvas.add_node("calculator")])
    canvas.get_inputs(agent)["tools"] += ["{{calculator_0.data.instance}}", "{{deleted_0.data.instance}}"]
    assert problems(canvas) == [("dangling", "toolAgent_0", False), ("unknown-node", "inventedNode_0", False)]
    assert [use.tool for use in load(canvas.to_export(), dry_run=True).run("hi").tools] == ["calculator"]


def test_cycle_names_its_nodes():
    canvas = FlowiseBuilder()
    first = add_function(canvas, "return 1", later=str(FlowiseRef("customFunction_1")))
    add_function(canvas, "return 3", "EndingNode", x=add_function(canvas, "return 2", earlier=first))
    with pytest.raises(FlowError, match="circle") as raised:
        load(canvas.to_export())
    assert {"customFunction_0", "customFunction_1"} <= set(
        str(raised.value).replace("(", " ").replace(")", " ").split()
    )


@pytest.mark.slow
def test_chain_deeper_than_recursion_limit_is_built():
    canvas = FlowiseBuilder()
    last = add_function(canvas, "return 'deep'")
    for _ in range(3000):
        last = canvas.add_node("setVariable", input=[last], variableName="x")
    add_function(canvas, "return $x", "EndingNode", x=last)
    assert load(canvas.to_export()).run("hi").text == "deep"


def test_get_variable_reads_value_set_by_side_effect_node():
    canvas = FlowiseBuilder()
    source = add_function(canvas, "return 'kept'")
    canvas.add_node("setVariable", input=[source], variableName="x")
    relay = add_function(canvas, "return 0", source=source)
    add_function(canvas, "return $x", "EndingNode", x=canvas.add_node("getVariable", variableName="x"), relay=relay)
    assert load(canvas.to_export()).run("hi").text == "kept"


@pytest.mark.parametrize(("question", "requested"), [("yes", "left [] 1"), ("no", "right other 2")])
def test_only_the_chosen_side_of_an_if_else_is_built_and_run(model, question, requested):
    canvas = FlowiseBuilder()
    fork = canvas.add_node("ifElseFunction", ifFunction="return $input == 'yes' && []", elseFunction="return 'other'")
    add_chain(canvas, "left {x} {n}", {"x": fork["returnTrue"], "n": add_function(canvas, "return 1")})
    add_chain(canvas, "right {x} {n}", {"x": fork["returnFalse"], "n": add_function(canvas, "return 2")})
    result = load(canvas.to_export()).run(question)
    assert [get_request_text(request) for request in model.requests] == [requested]
    assert sum(step.type == "llmChain" for step in result.steps) == 1


def test_branch_without_terminal_node_raises_error(model):
    canvas = FlowiseBuilder()
    add_chain(canvas, "{x}", {"x": canvas.add_node("ifElseFunction", ifFunction="return false")["returnTrue"]})
    with pytest.raises(RunError, match="leads to no chain"):
        load(canvas.to_export()).run("hi")


def test_placeholders_are_filled_in_one_pass_and_objects_become_json(model):
    canvas = FlowiseBuilder()
    data = add_function(canvas, "return { a: [1, { b: true }] }")
    values = {
        "q": "<{{question}}>",
        "all": data,
        "part": "{{customFunction_0.data.instance.a[1].b}}",
        "no": "{{$vars.no}}",
    }
    add_chain(canvas, "{q} {all} {part} {no}", values)
    load(canvas.to_export()).run('"{{$vars.key}}" {all} \\1', vars={"key": "hidden"})
    assert get_request_text(model.requests[0]) == '<"{{$vars.key}}" {all} \\1> {"a":[1,{"b":true}]} true {{$vars.no}}'


def test_override_lasts_for_one_request_and_one_that_fits_nothing_is_reported(model):
    flow = load(build_chat().to_export())
    overrides = {
        "systemMessagePrompt": "Be odd.",
        "temperature": {"chatOpenAI_0": "0.1"},
        "colour": "red",
        "model": "x",
    }
    result = flow.run("hi", overrides=overrides)
    flow.run("hi")
    assert [(r.get("temperature"), "Be odd." in get_request_text(r)) for r in model.requests] == [
        (0.1, True),
        (None, False),
    ]
    assert [notice.split()[2] for notice in result.notices] == ["colour", "model"]


def test_override_of_the_wrong_type_names_the_node(model):
    with pytest.raises(FlowError, match=r"chatOpenAI_0.*temperature"):
        load(build_chat().to_export()).run("hi", overrides={"temperature": "warm"})


def test_replacement_needs_no_key_and_an_unknown_one_is_refused():
    assert (
        load(build_chat().to_export(), replace={"chatOpenAI_0": FakeListChatModel(responses=["Mine."])}).run("hi").text
        == "Mine."
    )
    with pytest.raises(FlowError, match="no node chatOpenAI_9"):
        load(build_chat().to_export(), replace={"chatOpenAI_9": object()})


def test_loading_runs_no_code_and_creates_no_file(tmp_path):
    canvas = FlowiseBuilder()
    add_function(canvas, "throw new Error('ran')", "EndingNode")
    flow = load(json.dumps(canvas.to_export()), db="memory.db")
    assert not list(tmp_path.iterdir())
    with pytest.raises(RunError, match=r"customFunction_0.*ran"):
        flow.run("hi")


def test_unconnected_chain_is_not_terminal(model):
    canvas = FlowiseBuilder()
    add_chain(canvas, "{q}")
    canvas.add_node("llmChain")
    assert problems(canvas) == []


def test_prompt_can_name_the_history_and_the_attachment(model):
    canvas = FlowiseBuilder()
    add_chain(canvas, "{h}|{f}|{q}", {"h": "{{chat_history}}", "f": "{{file_attachment}}", "q": "{{question}}"})
    history, upload = [{"role": "user", "content": "Before"}], {"type": "file:full", "name": "a", "data": "rope"}
    load(canvas.to_export()).run("Now", history=history, uploads=[upload])
    assert get_request_text(model.requests[0]) == "Human: Before|<doc name='a'>rope</doc>\n\n|Now"


def test_code_in_skipped_branch_never_runs():
    canvas = FlowiseBuilder()
    fork = canvas.add_node("ifElseFunction", ifFunction="return 'left'")
    add_function(canvas, "return $x", "EndingNode", x=fork["returnTrue"])
    add_function(
        canvas, "return $x", "EndingNode", x=add_function(canvas, "throw new Error('ran')", x=fork["returnFalse"])
    )
    assert load(canvas.to_export()).run("hi").text == "left"


@pytest.mark.parametrize("accepts", [True, False])
def test_global_variable_is_filled_for_each_request(model, accepts):
    canvas = build_chat()
    data = canvas.nodes["chatOpenAI_0"]["data"]
    data["inputs"]["modelName"] = "{{$vars.size}}"
    data["inputParams"] = [{"name": "modelName", "acceptVariable": accepts}]
    flow = load(canvas.to_export())
    for size in ("small", "large"):
        flow.run("hi", vars={"size": size})
    assert [request["model"] for request in model.requests] == ["small", "large"]


def test_request_independent_nodes_are_built_once(model, monkeypatch):
    built, instance = Counter(), Component.create_instance

    def count_builds(node, ctx):
        built[node.spec.id] += 1
        return instance(node, ctx)

    monkeypatch.setattr(Component, "create_instance", count_builds)
    canvas = FlowiseBuilder()
    add_chain(canvas, "{x}", {"x": add_function(canvas, "return $input")})
    flow = load(canvas.to_export())
    flow.run("one")
    flow.run("two")
    assert (built["chatOpenAI_0"], built["customFunction_0"]) == (1, 2)


def test_every_instance_in_a_list_is_passed_on(model):
    canvas = FlowiseBuilder()
    canvas.add_node(
        "toolAgent", model=canvas.add_model(), tools=[canvas.add_node("calculator"), canvas.add_node("currentDateTime")]
    )
    load(canvas.to_export()).run("hi")
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["calculator", "current_date_time"]


def test_override_that_names_no_node_reaches_all_that_have_the_input():
    canvas = FlowiseBuilder()
    add_function(canvas, "", "EndingNode", x=add_function(canvas, ""))
    code = "return (typeof $x == 'string' ? $x : $input) + '!'"
    assert load(canvas.to_export()).run("hi", overrides={"javascriptFunction": code}).text == "hi!!"


ROPE = [{"type": "file:full", "name": "a", "data": "rope"}]


@pytest.mark.parametrize(
    ("template", "prompt"),
    [("{f}|{q}", "{doc}|Now"), ("{q}|{f}", "Now|{doc}"), ("Only {q}", "Only {doc}\n\nNow"), ("{f}|{f}", "{doc}|{doc}")],
)
@pytest.mark.parametrize("values", [{}, {"q": "{{question}}"}])
def test_attachment_is_prepended_only_without_a_placeholder(model, template, prompt, values):
    canvas = FlowiseBuilder()
    add_chain(canvas, template, {"f": "{{file_attachment}}", **values})
    load(canvas.to_export()).run("Now", uploads=ROPE)
    assert get_request_text(model.requests[0]) == prompt.format(doc="<doc name='a'>rope</doc>\n\n")


def test_attachment_in_a_system_prompt_is_not_repeated_with_the_question(model):
    pipeline, agentflow = SequentialBuilder(), AgentflowBuilder()
    pipeline.add_end(
        pipeline.add_llm("Reader", systemMessagePrompt="Read {f}", promptValues={"f": "{{file_attachment}}"})
    )
    agentflow.add_llm("Reader", agentflow.start, system="Read {{file_attachment}}")
    for flow in (pipeline, agentflow):
        load(flow.to_export()).run("Now", uploads=ROPE)
        assert get_request_text(model.requests[-1]) == "Read <doc name='a'>rope</doc>\n\n\nNow"
