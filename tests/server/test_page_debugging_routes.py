"""Tests the routes with which the page edits, reruns and saves a flow's inputs."""

import json
from pathlib import Path

import pytest

from orchestrator import FlowSpec
from tests.support import flowise
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder
from tests.support.page_flows import build_clerk_flows
from tests.support.scripted_model import ScriptedModel
from tests.support.server import build_auth_header, serve_flows

YAML_FLOW = """flow: 1
nodes:
  gpt: {type: chatOpenAI, inputs: {modelName: gpt-4o-mini}}  # The cheapest model.
  memory: {type: bufferMemory}
  chat:
    type: conversationChain
    inputs:
      model: {ref: gpt}
      memory: {ref: memory}
"""


def get_inputs(server, node):
    return server.get("/page/flows/desk/inputs", params={"node": node}).raise_for_status().json()


def build_body(server, node, path, value):
    return {"revision": get_inputs(server, node)["revision"], "changes": [{"node": node, "path": path, "value": value}]}


def run_and_get_step(server, node):
    server.post_prediction("desk", chatId="ada").raise_for_status()
    [turn] = server.get("/page/flows/desk/turns?session=ada").json()
    return {"session": "ada", "step": next(step["id"] for step in turn["result"]["steps"] if step["node"] == node)}


def test_only_an_operator_may_use_the_routes(monkeypatch):
    monkeypatch.setenv("ADA_KEY", "for-ada")
    settings = {"server": {"public": True, "keys": {"ada": {"env": "ADA_KEY"}}}}
    with serve_flows({"desk": flowise.build_chat()}, settings=settings, allow_edits=True) as server:
        for method, route in (("GET", "step"), ("GET", "inputs"), ("PATCH", "inputs"), ("POST", "reruns")):
            url = f"/page/flows/desk/{route}"
            assert server.request(method, url).status_code == 401
            assert server.request(method, url, headers=build_auth_header("for-ada")).status_code == 403


@pytest.mark.parametrize("rule", [{"text": "Done."}, {"status": 400}])
def test_no_route_sends_a_prompt_to_a_key_without_the_operator_role(model, monkeypatch, rule):
    monkeypatch.setenv("ADA_KEY", "for-ada")
    flows, settings = build_clerk_flows(), {"server": {"keys": {"ada": {"env": "ADA_KEY"}}}}
    with serve_flows(flows, settings=settings) as server:
        server.headers.update(build_auth_header("for-ada"))
        for name in flows:
            model.set_rules(rule | {"when": "at length"})
            path = f"/page/flows/{name}"
            responses = [server.post(f"{path}/turns", json={"question": "Hi", "session": "s"}), server.get(path)]
            responses += [server.get(f"{path}/{route}?session=s") for route in ("conversation", "turns", "sessions")]
            assert any("at length" in flowise.get_request_text(request) for request in model.requests)
            assert not [response.url for response in responses if "at length" in response.raise_for_status().text]


@pytest.mark.parametrize("kind", ["chat", "agentflow"])
def test_conversation_does_not_repeat_an_uploaded_image(model, kind):
    agentflow = AgentflowBuilder()
    agentflow.add_llm("Clerk", agentflow.start, ModelConfig={"modelName": "gpt-4o", "allowImageUploads": True})
    image = {"name": "photo.png", "mime": "image/png", "data": "data:image/png;base64," + "A" * 100_000}
    with serve_flows({"chat": flowise.build_chat(), "agentflow": agentflow}) as server:
        for uploads in ([image], []):
            server.post_prediction(kind, chatId="s", uploads=uploads).raise_for_status()
        text = server.get(f"/page/flows/{kind}/conversation?session=s").text
    assert "AAAA… (100,022 characters)" in text
    assert len(text) < 20_000


def test_edited_base_url_receives_no_key(model):
    canvas = flowise.build_chat()
    canvas.nodes["chatOpenAI_0"]["data"]["inputs"]["basepath"] = ""
    with ScriptedModel() as other, serve_flows({"desk": canvas}, settings={"allow_hosts": ["127.0.0.1"]}) as server:
        body = build_body(server, "chatOpenAI_0", ["basepath"], other.url)
        server.post("/page/flows/desk/reruns", json=body | run_and_get_step(server, "conversationChain_0"))
        assert (len(other.requests), "sk-scripted" in str(other.headers)) == (1, False)


@pytest.mark.parametrize(("allow_edits", "expected_status"), [(False, 403), (True, 200)])
def test_code_without_a_sandbox_is_edited_only_with_the_option(model, allow_edits, expected_status):
    flow = AgentflowBuilder()
    clerk = flow.add_llm("Clerk", function := flow.add_function("return 1", flow.start))
    with serve_flows({"desk": flow}, settings={"nodejs": "node"}, allow_edits=allow_edits) as server:
        step = run_and_get_step(server, function.id)
        code_edit = build_body(server, function.id, ["customFunctionJavascriptFunction"], "return 2")
        prompt_edit = build_body(server, clerk.id, ["llmMessages", 0, "content"], "Be quick.")
        responses = [server.post("/page/flows/desk/reruns", json=edit | step) for edit in (code_edit, prompt_edit)]
    assert [response.status_code for response in responses] == [expected_status, 200]


def test_only_a_rerun_takes_edits(model):
    edits = {"conversationChain_0": {"systemMessagePrompt": "Be rude."}}
    body = {"question": "Hi", "edits": edits, "overrideConfig": {"edits": edits}}
    with serve_flows({"desk": flowise.build_chat()}) as server:
        server.post("/page/flows/desk/turns", json=body)
        server.post("/api/v1/prediction/desk", json=body)
        messages = [{"role": "user", "content": "Hi"}]
        server.post("/api/v1/chat/completions", json={"model": "desk", "messages": messages, "edits": edits})
    assert ["Be rude." in flowise.get_request_text(request) for request in model.requests] == [False] * 3


def test_fields_omit_connections_and_secrets(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-secret-of-the-shop")
    canvas = flowise.build_chat()
    canvas.nodes["chatOpenAI_0"]["data"]["inputs"] |= {
        "openAIApiKey": "sk-inline",
        "stopSequence": "a-secret-of-the-shop",
    }
    with serve_flows({"desk": canvas}) as server:
        server.app.state.context.flow_registry.find_by_name("desk").flow.environment.credentials.read_secret(
            "SHOP_TOKEN"
        )
        groups = get_inputs(server, "conversationChain_0")["groups"]
        assert server.get("/page/flows/desk/inputs?node=missing").status_code == 404
        assert server.get("/page/flows/desk/step?session=ada&step=missing").status_code == 404
    assert [field["path"] for group in groups for field in group["fields"]] == [
        ["systemMessagePrompt"],
        ["modelName"],
        ["allowImageUploads"],
    ]


@pytest.mark.parametrize(
    ("path", "value", "expected_message"),
    [(["temperature"], "warm", "temperature"), (["openAIApiKey"], "sk-new", "no editable field")],
)
def test_invalid_edit_is_neither_rerun_nor_saved(model, path, value, expected_message):
    canvas = flowise.build_chat()
    canvas.nodes["chatOpenAI_0"]["data"]["inputs"]["temperature"] = 0.5
    with serve_flows({"desk": canvas}, allow_edits=True) as server:
        body = build_body(server, "chatOpenAI_0", path, value) | run_and_get_step(server, "conversationChain_0")
        for method, route in (("POST", "reruns"), ("PATCH", "inputs")):
            response = server.request(method, f"/page/flows/desk/{route}", json=body)
            assert (response.status_code, expected_message in response.json()["message"]) == (400, True)
        assert len(server.get("/page/flows/desk/sessions").json()["sessions"]) == 1
    assert json.loads(Path("flows/desk.json").read_text()) == canvas.to_export()


def test_edit_still_applies_after_the_fork_has_paused(model):
    flow = AgentflowBuilder()
    clerk = flow.add_llm("Clerk", flow.add_human_input(flow.start)[0], system="Be slow.")
    with serve_flows({"desk": flow}) as server:
        body = build_body(server, clerk.id, ["llmMessages", 0, "content"], "Be quick.")
        rerun = server.post("/page/flows/desk/reruns", json=body | run_and_get_step(server, flow.start.id)).json()
        assert (len(rerun["result"]["pauses"]), model.requests) == (1, [])
        server.post_prediction("desk", "proceed", chatId=rerun["session"]).raise_for_status()
    assert [message["content"] for message in model.requests[0]["messages"] if message["role"] == "system"] == [
        "Be quick."
    ]


def test_saving_requires_the_option():
    with serve_flows({"desk": flowise.build_chat()}) as server:
        assert not get_inputs(server, "chatOpenAI_0")["can_save"]
        response = server.patch("/page/flows/desk/inputs", json=build_body(server, "chatOpenAI_0", ["modelName"], "o3"))
    assert (response.status_code, "--edit" in response.text) == (403, True)


def test_yaml_flow_is_saved_with_its_comments_unless_the_file_is_broken():
    (path := Path("desk.yaml")).write_text(YAML_FLOW)
    with serve_flows(path, allow_edits=True) as server:
        body = build_body(server, "chat", ["systemMessagePrompt"], "Be brief.")
        revision = server.patch("/page/flows/desk/inputs", json=body).raise_for_status().json()["revision"]
        assert path.read_text().startswith(YAML_FLOW)
        assert FlowSpec.read(path).get_node("chat").inputs["systemMessagePrompt"] == "Be brief."
        assert revision == get_inputs(server, "chat")["revision"] != body["revision"]

        path.write_text("flow: [")
        response = server.patch("/page/flows/desk/inputs", json=build_body(server, "gpt", ["modelName"], "o3"))
    assert (response.status_code, path.read_text()) == (409, "flow: [")


def test_fastgpt_export_is_saved():
    builder = FastGPTBuilder()
    builder.add_chat(builder.start, id="Clerk", systemPrompt="Be slow.")
    with serve_flows({"desk": builder}, allow_edits=True) as server:
        body = build_body(server, "Clerk", ["systemPrompt"], "Be quick.")
        server.patch("/page/flows/desk/inputs", json=body).raise_for_status()
    expected_text = json.dumps(builder.to_export()).replace("Be slow.", "Be quick.")
    assert json.loads(Path("flows/desk.json").read_text()) == json.loads(expected_text)
