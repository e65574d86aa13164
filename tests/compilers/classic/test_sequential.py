import json
import re

import pytest

from orchestrator import FlowError, LimitError, Limits, RunError, Settings, check, load
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_chat, get_request_text

CALL = {"name": "pay", "args": {"input": "5"}}


def build_table(**types):
    return {"stateMemoryUI": [{"key": key, "type": type_} for key, type_ in types.items()]}


def update(**values):
    return {"updateStateMemoryUI": [{"key": key, "value": value} for key, value in values.items()]}


def build_row(variable, operation, value, output):
    return {"variable": variable, "operation": operation, "value": value, "output": output}


def build_counter_flow(limit):
    canvas = SequentialBuilder(state=build_table(ticks="Append"))
    tick = canvas.add_llm("Tick", **update(ticks="x"))
    more = canvas.add_condition(
        "More", tick, conditionUI=[build_row("$flow.state.ticks.length", "Less Than", limit, "Again")]
    )
    canvas.add_loop("Tick", more["Again"])
    return canvas.add_end(more["End"])


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(input: str):
        paid.append(input)
        return f"paid {input}"

    return {"calculator_0": pay}


def test_next_step_reads_what_the_update_table_wrote(model):
    canvas = SequentialBuilder(state=build_table(idea="Replace"))
    first = canvas.add_llm("First", **update(idea="$flow.output.content"))
    canvas.add_end(
        canvas.add_llm("Second", first, systemMessagePrompt="Use <{idea}>", promptValues={"idea": "$flow.state.idea"})
    )
    model.set_rules({"when": "[First]", "text": "kites"})
    result = load(canvas.to_export()).run("Go")
    assert "Use <kites>" in get_request_text(model.requests[1])
    assert result.state == {"idea": "kites"}


def test_users_text_is_never_read_as_a_path_or_a_placeholder(model):
    canvas = SequentialBuilder(state=build_table(secret="Replace"))
    canvas.add_end(
        canvas.add_llm(
            "Echo", systemMessagePrompt="<{q}> {s}", promptValues={"q": "{{question}}", "s": "{{$flow.sessionId}}"}
        )
    )
    flow = load(canvas.to_export())
    for text in ("$vars.key", "{{$vars.key}}", "{s}"):
        flow.run(text, session="ada", vars={"key": "hidden"})
        assert model.requests[-1]["messages"][0]["content"] == f"<{text}> ada"


@pytest.mark.slow
def test_sequential_step_limit_exceeds_25_and_is_configurable(model):
    export = build_counter_flow("40").to_export()
    assert len(load(export, settings=Settings(limits=Limits(steps=40))).run("Go").state["ticks"]) == 40
    with pytest.raises(LimitError, match=r"39 steps.*`steps`"):
        load(export, settings=Settings(limits=Limits(steps=39))).run("Go")


def test_dry_run_ends_a_loop_that_would_not_end():
    result = load(build_counter_flow("1000000").to_export(), dry_run=True).run("Go")
    assert "The dry run ended a loop" in result.notices[-1]


@pytest.mark.parametrize(
    ("value", "operation", "other", "holds"),
    [
        (0, "Less Than", "5", True),
        (0, "Is Empty", "", False),
        (False, "Is", "false", True),
        ("7", "Equal To", "7.0", True),
        ("seven", "Not Equal To", "7", False),
        ("", "Is Empty", "", True),
        ("", "Is Not", "x", False),
        ([], "Is Empty", "", True),
        (["a", "b"], "Contains", "a,b", True),
        ("abc", "Not Contains", "b", False),
        ("abc", "End With", "bc", True),
        (3, "Less Than or Equal To", "3", True),
        (3, "Greater Than", "3", False),
    ],
)
def test_table_conditions(model, value, operation, other, holds):
    canvas = SequentialBuilder()
    test = canvas.add_condition("Test", conditionUI=[build_row("$vars.value", operation, other, "Yes")])
    canvas.add_end(canvas.add_function("Yes", "return 'yes'", test["Yes"]), test["End"])
    assert load(canvas.to_export()).run("Go", vars={"value": value}).text == ("yes" if holds else "")


def test_unconnected_route_error_names_the_condition(model):
    canvas = SequentialBuilder()
    code = {"selectedConditionFunctionTab": "conditionFunction", "conditionFunction": "return 'Nowhere'"}
    canvas.add_end(canvas.add_condition("Fork", canvas.add_llm("First"), **code)["End"])
    with pytest.raises(RunError, match=r'"Fork".*"Nowhere"'):
        load(canvas.to_export()).run("Go")


def test_function_that_returns_the_whole_state_doubles_no_message(model):
    canvas = SequentialBuilder(state=build_table(notes="Append"))
    code = "return { messages: $flow.state.messages, notes: ['one'] }"
    canvas.add_end(canvas.add_llm("Last", canvas.add_function("Note", code, returnValueAs="stateObj")))
    assert load(canvas.to_export()).run("the question").state == {"notes": ["one"]}
    assert get_request_text(model.requests[0]).count("the question") == 1


def test_parallel_updates_are_reduced_in_an_order_that_timing_does_not_change(model):
    canvas = SequentialBuilder(state=build_table(views="Append"))
    left, right = (canvas.add_llm(name, **update(views=name)) for name in ("Left", "Right"))
    flow = load(canvas.add_end(canvas.add_llm("Merge", left, right)).to_export())
    for slow in ("[Left]", "[Right]"):
        model.set_rules({"when": slow, "delay": 0.05, "text": "slow"})
        assert flow.run("Go").state == {"views": ["Left", "Right"]}
        assert len(model.requests) == 3


@pytest.mark.parametrize("label", ["Rédacteur en chef!", "编辑", "Q&A: part | two", "x" * 100])
def test_any_label_gives_a_name_that_providers_accept(model, label):
    canvas = SequentialBuilder()
    result = load(canvas.add_end(canvas.add_llm("Last", canvas.add_agent(label))).to_export()).run("Go")
    assert result.reasoning[0].agent == label
    assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", model.requests[1]["messages"][-1]["name"])


def test_only_a_step_that_can_only_lead_to_the_end_streams_the_answer(model):
    canvas = SequentialBuilder()
    model.set_rules({"when": "[First]", "text": "a b"}, {"text": "c d"})
    events = load(canvas.add_end(canvas.add_llm("Last", canvas.add_llm("First"))).to_export()).stream("Go")
    tokens = [(event.text, event.part) for event in events if event.type == "token"]
    assert tokens == [("a ", "aside"), ("b", "aside"), ("c ", "answer"), ("d", "answer")]


def build_approval_flow(kind, **options):
    canvas = SequentialBuilder(**options)
    tools = {"tools": [canvas.add_node("calculator")], "interrupt": True}
    if kind == "agent":
        return canvas.add_end(canvas.add_agent("Payer", **tools))
    node = canvas.add_node("seqToolNode", toolNodeName="Pay", llmNode=canvas.add_llm("Payer"), **tools)
    return canvas.add_end(canvas.add_llm("Teller", node))


def mock_payment_call(model):
    model.set_rules(
        {"when": "about to be made", "text": "May I?"}, {"last": "Pay up", "calls": [CALL]}, {"text": "Done."}
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["agent", "tool node"])
@pytest.mark.parametrize("memory", [True, False])
def test_approving_runs_the_tool_exactly_once(model, pay, paid, kind, memory):
    export = build_approval_flow(kind, memory=memory).to_export()
    mock_payment_call(model)
    paused = load(export, replace=pay).run("Pay up", session="s")
    assert (paused.text, paused.pending.tool_calls[0]["args"], paid) == ("May I?", {"input": "5"}, [])
    flow = load(export, replace=pay)
    assert flow.resume("approve", session="s").text == "Done."
    with pytest.raises(FlowError, match="not waiting"):
        flow.resume("approve", session="s")
    assert (paid, len(model.requests)) == (["5"], 3)


@pytest.mark.parametrize("kind", ["agent", "tool node"])
def test_rejecting_runs_nothing_and_leaves_a_history_that_providers_accept(model, pay, paid, kind):
    flow = load(build_approval_flow(kind).to_export(), replace=pay)
    mock_payment_call(model)
    flow.run("Pay up", session="s")
    result = flow.run("no", session="s")
    flow.run("Thanks", session="s")
    assert (result.text, result.pending, paid) == ("Done.", None, [])
    question, call, refusal = model.requests[-1]["messages"][1:4]
    assert (question["content"], refusal["tool_call_id"]) == ("Pay up", call["tool_calls"][0]["id"])
    assert "refused" in refusal["content"]


def test_reply_that_is_neither_yes_nor_no_leaves_the_run_paused(model, pay, paid):
    flow = load(build_approval_flow("agent").to_export(), replace=pay)
    mock_payment_call(model)
    pending = flow.run("Pay up", session="s").pending
    unsure = flow.run("What for?", session="s")
    assert (unsure.pending, paid) == (pending, [])
    assert "Reply with one of: Yes, No." in unsure.text
    assert flow.run("Yes", session="s").text == "Done."


def test_old_answer_cannot_approve_the_next_call(model, pay, paid):
    flow = load(build_approval_flow("agent").to_export(), replace=pay)
    model.set_rules({"when": "about to be made", "text": "May I?"}, {"calls": [CALL]})
    first = flow.run("Pay up", session="s").pending
    assert flow.resume("approve", session="s", to=first.id).pending.id != first.id
    with pytest.raises(FlowError, match="not waiting"):
        flow.resume("approve", session="s", to=first.id)
    assert paid == ["5"]


def test_branch_parallel_to_a_pause_runs_once(model, pay):
    canvas = SequentialBuilder()
    payer = canvas.add_agent("Payer", tools=[canvas.add_node("calculator")], interrupt=True)
    flow = load(canvas.add_end(canvas.add_llm("Merge", payer, canvas.add_llm("Beside"))).to_export(), replace=pay)
    model.set_rules({"when": "[Payer]", "last": "Pay up", "calls": [CALL]}, {"when": "[Beside]", "text": "beside"})
    flow.run("Pay up", session="s")
    assert [step.agent for step in flow.resume(True, session="s").reasoning] == ["Payer", "Merge"]
    assert sum("[Beside]" in get_request_text(request) for request in model.requests) == 1
    assert get_request_text(model.requests[-1]).count("beside") == 1


def test_each_tool_node_behind_one_model_runs_its_own_calls(model, pay, paid):
    canvas = SequentialBuilder()
    asker = canvas.add_llm("Asker")
    nodes = [
        canvas.add_node("seqToolNode", toolNodeName=n, llmNode=asker, tools=[canvas.add_node("calculator")])
        for n in "AB"
    ]
    model.set_rules({"calls": [{"name": "calculator", "args": {"input": "2^3"}}, CALL]})
    result = load(canvas.add_end(*nodes).to_export(), replace=pay).run("Go")
    assert {step.agent: [use.output for use in step.tools] for step in result.reasoning[1:]} == {
        "A": ["paid 5"],
        "B": ["8"],
    }


def test_message_history_code_adds_examples_before_the_conversation(model):
    code = """const { AIMessage, HumanMessage } = require('@langchain/core/messages')
        return [new HumanMessage('ping'), new AIMessage('pong')]"""
    canvas = SequentialBuilder()
    load(canvas.add_end(canvas.add_llm("Last", messageHistory=code)).to_export()).run("Go")
    sent = [(message["role"], message["content"]) for message in model.requests[0]["messages"]]
    assert sent == [("system", "[Last]"), ("user", "ping"), ("assistant", "pong"), ("user", "Go")]


def test_subflow_runs_in_the_same_session(model, tmp_path):
    (tmp_path / "child.json").write_text(json.dumps(build_chat().to_export()))
    canvas = SequentialBuilder()
    step = canvas.add_node(
        "seqExecuteFlow", sequentialNode=[canvas.start], seqExecuteFlowName="Child", selectedFlow="abc"
    )
    flow = load(canvas.add_end(step).to_export(), settings=Settings(subflows={"abc": "child.json"}))
    model.set_rules({"text": "From the child."})
    flow.run("first", session="s")
    assert flow.run("second", session="s").text == "From the child."
    assert "first" in get_request_text(model.requests[1])


def test_check_reports_missing_end_node_and_loop_target():
    endless = SequentialBuilder()
    endless.add_llm("Only")
    assert [problem.code for problem in check(endless.to_export()).problems] == ["no-ending"]
    endless.add_loop("Ghost", endless.add_llm("Other"))
    [problem] = check(endless.to_export()).problems
    assert (problem.node, problem.cause) == ("seqLoop_0", 'No step is called "Ghost".')


def test_sequential_flow_requires_exactly_one_start():
    doubled = SequentialBuilder()
    second = doubled.add_node("seqStart", model=doubled.add_model())
    doubled.add_end(doubled.add_llm("One"), doubled.add_llm("Two", second))
    assert [(p.code, p.node) for p in check(doubled.to_export()).problems] == [("two-starts", second.id)]
    headless = FlowiseBuilder()
    headless.add_node("seqEnd")
    assert "no-start" in [problem.code for problem in check(headless.to_export()).problems]


@pytest.mark.parametrize(("memory", "persisted"), [(True, ["one", "two"]), (False, ["two"])])
def test_state_lasts_from_turn_to_turn_only_with_memory(model, memory, persisted):
    canvas = SequentialBuilder(memory=memory, state=build_table(asked="Append"))
    flow = load(canvas.add_end(canvas.add_llm("Note", **update(asked="$flow.input"))).to_export())
    flow.run("one", session="s")
    assert flow.run("two", session="s").state == {"asked": persisted}


def test_resume_after_disabling_approval_names_the_step_and_the_setting(model, pay, paid, tmp_path):
    path, original = tmp_path / "flow.json", json.dumps(build_approval_flow("agent").to_export())
    path.write_text(original)
    mock_payment_call(model)
    load(path, replace=pay).run("Pay up", session="s")
    path.write_text(original.replace('"interrupt": true', '"interrupt": false'))
    with pytest.raises(FlowError, match=r'The step "Payer" was renamed.*Require Approval.*Undo the change'):
        load(path, replace=pay).resume("approve", session="s")
    assert paid == []
    path.write_text(original)
    assert (load(path, replace=pay).resume("approve", session="s").text, paid) == ("Done.", ["5"])
