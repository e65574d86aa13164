import pytest

from orchestrator import FlowError, check, load
from tests.support.agentflow import AgentflowBuilder, build_condition, get_request_messages


def build_branches(flow, condition_node, *answers):
    for index, answer in enumerate(answers):
        flow.add_reply(answer, condition_node[index])
    return flow.to_export()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("question", "comparison", "expected"),
    [
        ("**Yes**", ("equal", "<p>Yes</p>"), True),
        ("yes", ("equal", "Yes"), False),
        ("# a_b_c", ("equal", "a_b_c"), True),
        ("a", ("notEqual", "b"), True),
        ("a*b", ("contains", "*"), True),
        ("ab", ("contains", "*"), False),
        ("Not yet", ("contains", "<done>"), False),
        ("It is <done>", ("contains", "<done>"), True),
        ("ab", ("notContains", "b"), False),
        ("ab", ("startsWith", "a"), True),
        ("ab", ("endsWith", "a"), False),
        ("", ("isEmpty",), True),
        ("0", ("notEmpty",), True),
        ("a-12-b", ("regex", r"^a.*(?<n>\d{2}).*b$"), True),
        ("a+", ("regex", "^{{question}}$"), True),
        ("x12", ("regex", r"^\[a-z\]\\d\*$"), True),
        ("12 kg", ("larger", "9", "number"), True),
        ("many", ("equal", 0, "number"), True),
        ("1.0", ("notEqual", "1", "number"), False),
        ("-1e1", ("smallerEqual", "-10", "number"), True),
        ("true", ("equal", True, "boolean"), True),
        ("false", ("equal", "", "boolean"), True),
    ],
)
def test_comparison_selects_expected_branch(question, comparison, expected):
    flow = AgentflowBuilder()
    export = build_branches(
        flow, flow.add_condition(flow.start, build_condition("{{question}}", *comparison)), "True", "False"
    )
    assert load(export).run(question).text == str(expected)


def test_invalid_condition_error_names_node():
    flow = AgentflowBuilder()
    flow.add_condition(flow.start, build_condition("a", "resembles"))
    assert [(problem.node, "resembles" in problem.cause) for problem in check(flow.to_export()).problems] == [
        ("conditionAgentflow_0", True)
    ]


def test_invalid_regex_is_false_with_notice():
    flow = AgentflowBuilder()
    condition = flow.add_condition(flow.start, build_condition("(", "regex", "("))
    flow.add_reply("Matched", condition[0])
    flow.add_reply("Else", condition[1])
    result = load(flow.to_export()).run("Q")
    assert (result.text, result.notices) == ("Else", ['"condition": The regular expression ( is invalid.'])


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('{"output": "REFUND"}', "B"),
        ('```json\n{"output": "refund of"}\n```', "A"),
        ('{"output": "It is a refund, I think"}', "B"),
        ("Refund", "B"),
        ('{"output": "weather"}', "C"),
        ('{"output": ""}', "C"),
    ],
)
def test_scenario_matches_exactly_then_partially_and_defaults_to_last(model, reply, answer):
    model.set_rules({"text": reply})
    flow = AgentflowBuilder()
    result = load(
        build_branches(flow, flow.add_condition_agent(flow.start, "Refund of tax", "Refund", "Other"), "A", "B", "C")
    ).run("Q")
    assert (result.text, bool(result.notices)) == (answer, answer == "C")


def test_feedback_is_appended_and_each_pause_has_a_step(model):
    model.set_rules({"times": 1, "text": "One"}, {"times": 1, "text": "Two"}, {"text": "Three"})
    flow = AgentflowBuilder()
    draft = flow.add_llm("draft", flow.start)
    human_input = flow.add_human_input(draft)
    flow.add_reply(f"Sent {draft}", human_input[0])
    flow.add_loop(draft, human_input[1])
    assert load(flow.to_export()).run("Write", session="ada").text == "One\n\nGo on?"
    assert load(flow.to_export()).resume("reject", session="ada", feedback="Shorter").text == "Two\n\nGo on?"
    assert [text for _, text in get_request_messages(model.requests[1])] == [
        "[draft]",
        "Write",
        "One\n\nGo on?",
        "Shorter",
    ]
    load(flow.to_export()).run("Reject", session="ada")
    done = load(flow.to_export()).resume("proceed", session="ada")
    decisions = [step.text for step in done.earlier + done.steps if step.node == human_input.id]
    assert (done.text, decisions) == ("Sent Three", ["Shorter", "reject", "proceed"])
    with pytest.raises(FlowError, match="not waiting"):
        load(flow.to_export()).resume("proceed", session="ada")


def test_dynamic_description_is_generated_once(model):
    model.set_rules({"text": "Shall I?"})
    flow = AgentflowBuilder()
    inputs = {"DescriptionType": "dynamic", "Model": "chatOpenAI", "ModelConfig": {"modelName": "m"}}
    loaded = load(
        build_branches(
            flow,
            flow.add_human_input(flow.start, **{f"humanInput{key}": value for key, value in inputs.items()}),
            "Yes",
            "No",
        )
    )
    assert loaded.run("Q", session="ada").text == "Shall I?"
    assert (loaded.resume("reject", session="ada").text, len(model.requests)) == ("No", 1)


def test_human_input_drops_the_messages_of_earlier_nodes(model):
    model.set_rules({"times": 1, "text": "Notes"}, {"times": 1, "text": "Draft"}, {"text": "Final"})
    flow = AgentflowBuilder()
    first_pause = flow.add_human_input(flow.add_llm("draft", flow.add_llm("research", flow.start)))
    flow.add_llm("send", flow.add_human_input(first_pause[0], text="Sure?")[0])
    load(flow.to_export()).run("Write", session="ada")
    load(flow.to_export()).resume("proceed", session="ada", feedback="Good")
    load(flow.to_export()).resume("proceed", session="ada", feedback="Yes")
    texts = [text for _, text in get_request_messages(model.requests[-1])]
    assert texts == ["[send]", "Write", "Draft\n\nGo on?", "Good", "Good\n\nSure?", "Yes"]
