"""Vendors' limits on embedding requests, and the scores of a user's own vector store."""

import pytest
from langchain_core.documents import Document
from langchain_core.vectorstores import VectorStore

from orchestrator import Settings, load
from orchestrator.core.http.retry import compute_retry_delay
from tests.support.flowise import FlowiseBuilder
from tests.support.retrieval import FERRY, KEEPER, build_qa_flow, retrieve_source_texts, write_documents
from tests.support.vendor import VendorResponse


def load_embedding_flow(vendor, type_, host, files):
    canvas = FlowiseBuilder()
    export = build_qa_flow(canvas=canvas, embeddings=canvas.add_node(type_))
    return load(
        export, db=":memory:", settings=vendor.build_host_settings(host, files={"/corpus": write_documents(files)})
    )


def test_gemini_embedding_is_retried_after_the_delay_in_the_error_body(model, vendor, monkeypatch):
    delays = []

    def record_delay(*arguments, **options):
        delays.append(compute_retry_delay(*arguments, **options))
        return delays[-1] and 0

    monkeypatch.setattr("orchestrator.nodes.base.service.compute_retry_delay", record_delay)
    monkeypatch.setenv("GOOGLE_API_KEY", "test-google-key")
    retry_info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "20.5s"}
    vendor.set_responses(VendorResponse({"error": {"details": [retry_info]}}, 429), {"embeddings": [{"values": [1]}]})
    flow = load_embedding_flow(
        vendor, "googleGenerativeAiEmbeddings", "generativelanguage.googleapis.com", {"a.txt": FERRY}
    )
    assert retrieve_source_texts(flow, "Ferry?") == [FERRY]
    assert delays[0] == 20.5


def test_mistral_batch_stays_within_the_token_limit(model, vendor, monkeypatch):
    def handle_request(request):
        if sum(len(text.split()) for text in request.json["input"]) > 16_000:
            return VendorResponse({"message": "Too many tokens overall"}, 400)
        return {"data": [{"embedding": [1, 0]} for _ in request.json["input"]]}

    monkeypatch.setenv("MISTRAL_API_KEY", "test-mistral-key")
    vendor.set_responses(handle_request)
    files = {f"{index}.txt": f"{index} " + "a " * 2300 for index in range(12)}
    assert retrieve_source_texts(load_embedding_flow(vendor, "mistralAIEmbeddings", "api.mistral.ai", files), "a")
    assert max(len(request.json["input"]) for request in vendor.requests) == 3


class FixedScoreStore(VectorStore):
    def __init__(self, *scores):
        self.scores = scores

    def similarity_search_with_score(self, query, k=4):
        return list(zip([Document(FERRY), Document(KEEPER)], self.scores, strict=True))

    similarity_search = from_texts = None


class EuclideanStore(FixedScoreStore):
    def _select_relevance_score_fn(self):
        return lambda distance: 1 - distance / 100


@pytest.mark.parametrize("store", [EuclideanStore(10, 150), FixedScoreStore(0.9, 0.2), FixedScoreStore(0.1, 0.8)])
def test_threshold_keeps_the_nearest_passage_of_a_custom_store(model, store):
    canvas = FlowiseBuilder()
    replaced = canvas.add_node("memoryVectorStore", embeddings=canvas.add_node("openAIEmbeddings"))
    retriever = canvas.add_node("similarityThresholdRetriever", vectorStore=replaced, minSimilarityScore=60)
    canvas.add_node(
        "retrievalQAChain", model=canvas.add_model(), vectorStoreRetriever=retriever, returnSourceDocuments=True
    )
    flow = load(canvas.to_export(), db=":memory:", settings=Settings(), replace={"memoryVectorStore_0": store})
    assert retrieve_source_texts(flow, "Ferry?") == [FERRY]
