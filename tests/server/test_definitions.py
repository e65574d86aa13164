"""The routes that read flows, variables and tools, and those that are not implemented."""

import json
from pathlib import Path

from orchestrator.cli import main
from tests.server.test_auth import build_keys
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import FlowiseBuilder, build_chat
from tests.support.server import build_auth_header, save_flows, serve_flows

TOKEN = "sk-proj-0123456789abcdefghij"
KEYS = build_keys(root={"operator": True}, ada={}, bob={"flows": ["agent"]})


def build_agent():
    canvas = FlowiseBuilder()
    tool, model = canvas.add_node("customTool", selectedTool="lookup"), canvas.add_model(phrase="open sesame")
    canvas.nodes[model.id]["data"]["inputParams"] = [{"name": "phrase", "type": "password"}]
    canvas.add_node("toolAgent", model=model, tools=[tool], systemMessage=f"PROMPT {{{{$vars.city}}}} {TOKEN}")
    return canvas


def get_as(server, key, path):
    return server.get(f"/api/v1/{path}", headers=build_auth_header(key))


def test_only_an_operator_reads_prompts_and_nobody_reads_secrets(monkeypatch):
    monkeypatch.setenv("DB_PHRASE", "correct horse")
    Path("lookup.json").write_text(json.dumps({"name": "lookup", "description": "PROMPT", "func": f"f('{TOKEN}')"}))
    settings = {
        "server": {"keys": KEYS, "public": True},
        "variables": {"city": "PROMPT", "api_key": "hunter2", "phrase": {"env": "DB_PHRASE"}, "other": TOKEN},
        "tools": {"lookup": "lookup.json", "python": "math:sqrt", "look": "missing.json"},
    }
    with serve_flows({"agent": build_agent()}, settings=settings) as server:
        for path in ("chatflows", "chatflows/agent", "public-chatflows/agent", "variables", "tools", "tools/lookup"):
            texts = {key: get_as(server, key, path).text for key in ("root", "ada", "bob", None)}
            assert [key for key, text in texts.items() if "PROMPT" in text] == ["root"], path
            assert not any(secret in texts["root"] for secret in (TOKEN, "sesame", "hunter2", "horse")), path
        assert [tool["name"] for tool in get_as(server, "ada", "tools").json()] == ["lookup", "python", "look"]
        # A key that is limited to some flows gets what those flows use.
        assert [tool["name"] for tool in get_as(server, "bob", "tools").json()] == ["lookup"]
        assert [variable["name"] for variable in get_as(server, "bob", "variables").json()] == ["city"]
        assert get_as(server, "bob", "tools/python").status_code == 404


def test_fastgpt_chat_config_is_not_published():
    chat_config = {
        "questionGuide": {"open": True, "customPrompt": "PRIVATE"},
        "variables": [{"key": "pin", "type": "password", "defaultValue": "PRIVATE"}],
    }
    flows = {"app": FastGPTBuilder().to_export() | {"chatConfig": chat_config}}
    with serve_flows(flows, settings={"server": {"keys": KEYS, "chatbot": {"title": "Shop"}}}) as server:
        for key, path in [(None, "public-chatbotConfig/app"), ("ada", "chatflows"), ("ada", "public-chatflows/app")]:
            text = get_as(server, key, path).text
            assert ("Shop" in text, "PRIVATE" in text) == (True, False), path


def test_key_in_the_path_lists_its_flows():
    settings = {"server": {"keys": KEYS}, "flow": {"open": {"server": {"public": True}}}}
    with serve_flows(dict.fromkeys(["agent", "open", "other"], build_chat()), settings=settings) as server:
        listings = [server.get(f"/api/v1/chatflows/apikey/bob{query}").json() for query in ("", "?keyonly=true")]
        assert [[record["id"] for record in listing] for listing in listings] == [["agent", "open"], ["agent"]]
        assert get_as(server, "root", "chatflows/apikey/wrong").status_code == 401


def test_listing_has_the_callers_flows_of_every_kind_of_file():
    records = [{"id": f"id-{name}", "name": name, "flowData": json.dumps(build_chat().to_export())} for name in "xy"]
    workflow = FastGPTBuilder()
    flows = {"agent": build_agent(), "workspace": records, "app": workflow, "broken": {"nodes": [{}]}}
    with serve_flows(flows, settings={"server": {"keys": KEYS}}, dry_run=True) as server:
        listed = {record["id"]: record for record in get_as(server, "root", "chatflows").json()}
        assert listed.keys() == {"agent", "app", "id-x", "id-y"}
        assert json.loads(listed["id-y"]["flowData"]) == build_chat().to_export()
        assert [record["id"] for record in get_as(server, "bob", "chatflows").json()] == ["agent"]
        page = get_as(server, "ada", "chatflows?type=CHATFLOW&page=2&limit=2").json()
        assert (len(page["data"]), page["total"]) == (1, 3)
        assert get_as(server, "root", "flow-config/app").json() == []
        Path("flows/agent.json").write_text("{")
        assert "toolAgent" in get_as(server, "root", "chatflows/agent").json()["flowData"]


def test_yaml_flow_has_a_record_and_a_flow_config():
    save_flows("flows", agent=build_agent())
    assert main(["convert", "flows/agent.json", "--to", "agent.yaml"]) == 0
    with serve_flows("agent.yaml", settings={"server": {"keys": KEYS}}, dry_run=True) as server:
        texts = [get_as(server, key, "chatflows/agent").text for key in ("root", "ada")]
        assert ["PROMPT" in text for text in texts] == [True, False]
        assert TOKEN not in texts[0]
        assert "systemMessage" in [entry["name"] for entry in get_as(server, "ada", "flow-config/agent").json()]


def test_flow_config_describes_each_kind_of_input():
    canvas = build_chat()
    options = {"type": "options", "options": [{"name": "a"}, {"name": "b"}]}
    data = canvas.nodes["chatOpenAI_0"]["data"]
    data["inputs"]["llmConfig"] = {"llm": "x", "credential": "c", "temperature": 1, "name": "n"}
    data["inputParams"] = [
        {"name": "credential", "type": "credential"},
        {"name": "pdfFile", "type": "file", "fileType": ".pdf"},
        {"name": "mode", **options},
        {"name": "rows", "type": "array", "array": [{"name": "role", **options}, {"name": "n", "type": "number"}]},
        {"name": "llm", "label": "Model", "loadConfig": True},
        {"name": "unset", "loadConfig": True},
    ]
    with serve_flows({"chat": canvas}, dry_run=True) as server:
        entries = server.get("/api/v1/flow-config/chat").json()
    assert [(entry["name"], entry["type"], entry.get("schema")) for entry in entries] == [
        ("files", ".pdf", None),
        ("mode", "a, b", None),
        ("rows", "array", {"role": "(a, b)", "n": "number"}),
        ("llmConfig", "json", {"temperature": "number", "name": "string"}),
    ]


def test_omitted_route_says_that_it_is_not_implemented():
    with serve_flows({"chat": build_chat()}, dry_run=True) as server:
        for line in (
            "PUT chatflows/chat",
            "GET credentials",
            "GET text-to-speech/voices",
            "DELETE executions/1",
            "POST vector/internal-upsert/chat",
        ):
            method, path = line.split()
            response = server.request(method, f"/api/v1/{path}")
            assert (response.status_code, "does not implement" in response.json()["message"]) == (404, True)
        assert server.get("/api/v1/nonsense").json()["message"] == "Not Found"
        assert server.post("/api/v1/chatflows-streaming/chat").status_code == 405
