"""A resume that an edit of the flow prevents leaves the pause open."""

import pytest
from langgraph.types import Command, interrupt

from orchestrator import FlowError, Settings, load
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import SequentialBuilder

THREAD = {"configurable": {"thread_id": "ada"}}


def confirm_payment() -> str:
    """Ask for confirmation."""
    return f"Confirmed: {interrupt('Pay?')}"


def load_version(kind, *, is_edited):
    if kind == "sequential":
        builder = SequentialBuilder()
        planner = builder.add_llm("Renamed" if is_edited else "Planner")
        tools = [builder.add_node("customTool", selectedTool="confirm")]
        builder.add_end(builder.add_agent("Clerk", planner, tools=tools))
    else:
        builder = AgentflowBuilder()
        clerk = builder.add_agent("Clerk", builder.start, tools=[("customTool", {"selectedTool": "confirm"})])
        if is_edited:
            builder.add_llm("Added", clerk)
    return load(builder.to_export(), id="payments", settings=Settings(tools={"confirm": confirm_payment}))


@pytest.fixture(params=["sequential", "agentflow"])
def flows(request, model):
    """The flow that has paused in the session `ada`, and its edited version."""
    model.set_rules(
        {"offered": "confirm_payment", "times": 1, "calls": [{"name": "confirm_payment", "args": {}}]},
        {"text": "Done."},
    )
    original = load_version(request.param, is_edited=False)
    assert original.run("Pay", session="ada").pending
    return original, load_version(request.param, is_edited=True)


def test_refused_resume_changes_nothing(flows):
    original, edited = flows
    stored = original.sessions.get("ada")

    with pytest.raises(FlowError) as direct:
        edited.resume("first", session="ada")
    with pytest.raises(FlowError) as through_graph:
        edited.compile().invoke(Command(resume="second"), THREAD)

    assert [raised.value.problems[0].code for raised in (direct, through_graph)] == ["edited", "edited"]
    assert original.sessions.get("ada") == stored
    assert [use.output for use in original.resume("third", session="ada").tools] == ["Confirmed: third"]


def test_new_question_abandons_the_run_that_cannot_continue(flows):
    _, edited = flows

    assert edited.run("Another question", session="ada").text == "Done."
    assert edited.sessions.get("ada").pending is None
