from pathlib import Path

import pytest

from tests.support.flowise import FlowiseBuilder
from tests.support.retrieval import FACTS, FERRY, write_documents
from tests.support.server import serve_flows

API = "/api/v1/document-store"


def build_store_flow():
    canvas = FlowiseBuilder()
    retriever = canvas.add_node("documentStoreVS", selectedStore="docs")
    canvas.add_node(
        "retrievalQAChain", model=canvas.add_model(), vectorStoreRetriever=retriever, returnSourceDocuments=True
    )
    return canvas


def search_store(server, query, k=10):
    body = {"storeId": "docs", "query": query, "inputs": {"topK": k}}
    return [doc["pageContent"] for doc in server.post(f"{API}/vectorstore/query", json=body).json()["docs"]]


@pytest.mark.parametrize("vector_store", ["memoryVectorStore", {"type": "faiss", "basePath": "index"}])
def test_document_is_added_replaced_and_kept_across_restarts(model, vector_store):
    store = {"path": write_documents(), "vector_store": vector_store}
    settings = {"stores": {"docs": store}, "files": {"index": "index"}}
    with serve_flows({"qa": build_store_flow()}, settings=settings) as server:
        assert server.post(f"{API}/refresh/docs").json()[0]["numAdded"] == 3
        assert search_store(server, "ferry tickets", 1) == [FERRY]
        files, form = {"files": ("bees.txt", b"Bees dance.")}, {"metadata": '{"team": "hive"}'}
        added = server.post(f"{API}/upsert/docs", files=files, data=form).json()
        assert added["addedDocs"][0]["metadata"]["team"] == "hive"
        assert server.post_prediction("qa", "Bees dance").json()["sourceDocuments"][0]["pageContent"] == "Bees dance."
        replacement = {
            "docId": added["docId"],
            "replaceExisting": True,
            "loader": {"name": "plainText", "config": {"text": "Wasps sting.\n\nAnts dig."}},
            "splitter": {"name": "characterTextSplitter", "config": {"chunkSize": 12, "chunkOverlap": 0}},
            "embedding": {"name": "other"},
        }
        assert "embedding was ignored" in server.post(f"{API}/upsert/docs", json=replacement).json()["notices"][0]
        assert set(search_store(server, "Bees")) == {*FACTS.values(), "Wasps sting.", "Ants dig."}
    with serve_flows({"qa": build_store_flow()}, settings=settings) as server:
        assert server.post(f"{API}/refresh/docs").json()[0]["numDeleted"] == 0
        assert search_store(server, "Wasps sting", 1) == ["Wasps sting."]
        [listed] = server.get(f"{API}/store").json()
    chunk_counts = {loader["id"]: loader["totalChunks"] for loader in listed["loaders"]}
    assert (chunk_counts, listed["whereUsed"]) == ({"docs": 3, added["docId"]: 2}, [{"id": "qa", "name": "qa"}])


def test_invalid_upsert_is_refused_and_stores_nothing(model):
    Path("docs.jsonl").touch()
    settings = {"stores": {"docs": "docs.jsonl", "remote": {}, "lost": "lost.jsonl", "nested": "missing/a.jsonl"}}
    text = {"loader": {"name": "plainText", "config": {"text": "Hi"}}}
    with serve_flows({"qa": build_store_flow()}, settings=settings) as server:
        for store, body, status, cause in [
            ("docs", {"loader": {"name": "folderFiles", "config": {"folderPath": "."}}}, 400, "no document"),
            ("docs", {"loader": {"name": "plainText"}}, 400, "no text"),
            ("docs", text | {"createNewDocStore": True}, 400, "not supported"),
            ("docs", text | {"metadata": {"flowise_chatId": "ada/c"}}, 400, "reserved"),
            ("docs", text | {"splitter": {"name": "calculator"}}, 400, "as its splitter"),
            ("remote", text, 400, "`path`"),
            ("nested", text, 500, "cannot be written"),
            ("other", text, 404, "[stores]"),
        ]:
            response = server.post(f"{API}/upsert/{store}", json=body)
            assert (response.status_code, cause in response.json()["message"]) == (status, True), response.text
        statuses = {store["id"]: store["status"] for store in server.get(f"{API}/store").json()}
    assert (statuses["docs"], statuses["lost"], Path("docs.jsonl").read_text()) == ("UPSERTED", "STALE", "")
