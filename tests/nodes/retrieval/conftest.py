from functools import partial

import pytest

from orchestrator import Settings
from tests.nodes.retrieval.backends import BACKENDS, build_store_params, run_chroma_server
from tests.support.retrieval import build_qa_flow, write_documents
from tests.support.vendor import serve_vendor


@pytest.fixture
def vendor():
    with serve_vendor() as server:
        yield server


@pytest.fixture
def corpus(model):
    """Return settings that bind /corpus to three short documents, and script the model to accept any request."""
    model.set_rules({"text": "Yes."})
    model.embedded.clear()
    return Settings(files={"/corpus": write_documents(), "/index": "index"})


@pytest.fixture(scope="module")
def chroma_server(tmp_path_factory):
    with run_chroma_server(tmp_path_factory.mktemp("chroma")) as url:
        yield url


@pytest.fixture(params=build_store_params(BACKENDS))
def store(request, monkeypatch, corpus):
    """Return a function that builds a flow over the store. `store.insert_chunk` writes to the backend directly."""
    inputs, insert_chunk = BACKENDS[request.param](request, monkeypatch)
    build_flow = partial(build_qa_flow, request.param, **inputs)
    build_flow.type, build_flow.insert_chunk = request.param, insert_chunk
    return build_flow
