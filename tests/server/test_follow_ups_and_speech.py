import base64
import json

from orchestrator import Settings, load
from tests.server.flowise_exchanges import build_reply_flow
from tests.storage.conftest import db  # noqa: F401
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import build_chat, get_request_text
from tests.support.server import iter_events, join_token_events, save_flows, serve_flows
from tests.support.vendor import VendorResponse, serve_vendor

FOLLOW_UPS = {"model": "openai:gpt-4o-mini", "prompt": "[suggest] {history}", "temperature": 0.5}
SPEECH = {"chatflowId": "chat", "chatId": "c", "chatMessageId": "m"}


def test_follow_ups_are_returned_streamed_and_stored_apart_from_the_answer(db, model):  # noqa: F811
    model.set_rules({"when": "[suggest]", "data": {"questions": ["Why?"]}}, {"text": "Bees dance."})
    with serve_flows({"chat": build_chat()}, settings={"follow_ups": FOLLOW_UPS}, db=db) as server:
        answer, events = server.post_prediction("chat").json(), server.stream_prediction("chat")
        stored = server.get("/api/v1/chatmessage/chat").json()[1]
    encoded = [
        json.loads(answer["followUpPrompts"]),
        dict(events)["metadata"]["followUpPrompts"],
        stored["followUpPrompts"],
    ]
    assert list(map(json.loads, encoded)) == [["Why?"]] * 3
    assert (join_token_events(events), "agentToken" in dict(events)) == ("Bees dance.", False)
    assert (get_request_text(model.requests[1]), model.requests[1]["temperature"]) == ("[suggest] Bees dance.", 0.5)


def test_failed_follow_ups_leave_the_answer(model):
    model.set_rules({"status": 400})
    result = load(build_reply_flow().to_export(), db=":memory:", settings=Settings(follow_ups=FOLLOW_UPS)).run("Hi")
    assert (result.text, result.follow_ups) == ("Hello.", [])
    assert result.notices[0].startswith("No follow-up questions")


def test_subflow_suggests_no_follow_ups(model):
    caller = AgentflowBuilder()
    caller.add_node("executeFlow", caller.start, executeFlowSelectedFlow="inner", executeFlowInput="Hi")
    model.set_rules({"data": {"questions": ["Why?"]}})
    settings = Settings(
        follow_ups=FOLLOW_UPS, subflows={"inner": save_flows("flows", inner=build_reply_flow()) / "inner.json"}
    )
    result = load(caller.to_export(), db=":memory:", settings=settings).run("Hi")
    assert (result.text, result.follow_ups, len(model.requests)) == ("Hello.", ["Why?"], 1)


def test_speech_is_opt_in_and_is_streamed_until_it_is_aborted(monkeypatch):
    settings = {"flow": {"chat": {"server": {"speech_output": True}}}}
    with (
        serve_vendor() as openai,
        serve_flows({"chat": build_chat(), "mute": build_chat()}, settings=settings) as server,
    ):
        monkeypatch.setenv("OPENAI_BASE_URL", openai.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-scripted-0123456789")
        url, body = "/api/v1/text-to-speech/generate", SPEECH | {"text": "word " * 2000}
        assert server.post(url, json=body | {"chatflowId": "mute"}).status_code == 403
        openai.set_responses(b"MP3")
        chunks = [data["audioChunk"] for name, data in iter_events(server.post(url, json=body)) if name == "tts_data"]
        assert list(map(base64.b64decode, chunks)) == [b"MP3"] * 3

        openai.set_responses(lambda _: server.post("/api/v1/text-to-speech/abort", json=SPEECH).content)
        assert [name for name, _ in iter_events(server.post(url, json=body))] == ["tts_start", "tts_abort"]
        assert len(openai.requests) == 4
        openai.set_responses(VendorResponse({}, 400))
        assert "Speech" in dict(iter_events(server.post(url, json=body)))["tts_error"]["error"]


def test_speech_counts_against_the_rate_limit_by_length(db):  # noqa: F811
    settings = {"server": {"speech_output": True, "rate": 4, "rate_seconds": 3600}}
    with serve_flows(dict.fromkeys(["chat", "other"], build_chat()), settings=settings, db=db) as server:
        responses = [
            server.post("/api/v1/text-to-speech/generate", json={"chatflowId": flow, "text": " " * length})
            for flow, length in [("chat", 10), ("chat", 10_000), ("chat", 10), ("other", 100_000), ("other", 10)]
        ]
    assert [response.status_code for response in responses] == [200, 200, 429, 200, 429]
