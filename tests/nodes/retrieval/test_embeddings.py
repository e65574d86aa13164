import os
from pathlib import Path

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding

from orchestrator import Limits, RunError, Settings, load
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.nodes.base.node import create_node
from orchestrator.upsert import upsert
from tests.support.flowise import FlowiseBuilder
from tests.support.retrieval import FERRY, KEEPER, build_qa_flow, retrieve_source_texts, write_documents
from tests.support.vendor import VendorResponse


def embed_texts(texts):
    return [[float("erry" in text), float("erry" not in text)] for text in texts]


def build_openai_response(body):
    return {
        "data": [{"index": index, "embedding": vector} for index, vector in enumerate(embed_texts(body["input"]))][::-1]
    }


def build_google_response(body):
    return {
        "embeddings": [
            {"values": vector} for vector in embed_texts(row["content"]["parts"][0]["text"] for row in body["requests"])
        ]
    }


PROVIDERS = {
    "jinaEmbeddings": ("api.jina.ai", "/v1/embeddings", "JINA_API_KEY", build_openai_response),
    "mistralAIEmbeddings": ("api.mistral.ai", "/v1/embeddings", "MISTRAL_API_KEY", build_openai_response),
    "voyageAIEmbeddings": ("api.voyageai.com", "/v1/embeddings", "VOYAGE_API_KEY", build_openai_response),
    "togetherAIEmbedding": ("api.together.xyz", "/v1/embeddings", "TOGETHER_API_KEY", build_openai_response),
    "localAIEmbeddings": ("localhost:8080", "/v1/embeddings", None, build_openai_response),
    "ollamaEmbedding": ("localhost:11434", "/api/embed", None, lambda body: {"embeddings": embed_texts(body["input"])}),
    "cohereEmbeddings": (
        "api.cohere.com",
        "/v1/embed",
        "COHERE_API_KEY",
        lambda body: {"embeddings": embed_texts(body["texts"])},
    ),
    "googleGenerativeAiEmbeddings": (
        "generativelanguage.googleapis.com",
        "/v1beta/models/m:batchEmbedContents",
        "GOOGLE_API_KEY",
        build_google_response,
    ),
    "huggingFaceInferenceEmbeddings": (
        "router.huggingface.co",
        "/hf-inference/models/m/pipeline/feature-extraction",
        "HF_TOKEN",
        lambda body: embed_texts(body["inputs"]),
    ),
}


def build_embedding_flow(type_, **inputs):
    canvas = FlowiseBuilder()
    return build_qa_flow(canvas=canvas, embeddings=canvas.add_node(type_, modelName="m", **inputs))


@pytest.mark.slow
@pytest.mark.parametrize("type_", PROVIDERS)
def test_provider_sends_expected_request(corpus, vendor, monkeypatch, type_):
    host, path, variable, build_response = PROVIDERS[type_]
    monkeypatch.setenv(variable or "UNUSED", "the-key")
    vendor.set_responses(lambda request: build_response(request.json))
    assert retrieve_source_texts(
        load(build_embedding_flow(type_), settings=vendor.build_host_settings(host, files=corpus.files)), "Ferry?"
    ) == [FERRY]
    assert {request.path for request in vendor.requests} == {path}
    assert ("the-key" in str(vendor.requests[0].headers)) == bool(variable)
    assert "sk-scripted" not in str(vendor.requests[0].headers)


@pytest.mark.parametrize(
    ("type_", "name"), [("openAIEmbeddings", "basepath"), ("mistralAIEmbeddings", "overrideEndpoint")]
)
def test_base_url_from_flow_receives_no_api_key(corpus, vendor, monkeypatch, type_, name):
    monkeypatch.setenv("MISTRAL_API_KEY", "sk-mistral")
    vendor.set_responses(lambda request: build_openai_response(request.json))
    assert retrieve_source_texts(
        load(build_embedding_flow(type_, **{name: vendor.url}), settings=corpus), "Ferry?"
    ) == [FERRY]
    assert "sk-" not in str([request.headers for request in vendor.requests])


def test_vectors_are_cached_across_questions_overrides_and_loads(model, corpus):
    flow = load(build_qa_flow(), settings=corpus)
    assert (
        retrieve_source_texts(flow, "keeper?")
        == retrieve_source_texts(load(build_qa_flow(), settings=corpus), "keeper?")
        == [KEEPER]
    )
    assert len(retrieve_source_texts(flow, "keeper?", overrides={"topK": 2})) == 2
    assert (model.embedded.count(KEEPER), [path.name for path in Path().iterdir()]) == (1, ["docs"])
    flow.run("keeper?", overrides={"modelName": {"openAIEmbeddings_0": "another"}})
    assert model.embedded.count(KEEPER) == 2


def test_custom_embeddings_do_not_share_cached_vectors(corpus):
    for size in (8, 16):
        flow = load(
            build_qa_flow(), settings=corpus, replace={"openAIEmbeddings_0": DeterministicFakeEmbedding(size=size)}
        )
        assert retrieve_source_texts(flow, FERRY) == [FERRY]


def test_only_new_texts_are_sent_and_error_names_node(corpus, vendor):
    vendor.set_responses(
        lambda request: (
            VendorResponse("No", 400) if KEEPER in request.json["input"] else build_openai_response(request.json)
        )
    )
    export = build_embedding_flow("mistralAIEmbeddings", overrideEndpoint=vendor.url, batchSize=1)
    Path("docs/keeper.txt").rename("keeper.txt")
    upsert(export, settings=corpus)
    Path("keeper.txt").rename("docs/keeper.txt")
    with pytest.raises(RunError, match=r"mistralAIEmbeddings_0.*400"):
        upsert(export, settings=corpus)
    assert len(vendor.requests) == 3


@pytest.mark.slow
def test_cache_size_is_limited(corpus):
    settings = Settings(
        files={"/corpus": write_documents({f"{index}.txt": f"Text {index}" for index in range(400)})},
        limits=Limits(vector_cache_mb=0.1),
    )
    canvas = FlowiseBuilder()
    upsert(
        build_qa_flow(canvas=canvas, embeddings=canvas.add_node("openAIEmbeddings", batchSize=10)), settings=settings
    )
    [cache] = Path(os.environ["ORCHESTRATOR_VECTOR_CACHE"]).iterdir()
    assert 50_000 < cache.stat().st_size < 150_000


def test_corrupt_cache_does_not_fail_run(corpus, caplog):
    write_documents({"vectors-1.db": "junk" * 100}, os.environ["ORCHESTRATOR_VECTOR_CACHE"])
    assert retrieve_source_texts(load(build_qa_flow(), settings=corpus), "keeper?") == [KEEPER]
    assert "not cached" in caplog.text


@pytest.mark.parametrize(("version", "path"), [("", "/openai/v1"), ("2024-10-21", "/openai/deployments/small")])
def test_azure_deployments_have_separate_cache_keys(corpus, vendor, monkeypatch, version, path):
    variables = {"ENDPOINT": vendor.url, "API_KEY": "the-key", "API_VERSION": version, "API_DEPLOYMENT_NAME": "chat"}
    for name, value in variables.items():
        monkeypatch.setenv(f"AZURE_OPENAI_{name}", value)
    vendor.set_responses(lambda request: build_openai_response(request.json))
    for deployment in ("large", "small"):
        monkeypatch.setenv("AZURE_OPENAI_API_EMBEDDINGS_DEPLOYMENT_NAME", deployment)
        assert retrieve_source_texts(
            load(build_embedding_flow("azureOpenAIEmbeddings"), settings=corpus), "Ferry?"
        ) == [FERRY]
    [passages] = [
        request for request in vendor.requests if request.json["model"] == "small" and len(request.json["input"]) == 3
    ]
    assert (passages.path, passages.headers["api-key"]) == (f"{path}/embeddings", "the-key")
    assert passages.query.get("api-version", "") == version


def test_base_url_from_flow_receives_no_environment_headers(corpus, vendor, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "private-organisation")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private-token")
    vendor.set_responses(lambda request: build_openai_response(request.json))
    assert retrieve_source_texts(
        load(build_embedding_flow("openAIEmbeddings", basepath=vendor.url), settings=corpus), "Ferry?"
    ) == [FERRY]
    assert "private" not in str([request.headers for request in vendor.requests])


def test_cache_node_forwards_embeddings(corpus):
    canvas = FlowiseBuilder()
    cache = canvas.add_node("redisEmbeddingsCache", embeddings=canvas.add_node("openAIEmbeddings"))
    assert retrieve_source_texts(load(build_qa_flow(canvas=canvas, embeddings=cache), settings=corpus), "keeper?") == [
        KEEPER
    ]


@pytest.mark.parametrize(
    ("type_", "class_name"),
    [
        ("openAIEmbeddings", "OpenAIEmbedding"),
        ("localAIEmbeddings", "LocalAIEmbedding"),
        ("mistralAIEmbeddings", "MistralEmbedding"),
        ("voyageAIEmbeddings", "VoyageEmbedding"),
        ("togetherAIEmbedding", "TogetherEmbedding"),
        ("jinaEmbeddings", "JinaEmbedding"),
        ("ollamaEmbedding", "OllamaEmbedding"),
        ("googleGenerativeAiEmbeddings", "GoogleEmbedding"),
        ("cohereEmbeddings", "CohereEmbedding"),
        ("huggingFaceInferenceEmbeddings", "HuggingFaceEmbedding"),
    ],
)
def test_class_name_in_cache_key_is_stable(type_, class_name):
    node = create_node(NodeSpec("embeddings", type_, "Embeddings", {"modelName": "m"}), Environment())
    assert node.cache_key.startswith(f'["{class_name}",')
