"""Retrievers that rerank, filter or rewrite queries, and nodes that route prompts or pass passages to an agent."""

import pytest

from orchestrator import load
from tests.support.flowise import FlowiseBuilder
from tests.support.retrieval import BAKERY, FERRY, KEEPER, retrieve_source_texts
from tests.support.vendor import VendorResponse


def add_memory_store(canvas, k):
    document = canvas.add_node("folderFiles", folderPath="/corpus")
    return canvas.add_node(
        "memoryVectorStore", document=[document], embeddings=canvas.add_node("openAIEmbeddings"), topK=k
    )


def build_retriever_flow(type_, k, *, canvas=None, input_name="baseRetriever", uses_model=False, **inputs):
    canvas = canvas or FlowiseBuilder()
    retriever = canvas.add_node(
        type_,
        **{input_name: add_memory_store(canvas, k)},
        **({"model": canvas.add_model()} if uses_model else {}),
        **inputs,
    )
    canvas.add_node(
        "retrievalQAChain", model=canvas.add_model(), vectorStoreRetriever=retriever, returnSourceDocuments=True
    )
    return canvas.to_export()


@pytest.mark.parametrize(
    ("type_", "host", "variable", "results", "limit"),
    [
        ("cohereRerankRetriever", "api.cohere.com", "COHERE_API_KEY", "results", "topK"),
        ("voyageAIRerankRetriever", "api.voyageai.com", "VOYAGE_API_KEY", "data", "topK"),
        ("JinaRerankRetriever", "api.jina.ai", "JINA_API_KEY", "results", "topN"),
    ],
)
def test_reranker_determines_order(corpus, vendor, monkeypatch, type_, host, variable, results, limit):
    export, scores = build_retriever_flow(type_, 3, **{limit: "2"}), {BAKERY: 0.9, FERRY: 0.5, KEEPER: 0.1}
    assert "stand-in" in retrieve_source_texts(load(export, settings=corpus, dry_run=True), "keeper?")[0]
    monkeypatch.setenv(variable, "the-key")
    vendor.set_responses(
        lambda request: {
            results: [
                {"index": index, "relevance_score": scores[text]}
                for index, text in enumerate(request.json["documents"])
            ]
        }
    )
    assert retrieve_source_texts(
        load(export, settings=vendor.build_host_settings(host, files=corpus.files)), "keeper?"
    ) == [BAKERY, FERRY]
    [request] = vendor.requests
    assert (request.path, request.headers["authorization"], request.json["query"]) == (
        "/v1/rerank",
        "Bearer the-key",
        "keeper?",
    )


def test_failed_rerank_keeps_passages_with_notice(corpus, vendor, monkeypatch):
    monkeypatch.setenv("COHERE_API_KEY", "the-key")
    vendor.set_responses(VendorResponse({"message": "The model was removed."}, 404))
    settings = vendor.build_host_settings("api.cohere.com", files=corpus.files)
    result = load(build_retriever_flow("cohereRerankRetriever", 3), settings=settings).run("keeper?")
    assert (result.sources[0].text, len(result.sources)) == (KEEPER, 3)
    [notice] = result.notices
    assert "Reranking failed" in notice and "404" in notice


def test_embeddings_filter_drops_dissimilar_passages(corpus):
    canvas = FlowiseBuilder()
    inputs = {"embeddings": canvas.add_node("openAIEmbeddings"), "similarityThreshold": "0.6"}
    export = build_retriever_flow("embeddingsFilterRetriever", 3, canvas=canvas, **inputs)
    assert retrieve_source_texts(load(export, settings=corpus), "nine crowns") == [FERRY]


def test_model_filter_drops_irrelevant_passages(corpus, model):
    def build_verdict_rule(when, helps):
        return {"when": when, "calls": [{"name": "judge", "args": {"helps": helps}}]}

    model.set_rules(
        build_verdict_rule(f"Passage:\n{BAKERY}", True), build_verdict_rule("Passage:", False), {"text": "Yes."}
    )
    assert retrieve_source_texts(
        load(build_retriever_flow("llmFilterRetriever", 3, uses_model=True), settings=corpus), "keeper?"
    ) == [BAKERY]


@pytest.mark.parametrize(
    ("type_", "inputs", "model_reply", "passages"),
    [
        ("HydeRetriever", {"input_name": "vectorStore", "topK": 1}, "It opens at dawn.", [BAKERY]),
        (
            "multiQueryRetriever",
            {"input_name": "vectorStore"},
            "<questions>\nferry\nbakery\ndawn\n</questions>",
            [FERRY, BAKERY],
        ),
        ("RRFRetriever", {"topK": 2}, "bakery\n\ndawn", [BAKERY, KEEPER]),
    ],
)
def test_query_rewriter_searches_with_generated_queries(corpus, model, type_, inputs, model_reply, passages):
    model.set_rules({"times": 1, "text": model_reply}, {"text": "Yes."})
    assert (
        retrieve_source_texts(
            load(build_retriever_flow(type_, 1, uses_model=True, **inputs), settings=corpus), "keeper?"
        )
        == passages
    )


def test_passages_are_inserted_into_prompt(corpus, model):
    canvas = FlowiseBuilder()
    text = canvas.add_node(
        "vectorStoreToDocument", output="text", vectorStore=add_memory_store(canvas, 3), minScore="60"
    )
    prompt = canvas.add_node("promptTemplate", template="Known: {context}", promptValues={"context": text})
    canvas.add_node("llmChain", model=canvas.add_model(), prompt=prompt)
    load(canvas.to_export(), settings=corpus).run("nine crowns")
    assert model.requests[-1]["messages"][-1]["content"].strip() == f"Known: {FERRY}"


def test_agent_receives_passages_and_calls_tools(corpus, model):
    canvas = FlowiseBuilder()
    inputs = {"tools": [canvas.add_node("calculator")], "vectorStoreRetriever": add_memory_store(canvas, 1)}
    canvas.add_node("conversationalRetrievalToolAgent", model=canvas.add_model(), **inputs)
    model.set_rules({"times": 1, "calls": [{"name": "calculator", "args": {"input": "2 * 9"}}]}, {"text": "18."})
    assert load(canvas.to_export(), settings=corpus).run("Two ferry tickets?").tools[0].output == "18"
    assert FERRY in model.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(("choice", "first_message"), [("cook", "You are a cook."), ("DEFAULT", "Soup?")])
def test_multi_prompt_chain_selects_system_message(model, choice, first_message):
    canvas = FlowiseBuilder()
    prompts = [
        canvas.add_node("promptRetriever", name=role, systemMessage=f"You are a {role}.") for role in ("poet", "cook")
    ]
    canvas.add_node("multiPromptChain", model=canvas.add_model(), promptRetriever=prompts)
    model.set_rules({"times": 1, "calls": [{"name": "route", "args": {"destination": choice}}]}, {"text": "Yes."})
    assert load(canvas.to_export()).run("Soup?").text == "Yes."
    assert model.requests[-1]["messages"][0]["content"] == first_message
