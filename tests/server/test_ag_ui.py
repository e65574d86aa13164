"""AG-UI's run endpoint. `@ag-ui/client` validates each event and their order, and reduces them to messages."""

import base64
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.server.test_auth import build_keys
from tests.support.agentflow import AgentflowBuilder
from tests.support.flow_kinds import SAMPLES, build_answer_rules
from tests.support.flowise import build_chat, build_team, get_request_text
from tests.support.protocols import PAYMENT_RULES, build_choice_flow
from tests.support.server import build_approval_flow, build_auth_header, serve_flows, wait_until

CALCULATION = {"name": "calculator", "args": {"input": "6*7"}}


@pytest.fixture(scope="module")
def client_process():
    package = (
        Path(os.environ.get("NPM_CLIENTS", Path(__file__).parents[2] / "build/npm")) / "node_modules/@ag-ui/client"
    )
    if not (shutil.which("node") and package.is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("@ag-ui/client is not installed: see .ci/run")
    command = ["node", Path(__file__).with_name("ag_ui_client.cjs"), package]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        yield process


@pytest.fixture
def run_agent(client_process):
    """Return a function that runs the test's thread in the client. The client must accept the stream."""
    thread_id = uuid4().hex

    def run_in_client(server, flow, question=None, **parameters):
        url = f"{server.url}/api/v1/ag-ui/{flow}"
        command = {"url": url, "threadId": thread_id, "question": question, "parameters": parameters}
        print(json.dumps(command), file=client_process.stdin, flush=True)
        run = SimpleNamespace(**json.loads(client_process.stdout.readline()))
        assert run.warnings == []
        assert run.error is None or "status" in run.error, run.error
        return run

    run_in_client.thread_id = thread_id
    return run_in_client


def post_run(server, flow, content="Hi", *, key=None, **fields):
    body = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": content}]} | fields
    return server.post(f"/api/v1/ag-ui/{flow}", json=body, headers=build_auth_header(key))


def parse_events(response):
    return [json.loads(line.removeprefix("data: ")) for line in response.text.split("\n") if line.startswith("data: ")]


def select_values(events, event_type, field):
    return [event[field] for event in events if event["type"] == event_type]


def list_contents(run, role):
    return [message["content"] for message in run.messages if message["role"] == role and message.get("content")]


def list_tool_calls(run):
    return [call for message in run.messages for call in message.get("toolCalls", [])]


def resolve_interrupts(run, payload):
    return [{"interruptId": item["id"], "status": "resolved", "payload": payload} for item in run.interrupts]


@pytest.mark.parametrize("kind", SAMPLES)
def test_each_kind_of_flow_streams_its_steps_tools_and_answer(model, run_agent, kind):
    sample = SAMPLES[kind]
    model.set_rules(*build_answer_rules({"offered": "calculator", "unless": "42", "calls": [CALCULATION]}))
    with serve_flows({kind: sample.export}) as server:
        run = run_agent(server, kind, "Hi")
    assert list_contents(run, "assistant") == [run.messages[-1]["content"]] == [run.events[-1]["result"]] == ["Done."]
    assert sample.agent in select_values(run.events, "STEP_FINISHED", "stepName")
    assert list_contents(run, "tool") == (["42"] if sample.tool else [])
    assert sum(usage["totalTokens"] for usage in run.events[-1]["usage"]) == 15 * len(model.requests)


def test_parallel_workers_have_separate_messages(model, run_agent):
    names = ["Cook", "Baker"]
    model.set_rules(
        {"when": "[boss]", "unless": "Reply", "data": {"reasoning": "Both.", "next": names, "instructions": "Go."}},
        {"when": "[boss]", "data": {"reasoning": "Done.", "next": ["FINISH"], "instructions": ""}},
        *({"when": f"[{name}]", "text": f"Reply of the {name}", "gap": 0.01} for name in names),
    )
    with serve_flows({"team": build_team(*names)}, settings={"parallel_workers": True}) as server:
        run = run_agent(server, "team", "Feed us")
    subagents = {event["subagentRunId"]: event["name"] for event in run.events if event["type"] == "SUBAGENT_STARTED"}
    reasoning = [(subagents[message["subagentRunId"]], message["content"]) for message in run.messages[1:-1]]
    assert [text for _, text in reasoning[:2]] == ["Both.\n\nCook: Go.", "Baker: Go."]
    assert sorted(reasoning[2:4]) == [("Baker", "Reply of the Baker"), ("Cook", "Reply of the Cook")]
    assert list_contents(run, "assistant") == ["Reply of the Baker"]


def test_concurrent_namesakes_share_a_step_and_repeated_call_ids_stay_distinct(model, run_agent):
    call = {"index": 0, "id": "call_0", "function": {"name": "calculator", "arguments": '{"input":"6*7"}'}}
    chunk = {"choices": [{"delta": {"reasoning_content": "Hmm.", "tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    stream = {"raw": f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", "headers": {"Content-Type": "text/event-stream"}}
    model.set_rules({"last": "42", "text": "Done."}, stream)
    canvas = AgentflowBuilder()
    canvas.add_reply("Both done.", *(canvas.add_agent("Clerk", canvas.start, tools=["calculator"]) for _ in range(2)))
    with serve_flows({"twins": canvas}) as server:
        run = run_agent(server, "twins", "Hi")
    call_ids = {call["id"] for call in list_tool_calls(run)}
    assert (len(call_ids), set(select_values(run.events, "TOOL_CALL_RESULT", "toolCallId"))) == (2, call_ids)
    assert list_contents(run, "reasoning").count("Hmm.") == 2


def test_state_is_streamed(model, run_agent):
    canvas = AgentflowBuilder(state={"a/b": "old"})
    canvas.add_function("return 1", canvas.start, update={"a/b": "new"})
    with serve_flows({"state": canvas}) as server:
        run = run_agent(server, "state", "Hi")
        stateless_events = parse_events(post_run(server, "state"))
    assert select_values(run.events, "STATE_DELTA", "delta")[-1] == [{"op": "add", "path": "/a~1b", "value": "new"}]
    assert run.state == {"a/b": "new"}
    assert next(event for event in stateless_events if event["type"].startswith("STATE"))["type"] == "STATE_SNAPSHOT"


@pytest.mark.parametrize(
    ("entry", "tool_result"),
    [
        ({"status": "resolved", "payload": {"approved": True}}, "42"),
        ({"status": "resolved", "payload": "yes"}, "42"),
        ({"status": "resolved", "payload": {"approved": False}}, "The call has no result."),
        ({"status": "cancelled"}, "The call has no result."),
    ],
)
def test_approval_is_an_interrupt_of_its_tool_call(model, run_agent, entry, tool_result):
    model.set_rules(*PAYMENT_RULES)
    with serve_flows({"pay": build_approval_flow()}) as server:
        [interrupt] = run_agent(server, "pay", "Pay").interrupts
        run = run_agent(server, "pay", resume=[{"interruptId": interrupt["id"], **entry}])
    assert [call["id"] for call in list_tool_calls(run)] == [interrupt["toolCallId"]]
    assert (list_contents(run, "tool"), run.interrupts) == ([tool_result], [])


def test_one_run_answers_all_interrupts(model, run_agent):
    canvas = AgentflowBuilder()
    for name in ("Left", "Right"):
        canvas.add_agent(name, canvas.start, guarded=["calculator"])
    model.set_rules(*PAYMENT_RULES)
    with serve_flows({"pay": canvas}) as server:
        paused = run_agent(server, "pay", "Pay")
        run = run_agent(server, "pay", resume=resolve_interrupts(paused, True))
    assert (len(paused.interrupts), run.interrupts, list_contents(run, "tool")) == (2, [], ["42", "42"])
    assert sum(usage["totalTokens"] for usage in run.events[-1]["usage"]) == 30


def test_choice_stays_open_until_it_has_a_valid_answer(run_agent):
    with serve_flows({"pick": build_choice_flow()}) as server:
        paused = run_agent(server, "pick", "Hi")
        [interrupt] = paused.interrupts
        invalid = run_agent(server, "pick", resume=resolve_interrupts(paused, {"answer": "Milk"}))
        cancelled = run_agent(server, "pick", resume=[{"interruptId": interrupt["id"], "status": "cancelled"}])
        finished = run_agent(server, "pick", resume=resolve_interrupts(paused, {"answer": "Tea"}))
    assert interrupt["responseSchema"]["properties"]["answer"]["enum"] == ["Tea", "Coffee"]
    assert (invalid.error["status"], "Tea, Coffee" in invalid.error["payload"]["message"]) == (400, True)
    assert (cancelled.interrupts, finished.messages[-1]["content"]) == ([interrupt], "Tea it is.")


def test_failure_and_abort_end_the_run(model, run_agent):
    model.set_rules({"last": "Bad", "text": "", "finish": "content_filter"}, {"text": "Late.", "delay": 60})
    with serve_flows({"chat": build_chat()}) as server, ThreadPoolExecutor() as executor:
        assert select_values(run_agent(server, "chat", "Bad").events, "RUN_ERROR", "code") == ["refusal"]
        aborted = executor.submit(run_agent, server, "chat", "Slow")
        wait_until(lambda: len(model.requests) == 2)
        server.put(f"/api/v1/chatmessage/abort/chat/{run_agent.thread_id}").raise_for_status()
        assert aborted.result().events[-1]["outcome"] == {"type": "cancelled"}


def test_client_without_a_protocol_version_gets_no_subagent_events(model):
    model.set_rules(*build_answer_rules())
    with serve_flows({"team": SAMPLES["team"].export}) as server:
        response = post_run(server, "team", tools=[{"name": "paint", "description": "Paints."}])
    assert ("subagent" in response.text.lower(), "REASONING_MESSAGE_CONTENT" in response.text) == (False, True)
    assert select_values(parse_events(response), "CUSTOM", "value")[0].startswith("`tools` was ignored")


def test_keys_have_separate_threads_and_interrupts(model):
    model.set_rules(*PAYMENT_RULES)
    settings = {"server": {"keys": build_keys(ada={}, bob={}, eve={"flows": []})}}
    with serve_flows({"pay": build_approval_flow()}, settings=settings) as server:
        assert [post_run(server, "pay", key=key).status_code for key in (None, "eve")] == [401, 403]
        [interrupt] = parse_events(post_run(server, "pay", "Pay my secret", key="ada"))[-1]["outcome"]["interrupts"]
        entry = {"interruptId": interrupt["id"], "status": "resolved", "payload": True}
        assert post_run(server, "pay", key="bob", resume=[entry]).json()["code"] == "not-paused"
        post_run(server, "pay", "Yes", key="bob")
        assert "secret" not in get_request_text(model.requests[-1])
        edited_entry = entry | {"payload": {"approved": True, "editedArgs": {"input": "1"}}}
        assert post_run(server, "pay", key="ada", resume=[edited_entry]).status_code == 400
        assert parse_events(post_run(server, "pay", key="ada", resume=[entry]))[-1]["result"] == "Paid."


def test_message_parts_become_uploads(model):
    notes = {"type": "data", "mimeType": "text/plain", "value": base64.b64encode(b"Bees dance.").decode()}
    parts = [
        {"type": "text", "text": "Read this."},
        {"type": "document", "source": notes, "metadata": {"filename": "notes.txt"}},
        {"type": "image", "source": {"type": "url", "value": "https://images.example/bee.png"}},
    ]
    canvas = build_chat()
    canvas.nodes["chatOpenAI_0"]["data"]["inputs"]["allowImageUploads"] = True
    with serve_flows({"chat": canvas}) as server:
        post_run(server, "chat", parts)
    sent = json.dumps(model.requests[0]["messages"])
    assert all(text in sent for text in ("Read this.", "<doc name='notes.txt'>Bees dance.", "images.example/bee.png"))


def test_bad_input_is_a_run_error_with_status_400():
    invalid_fields = [
        {"threadId": ""},
        {"threadId": "x" * 2000},
        {"messages": []},
        {"messages": [{"role": "robot"}]},
        {"forwardedProps": {"vars": 1}},
        {"content": [{"type": "video", "source": {"type": "url", "value": "https://videos.example/bee"}}]},
        {"content": [{"type": "image", "source": {"type": "data", "mimeType": "image/png", "value": "é"}}]},
    ]
    with serve_flows({"chat": build_chat()}, dry_run=True) as server:
        responses = [post_run(server, "chat", **fields) for fields in invalid_fields]
        responses.append(server.post("/api/v1/ag-ui/chat", content="{"))
    assert {(response.status_code, response.json()["type"]) for response in responses} == {(400, "RUN_ERROR")}
