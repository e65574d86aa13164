"""LangGraph's streams, interrupts, stores and nesting, on a flow's graph and within a user's tool."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from orchestrator import Settings, load
from tests.support.durable import APPROVAL, FLOWS, build_payment_rules, load_flow, load_sessions, read_payments
from tests.support.flowise import SequentialBuilder, build_routing_rules, build_team, get_request_text

THREAD = {"configurable": {"thread_id": "ada"}}
INPUT = {"messages": [("user", "Pay Ada")]}


def nest_graph(graph, checkpointer):
    return StateGraph(MessagesState).add_node("flow", graph).add_edge(START, "flow").compile(checkpointer=checkpointer)


COMPILERS = {
    "own": lambda flow: flow.compile(),
    "foreign": lambda flow: flow.compile(checkpointer=InMemorySaver()),
    "nested": lambda flow: nest_graph(flow.graph, InMemorySaver()),
    "nested-own": lambda flow: nest_graph(flow.graph, flow.checkpointer),
}


def load_with_tool(model, kind, tool):
    model.set_rules(*build_payment_rules())
    return load_flow(FLOWS[kind], ":memory:", settings=Settings(tools={"pay": tool}, on_tool_error="fail"))


def create_asking_tool(calls):
    def pay(whom: str) -> str:
        """Send money."""
        calls.append(whom)
        return f"Receipt for {whom}: {interrupt({'ask': 'amount'})} {interrupt('Currency?')}"

    return pay


def collect_chunks(graph, is_async, **options):
    async def collect_async():
        return [chunk async for chunk in graph.astream(INPUT, THREAD, **options)]

    return asyncio.run(collect_async()) if is_async else list(graph.stream(INPUT, THREAD, **options))


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("compiler", ["own", "foreign"])
def test_every_stream_mode_reports_the_turn(model, compiler, is_async):
    model.set_rules(*build_routing_rules("writer"), {"text": "One two."})
    graph = COMPILERS[compiler](load(build_team("Writer").to_export(), db=":memory:"))
    chunks = {mode: [] for mode in ("values", "updates", "messages", "custom", "checkpoints", "tasks", "debug")}

    for mode, chunk in collect_chunks(graph, is_async, stream_mode=list(chunks)):
        chunks[mode].append(chunk)

    assert chunks["values"][-1] == graph.get_state(THREAD).values
    assert chunks["values"][-1].keys() == {"messages", "state", "next"}
    assert [name for update in chunks["updates"] for name in update] == ["Boss", "Writer", "Boss"]
    tokens = [
        (token.text, token.id, metadata["langgraph_node"]) for token, metadata in chunks["messages"] if token.text
    ]
    answer_id = chunks["values"][-1]["messages"][-1].id
    assert tokens == [("One ", answer_id, "Writer"), ("two.", answer_id, "Writer")]
    assert [event.next for event in chunks["custom"] if event.type == "route"] == ["Writer", "FINISH"]
    assert [chunk["next"] for chunk in chunks["checkpoints"]] == [["__start__"], ["Boss"], ["Writer"], ["Boss"], []]
    assert [chunk["name"] for chunk in chunks["tasks"] if "result" in chunk] == ["Boss", "Writer", "Boss"]
    assert {chunk["type"] for chunk in chunks["debug"]} == {"checkpoint", "task", "task_result"}


@pytest.mark.parametrize("kind", FLOWS)
def test_interrupt_in_a_tool_pauses_run(model, kind):
    flow = load_with_tool(model, kind, create_asking_tool(calls := []))

    first = flow.run("Pay Ada", session="ada").pending
    second = flow.resume(5, session="ada").pending
    result = flow.run("euros", session="ada")

    assert (first.kind, first.details, second.prompt) == ("interrupt", {"value": {"ask": "amount"}}, "Currency?")
    assert ([use.output for use in result.tools], len(calls)) == (["Receipt for ada: 5 euros"], 3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["chain", "team", "agentflow"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_interrupt_in_a_tool_interrupts_the_graph(model, compiler, kind):
    graph = COMPILERS[compiler](load_with_tool(model, kind, create_asking_tool(calls := [])))

    [first] = graph.invoke(INPUT, THREAD)["__interrupt__"]
    request_count = len(model.requests)
    [second] = graph.invoke(Command(resume=5), THREAD)["__interrupt__"]
    assert (first.value, second.value, len(model.requests)) == ({"ask": "amount"}, "Currency?", request_count)
    output = asyncio.run(graph.ainvoke(Command(resume={second.id: "euros"}), THREAD))

    assert "Receipt for ada: 5 euros" in get_request_text(model.requests[request_count])
    assert (output["messages"][-1].text, len(calls)) == ("Paid in full.", 3)


@pytest.mark.parametrize("kind", ["chain", "team"])
def test_stream_writer_in_a_tool_reaches_both_entry_points(model, kind):
    def pay(whom: str) -> str:
        """Send money."""
        get_stream_writer()({"paying": whom})
        return f"Receipt for {whom}"

    flow = load_with_tool(model, kind, pay)

    assert [event.data for event in flow.stream("Pay Ada") if event.type == "custom"] == [{"paying": "ada"}]
    assert flow.run("Pay Ada").tools[0].output == "Receipt for ada"
    assert list(flow.compile().stream(INPUT, THREAD, stream_mode="custom")).count({"paying": "ada"}) == 1


def test_tool_receives_the_graphs_store(model):
    def pay(whom: str) -> str:
        """Send money."""
        get_store().put(("payments",), whom, {"amount": 5})
        return f"Receipt for {whom}"

    load_with_tool(model, "team", pay).compile(store=(store := InMemoryStore())).invoke(INPUT, THREAD)

    assert store.get(("payments",), "ada").value == {"amount": 5}


def test_nested_flow_uses_the_parents_synchronous_checkpointer(model):
    model.set_rules(*build_payment_rules())
    flow = load_flow(APPROVAL, "sessions.db")
    with closing(sqlite3.connect("parent.db", check_same_thread=False)) as connection:
        nest_graph(flow.compile(), SqliteSaver(connection)).invoke(INPUT, THREAD)
        parent = nest_graph(load_flow(APPROVAL, "sessions.db").graph, SqliteSaver(connection))
        assert parent.get_state(THREAD, subgraphs=True).tasks[0].state.next == ("Clerk",)
        request_count = len(model.requests)

        assert parent.invoke(Command(resume="approve"), THREAD)["messages"][-1].text == "Paid in full."

    assert (read_payments(), len(model.requests), load_sessions(flow)) == (["ada"], request_count + 1, {})


@pytest.mark.parametrize("compiler", ["own", "foreign"])
def test_pause_survives_a_state_update(model, compiler):
    model.set_rules(*build_payment_rules())
    graph = COMPILERS[compiler](load_flow(APPROVAL, ":memory:"))
    graph.invoke(INPUT, THREAD)
    request_count = len(model.requests)

    graph.update_state(THREAD, {"state": {"note": "seen"}})
    graph.invoke(Command(resume="approve"), THREAD)

    assert (read_payments(), len(model.requests)) == (["ada"], request_count + 1)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", COMPILERS)
def test_state_persists_between_turns(model, compiler):
    builder = SequentialBuilder(state={"stateMemoryUI": [{"key": "notes", "type": "Append"}]})
    inputs = {"systemMessagePrompt": "notes={notes}", "promptValues": {"notes": "$flow.state.notes"}}
    builder.add_end(builder.add_llm("Clerk", updateStateMemoryUI=[{"key": "notes", "value": "seen"}], **inputs))
    graph = COMPILERS[compiler](load(builder.to_export(), db=":memory:"))
    for _ in range(3):
        graph.invoke(INPUT, THREAD)
    assert model.requests[-1]["messages"][0]["content"].count("seen") == 2


def test_drawing_labels_each_route():
    edges = load(build_team("Writer").to_export()).graph.get_graph().edges
    assert {edge.target: edge.data for edge in edges if edge.conditional} == {"Writer": "writer", "__end__": "FINISH"}


def test_missing_thread_id_is_refused():
    with pytest.raises(ValueError, match="thread_id"):
        load(build_team("Writer").to_export()).compile().invoke(INPUT)
