"""The formats, filters and credentials that are specific to Redis, Elasticsearch, Weaviate and Milvus."""

import json
from base64 import b64encode

import pytest

from orchestrator import FlowError, OrchestratorError, RunError, Settings, check, load
from orchestrator.upsert import upsert
from tests.nodes.retrieval.backends import DRIVER_STORES, get_counts, parametrize_stores
from tests.support.flowise import FlowiseBuilder, FlowiseRef
from tests.support.retrieval import BAKERY, FERRY, KEEPER, build_qa_flow, retrieve_source_texts
from tests.support.scripted_model import build_embeddings_response

METADATA = {"source": 'a-b:"c"\\-é', "page": 2.0}


def embed_text(text):
    return build_embeddings_response({"input": [text]})["data"][0]["embedding"]


def build_flow_with_metadata(store, metadata):
    canvas = FlowiseBuilder()
    return store(canvas=canvas, document=canvas.add_node("folderFiles", folderPath="/corpus", metadata=metadata))


@parametrize_stores("redis")
@pytest.mark.parametrize("escaped", ["-", '-:"'])
def test_redis_metadata_is_unescaped(store, escaped):
    store.insert_chunk(KEEPER, METADATA, embed_text(KEEPER), escaped)
    assert load(store()).run("keeper?").sources[0].metadata == METADATA


@parametrize_stores(*DRIVER_STORES)
def test_metadata_is_returned_as_written(store, corpus):
    flow = load(build_flow_with_metadata(store, {"label": METADATA["source"], "id": "7"}), settings=corpus)
    upsert(flow)
    metadata = flow.run("keeper?").sources[0].metadata
    assert (metadata["label"], metadata.get("id", metadata.get("metadata_id"))) == (METADATA["source"], "7")
    assert "flowise_chatId" not in metadata


@parametrize_stores(*DRIVER_STORES)
def test_retriever_tool_filter_restricts_results(store, corpus, model):
    canvas = FlowiseBuilder()
    upsert(store(canvas=canvas, ending=False), settings=corpus)
    tool = canvas.add_node(
        "retrieverTool",
        name="find",
        description="Finds.",
        retriever=FlowiseRef(f"{store.type}_0"),
        retrieverToolMetadataFilter={"source": "bakery.txt"},
    )
    canvas.add_node("toolAgent", model=canvas.add_model(), tools=[tool])
    model.set_rules({"times": 1, "calls": [{"name": "find", "args": {"input": KEEPER}}]}, {"text": "Done."})
    assert load(canvas.to_export(), settings=corpus).run("Go").tools[0].output == BAKERY


@parametrize_stores(*DRIVER_STORES)
def test_upsert_with_other_dimensions_fails(store, corpus):
    store.insert_chunk("Old.", {"source": "old.txt"}, [0.6, 0.8])
    with pytest.raises(RunError, match=rf"(?is){store.type}_0.*(dim|size|length)"):
        upsert(store(), settings=corpus)


@parametrize_stores("elasticsearch")
def test_elasticsearch_sends_api_key_or_password(store, corpus, monkeypatch):
    monkeypatch.setenv("ELASTICSEARCH_USERNAME", "elastic")
    monkeypatch.setenv("ELASTICSEARCH_PASSWORD", "changeme")
    upsert(store(), settings=corpus)
    monkeypatch.setenv("ELASTICSEARCH_API_KEY", "elastic-key")
    load(store(), settings=corpus).run("keeper?")
    first, *_, last = store.insert_chunk.authorizations
    assert (first, last) == (f"Basic {b64encode(b'elastic:changeme').decode()}", "ApiKey elastic-key")


@pytest.mark.parametrize(
    ("type_", "inputs"),
    [
        ("redis", {"indexName": "i", "replaceIndex": True}),
        ("elasticsearch", {"indexName": "i", "similarity": "cosine"}),
        ("milvus", {"milvusServerUrl": "milvus:19530", "milvusCollection": "c", "milvusPartition": "p"}),
    ],
)
def test_input_without_effect_is_reported(type_, inputs):
    [problem] = [problem for problem in check(build_qa_flow(type_, **inputs)).problems if problem.code == "unhonoured"]
    assert [*inputs][-1] in problem.cause and not problem.fatal


def build_condition(operator, value):
    return {"operator": operator, "target": {"property": "source"}, "value": value}


@parametrize_stores("weaviate")
def test_weaviate_filter_forms(store, corpus):
    upsert(build_flow_with_metadata(store, {"page": 1}), settings=corpus)
    where = {"operator": "Equal", "path": ["source"], "valueText": "ferry.txt"}
    cases = [
        ({"where": where}, {FERRY}),
        ({"where": {"operator": "Or", "operands": [where, build_condition("Equal", "bakery.txt")]}}, {FERRY, BAKERY}),
        ({"operator": "Not", "filters": [build_condition("ContainsAny", ["ferry.txt", "bakery.txt"])]}, {KEEPER}),
        ({"operator": "GreaterThan", "path": "page", "valueNumber": 0}, {FERRY, BAKERY, KEEPER}),
        ({"operator": "Equal", "path": "source", "valueDate": "2026-01-01T00:00:00Z"}, set()),
    ]
    for condition, expected in cases:
        assert set(retrieve_source_texts(load(store(topK=9, weaviateFilter=json.dumps(condition))), "?")) == expected
    for condition in (build_condition("WithinGeoRange", {}), {"operator": "Equal", "path": "source"}):
        with pytest.raises(RunError, match=r"weaviate_0.*the filter .* must"):
            load(store(weaviateFilter=condition)).run("keeper?")


@parametrize_stores("weaviate")
def test_weaviate_metadata_keys_do_not_expose_uploads(store):
    store.insert_chunk(KEEPER, {"source": "blob", "team": "a", "flowise_chatId": "ada"}, embed_text(KEEPER))
    flow = load(store(weaviateMetadataKeys='["source"]'))
    assert "team" not in flow.run("keeper?", session="ada").sources[0].metadata
    assert flow.run("keeper?", session="bob").sources == []


@parametrize_stores("weaviate")
def test_weaviate_key_is_sent_only_to_configured_hosts(store, corpus, vendor, monkeypatch):
    monkeypatch.setenv("WEAVIATE_API_KEY", "weaviate-key")
    upsert(store(), settings=corpus)
    assert not any(store.insert_chunk.authorizations)
    monkeypatch.setenv("WEAVIATE_URL", vendor.url)
    load(store()).run("keeper?")
    assert store.insert_chunk.authorizations[-1] == "Bearer weaviate-key"
    with pytest.raises(FlowError, match=r'\[credentials\] "http://grpc.invalid:1"'):
        load(store(weaviateGrpcHost="grpc.invalid:1")).run("keeper?")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"weaviateConnectionType": "cloud", "weaviateHost": "a.test"}, ["a.test", "weaviate-key"]),
        ({"weaviateScheme": "https", "weaviateHost": "a.weaviate.cloud"}, ["a.weaviate.cloud", "weaviate-key"]),
        ({"weaviateScheme": "https", "weaviateHost": "w"}, ["w", 443, True, "w", 50051, True, None]),
        (
            {"weaviateConnectionType": "local", "weaviateHost": "[::1]", "weaviateGrpcHost": "unused:7"},
            ["[::1]", 8080, False, "[::1]", 7, False, None],
        ),
    ],
)
def test_weaviate_connection_types(model, monkeypatch, inputs, expected):
    calls = []

    def record_connection(additional_config, skip_init_checks, **options):
        calls.append([*options.values()])
        raise ConnectionError

    monkeypatch.setattr("weaviate.connect_to_custom", record_connection)
    monkeypatch.setattr("weaviate.connect_to_weaviate_cloud", record_connection)
    monkeypatch.setenv("KEY", "weaviate-key")
    settings = Settings(credentials=dict.fromkeys(["https://a.test", "https://a.weaviate.cloud"], "KEY"))
    with pytest.raises(RunError, match="Weaviate collection Docs failed"):
        load(build_qa_flow("weaviate", weaviateIndex="Docs", **inputs), settings=settings).run("keeper?")
    assert calls == [expected]


@parametrize_stores("milvus")
def test_milvus_collection_from_flowise_keeps_its_schema(store, corpus):
    loc = {"lines": {"from": 1, "to": 2}}
    store.insert_chunk("Old.", {"source": "blob", "loc": loc}, embed_text("Old."))
    assert load(store()).run("Old.").sources[0].metadata == {"source": "blob", "loc": loc}
    with pytest.raises(FlowError, match="no field for the metadata team"):
        upsert(build_flow_with_metadata(store, {"team": "a"}), settings=corpus)
    assert [get_counts(upsert(store(), settings=corpus)) for _ in range(2)] == [(3, 0, 0), (0, 3, 0)]


def test_milvus_reaches_no_unbound_path(model):
    inputs = {"milvusCollection": "c", "secure": True, "caPemPath": "/certs/ca.pem"}
    with pytest.raises(FlowError, match="milvusServerUrl"):
        load(build_qa_flow("milvus", milvusServerUrl="../milvus.db", **inputs))
    with pytest.raises(FlowError, match=r'\[files\] "/certs/ca.pem"'):
        load(build_qa_flow("milvus", milvusServerUrl="milvus.invalid", **inputs)).run("keeper?")


@parametrize_stores("milvus", "weaviate")
def test_override_cannot_name_private_host(store):
    overrides = {"milvusServerUrl" if store.type == "milvus" else "weaviateHost": "127.0.0.1:1"}
    with pytest.raises(OrchestratorError, match="private"):
        load(store()).run("keeper?", overrides=overrides)
