"""The built-in tools of OpenAI, Anthropic and Gemini in an Agentflow V2 agent, and Gemini's tool declarations."""

import json
from pathlib import Path

import pytest

from orchestrator import Settings, check, load
from orchestrator.recording import record, replay
from tests.support.agentflow import AgentflowBuilder
from tests.support.vendor import VendorResponse, build_event_stream

pytestmark = pytest.mark.slow

URL = "https://example.com/ferry"
SEARCH_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "ferry"}}
SEARCH_HIT = {"type": "web_search_result", "url": URL, "title": "Ferry", "encrypted_content": "opaque"}
SEARCH_RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [SEARCH_HIT]}
CITATION = {
    "type": "web_search_result_location",
    "url": URL,
    "title": "Ferry",
    "cited_text": "9 kr",
    "encrypted_index": "i",
}
CITED_TEXT = {"type": "text", "text": "Nine crowns.", "citations": [CITATION]}
GROUNDING = {
    "webSearchQueries": ["ferry"],
    "groundingChunks": [{"web": {"uri": URL, "title": "Ferry"}}],
    "groundingSupports": [{"segment": {"text": "Nine crowns."}, "groundingChunkIndices": [0]}],
}
MODELS = {
    "OpenAI": ("chatOpenAI", "gpt-4.1"),
    "Anthropic": ("chatAnthropic", "claude-haiku-4-5"),
    "Gemini": ("chatGoogleGenerativeAI", "gemini-3-flash-preview"),
}


@pytest.fixture(autouse=True)
def _redirect_vendors(vendor, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "key-0123456789abcdef")
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.setenv(name, vendor.url)


def build_flow(provider, *names, tools=()):
    flow, (type_, model_name) = AgentflowBuilder(), MODELS[provider]
    inputs = {"Model": type_, "ModelConfig": {"modelName": model_name}, f"ToolsBuiltIn{provider}": json.dumps(names)}
    flow.add_agent("a", flow.start, tools=tools, **inputs)
    return flow.to_export()


def run_flow(export, is_streamed=False, **options):
    flow = load(export, db=":memory:", **options)
    return list(flow.stream("Price?"))[-1].result if is_streamed else flow.run("Price?")


def summarize_result(result):
    return result.text, [use.tool for use in result.tools], [source.metadata for source in result.sources]


def reply_as_openai(*items):
    def handle_request(request):
        if request.path != "/responses":
            return VendorResponse({"error": {"message": "Supported values are: 'function' and 'custom'."}}, 400)
        response = {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": "m",
            "status": "completed",
            "output": items,
        }
        if not request.json.get("stream"):
            return response
        events = [{"type": "response.created", "response": response | {"output": []}}]
        for index, item in enumerate(items):
            position = {"output_index": index, "content_index": 0, "item_id": item["id"]}
            events.append({"type": "response.output_item.added", "item": item, **position})
            for part in item.get("content", ()):
                events.append({"type": "response.output_text.delta", "delta": part["text"], **position})
                events += [
                    {"type": "response.output_text.annotation.added", "annotation": annotation, **position}
                    for annotation in part["annotations"]
                ]
            events.append({"type": "response.output_item.done", "item": item, **position})
        return build_event_stream(*events, {"type": "response.completed", "response": response})

    return handle_request


def reply_as_claude(*blocks, stop_reason="end_turn"):
    def handle_request(request):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "usage": usage}
        if not request.json.get("stream"):
            return message | {"content": blocks, "stop_reason": stop_reason}
        events = [{"type": "message_start", "message": message | {"content": []}}]
        for index, block in enumerate(blocks):
            deltas = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations", ())]
            if "text" in block:
                deltas, block = [*deltas, {"type": "text_delta", "text": block["text"]}], {"type": "text", "text": ""}
            elif "input" in block:
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
                block = block | {"input": {}}
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        end = {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
        return build_event_stream(*events, end, {"type": "message_stop"})

    return handle_request


def reply_as_gemini(*parts, **fields):
    def handle_request(request):
        kinds = {kind for tool in request.json["tools"] for kind in tool}
        has_flag = request.json.get("toolConfig", {}).get("includeServerSideToolInvocations")
        if "functionDeclarations" in kinds and len(kinds) > 1 and not has_flag:
            return VendorResponse(
                {"error": {"code": 400, "message": "Enable include_server_side_tool_invocations"}}, 400
            )
        body = {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", **fields}]}
        return build_event_stream(body) if "stream" in request.path else body

    return handle_request


def build_openai_message(*annotations):
    content = [{"type": "output_text", "text": "Nine crowns.", "annotations": annotations}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}


OPENAI_SEARCH = reply_as_openai(
    {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "ferry"}},
    build_openai_message({"type": "url_citation", "url": URL, "title": "Ferry", "start_index": 0, "end_index": 4}),
)
CLAUDE_SEARCH = reply_as_claude(SEARCH_CALL, SEARCH_RESULT, CITED_TEXT)
GEMINI_SEARCH = reply_as_gemini({"text": "Nine crowns."}, groundingMetadata=GROUNDING)
EXPECTED_SOURCES = [{"source": URL, "title": "Ferry"}]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("tools", [(), ("calculator",)])
@pytest.mark.parametrize(
    ("provider", "name", "reply"),
    [
        ("OpenAI", "web_search_preview", OPENAI_SEARCH),
        ("Anthropic", "web_search_20250305", CLAUDE_SEARCH),
        ("Gemini", "googleSearch", GEMINI_SEARCH),
    ],
)
def test_web_search_is_offered_and_reported_with_its_sources(vendor, provider, name, reply, tools, is_streamed):
    vendor.set_responses(reply)
    export = build_flow(provider, name, tools=tools)
    result = run_flow(export, is_streamed)
    assert summarize_result(result) == ("Nine crowns.", [name], EXPECTED_SOURCES)
    assert "ferry" in str(result.tools[0].input) and "opaque" not in result.tools[0].output
    offered = vendor.requests[0].json["tools"]
    assert name in json.dumps(offered[0]) and len(offered) == 1 + len(tools)
    assert check(export).problems == []


@pytest.mark.parametrize("is_streamed", [False, True])
def test_paused_claude_turn_is_sent_back_and_continued(vendor, is_streamed):
    paused = reply_as_claude({"type": "text", "text": "Searching. "}, SEARCH_CALL, stop_reason="pause_turn")
    vendor.set_responses(paused, reply_as_claude(SEARCH_RESULT, CITED_TEXT))
    result = run_flow(build_flow("Anthropic", "web_search_20250305"), is_streamed)
    assert summarize_result(result) == ("Searching. Nine crowns.", ["web_search_20250305"], EXPECTED_SOURCES)
    last_message = vendor.requests[1].json["messages"][-1]
    assert last_message["role"] == "assistant" and last_message["content"][-1].items() >= SEARCH_CALL.items()


def test_claude_search_result_is_sent_back_with_a_function_call(vendor):
    call = {"type": "tool_use", "id": "toolu_1", "name": "calculator", "input": {"input": "3*3"}}
    vendor.set_responses(
        reply_as_claude(SEARCH_CALL, SEARCH_RESULT, call, stop_reason="tool_use"), reply_as_claude(CITED_TEXT)
    )
    result = run_flow(build_flow("Anthropic", "web_search_20250305", tools=["calculator"]))
    assert summarize_result(result) == ("Nine crowns.", ["web_search_20250305", "calculator"], EXPECTED_SOURCES)
    assert b"opaque" in vendor.requests[1].body


def test_claude_fetch_reports_its_page_and_its_failure(vendor):
    document = {
        "type": "document",
        "title": "Ferry",
        "source": {"type": "text", "media_type": "text/plain", "data": "9"},
    }
    results = [
        {"type": "web_fetch_result", "url": URL, "content": document},
        {"type": "web_fetch_tool_result_error", "error_code": "url_not_accessible"},
    ]
    blocks = []
    for index, content in enumerate(results):
        blocks.append(
            {"type": "server_tool_use", "id": f"srvtoolu_{index}", "name": "web_fetch", "input": {"url": URL}}
        )
        blocks.append({"type": "web_fetch_tool_result", "tool_use_id": f"srvtoolu_{index}", "content": content})
    vendor.set_responses(reply_as_claude(*blocks, {"type": "text", "text": "Nine."}))
    result = run_flow(build_flow("Anthropic", "web_fetch_20250910"))
    assert summarize_result(result) == ("Nine.", ["web_fetch_20250910"] * 2, EXPECTED_SOURCES)
    assert [use.error for use in result.tools] == ["", "url_not_accessible"]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_generated_image_is_an_artifact(vendor, is_streamed):
    image = {
        "type": "image_generation_call",
        "id": "ig_1",
        "status": "completed",
        "result": "AAAA",
        "output_format": "png",
    }
    vendor.set_responses(reply_as_openai(image, build_openai_message()))
    [use] = run_flow(build_flow("OpenAI", "image_generation"), is_streamed).tools
    assert (use.tool, use.artifacts) == ("image_generation", [{"type": "png", "data": "data:image/png;base64,AAAA"}])


def test_gemini_code_execution_is_reported_with_its_output(vendor):
    code, output = {"language": "PYTHON", "code": "print(9)"}, {"outcome": "OUTCOME_OK", "output": "9"}
    vendor.set_responses(reply_as_gemini({"executableCode": code}, {"codeExecutionResult": output}, {"text": "Nine."}))
    [use] = run_flow(build_flow("Gemini", "codeExecution")).tools
    assert (use.tool, use.input["code"], use.output) == ("codeExecution", "print(9)", "9")


def test_replacement_model_uses_its_own_tool_of_the_same_kind(vendor):
    vendor.set_responses(GEMINI_SEARCH)
    export = build_flow("OpenAI", "web_search_preview", "image_generation")
    settings = Settings(models={"gpt-4.1": "google:gemini-3-flash-preview"})
    assert summarize_result(run_flow(export, settings=settings)) == ("Nine crowns.", ["googleSearch"], EXPECTED_SOURCES)
    [problem] = check(export, settings=settings).problems
    assert problem.cause.endswith("tools: image_generation.")


def test_dry_run_and_replay_do_not_call_the_provider(vendor):
    vendor.set_responses(CLAUDE_SEARCH)
    Path("flow.json").write_text(json.dumps(export := build_flow("Anthropic", "web_search_20250305")))
    assert "Dry run" in run_flow(export, dry_run=True).text
    recorded = record("flow.json", "run.yaml").run("Price?")
    assert list(map(summarize_result, replay("run.yaml"))) == [summarize_result(recorded)]
    assert len(vendor.requests) == 1


def test_gemini_receives_tool_parameters_as_json_schema(vendor):
    vendor.set_responses(reply_as_gemini({"text": "Done."}))
    run_flow(build_flow("Gemini", tools=[("requestsPost", {"requestsPostUrl": vendor.url})]))
    [declaration] = vendor.requests[0].json["tools"][0]["functionDeclarations"]
    schema = declaration.get("parametersJsonSchema") or declaration["parameters_json_schema"]
    assert "parameters" not in declaration and schema["properties"]["body"]["type"] == "object"
