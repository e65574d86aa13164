"""Tests of reading the files that were uploaded in earlier turns of a session."""

import pytest

from orchestrator import FlowError
from tests.support.fastgpt import FastGPTBuilder, get_variable_ref
from tests.support.flowise import get_request_text
from tests.support.retrieval import to_data_url

IMAGE_UPLOAD = {"name": "a.png", "mime": "image/png", "data": "data:image/png;base64,AAAA"}


def create_text_upload(text):
    return {"name": "note.txt", "data": to_data_url(text)}


@pytest.mark.parametrize("history", [2, get_variable_ref("histories")])
def test_chat_reads_files_from_turns_in_its_history(model, history):
    builder = FastGPTBuilder()
    builder.add_chat(builder.start, fileUrlList=[builder.start["userFiles"]], history=history)
    for uploads in (
        [create_text_upload("Otters")],
        [create_text_upload("Bees"), create_text_upload("Otters")],
        [],
        [],
        [],
    ):
        builder.load().run("Who?", session="ada", uploads=uploads)
    counts = [
        (get_request_text(request).count("Otters"), get_request_text(request).count("Bees"))
        for request in model.requests
    ]
    assert counts == [(1, 0), (1, 1), (1, 1), (1, 1), (0, 0) if history == 2 else (1, 1)]
    builder.load().run("Who?", session="bob")
    assert "Otters" not in get_request_text(model.requests[-1])


@pytest.mark.parametrize(("linked", "vision"), [(True, True), (True, False), (False, True)])
def test_history_image_stays_attached_to_its_message(model, linked, vision):
    builder = FastGPTBuilder()
    builder.add_chat(
        builder.start, fileUrlList=[builder.start["userFiles"]] if linked else [], history=6, aiChatVision=vision
    )
    builder.load().run("Look", session="ada", uploads=[IMAGE_UPLOAD])
    builder.load().run("Again", session="ada")
    has_image = [IMAGE_UPLOAD["data"] in str(message) for message in model.requests[-1]["messages"]]
    assert has_image == [linked and vision, False, False]


@pytest.mark.parametrize(("version", "history_text"), [("489", "\n\n## note.txt\nOtters"), ("4.9.2", "")])
def test_only_first_read_files_version_includes_history_files(version, history_text):
    builder = FastGPTBuilder()
    node = builder.add_node(
        "readFiles", builder.start, fileUrlList=[builder.start["userFiles"]], node={"version": version}
    )
    builder.add_answer(node["system_text"], node)
    builder.load().run(session="ada", uploads=[create_text_upload("Otters")])
    assert (
        builder.load().run(session="ada", uploads=[create_text_upload("Bees")]).text
        == f"## note.txt\nBees{history_text}"
    )


def test_url_stored_in_variable_resolves_to_original_upload():
    builder = FastGPTBuilder({"key": "stored_urls", "valueType": "arrayString"})
    node = builder.add_node("readFiles", builder.start, fileUrlList=get_variable_ref("stored_urls"))
    builder.add_variable_update(
        get_variable_ref("stored_urls"),
        builder.start["userFiles"],
        builder.add_answer(node["system_text"], node),
        value_type="any",
    )
    builder.load().run(session="ada", uploads=[create_text_upload("Otters")])
    assert builder.load().run(session="ada", uploads=[create_text_upload("Bees")]).text == "## note.txt\nOtters"


def test_request_history_files_are_read_and_count_towards_upload_limit(model):
    builder = FastGPTBuilder()
    builder.add_chat(builder.start, fileUrlList=[builder.start["userFiles"]])
    history = [{"role": "user", "content": "Keep this", "uploads": [create_text_upload("Otters " * 300)]}]
    builder.load().run("Who?", history=history)
    assert "Otters" in get_request_text(model.requests[0])
    with pytest.raises(FlowError, match="uploads are larger"):
        builder.load(limits={"upload_mb": 0.001}).run("Who?", history=history)
