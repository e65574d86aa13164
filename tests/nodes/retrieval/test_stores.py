"""Tests that run against every vector store backend."""

import asyncio
import json
from functools import partial
from pathlib import Path

import pytest

from orchestrator import FlowError, OrchestratorError, Settings, check, load
from orchestrator.cli import main
from orchestrator.upsert import upsert
from tests.nodes.retrieval.backends import DRIVER_STORES, get_counts, parametrize_stores
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, get_request_text
from tests.support.retrieval import (
    BAKERY,
    FERRY,
    KEEPER,
    build_rag_upload,
    retrieve_source_texts,
    write_documents,
)
from tests.support.scripted_model import build_embeddings_response
from tests.support.server import save_flows, serve_flows
from tests.support.vendor import VendorResponse

FILTERS = {
    "supabase": {"supabaseMetadataFilter": {"source": "bakery.txt"}},
    "qdrant": {"qdrantFilter": {"must": [{"key": "metadata.source", "match": {"value": "bakery.txt"}}]}},
    "chroma": {"chromaMetadataFilter": {"source": "bakery.txt"}},
    "postgres": {"pgMetadataFilter": {"source": "bakery.txt"}},
    "pinecone": {"pineconeMetadataFilter": {"source": "bakery.txt"}},
    "mongoDBAtlas": {"mongoMetadataFilter": {"source": "bakery.txt"}},
    "weaviate": {"weaviateFilter": {"operator": "Equal", "target": {"property": "source"}, "value": "bakery.txt"}},
    "milvus": {"milvusFilter": 'source == "bakery.txt"'},
}
DIARY = "My parrot is called Knut."


@pytest.mark.slow
def test_upsert_writes_only_changed_chunks(store, corpus, model):
    flow = load(store(topK=9), settings=corpus)
    assert get_counts(upsert(flow)) == (3, 0, 0)
    assert retrieve_source_texts(flow, "What do ferry tickets cost?")[0] == FERRY
    assert get_counts(upsert(flow)) == (0, 3, 0)
    write_documents({"ferry.txt": "Ferry tickets are free."})
    model.embedded.clear()
    assert (get_counts(upsert(flow)), model.embedded) == ((1, 2, 1), ["Ferry tickets are free."])
    assert set(retrieve_source_texts(flow, "Ferry?")) == {"Ferry tickets are free.", KEEPER, BAKERY}


@parametrize_stores("faiss")
def test_unchanged_upsert_does_not_rewrite_index_files(store, corpus):
    upsert(store(), settings=corpus)
    before = Path("index/docstore.json").stat().st_ino
    assert get_counts(upsert(store(), settings=corpus)) == (0, 3, 0)
    assert Path("index/docstore.json").stat().st_ino == before


def test_flowise_chunks_are_searchable_without_loaders(store):
    store.insert_chunk(
        KEEPER, {"source": "blob"}, build_embeddings_response({"input": [KEEPER]})["data"][0]["embedding"]
    )
    [source] = load(store(), settings=Settings(files={"/index": "index"})).run("keeper?").sources
    assert (source.text, source.metadata["source"]) == (KEEPER, "blob")


def test_dry_run_needs_no_settings_and_writes_nothing(store, corpus, model):
    assert "stand-in" in retrieve_source_texts(load(store(), dry_run=True), "keeper?")[0]
    assert (get_counts(upsert(store(), settings=corpus, dry_run=True)), model.embedded) == ((3, 0, 0), [])
    assert get_counts(upsert(store(), settings=corpus)) == (3, 0, 0)


def test_scores_are_similarities_on_the_scale_of_flowise(store, corpus):
    canvas = FlowiseBuilder()
    upsert(store(canvas=canvas), settings=corpus)
    # Atlas reports (1 + cosine) / 2, and Elasticsearch and Milvus report 1 / (1 + squared distance).
    threshold = {"mongoDBAtlas": 80, "elasticsearch": 55, "milvus": 55}.get(store.type, 60)
    chain = canvas.nodes["retrievalQAChain_0"]["data"]["inputs"]
    retriever = canvas.add_node(
        "similarityThresholdRetriever", vectorStore=chain["vectorStoreRetriever"], minSimilarityScore=threshold
    )
    chain["vectorStoreRetriever"] = str(retriever)
    canvas.edges.append({"source": retriever.id, "target": "retrievalQAChain_0"})
    flow = load(canvas.to_export(), settings=corpus)
    assert (retrieve_source_texts(flow, "nine crowns"), retrieve_source_texts(flow, "nine crowns each")) == (
        [FERRY],
        [],
    )  # The cosine similarities are 0.63 and 0.52.


@pytest.mark.slow
@pytest.mark.parametrize("file_upload", [True, False])
def test_upload_is_visible_only_in_its_session(store, corpus, file_upload):
    export = store(fileUpload=file_upload)
    upsert(export, settings=corpus)
    flow = partial(load, export, settings=corpus)
    assert retrieve_source_texts(
        flow(), "My parrot?", session="ada", uploads=[build_rag_upload("diary.txt", DIARY)]
    ) == [DIARY]
    assert (
        retrieve_source_texts(flow(), "My parrot?", session="ada"),
        retrieve_source_texts(flow(), "keeper?", session="ada"),
    ) == ([DIARY], [KEEPER])
    assert DIARY not in retrieve_source_texts(flow(), "My parrot?", session="bob") + retrieve_source_texts(
        flow(), "My parrot?"
    )
    assert DIARY not in retrieve_source_texts(load(store(topK=9), settings=corpus), "My parrot?", session="bob")


@parametrize_stores(*FILTERS)
def test_metadata_filter_restricts_results(store, corpus):
    flow = load(store(**FILTERS[store.type], fileUpload=True), settings=corpus)
    upsert(flow)
    assert retrieve_source_texts(flow, "keeper?") == [BAKERY]


@parametrize_stores("faiss", "qdrant", "chroma", "postgres", *DRIVER_STORES)
def test_searching_missing_collection_raises_error(store, corpus):
    with pytest.raises(OrchestratorError, match=rf"{store.type}_0.*(upsert|doesn't exist)"):
        load(store(), settings=corpus).run("keeper?")


@parametrize_stores("qdrant")
def test_flows_sharing_store_keep_each_others_chunks(store, corpus):
    for name in ("one", "two"):
        Path(f"{name}.json").write_text(json.dumps(store(topK=9)))
    upsert("one.json", settings=corpus)
    other = Settings(files={"/corpus": write_documents({"ferry.txt": "Another ferry.", "keeper.txt": KEEPER}, "other")})
    assert get_counts(upsert("two.json", settings=other)) == (1, 1, 0)
    assert len(retrieve_source_texts(load("one.json"), "Ferry?")) == 4


@parametrize_stores("qdrant")
@pytest.mark.parametrize(("cleanup", "deleted"), [("none", 0), ("incremental", 1), ("full", 2)])
def test_record_manager_cleanup_selects_deleted_chunks(store, corpus, cleanup, deleted):
    canvas = FlowiseBuilder()
    export = store(canvas=canvas, recordManager=canvas.add_node("SQLiteRecordManager", cleanup=cleanup))
    upsert(export, settings=corpus)
    Path(write_documents({"ferry.txt": "Changed."}), "bakery.txt").unlink()
    assert get_counts(upsert(export, settings=corpus)) == (1, 1, deleted)


@parametrize_stores("qdrant")
def test_api_key_is_sent_only_to_configured_server(store, corpus, vendor, monkeypatch):
    monkeypatch.setenv("QDRANT_API_KEY", "qdrant-key")
    upsert(store(), settings=corpus)
    assert not any("api-key" in request.headers for request in vendor.requests)
    load(store(), settings=Settings(credentials={vendor.url: "QDRANT_API_KEY"})).run("keeper?")
    assert vendor.requests[-1].headers["api-key"] == "qdrant-key"


@parametrize_stores("postgres")
def test_password_is_sent_only_to_configured_server(store, corpus, monkeypatch):
    monkeypatch.delenv("PGHOST")
    [requirement] = [requirement for requirement in check(store()).needs if not requirement.met]
    with pytest.raises(FlowError, match="PGPASSWORD"):
        upsert(store(), settings=corpus)
    Path("orchestrator.toml").write_text(
        'files."/corpus" = "docs"\n[credentials]\n' + requirement.fix.partition("[credentials] ")[2]
    )
    write_documents({"odd.txt": "It's 100% \\u0000 {odd}"})
    assert get_counts(upsert(store(tableName='a"; --'))) == (4, 0, 0)
    assert retrieve_source_texts(load(store(tableName='a"; --')), "odd") == ["It's 100% \\u0000 {odd}"]


@parametrize_stores("faiss")
def test_unbound_index_path_is_rejected(store, corpus):
    with pytest.raises(FlowError, match=r"\[files\]"):
        upsert(store(), settings=corpus, overrides={"basePath": str(Path("unbound").resolve())})
    assert not Path("unbound").exists()


@pytest.mark.slow
@parametrize_stores(*FILTERS, "redis", "elasticsearch")
@pytest.mark.parametrize(
    ("metadata", "added"),
    [
        ({"source": "blob", "team": "a"}, 2),
        ({"source": "C:\\docs\\keeper.txt", "team": "a"}, 2),
        ({"source": "/docs/old-keeper.txt", "team": "a"}, 3),
        ({"source": "blob", "team": "b"}, 3),
        ({"source": "blob", "team": "a", "flowise_chatId": "ada"}, 3),
    ],
)
def test_upsert_skips_chunks_written_by_flowise(store, corpus, model, metadata, added):
    store.insert_chunk(KEEPER, metadata, build_embeddings_response({"input": [KEEPER]})["data"][0]["embedding"])
    canvas = FlowiseBuilder()
    export = store(canvas=canvas, document=canvas.add_node("folderFiles", folderPath="/corpus", metadata={"team": "a"}))
    assert (get_counts(upsert(export, settings=corpus)), len(model.embedded)) == ((added, 3 - added, 0), added)
    assert get_counts(upsert(export, settings=corpus)) == (0, 3, 0)


@parametrize_stores("postgres")
def test_connection_is_reused_and_replaced_after_termination(store, corpus, postgres):
    import psycopg

    other_backends = (
        "FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid() AND usename != ''"
    )
    flow = load(store(), settings=corpus)
    upsert(flow)
    with psycopg.connect(postgres, autocommit=True) as watcher:
        [pooled_backend] = watcher.execute(f"SELECT pid {other_backends}").fetchall()
        assert (retrieve_source_texts(flow, "keeper?"), watcher.execute(f"SELECT pid {other_backends}").fetchall()) == (
            [KEEPER],
            [pooled_backend],
        )
        watcher.execute("SELECT pg_terminate_backend(%s, 1000)", pooled_backend)
    assert retrieve_source_texts(flow, "keeper?") == [KEEPER]


@parametrize_stores("supabase")
def test_rpc_filter_is_rejected_at_load(store):
    with pytest.raises(FlowError, match="RPC filter"):
        load(store(supabaseRPCFilter='filter("metadata->a", "eq", 1)'))


@pytest.mark.slow
@parametrize_stores("qdrant", "postgres", "pinecone", "milvus")
@pytest.mark.parametrize("command", [["delete", "ada"], ["prune", "--older-than", "0s"]])
def test_deleting_session_deletes_its_uploads(store, corpus, command):
    path = save_flows("flows", qa=store(fileUpload=True, topK=9)) / "qa.json"
    flow = load(path, settings=corpus)
    upsert(flow)
    upsert(flow, session="bob", uploads=[build_rag_upload("diary.txt", "Bob has a parrot.")])
    assert DIARY in retrieve_source_texts(
        flow, "My parrot?", session="ada", uploads=[build_rag_upload("diary.txt", DIARY)]
    )
    assert main(["sessions", *command]) == 0
    assert set(retrieve_source_texts(flow, "My parrot?", session="ada")) == {KEEPER, FERRY, BAKERY}
    assert "Bob has a parrot." in retrieve_source_texts(flow, "My parrot?", session="bob")


@parametrize_stores("qdrant", "postgres", "pinecone")
def test_deleting_session_deletes_uploads_of_flow_with_explicit_id(store, corpus):
    flow = load(store(fileUpload=True), id="support", settings=corpus)
    assert DIARY in retrieve_source_texts(
        flow, "My parrot?", session="ada", uploads=[build_rag_upload("diary.txt", DIARY)]
    )
    assert main(["sessions", "delete", "ada"]) == 0
    assert retrieve_source_texts(flow, "My parrot?", session="ada") == []


@parametrize_stores("qdrant", "postgres", "pinecone")
@pytest.mark.slow
def test_server_deletes_uploads_with_last_turn_of_chat(store, corpus, monkeypatch):
    monkeypatch.setenv("ADA", "ada")
    settings = {"server": {"keys": {"ada": {"env": "ADA"}}}}
    with serve_flows({"qa": store(fileUpload=True)}, settings=settings) as server:
        server.headers["Authorization"] = "Bearer ada"

        def post_question(chat):
            response = server.post_prediction("qa", "My parrot?", chatId=chat).json()
            return response["chatMessageId"], DIARY in str(response)

        def delete_messages(**params):
            assert server.delete("/api/v1/chatmessage/qa", params=params).status_code == 200

        delete_messages(chatId="before-any-upsert")
        for chat in ("asked", "unasked", "paged", "other"):
            server.post("/api/v1/vector/upsert/qa", files={"files": ("diary.txt", DIARY)}, data={"chatId": chat})
        (first, _), _ = post_question("asked"), post_question("asked")
        delete_messages(messageId=first)
        assert post_question("asked")[1]
        delete_messages(chatId="asked")
        delete_messages(chatId="unasked")
        server.delete("/page/flows/qa/turns?session=paged")
        assert [post_question(chat)[1] for chat in ("asked", "unasked", "paged", "other")] == [
            False,
            False,
            False,
            True,
        ]


@parametrize_stores("pinecone")
@pytest.mark.slow
async def test_deleting_session_deletes_in_progress_upload(store, corpus, model):
    flow = load(save_flows("flows", qa=store(fileUpload=True)) / "qa.json", settings=corpus)
    await flow.arun("Hello", session="ada", uploads=[build_rag_upload("note.txt", KEEPER)])
    model.set_rules({"times": 1, "delay": 0.5, "text": "Wait."}, {"text": "Noted."})
    *_, status = await asyncio.gather(
        flow.arun("Slowly", session="ada"),
        flow.arun("Keep this", session="ada", uploads=[build_rag_upload("diary.txt", DIARY)]),
        asyncio.to_thread(main, ["sessions", "delete", "ada"]),
    )
    assert (status, (await flow.arun("My parrot?", session="ada")).sources) == (0, [])


@parametrize_stores("qdrant")
def test_session_is_retained_if_upload_deletion_fails(store, corpus, vendor, capsys):
    flow = load(save_flows("flows", qa=store(fileUpload=True)) / "qa.json", settings=corpus)
    flow.run("My parrot?", session="ada", uploads=[build_rag_upload("diary.txt", DIARY)])
    vendor.set_responses(lambda _: VendorResponse("Forbidden", 403))
    assert main(["sessions", "delete", "ada"]) == 1
    assert "qdrant_0" in capsys.readouterr().err
    assert main(["sessions", "show", "ada"]) == 0


def test_sequential_flow_stores_uploads_in_session_state(corpus, model):
    canvas = SequentialBuilder()
    nodes = {"document": [canvas.add_node("plainText", text=KEEPER)], "embeddings": canvas.add_node("openAIEmbeddings")}
    tool = canvas.add_node(
        "retrieverTool", name="find", description="d", retriever=canvas.add_node("memoryVectorStore", **nodes)
    )
    flow = load(canvas.add_end(canvas.add_agent("Finder", tools=[tool])).to_export())
    flow.run("Keep this", session="ada", uploads=[build_rag_upload("diary.txt", DIARY)])
    model.set_rules({"times": 1, "calls": [{"name": "find", "args": {"input": "parrot"}}]}, {"text": "Knut."})
    flow.run("My parrot?", session="ada")
    assert DIARY in get_request_text(model.requests[-1])


@parametrize_stores("qdrant")
def test_upsert_resolves_inline_secrets(store, corpus, monkeypatch):
    monkeypatch.setenv("COLLECTION", "c")
    settings = corpus.model_copy(update={"inline_secrets": ["COLLECTION"]})
    assert get_counts(upsert(store(qdrantCollection="[secret:COLLECTION]"), settings=settings)) == (3, 0, 0)
