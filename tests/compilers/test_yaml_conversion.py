"""An export converts to a short document that behaves identically."""

import json

import pytest

from orchestrator import FlowError, Limits, check, load
from orchestrator.compilers.readers import read_canvas
from orchestrator.compilers.readers.yaml_parser import parse_yaml
from orchestrator.engine.conversion import convert_to_yaml
from tests.support.agentflow import AgentflowBuilder, build_condition, build_supervisor_flow, format_mention
from tests.support.fastgpt import FastGPTBuilder, create_custom_input, get_variable_ref
from tests.support.flow_kinds import SAMPLES, build_answer_rules
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_chat


def list_step_requests(result):
    """Return each step's node and model messages, sorted because concurrent steps start in any order."""
    return sorted((step.node, repr([call.messages for call in step.model_calls])) for step in result.steps)


def convert_equivalently(export, **options):
    """Return the nodes of the YAML of `export`, after checking that it converts to itself and dry-runs identically."""
    text = convert_to_yaml(export, Limits(), **options)
    assert convert_to_yaml(text, Limits(), **options) == text
    assert {problem.code for problem in check(text).problems} == {problem.code for problem in check(export).problems}
    expected, actual = (load(source, dry_run=True).run("Hello") for source in (export, text))
    assert (actual.text, actual.state) == (expected.text, expected.state)
    assert list_step_requests(actual) == list_step_requests(expected)
    return parse_yaml(text)[0]["nodes"]


@pytest.mark.parametrize("kind", SAMPLES)
def test_converted_flow_sends_same_requests(kind, model):
    requests = []
    for source in (SAMPLES[kind].export, convert_to_yaml(SAMPLES[kind].export, Limits())):
        model.set_rules(*build_answer_rules())
        assert load(source, db=":memory:").run("Hello").text == "Done."
        requests.append(list(model.requests))
    assert requests[0] == requests[1] != []


def test_defaults_and_unread_inputs_are_omitted_and_positions_are_optional():
    export = build_chat("bufferWindowMemory", k="7", memoryKey="chat_history", sessionId="").to_export()
    assert convert_equivalently(export)["bufferWindowMemory_0"] == {
        "type": "bufferWindowMemory",
        "label": "bufferWindowMemory",
        "inputs": {"k": 7},
    }
    assert [360, 0] in [node.get("position") for node in convert_equivalently(export, with_positions=True).values()]


def test_pipeline_is_ordered_by_its_connections_and_has_tables_as_lists():
    canvas, row = SequentialBuilder(), {"variable": "$flow.input", "operation": "Is", "value": "Hello", "output": "Go"}
    condition = canvas.add_condition("Desk", conditionUI=[row | {"id": 0}])
    export = canvas.add_end(canvas.add_llm("Writer", condition["Go"]), condition["End"]).to_export()
    export["nodes"].reverse()
    nodes = convert_equivalently(export)
    assert [node["type"] for node in nodes.values()][2:] == [
        "seqStart",
        "seqCondition",
        "seqEnd",
        "seqLLMNode",
        "seqEnd",
    ]
    assert nodes[condition.id]["inputs"]["conditionUI"] == [row]
    assert nodes[condition.id]["next"] == {"Go": "seqLLMNode_0", "End": "seqEnd_1"}


def test_join_keeps_the_order_of_its_predecessors():
    canvas = SequentialBuilder()
    first, second = canvas.add_llm("First"), canvas.add_llm("Second")
    join = canvas.add_llm("Join", second, first)
    nodes = convert_equivalently(canvas.add_end(join).to_export())
    assert nodes[join.id]["inputs"]["sequentialNode"] == [{"ref": second.id}, {"ref": first.id}]


def test_prompt_value_becomes_a_reference_and_unfilled_placeholder_stays_unfilled():
    canvas = FlowiseBuilder()
    text = canvas.add_node("plainText", text="Tides", output="text")
    prompt = canvas.add_node("promptTemplate", template="{a} {b}", promptValues={"a": text, "b": "{{question}}"})
    canvas.add_node("llmChain", model=canvas.add_model(), prompt=prompt)
    node = convert_equivalently(canvas.to_export())[prompt.id]
    assert (node["inputs"]["promptValues"], node["templated"]) == ({"a": {"ref": text.id}, "b": "{{question}}"}, [])


def test_agentflow_has_plain_text_named_outputs_and_nested_iteration():
    canvas = AgentflowBuilder()
    condition = canvas.add_condition(canvas.start, build_condition("a", "equal", "a"))
    iteration = canvas.add_iteration('["a"]', condition[0])
    reply = canvas.add_reply(f"<p>Item {format_mention('$iteration')} &amp; more</p>", inside=iteration)
    other = canvas.add_reply("<p></p>", condition[1])
    nodes = convert_equivalently(canvas.to_export())
    assert nodes[condition.id]["next"] == {"0": iteration.id, "Else": other.id}
    assert nodes[iteration.id]["nodes"][reply.id]["inputs"] == {"directReplyMessage": "Item {{ $iteration }} & more"}


def test_agentflow_loop_refers_to_its_target():
    nodes = convert_equivalently(build_supervisor_flow("Writer", max_loops=2).to_export())
    assert next(node for node in nodes.values() if node["type"] == "loopAgentflow")["inputs"]["loopBackToNode"]["ref"]


def test_workflow_keeps_references_tools_loops_and_error_routes():
    canvas = FastGPTBuilder({"key": "city", "defaultValue": "Oslo"})
    caller = canvas.add_chat(canvas.start, type_="tools")
    argument = create_custom_input(value_type="string", toolDescription="The city", required=True)
    tool = canvas.add_http("https://example.com/weather", city=argument)
    canvas.attach_tool(caller, tool)
    answer = canvas.add_answer(get_variable_ref("city"), caller)
    code = canvas.add_code("function main() { return {n: 1} }", answer, outputs=["n"], node={"catchError": True})
    handler = canvas.add_answer(code["n"], code.catch_handle)
    loop, body_start = canvas.add_loop(["a", "b"], code)
    canvas.close_loop(loop, body_start["loopStartInput"], body_start)
    nodes = convert_equivalently(canvas.to_export())
    assert body_start.id in nodes[loop.id]["nodes"]
    assert (nodes[caller.id]["tools"], nodes[code.id]["onError"]) == (tool.id, handler.id)
    assert nodes[tool.id]["ports"] == {"city": {"type": "string", "required": True, "description": "The city"}}
    assert nodes[answer.id]["inputs"] == {"text": {"variable": "city"}}
    assert nodes[handler.id]["inputs"] == {"text": {"ref": code.id, "output": "n"}}


def test_workspace_flow_takes_only_the_tools_and_variables_that_it_reads():
    canvas = FlowiseBuilder()
    tools = [canvas.add_node("customTool", selectedTool="used-id")]
    canvas.add_node("toolAgent", model=canvas.add_model(), tools=tools, memory=canvas.add_node("bufferMemory"))
    tool = {"id": "used-id", "name": "greet", "description": "Greets.", "schema": "[]", "func": "return $vars.greeting"}
    workspace = {
        "ChatFlow": [{"id": "flow-id", "name": "Chat", "flowData": json.dumps(canvas.to_export())}],
        "Tool": [tool, tool | {"id": "other-id"}],
        "Variable": [{"name": "greeting", "value": "Hi"}, {"name": "token", "value": "secret"}],
    }
    converted = read_canvas(convert_to_yaml(workspace, Limits()), Limits())
    assert (converted.id, converted.name, list(converted.tools)) == ("flow-id", "Chat", ["used-id"])
    assert converted.variables == {"greeting": "Hi"}


def test_value_that_yaml_would_change_is_refused():
    with pytest.raises(FlowError, match="YAML would change"):
        convert_to_yaml(build_chat("bufferWindowMemory", k=float("inf")).to_export(), Limits())
