"""`[fallback_models]` names the models that answer while a flow's model is unavailable."""

import socket

import pytest

from orchestrator import FlowError, RunError, Settings, check, load
from tests.support.flowise import build_routing_rules, build_team
from tests.support.vendor import VendorResponse

EXPORT = build_team("Writer").to_export()
OUTAGE = {"status": 503, "headers": {"Retry-After-Ms": "1"}}


def build_settings(*fallbacks, **settings):
    return Settings(fallback_models={"gpt-4o-mini": list(fallbacks)}, **settings)


@pytest.mark.parametrize(("status", "attempt_count"), [(503, 2), (429, 2), (404, 1)])
def test_fallback_answers_for_the_rest_of_the_run(model, status, attempt_count):
    model.set_rules(OUTAGE | {"status": status, "times": attempt_count}, *build_routing_rules("writer"))
    flow = load(EXPORT, db=":memory:", settings=build_settings("openai:gpt-4.1"))
    result = flow.run("Write")
    assert [request["model"] for request in model.requests] == ["gpt-4o-mini"] * attempt_count + ["gpt-4.1"] * 3
    assert result.notices == ['"Boss": gpt-4.1 answered for the unavailable gpt-4o-mini.']
    assert list(result.usage.by_model) == ["gpt-4.1"]
    assert list(flow.run("Write").usage.by_model) == ["gpt-4o-mini"]


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["groq", "ollama"])
def test_fallback_answers_after_a_refused_connection(model, monkeypatch, provider):
    monkeypatch.setenv("GROQ_API_KEY", "groq-0123456789")
    with socket.create_server(("127.0.0.1", 0)) as closed_socket:
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
    monkeypatch.setenv("OLLAMA_HOST", url)
    settings = Settings(fallback_models={"small": ["openai:gpt-4.1"]}, hosts={"api.groq.com": url})
    result = load(EXPORT, db=":memory:", model=f"{provider}:small", settings=settings).run("Write")
    assert list(result.usage.by_model) == ["gpt-4.1"]


@pytest.mark.parametrize("status", [400, 401])
def test_bad_request_is_not_sent_to_a_fallback(model, status):
    model.set_rules({"status": status})
    with pytest.raises(RunError):
        load(EXPORT, db=":memory:", settings=build_settings("openai:gpt-4.1")).run("Write")
    assert len(model.requests) == 1


def test_partly_streamed_reply_is_not_continued_by_a_fallback(model):
    model.set_rules(*build_routing_rules("writer"), {"text": "one two three four", "cut": True, "gap": 0.01})
    with pytest.raises(RunError):
        list(load(EXPORT, db=":memory:", settings=build_settings("openai:gpt-4.1")).stream("Write"))
    assert {request["model"] for request in model.requests} == {"gpt-4o-mini"}


def test_error_names_each_unavailable_model_and_no_key_changes_provider(model, vendor, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "groq-0123456789")
    monkeypatch.setenv("NODE_KEY", "node-0123456789")
    model.set_rules(OUTAGE)
    vendor.set_responses(VendorResponse({"error": {"message": "retired"}}, 404))
    settings = build_settings(
        "groq:small", hosts={"api.groq.com": vendor.url}, credentials={"chatOpenAI_0": "NODE_KEY"}
    )
    with pytest.raises(RunError, match=r"gpt-4o-mini: .*503.* small: .*retired"):
        load(EXPORT, db=":memory:", settings=settings).run("Write")
    assert model.headers[0]["authorization"] == "Bearer node-0123456789"
    assert vendor.requests[0].headers["authorization"] == "Bearer groq-0123456789"


def test_check_lists_the_key_of_a_fallback():
    assert "GROQ_API_KEY" in [need.name for need in check(EXPORT, settings=build_settings("groq:small")).needs]


def test_fallback_without_a_known_provider_is_refused():
    with pytest.raises(FlowError, match="PROVIDER:NAME"):
        load(EXPORT, settings=build_settings("nobody:small"))
