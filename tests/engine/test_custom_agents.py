"""A user's own agent in place of a worker or a sequential agent."""

import pytest
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import interrupt

from orchestrator import FlowError, LimitError, Limits, RunError, load
from tests.support.flow_kinds import SAMPLES, build_answer_rules, create_chat_model
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_team, get_request_text

LOOKUP_RULE = {"offered": "look_up", "times": 1, "calls": [{"name": "look_up", "args": {"item": "tea"}}]}


def look_up(item: str, runtime: ToolRuntime[str]) -> str:
    """Look up a price."""
    runtime.stream_writer("searching")
    return f"{item} costs 3 for {runtime.context}"


def build_agent(*, is_async=False, **options):
    chat_model = create_chat_model("own-model").bind_tools([look_up])

    async def call_async(state):
        return {"messages": [await chat_model.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState)
    builder.add_node(
        "model", call_async if is_async else lambda state: {"messages": [chat_model.invoke(state["messages"])]}
    )
    builder.add_node("tools", ToolNode([look_up]))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile(**options)


def load_sample(kind, agent, **options):
    return load(SAMPLES[kind].export, replace={"Clerk": agent}, **options)


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", ["team", "sequential"])
async def test_graph_reports_tokens_tools_and_usage(model, kind, is_async):
    model.set_rules(*build_answer_rules(LOOKUP_RULE, text="Three crowns each."))
    flow = load_sample(kind, build_agent(is_async=is_async))

    *events, done = [event async for event in flow.astream("Price?", session="ada", context="Ada")]

    agent_events = [event for event in events if event.agent == "Clerk"]
    assert [event.text for event in agent_events if event.type == "token"] == ["Three ", "crowns ", "each."]
    assert [event.type for event in agent_events if event.type not in ("token", "custom", "edge")] == [
        *("step_started", "usage", "tool_call", "tool_result", "usage", "step_ended")
    ]
    assert [event.data for event in agent_events if event.type == "custom"] == ["searching"]
    result = done.result
    assert [(use.tool, use.input, use.output) for use in result.tools] == [
        ("look_up", {"item": "tea"}, "tea costs 3 for Ada")
    ]
    assert (result.text, result.usage.total_tokens) == ("Three crowns each.", 15 * len(model.requests))
    (step,) = [step for step in flow.sessions.get("ada").turns[0].result.steps if step.agent == "Clerk"]
    assert [(call.model, call.messages[-1]["role"]) for call in step.model_calls] == [
        ("own-model", "user"),
        ("own-model", "tool"),
    ]


def reply_to_state(state: dict):
    return {"messages": [*state["messages"], AIMessage("Done.")]}


@pytest.mark.parametrize(
    "agent",
    [
        lambda messages: f"Done{messages[0].text[-1]}",
        RunnableLambda(lambda messages: [*messages, AIMessage("Done.")]),
        RunnableLambda(lambda state: {"messages": [("assistant", f"Done{state['messages'][0].text[-1]}")]}),
        RunnableLambda(reply_to_state).with_retry(),
    ],
    ids=["function", "list", "inferred-state", "declared-state"],
)
def test_runnable_without_a_model_emits_its_answer_once(model, agent):
    model.set_rules(*build_answer_rules())

    *events, done = load_sample("team", agent).stream("Go.")

    assert (done.result.text, [event.text for event in events if event.type == "token"]) == ("Done.", ["Done."])


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["model", "chain", "checkpointer"])
def test_agent_receives_the_conversation_once_without_the_nodes_prompt(model, shape):
    chat_model = create_chat_model("own-model")
    agents = {
        "model": chat_model,
        "chain": ChatPromptTemplate([MessagesPlaceholder("messages")]) | chat_model,
        "checkpointer": build_agent(checkpointer=InMemorySaver()),
    }
    model.set_rules({"text": "Done."})
    flow = load_sample("sequential", agents[shape])

    results = [flow.run(question, session="ada") for question in ("First", "Second")]

    assert get_request_text(model.requests[-1]) == "First\nDone.\nSecond"
    assert [result.usage.calls for result in results] == [1, 1]


def test_agent_does_not_run_again_after_a_resume(model):
    calls = []
    canvas = SequentialBuilder()
    clerk = canvas.add_agent("Clerk", updateStateMemoryUI=[{"key": "draft", "value": "$flow.output.content"}])
    canvas.add_end(canvas.add_agent("Payer", clerk, tools=[canvas.add_node("calculator")], interrupt=True))
    model.set_rules({"offered": "calculator", "times": 1, "calls": [{"name": "calculator", "args": {"input": "1"}}]})
    replacements = {"Clerk": lambda messages: calls.append(messages) or "Draft."}

    assert load(canvas.to_export(), replace=replacements).run("Go", session="ada").pending
    result = load(canvas.to_export(), replace=replacements).resume("approve", session="ada")

    assert (len(calls), result.pending) == (1, None)
    assert "Draft." in get_request_text(model.requests[-1])


def test_agent_does_not_run_again_when_the_rest_of_its_step_failed(model):
    calls = []
    canvas = SequentialBuilder()
    code = "if (!$vars.fixed) throw new Error('broken'); return {}"
    tab = {"selectedUpdateStateMemoryTab": "updateStateMemoryCode", "updateStateMemoryCode": code}
    canvas.add_end(canvas.add_agent("Clerk", **tab))
    flow = load(canvas.to_export(), replace={"Clerk": lambda messages: calls.append(messages) or "Draft."})

    for attempt in (lambda: flow.run("Go", session="ada"), lambda: flow.resume(session="ada")):
        with pytest.raises(RunError, match="broken"):
            attempt()

    assert len(calls) == 1


def test_model_call_limit_applies_inside_the_agent(model):
    model.set_rules({"calls": LOOKUP_RULE["calls"]})

    with pytest.raises(LimitError, match=r"Clerk.*3 model calls") as caught:
        load_sample("sequential", build_agent()).run("Go", context="Ada", limits=Limits(model_calls=3))

    assert (len(model.requests), len(caught.value.result.tools)) == (3, 3)


def test_tools_of_the_replaced_node_need_no_key(model):
    canvas = FlowiseBuilder()
    build_team({"workerName": "Clerk", "tools": [canvas.add_node("tavilyAPI")]}, canvas=canvas)
    model.set_rules(*build_answer_rules())

    assert load(canvas.to_export(), replace={"Clerk": lambda messages: "Done."}).run("Go").text == "Done."


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (lambda messages: 1 / 0, "ZeroDivisionError"),
        (lambda messages: None, "NoneType that has no message"),
        (lambda messages: messages, "added no message"),
        (StateGraph(MessagesState).add_node("ask", interrupt).add_edge(START, "ask").compile(), "called `interrupt"),
    ],
)
def test_failure_names_the_step(model, agent, cause):
    with pytest.raises(RunError, match=f'"Clerk".*{cause}'):
        load_sample("sequential", agent).run("Go", session="ada")


def test_invalid_replacements_are_rejected_by_load():
    with pytest.raises(FlowError, match="Compile a StateGraph first"):
        load_sample("team", StateGraph(MessagesState))
    with pytest.raises(FlowError, match="only a worker or a sequential agent"):
        load(SAMPLES["team"].export, replace={"supervisor_0": reply_to_state})
    canvas = SequentialBuilder()
    canvas.add_end(canvas.add_agent("Clerk", tools=[canvas.add_node("calculator")], interrupt=True))
    with pytest.raises(FlowError, match="requires approval"):
        load(canvas.to_export(), replace={"Clerk": reply_to_state})


def test_dry_run_does_not_call_the_agent():
    result = load_sample("team", lambda messages: 1 / 0, dry_run=True).run("Go")

    assert 'Stand-in for your own agent in "Clerk"' in result.notices
