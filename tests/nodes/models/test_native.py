"""The HTTP requests sent to providers that have their own protocols."""

import asyncio
import json

import pytest

from orchestrator import RunError, load
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_team
from tests.support.vendor import VendorResponse, build_event_stream

KEY = "key-0123456789abcdef"
USAGE = {"input_tokens": 7, "output_tokens": 3}


@pytest.fixture
def load_canvas(vendor, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "OLLAMA_API_KEY"):
        monkeypatch.setenv(name, KEY)
    settings = vendor.build_host_settings("api.anthropic.com", "generativelanguage.googleapis.com", "ollama:11434")
    return lambda canvas, **options: load(canvas.to_export(), db=":memory:", settings=settings, **options)


def build_agent_canvas(type_, **inputs):
    canvas = FlowiseBuilder()
    canvas.add_node("toolAgent", model=canvas.add_node(type_, **inputs), tools=[canvas.add_node("calculator")])
    return canvas


def build_claude_response(*blocks):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    head = {"id": "m", "type": "message", "role": "assistant", "model": "claude"}
    return head | {"content": content, "stop_reason": "end_turn", "usage": USAGE}


def build_claude_stream(*blocks):
    """Build an event stream. Each of `blocks` is a content block followed by its deltas."""
    events = [{"type": "message_start", "message": build_claude_response()}]
    for index, (start_block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start_block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    final_delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE}
    return build_event_stream(*events, final_delta, {"type": "message_stop"})


@pytest.mark.slow
def test_claude_streams_and_receives_signed_thinking_with_tool_result(vendor, load_canvas):
    thinking = (
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Add them."},
        {"type": "signature_delta", "signature": "signed"},
    )
    call = (
        {"type": "tool_use", "id": "toolu_1", "name": "calculator", "input": {}},
        *({"type": "input_json_delta", "partial_json": piece} for piece in ('{"input": ', '"2+2"}')),
    )
    words = ({"type": "text", "text": ""}, *({"type": "text_delta", "text": word} for word in ("It is ", "four.")))
    vendor.set_responses(build_claude_stream(thinking, call), build_claude_stream(words))
    events = list(
        load_canvas(build_agent_canvas("chatAnthropic", temperature=0.9, extendedThinking=True)).stream("2+2?")
    )
    assert [event.text for event in events if event.type == "token"] == ["It is ", "four."]
    assert [event.text for event in events if event.type == "thought"] == ["Add them."]
    assert (events[-1].result.text, events[-1].result.usage.output_tokens) == ("It is four.", 6)
    request = vendor.requests[1]
    assert (request.path, request.headers["authorization"]) == ("/v1/messages", f"Bearer {KEY}")
    assert "temperature" not in request.json and request.json["tools"][0]["name"] == "calculator"
    _, tool_call_message, tool_result = request.json["messages"]
    assert tool_call_message["content"][0] == {"type": "thinking", "thinking": "Add them.", "signature": "signed"}
    assert tool_call_message["content"][1]["input"] == {"input": "2+2"}
    assert (tool_result["content"][0]["tool_use_id"], tool_result["content"][0]["content"]) == ("toolu_1", "4")


def test_claude_supervisor_receives_normalized_messages(vendor, load_canvas):
    routes = iter(["writer", "FINISH"])

    def build_reply(request):
        if "tool_choice" not in request.json:
            return build_claude_response("A ", "poem.")
        decision = {"reasoning": "So.", "next": next(routes), "instructions": "Write."}
        return build_claude_response(
            {"type": "tool_use", "id": "t", "name": request.json["tool_choice"]["name"], "input": decision}
        )

    vendor.set_responses(build_reply)
    assert load_canvas(build_team("writer"), model="anthropic:claude-haiku-4-5").run("A poem, please").text == "A poem."
    last = vendor.requests[-1].json
    assert "[boss]" in str(last["system"]) and "writer: A poem." in str(last["messages"])
    assert {message["role"] for message in last["messages"]} == {"user"}


def test_claude_request_never_ends_with_assistant_message(vendor, load_canvas):
    vendor.set_responses(build_claude_response("Draft. "), build_claude_response("Final."))
    canvas = SequentialBuilder()
    canvas.add_end(canvas.add_llm("edit", canvas.add_llm("write")))
    assert load_canvas(canvas, model="anthropic:claude-haiku-4-5").run("Go").text == "Final."
    assert [message["role"] for message in vendor.requests[1].json["messages"]] == ["user", "assistant", "user"]


def test_claude_authentication_error_names_the_agent(vendor, load_canvas):
    vendor.set_responses(
        VendorResponse({"type": "error", "error": {"type": "authentication_error", "message": f"bad {KEY}"}}, 401)
    )
    with pytest.raises(RunError, match=r"toolAgent_0.*\[secret\].*Check the key"):
        load_canvas(build_agent_canvas("chatAnthropic")).run("Hi")


def build_gemini_response(*parts):
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 3, "totalTokenCount": 10}
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage}


@pytest.mark.slow
def test_gemini_receives_thought_signature_with_tool_result(vendor, load_canvas):
    call = {"functionCall": {"name": "calculator", "args": {"input": "2+2"}}, "thoughtSignature": "c2lnbmVk"}
    vendor.set_responses(
        build_event_stream(build_gemini_response(call)), build_event_stream(build_gemini_response({"text": "Four."}))
    )
    rule = {"harmCategory": "HARM_CATEGORY_HARASSMENT", "harmBlockThreshold": "BLOCK_NONE"}
    canvas = build_agent_canvas(
        "chatGoogleGenerativeAI", modelName="x", customModelName="gemini-9", topK="3", safetySettings=[rule]
    )
    assert list(load_canvas(canvas).stream("2+2?"))[-1].result.text == "Four."
    request = vendor.requests[1]
    assert (request.path, request.headers["x-goog-api-key"]) == ("/v1beta/models/gemini-9:streamGenerateContent", KEY)
    assert request.json["safetySettings"] == [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_NONE"}]
    assert request.json["generationConfig"]["topK"] == 3
    _, tool_call_message, tool_result = request.json["contents"]
    assert tool_call_message["parts"][0]["thoughtSignature"] == "c2lnbmVk"
    assert tool_result["parts"][0]["functionResponse"]["name"] == "calculator"


def build_ollama_response(text, **message):
    reply = {"model": "m", "message": {"role": "assistant", "content": text, **message}}
    return reply | {"done": True, "done_reason": "stop"}


def test_ollama_receives_options_at_rewritten_host(vendor, load_canvas):
    call = {"function": {"name": "calculator", "arguments": {"input": "2+2"}}}
    vendor.set_responses(build_ollama_response("", tool_calls=[call]), build_ollama_response("Four."))
    canvas = build_agent_canvas(
        "chatOllama", modelName="qwen3:4b", baseUrl="http://ollama:11434", numCtx="8192", keepAlive="-1"
    )
    assert load_canvas(canvas).run("2+2?").text == "Four."
    sent = vendor.requests[1].json
    assert (vendor.requests[1].path, sent["options"], sent["keep_alive"]) == ("/api/chat", {"num_ctx": 8192}, -1)
    assert sent["messages"][-1]["content"] == "4"


def test_ollama_supervisor_uses_schema_instead_of_forced_call(vendor, load_canvas, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", vendor.url)
    decisions = [json.dumps({"reasoning": "So.", "next": name, "instructions": ""}) for name in ("writer", "FINISH")]
    vendor.set_responses(
        build_ollama_response(decisions[0]), build_ollama_response("A poem."), build_ollama_response(decisions[1])
    )
    assert load_canvas(build_team("writer"), model="ollama:gemma3:1b").run("A poem").text == "A poem."
    assert "writer" in vendor.requests[0].json["format"]["properties"]["next"]["enum"]
    assert not vendor.requests[0].json.get("tools")


@pytest.mark.parametrize(
    ("type_", "reply"),
    [
        ("chatAnthropic", build_claude_response("Hi.")),
        ("chatGoogleGenerativeAI", build_gemini_response({"text": "Hi."})),
        ("ollama", build_ollama_response("Hi.")),
    ],
)
@pytest.mark.slow
def test_flow_base_url_receives_no_key_across_event_loops(vendor, load_canvas, monkeypatch, type_, reply):
    for name in ("ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Gateway: {KEY}")
    vendor.set_responses(reply)
    flow = load(build_agent_canvas(type_, modelName="m", baseUrl=vendor.url).to_export(), db=":memory:")
    assert [asyncio.run(flow.arun("Hi")).text for _ in range(2)] == ["Hi.", "Hi."]
    assert [name for name, value in vendor.requests[0].headers.items() if KEY in value] == []
