"""What a later turn receives of an earlier one: uploads, approvals and roles."""

import json
import sqlite3
from contextlib import closing
from random import Random

import pytest

from orchestrator import load
from tests.support.agentflow import AgentflowBuilder, get_request_messages
from tests.support.flowise import FlowiseBuilder

DOCUMENT = {"type": "file:full", "name": "terms.txt", "mime": "text/plain", "data": "Refunds take a week."}


def build_image(content="AAAA"):
    return {"type": "file", "name": "chart.png", "mime": "image/png", "data": f"data:image/png;base64,{content}"}


def build_flow(kind, *, allows_images=True, **options):
    if kind == "agentflow":
        flow = AgentflowBuilder()
        flow.add_llm("writer", flow.start, ModelConfig={"modelName": "gpt-4o", "allowImageUploads": allows_images})
    else:
        flow = FlowiseBuilder()
        flow.add_node(kind, model=flow.add_model(allowImageUploads=allows_images), memory=flow.add_node("bufferMemory"))
    return load(flow.to_export(), **options)


def list_images(request):
    contents = [message["content"] for message in request["messages"] if isinstance(message["content"], list)]
    return [block["image_url"]["url"] for content in contents for block in content if block["type"] == "image_url"]


KINDS = ["conversationChain", "toolAgent", "agentflow"]


@pytest.mark.parametrize("kind", KINDS)
def test_history_has_each_upload_once(model, kind):
    flow = build_flow(kind)
    flow.run("What is this?", session="s", uploads=[build_image(), DOCUMENT])
    flow.run("And then?", session="s")
    flow.run("Why?", session="s")
    assert [list_images(request) for request in model.requests] == [[build_image()["data"]]] * 3
    assert [json.dumps(request).count(DOCUMENT["data"]) for request in model.requests] == [1, 1, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_images_are_not_sent_to_model_without_image_uploads(model, kind):
    flow = build_flow(kind, allows_images=False)
    result = flow.run("What is this?", session="s", uploads=[build_image()])
    flow.run("And then?", session="s")
    assert [list_images(request) for request in model.requests] == [[], []]
    assert "Allow Image Uploads" in result.notices[0]


def test_later_turns_do_not_store_uploads_again(model, tmp_path):
    image, text = (Random(seed).randbytes(200_000).hex() for seed in (1, 2))
    flow, sizes = build_flow("conversationChain", db=tmp_path / "sessions.db"), []
    for uploads in ([build_image(image), DOCUMENT | {"data": text}], [], [], []):
        flow.run("Look", session="s", uploads=uploads)
        with closing(sqlite3.connect(tmp_path / "sessions.db")) as connection:
            sizes.append(sum(map(len, connection.iterdump())))
    assert sizes[-1] - sizes[0] < 100_000


def test_history_has_only_latest_images(model):
    flow, images = build_flow("conversationChain"), [build_image(f"{index:04}") for index in range(30)]
    for start in (0, 10, 20):
        flow.run("Look", session="s", uploads=images[start : start + 10])
    flow.run("Compare", session="s")
    assert list_images(model.requests[-1]) == [image["data"] for image in images[10:]]


def test_chat_history_variable_omits_documents():
    builder = AgentflowBuilder()
    builder.add_reply("[{{ chat_history }}]", builder.start)
    flow = load(builder.to_export())
    flow.run("Read this", session="s", uploads=[DOCUMENT])
    assert flow.run("Next", session="s").text == "[Human: Read this\nAssistant: []]"


@pytest.mark.parametrize(("feedback", "expected"), [("Shorter", "Shorter"), ("", "Proceed")])
def test_history_has_paused_reply_and_its_answer(model, feedback, expected):
    builder = AgentflowBuilder()
    builder.add_reply("Sent.", builder.add_human_input(builder.add_llm("writer", builder.start))[0])
    flow = load(builder.to_export())
    model.set_rules({"text": "Draft"})
    flow.run("Write", session="s")
    flow.resume(True, session="s", feedback=feedback)
    flow.run("Translate", session="s")
    assert get_request_messages(model.requests[-1])[1:] == [
        ("user", "Write"),
        ("assistant", "Draft\n\nGo on?"),
        ("user", expected),
        ("assistant", "Sent."),
        ("user", "Translate"),
    ]


@pytest.mark.parametrize(("model_name", "expected_role"), [("gpt-5", "developer"), ("gpt-4o-mini", "system")])
def test_developer_role_is_sent_to_reasoning_models(model, model_name, expected_role):
    builder, roles = AgentflowBuilder(), ["developer", "user", "assistant"]
    builder.add_llm(
        "writer",
        builder.start,
        ModelConfig={"modelName": model_name},
        Messages=[{"role": role, "content": role} for role in roles],
    )
    load(builder.to_export()).run("Hi")
    assert get_request_messages(model.requests[0]) == [
        (expected_role, "developer"),
        ("user", "user"),
        ("assistant", "assistant"),
        ("user", "Hi"),
    ]
