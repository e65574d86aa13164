"""Request forms follow a model's profile, `[model_options]` and the rejections of its server."""

import json

import pytest
from pydantic import ValidationError

from orchestrator import RunError, Settings, load
from tests.support.flowise import FlowiseBuilder, build_team, get_request_text
from tests.support.vendor import VendorResponse

DECISION = {"reasoning": "Easy.", "next": "FINISH", "instructions": "Done."}
RESPONSES_REPLY = {
    "id": "resp_1",
    "object": "response",
    "created_at": 1,
    "model": "m",
    "status": "completed",
    "output": [
        {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "Hello."}]}
    ],
}


@pytest.fixture
def load_flow(vendor, monkeypatch):
    for name in ("OPENAI", "ANTHROPIC", "GOOGLE", "AZURE_OPENAI"):
        monkeypatch.setenv(f"{name}_API_KEY", "key-0123456789abcdef")
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AZURE_OPENAI_ENDPOINT"):
        monkeypatch.setenv(name, vendor.url)
    return lambda canvas, model=None, **settings: load(
        canvas.to_export(), db=":memory:", model=model, settings=Settings(**settings)
    )


def build_agent(type_="chatOpenAI", **inputs):
    canvas = FlowiseBuilder()
    model, memory = canvas.add_node(type_, **{"modelName": "new", **inputs}), canvas.add_node("bufferMemory")
    canvas.add_node("toolAgent", model=model, memory=memory, tools=[canvas.add_node("calculator")])
    return canvas


def build_completion(text="Hello."):
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}


def build_claude_reply(text="Hello."):
    head = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "stop_reason": "end_turn"}
    return head | {"content": [{"type": "text", "text": text}], "usage": {"input_tokens": 1, "output_tokens": 1}}


def build_rejection(message, status=400):
    return VendorResponse({"error": {"message": message}}, status)


@pytest.mark.parametrize("name", ["gpt-6.3-astra", "gpt-5.5-2026-04-23", "o3-mini"])
def test_reasoning_model_is_sent_no_rejected_field(vendor, load_flow, name):
    vendor.set_responses(build_completion())
    canvas = FlowiseBuilder()
    model = canvas.add_model(modelName=name, temperature=0.9, topP=0.5, maxTokens=50, stopSequence="END")
    canvas.add_node("conversationChain", model=model, memory=canvas.add_node("bufferMemory"))
    assert load_flow(canvas).run("Hi").text == "Hello."
    assert [request.json["max_completion_tokens"] for request in vendor.requests] == [50]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("type_", "name", "effort", "path"),
    [
        ("chatOpenAI", "gpt-5.4-mini", "medium", "/responses"),
        ("chatOpenAI", "gpt-5.6-terra", "", "/responses"),
        ("azureChatOpenAI", "gpt-5.2-codex", "", "/openai/v1/responses"),
    ],
)
def test_responses_api_is_used_where_required(vendor, load_flow, monkeypatch, type_, name, effort, path):
    monkeypatch.setenv("AZURE_OPENAI_API_VERSION", "2024-10-21")
    vendor.set_responses(RESPONSES_REPLY)
    canvas = build_agent(type_, modelName=name, reasoningEffort=effort, presencePenalty=1)
    assert load_flow(canvas).run("Hi").text == "Hello."
    assert [request.path for request in vendor.requests] == [path]


@pytest.mark.slow
def test_gateway_without_responses_api_is_sent_chat_completions(vendor, load_flow):
    vendor.set_responses(build_rejection("Not found", 404), build_completion())
    flow = load_flow(build_agent(modelName="gpt-5.2-codex"))
    assert [flow.run("Hi").text for _ in range(2)] == ["Hello."] * 2
    assert [request.path for request in vendor.requests] == ["/responses", "/chat/completions", "/chat/completions"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["claude-sonnet-5", "claude-haiku-5-5", "claude-fable-5-2"])
def test_claude_without_sampling_is_sent_no_temperature(vendor, load_flow, name):
    vendor.set_responses(build_claude_reply())
    assert load_flow(build_agent("chatAnthropic", modelName=name, temperature=0.9)).run("Hi").text == "Hello."
    assert len(vendor.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "request_count"), [("claude-opus-5-6", 2), ("claude-opus-5-5", 3)])
def test_claude_without_forced_tool_choice_routes(vendor, load_flow, name, request_count):
    vendor.set_responses(build_claude_reply(json.dumps(DECISION)))
    flow = load_flow(build_team("Writer"), f"anthropic:{name}")
    assert [flow.run("Hi").text for _ in range(2)] == ["Done."] * 2
    assert len(vendor.requests) == request_count


@pytest.mark.parametrize(
    ("reason", "expected_fields"),
    [
        (
            "Unsupported value: 'temperature' does not support 0.9 with this model.",
            {"temperature": None, "stop": ["X"]},
        ),
        ("Argument not supported on this model: stop", {"temperature": 0.9, "stop": None}),
        ("This model does not support parameter presencePenalty.", {"presence_penalty": None}),
        ("'max_tokens' is not supported. Use 'max_completion_tokens'.", {"max_completion_tokens": 900}),
        ("max_tokens is too large: 900. This model supports at most 512 completion tokens.", {"max_tokens": 512}),
    ],
)
def test_rejected_field_is_corrected_and_remembered(vendor, load_flow, reason, expected_fields):
    vendor.set_responses(build_rejection(reason), build_completion())
    flow = load_flow(build_agent(temperature=0.9, stopSequence="X", maxTokens=900, presencePenalty=1))
    assert [flow.run("Hi").text for _ in range(2)] == ["Hello."] * 2
    sent_fields = [{name: request.json.get(name) for name in expected_fields} for request in vendor.requests[1:]]
    assert sent_fields == [expected_fields] * 2


def test_invalid_value_is_reported_and_not_corrected(vendor, load_flow):
    vendor.set_responses(build_rejection("Invalid 'temperature': above maximum value. Expected a value <= 2."))
    with pytest.raises(RunError, match="above maximum"):
        load_flow(build_agent(temperature=9)).run("Hi")
    assert len(vendor.requests) == 1


def test_correction_that_fails_is_not_remembered(vendor, load_flow):
    vendor.set_responses(*[build_rejection("temperature is not supported")] * 2, build_completion())
    flow = load_flow(build_agent(temperature=0.9))
    with pytest.raises(RunError):
        flow.run("Hi")
    flow.run("Hi")
    assert [request.json.get("temperature") for request in vendor.requests] == [0.9, None, 0.9]


@pytest.mark.parametrize(
    ("reason", "tool_choice", "has_tools"),
    [
        ("Invalid tool_choice type: 'object'. Supported string values: none, auto, required", "required", True),
        ("Thinking mode does not support this tool_choice", None, True),
        ("This model does not support tools", None, False),
    ],
)
def test_rejected_forced_call_is_corrected_and_remembered(vendor, load_flow, reason, tool_choice, has_tools):
    vendor.set_responses(build_rejection(reason), build_completion(json.dumps(DECISION)))
    flow = load_flow(build_team("Writer"))
    assert [flow.run("Hi").text for _ in range(2)] == ["Done."] * 2
    forms = [(request.json.get("tool_choice"), "tools" in request.json) for request in vendor.requests[1:]]
    assert forms == [(tool_choice, has_tools)] * 2


@pytest.mark.slow
def test_ignored_forced_call_costs_one_extra_call_in_total(vendor, load_flow):
    vendor.set_responses(
        lambda request: build_completion(json.dumps(DECISION) if "response_format" in request.json else "Finish")
    )
    flow = load_flow(build_team("Writer"))
    assert [flow.run("Hi").usage.calls for _ in range(3)] == [2, 1, 1]


def test_stream_only_model_is_streamed_for_an_internal_call(model):
    rejection = {"error": {"message": "parameter.enable_thinking must be set to false for non-streaming calls"}}
    model.set_rules({"times": 1, "status": 400, "raw": json.dumps(rejection)}, {"data": DECISION})
    assert load(build_team("Writer").to_export()).run("Hi").text == "Done."
    assert [request["stream"] for request in model.requests] == [False, True]


def test_template_that_requires_alternating_roles_gets_merged_messages(vendor, load_flow):
    vendor.set_responses(build_rejection("Conversation roles must alternate"), build_completion(json.dumps(DECISION)))
    assert load_flow(build_team("Writer")).run("Hi").text == "Done."
    assert [message["role"] for message in vendor.requests[1].json["messages"]] == ["system", "user"]


def test_tool_call_that_the_server_rejects_is_generated_again(vendor, load_flow):
    vendor.set_responses(VendorResponse({"error": {"code": "tool_use_failed"}}, 400), build_completion())
    assert load_flow(build_agent()).run("Hi").text == "Hello."


def test_model_options_correct_capabilities_and_add_fields(vendor, load_flow):
    vendor.set_responses(build_completion())
    options = {"temperature": False, "max_output_tokens": 20, "top_k": 3, "chat_template_kwargs": {"think": False}}
    load_flow(build_agent(temperature=0.9, maxTokens=900), model_options={"new": options}).run("Hi")
    body = vendor.requests[0].json
    assert (body["max_tokens"], body["top_k"], body["chat_template_kwargs"]) == (20, 3, {"think": False})
    assert not {"temperature", "max_output_tokens"} & body.keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("type_", "reply"),
    [
        ("chatAnthropic", build_claude_reply()),
        ("chatGoogleGenerativeAI", {"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]}),
    ],
)
def test_request_fields_reach_native_providers(vendor, load_flow, type_, reply):
    vendor.set_responses(reply)
    load_flow(build_agent(type_), model_options={"new": {"labels": {"team": "a"}}}).run("Hi")
    assert vendor.requests[0].json["labels"] == {"team": "a"}


def test_declared_context_limit_omits_history_without_a_rejection(model):
    flow = load(
        build_agent().to_export(), db=":memory:", settings=Settings(model_options={"new": {"max_input_tokens": 300}})
    )
    for word in ("first", "second", "third"):
        flow.run(f"{word} " * 80, session="ada")
    assert len(model.requests) == 3
    assert "first" not in get_request_text(model.requests[-1])


@pytest.mark.parametrize(
    ("options", "message"), [({"1": {"seed": 1}}, "needs quotes"), ({"stream": True}, "cannot be set")]
)
def test_invalid_model_options_are_refused(options, message):
    with pytest.raises(ValidationError, match=message):
        Settings(model_options={"gpt-4": options})
