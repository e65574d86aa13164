import re

import pytest

from orchestrator import FlowError, RunError, Settings, check, load
from tests.support.flowise import FlowiseBuilder, build_routing_rules, build_team, get_request_text
from tests.support.vendor import VendorResponse

KEY = "key-0123456789abcdef"
PROVIDERS = [
    ("chatPerplexity", "PERPLEXITY_API_KEY", "api.perplexity.ai", ""),
    ("chatSambanova", "SAMBANOVA_API_KEY", "api.sambanova.ai", "/v1"),
    ("chatCometAPI", "COMETAPI_KEY", "api.cometapi.com", "/v1"),
    ("chatAlibabaTongyi", "DASHSCOPE_API_KEY", "dashscope.aliyuncs.com", "/compatible-mode/v1"),
    ("togetherAI", "TOGETHER_API_KEY", "api.together.xyz", "/v1"),
    ("groqChat", "GROQ_API_KEY", "api.groq.com", "/openai/v1"),
    ("chatOpenRouter", "OPENROUTER_API_KEY", "openrouter.ai", "/api/v1"),
    ("chatFireworks", "FIREWORKS_API_KEY", "api.fireworks.ai", "/inference/v1"),
    ("chatNvidiaNIM", "NVIDIA_API_KEY", "integrate.api.nvidia.com", "/v1"),
    ("chatTogetherAI", "TOGETHER_API_KEY", "api.together.xyz", "/v1"),
    ("chatCerebras", "CEREBRAS_API_KEY", "api.cerebras.ai", "/v1"),
    ("chatXAI", "XAI_API_KEY", "api.x.ai", "/v1"),
    ("chatDeepseek", "DEEPSEEK_API_KEY", "api.deepseek.com", ""),
    ("chatCohere", "COHERE_API_KEY", "api.cohere.ai", "/compatibility/v1"),
    ("cohere", "COHERE_API_KEY", "api.cohere.ai", "/compatibility/v1"),
    ("chatHuggingFace", "HF_TOKEN", "router.huggingface.co", "/v1"),
    ("huggingFaceInference_LLMs", "HF_TOKEN", "router.huggingface.co", "/v1"),
    ("chatMistralAI", "MISTRAL_API_KEY", "api.mistral.ai", "/v1"),
]


def build_completion(text="Hello.", **message):
    return {"choices": [{"message": {"role": "assistant", "content": text, **message}, "finish_reason": "stop"}]}


def build_chain_export(type_, **inputs):
    canvas = FlowiseBuilder()
    prompt = canvas.add_node("promptTemplate", template="Say: {question}")
    canvas.add_node("llmChain", model=canvas.add_node(type_, **inputs), prompt=prompt)
    return canvas.to_export()


def run_export(export, settings=None, **options):
    return load(export, db=":memory:", settings=settings, **options).run("Hi").text


@pytest.mark.slow
@pytest.mark.parametrize(("type_", "variable", "host", "root"), PROVIDERS)
def test_provider_receives_its_key_and_model_options(vendor, monkeypatch, type_, variable, host, root):
    export = build_chain_export(type_, modelName="small", temperature="0.2", maxTokens="50")
    assert [(need.name, need.met) for need in check(export).needs] == [(variable, False)]
    monkeypatch.setenv(variable, KEY)
    vendor.set_responses(build_completion())
    assert run_export(export, vendor.build_host_settings(host)) == "Hello."
    [request] = vendor.requests
    assert (request.path, request.headers["authorization"]) == (f"{root}/chat/completions", f"Bearer {KEY}")
    assert {"model": "small", "temperature": 0.2, "max_tokens": 50}.items() <= request.json.items()
    assert "max_completion_tokens" not in request.json


@pytest.mark.parametrize("type_", ["chatOpenAI", "chatNvidiaNIM", "chatLocalAI", "azureChatOpenAI"])
def test_flow_base_url_receives_no_environment_secret(vendor, monkeypatch, type_):
    for name in ("OPENAI_API_KEY", "NVIDIA_API_KEY", "AZURE_OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nAuthorization: Bearer {KEY}")
    vendor.set_responses(build_completion())
    assert run_export(build_chain_export(type_, modelName="small", basePath=vendor.url)) == "Hello."
    assert KEY not in str(vendor.requests)


def test_base_url_receives_its_bound_key(vendor, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    vendor.set_responses(build_completion())
    run_export(build_chain_export("chatHuggingFace", endpoint=vendor.url), Settings(credentials={vendor.url: "MINE"}))
    assert (vendor.requests[0].path, vendor.requests[0].headers["authorization"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
    )


def test_self_hosted_server_receives_its_bound_key(vendor, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    vendor.set_responses(build_completion())
    settings = vendor.build_host_settings(
        "localhost:8080", credentials={"http://localhost:8080": {"OPENAI_API_KEY": "MINE"}}
    )
    run_export(build_chain_export("chatLitellm", modelName="small", basePath="http://localhost:8080/v1"), settings)
    assert vendor.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_models_setting_replaces_provider(vendor, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    vendor.set_responses(build_completion())
    settings = vendor.build_host_settings("api.groq.com", models={"claude-2": "groq:llama:70b"})
    assert run_export(build_chain_export("chatAnthropic", modelName="claude-2"), settings) == "Hello."
    assert vendor.requests[0].json["model"] == "llama:70b"
    with pytest.raises(FlowError, match=r"anthropic, azure, .*groq"):
        load(build_chain_export("chatOpenAI"), model="nobody:x")


@pytest.mark.parametrize("provider", ["groq", "mistral", "cohere"])
def test_worker_name_is_moved_into_message_text(model, monkeypatch, provider):
    _, variable, host, _ = next(row for row in PROVIDERS if provider in row[2])
    monkeypatch.setenv(variable, KEY)
    model.set_rules(*build_routing_rules("writer"), {"text": "A poem."})
    settings = Settings(hosts={host: model.url.removesuffix("/v1")})
    assert run_export(build_team("writer").to_export(), settings, model=f"{provider}:small") == "A poem."
    assert "writer: A poem." in get_request_text(model.requests[-1])
    assert not any("name" in message for message in model.requests[-1]["messages"])


def test_mistral_payload_is_adapted(vendor, monkeypatch):
    monkeypatch.setenv("MISTRAL_API_KEY", KEY)
    call = {"id": "call_from_elsewhere", "function": {"name": "calculator", "arguments": '{"input": "2+2"}'}}
    vendor.set_responses(build_completion("", tool_calls=[call]), build_completion("Four."))
    canvas = FlowiseBuilder()
    model = canvas.add_node("chatMistralAI", modelName="small", randomSeed="7", safeMode=True, maxOutputTokens=9)
    canvas.add_node("toolAgent", model=model, tools=[canvas.add_node("calculator")])
    assert run_export(canvas.to_export(), vendor.build_host_settings("api.mistral.ai")) == "Four."
    payload = vendor.requests[1].json
    assert (payload["random_seed"], payload["safe_prompt"], payload["max_tokens"]) == (7, True, 9)
    *_, tool_call_message, tool_result = payload["messages"]
    assert (
        re.fullmatch(r"\w{9}", tool_result["tool_call_id"])
        and tool_call_message["tool_calls"][0]["id"] == tool_result["tool_call_id"]
    )


def test_deepseek_receives_reasoning_with_tool_call(vendor, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    call = {"id": "a", "function": {"name": "calculator", "arguments": '{"input": "2+2"}'}}
    vendor.set_responses(
        build_completion("", tool_calls=[call], reasoning_content="I should add."), build_completion("Four.")
    )
    canvas = FlowiseBuilder()
    model = canvas.add_node("chatDeepseek", modelName="deepseek-chat", thinking=True)
    canvas.add_node("toolAgent", model=model, tools=[canvas.add_node("calculator")])
    assert run_export(canvas.to_export(), vendor.build_host_settings("api.deepseek.com")) == "Four."
    assert vendor.requests[1].json["thinking"] == {"type": "enabled"}
    assert vendor.requests[1].json["messages"][-2]["reasoning_content"] == "I should add."


@pytest.mark.parametrize(
    ("version", "path", "query"),
    [("", "/openai/v1", {}), ("2024-10-21", "/openai/deployments/mine", {"api-version": "2024-10-21"})],
)
def test_azure_resource_is_read_from_credential(vendor, monkeypatch, version, path, query):
    variables = {"KEY": KEY, "INSTANCE_NAME": "ours", "DEPLOYMENT_NAME": "mine", "VERSION": version}
    for name, value in variables.items():
        monkeypatch.setenv(f"AZURE_OPENAI_API_{name}", value)
    vendor.set_responses(build_completion())
    export = build_chain_export("azureChatOpenAI", modelName="gpt-4.1", azureOpenAIApiInstanceName="theirs")
    assert [problem.code for problem in check(export).problems] == ["unhonoured"]
    assert run_export(export, vendor.build_host_settings("ours.openai.azure.com")) == "Hello."
    [request] = vendor.requests
    assert (request.path, request.query, request.headers["api-key"]) == (f"{path}/chat/completions", query, KEY)
    assert request.json["model"] == "mine"


@pytest.mark.slow
def test_completion_model_retries_rate_limited_request(vendor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    vendor.set_responses(VendorResponse({}, 429), {"choices": [{"text": "Hello.", "finish_reason": "length"}]})
    assert (
        run_export(build_chain_export("openAI", bestOf="2"), vendor.build_host_settings("api.openai.com")) == "Hello."
    )
    assert vendor.requests[1].path == "/v1/completions"
    assert vendor.requests[1].json == {
        "model": "gpt-3.5-turbo-instruct",
        "prompt": "Say: Hi",
        "max_tokens": 256,
        "best_of": 2,
    }


def test_chat_model_can_replace_completion_model(model):
    model.set_rules({"text": "Hello."})
    settings = Settings(models={"text-davinci-003": "gpt-4o-mini"})
    assert run_export(build_chain_export("openAI", modelName="text-davinci-003"), settings) == "Hello."


@pytest.mark.slow
def test_replicate_prediction_is_polled_until_finished(vendor, monkeypatch):
    monkeypatch.setenv("REPLICATE_API_TOKEN", KEY)
    settings = vendor.build_host_settings("api.replicate.com")
    vendor.set_responses(
        {"id": "p1", "status": "processing"}, {"id": "p1", "status": "succeeded", "output": ["Hel", "lo."]}
    )
    assert (
        run_export(build_chain_export("replicate", model="ada/poet:v1", additionalInputs={"seed": 1}), settings)
        == "Hello."
    )
    assert vendor.requests[0].json == {"version": "v1", "input": {"seed": 1, "prompt": "Say: Hi"}}
    assert vendor.requests[1].path == "/v1/predictions/p1"
    vendor.set_responses({"id": "p2", "status": "failed", "error": "out of memory"})
    with pytest.raises(RunError, match="out of memory"):
        run_export(build_chain_export("replicate", model="ada/poet"), settings)
    assert vendor.requests[2].path == "/v1/models/ada/poet/predictions"


def test_cache_serves_repeated_prompt(model):
    canvas = FlowiseBuilder()
    prompt = canvas.add_node("promptTemplate", template="Say: {question}")
    canvas.add_node("llmChain", model=canvas.add_model(cache=canvas.add_node("inMemoryCache")), prompt=prompt)
    flow = load(canvas.to_export(), db=":memory:")
    model.set_rules({"text": "Hello."})
    assert [flow.run(question).text for question in ("Hi", "Hi", "Bye")] == ["Hello."] * 3
    assert len(model.requests) == 2


@pytest.mark.parametrize(("thinking", "expected_mode"), [("", "disabled"), (True, "enabled")])
def test_deepseek_thinking_mode_is_always_sent(vendor, monkeypatch, thinking, expected_mode):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    vendor.set_responses(build_completion())
    run_export(
        build_chain_export("chatDeepseek", modelName="deepseek-v4-pro", thinking=thinking),
        vendor.build_host_settings("api.deepseek.com"),
    )
    assert vendor.requests[0].json["thinking"] == {"type": expected_mode}


def test_sambanova_misspelt_default_url_is_corrected():
    export = build_chain_export("chatSambanova", modelName="small", basepath="htps://api.sambanova.ai/v1")
    assert [need.name for need in check(export).needs] == ["SAMBANOVA_API_KEY"]


@pytest.mark.parametrize(("ttl", "calls"), [("", 1), ("60000", 2)])
def test_redis_cache_is_in_memory_and_disabled_by_ttl(model, ttl, calls):
    canvas = FlowiseBuilder()
    chat = canvas.add_node("chatOpenAI", cache=canvas.add_node("redisCache", ttl=ttl))
    canvas.add_node("llmChain", model=chat, prompt=canvas.add_node("promptTemplate", template="{question}"))
    model.set_rules({"text": "Hello."})
    flow = load(canvas.to_export(), db=":memory:")
    assert ([flow.run("Hi").text for _ in range(2)], len(model.requests)) == (["Hello."] * 2, calls)


@pytest.mark.parametrize(("inputs", "name"), [({}, "sonar"), ({"model": "sonar-pro"}, "sonar-pro")])
def test_missing_model_name_uses_flowise_default(inputs, name):
    assert name in run_export(build_chain_export("chatPerplexity", **inputs), dry_run=True)
