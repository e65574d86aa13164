"""Stored traces: their model calls, their size, failed turns and usage."""

import asyncio
import random
import string
from pathlib import Path

import pytest

from orchestrator import RunError, Settings
from orchestrator.core.types.json_codec import encode_json
from orchestrator.storage.turn_details import load_details
from tests.support.durable import (
    FLOWS,
    TOOLS,
    build_payment_rules,
    build_subflow_caller,
    load_flow,
    query_database,
    run_in_subprocess,
)
from tests.support.flowise import (
    FlowiseBuilder,
    SequentialBuilder,
    build_chat,
    build_routing_rules,
    build_team,
    get_request_text,
)
from tests.support.server import build_auth_header, serve_flows, wait_until
from tests.support.trace import list_model_calls, load_stored_requests

FAILURE_AFTER_TOOL = {"last": "Receipt for", "status": 400, "times": 1}


def generate_text(seed, length=1000):
    return "".join(random.Random(seed).choices(string.ascii_letters + ' "\n', k=length)).join("<>")


def build_transcript_chain():
    """Build a chain whose prompt contains the history as text."""
    builder = FlowiseBuilder()
    prompt = builder.add_node(
        "chatPromptTemplate",
        systemMessagePrompt="So far:\n{past}\nGo on.",
        humanMessagePrompt="{input}",
        promptValues={"past": "{{chat_history}}"},
    )
    memory = builder.add_node("bufferMemory")
    builder.add_node("conversationChain", model=builder.add_model(), memory=memory, chatPromptTemplate=prompt)
    return builder


def build_window_team():
    builder = FlowiseBuilder()
    return build_team("Writer", canvas=builder, memory=False, agentMemory=builder.add_node("bufferWindowMemory", k=4))


def run_turns(model, flow, turn_count):
    """Run turns of 2 KB, and return the requests of the last one."""
    for index in range(turn_count):
        model.set_rules(*build_routing_rules("Writer"), {"text": generate_text(f"answer {index}")})
        flow.run(generate_text(index), session="ada")
    return model.requests


@pytest.mark.slow
@pytest.mark.parametrize(
    "export",
    [build_chat(), build_chat("bufferWindowMemory", k=4), build_team("Writer"), build_window_team()],
    ids=["chain", "chain-window", "team", "team-window"],
)
def test_200_turns_with_traces_take_at_most_5_times_their_text(model, export, record_property):
    flow = load_flow(export, "sessions.db")

    requests = run_turns(model, flow, 200)

    ratio = sum(path.stat().st_size for path in Path().glob("sessions.db*")) / (200 * 2000)
    record_property("ratio", ratio)
    assert ratio <= 5
    assert load_stored_requests(flow, "ada")[-len(requests) :] == requests


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["transcript", "subflow", "pipeline"])
def test_stored_calls_do_not_grow_with_the_history(model, kind):
    load_flow(build_chat(), "sessions.db", file="inner.json")
    exports = {"transcript": build_transcript_chain(), "subflow": build_subflow_caller("inner")}
    builder = SequentialBuilder(memory=True)
    exports["pipeline"] = builder.add_end(builder.add_llm("Writer"))
    flow = load_flow(exports[kind], "sessions.db", settings=Settings(subflows={"inner": "inner.json"}))

    requests = run_turns(model, flow, 12)

    sql = "SELECT length(details) FROM canvas_turns WHERE flow = 'flow.json' ORDER BY number"
    sizes = [size for (size,) in query_database(flow, lambda backend: backend.execute(sql))]
    assert sizes[-1] < sizes[1] + 200
    assert generate_text(0) in get_request_text(requests[-1])
    assert load_stored_requests(flow, "ada")[-len(requests) :] == requests


@pytest.mark.slow
def test_retries_and_trimmed_requests_are_recorded(model):
    flow = load_flow(build_chat(), "sessions.db")
    run_turns(model, flow, 4)
    model.set_rules(
        {"status": 429, "headers": {"Retry-After": "0"}, "times": 1}, {"status": 413, "times": 1}, {"text": "Done."}
    )

    [step] = flow.run("Next.", session="ada").steps

    assert [call.reply for call in step.model_calls] == [None, None, {"role": "assistant", "content": "Done."}]
    assert [bool(call.error) for call in step.model_calls] == [True, True, False]
    assert len(step.model_calls[2].messages) < len(step.model_calls[0].messages)
    assert load_stored_requests(flow, "ada")[4:] == model.requests
    assert flow.sessions.get("ada").turns[-1].result.steps == [step]


def test_summary_calls_belong_to_an_unlisted_step(model):
    builder = FlowiseBuilder()
    memory = builder.add_node("conversationSummaryMemory", model=builder.add_model())
    builder.add_node("conversationChain", model=builder.add_model(), memory=memory)
    flow = load_flow(builder, "sessions.db")
    flow.run("One.", session="ada")

    result = flow.run("Two.", session="ada")

    assert [(step.node, step.listed) for step in result.steps] == [(memory.id, False), ("conversationChain_0", True)]
    assert load_stored_requests(flow, "ada") == model.requests
    assert [flow.rerun(session="ada", step=step.id).usage.calls for step in result.steps] == [2, 1]


def test_chain_that_runs_as_a_tool_has_a_step(model):
    builder = FlowiseBuilder()
    prompt = builder.add_node("promptTemplate", template="[poet] {input}")
    chain = builder.add_node("llmChain", model=builder.add_model(), prompt=prompt)
    tools = [builder.add_node("chainTool", name="poet", description="Rhymes.", baseChain=chain)]
    builder.add_node("toolAgent", model=builder.add_model(), memory=builder.add_node("bufferMemory"), tools=tools)
    call = {"calls": [{"name": "poet", "args": {"input": "Tea"}}]}
    model.set_rules({"when": "[poet]", "text": "A rhyme."}, {"last": "A rhyme.", "text": "Done."}, call)
    flow = load_flow(builder, "sessions.db")

    result = flow.run("Rhyme.", session="ada")

    nested, agent = result.steps
    assert (nested.node, nested.parent, nested.output, result.reasoning) == (chain.id, agent.id, "A rhyme.", [agent])
    assert (len(nested.model_calls), len(agent.model_calls), result.usage.calls) == (1, 2, 3)
    assert flow.rerun(session="ada", step=nested.id).usage.calls == 2


def test_secrets_are_masked_in_model_calls(model):
    flow, key = load_flow(build_chat(), "sessions.db"), "sk-scripted-0123456789"
    model.set_rules({"text": f"It is {key}"})

    [call] = flow.run(f'Is it "\n{key}"?', session="ada").steps[-1].model_calls

    assert (call.messages[-1]["content"], call.reply["content"]) == ('Is it "\n[secret]"?', "It is [secret]")
    assert key.encode() not in encode_json(flow.sessions.get("ada"))
    # The record is compressed, so a search of the database file would not find a secret in it.
    details = query_database(flow, lambda backend: load_details(backend, (flow.id, "ada")))
    assert details[1].request
    assert key.encode() not in encode_json(details)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*FLOWS, "subflow"])
def test_failed_turn_is_stored_and_usage_is_counted_once(model, kind):
    load_flow(FLOWS["team"], "sessions.db", file="inner.json")
    settings = Settings(tools=TOOLS, subflows={"inner": "inner.json"})
    flow = load_flow(FLOWS.get(kind) or build_subflow_caller("inner"), "sessions.db", settings=settings)
    model.set_rules(*build_payment_rules(FAILURE_AFTER_TOOL))
    with pytest.raises(RunError) as failure:
        flow.run("Pay Ada.", session="ada")
    assert flow.sessions.get("ada").status == "unfinished"

    resumed = flow.resume(session="ada")

    turns = flow.sessions.get("ada").turns
    assert [(turn.question, turn.error) for turn in turns] == [("Pay Ada.", str(failure.value)), ("Pay Ada.", None)]
    assert sorted(map(encode_json, (r["messages"] for r in load_stored_requests(flow, "ada")))) == sorted(
        encode_json(request["messages"]) for request in model.requests
    )
    assert failure.value.result.usage.calls + resumed.usage.calls == len(model.requests) - 1
    assert all(turn.result.usage.calls == sum(step.usage.calls for step in turn.result.steps) for turn in turns)


@pytest.mark.slow
def test_calls_before_a_kill_are_counted_once(model):
    flow = load_flow(FLOWS["team"], "sessions.db")
    model.set_rules(*build_payment_rules({"last": "Receipt for", "delay": 600, "times": 1}))
    with run_in_subprocess("sessions.db", "flow.run('Pay Ada.', session='ada')"):
        wait_until(lambda: len(model.requests) == 3)

    result = flow.resume(session="ada")

    assert result.usage.calls == len(list_model_calls(flow.sessions.get("ada").turns)) == 4
    assert [step.usage.calls for step in result.reasoning] == [1, 2, 1]


async def test_stopped_turn_is_stored_and_hidden_from_the_model(model):
    flow = load_flow(build_chat(), "sessions.db")
    model.set_rules({"when": "Slow.", "delay": 600})
    task = asyncio.create_task(flow.arun("Slow.", session="ada"))
    await asyncio.to_thread(wait_until, lambda: model.requests)
    task.cancel()
    await asyncio.wait([task])

    await flow.arun("Fast.", session="ada")

    stopped, _ = (await flow.sessions.aget("ada")).turns
    [call] = list_model_calls([stopped])
    assert (stopped.question, call.messages, call.reply) == ("Slow.", model.requests[0]["messages"], None)
    assert "stopped" in stopped.error
    assert "Slow." not in get_request_text(model.requests[1])


@pytest.mark.slow
def test_only_an_operator_gets_model_calls_and_failed_turns_are_not_listed(model, monkeypatch):
    monkeypatch.setenv("USER_KEY", "user-key-0123456789")
    monkeypatch.setenv("ADMIN_KEY", "admin-key-0123456789")
    keys = {"user": {"env": "USER_KEY"}, "admin": {"env": "ADMIN_KEY", "operator": True}}
    model.set_rules({"last": "Fail.", "status": 400}, {"text": "Hello."})
    chat = build_chat()
    chat.nodes["conversationChain_0"]["data"]["inputs"]["systemMessagePrompt"] = "Confidential."
    with serve_flows({"chat": chat}, settings={"server": {"keys": keys}}) as server:
        for name, is_operator in (("user", False), ("admin", True)):
            server.headers.update(build_auth_header(f"{name}-key-0123456789"))
            prediction = server.post_prediction("chat", "Hi.", chatId=name)
            server.post_prediction("chat", "Fail.", chatId=name)
            live = server.post("/page/flows/chat/turns", json={"question": "Again.", "session": name})
            stored = server.get("/page/flows/chat/turns", params={"session": name})
            messages = server.get("/api/v1/chatmessage/chat", params={"chatId": name})

            assert ["Confidential." in response.text for response in (live, stored)] == [is_operator] * 2
            assert "Confidential." not in prediction.text + messages.text
            assert [bool(turn["error"]) for turn in stored.json()] == [False, True, False]
            assert [message["content"] for message in messages.json()] == ["Hi.", "Hello.", "Again.", "Hello."]
            assert server.delete("/api/v1/chatmessage/chat", params={"chatId": name}).json()["affected"] == 4
            assert server.get("/page/flows/chat/turns", params={"session": name}).json() == []
