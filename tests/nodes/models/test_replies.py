"""Each provider's way to report a blocked, truncated or failed reply, and its rules for reasoning state."""

import json

import pytest

from orchestrator import LimitError, RunError, load
from tests.support.flowise import FlowiseBuilder, SequentialBuilder
from tests.support.vendor import VendorResponse, build_event_stream

pytestmark = pytest.mark.slow

HOSTS = ("api.anthropic.com", "generativelanguage.googleapis.com", "api.groq.com", "api.mistral.ai", "api.openai.com")
MODEL_NAMES = {"chatAnthropic": "claude-haiku-4-5", "chatOpenAI": "gpt-5.5-pro"}
ARGUMENTS = {"input": "2+2"}
PARTIAL_TEXT = {"type": "text", "text": "First you"}
THINKING = {"type": "thinking", "thinking": "Add them.", "signature": "signed"}
TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": "calculator", "input": ARGUMENTS}


@pytest.fixture
def load_canvas(vendor, monkeypatch):
    for name in ("ANTHROPIC", "GOOGLE", "GROQ", "MISTRAL", "OPENAI"):
        monkeypatch.setenv(f"{name}_API_KEY", "key-0123456789abcdef")
    return lambda canvas: load(canvas.to_export(), settings=vendor.build_host_settings(*HOSTS))


def add_model(canvas, node_type, **inputs):
    return canvas.add_node(node_type, modelName=MODEL_NAMES.get(node_type, "test-model"), **inputs)


def build_agent(node_type, **inputs):
    canvas = FlowiseBuilder()
    canvas.add_node("toolAgent", model=add_model(canvas, node_type, **inputs), tools=[canvas.add_node("calculator")])
    return canvas


def build_claude_reply(*blocks, stop_reason="end_turn", **fields):
    envelope = {"id": "m", "type": "message", "role": "assistant", "model": "claude", **fields}
    return envelope | {"content": blocks, "stop_reason": stop_reason, "usage": {"input_tokens": 1, "output_tokens": 1}}


def build_gemini_reply(*parts, finish_reason="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish_reason}]}


def build_completion(finish_reason="stop", **message):
    return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish_reason}]}


def build_responses_reply(block, incomplete_reason=None):
    status = "incomplete" if incomplete_reason else "completed"
    output = [{"type": "message", "id": "msg_1", "role": "assistant", "status": status, "content": [block]}]
    details = incomplete_reason and {"reason": incomplete_reason}
    envelope = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt"}
    return envelope | {"status": status, "incomplete_details": details, "output": output}


OUTPUT_TEXT = {"type": "output_text", "text": "First you", "annotations": []}
REFUSAL_DETAILS = {"type": "refusal", "category": "cyber", "explanation": "It is a policy."}


@pytest.mark.parametrize(
    ("node_type", "response", "reason"),
    [
        (
            "chatAnthropic",
            build_claude_reply(PARTIAL_TEXT, stop_reason="refusal", stop_details=REFUSAL_DETAILS),
            "policy",
        ),
        ("chatAnthropic", build_claude_reply(PARTIAL_TEXT, stop_reason="model_context_window_exceeded"), "token limit"),
        ("chatAnthropic", build_claude_reply(PARTIAL_TEXT, stop_reason="max_tokens"), "token limit"),
        ("chatGoogleGenerativeAI", build_gemini_reply({"text": "First"}, finish_reason="RECITATION"), "recitation"),
        ("chatGoogleGenerativeAI", build_gemini_reply(finish_reason="MALFORMED_FUNCTION_CALL"), "malformed_function"),
        ("chatGoogleGenerativeAI", {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, "PROHIBITED_CONTENT"),
        ("chatOpenAI", build_responses_reply(OUTPUT_TEXT, "max_output_tokens"), "token limit"),
        ("chatOpenAI", build_responses_reply(OUTPUT_TEXT, "content_filter"), "content_filter"),
        ("chatOpenAI", build_responses_reply({"type": "refusal", "refusal": "I cannot."}), "I cannot"),
        ("groqChat", build_completion(content="First you", refusal="I cannot."), "I cannot"),
        ("groqChat", build_completion("insufficient_system_resource", content="First"), "insufficient_system"),
        ("groqChat", build_completion("tool_calls"), "tool_calls"),
        ("chatMistralAI", build_completion("model_length", content="First you"), "token limit"),
    ],
)
def test_incomplete_reply_fails_with_node_model_reason_and_fix(vendor, load_canvas, node_type, response, reason):
    vendor.set_responses(response)

    with pytest.raises(RunError, match=reason) as caught:
        load_canvas(build_agent(node_type)).run("Hi")

    [problem] = caught.value.problems
    assert MODEL_NAMES.get(node_type, "test-model") in problem.cause
    assert problem.node == "toolAgent_0"
    assert problem.fix


def test_streamed_gemini_block_fails(vendor, load_canvas):
    vendor.set_responses(build_event_stream({"promptFeedback": {"blockReason": "SAFETY"}}))

    with pytest.raises(RunError, match="SAFETY"):
        list(load_canvas(build_agent("chatGoogleGenerativeAI")).stream("Hi"))


def test_only_the_flows_output_limit_makes_truncated_text_an_answer(vendor, load_canvas):
    flow = load_canvas(build_agent("chatAnthropic", maxTokensToSample=2))
    reasons = ("max_tokens", "model_context_window_exceeded")
    vendor.set_responses(*(build_claude_reply(PARTIAL_TEXT, stop_reason=reason) for reason in reasons))

    assert flow.run("Hi").text == "First you"
    with pytest.raises(LimitError):
        flow.run("Hi")


def test_generated_image_is_reported(vendor, load_canvas):
    vendor.set_responses(build_gemini_reply({"inlineData": {"mimeType": "image/png", "data": "iVBORw0KGgo="}}))

    assert "returned an image" in load_canvas(build_agent("chatGoogleGenerativeAI")).run("Draw").notices[0]


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, {"error": "No model is loaded"}),
        (400, {"error": "Bad Request", "message": "No model is loaded"}),
        (400, [{"error": {"message": "No model is loaded"}}]),
        (400, {"error": {"message": "Provider error", "metadata": {"raw": '{"error": "No model is loaded"}'}}}),
        (422, {"detail": [{"loc": ["body", "model"], "msg": "No model is loaded"}]}),
        (403, "No model is loaded"),
        (200, {"error": "No model is loaded"}),
        (200, {"base_resp": {"status_msg": "No model is loaded"}}),
    ],
)
@pytest.mark.parametrize("streaming", [False, True])
def test_error_contains_the_servers_reason(vendor, load_canvas, streaming, status, body):
    vendor.set_responses(VendorResponse(body, status))
    flow = load_canvas(build_agent("groqChat"))

    with pytest.raises(RunError, match=r"No model is loaded.*test-model") as caught:
        list(flow.stream("Hi")) if streaming else flow.run("Hi")

    assert caught.value.problems[0].fix


@pytest.mark.parametrize(
    ("node_type", "status", "error"),
    [
        ("groqChat", 400, {"message": "Retired", "code": "model_decommissioned"}),
        ("chatGoogleGenerativeAI", 404, {"message": "Retired", "code": 404, "status": "NOT_FOUND"}),
    ],
)
def test_retired_model_error_names_the_models_setting(vendor, load_canvas, node_type, status, error):
    vendor.set_responses(VendorResponse({"error": error}, status))

    with pytest.raises(RunError, match="Retired") as caught:
        load_canvas(build_agent(node_type)).run("Hi")

    assert "retired model can be replaced under [models]" in caught.value.problems[0].fix


def test_mistral_thinking_chunks_are_thoughts_even_if_the_server_does_not_stream(vendor, load_canvas):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "A greeting."}]}
    vendor.set_responses(build_completion(content=[thinking, {"type": "text", "text": "Hello"}]))

    events = list(load_canvas(build_agent("chatMistralAI")).stream("Hi"))

    texts = [(event.type, event.text) for event in events if event.type in ("thought", "token")]
    assert texts == [("thought", "A greeting."), ("token", "Hello")]


def test_claude_receives_every_thinking_block_of_its_tool_loop(vendor, load_canvas):
    calls = (build_claude_reply(THINKING, TOOL_USE | {"id": f"toolu_{number}"}) for number in range(3))
    vendor.set_responses(*calls, build_claude_reply(PARTIAL_TEXT))

    load_canvas(build_agent("chatAnthropic")).run("2+2? " * 1000)

    assert json.dumps(vendor.requests[-1].json).count('"signed"') == 3


@pytest.mark.parametrize(
    ("issuer_type", "tool_call_reply"),
    [
        ("chatAnthropic", build_claude_reply(THINKING, TOOL_USE)),
        (
            "chatGoogleGenerativeAI",
            build_gemini_reply(
                {"text": "Add them.", "thought": True},
                {"functionCall": {"name": "calculator", "args": ARGUMENTS}, "thoughtSignature": "c2ln"},
            ),
        ),
    ],
)
def test_claude_receives_no_thinking_from_another_prompt_or_vendor(vendor, load_canvas, issuer_type, tool_call_reply):
    canvas = SequentialBuilder()
    caller = canvas.add_llm("Caller", model=add_model(canvas, issuer_type))
    tool_node = canvas.add_node(
        "seqToolNode", toolNodeName="Sums", llmNode=caller, tools=[canvas.add_node("calculator")]
    )
    canvas.add_end(canvas.add_llm("Reporter", tool_node, model=add_model(canvas, "chatAnthropic")))
    vendor.set_responses(tool_call_reply, build_claude_reply(PARTIAL_TEXT))

    load_canvas(canvas).run("2+2?")

    assert [block["type"] for block in vendor.requests[1].json["messages"][1]["content"]] == ["tool_use"]
