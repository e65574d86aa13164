"""The statuses and shapes of the integration routes, compared with those recorded from Flowise."""

import json
from pathlib import Path

import pytest

from tests.server.flowise_exchanges import WEBHOOK_SECRET, build_flows, collect_responses
from tests.server.test_auth import build_keys
from tests.support.server import serve_flows
from tests.support.vendor import serve_vendor

FLOWISE_RESPONSES = json.loads(Path(__file__).with_name("flowise_responses.json").read_text())
FREE_FORM_FIELDS = {"metadata", "config", "loaderConfig"}
NULL_COLUMNS = {"apiConfig", "textToSpeech", "followUpPrompts"}
"""The columns of a flow record that are settings here. Flowise has null in them until they are configured."""
DIFFERENT_STATUSES = {
    # Flowise responds with 500 to these client errors.
    "GET tools/{unknown}": 404,
    "GET executions/{unknown}": 404,
    "GET stats/{unknown}": 404,
    "GET flow-config/{unknown}": 404,
    "GET get-upload-file?chatflowId={public}&chatId={chat}&fileName=other.png without a key": 404,
    "POST prediction/{hook} without a key": 400,
    # Flowise does not read the key on this route, and then finds no workspace.
    "GET leads/{public}": 200,
    "GET leads/{public} without a key": 401,
}


def iter_differences(expected, actual, path):
    """Yield each field of `expected` that `actual` lacks or has with another type."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name, shape in expected.items():
            if name not in actual:
                yield f"{path}.{name} is missing"
            elif name in FREE_FORM_FIELDS and not path.endswith(".events"):
                yield from iter_differences({}, actual[name], f"{path}.{name}")
            elif not (name in NULL_COLUMNS and "flowData" in expected):
                yield from iter_differences(shape, actual[name], f"{path}.{name}")
    elif isinstance(expected, list) and isinstance(actual, list):
        if expected and not path.endswith("loaders[0].files"):  # A store keeps chunks here, and not files.
            yield from iter_differences(expected[0], actual[0] if actual else None, f"{path}[0]")
    elif expected not in (None, actual):
        yield f"{path} is {actual} instead of {expected}"


@pytest.mark.slow
def test_responses_have_the_statuses_and_shapes_of_flowise(model, monkeypatch):
    monkeypatch.setenv("WEBHOOK_SECRET", WEBHOOK_SECRET)
    Path("chunks.jsonl").touch()
    flows = build_flows()
    with serve_vendor() as openai:
        monkeypatch.setenv("OPENAI_BASE_URL", openai.url)
        embeddings = {"type": "openAIEmbeddings", "basepath": model.url}
        settings = {
            "server": {"keys": build_keys(ada={"operator": True}), "public": True, "speech_output": True},
            "flow": {"private": {"server": {"public": False}}, "public": {"follow_ups": {"model": "openai:mini"}}},
            "variables": {"city": "Oslo"},
            "tools": {"tool": {"name": "lookup", "func": "return 1"}},
            "stores": {"store": {"path": "chunks.jsonl", "embeddings": embeddings}},
        }
        reply = {"choices": [{"message": {"role": "assistant", "content": '{"questions": ["Why?"]}'}}]}
        openai.set_responses(lambda request: b"MP3" if "audio" in request.path else reply)
        with serve_flows(flows, settings=settings) as server:
            ids = {name: name for name in (*flows, "tool", "store")} | {"secret": WEBHOOK_SECRET}
            responses = collect_responses(server, "ada", ids)
    expected = FLOWISE_RESPONSES | {name: {"status": status} for name, status in DIFFERENT_STATUSES.items()}
    assert responses.keys() == FLOWISE_RESPONSES.keys()
    assert list(iter_differences(expected, responses, "")) == []
