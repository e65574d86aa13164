import pytest
from langchain_openai import OpenAIEmbeddings

from orchestrator.core.llm.openai_transport.embeddings import FastOpenAIEmbeddings
from tests.support import scripted_model

TEXTS = ["red fox", "Grüße 🐍", "blue whale"]


@pytest.mark.parametrize("fields", [{}, {"encoding_format": "float"}])
async def test_vectors_match_openai_embeddings(server, fields):
    settings = {"api_key": "key", "base_url": server.url, "dimensions": 8, "model_kwargs": fields}
    fast = FastOpenAIEmbeddings(**settings)
    expected = await OpenAIEmbeddings(check_embedding_ctx_length=False, **settings).aembed_documents(TEXTS)
    assert await fast.aembed_documents(TEXTS) == fast.embed_documents(TEXTS) == expected
    assert await fast.aembed_query(TEXTS[1]) == expected[1]
    assert server.embedded == TEXTS * 3 + [TEXTS[1]]


@pytest.mark.parametrize(("texts", "sizes"), [([], []), (["a"] * 2049, [2048, 1]), (["é" * 60_000] * 3, [2, 1])])
async def test_batches_respect_input_and_token_limits(server, monkeypatch, texts, sizes):
    batch_sizes, embed = [], scripted_model.build_embeddings_response
    monkeypatch.setattr(
        scripted_model, "build_embeddings_response", lambda body: batch_sizes.append(len(body["input"])) or embed(body)
    )
    model = FastOpenAIEmbeddings(api_key="key", base_url=server.url, dimensions=2, chunk_size=5000)
    assert len(await model.aembed_documents(texts)) == len(texts)
    assert batch_sizes == sizes


async def test_missing_vectors_raise_value_error(server, monkeypatch):
    monkeypatch.setattr(scripted_model, "build_embeddings_response", lambda body: {"data": [{"embedding": [1.0]}]})
    with pytest.raises(ValueError, match="1 of 3"):
        await FastOpenAIEmbeddings(api_key="key", base_url=server.url).aembed_documents(TEXTS)
