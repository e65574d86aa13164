"""An import brings files, leads, follow-up prompts and store credentials, and reports what it cannot bring."""

import json
from pathlib import Path
from uuid import uuid4

import pytest

from orchestrator import check
from orchestrator.cli import main
from tests.importing.installation import encrypt_credential
from tests.importing.test_history import KEY
from tests.importing.test_import_command import SETTINGS_FILE, read_settings
from tests.importing.test_secrets import SECRET, find_files_containing
from tests.support.flowise import build_chat, get_request_text
from tests.support.retrieval import build_qa_flow, write_documents


def build_upload(name, type_="stored-file"):
    return {"type": type_, "name": name, "mime": "image/png"}


@pytest.mark.slow
def test_files_are_added_to_turns_of_earlier_import(flowise, run_import, serve_imported):
    flow = flowise.add_flow("Chat", build_chat())
    flowise.add_turn(flow, "Look", "A cat.", uploads=[build_upload("cat: 1.png"), build_upload("../d/dog.png")])
    flowise.add_turn(flow, "Thanks", "Welcome.")
    assert "not found: 2 (cat: 1.png, ../d/dog.png)" in run_import()["flows"][0]["notes"][0]
    storage = write_documents({f"org/{flow}/c/cat 1.png": b"cat", f"org/{flow}/d/dog.png": b"dog"}, "bucket")
    reports = [run_import("flowise", "--storage", storage)["flows"][0] for _ in range(2)]
    assert [report["files_added"] for report in reports] == [1, 0]
    assert "not found: 1 (../d/dog.png)" in reports[0]["notes"][0]
    with serve_imported() as server:
        params = {"chatflowId": flow, "chatId": "c", "fileName": "cat: 1.png"}
        assert server.get("/api/v1/get-upload-file", params=params).content == b"cat"
        messages = server.get(f"/api/v1/chatmessage/{flow}").json()
        assert [message["content"] for message in messages if message.get("fileUploads")] == ["Look"]


@pytest.mark.slow
def test_report_names_key_that_lists_public_messages_and_leads(flowise, run_import, serve_imported):
    flowise.insert_row("apikey", apiKey=KEY, keyName="Web")
    flow = flowise.add_flow("Chat", build_chat(), chatbotConfig={"leads": {"status": True}})
    flowise.add_turn(flow, "Hi", "Hello")
    flowise.insert_row("lead", chatflowid=flow, chatId="c", email="ada@example.com", createdDate="2026-03-01 10:00:00")

    def list_records():
        with serve_imported() as server:
            server.headers["Authorization"] = f"Bearer {KEY}"
            return [server.get(f"/api/v1/{route}/{flow}").json() for route in ("chatmessage", "leads")]

    [report] = run_import()["flows"]
    assert report["notes"][-1].startswith("No key can list") and report["notes"][-1].endswith(": web.")
    assert (report["leads_added"], list_records()) == (1, [[], []])
    SETTINGS_FILE.write_text(SETTINGS_FILE.read_text().replace("[server.keys.web]", "[server.keys.web]\noperator=true"))
    [report] = run_import()["flows"]
    assert report["notes"][-1] == "Only these operator keys can list the flow's public messages and leads: web."
    messages, [lead] = list_records()
    assert (report["leads_added"], len(messages)) == (0, 2)
    assert (lead["email"], lead["createdDate"]) == ("ada@example.com", "2026-03-01T10:00:00.000Z")


@pytest.mark.slow
def test_follow_up_prompts_continue_with_their_credential(flowise, run_import, serve_imported, model):
    provider = {"modelName": "gpt-4o-mini", "prompt": "After {history}", "temperature": "0.9"}
    provider["credentialId"] = flowise.add_credential("openAIApi", openAIApiKey=SECRET)
    config = {"status": True, "selectedProvider": "chatOpenAI", "chatOpenAI": provider}
    flow = flowise.add_flow("Chat", build_chat(), followUpPrompts=config)
    flowise.add_turn(flow, "Hi", "Hello", followUpPrompts=["Why?"])
    assert run_import()["flows"][0]["notes"] == []
    model.set_rules({"times": 1, "text": "Fine."})
    with serve_imported() as server:
        assert json.loads(server.get(f"/api/v1/chatmessage/{flow}").json()[1]["followUpPrompts"]) == ["Why?"]
        server.post_prediction(flow).raise_for_status()
    assert "After Fine." in get_request_text(model.requests[-1])
    assert (model.requests[-1]["temperature"], model.headers[-1]["authorization"]) == (0.9, f"Bearer {SECRET}")


def test_webhook_secret_is_bound_to_its_flow(flowise, run_import):
    flowise.add_flow("Hook", build_chat(), webhookSecret=encrypt_credential({"secret": SECRET}))
    run_import()
    variable = read_settings()["flow"]["hook"]["credentials"]["WEBHOOK_SECRET"]
    assert f'{variable}="{SECRET}"' in Path("imported/secrets.env").read_text()
    assert find_files_containing(SECRET) == ["secrets.env"]


def test_report_names_each_loss(flowise, capsys):
    limit = {"rateLimit": {"limitMax": 1, "limitDuration": 1, "limitMsg": "Slow down."}}
    origins = {"allowedOrigins": ["https://shop.example"], "allowedOriginsError": "No."}
    ollama = {"status": True, "selectedProvider": "ollama", "ollama": {"modelName": "m", "baseUrl": "http://gpu:1"}}
    flow = flowise.add_flow("Chat", build_chat(), apiConfig=limit, chatbotConfig=origins, followUpPrompts=ollama)
    flowise.add_flow("Other", build_chat(), followUpPrompts={"status": True}, webhookSecretConfigured=True)
    flowise.add_turn(flow, "Draw", "Here.", uploads=[build_upload("a.png", "url")], artifacts=[{"type": "png"}])
    flowise.add_turn(flow, "Again", "No.", artifacts=[])
    flowise.add_turn(str(uuid4()), "Hi", "Hello")
    details = {"name": "Ann", "model": "gpt-4o", "tools": ["file_search"]}
    export = {"CustomTemplate": [{"id": "t"}], "Assistant": [{"id": "a", "details": details}]}
    Path("export.json").write_text(json.dumps(export | {"DocumentStore": [{"id": "s", "loaders": [{"id": "l"}]}]}))
    assert main(["import", "flowise", "export.json"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    losses = [
        *("rate limit's custom message", "domain that is not allowed", "Ollama at http://gpu:1", "no known model"),
        *("webhook's secret", "did not store as a file (1)", "generated images and files (1)", "messages (2)"),
        *("templates (1)", '"Ann" lacks its hosted tools', "not its loaders"),
    ]
    assert [loss for loss in losses if loss not in output] == []


@pytest.mark.parametrize(
    ("type_", "inputs", "credential", "fields", "expected"),
    [
        ("redis", {"indexName": "i"}, "redisCacheApi", {"redisCachePwd": "p@ss"}, "redis://:p%40ss@127.0.0.1:6379"),
        ("elasticsearch", {"indexName": "i"}, "elasticsearchApi", {"endpoint": "https://es:9200"}, "https://es:9200"),
        (
            "weaviate",
            {"weaviateConnectionType": "cloud", "weaviateHost": "a.weaviate.cloud", "weaviateIndex": "I"},
            "weaviateApi",
            {"weaviateApiKey": SECRET},
            '"https://a.weaviate.cloud"',
        ),
        (
            "milvus",
            {"milvusServerUrl": "milvus:19530", "milvusCollection": "c"},
            "milvusAuth",
            {"milvusUser": "root", "milvusPassword": SECRET},
            '"http://milvus:19530"',
        ),
    ],
)
def test_store_credential_is_bound(flowise, run_import, model, type_, inputs, credential, fields, expected):
    export = build_qa_flow(type_, **inputs)
    node = next(node for node in export["nodes"] if node["id"] == f"{type_}_0")
    node["data"]["credential"] = flowise.add_credential(credential, **fields)
    flowise.add_flow("QA", export)
    run_import()
    assert expected in SETTINGS_FILE.read_text() + Path("imported/secrets.env").read_text()
    needs = check("imported/qa.json", settings=SETTINGS_FILE).needs
    assert all(need.met for need in needs if need.kind == "credential")
