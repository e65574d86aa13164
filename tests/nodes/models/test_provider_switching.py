"""A request remains valid and complete when it goes to a fallback model, or in a corrected form."""

import json

import pytest

from orchestrator import RunError, Settings, load
from orchestrator.core.llm.capabilities import Capabilities, ModelDescriptor, ModelMemory
from orchestrator.core.llm.prompt_cache import build_marked_messages
from orchestrator.core.llm.request_form import ModelRequest, adapt_request
from orchestrator.core.llm.stub_model import StubChatModel
from orchestrator.core.types.messages import Message
from tests.nodes.models.test_provider_tools import (
    CLAUDE_SEARCH,
    EXPECTED_SOURCES,
    GEMINI_SEARCH,
    OPENAI_SEARCH,
    SEARCH_CALL,
    build_flow,
    reply_as_claude,
    run_flow,
    summarize_result,
)
from tests.support.flowise import build_team
from tests.support.vendor import VendorResponse, build_event_stream

pytestmark = pytest.mark.slow

FINISH = json.dumps({"reasoning": "", "instructions": "Done.", "next": "FINISH"})
JSON_SCHEMA = json.dumps({"name": "price", "schema": {"type": "object", "required": ["crowns"]}})


@pytest.fixture(autouse=True)
def _redirect_vendors(vendor, monkeypatch):
    for name in ("OPENAI", "ANTHROPIC", "GOOGLE"):
        monkeypatch.setenv(f"{name}_API_KEY", f"{name}-0123456789abcdef")
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.setenv(name, vendor.url)


def build_error(message, status=400, **fields):
    return VendorResponse({"error": {"message": message, **fields}}, status)


def reply_with_text(text, finish_reason="stop", **fields):
    def handle_request(request):
        is_streamed = request.json.get("stream")
        choice = {"delta" if is_streamed else "message": {"content": text}, "finish_reason": finish_reason}
        body = {"choices": [choice], **fields}
        return build_event_stream(body) if is_streamed else body

    return handle_request


def build_settings(fallback):
    return Settings(fallback_models={name: [fallback] for name in ("gpt-4.1", "gpt-4o-mini", "claude-haiku-4-5")})


def build_workflow(**inputs):
    inputs |= {"model": "gpt-4.1", "userChatInput": "Price?"}
    rows = [{"key": key, "value": value, "renderTypeList": ["input"]} for key, value in inputs.items()]
    nodes = [
        {"nodeId": "start", "name": "start", "flowNodeType": "workflowStart", "inputs": [], "outputs": []},
        {"nodeId": "chat", "name": "chat", "flowNodeType": "chatNode", "inputs": rows, "outputs": []},
    ]
    handles = {"sourceHandle": "start-source-right", "targetHandle": "chat-target-left"}
    return {"nodes": nodes, "edges": [{"source": "start", "target": "chat", **handles}]}


RETIRED = build_error("The model is retired.", 404)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("fallback", "reply", "expected_name"),
    [
        ("openai:gpt-4o", OPENAI_SEARCH, "web_search_preview"),
        ("google:gemini-3-flash-preview", GEMINI_SEARCH, "googleSearch"),
        ("anthropic:claude-sonnet-4-5", CLAUDE_SEARCH, "web_search_20250305"),
    ],
)
def test_fallback_is_offered_its_own_web_search(vendor, fallback, reply, expected_name, is_streamed):
    vendor.set_responses(RETIRED, reply)
    result = run_flow(build_flow("Anthropic", "web_search_20250305"), is_streamed, settings=build_settings(fallback))
    assert summarize_result(result) == ("Nine crowns.", ["web_search_20250305"], EXPECTED_SOURCES)
    [tool] = vendor.requests[1].json["tools"]
    assert expected_name in json.dumps(tool)


def test_notice_names_the_builtin_tool_that_a_fallback_lacks(vendor):
    vendor.set_responses(RETIRED, reply_with_text("Nine."))
    result = run_flow(build_flow("Anthropic", "web_fetch_20250910"), settings=build_settings("openai:gpt-4o"))
    assert "tools" not in vendor.requests[1].json
    assert "gpt-4o does not have these built-in tools: web_fetch_20250910" in result.notices[0]


def test_paused_claude_blocks_are_not_sent_to_a_fallback(vendor):
    thinking = {"type": "thinking", "thinking": "I should search.", "signature": "c2ln"}
    paused = reply_as_claude(thinking, {"type": "text", "text": "Searching. "}, SEARCH_CALL, stop_reason="pause_turn")
    vendor.set_responses(paused, RETIRED, CLAUDE_SEARCH)
    run_flow(build_flow("Anthropic", "web_search_20250305"), settings=build_settings("anthropic:claude-sonnet-4-5"))
    assert [b"c2ln" in request.body for request in vendor.requests] == [False, True, False]


@pytest.mark.parametrize(
    ("provider", "failure", "is_streamed"),
    [
        ("OpenAI", {"error": {"code": 502, "message": "The upstream server is down."}}, False),
        ("OpenAI", build_event_stream({"error": {"code": 503, "message": "Try later."}}), True),
        ("OpenAI", build_event_stream({"error": {"code": "rate_limit_exceeded", "message": "Try later."}}), True),
        ("OpenAI", {"choices": [{"finish_reason": "error", "error": {"code": 502, "message": "Down."}}]}, False),
        ("OpenAI", reply_with_text("", "insufficient_system_resource"), False),
        ("OpenAI", build_error("The model does not exist.", code="model_not_found"), False),
        ("Anthropic", build_event_stream({"type": "error", "error": {"type": "overloaded_error"}}), True),
        ("Anthropic", build_error("Your credit balance is too low to access the Anthropic API."), False),
    ],
)
def test_fallback_answers_after_an_outage_without_an_outage_status(vendor, provider, failure, is_streamed):
    vendor.set_responses(failure, reply_with_text("Nine."))
    result = run_flow(build_flow(provider), is_streamed, settings=build_settings("openai:backup"))
    assert (result.text, vendor.requests[-1].json["model"]) == ("Nine.", "backup")


def test_bad_request_in_a_response_body_is_not_sent_to_a_fallback(vendor):
    vendor.set_responses({"error": {"code": 400, "message": "The prompt is invalid."}})
    with pytest.raises(RunError, match="The prompt is invalid"):
        run_flow(build_flow("OpenAI"), settings=build_settings("openai:backup"))
    assert len(vendor.requests) == 1


def test_fallback_that_ignores_a_forced_call_does_not_change_requests_to_the_primary_model(vendor):
    vendor.set_responses(RETIRED, reply_with_text("No call."), reply_with_text(FINISH))
    flow = load(build_team("Writer").to_export(), db=":memory:", settings=build_settings("openai:backup"))
    flow.run("Write")
    flow.run("Write")
    assert vendor.requests[-1].json["model"] == "gpt-4o-mini" and "tool_choice" in vendor.requests[-1].json


def test_team_routes_with_json_on_a_server_that_does_not_recognize_tools(vendor):
    vendor.set_responses(build_error("Unrecognized request argument supplied: tools"), reply_with_text(FINISH))
    assert run_flow(build_team("Writer").to_export()).text == "Done."


def test_json_mode_becomes_an_instruction_for_claude(vendor):
    vendor.set_responses(RETIRED, reply_as_claude({"type": "text", "text": "{}"}))
    run_flow(build_workflow(aiChatResponseFormat="json_object"), settings=build_settings("anthropic:claude-haiku-4-5"))
    assert "output_config" not in vendor.requests[1].json and b"JSON object" in vendor.requests[1].body


@pytest.mark.parametrize(
    ("response_format", "reason", "expected_text"),
    [
        ("json_object", "'response_format.type' must be 'json_schema' or 'text'", "JSON object"),
        ("json_schema", "This response_format type is unavailable now", "crowns"),
    ],
)
def test_rejected_response_format_becomes_an_instruction(vendor, response_format, reason, expected_text):
    vendor.set_responses(build_error(reason), reply_with_text("{}"))
    flow = load(build_workflow(aiChatResponseFormat=response_format, aiChatJsonSchema=JSON_SCHEMA), db=":memory:")
    assert [flow.run("Price?").text for _ in range(2)] == ["{}", "{}"]
    assert ["response_format" in request.json for request in vendor.requests] == [True, False, False]
    assert expected_text in vendor.requests[-1].json["messages"][-1]["content"]


def test_invalid_response_schema_fails_the_run(vendor):
    vendor.set_responses(build_error("Invalid schema for response_format 'price': 'oneOf' is not permitted."))
    with pytest.raises(RunError, match="oneOf"):
        run_flow(build_workflow(aiChatResponseFormat="json_schema", aiChatJsonSchema=JSON_SCHEMA))
    assert len(vendor.requests) == 1


@pytest.mark.parametrize("field", ["prompt_cache_hit_tokens", "cached_tokens"])
def test_cached_tokens_are_read_from_the_top_level_of_the_usage(vendor, field):
    vendor.set_responses(reply_with_text("Nine.", usage={"prompt_tokens": 100, "completion_tokens": 1, field: 80}))
    assert run_flow(build_flow("OpenAI")).usage.cached_input_tokens == 80


def build_request_with_upload():
    messages = [Message("user", "Read this.", attachment="timetable " * 300), Message("user", "Price?")]
    return ModelRequest(StubChatModel(replaces="small"), messages, (), None, {})


def test_marked_message_keeps_its_upload():
    [block] = build_marked_messages(build_request_with_upload(), {})[0].content
    assert "cache_control" in block and block["text"].startswith("timetable")


def test_merged_message_keeps_its_upload():
    request, capabilities = build_request_with_upload(), Capabilities(consecutive_roles=False)
    adapt_request(request, ModelDescriptor("small", capabilities, ModelMemory()), capabilities)
    assert [message.model_text for message in request.messages] == ["timetable " * 300 + "\n\nRead this.\n\nPrice?"]
