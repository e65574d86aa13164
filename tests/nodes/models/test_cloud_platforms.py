"""Bedrock and Vertex AI against loopback servers that enforce their documented rules."""

import json
import os
import re
import struct
import zlib
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from orchestrator import FlowError, RunError, Settings, check, load
from tests.support.flowise import FlowiseBuilder, build_team
from tests.support.retrieval import FERRY, build_qa_flow, retrieve_source_texts, write_documents
from tests.support.vendor import VendorResponse, build_event_stream

pytestmark = pytest.mark.slow

CLAUDE = "anthropic.claude-haiku-4-5-20251001-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"
HOSTS = (
    *("bedrock-runtime.eu-west-1.amazonaws.com", "bedrock.eu-west-1.amazonaws.com"),
    *("europe-west4-aiplatform.googleapis.com", "aiplatform.googleapis.com"),
)
CALCULATOR_USE = {"toolUse": {"toolUseId": "t1", "name": "calculator", "input": {"input": "2+2"}}}


@pytest.fixture(scope="module")
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@pytest.fixture(autouse=True)
def _set_dummy_credentials(vendor, monkeypatch, private_key):
    """Prevent both SDKs from reading the machine's credentials or contacting a metadata server."""
    account = {
        "type": "service_account",
        "project_id": "p1",
        "client_email": "a@p1.example",
        "token_uri": f"{vendor.url}/token",
    }
    Path("key.json").write_text(json.dumps(account | {"private_key": private_key.decode()}))
    variables = {
        "AWS_ACCESS_KEY_ID": "AKIDDUMMY",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "absent",
        "AWS_SHARED_CREDENTIALS_FILE": "absent",
        "GOOGLE_APPLICATION_CREDENTIALS": "key.json",
        "NO_GCE_CHECK": "true",
    }
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def build_agent(type_, **inputs):
    canvas = FlowiseBuilder()
    canvas.add_node("toolAgent", model=canvas.add_node(type_, **inputs), tools=[canvas.add_node("calculator")])
    return canvas.to_export()


def run_flow(vendor, export, is_streamed=False, **options):
    flow = load(export, db=":memory:", settings=vendor.build_host_settings(*HOSTS), **options)
    return list(flow.stream("2+2?"))[-1].result if is_streamed else flow.run("2+2?")


def load_retrieval_flow(vendor, type_, **inputs):
    canvas = FlowiseBuilder()
    export = build_qa_flow(canvas=canvas, embeddings=canvas.add_node(type_, **inputs))
    return load(
        export, db=":memory:", settings=vendor.build_host_settings(*HOSTS, files={"/corpus": write_documents()})
    )


def embed_text(text):
    return [float("erry" in text), float("erry" not in text)]


def encode_aws_event(name, body):
    """Encode one message of AWS's binary event stream."""
    pairs = ((b":event-type", name.encode()), (b":message-type", b"event"))
    headers = b"".join(bytes([len(key)]) + key + struct.pack(">BH", 7, len(value)) + value for key, value in pairs)
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def build_converse_reply(request, block):
    stop = {"stopReason": "tool_use" if "toolUse" in block else "end_turn"}
    metadata = {"usage": {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}, "metrics": {"latencyMs": 1}}
    if request.path.endswith("/converse"):
        return {"output": {"message": {"role": "assistant", "content": [block]}}, **stop, **metadata}
    events, index = [("messageStart", {"role": "assistant"})], {"contentBlockIndex": 0}
    if use := block.get("toolUse"):
        events.append(("contentBlockStart", index | {"start": {"toolUse": {"toolUseId": "t1", "name": use["name"]}}}))
        block = {"toolUse": {"input": json.dumps(use["input"])}}
    events += [
        ("contentBlockDelta", index | {"delta": block}),
        ("contentBlockStop", index),
        ("messageStop", stop),
        ("metadata", metadata),
    ]
    return VendorResponse(b"".join(encode_aws_event(*event) for event in events))


def find_converse_violation(model_id, body):
    roles = [message["role"] for message in body["messages"]]
    if model_id == CLAUDE:
        return "Invocation with on-demand throughput isn't supported."
    if roles[0] != "user" or roles[-1] != "user" or any(first == second for first, second in pairwise(roles)):
        return "A conversation must alternate between user and assistant, and start with a user message."
    if body.get("inferenceConfig", {}).get("temperature", 0) > 1:
        return "temperature must be at most 1."
    if "llama" in model_id and "tool" in body.get("toolConfig", {}).get("toolChoice", {}):
        return "This model doesn't support the toolConfig.toolChoice.tool field."
    return None


def serve_bedrock(vendor, *blocks):
    remaining_blocks = list(blocks)

    def handle_request(request):
        if not re.match(
            r"AWS4-HMAC-SHA256 Credential=AKID\w+/\d+/eu-west-1/bedrock/", request.headers["authorization"]
        ):
            return VendorResponse({"message": "The security token is invalid."}, 403)
        if request.path == "/inference-profiles":
            return {
                "inferenceProfileSummaries": [{"inferenceProfileId": f"{name}.{CLAUDE}"} for name in ("global", "eu")]
            }
        if request.path.endswith("/invoke"):
            if "cohere" in request.path:
                return {"embeddings": list(map(embed_text, request.json["texts"]))}
            return {"embedding": embed_text(request.json["inputText"])}
        if violation := find_converse_violation(get_model_id(request), request.json):
            return VendorResponse({"message": violation}, 400)
        return build_converse_reply(request, remaining_blocks.pop(0))

    vendor.set_responses(handle_request)


def get_model_id(request):
    return unquote(request.path.split("/")[2])


@pytest.mark.parametrize("is_streamed", [False, True])
def test_bedrock_agent_calls_a_tool_through_the_regional_profile(vendor, is_streamed):
    serve_bedrock(vendor, CALCULATOR_USE, {"text": "Four."})
    export = build_agent(
        "awsChatBedrock",
        region="eu-west-1",
        model=CLAUDE,
        customModel="",
        temperature="1.5",
        max_tokens_to_sample="200",
        latencyOptimized=True,
    )
    result = run_flow(vendor, export, is_streamed)
    assert (result.text, result.tools[0].output, result.usage.total_tokens) == ("Four.", "4", 20)
    _, _, request = vendor.requests
    assert (get_model_id(request), request.path.endswith("-stream")) == (f"eu.{CLAUDE}", is_streamed)
    assert (request.json["inferenceConfig"]["maxTokens"], request.json["performanceConfig"]) == (
        200,
        {"latency": "optimized"},
    )


@pytest.mark.parametrize(
    ("inputs", "expected_id"),
    [
        ({"useGlobalEndpoint": True}, f"global.{CLAUDE}"),
        ({"customModel": ARN}, ARN),
        ({"endpointHost": ARN}, ARN),
        ({"model": "amazon.nova-lite-v1:0"}, "amazon.nova-lite-v1:0"),
    ],
)
def test_bedrock_model_id_follows_the_inputs(vendor, inputs, expected_id):
    serve_bedrock(vendor, {"text": "Four."})
    run_flow(vendor, build_agent("awsChatBedrock", region="eu-west-1", **inputs))
    assert get_model_id(vendor.requests[-1]) == expected_id


@pytest.mark.parametrize("name", [CLAUDE, "meta.llama3-3-70b-instruct-v1:0"])
def test_team_runs_on_bedrock_with_a_supported_tool_choice(vendor, monkeypatch, name):
    def build_decision(route):
        arguments = {"reasoning": "Because.", "next": route, "instructions": "Go."}
        return {"toolUse": {"toolUseId": "t1", "name": "route", "input": arguments}}

    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    serve_bedrock(vendor, build_decision("Writer"), {"text": "Four."}, build_decision("FINISH"))
    assert run_flow(vendor, build_team("Writer").to_export(), model=f"bedrock:{name}").text == "Four."


def test_bedrock_refusal_gives_its_reason(vendor):
    vendor.set_responses(VendorResponse({"message": "You don't have access to the model."}, 403))
    with pytest.raises(RunError, match="You don't have access to the model"):
        run_flow(vendor, build_agent("awsChatBedrock", region="eu-west-1"))


def test_flow_cannot_send_cloud_credentials_to_its_own_host(vendor):
    export = build_agent("awsChatBedrock", endpointHost=vendor.url)
    assert [need.kind for need in check(export).needs if not need.met] == ["setting"]
    with pytest.raises(FlowError, match="hosts"):
        run_flow(vendor, export)
    for type_ in ("awsChatBedrock", "chatGoogleVertexAI"):
        assert any(problem.fatal for problem in check(build_agent(type_, region="example.com/")).problems)
    assert not vendor.requests


@pytest.mark.parametrize(("type_", "region"), [("awsChatBedrock", "eu-west-1"), ("chatGoogleVertexAI", "global")])
def test_missing_credentials_error_names_the_variables(vendor, monkeypatch, type_, region):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    Path("key.json").unlink()
    with pytest.raises(FlowError, match=r"Set (AWS_ACCESS_KEY_ID|GOOGLE_APPLICATION_CREDENTIALS)"):
        run_flow(vendor, build_agent(type_, region=region))


@pytest.mark.parametrize("inputs", [{}, {"model": "cohere.embed-english-v3", "inputType": "clustering"}])
def test_bedrock_embeddings_find_the_passage(model, vendor, inputs):
    serve_bedrock(vendor)
    flow = load_retrieval_flow(vendor, "AWSBedrockEmbeddings", region="eu-west-1", **inputs)
    assert retrieve_source_texts(flow, "Ferry?") == [FERRY]
    assert {request.json.get("input_type") for request in vendor.requests} == {inputs.get("inputType")}


def serve_vertex(vendor, *replies):
    remaining_replies = list(replies)

    def handle_request(request):
        if request.path == "/token":
            return {"access_token": "dummy-access-token", "expires_in": 3600}
        if request.headers.get("authorization") != "Bearer dummy-access-token" or "x-goog-api-key" in request.headers:
            return VendorResponse({"error": {"code": 401, "status": "UNAUTHENTICATED"}}, 401)
        if not re.match(r"/v1(beta1)?/projects/p1/locations/(europe-west4|global)/publishers/", request.path):
            return VendorResponse({"error": {"code": 404, "message": request.path}}, 404)
        if remaining_replies:
            reply = remaining_replies.pop(0)
            return build_event_stream(reply) if "stream" in request.path else reply
        if request.path.endswith(":embedContent"):
            return {"embedding": {"values": embed_text(request.json["content"]["parts"][0]["text"])}}
        return {
            "predictions": [{"embeddings": {"values": embed_text(row["content"])}} for row in request.json["instances"]]
        }

    vendor.set_responses(handle_request)


@pytest.mark.parametrize(("region", "is_streamed"), [("europe-west4", False), ("global", True)])
def test_vertex_gemini_agent_calls_a_tool(vendor, monkeypatch, region, is_streamed):
    monkeypatch.setenv("GOOGLE_API_KEY", "key-of-the-gemini-api")
    parts = ({"functionCall": {"name": "calculator", "args": {"input": "2+2"}}}, {"text": "Four."})
    serve_vertex(
        vendor,
        *({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]} for part in parts),
    )
    export = build_agent("chatGoogleVertexAI", region=region, modelName="gemini-2.5-flash", maxOutputTokens="99")
    result = run_flow(vendor, export, is_streamed)
    assert (result.text, result.tools[0].output) == ("Four.", "4")
    assert vendor.requests[-1].json["generationConfig"]["maxOutputTokens"] == 99


def test_vertex_claude_uses_a_service_account_that_is_bound_to_the_node(vendor, monkeypatch):
    monkeypatch.setenv("ACCOUNT_KEY", Path("key.json").read_text())
    Path("key.json").unlink()
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "stop_reason": "end_turn"}
    serve_vertex(
        vendor,
        message | {"content": [{"type": "text", "text": "Four."}], "usage": {"input_tokens": 1, "output_tokens": 1}},
    )
    credentials = {"chatGoogleVertexAI_0": {"GOOGLE_APPLICATION_CREDENTIALS_JSON": "ACCOUNT_KEY"}}
    settings = Settings(hosts=dict.fromkeys(HOSTS, vendor.url), credentials=credentials)
    export = build_agent("chatGoogleVertexAI", region="global", modelName="claude-haiku-4-5@20251001")
    assert load(export, db=":memory:", settings=settings).run("2+2?").text == "Four."
    request = vendor.requests[-1]
    assert request.path.endswith("/anthropic/models/claude-haiku-4-5@20251001:rawPredict")
    assert "anthropic_version" in request.json and "model" not in request.json


@pytest.mark.parametrize("name", ["text-embedding-005", "gemini-embedding-001"])
def test_vertex_embeddings_are_retried_and_find_the_passage(model, vendor, name):
    serve_vertex(vendor, VendorResponse({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}}, 429))
    flow = load_retrieval_flow(vendor, "googlevertexaiEmbeddings", region="europe-west4", modelName=name)
    assert retrieve_source_texts(flow, "Ferry?") == [FERRY]


@pytest.mark.parametrize(("status", "attempt_count"), [(429, 2), (404, 1)])
def test_fallback_answers_for_an_unavailable_bedrock_model(vendor, model, status, attempt_count):
    vendor.set_responses(VendorResponse({"message": "The model is unavailable."}, status))
    settings = vendor.build_host_settings(*HOSTS, fallback_models={CLAUDE: ["openai:gpt-4.1"]})
    export = build_agent("awsChatBedrock", region="eu-west-1", endpointHost=ARN)
    assert list(load(export, db=":memory:", settings=settings).run("2+2?").usage.by_model) == ["gpt-4.1"]
    assert len(vendor.requests) == attempt_count


def test_field_that_bedrock_rejects_is_omitted(vendor):
    vendor.set_responses(
        VendorResponse({"message": "This model doesn't support the temperature field."}, 400),
        lambda request: build_converse_reply(request, {"text": "Four."}),
    )
    export = build_agent("awsChatBedrock", region="eu-west-1", endpointHost=ARN, temperature="0.5")
    assert run_flow(vendor, export).text == "Four."
    assert [b"temperature" in request.body for request in vendor.requests] == [True, False]


def test_long_system_prompt_of_vertex_claude_has_a_cache_marker(vendor):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "stop_reason": "end_turn"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    serve_vertex(vendor, message | {"content": [{"type": "text", "text": "Four."}], "usage": usage})
    canvas = FlowiseBuilder()
    claude = canvas.add_node("chatGoogleVertexAI", region="global", modelName="claude-haiku-4-5@20251001")
    canvas.add_node("toolAgent", model=claude, tools=[canvas.add_node("calculator")], systemMessage="Be exact. " * 300)
    run_flow(vendor, canvas.to_export())
    assert vendor.requests[-1].json["system"][-1]["cache_control"] == {"type": "ephemeral"}
