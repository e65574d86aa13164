import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from orchestrator import LimitError, load
from tests.support.durable import FLOWS, build_payment_rules, load_flow
from tests.support.flowise import SequentialBuilder, build_chat, build_routing_rules, build_team, get_request_text

THREAD = {"configurable": {"thread_id": "1"}}


def build_parent_graph(run_node):
    builder = StateGraph(MessagesState)
    builder.add_node("flow", run_node)
    builder.add_edge(START, "flow")
    return builder.compile(checkpointer=InMemorySaver())


async def test_team_graph_accepts_and_returns_messages(model):
    model.set_rules(*build_routing_rules("writer"), {"text": "Written."})
    graph = load(build_team("Writer", "Idle").to_export()).graph
    output = await graph.ainvoke({"messages": [("user", "Write")]})
    assert [(message.type, message.text) for message in output["messages"]] == [("human", "Write"), ("ai", "Written.")]
    drawn = {(edge.source, edge.target, edge.conditional) for edge in graph.get_graph().edges}
    assert {("Boss", "Writer", True), ("Writer", "Boss", False), ("Boss", "__end__", True)} <= drawn


async def test_nested_chain_streams_tokens_and_sees_the_parents_history(model):
    graph = build_parent_graph(load(build_chat().to_export()).graph)
    model.set_rules({"text": "one two"})
    await graph.ainvoke({"messages": [("user", "first")]}, THREAD)
    stream = graph.astream({"messages": [("user", "second")]}, THREAD, stream_mode="messages", subgraphs=True)
    texts = [message.text async for _, (message, _) in stream]
    assert texts[texts.index("one ") + 1] == "two"
    assert get_request_text(model.requests[1]).split("\n")[1:] == ["first", "one two", "second"]


async def test_approval_is_an_interrupt_and_resuming_repeats_no_model_call(model):
    canvas = SequentialBuilder()
    graph = build_parent_graph(
        load(
            canvas.add_end(canvas.add_agent("Sums", tools=[canvas.add_node("calculator")], interrupt=True)).to_export()
        ).graph
    )
    model.set_rules(
        {"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}, {"last": "42", "text": "Done."}
    )
    paused = await graph.ainvoke({"messages": [("user", "Sum")]}, THREAD)
    assert paused["__interrupt__"][0].value["tool_calls"][0]["args"] == {"input": "6*7"}
    again = await graph.ainvoke(Command(resume="perhaps"), THREAD)
    assert "Reply with one of" in again["__interrupt__"][0].value["prompt"]
    done = await graph.ainvoke(Command(resume="approve"), THREAD)
    assert (done["messages"][-1].text, len(model.requests)) == ("Done.", 3)


def test_synchronous_graph_can_nest_it_and_answer_its_pause(model):
    canvas = SequentialBuilder()
    canvas.add_end(canvas.add_agent("Sums", tools=[canvas.add_node("calculator")], interrupt=True))
    graph = build_parent_graph(load(canvas.to_export()).graph)
    model.set_rules(
        {"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}, {"last": "42", "text": "Done now."}
    )
    assert graph.invoke({"messages": [("user", "Sum")]}, THREAD)["__interrupt__"]
    stream = graph.stream(Command(resume="approve"), THREAD, stream_mode="messages", subgraphs=True)
    assert "now." in [message.text for _, (message, _) in stream]
    assert (graph.get_state(THREAD).values["messages"][-1].text, len(model.requests)) == ("Done now.", 3)


def test_team_graph_enforces_supervisor_recursion_limit(model):
    model.set_rules({"when": "[boss]", "data": {"next": "writer"}})
    with pytest.raises(LimitError, match=r"limit of 6 steps\. It made 5 model calls"):
        load(build_team("Writer", recursionLimit="6").to_export()).graph.invoke({"messages": [("user", "Write")]})


async def test_run_within_a_node_of_the_users_graph_keeps_its_own_session(model):
    flow = load(build_team("Writer").to_export())

    async def run_node(state):
        return {"messages": [AIMessage((await flow.arun(state["messages"][-1].text, session="s")).text)]}

    model.set_rules(*build_routing_rules("writer"), *build_routing_rules("writer"), {"text": "Written."})
    for question in ("first", "second"):
        output = await build_parent_graph(run_node).ainvoke({"messages": [("user", question)]}, THREAD)
    assert output["messages"][-1].text == "Written."
    assert "first" in get_request_text(model.requests[-1])


@pytest.mark.parametrize("names", [("Zed", "Abe"), ("Abe", "Zed")])
@pytest.mark.parametrize("merged", [False, True])
def test_parallel_steps_count_in_the_same_order_as_in_run(model, names, merged):
    canvas = SequentialBuilder(state={"stateMemoryUI": [{"key": "views", "type": "Append"}]})
    steps = [canvas.add_llm(name, updateStateMemoryUI=[{"key": "views", "value": name}]) for name in names]
    if merged:
        prompt = {"systemMessagePrompt": "{views}", "promptValues": {"views": "$flow.state.views"}}
        steps = [canvas.add_llm("Merge", *steps, **prompt)]
    flow = load(canvas.add_end(*steps).to_export())
    model.set_rules(*({"when": f"[{name}]", "text": name} for name in names))
    answer, requested = flow.run("Go").text, model.requests[-1]["messages"]
    assert flow.graph.invoke({"messages": ["Go"]})["messages"][-1].text == answer
    assert not merged or model.requests[-1]["messages"] == requested


@pytest.mark.parametrize("kind", FLOWS)
def test_message_has_the_same_id_in_an_update_as_in_the_state(model, kind):
    model.set_rules(*build_payment_rules())
    updated, stored = [], []
    for mode, part in load_flow(FLOWS[kind], ":memory:").graph.stream(
        {"messages": ["Pay"]}, stream_mode=["updates", "values"]
    ):
        if mode == "updates":
            updated += [message.id for update in part.values() for message in update.get("messages", ())]
        else:
            stored = [message.id for message in part["messages"][1:]]
    assert updated == stored
