"""`create_team` and `create_pipeline`."""

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool

from orchestrator import AgentSpec, BranchSpec, FlowError, Settings, check, create_pipeline, create_team, load
from orchestrator.recording import record
from tests.support.flowise import get_request_text

MODEL = "openai:gpt-4o-mini"


def count_words(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


def create_agent(name, **options):
    return AgentSpec(name, f"You are {name}.", **options)


def list_agents(result):
    return [step.agent for step in result.reasoning if step.text and not step.next]


@pytest.mark.parametrize("counter", [count_words, tool(count_words)])
def test_team_calls_a_python_tool_and_remembers(model, counter):
    model.set_rules({"offered": "count_words", "times": 1, "calls": [{"name": "count_words", "args": {"text": "a b"}}]})
    workers = [AgentSpec(name=name, prompt="Count.", tools=[counter]) for name in ("Counter", "count_words")]
    spec = create_team(model=MODEL, workers=workers, supervisor_prompt="Lead {team_members}.")
    assert (check(spec).problems, [need.name for need in check(spec).needs]) == ([], ["OPENAI_API_KEY"])

    assert [use.output for use in load(spec).run("First question", session="ada").tools] == ["2"]
    assert "Lead counter, count_words." in get_request_text(model.requests[0])
    load(spec).run("Again", session="ada")
    assert "First question" in get_request_text(model.requests[-1])


def test_prompt_is_plain_text(model):
    prompt = 'Reply as {"a": {name}} or {{question}} or {question} or {$vars.x}.'
    for create_flow in (create_team, create_pipeline):
        model.set_rules()
        load(create_flow(MODEL, [AgentSpec("Writer", prompt)])).run("Hi")
        assert any(prompt in request["messages"][0]["content"] for request in model.requests)


def test_model_objects_need_no_key_and_cannot_be_saved():
    first, second = (FakeListChatModel(responses=[text]) for text in ("One.", "Two."))
    spec = create_pipeline(first, [create_agent("A"), create_agent("B", model=second)])
    assert check(spec).needs == []
    assert [step.text for step in load(spec).run("Hi").reasoning] == ["One.", "Two."]
    with pytest.raises(FlowError, match=r"Python object FakeListChatModel.*PROVIDER:NAME"):
        spec.save("flow.yaml")
    with pytest.raises(FlowError, match="Save the flow"):
        record(spec, "run.yaml")


def test_each_agent_can_name_its_model():
    spec = create_team(MODEL, [create_agent("A", model="anthropic:claude-haiku-4-5")])
    assert {"OPENAI_API_KEY", "ANTHROPIC_API_KEY"} <= {need.name for need in check(spec).needs}


@pytest.mark.parametrize(("route", "expected"), [("refund", ["A", "B", "Z"]), ("repair", ["C", "Z"]), ("other", ["Z"])])
def test_model_selects_a_route_and_the_routes_rejoin(model, route, expected):
    routes = {"refund": [create_agent("A"), create_agent("B")], "repair": [create_agent("C")], "other": []}
    spec = create_pipeline(MODEL, [BranchSpec("Triage", "What is it about?", routes), create_agent("Z")])
    spec.save("flow.yaml")
    assert check("flow.yaml").problems == []
    model.set_rules({"when": "What is it about?", "data": {"route": route}}, {"when": "You are Z", "text": "Done."})
    result = load("flow.yaml").run("Hi")
    assert (list_agents(result), result.text) == (expected, "Done.")


@pytest.mark.parametrize(("draft", "expected"), [("a b c", ["Writer", "Cutter"]), ("a", ["Writer"])])
def test_condition_decides_whether_a_step_runs(model, draft, expected):
    model.set_rules(
        {"when": "It is rude.", "data": {"route": "no"}}, {"when": "You are Writer", "text": draft}, {"text": "a"}
    )
    steps = [
        create_agent("Writer"),
        create_agent("Cutter", condition=lambda text: count_words(text) > 2),
        create_agent("Censor", condition="It is rude."),
    ]
    result = load(spec := create_pipeline(MODEL, steps)).run("Hi")
    assert (list_agents(result), result.text, check(spec).problems) == (expected, "a", [])
    assert load(spec, dry_run=True).run("Hi").text
    with pytest.raises(FlowError, match=r"\[code\]"):
        spec.save("flow.yaml")


@pytest.mark.parametrize(("answer", "expected"), [("approve", [5]), ("reject", [])])
def test_tool_runs_only_after_approval(model, answer, expected):
    payments = []

    def pay(amount: int) -> str:
        """Pay an amount."""
        payments.append(amount)
        return "Paid."

    model.set_rules({"offered": "pay", "times": 1, "calls": [{"name": "pay", "args": {"amount": 5}}]})
    spec = create_pipeline(MODEL, [create_agent("Payer", tools=[pay], requires_approval=True)])
    assert (load(spec).run("Pay", session="ada").pending.kind, payments) == ("approval", [])
    assert (load(spec).resume(answer, session="ada").pending, payments) == (None, expected)


@pytest.mark.parametrize(
    ("create_flow", "model_name", "steps", "message"),
    [
        (create_team, "gpt-4o", [create_agent("A")], "PROVIDER:NAME"),
        (create_team, MODEL, [], "non-empty list of AgentSpec"),
        (create_team, MODEL, [create_agent("A"), create_agent("a")], "used twice"),
        (create_team, MODEL, [create_agent("A", requires_approval=True)], "Use `create_pipeline`"),
        (create_team, MODEL, [create_agent("A", tools=count_words)], "must be a list"),
        (create_pipeline, MODEL, [create_agent("A", requires_approval=True)], "has no tools"),
        (create_pipeline, MODEL, [BranchSpec("B", "Which?", {"a, b": []})], "without commas"),
    ],
)
def test_invalid_arguments_are_refused(create_flow, model_name, steps, message):
    with pytest.raises(FlowError, match=message):
        create_flow(model_name, steps)


@pytest.mark.parametrize("create_flow", [create_team, create_pipeline])
def test_placeholders_in_a_prompt_stay_text(model, create_flow):
    prompt = 'Give {"a": {b}} {question} {{ question }} {$vars.key} {{$vars.key}} {{model.data.instance}} {empty} }{'
    spec, settings = create_flow(MODEL, [AgentSpec("Clerk", prompt)]), Settings(variables={"key": "hidden"})
    assert check(spec, settings=settings).problems == []
    load(spec, settings=settings).run("Hi")
    assert any(prompt in get_request_text(request) for request in model.requests)
