"""A sub-flow pauses with its caller, and its turns are stored and deleted with the caller's."""

from pathlib import Path
from uuid import NAMESPACE_OID, uuid5

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from orchestrator import FlowError, RunError, Settings
from orchestrator.cli import main
from orchestrator.engine.requests import build_request
from tests.support.agentflow import AgentflowBuilder
from tests.support.durable import (
    APPROVAL,
    FLOWS,
    TOOLS,
    build_payment_rules,
    build_subflow_caller,
    list_sessions,
    load_flow,
    load_turns,
    query_database,
    read_payments,
)
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_chat, build_team, get_request_text
from tests.support.server import save_flows, serve_flows

SUBFLOWS = {"child": "child.json", "middle": "middle.json"}
SETTINGS = Settings(tools=TOOLS, subflows=SUBFLOWS)
CALL_TOOL_RULES = [
    {"offered": "ask_flow", "last": "Paid in full.", "text": "Paid in full."},
    {"offered": "ask_flow", "calls": [{"name": "ask_flow", "args": {"input": "Pay Ada"}}]},
]


def build_agentflow_caller(subflow="child", call_count=1):
    """Call `subflow` repeatedly, and then fail if the question contains FAIL."""
    canvas = AgentflowBuilder()
    node = canvas.start
    for _ in range(call_count):
        node = canvas.add_node("executeFlow", node, executeFlowSelectedFlow=subflow, executeFlowInput="{{ question }}")
    canvas.add_function(
        "if ($input.includes('FAIL')) throw Error('failed'); return $text", node, variables={"text": str(node)}
    )
    return canvas


def build_chain_caller():
    canvas = FlowiseBuilder()
    tools = [canvas.add_node("ChatflowTool", selectedChatflow="child")]
    canvas.add_node("toolAgent", model=canvas.add_model(), memory=canvas.add_node("bufferMemory"), tools=tools)
    return canvas


def build_team_caller():
    canvas = FlowiseBuilder()
    return build_team(
        {"workerName": "Clerk", "tools": [canvas.add_node("ChatflowTool", selectedChatflow="child")]}, canvas=canvas
    )


CALLERS = {
    "agentflow": build_agentflow_caller(),
    "sequential": build_subflow_caller("child"),
    "chain": build_chain_caller(),
    "team": build_team_caller(),
    "two levels": build_subflow_caller("middle"),
}


def load_caller(caller, child, location="sessions.db", file="flow.json"):
    save_flows(".", child=child, middle=build_agentflow_caller())
    return load_flow(caller, location, settings=SETTINGS, file=file)


def list_session_keys(flow):
    return sorted((info.flow, info.session) for info in query_database(flow, list_sessions))


@pytest.mark.slow
@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("kind", CALLERS)
def test_approval_in_subflow_pauses_the_caller(model, kind, session):
    model.set_rules(*build_payment_rules()[:2], *CALL_TOOL_RULES, *build_payment_rules()[2:])
    paused = load_caller(CALLERS[kind], APPROVAL).run("Pay Ada", session=session)
    assert ([call["name"] for call in paused.pending.tool_calls], read_payments()) == (["pay"], [])

    reloaded = load_caller(CALLERS[kind], APPROVAL)
    result = reloaded.resume("approve", session=paused.session, to=paused.pending.id)

    assert (result.text, read_payments()) == ("Paid in full.", ["ada"])
    assert sum("[Planner]" in get_request_text(request) for request in model.requests) == 1


def test_answer_and_feedback_reach_only_their_own_pause(db, model):
    child = AgentflowBuilder()
    for name in ("first", "second"):
        gate = child.add_human_input(child.start, text=name, humanInputEnableFeedback=True)
        for index, verdict in enumerate(("approved", "rejected")):
            child.add_reply(f"{name} {verdict}: {gate}", gate[index])
    flow = load_caller(CALLERS["two levels"], child, db)
    first, second = flow.run("Go", session="s").pauses

    assert flow.resume("reject", session="s", to=second.id, feedback="Too much").pauses == [first]
    with pytest.raises(FlowError, match="not waiting"):
        flow.resume("approve", session="s", to=second.id)
    flow.resume("approve", session="s", to=first.id, feedback="Fine")

    [turn] = load_turns(load_flow(child, db, file="child.json"), "s")
    replies = {step.output["content"] for step in turn.result.steps if step.type == "directReplyAgentflow"}
    assert replies == {"first approved: Fine", "second rejected: Too much"}


def test_approval_in_subflow_interrupts_the_graph(model):
    model.set_rules(*build_payment_rules())
    builder = StateGraph(MessagesState).add_node("flow", load_caller(build_subflow_caller("child"), APPROVAL).graph)
    graph = builder.add_edge(START, "flow").compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    assert graph.invoke({"messages": ["Pay Ada"]}, config)["__interrupt__"]
    assert graph.invoke(Command(resume="approve"), config)["messages"][-1].text == "Paid in full."
    assert (read_payments(), Path("sessions.db").exists()) == (["ada"], False)


def test_subflow_history_has_earlier_calls_but_not_an_abandoned_run(db, model):
    model.set_rules({"text": "Noted."})
    flow = load_caller(build_agentflow_caller(call_count=2), build_chat(), db)
    flow.run("one", session="s")
    with pytest.raises(RunError):
        flow.run("FAIL", session="s")
    flow.run("two", session="s")
    questions = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "user"]
    assert questions == ["one", "one", "two", "two"]


@pytest.mark.parametrize("kind", ["agentflow", "two levels"])
def test_run_without_session_stores_nothing(model, kind):
    model.set_rules({"text": "Noted."})
    assert load_caller(CALLERS[kind], build_chat()).run("Private").text == "Noted."
    assert not Path("sessions.db").exists()


def test_subflow_in_a_new_session_stores_nothing_at_any_depth(model):
    model.set_rules({"text": "Noted."})
    caller = SequentialBuilder()
    inputs = {"seqExecuteFlowName": "Call", "selectedFlow": "middle", "startNewSession": True}
    caller.add_end(caller.add_node("seqExecuteFlow", sequentialNode=[caller.start], **inputs))
    flow = load_caller(caller, build_chat())
    flow.run("Private", session="s")
    assert list_session_keys(flow) == [("flow.json", "s")]


@pytest.mark.parametrize("command", [["delete", "s"], ["prune", "--older-than", "0s"]])
def test_cli_deletes_only_the_callers_own_subflow_turns(db, model, command):
    model.set_rules({"text": "Noted."})
    flow = load_caller(CALLERS["two levels"], build_chat(), db)
    other_flow = load_caller(CALLERS["agentflow"], build_chat(), db, file="other.json")
    flow.run("Private", session="s")
    other_flow.run("Public", session="s")
    flow.run("Private", session="s")

    assert main(["sessions", *command, "--flow", "flow.json", "--db", db]) == 0

    assert list_session_keys(flow) == [("child.json", "s"), ("other.json", "s")]
    assert [turn.question for turn in load_turns(load_flow(build_chat(), db, file="child.json"), "s")] == ["Public"]


def test_server_deletes_subflow_turns(model):
    model.set_rules({"text": "Noted."})
    save_flows(".", child=build_chat())
    with serve_flows({"caller": CALLERS["agentflow"]}, settings={"subflows": {"child": "child.json"}}) as server:
        server.post_prediction("caller", "Private", chatId="c")
        server.delete("/api/v1/chatmessage/caller", params={"chatId": "c"})
        server.post_prediction("caller", "Hello", chatId="c")
    assert ["Private" in get_request_text(request) for request in model.requests] == [True, False]


def test_subflow_turn_leaves_the_subflows_own_pause_open(db):
    child = AgentflowBuilder()
    child.add_reply("Done.", child.add_human_input(child.start)[0])
    flow, direct_flow = load_caller(CALLERS["agentflow"], child, db), load_flow(child, db, file="child.json")
    pending = direct_flow.run("Go", session="s").pending
    flow.run("Go", session="s")
    flow.resume("approve", session="s")
    assert [turn.result.pending for turn in load_turns(direct_flow, "s")] == [pending, None]
    assert direct_flow.resume("approve", session="s", to=pending.id).text == "Done."


async def test_unlinked_subflow_turn_is_read_and_deleted_with_its_caller(db, model):
    """Version 0.1 stored the turn on its own, under a UUID of version 5."""
    model.set_rules({"text": "Noted."})
    flow = load_caller(CALLERS["agentflow"], build_chat(), db)
    await load_flow(build_chat(), db, file="unrelated.json").arun("Hi", session="s")
    request = build_request(question="Private", session="s", turn_id=str(uuid5(NAMESPACE_OID, "call")))
    await load_flow(build_chat(), db, file="child.json").execute_request(request)
    await flow.arun("Hello", session="s")
    assert "Private" in get_request_text(model.requests[-1])

    assert main(["sessions", "delete", "s", "--flow", "flow.json", "--db", db]) == 0
    assert list_session_keys(flow) == [("unrelated.json", "s")]


@pytest.mark.parametrize("kind", ["chain", "pipeline"])
async def test_unfinished_run_in_the_subflows_own_thread_is_continued(db, model, kind):
    """Version 0.1 kept it there, under an id that it derived from the call."""
    flow = load_caller(CALLERS["agentflow"], FLOWS[kind], db)
    child_flow = load_flow(FLOWS[kind], db, file="child.json")
    turn_id = str(uuid5(NAMESPACE_OID, ascii(("run", "executeFlowAgentflow_0#1/1", "Pay Ada"))))
    model.set_rules(*build_payment_rules({"last": "Receipt for", "status": 400}))
    with pytest.raises(RunError):
        await child_flow.execute_request(build_request(question="Pay Ada", session="s", turn_id=turn_id))

    model.set_rules(*build_payment_rules())
    result = await flow.execute_request(build_request(question="Pay Ada", session="s", turn_id="run"))

    assert (result.text, read_payments(), len(model.requests)) == ("Paid in full.", ["ada"], 1)
    assert not any(info.unfinished for info in query_database(flow, list_sessions))
