"""The sources that an import reads, the files that it writes, and the edits that a repeated import preserves."""

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.cli import main
from orchestrator.importing.output_directory import allocate_file_name
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import FlowiseBuilder, build_chat, get_request_text

SETTINGS_FILE = Path("imported/orchestrator.toml")


def read_settings():
    return tomllib.loads(SETTINGS_FILE.read_text("utf-8"))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def build_qa_flow(add_retriever):
    canvas = FlowiseBuilder()
    canvas.add_node(
        "conversationalRetrievalQAChain", model=canvas.add_model(), vectorStoreRetriever=add_retriever(canvas)
    )
    return canvas


def build_file_qa_flow(name):
    def add_store(canvas):
        document = canvas.add_node("textFile", txtFile=f"FILE-STORAGE::{json.dumps([name])}")
        return canvas.add_node("memoryVectorStore", document=[document], embeddings=canvas.add_node("openAIEmbeddings"))

    return build_qa_flow(add_store)


@pytest.mark.parametrize("running", [True, False])
def test_source_is_read_with_wal_and_not_modified(flowise, run_import, running):
    flowise.add_flow("Chat", build_chat())
    if not running:
        flowise.db.close()
    before = read_files("flowise")
    assert (Path("flowise/database.sqlite-wal") in before) == running
    assert [flow["file"] for flow in run_import()["flows"]] == ["chat.json"]
    assert read_files("flowise") == before


def test_each_flow_name_maps_to_unique_safe_file_name(flowise, run_import):
    for name in ("../../up", "Up", "", "CON", "flow", "客服 机器人", "x" * 300, "a\x1b[2J/b\n"):
        flowise.add_flow(name, build_chat())
    stems = ["up", "up-2", "untitled", "con-2", "flow-2", "客服-机器人", "x" * 48, "a-2j-b"]
    assert [flow["file"] for flow in run_import()["flows"]] == [f"{stem}.json" for stem in stems]
    assert sorted(path.stem for path in Path("imported").glob("*.json")) == sorted(stems)


@given(st.lists(st.text()))
def test_allocated_names_are_unique_and_alphanumeric(titles):
    used_names = set()
    names = [allocate_file_name(title, used_names, "untitled") for title in titles]
    assert len(set(names)) == len(names)
    assert all(name.replace("-", "").isalnum() and len(name.encode()) < 240 for name in names)


@pytest.mark.slow
def test_overrides_rate_limit_and_widget_config_are_imported(flowise, run_import, serve_imported, model):
    inputs = [{"name": "systemMessagePrompt", "enabled": True}, {"name": "other", "enabled": False}]
    permitted = {"status": True, "nodes": {"Chat": inputs}, "variables": [{"name": "shop", "enabled": True}]}
    widget = {
        "welcomeMessage": 'Say "hi"\n',
        "starterPrompts": {"0": {"prompt": "Help", "icon": None}},
        "allowedOrigins": ["https://example.com"],
        "postProcessing": {"enabled": True, "customFunction": json.dumps("return $flow.rawOutput + '!'")},
    }
    api = {"overrideConfig": permitted, "rateLimit": {"status": True, "limitMax": "5", "limitDuration": 30}}
    speech_to_text = {"openAIWhisper": {"status": True, "language": "nb"}, "assemblyAiTranscribe": {"status": False}}
    flow = flowise.add_flow("Chat", build_chat(), apiConfig=api, chatbotConfig=widget, speechToText=speech_to_text)
    flowise.add_flow("Off", build_chat(), apiConfig={"overrideConfig": permitted | {"status": False}})
    run_import()
    flow_settings, disabled_settings = (read_settings()["flow"][name] for name in ("chat", "off"))
    assert flow_settings["server"]["overrides"] == ["conversationChain_0.systemMessagePrompt", "vars.shop"]
    assert [flow_settings["server"][name] for name in ("rate", "rate_seconds", "origins")] == [
        5,
        30,
        ["https://example.com"],
    ]
    assert (flow_settings["speech"], disabled_settings["server"]["overrides"]) == ({"language": "nb"}, [])
    model.set_rules({"when": "Be curt", "text": "No"})
    with serve_imported() as server:
        assert server.post_prediction(flow, overrideConfig={"systemMessagePrompt": "Be curt"}).json()["text"] == "No!"
        widget_config = server.get(f"/api/v1/public-chatbotConfig/{flow}").json()
    assert (widget_config["welcomeMessage"], widget_config["starterPrompts"]) == (
        'Say "hi"\n',
        {"0": {"prompt": "Help"}},
    )


@pytest.mark.slow
def test_stores_uploads_and_subflows_work_after_import(flowise, run_import, serve_imported, model):
    embedding = {"name": "openAIEmbeddings", "config": {"modelName": "text-embedding-3-small", "basepath": ""}}
    index = {"name": "faiss", "config": {"basePath": "/srv/index"}}
    store = flowise.insert_row("document_store", name="Harbour", embeddingConfig=embedding, vectorStoreConfig=index)
    flowise.insert_row(
        "document_store_file_chunk", storeId=store, chunkNo=1, pageContent="Oddvar is master.", metadata={}
    )
    stored = flowise.add_flow(
        "Stored", build_qa_flow(lambda canvas: canvas.add_node("documentStoreVS", selectedStore=store))
    )
    uploaded = flowise.add_flow("Uploaded", build_file_qa_flow("Ferry times.txt"))
    (directory := flowise.directory / "storage" / "an-organisation" / uploaded).mkdir(parents=True)
    (directory / "Ferry times.txt").write_text("Ferries leave at nine.")
    caller = AgentflowBuilder()
    caller.add_node("executeFlow", caller.start, executeFlowSelectedFlow=uploaded, executeFlowInput="When?")
    calling = flowise.add_flow("Caller", caller)
    assert all(flow["ready"] for flow in run_import()["flows"])
    with serve_imported() as server:
        for flow, passage in ((stored, "Oddvar"), (uploaded, "at nine"), (calling, "at nine")):
            model.set_rules()
            server.post_prediction(flow).raise_for_status()
            assert passage in get_request_text(model.requests[-1])


def test_stored_file_name_cannot_escape_storage_directory(flowise, run_import, model):
    flow = flowise.add_flow("Uploaded", build_file_qa_flow("../../encryption.key"))
    (flowise.directory / "storage" / flow).mkdir(parents=True)
    [report] = run_import()["flows"]
    assert not report["ready"] and "encryption.key" in report["problems"][0]["cause"]
    assert not Path("imported/files").exists()


def test_variables_are_scoped_to_their_workspace(flowise, run_import):
    for workspace in ("north", "south"):
        flowise.add_flow(workspace, build_chat(), workspaceId=workspace)
        flowise.insert_row("variable", name="shop", value=workspace, type="static", workspaceId=workspace)
    run_import()
    assert "variables" not in read_settings()
    assert {name: flow_settings["variables"]["shop"] for name, flow_settings in read_settings()["flow"].items()} == {
        "north": "north",
        "south": "south",
    }


@pytest.mark.slow
def test_reimport_applies_source_changes_and_preserves_user_edits(flowise, run_import):
    edited, followed, _ = (flowise.add_flow(name, build_chat()) for name in ("Edited", "Followed", "Deleted"))
    shop, town = (flowise.insert_row("variable", name=name, value="old", type="static") for name in ("shop", "town"))
    key = flowise.insert_row("apikey", keyName="Web", apiKey="the-first-key")
    run_import()
    first = read_files("imported")
    assert run_import()["notes"] == [] and read_files("imported") == first

    Path("imported/edited.json").write_text(edited_export := json.dumps(build_chat("bufferWindowMemory").to_export()))
    Path("imported/deleted.json").unlink()
    SETTINGS_FILE.write_text(
        "# Mine\n" + SETTINGS_FILE.read_text().replace('shop = "old"', 'shop = "mine"') + '[models]\nold = "new"\n'
    )
    for flow in (edited, followed):
        flowise.update_row("chat_flow", flow, flowData=build_chat("bufferWindowMemory", k=9), apikeyid=key)
    for variable in (shop, town):
        flowise.update_row("variable", variable, value="new")
    flowise.update_row("apikey", key, apiKey="the-second-key")
    flowise.add_flow("Added", build_chat())
    report = run_import()

    assert [flow["file"] for flow in report["flows"]] == ["edited.json", "followed.json", "added.json"]
    assert (
        Path("imported/edited.json").read_text() == edited_export
        and '"k": 9' in Path("imported/followed.json").read_text()
    )
    assert (read_settings()["variables"], read_settings()["models"]) == (
        {"shop": "mine", "town": "new"},
        {"old": "new"},
    )
    assert (
        SETTINGS_FILE.read_text().startswith("# Mine\n") and not read_settings()["flow"]["followed"]["server"]["public"]
    )
    assert Path("imported/secrets.env").read_text().split("=")[1] == '"the-second-key"\n'
    assert [note.split(" changed ")[1] for note in report["notes"]] == [
        "the setting variables.shop. Your version was kept.",
        "the file edited.json. Your version was kept.",
    ]


def test_reimport_completes_failed_import(flowise, run_import):
    flowise.insert_row("tool", name="stock", func="return 1")
    flowise.add_flow("Chat", build_chat())
    Path("imported").mkdir()
    Path("imported/tools").write_text("in the way")
    assert "import again" in run_import(status=1)["message"]
    Path("imported/tools").unlink()
    assert [flow["file"] for flow in run_import()["flows"]] == ["chat.json"]
    assert len(list(Path("imported/tools").iterdir())) == 1


@pytest.mark.slow
def test_removed_api_key_is_revoked_and_flow_stays_protected(flowise, run_import, serve_imported, model):
    key = flowise.insert_row("apikey", keyName="Web", apiKey="the-first-key")
    flowise.add_flow("Chat", build_chat(), apikeyid=key)
    run_import()
    flowise.db.execute("DELETE FROM apikey")
    assert "no longer has the API key web" in run_import()["notes"][0]
    with serve_imported() as server:
        assert [
            server.post_prediction("chat", key=request_key).status_code for request_key in ("the-first-key", None)
        ] == [401, 401]

    flowise.insert_row("apikey", id=key, keyName="Web", apiKey="the-first-key")
    run_import()
    with serve_imported() as server:
        assert server.post_prediction("chat", key="the-first-key").status_code == 200


def test_importing_another_installation_revokes_no_key(flowise, run_import):
    flowise.add_flow("Chat", build_chat(), apikeyid=flowise.insert_row("apikey", keyName="Web", apiKey="the-first-key"))
    run_import()
    flowise.db.executescript("DELETE FROM apikey; DELETE FROM chat_flow")
    flowise.add_flow("Other", build_chat())
    assert "neither the API key web nor its flows" in run_import()["notes"][0]
    assert "revoked" not in read_settings()["server"]["keys"]["web"]


def test_workspace_export_and_api_records_are_merged(run_import, serve_imported, model):
    flow = {"id": "one", "name": "Chat", "flowData": json.dumps(build_chat().to_export())}
    messages = [
        {"id": role, "role": role, "chatflowid": "one", "chatId": "c", "content": role, "createdDate": date}
        for role, date in (("apiMessage", "2026-03-01T10:00:09.000Z"), ("userMessage", "2026-03-01T10:00:00.000Z"))
    ]
    Path("workspace.json").write_text(json.dumps({"ChatFlow": [flow], "ChatMessage": messages}), "utf-8-sig")
    Path("records.json").write_text(json.dumps([flow | {"chatbotConfig": '{"welcomeMessage": "Hello"}'}]))
    assert len(run_import("records.json", "workspace.json")["flows"]) == 1
    assert read_settings()["flow"]["chat"]["server"] == {"id": "one", "chatbot": {"welcomeMessage": "Hello"}}
    with serve_imported() as server:
        server.post_prediction("one", "More", chatId="c").raise_for_status()
    assert get_request_text(model.requests[0]).endswith("userMessage\napiMessage\nMore")


def test_report_lists_ready_flows_and_missing_files(flowise, model, capsys):
    flowise.add_turn(flowise.add_flow("Chat", build_chat()), "Hi", "Hello")
    flowise.add_flow("Lost", build_file_qa_flow("gone.txt"))
    flowise.add_flow("Damaged", "{")
    assert main(["import", "flowise/database.sqlite", "--to", "my flows"]) == 0
    out = capsys.readouterr().out
    assert "✓ chat.json: ready; conversations: 1, new turns: 1" in out
    assert "✗ lost.json" in out and "files.gone.txt is missing" in out and "✗ damaged.json" in out
    assert out.endswith("Ready to run: 1 of 3. To serve them:\n  cd 'my flows' && orchestrator serve .\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"{", "is not JSON"),
        (b'{"a": 1}', "contains no Flowise data"),
        (b"SQLite format 3\0" + b"x" * 200, "database cannot be read"),
    ],
)
def test_invalid_source_is_rejected_before_writing(run_import, content, cause):
    if content:
        Path("source").write_bytes(content)
    assert cause in run_import("source", status=2)["message"]
    assert not Path("imported").exists()
