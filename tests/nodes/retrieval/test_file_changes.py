"""A loaded flow detects changes to its local documents."""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator import FlowError, Settings, load
from orchestrator.core.runtime.file_watcher import FileWatcher
from tests.support.flowise import FlowiseBuilder, get_request_text
from tests.support.retrieval import FERRY, KEEPER, build_qa_flow, retrieve_source_texts, write_documents
from tests.support.server import wait_until

UPDATED_FERRY = "Ferry tickets are free."
SETTINGS = Settings(files={"/corpus": "docs", "textFile_0": "docs", "csvAgent_0": "a.csv"}, stores={"s": "docs"})


def build_flow_with_source(kind):
    canvas = FlowiseBuilder()
    if kind != "documentStoreVS":
        return build_qa_flow(canvas=canvas, document=canvas.add_node(kind, folderPath="/corpus", selectedStore="s"))
    retriever = canvas.add_node(kind, selectedStore="s")
    canvas.add_node(
        "retrievalQAChain", model=canvas.add_model(), vectorStoreRetriever=retriever, returnSourceDocuments=True
    )
    return canvas.to_export()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folderFiles", "textFile", "documentStore", "documentStoreVS"])
def test_changed_added_and_removed_documents_are_detected(corpus, model, kind):
    flow = load(build_flow_with_source(kind), settings=SETTINGS)
    assert retrieve_source_texts(flow, "Ferry tickets?")[0] == FERRY
    write_documents({"ferry.txt": UPDATED_FERRY})
    model.embedded.clear()
    assert (retrieve_source_texts(flow, "Ferry tickets?")[0], KEEPER in model.embedded) == (UPDATED_FERRY, False)
    write_documents({"bus.txt": "The bus is red."})
    assert retrieve_source_texts(flow, "Red bus?")[0] == "The bus is red."
    Path("docs/ferry.txt").unlink()
    assert UPDATED_FERRY not in retrieve_source_texts(flow, "Ferry tickets?")


def test_unchanged_documents_are_read_once(corpus, monkeypatch):
    flow = load(build_qa_flow(), settings=corpus)
    flow.run("Ferry?")
    write_documents({"notes.db": "Not a document."})
    monkeypatch.setattr(Path, "read_bytes", lambda path: pytest.fail(f"{path} was read"))
    assert retrieve_source_texts(flow, "Ferry tickets?") == [FERRY]


def test_retargeted_symlink_is_followed(corpus):
    (link := Path("current")).symlink_to("docs")
    flow = load(build_qa_flow(), settings=Settings(files={"/corpus": "current"}))
    assert retrieve_source_texts(flow, "Ferry tickets?") == [FERRY]
    link.unlink()
    link.symlink_to(write_documents({"ferry.txt": UPDATED_FERRY}, "next"))
    assert retrieve_source_texts(flow, "Ferry tickets?") == [UPDATED_FERRY]


@pytest.mark.slow
def test_changes_in_large_directory_are_detected(corpus):
    write_documents({f"{index}.txt": f"Note {index}" for index in range(80)})
    flow = load(build_qa_flow(), settings=corpus)
    assert retrieve_source_texts(flow, "Ferry tickets?") == [FERRY]
    write_documents({"ferry.txt": UPDATED_FERRY})
    wait_until(lambda: retrieve_source_texts(flow, "Ferry tickets?") != [FERRY])
    assert retrieve_source_texts(flow, "Ferry tickets?") == [UPDATED_FERRY]


@pytest.mark.parametrize(("document_count", "scan_seconds"), [(80, 0), (1, 0.03)])
async def test_concurrent_requests_share_scan_of_large_or_slow_directory(document_count, scan_seconds):
    scans = []

    def list_files():
        scans.append(deadline := time.thread_time() + scan_seconds)
        while time.thread_time() < deadline:
            pass
        return [Path(str(index)) for index in range(document_count)]

    watcher = FileWatcher(list_files)
    versions = [*await asyncio.gather(*(watcher.get_version() for _ in range(20))), await watcher.get_version()]
    assert (len(scans), versions) == (1, versions[:1] * 21)


def test_csv_file_is_reloaded_and_missing_file_raises_error(model):
    canvas = FlowiseBuilder()
    canvas.add_node("csvAgent", model=canvas.add_model())
    flow = load(canvas.to_export(), settings=SETTINGS)
    for price in ("nine", "ten"):
        Path("a.csv").write_text(f"item,price\nferry,{price}\n")
        model.set_rules({"text": "SELECT price FROM data"})
        flow.run("Price?")
        assert price in get_request_text(model.requests[-1])
    Path("a.csv").unlink()
    with pytest.raises(FlowError, match=r"csvAgent_0.*cannot be read"):
        flow.run("Price?")


def test_replaced_database_is_reopened(model):
    canvas = FlowiseBuilder()
    canvas.add_node("sqlDatabaseChain", model=canvas.add_model(), url="shop.db")
    flow = load(canvas.to_export(), settings=Settings(files={".": "."}))
    for price in ("nine", "ten"):
        with closing(sqlite3.connect("draft.db")) as database:
            database.execute(f"CREATE TABLE data AS SELECT '{price}' AS price")
        Path("draft.db").replace("shop.db")
        model.set_rules({"text": "SELECT price FROM data"})
        flow.run("Price?")
        assert price in get_request_text(model.requests[-1])
