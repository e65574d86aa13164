"""Chains, retrievers, the retriever tool and document stores."""

import asyncio
import json
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever

from orchestrator import FlowError, Settings, check, load
from orchestrator.upsert import upsert
from tests.support.flowise import FlowiseBuilder, build_routing_rules, build_team, get_request_text
from tests.support.retrieval import BAKERY, FERRY, KEEPER, build_qa_flow, build_rag_upload, retrieve_source_texts


class EchoRetriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(f"About {query}")]


CUSTOM_RETRIEVER = EchoRetriever()


def add_memory_store(canvas, text=None):
    document = canvas.add_node("plainText", text=text) if text else canvas.add_node("folderFiles", folderPath="/corpus")
    return canvas.add_node(
        "memoryVectorStore", document=[document], embeddings=canvas.add_node("openAIEmbeddings"), topK=1
    )


def build_conversational_flow(canvas, retriever, **inputs):
    inputs = {"returnSourceDocuments": True, "rephrasePrompt": "[rephrase] {chat_history} {question}", **inputs}
    canvas.add_node(
        "conversationalRetrievalQAChain", model=canvas.add_model(), vectorStoreRetriever=retriever, **inputs
    )
    return canvas.to_export()


def build_document_store_flow(name="id-1"):
    canvas = FlowiseBuilder()
    return build_conversational_flow(canvas, canvas.add_node("documentStoreVS", selectedStore=name))


def test_follow_up_is_rephrased_before_search(model, corpus):
    canvas = FlowiseBuilder()
    flow = load(build_conversational_flow(canvas, add_memory_store(canvas)), settings=corpus)
    model.set_rules({"when": "[rephrase]", "text": "ferry tickets"}, {"text": "Yes."})
    assert retrieve_source_texts(flow, "The keeper?", session="a") == [KEEPER]
    assert retrieve_source_texts(flow, "And getting there?", session="a") == [FERRY]
    _, rephrasing, answering = map(get_request_text, model.requests)
    assert "The keeper?" in rephrasing
    assert f"<doc id='0'>{FERRY}</doc>" in answering
    assert answering.endswith("The keeper?\nYes.\nAnd getting there?")


def test_sources_are_omitted_unless_requested(model, corpus):
    canvas = FlowiseBuilder()
    assert (
        retrieve_source_texts(
            load(
                build_conversational_flow(canvas, add_memory_store(canvas), returnSourceDocuments=""), settings=corpus
            ),
            "keeper",
        )
        == []
    )
    assert KEEPER in get_request_text(model.requests[0])


async def test_concurrent_questions_build_index_once(model, corpus):
    flow = load(build_qa_flow(), settings=corpus)
    results = await asyncio.gather(*(flow.arun("keeper?") for _ in range(5)))
    assert ({result.sources[0].text for result in results}, model.embedded.count(KEEPER)) == ({KEEPER}, 1)


@pytest.mark.parametrize(("destination", "sources"), [("boats", [FERRY]), ("bread", [BAKERY]), ("DEFAULT", [])])
def test_model_selects_retriever(model, destination, sources):
    canvas = FlowiseBuilder()
    choices = [
        canvas.add_node(
            "vectorStoreRetriever", vectorStore=add_memory_store(canvas, text), name=name, description=f"All on {name}"
        )
        for name, text in {"boats": FERRY, "bread": BAKERY}.items()
    ]
    canvas.add_node(
        "multiRetrievalQAChain", model=canvas.add_model(), vectorStoreRetriever=choices, returnSourceDocuments=True
    )
    model.set_rules({"when": "bread: All on bread", "data": {"destination": destination}}, {"text": "Yes."})
    assert retrieve_source_texts(load(canvas.to_export()), "When?") == sources


def test_custom_retriever_formats_text_for_prompt(model, corpus):
    canvas = FlowiseBuilder()
    result_format = "{{metadata.source}}: {{context}} {{metadata.none}}"
    text = canvas.add_node(
        "customRetriever", output="text", vectorStore=add_memory_store(canvas), resultFormat=result_format
    )
    prompt = canvas.add_node("promptTemplate", template="{found}{question}", promptValues={"found": text})
    canvas.add_node("llmChain", model=canvas.add_model(), prompt=prompt)
    load(canvas.to_export(), settings=corpus).run("bakery")
    assert get_request_text(model.requests[0]) == f"bakery.txt: {BAKERY} {{{{metadata.none}}}}\nbakery"


@pytest.mark.parametrize("cited", [True, False])
def test_retriever_tool_resolves_filter_from_request(model, corpus, cited):
    canvas = FlowiseBuilder()
    inputs = {"retrieverToolMetadataFilter": {"source": "$flow.sessionId"}, "returnSourceDocuments": cited}
    tool = canvas.add_node("retrieverTool", name="look", retriever=add_memory_store(canvas), **inputs)
    canvas.add_node("toolAgent", model=canvas.add_model(), tools=[tool])
    model.set_rules({"times": 1, "calls": [{"name": "look", "args": {"input": "keeper"}}]}, {"text": "Done."})
    [tool_call] = load(canvas.to_export(), settings=corpus).run("Go", session="ferry.txt").tools
    assert (tool_call.output, len(tool_call.sources)) == (FERRY, cited)


def test_team_retrieves_upload_in_later_turn(model, corpus):
    canvas = FlowiseBuilder()
    tool = canvas.add_node("retrieverTool", name="look", retriever=add_memory_store(canvas))
    export = build_team({"workerName": "reader", "tools": [tool]}, canvas=canvas).to_export()
    search = {"when": "[reader]", "times": 1, "calls": [{"name": "look", "args": {"input": "parrot"}}]}
    model.set_rules(*build_routing_rules(), *build_routing_rules("reader"), search, {"text": "Done."})
    load(export, settings=corpus).run("Keep this.", session="a", uploads=[build_rag_upload("a.txt", "A parrot.")])
    assert load(export, settings=corpus).run("Go", session="a").tools[0].output == "A parrot."


def test_custom_retriever_replaces_store_and_its_inputs(corpus):
    assert retrieve_source_texts(
        load(build_qa_flow("pinecone", pineconeIndex="i"), replace={"pinecone_0": CUSTOM_RETRIEVER}), "tides"
    ) == ["About tides"]


@pytest.mark.parametrize(
    ("binding", "first_passage"),
    [
        ("docs", FERRY),
        ("chunks.jsonl", "A saved ferry."),
        (
            {
                "path": "docs",
                "splitter": {"type": "characterTextSplitter", "separator": " cost ", "chunkSize": 5, "chunkOverlap": 0},
            },
            "Ferry tickets",
        ),
        (CUSTOM_RETRIEVER, "About ferry"),
        (f"{__name__}:CUSTOM_RETRIEVER", "About ferry"),
    ],
)
def test_store_accepts_each_binding_type(corpus, binding, first_passage):
    rows = [{"pageContent": "Bread.", "metadata": {}}, {"pageContent": "A saved ferry.", "metadata": '{"a": 1}'}]
    Path("chunks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert (
        retrieve_source_texts(
            load(build_document_store_flow("id-1:Island"), settings=Settings(stores={"id-1": binding})), "ferry"
        )[0]
        == first_passage
    )


def test_unbound_store_is_requirement_and_dry_run_stub(model):
    assert [requirement.name for requirement in check(build_document_store_flow()).needs if not requirement.met] == [
        "stores.id-1"
    ]
    result = load(build_document_store_flow(), dry_run=True).run("ferry")
    assert "stand-in" in result.sources[0].text
    assert any("the store id-1" in notice for notice in result.notices)


def test_dry_run_searches_bound_store(model, corpus):
    assert (
        retrieve_source_texts(
            load(build_document_store_flow(), settings=Settings(stores={"id-1": "docs"}), dry_run=True), "ferry"
        )[0]
        == FERRY
    )
    assert model.embedded == []


@pytest.mark.slow
def test_upsert_fills_vector_store_of_binding(corpus):
    store_settings = {"path": "docs", "vector_store": {"type": "faiss", "basePath": "/index", "topK": 1}}
    settings = Settings(stores={"id-1": store_settings}, files=corpus.files)
    assert upsert(build_document_store_flow(), settings=settings)["numAdded"] == 3
    assert upsert(build_qa_flow(), settings=settings, stop_node="id-1")["numSkipped"] == 3
    assert retrieve_source_texts(load(build_document_store_flow(), settings=settings), "ferry") == [FERRY]


def test_document_store_loader_feeds_vector_store(corpus):
    canvas = FlowiseBuilder()
    export = build_qa_flow(canvas=canvas, document=canvas.add_node("documentStore", selectedStore="id-1"))
    assert retrieve_source_texts(load(export, settings=Settings(stores={"id-1": "docs"})), "ferry") == [FERRY]


@pytest.mark.parametrize(
    ("binding", "cause"),
    [
        ("nowhere", "cannot be read"),
        ("bad.jsonl", "Line 2"),
        ("no.such:module", "cannot be imported"),
        ({"folder": "docs"}, "bad folder"),
        ({"path": "docs", "embeddings": "calculator"}, "cannot have a calculator"),
    ],
)
def test_invalid_binding_reports_cause(corpus, binding, cause):
    Path("bad.jsonl").write_text('{"pageContent": "a"}\n{')
    with pytest.raises(FlowError, match=f"documentStoreVS_0.*{cause}"):
        load(build_document_store_flow(), settings=Settings(stores={"id-1": binding})).run("ferry")


def test_store_accepts_local_embedding_model(corpus):
    settings = Settings(stores={"id-1": {"path": "docs", "embeddings": "local:model"}})
    flow = load(build_document_store_flow(), settings=settings, dry_run=True)
    assert retrieve_source_texts(flow, "ferry")[0] == FERRY
