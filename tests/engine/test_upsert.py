import asyncio
import json
import shutil
from pathlib import Path

import pytest

from orchestrator import FlowError, Settings, check, load
from orchestrator.cli import main
from orchestrator.upsert import aupsert, upsert
from tests.support.flowise import FlowiseBuilder, FlowiseRef
from tests.support.retrieval import (
    KEEPER,
    build_pdf,
    build_qa_flow,
    build_rag_upload,
    encode_inline_file,
    retrieve_source_texts,
    write_documents,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "retrieval"


@pytest.fixture
def _file_bindings(model):
    model.set_rules({"text": "Yes."})
    model.embedded.clear()
    Path("orchestrator.toml").write_text(f'[files]\n"/corpus" = "{write_documents()}"\n"/index" = "index"')


def build_faiss_flow(**inputs):
    return build_qa_flow("faiss", basePath="/index", **inputs)


@pytest.mark.slow
def test_flow_without_a_terminal_node_can_be_upserted(_file_bindings, capsys):
    Path("fill.json").write_text(json.dumps(build_faiss_flow(ending=False)))
    assert "orchestrator upsert" in check("fill.json").problems[0].fix
    assert (main(["upsert", "fill.json"]), main(["upsert", "fill.json", "--json"])) == (0, 0)
    text_output, json_output = capsys.readouterr().out.splitlines()
    assert text_output == "Chunks: 3 added, 0 unchanged, 0 deleted."
    assert json.loads(json_output) == {
        "numAdded": 0,
        "numDeleted": 0,
        "numUpdated": 0,
        "numSkipped": 3,
        "addedDocs": [],
    }
    assert retrieve_source_texts(load(build_faiss_flow()), "keeper?") == [KEEPER]


def test_progress_callback_counts_every_chunk(_file_bindings):
    canvas, progress_calls = FlowiseBuilder(), []
    export = build_faiss_flow(canvas=canvas, embeddings=canvas.add_node("openAIEmbeddings", batchSize=1))
    upsert(export, progress=lambda *counts: progress_calls.append(counts))
    assert list(dict.fromkeys(progress_calls)) == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_several_stores_require_a_stop_node(_file_bindings):
    canvas = FlowiseBuilder()
    build_faiss_flow(canvas=canvas, ending=False)
    export = build_qa_flow(canvas=canvas, label="Scratch")
    with pytest.raises(FlowError, match=r'several vector stores.*faiss_0.*"Scratch"'):
        upsert(export)
    assert upsert(export, stop_node="Scratch")["numAdded"] == 3
    assert not Path("index").exists()


@pytest.mark.slow
def test_uploads_use_the_loader_of_their_format_and_delete_nothing(_file_bindings):
    upsert(build_faiss_flow())
    canvas = FlowiseBuilder()
    splitter = canvas.add_node("characterTextSplitter", separator=" ", chunkSize=3, chunkOverlap=0)
    export = build_faiss_flow(
        canvas=canvas, document=canvas.add_node("pdfFile", textSplitter=splitter, metadata={"kind": "scan"})
    )
    response = upsert(
        export, uploads=[build_rag_upload("a.pdf", build_pdf("One Two")), build_rag_upload("b.md", "Three")]
    )
    added = [(chunk["pageContent"], chunk["metadata"].get("kind")) for chunk in response["addedDocs"]]
    assert (added, response["numDeleted"]) == ([("One", "scan"), ("Two", "scan"), ("Three", None)], 0)
    assert upsert(export, overrides={"pdfFile": encode_inline_file("c.pdf", build_pdf("Six"))})["numDeleted"] == 0
    assert len(retrieve_source_texts(load(build_faiss_flow(topK=9)), "One")) == 7


async def test_concurrent_uploads_are_all_stored(_file_bindings):
    await asyncio.gather(
        *(
            aupsert(build_faiss_flow(), uploads=[build_rag_upload(f"{index}.txt", f"Text {index}")])
            for index in range(4)
        )
    )
    assert len((await load(build_faiss_flow(topK=9)).arun("Text")).sources) == 4


def test_session_upload_is_refused_by_a_shared_store(_file_bindings):
    with pytest.raises(FlowError, match="File Upload is off"):
        upsert(build_faiss_flow(), uploads=[build_rag_upload("a.txt", "Private")], session="ada")
    assert not Path("index").exists()


def test_documents_without_text_leave_the_index_unchanged(_file_bindings):
    upsert(build_faiss_flow())
    shutil.rmtree("docs")
    write_documents({"scan.pdf": build_pdf("")})
    with pytest.raises(FlowError, match="No text reaches it"):
        upsert(build_faiss_flow())
    assert retrieve_source_texts(load(build_faiss_flow()), "keeper?") == [KEEPER]


def test_every_unmet_requirement_is_reported_before_loading():
    with pytest.raises(FlowError) as raised:
        upsert(build_faiss_flow(), settings=Settings())
    assert all(name in str(raised.value) for name in ("/index", "/corpus", "OPENAI_API_KEY"))


@pytest.mark.slow
def test_retrieval_example_runs_without_an_api_key():
    hub = pytest.importorskip("huggingface_hub")
    try:
        for name in ("config.json", "tokenizer.json", "onnx/model.onnx"):
            hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
    except Exception as error:
        pytest.skip(f"The embedding model is unavailable: {error}")
    flow = load(EXAMPLE / "flow.yaml", settings=EXAMPLE / "orchestrator.toml")
    assert upsert(flow)["numAdded"] > 3
    assert flow.run("Can I bring my puppy?").text.startswith("Dogs")
    assert "(ferry.md, line" in flow.run("How much is the boat?").text.splitlines()[0]


def test_nodes_downstream_of_the_store_are_not_built(_file_bindings):
    canvas = FlowiseBuilder()
    build_faiss_flow(canvas=canvas, ending=False)
    canvas.add_node(
        "ifElseFunction", ifFunction="throw new Error('ran')", functionInputVariables={"x": FlowiseRef("faiss_0")}
    )
    assert upsert(canvas.to_export())["numAdded"] == 3
