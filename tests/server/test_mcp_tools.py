"""Flows as MCP tools, called by the `mcp` client in both eras of the protocol."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from hashlib import sha256

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from tests.server.test_auth import build_keys
from tests.support.agentflow import AgentflowBuilder
from tests.support.durable import ROOT
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flow_kinds import SAMPLES, build_answer_rules
from tests.support.flowise import build_chat, build_routing_rules, build_team, get_request_text
from tests.support.protocols import PAYMENT_RULES, build_choice_flow
from tests.support.server import build_approval_flow, build_auth_header, save_flows, serve_flows, wait_until

parametrize_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])
ACCEPT = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@asynccontextmanager
async def connect_client(server, key=None, path="/mcp", **options):
    async with (
        httpx2.AsyncClient(headers=build_auth_header(key), trust_env=False, verify=False, timeout=60) as http_client,
        Client(streamable_http_client(server.url + path, http_client=http_client), **options) as client,
    ):
        yield client


def create_elicitation_callback(requests, action, content=None):
    async def answer_elicitation(_context, params):
        requests.append(params)
        return types.ElicitResult(action=action, content=content)

    return answer_elicitation


def get_text(result):
    [block] = result.content
    return block.text


async def list_tool_names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


@parametrize_eras
async def test_each_kind_of_flow_is_a_tool(model, mode):
    model.set_rules(*build_answer_rules())
    with serve_flows({kind: sample.export for kind, sample in SAMPLES.items()}) as server:
        async with connect_client(server, mode=mode) as client:
            tools = (await client.list_tools()).tools
            answers = {tool.name: get_text(await client.call_tool(tool.name, {"question": "Hi"})) for tool in tools}
    assert answers == dict.fromkeys(SAMPLES, "Done.")
    assert all(list(tool.input_schema["properties"]) == ["question", "session"] for tool in tools)
    assert {(tool.annotations.read_only_hint, tool.annotations.destructive_hint) for tool in tools} == {(False, True)}


@parametrize_eras
async def test_progress_reports_each_step(model, mode):
    model.set_rules(*build_routing_rules("writer"), {"text": "Bees."})
    notifications = []

    async def record_progress(progress, _total, message):
        notifications.append((progress, message))

    with serve_flows({"team": build_team("Writer")}) as server:
        async with connect_client(server, mode=mode) as client:
            await client.call_tool("team", {"question": "Hi"}, progress_callback=record_progress)
    assert [progress for progress, _ in notifications] == [1, 2, 3, 4, 5, 6]
    assert [message for _, message in notifications[2:4]] == ["Writer started", "Writer finished"]


async def test_keys_see_only_their_flows_and_sessions(model):
    settings = {"server": {"keys": build_keys(ada={}, bob={"flows": ["chat"]})}}
    with serve_flows({"chat": build_chat(), "my plans": build_chat()}, settings=settings) as server:
        assert server.post("/mcp", json=LIST_TOOLS, headers=ACCEPT).status_code == 401
        async with connect_client(server, "ada") as ada, connect_client(server, "bob") as bob:
            assert (await list_tool_names(ada), await list_tool_names(bob)) == (["chat", "my_plans"], ["chat"])
            session = (await ada.call_tool("chat", {"question": "My secret"})).structured_content["session"]
            await bob.call_tool("chat", {"question": "Tell me", "session": session})
            await ada.call_tool("chat", {"question": "Tell me", "session": session})
            with pytest.raises(MCPError, match="There is no tool 'my_plans'"):
                await bob.call_tool("my_plans", {"question": "Hi"})
    assert ["My secret" in get_request_text(request) for request in model.requests] == [True, False, True]


async def test_tool_names_are_valid_and_distinct():
    with serve_flows(
        dict.fromkeys(["v1.2", "a b", "a_b", "客服", "销售", "x" * 200], build_chat()), dry_run=True
    ) as server:
        async with connect_client(server) as client:
            names = {tool.title: tool.name for tool in (await client.list_tools()).tools}
            assert not (await client.call_tool(names["客服"], {"question": "Hi"})).is_error
    assert (names["v1.2"], names["a_b"], len(set(names.values()))) == ("v1.2", "a_b", 6)
    assert all(re.fullmatch(r"[\w.-]{1,128}", name, re.ASCII) for name in names.values())


@parametrize_eras
async def test_pause_is_answered_by_the_next_call_of_its_session(model, mode):
    model.set_rules(*PAYMENT_RULES)
    with serve_flows({"pay": build_approval_flow()}) as server:
        async with connect_client(server, mode=mode) as client:
            paused = await client.call_tool("pay", {"question": "Pay"})
            session = paused.structured_content["session"]
            finished = await client.call_tool("pay", {"question": "Yes", "session": session})
    assert all(part in get_text(paused) for part in (session, 'calculator({"input":"6*7"})', "Yes, No"))
    assert [pause["kind"] for pause in paused.structured_content["pauses"]] == ["approval"]
    assert (get_text(finished), finished.structured_content["pauses"]) == ("Paid.", [])


@pytest.mark.parametrize(
    ("action", "content", "is_paid", "is_paused"),
    [
        ("accept", {"approved": True}, True, False),
        ("accept", {"approved": False}, False, False),
        ("accept", {}, False, True),
        ("decline", None, False, False),
        ("cancel", None, False, True),
    ],
)
async def test_approval_is_elicited(model, action, content, is_paid, is_paused):
    model.set_rules(*PAYMENT_RULES)
    requests = []
    with serve_flows({"pay": build_approval_flow()}) as server:
        callback = create_elicitation_callback(requests, action, content)
        async with connect_client(server, elicitation_callback=callback) as client:
            text = get_text(await client.call_tool("pay", {"question": "Pay"}))
    [request] = requests
    assert 'calculator({"input":"6*7"})' in request.message
    assert (text == "Paid.", "The run is paused" in text) == (is_paid, is_paused)


async def test_calling_model_cannot_approve_if_the_client_can_ask_its_user(model):
    model.set_rules(*PAYMENT_RULES)
    requests = []
    with serve_flows({"pay": build_approval_flow()}) as server:
        async with connect_client(
            server, elicitation_callback=create_elicitation_callback(requests, "cancel")
        ) as client:
            texts = [
                get_text(await client.call_tool("pay", {"question": question, "session": "s"}))
                for question in ("Pay", "Yes", "No")
            ]
    assert ["The run is paused" in text for text in texts] == [True, True, False]
    assert (len(requests), texts[-1]) == (2, "Not paid.")


async def test_form_is_elicited_unless_it_has_a_password():
    def build_form_flow(*fields):
        canvas = FastGPTBuilder()
        canvas.add_answer("Thanks.", canvas.add_form("Who?", list(fields), canvas.start))
        return canvas

    age = {"key": "age", "label": "Age", "type": "numberInput", "required": True, "description": "In years"}
    pets = {"key": "pets", "label": "Pets", "type": "multipleSelect", "list": [{"label": "Cat", "value": "Cat"}]}
    flows = {"form": build_form_flow(age, pets), "login": build_form_flow({"key": "pin", "type": "password"})}
    requests = []
    with serve_flows(flows) as server:
        callback = create_elicitation_callback(requests, "accept", {"age": 36, "pets": ["Cat"]})
        async with connect_client(server, elicitation_callback=callback) as client:
            assert get_text(await client.call_tool("form", {"question": "Hi"})) == "Thanks."
            assert "JSON text with this schema" in get_text(await client.call_tool("login", {"question": "Hi"}))
    [request] = requests
    assert request.requested_schema["properties"] == {
        "age": {"type": "number", "title": "Age", "description": "In years"},
        "pets": {"type": "array", "title": "Pets", "items": {"type": "string", "enum": ["Cat"]}},
    }


async def test_legacy_http_client_gets_the_pause_as_text():
    """A stateless server cannot receive the response to a request of its own."""
    with serve_flows({"pick": build_choice_flow()}) as server:
        callback = create_elicitation_callback([], "cancel")
        async with connect_client(server, mode="legacy", elicitation_callback=callback) as client:
            assert "Tea, Coffee" in get_text(await client.call_tool("pick", {"question": "Hi"}))


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_client_of_an_earlier_version_approves_only_with_an_answer_in_the_session(model, version):
    model.set_rules(*PAYMENT_RULES)
    with serve_flows({"pay": build_approval_flow()}) as server:

        def send_request(method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            response = server.post("/mcp", json=message, headers=ACCEPT | {"MCP-Protocol-Version": version})
            return json.loads(response.text.partition("data:")[2])["result"]

        client_fields = {"capabilities": {"elicitation": {}}, "clientInfo": {"name": "test", "version": "1"}}
        assert send_request("initialize", protocolVersion=version, **client_fields)["protocolVersion"] == version
        results = [
            send_request("tools/call", name="pay", arguments={"question": question, "session": session})
            for question, session in [("Pay", "a"), ("Yes", "b"), ("Why?", "a"), ("Yes", "a")]
        ]
    assert [result["content"][0]["text"] == "Paid." for result in results] == [False, False, False, True]


async def test_request_state_does_not_open_another_keys_pause(model):
    model.set_rules(*PAYMENT_RULES)
    callback, approval = create_elicitation_callback([], "cancel"), {"action": "accept", "content": {"approved": True}}
    settings = {"server": {"keys": build_keys(ada={}, bob={})}}
    with serve_flows({"pay": build_approval_flow()}, settings=settings) as server:
        async with connect_client(server, "ada", elicitation_callback=callback) as ada:
            paused = await ada.session.call_tool("pay", {"question": "Pay"}, allow_input_required=True)
            retry = {"input_responses": {"answer": types.ElicitResult(**approval)}}
            async with connect_client(server, "bob") as bob:
                refused = await bob.session.call_tool("pay", {}, request_state=paused.request_state, **retry)
            malformed = await ada.session.call_tool("pay", {}, request_state="{", **retry)
            finished = await ada.session.call_tool("pay", {}, request_state=paused.request_state, **retry)
    assert (refused.is_error, malformed.is_error, get_text(finished)) == (True, True, "Paid.")


async def test_flow_that_starts_with_a_form_takes_it_as_an_argument():
    canvas = AgentflowBuilder(startInputType="formInput", formInputTypes=[{"type": "number", "name": "age"}])
    canvas.add_reply("Age {{ $form.age }}", canvas.start)
    with serve_flows({"form": canvas}) as server:
        async with connect_client(server) as client:
            [tool] = (await client.list_tools()).tools
            assert get_text(await client.call_tool("form", {"form": {"age": 36}})) == "Age 36"
    assert tool.input_schema["properties"]["form"]["properties"]["age"]["type"] == "number"


async def test_flow_token_is_valid_only_at_the_flows_address(model):
    model.set_rules({"text": "Hello."})
    flow_settings = {"id": "f1", "public": True, "mcp_tool": "ask", "mcp_token_sha256": sha256(b"token").hexdigest()}
    settings = {"server": {"keys": build_keys(ada={})}, "flow": {"chat": {"server": flow_settings}}}
    with serve_flows({"chat": build_chat(), "other": build_chat()}, settings=settings) as server:
        for key in ("token", "ada"):
            async with connect_client(server, key, "/api/v1/mcp/f1") as client:
                assert await list_tool_names(client) == ["ask"]
                assert get_text(await client.call_tool("ask", {"question": "Hi"})) == "Hello."
        for path, key in [("/api/v1/mcp/f1", None), ("/api/v1/mcp/other", "token"), ("/mcp", "token")]:
            response = server.post(path, json=LIST_TOOLS, headers=ACCEPT | build_auth_header(key))
            assert (response.status_code, response.json()["error"]["code"]) == (401, -32001)
        assert server.post_prediction("other", key="token").status_code == 401


async def test_failures_are_tool_errors(model):
    model.set_rules({"text": "", "finish": "content_filter"})
    with serve_flows({"chat": build_chat()}, settings={"server": {"rate": 1}}) as server:
        async with connect_client(server) as client:
            results = [
                await client.call_tool("chat", arguments)
                for arguments in ({}, {"question": ["Hi"]}, {"question": "Hi"}, {"question": "Hi"})
            ]
    for result, expected in zip(results, ("question", "question", "content filter", "1 requests"), strict=True):
        assert (result.is_error, expected in get_text(result)) == (True, True)


def test_bad_requests_get_json_rpc_errors():
    with serve_flows({"chat": build_chat()}, settings={"limits": {"request_values": 50}}) as server:
        responses = [
            server.post("/mcp/", content="{", headers=ACCEPT),
            server.post("/mcp", json=LIST_TOOLS | {"params": {"padding": [0] * 100}}, headers=ACCEPT),
            server.post("/mcp", json=LIST_TOOLS, headers=ACCEPT | {"Origin": "https://other.example"}),
            server.post("/api/v1/mcp/unknown", json=LIST_TOOLS, headers=ACCEPT),
            server.get("/mcp", headers=ACCEPT),
            server.post("/mcp", content="{}", headers=ACCEPT | {"Content-Type": "text/plain"}),
        ]
    assert [(response.status_code, response.json()["error"]["code"]) for response in responses] == [
        *((400, -32700), (413, -32600), (403, -32001), (404, -32001), (405, -32600), (415, -32600))
    ]


@parametrize_eras
async def test_disconnect_cancels_the_run(model, mode):
    model.set_rules({"text": "Late.", "delay": 60})
    with serve_flows({"chat": build_chat()}) as server:
        async with connect_client(server, mode=mode) as client:
            call = asyncio.create_task(client.call_tool("chat", {"question": "Hi"}))
            await asyncio.to_thread(wait_until, lambda: model.requests)
            call.cancel()
            await asyncio.wait([call])
        wait_until(lambda: 'outcome="cancelled"' in server.get("/metrics").text)
        assert server.app.state.context.rate_limiter.active_run_count == 0


@pytest.mark.slow
async def test_stdio_command_elicits_a_choice():
    save_flows("flows", pick=build_choice_flow())
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "orchestrator", "mcp", "flows"], env=os.environ | {"PYTHONPATH": ROOT}
    )
    requests = []
    callback = create_elicitation_callback(requests, "accept", {"answer": "Tea"})
    async with Client(command, mode="legacy", elicitation_callback=callback) as client:
        assert get_text(await client.call_tool("pick", {"question": "Hi"})) == "Tea it is."
    assert requests[0].requested_schema["properties"]["answer"]["enum"] == ["Tea", "Coffee"]


@pytest.mark.slow
def test_server_starts_without_the_protocol_packages():
    script = "import sys, orchestrator.server.app; print(sorted({'mcp', 'ag_ui'} & sys.modules.keys()))"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": ROOT}, text=True)
    assert output == "[]\n"
