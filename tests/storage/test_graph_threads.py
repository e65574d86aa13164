"""A session is a thread of `flow.compile()`: each entry point sees the turns, pauses and edits of the other."""

import asyncio
import json
import random
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.types import Command

from orchestrator import FlowError, RunError, Settings, load
from orchestrator.cli import main
from orchestrator.storage.sessions import Session
from orchestrator.storage.transfer import copy_session
from tests.support.agentflow import AgentflowBuilder
from tests.support.durable import (
    APPROVAL,
    FLOWS,
    TOOLS,
    build_payment_rules,
    build_subflow_caller,
    load_flow,
    load_sessions,
    load_turns,
    read_payments,
)
from tests.support.flowise import SequentialBuilder, build_chat, build_routing_rules, build_team, get_request_text

THREAD = {"configurable": {"thread_id": "ada"}}
TEAM_RULES = (
    {"when": "[boss]", "last": "Who acts", "unless": "Written.", "data": {"next": "writer", "instructions": "Write."}},
    {"when": "[boss]", "data": {"next": "FINISH"}},
    {"text": "Written."},
)


def get_texts(values):
    return [message.text for message in values["messages"]]


def get_last_prompt(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] != "system"]


def load_chat(model, db, *memory, **memory_inputs):
    model.set_rules({"text": "Noted."})
    return load(build_chat(*memory, **memory_inputs).to_export(), db=db, id="chat")


def build_note_taker():
    builder = SequentialBuilder(state={"stateMemoryUI": [{"key": "notes", "type": "Append"}]}, memory=True)
    inputs = {"systemMessagePrompt": "notes={notes}", "promptValues": {"notes": "$flow.state.notes"}}
    step = builder.add_llm("Clerk", updateStateMemoryUI=[{"key": "notes", "value": "seen"}], **inputs)
    return builder.add_end(step).to_export()


@pytest.mark.slow
@pytest.mark.parametrize("kind", FLOWS)
def test_turns_of_both_entry_points_form_one_thread(db, model, kind):
    model.set_rules(*build_payment_rules())
    flow = load_flow(FLOWS[kind], db)
    graph = flow.compile()

    answer = flow.run("First", session="ada").text
    first = graph.get_state(THREAD)
    output = graph.invoke({"messages": ["Second"]}, THREAD)

    assert (first.next, get_texts(first.values)[0], get_texts(first.values)[-1]) == ((), "First", answer)
    assert output["messages"][: len(first.values["messages"])] == first.values["messages"]
    assert graph.get_state(THREAD).values == output
    assert [turn.question for turn in load_turns(flow, "ada")] == ["First", "Second"]
    flow.run("Third", session="ada")
    assert graph.get_state(THREAD).values["messages"][: len(output["messages"])] == output["messages"]


def test_each_entry_point_remembers_the_other_within_the_memory_window(db, model):
    flow = load_chat(model, db, "bufferWindowMemory", k="1")
    graph = flow.compile()
    graph.invoke({"messages": ["one"]}, THREAD)

    flow.run("two", session="ada")
    assert get_last_prompt(model) == ["one", "Noted.", "two"]
    asyncio.run(graph.ainvoke({"messages": ["three"]}, THREAD))
    assert get_last_prompt(model) == ["two", "Noted.", "three"]


def test_sessions_show_prints_a_graph_turn(model, capsys):
    model.set_rules({"text": "Soup."})
    load_flow(build_chat(), "chat.db").compile().invoke({"messages": ["Dinner?"]}, THREAD)

    main(["sessions", "show", "ada", "--db", "chat.db"])

    output = capsys.readouterr().out
    assert "Dinner?" in output
    assert "Soup." in output


@pytest.mark.slow
@pytest.mark.parametrize("is_nested", [False, True], ids=["own", "subflow"])
@pytest.mark.parametrize("resumer", ["run", "graph", "inspected run"])
@pytest.mark.parametrize("starter", ["run", "graph"])
def test_either_entry_point_answers_a_pause(db, model, starter, resumer, is_nested):
    model.set_rules(*build_payment_rules())
    Path("child.json").write_text(json.dumps(APPROVAL))
    settings = Settings(tools=TOOLS, subflows={"child": "child.json"})
    flow = load_flow(build_subflow_caller("child") if is_nested else APPROVAL, db, settings=settings)
    graph = flow.compile()
    if starter == "run":
        assert flow.run("Pay Ada", session="ada").pending
    else:
        assert graph.invoke({"messages": ["Pay Ada"]}, THREAD)["__interrupt__"]
    request_count = len(model.requests)
    if resumer == "inspected run":
        snapshot = graph.get_state(THREAD)
        assert snapshot.next == ("Call" if is_nested else "Clerk",)
        assert snapshot.interrupts[0].value["tool_calls"][0]["args"] == {"whom": "ada"}
    assert load_sessions(flow)["ada"].paused

    if resumer == "graph":
        graph.invoke(Command(resume="approve"), THREAD)
    else:
        assert flow.resume("approve", session="ada").text == "Paid in full."

    snapshot = graph.get_state(THREAD)
    assert (snapshot.next, snapshot.interrupts, get_texts(snapshot.values)[-1]) == ((), (), "Paid in full.")
    assert (read_payments(), len(model.requests)) == (["ada"], request_count + 1)
    assert [turn.question for turn in load_turns(flow, "ada")] == ["Pay Ada", "approve"]
    with pytest.raises(FlowError, match="no open pause"):
        graph.invoke(Command(resume="approve"), THREAD)


def test_invalid_resume_value_interrupts_again(db, model):
    model.set_rules(*build_payment_rules())
    graph = load_flow(APPROVAL, db).compile()
    [first] = graph.invoke({"messages": ["Pay Ada"]}, THREAD)["__interrupt__"]

    [second] = graph.invoke(Command(resume="perhaps"), THREAD)["__interrupt__"]

    assert "Reply with one of" in second.value["prompt"]
    assert graph.invoke(None, THREAD)["__interrupt__"] == [first]
    assert get_texts(graph.invoke(Command(resume={first.id: True}), THREAD))[-1] == "Paid in full."


def test_pause_can_be_answered_inside_the_stream_loop(db, model):
    model.set_rules(*build_payment_rules())
    graph = load_flow(APPROVAL, db).compile()
    for update in graph.stream({"messages": ["Pay Ada"]}, THREAD):
        if "__interrupt__" in update:
            graph.invoke(Command(resume="approve"), THREAD)
    assert read_payments() == ["ada"]


def test_concurrent_pauses_are_answered_by_interrupt_id(db, model):
    builder = AgentflowBuilder()
    for name in ("first", "second"):
        gate = builder.add_human_input(builder.start, text=name)
        builder.add_reply(f"{name} approved", gate[0])
    flow = load(builder.to_export(), db=db)
    graph = flow.compile()
    flow.run("Go", session="ada")
    interrupts = graph.get_state(THREAD).interrupts
    with pytest.raises(FlowError, match="2 open interrupts"):
        graph.invoke(Command(resume="approve"), THREAD)

    output = graph.invoke(Command(resume={item.id: "approve" for item in interrupts}), THREAD)

    assert "__interrupt__" not in output
    assert "approved" in get_texts(output)[-1]


def test_updated_messages_reach_the_next_run(db, model):
    flow = load_chat(model, db)
    graph = flow.compile()
    graph.update_state(THREAD, {"messages": [("user", "seed"), ("assistant", "sown")]})
    flow.run("one", session="ada")
    assert get_last_prompt(model) == ["seed", "sown", "one"]
    seed, _, _, reply = graph.get_state(THREAD).values["messages"]

    graph.update_state(THREAD, {"messages": [RemoveMessage(seed.id), AIMessage("Edited.", id=reply.id)]})
    flow.run("two", session="ada")

    assert get_last_prompt(model) == ["sown", "one", "Edited.", "two"]
    assert get_texts(graph.get_state(THREAD).values) == ["sown", "one", "Edited.", "two", "Noted."]
    assert [turn.result.text for turn in load_turns(flow, "ada")] == ["Noted.", "Noted."]


def test_updated_state_reaches_the_next_run(db, model):
    flow = load(build_note_taker(), db=db)
    graph = flow.compile()
    flow.run("one", session="ada")
    assert graph.get_state(THREAD).values["state"] == {"notes": ["seen"]}

    graph.update_state(THREAD, {"state": {"notes": ["edited"]}})

    assert flow.run("two", session="ada").state == {"notes": ["edited", "seen"]}
    assert graph.invoke({"messages": ["three"]}, THREAD)["state"] == {"notes": ["edited", "seen", "seen"]}


def test_concurrent_state_updates_are_merged_by_the_flows_reducers(db, model):
    builder = SequentialBuilder(state={"stateMemoryUI": [{"key": "views", "type": "Append"}]})
    steps = [builder.add_llm(name, updateStateMemoryUI=[{"key": "views", "value": name}]) for name in ("Zed", "Abe")]
    flow = load(builder.add_end(*steps).to_export(), db=db)
    assert flow.compile().invoke({"messages": ["Go"]}, THREAD)["state"] == flow.run("Go").state


def test_history_lists_every_step_with_its_parent(db, model):
    model.set_rules(*TEAM_RULES)
    flow = load(build_team("Writer").to_export(), db=db)
    graph = flow.compile()
    graph.invoke({"messages": ["one"]}, THREAD)
    flow.run("two", session="ada")

    history = list(graph.get_state_history(THREAD))

    assert [item.next for item in history] == [(), (), ("Boss",), ("Writer",), ("Boss",), ("__start__",)]
    assert [len(item.values["messages"]) for item in history] == [4, 2, 2, 1, 1, 0]
    assert [item.values.get("next") for item in history[:4]] == ["FINISH", "FINISH", "Writer", "Writer"]
    assert [item.parent_config for item in history] == [*(item.config for item in history[1:]), None]
    assert [graph.get_state(item.config).values for item in history] == [item.values for item in history]
    assert list(graph.get_state_history(THREAD, before=history[1].config, limit=2)) == history[2:4]


@pytest.mark.parametrize("resumer", ["run", "graph"])
def test_breakpoint_accepts_an_update_and_continues(db, model, resumer):
    model.set_rules(*build_routing_rules("writer"), {"text": "Done."})
    flow = load(build_team("Writer", "Editor").to_export(), db=db)
    graph = flow.compile(interrupt_before=["Writer"])
    graph.invoke({"messages": ["Go"]}, THREAD)
    assert graph.get_state(THREAD).next == ("Writer",)

    graph.update_state(THREAD, {"messages": [("user", "Be brief.")], "next": "Editor"})
    assert graph.get_state(THREAD).next == ("Editor",)
    _ = flow.resume(session="ada") if resumer == "run" else graph.invoke(None, THREAD)

    [turn] = load_turns(flow, "ada")
    assert [step.agent for step in turn.result.reasoning] == ["Boss", "Editor", "Boss"]
    assert "Be brief." in get_request_text(model.requests[1])
    assert get_texts(graph.get_state(THREAD).values) == ["Go", "Be brief.", "Done."]


def test_fork_from_an_earlier_turn_becomes_the_history(db, model):
    flow = load_chat(model, db)
    graph = flow.compile()
    flow.run("one", session="ada")
    after_first = graph.get_state(THREAD).config
    flow.run("two", session="ada")
    after_second = graph.get_state(THREAD).config

    graph.invoke({"messages": ["other"]}, after_first)
    flow.run("last", session="ada")

    assert get_last_prompt(model) == ["one", "Noted.", "other", "Noted.", "last"]
    assert get_texts(graph.get_state(after_second).values) == ["one", "Noted.", "two", "Noted."]


def test_replay_from_a_step_repeats_only_the_later_steps(db, model):
    model.set_rules(*TEAM_RULES)
    graph = load(build_team("Writer").to_export(), db=db).compile()
    graph.invoke({"messages": ["Go"]}, THREAD)
    before_writer = next(item for item in graph.get_state_history(THREAD) if item.next == ("Writer",))

    assert get_texts(graph.invoke(None, before_writer.config)) == ["Go", "Written."]
    assert len(model.requests) == 5

    fork = graph.update_state(before_writer.config, {"messages": [("user", "In verse.")]})
    assert get_texts(graph.invoke(None, fork)) == ["Go", "In verse.", "Written."]
    assert get_texts(graph.get_state(THREAD).values) == ["Go", "In verse.", "Written."]


def test_replay_asks_for_approval_again(db, model):
    model.set_rules(*build_payment_rules())
    graph = load_flow(APPROVAL, db).compile()
    graph.invoke({"messages": ["Pay Ada"]}, THREAD)
    paused = graph.get_state(THREAD).config
    graph.invoke(Command(resume="approve"), THREAD)

    assert graph.invoke(Command(resume="approve"), paused)["__interrupt__"]
    assert read_payments() == ["ada"]
    graph.invoke(Command(resume="approve"), paused)
    assert read_payments() == ["ada", "ada"]


@pytest.mark.parametrize("starter", ["run", "graph"])
def test_failed_run_is_resumed_or_abandoned(db, model, starter):
    flow = load_chat(model, db)
    graph = flow.compile()

    def fail_turn(question):
        model.set_rules({"times": 1, "status": 400}, {"text": "Noted."})
        with pytest.raises(RunError):
            flow.run(question, session="ada") if starter == "run" else graph.invoke({"messages": [question]}, THREAD)

    fail_turn("resumed")
    graph.invoke(None, THREAD)
    fail_turn("abandoned")

    assert get_texts(graph.invoke({"messages": ["last"]}, THREAD)) == ["resumed", "Noted.", "last", "Noted."]
    assert get_last_prompt(model) == ["resumed", "Noted.", "last"]


def test_unknown_checkpoint_is_refused(db, model):
    flow = load_chat(model, db)
    flow.run("one", session="ada")
    with pytest.raises(FlowError, match='no checkpoint "missing"'):
        flow.compile().invoke({"messages": ["two"]}, {"configurable": {"thread_id": "ada", "checkpoint_id": "missing"}})


def test_deleting_a_thread_deletes_the_session(db, model):
    flow = load_chat(model, db)
    graph = flow.compile()
    graph.invoke({"messages": ["one"]}, THREAD)
    graph.update_state(THREAD, {"messages": ["note"]})

    flow.checkpointer.delete_thread("ada")

    assert (load_sessions(flow), list(flow.checkpointer.list(None))) == ({}, [])
    flow.run("two", session="ada")
    assert get_last_prompt(model) == ["two"]


def test_copied_session_keeps_its_edits_and_its_pause(db, model):
    model.set_rules(*build_payment_rules())
    source, target = (load_flow(APPROVAL, location, id="flow") for location in ("source.db", db))
    source.compile().update_state(THREAD, {"messages": ["seed"]})
    source.compile().invoke({"messages": ["Pay Ada"]}, THREAD)
    session = Session(source.id, "ada")

    asyncio.run(copy_session(source.get_database(), session, target.get_database(), session))

    assert target.compile().get_state(THREAD) == source.compile().get_state(THREAD)
    assert target.resume("approve", session="ada").text == "Paid in full."
    assert get_last_prompt(model)[:2] == ["seed", "Pay Ada"]


def test_checkpoints_contain_no_secret(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", secret := "sk-0123456789abcdefghij")
    model.set_rules(*TEAM_RULES)
    graph = load(build_team("Writer").to_export(), db="team.db").compile(interrupt_before=["Writer"])
    graph.invoke({"messages": [f"My key is {secret}"]}, THREAD)
    assert all(secret.encode() not in path.read_bytes() for path in Path().glob("team.db*"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["chain", "team"])
def test_graph_turns_take_at_most_five_times_their_text(model, kind):
    flow = load((build_chat() if kind == "chain" else build_team("Writer")).to_export(), db="long.db")
    graph, generator = flow.compile(), random.Random(0)
    for _ in range(200):
        question, answer = (generator.randbytes(512).hex() for _ in range(2))
        model.set_rules(*build_routing_rules("writer"), {"text": answer})
        graph.invoke({"messages": [question]}, THREAD)
    size = sum(path.stat().st_size for path in Path().glob("long.db*"))
    assert size <= 5 * 200 * 2048
