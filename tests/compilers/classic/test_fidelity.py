"""These tests cover edge cases whose expected values were recorded from Flowise 3.1.4."""

import pytest

from orchestrator import load
from orchestrator.apis.flowise import prediction
from orchestrator.engine import sync
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_routing_rules, build_team, get_request_text

CALCULATOR_CALL = {"times": 1, "calls": [{"name": "calculator", "args": {"input": "20+22"}}]}
HISTORY = [{"role": "userMessage", "content": "Earlier"}, {"role": "apiMessage", "content": "Noted"}]


def run_prediction(canvas, question="Go"):
    flow, request = load(canvas.to_export()), prediction.PredictionRequest(question=question, chat_id="s").to_request()
    return prediction.build_prediction_response(flow, request, sync.run_sync(flow.execute_request(request)))


def list_agent_names(response):
    return [entry["agentName"] for entry in response["agentReasoning"]]


def build_code_condition(code):
    return {"selectedConditionFunctionTab": "conditionFunction", "conditionFunction": code}


def add_echo_steps(canvas, *names):
    return {name: canvas.add_function(name, f"return '{name}'") for name in names}


@pytest.mark.parametrize("order", ["ZAM", "MAZ", "MZA"])
def test_parallel_steps_append_messages_in_the_order_of_their_end_or_join_edges(model, order):
    separate, joined = SequentialBuilder(), SequentialBuilder()
    assert (
        load(separate.add_end(*map(add_echo_steps(separate, *"AMZ").get, order)).to_export()).run("Go").text
        == order[-1]
    )
    load(joined.add_end(joined.add_llm("Join", *map(add_echo_steps(joined, *"AMZ").get, order))).to_export()).run("Go")
    assert [message["content"] for message in model.requests[0]["messages"][2:]] == list(order)


def test_first_step_of_a_longer_branch_precedes_that_of_a_shorter_branch(model):
    canvas = SequentialBuilder()
    steps = add_echo_steps(canvas, "A", "B")
    load(
        canvas.add_end(
            canvas.add_llm("Join", steps["A"], canvas.add_function("C", "return 'C'", steps["B"]))
        ).to_export()
    ).run("Go")
    assert [message["content"] for message in model.requests[0]["messages"][2:]] == ["B", "A", "C"]


def test_response_lists_a_condition_before_each_step_it_leads_to_and_the_result_when_it_decides(model):
    canvas = SequentialBuilder()
    enter = canvas.add_condition("Enter", canvas.add_llm("A"), **build_code_condition("return 'In'"))
    loop_condition = build_code_condition("return $flow.state.messages.length < 4 ? 'Again' : 'End'")
    again = canvas.add_condition("Again", canvas.add_llm("B", enter["In"]), **loop_condition)
    canvas.add_loop("B", again["Again"])
    canvas.add_end(again["End"])
    assert list_agent_names(run_prediction(canvas)) == ["A", "Enter", "B", "Enter", "B"]
    decisions = [(step.agent, step.next) for step in load(canvas.to_export()).run("Go").reasoning if step.next]
    assert decisions == [("Enter", "In"), ("Again", "Again"), ("Again", "End")]


def test_tool_node_is_listed_only_once_it_is_approved(model):
    canvas = SequentialBuilder()
    tools = {"tools": [canvas.add_node("calculator")], "interrupt": True}
    canvas.add_end(canvas.add_node("seqToolNode", toolNodeName="Sums", llmNode=canvas.add_llm("Asker"), **tools))
    model.set_rules(CALCULATOR_CALL)
    assert list_agent_names(run_prediction(canvas)) == ["Asker"]
    assert list_agent_names(run_prediction(canvas, "Yes")) == ["Sums"]


@pytest.mark.parametrize("approval", [True, False])
def test_later_steps_see_an_agents_tool_results_only_if_they_were_approved(model, approval):
    canvas = SequentialBuilder()
    canvas.add_end(
        canvas.add_llm("Next", canvas.add_agent("Adder", tools=[canvas.add_node("calculator")], interrupt=approval))
    )
    model.set_rules(CALCULATOR_CALL)
    if "action" in run_prediction(canvas):
        assert run_prediction(canvas, "Yes")["agentReasoning"][0]["messages"] == ["A scripted answer."]
    assert "[Next]" in get_request_text(model.requests[-1])
    assert ("42" in get_request_text(model.requests[-1])) is approval


def test_update_reports_declared_keys_and_an_agents_tools_only_if_it_used_some(model):
    canvas = SequentialBuilder(state={"stateMemoryUI": [{"key": "used", "type": "Replace"}]})
    rows = [{"key": "used", "value": "$flow.output.usedTools"}, {"key": "undeclared", "value": "1"}]
    canvas.add_end(canvas.add_agent("Adder", tools=[canvas.add_node("calculator")], updateStateMemoryUI=rows))
    model.set_rules(CALCULATOR_CALL)
    used = [{"tool": "calculator", "toolInput": {"input": "20+22"}, "toolOutput": "42"}]
    assert [run_prediction(canvas)["agentReasoning"][0]["state"] for _ in range(2)] == [{"used": used}, {}]


def test_code_can_read_the_type_and_tool_calls_of_state_messages(model):
    canvas = SequentialBuilder()
    code = "const all = $flow.state.messages; return all.map((m) => m._getType()) + all[1].tool_calls.length"
    assert (
        run_prediction(canvas.add_end(canvas.add_function("Types", code, canvas.add_llm("First"))))["text"]
        == "human,ai0"
    )


def test_structured_replies_keep_only_the_schema_fields_in_schema_order(model):
    model.set_rules({"data": {"extra": "x", "b": "2", "a": "1"}})
    pipeline, chain = SequentialBuilder(), FlowiseBuilder()
    pipeline.add_end(pipeline.add_llm("Form", llmStructuredOutput=[{"key": "a"}, {"key": "b"}]))
    parser = chain.add_node("structuredOutputParser", jsonStructure=[{"property": "a"}, {"property": "b"}])
    chain.add_node(
        "llmChain",
        model=chain.add_model(),
        prompt=chain.add_node("promptTemplate", template="{q}"),
        outputParser=parser,
    )
    assert {load(canvas.to_export()).run("Go").text for canvas in (pipeline, chain)} == {'{"a":"1","b":"2"}'}


@pytest.mark.parametrize("resent_history", [[], HISTORY])
def test_agent_memory_keeps_the_history_that_opened_the_session_once(model, resent_history):
    flow = load(build_team("Writer").to_export())
    model.set_rules(*build_routing_rules("writer"), *build_routing_rules("writer"))
    flow.run("One", session="s", history=HISTORY)
    flow.run("Two", session="s", history=resent_history)
    contents = [message["content"] for message in model.requests[-2]["messages"][1:-1]]
    assert contents == ["Earlier", "Noted", "One", "A scripted answer.", "Two"]


def test_supervisors_entry_holds_its_decision_as_state(model):
    model.set_rules(*build_routing_rules("writer"))
    state = run_prediction(build_team("Writer"))["agentReasoning"][0]["state"]
    assert state == {"next": "writer", "instructions": "Go, writer.", "team_members": "writer"}


def test_function_gets_other_nodes_values_as_text_but_objects_and_its_object_is_the_response():
    canvas = FlowiseBuilder()
    expressions = {"list": "[1, 2]", "number": "3", "object": "{ a: 1 }"}
    values = {
        name: canvas.add_node("customFunction", javascriptFunction=f"return {js}") for name, js in expressions.items()
    }
    code = "return JSON.stringify({ text: 'Hi', seen: [$list, $number, $object] })"
    canvas.add_node("customFunction", output="EndingNode", functionInputVariables=values, javascriptFunction=code)
    response = run_prediction(canvas)
    assert (response["text"], response["seen"]) == ("Hi", ["[1,2]", "3", {"a": 1}])


def test_tools_name_may_be_in_any_case_and_one_that_does_not_exist_is_not_listed_as_used(model):
    canvas = FlowiseBuilder()
    canvas.add_node("toolAgent", model=canvas.add_model(), tools=[canvas.add_node("calculator")])
    model.set_rules(
        {"times": 1, "calls": [{"name": name, "args": {"input": "1+1"}} for name in ("Calculator", "abacus")]}
    )
    assert run_prediction(canvas)["usedTools"] == [
        {"tool": "calculator", "toolInput": {"input": "1+1"}, "toolOutput": "2"}
    ]


def test_calculator_rounds_floating_point_error(model):
    canvas = FlowiseBuilder()
    canvas.add_node("toolAgent", model=canvas.add_model(), tools=[canvas.add_node("calculator")])
    model.set_rules({"times": 1, "calls": [{"name": "calculator", "args": {"input": "0.1+0.2"}}]})
    assert run_prediction(canvas)["usedTools"][0]["toolOutput"] == "0.3"


@pytest.mark.parametrize(("name", "field"), [("gpt-4o", "max_tokens"), ("o3-mini", "max_completion_tokens")])
def test_only_a_reasoning_model_gets_its_token_limit_under_the_newer_name(model, name, field):
    canvas = FlowiseBuilder()
    canvas.add_node("conversationChain", model=canvas.add_model(modelName=name, maxTokens="7"))
    run_prediction(canvas)
    assert {key: value for key, value in model.requests[0].items() if key.startswith("max_")} == {field: 7}
