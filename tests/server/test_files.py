import base64
import json

import pytest

from tests.support.flowise import FlowiseBuilder, build_chat, get_request_text
from tests.support.server import build_auth_header, serve_flows

NOTES = [("files", ("notes.txt", b"Otters hold hands.", "text/plain"))]
UPSERT = "/api/v1/vector/upsert/qa"


def build_qa_flow(store="memoryVectorStore", *, has_terminal_node=True, **inputs):
    canvas = FlowiseBuilder()
    saved = f"data:text/plain;base64,{base64.b64encode(b'Bees dance.').decode()},filename:saved.txt"
    documents, embeddings = [canvas.add_node("textFile", txtFile=saved)], canvas.add_node("openAIEmbeddings")
    retriever = canvas.add_node(store, output="retriever", document=documents, embeddings=embeddings, **inputs)
    if has_terminal_node:
        canvas.add_node("retrievalQAChain", model=canvas.add_model(), vectorStoreRetriever=retriever)
    return canvas


def test_attachments_are_returned_as_text():
    with serve_flows({"chat": build_chat()}, settings={"limits": {"upload_mb": 0.001}}) as server:
        url = "/api/v1/attachments/chat/c"
        [file] = server.post(url, files=NOTES).json()
        assert file == {"name": "notes.txt", "mimeType": "text/plain", "size": 18, "content": "Otters hold hands."}
        damaged = server.post(url, files={"files": ("report.pdf", b"not a PDF")})
        assert (damaged.status_code, "report.pdf" in damaged.json()["message"]) == (400, True)
        assert server.post(url, files={"files": ("big.txt", b"a" * 2000)}).status_code == 413
        assert server.post(url).status_code == 400


def test_multipart_document_overrides_the_loader_for_one_request(model):
    with serve_flows({"qa": build_qa_flow()}) as server:
        response = server.post("/api/v1/prediction/qa", data={"question": "Who?"}, files=NOTES)
        server.post_prediction("qa", "Who?")
    assert response.status_code == 200, response.text
    assert [("Otters" in get_request_text(r), "Bees" in get_request_text(r)) for r in model.requests] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("has_terminal_node", [True, False])
def test_repeated_upsert_adds_documents_once(model, has_terminal_node):
    with serve_flows(
        {"qa": build_qa_flow("faiss", has_terminal_node=has_terminal_node, basePath="index")},
        settings={"files": {".": "."}},
    ) as server:
        first, second = (server.post(UPSERT, json={"stopNodeId": "faiss_0"}).json() for _ in range(2))
        assert (first.get("numAdded"), second.get("numAdded")) == (1, 0), first
        assert server.post(UPSERT, files=NOTES).json()["addedDocs"][0]["pageContent"] == "Otters hold hands."
        assert server.post(UPSERT, json={"stopNodeId": "absent"}).status_code == 400
        if has_terminal_node:
            server.post_prediction("qa", "Who holds hands?")
            assert "Otters" in get_request_text(model.requests[-1])


def test_shared_upsert_requires_operator_and_chat_upsert_records_owner(monkeypatch):
    monkeypatch.setenv("ADA", "ada")
    flow = build_qa_flow("qdrant", qdrantServerUrl="http://127.0.0.1:1", qdrantCollection="c", fileUpload=True)
    with serve_flows({"qa": flow}, settings={"server": {"keys": {"ada": {"env": "ADA"}}}}, dry_run=True) as server:
        assert server.get("/api/v1/chatflows-uploads/qa").json()["isRAGFileUploadAllowed"]
        assert server.post(UPSERT, files=NOTES, headers=build_auth_header("ada")).status_code == 403
        added = server.post(UPSERT, files=NOTES, data={"chatId": "c"}, headers=build_auth_header("ada")).json()
    assert added["addedDocs"][0]["metadata"]["flowise_chatId"] == "ada/c"


def test_widget_config_omits_flow_inputs():
    canvas = FlowiseBuilder()
    canvas.add_node(
        "conversationChain", model=canvas.add_model(allowImageUploads=True), systemMessagePrompt="Trade secret"
    )
    config = {"starterPrompts": {"0": {"prompt": "Hi"}}, "allowedOrigins": ["a"], "welcomeMessage": "Old"}
    record = {"flowData": json.dumps(canvas.to_export()), "chatbotConfig": json.dumps(config)}
    with serve_flows({"chat": record}, settings={"server": {"chatbot": {"welcomeMessage": "New"}}}) as server:
        response = server.get("/api/v1/public-chatbotConfig/chat")
    actual = response.json()
    assert (actual["starterPrompts"], actual["welcomeMessage"]) == (config["starterPrompts"], "New")
    assert actual["uploads"]["isImageUploadAllowed"]
    assert "allowedOrigins" not in actual
    assert "Trade secret" not in response.text
