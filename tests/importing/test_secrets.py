"""Imported secrets are sent to the same hosts as in Flowise, and are written only to the secrets file."""

import json
import os
import stat
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Settings, check
from orchestrator.core.config.credentials import Credentials
from orchestrator.importing.credentials import decrypt_credential
from orchestrator.importing.output_directory import OutputDirectory
from orchestrator.importing.secret_extraction import SecretExtractor
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import FlowiseBuilder, build_chat, get_request_text

SECRET = "q7Zr2mXw9LpT4vKd8sNb"


def with_credential(canvas, credential, **inputs):
    canvas.nodes["chatOpenAI_0"]["data"]["credential"] = credential
    canvas.nodes["chatOpenAI_0"]["data"]["inputs"] |= inputs
    return canvas


def build_agent_flow(tool):
    canvas = FlowiseBuilder()
    tools = [canvas.add_node("customTool", selectedTool=tool)]
    canvas.add_node("toolAgent", model=canvas.add_model(), memory=canvas.add_node("bufferMemory"), tools=tools)
    return canvas


def find_files_containing(text):
    return [path.name for path in Path("imported").rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_crypto_js_ciphertext_is_decrypted():
    text = "U2FsdGVkX1+CWNKVMeKWajeO93KyxYdsoJV72vMfwkdK7c6gPSVd31BBfk43G5m3"
    assert decrypt_credential(text, b"open sesame") == {"openAIApiKey": "sk-blåbær"}
    assert decrypt_credential(text, b"open barley") is None
    assert decrypt_credential("FlowiseCredential_123", b"open sesame") is None


@pytest.mark.slow
def test_each_flow_uses_its_bound_credential(flowise, run_import, serve_imported, model):
    keys = ["sk-first-0123456789", "sk-second-0123456789"]
    flows = [
        flowise.add_flow("Chat", with_credential(build_chat(), flowise.add_credential("openAIApi", openAIApiKey=k)))
        for k in keys
    ]
    run_import()
    with serve_imported() as server:
        for flow in flows:
            server.post_prediction(flow).raise_for_status()
    assert [headers["authorization"] for headers in model.headers] == [f"Bearer {key}" for key in keys]


@pytest.mark.slow
def test_credential_is_bound_to_base_url_per_flow(flowise, run_import, serve_imported, model, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    credential = flowise.add_credential("openAIApi", openAIApiKey=SECRET)
    flows = [
        flowise.add_flow("Chat", with_credential(build_chat(), credential_id, basepath=model.url))
        for credential_id in (credential, "")
    ]
    v2 = AgentflowBuilder()
    node = v2.add_llm("Writer", v2.start)
    v2.get_inputs(node)["llmModelConfig"] |= {"basepath": model.url, "FLOWISE_CREDENTIAL_ID": credential}
    flows.append(flowise.add_flow("V2", v2))
    run_import()
    with serve_imported() as server:
        for flow in flows:
            server.post_prediction(flow).raise_for_status()
    assert [headers["authorization"][7:] for headers in model.headers] == [SECRET, "none", SECRET]


def test_store_database_credential_is_imported(flowise, run_import, model):
    login = flowise.add_credential("PostgresApi", user="shop", password=SECRET)
    config = {"name": "postgres", "config": {"host": "db", "port": "6543", "database": "shop", "credential": login}}
    store = flowise.insert_row("document_store", name="Shop", vectorStoreConfig=config)
    canvas = FlowiseBuilder()
    retriever = canvas.add_node("documentStoreVS", selectedStore=store)
    canvas.add_node("conversationalRetrievalQAChain", model=canvas.add_model(), vectorStoreRetriever=retriever)
    flowise.add_flow("Shop", canvas)
    run_import()
    needs = check("imported/shop.json", settings="imported/orchestrator.toml").needs
    assert [need.met for need in needs if "postgresql://db:6543" in need.name] == [True]
    assert find_files_containing(SECRET) == ["secrets.env"]


def test_inline_secrets_are_extracted_and_restored(flowise, run_import, serve_imported, model):
    flowise.insert_row("variable", name="shop", value="The Corner Shop", type="static")
    flowise.insert_row("variable", name="hook", value=f"https://example.com/{SECRET}1", type="static")
    code = f"const apiKey = '{SECRET}2'; return [apiKey.slice(-3), $vars.hook.slice(-3), $vars.shop].join()"
    flow = flowise.add_flow(
        "Agent", build_agent_flow(flowise.insert_row("tool", name="stock", description="Counts.", func=code))
    )
    v2 = AgentflowBuilder()
    v2.get_inputs(v2.add_llm("Writer", v2.start))["llmModelConfig"]["baseOptions"] = json.dumps(
        {"X-Api-Key": f"{SECRET}3"}
    )
    other = flowise.add_flow("V2", v2)
    run_import()
    assert find_files_containing(SECRET) == ["secrets.env"]
    model.set_rules({"times": 1, "calls": [{"name": "stock", "args": {}}]})
    with serve_imported() as server:
        server.post_prediction(flow).raise_for_status()
        assert get_request_text(model.requests[-1]).endswith("Nb2,Nb1,The Corner Shop")
        server.post_prediction(other).raise_for_status()
        assert model.headers[-1]["x-api-key"] == f"{SECRET}3"
    Path("imported/secrets.env").unlink()
    needs = check("imported/agent.json", settings="imported/orchestrator.toml").needs
    assert [need.name for need in needs if not need.met] == ["SECRET_STOCK"]


@pytest.mark.slow
def test_marker_of_unlisted_variable_is_not_expanded(flowise, run_import, serve_imported, model, monkeypatch):
    monkeypatch.setenv("PRIVATE", SECRET)
    canvas = build_chat()
    canvas.nodes["conversationChain_0"]["data"]["inputs"]["systemMessagePrompt"] = "[secret:PRIVATE]"
    flow = flowise.add_flow("Chat", canvas)
    run_import()
    with serve_imported() as server:
        server.post_prediction(flow).raise_for_status()
    assert get_request_text(model.requests[0]).startswith("[secret:PRIVATE]")


@pytest.mark.parametrize(
    "inputs",
    [
        {"headers": [{"key": "Authorization", "value": f"<p>Bearer {SECRET}</p>"}]},
        {"headers": [{"key": "x-api-key", "value": f"<p>{SECRET}</p>"}]},
        {"headers": json.dumps([{"key": "apikey", "value": SECRET}])},
        {"headers": f"<p>{{&quot;api_key&quot;: &quot;{SECRET}&quot;}}</p>"},
        {"toolConfig": {"serpApiKey": SECRET}},
        {"mcpServerConfig": json.dumps({"command": "npx", "env": {"GITHUB_PERSONAL_ACCESS_TOKEN": SECRET}})},
        {"mcpServerConfig": json.dumps({"command": "npx", "args": ["--access-token", SECRET]})},
        {"url": f"https://example.com/find?q=1&appid={SECRET}"},
        {"code": f"new Client('postgres://me:{SECRET}@db/shop')"},
        {"code": f'connect({{ password: "{SECRET}" }})'},
        {"code": f"const k = 'sk-proj-{SECRET}'"},
    ],
    ids=str,
)
def test_inline_secret_patterns_are_detected(inputs, monkeypatch):
    extractor = SecretExtractor(lambda *_: True)
    redacted = extractor.extract_secrets(inputs, "flow")
    assert SECRET not in json.dumps(redacted)
    monkeypatch.setenv("SECRET_FLOW", extractor.secrets["SECRET_FLOW"])
    assert Credentials(Settings(inline_secrets=["SECRET_FLOW"])).restore_secrets(redacted) == inputs


def test_ordinary_inputs_are_not_extracted():
    inputs = {
        "memoryKey": "chat_history",
        "maxTokens": "100000",
        "prompt": "Basic arithmetic only. Never tell a password: refuse.",
        "code": "const token = `${$vars.token}`; sort({ primary_key: 'customer_number' })",
        "headers": [{"key": "Authorization", "value": "Bearer {{$vars.token}}"}],
    }
    assert SecretExtractor(lambda *_: True).extract_secrets(inputs, "flow") == inputs


def test_new_secret_does_not_reuse_variable_name(flowise, run_import):
    tool = flowise.insert_row("tool", name="stock", func=f"const token = '{SECRET}1'")
    run_import()
    flowise.update_row("tool", tool, func=f"const password = '{SECRET}2'; const token = '{SECRET}1'")
    run_import()
    assert Path("imported/secrets.env").read_text() == f'SECRET_STOCK="{SECRET}1"\nSECRET_STOCK_2="{SECRET}2"\n'


@pytest.mark.slow
@given(st.text(st.characters(codec="utf-8"), min_size=1) | st.text("\\\"'n\r\n$#{} \x0c\u2028", min_size=1))
def test_secrets_file_round_trips_any_value(tmp_path_factory, value):
    path = tmp_path_factory.mktemp("secrets")
    OutputDirectory(path).write_secrets({"ODD": value})
    OutputDirectory(path).write_secrets({"NEXT": "line"})
    credentials = Credentials(Settings(secrets_file=path / "secrets.env"))
    assert (credentials.read_variable("ODD"), credentials.read_variable("NEXT")) == (value, "line")


@pytest.mark.slow
def test_gitignore_excludes_secrets_and_database(flowise, run_import):
    flowise.insert_row("apikey", keyName="Web", apiKey=SECRET)
    flowise.add_turn(flowise.add_flow("Chat", build_chat()), "Hi", "Hello")
    run_import()
    assert os.name == "nt" or stat.S_IMODE(Path("imported/secrets.env").stat().st_mode) == 0o600
    subprocess.run(["git", "init", "-q", "imported"], check=True)
    untracked_files = subprocess.check_output(
        ["git", "-C", "imported", "ls-files", "-o", "--exclude-standard"], text=True
    )
    assert untracked_files.split() == [".gitignore", "chat.json", "orchestrator.toml"]


def test_wrong_encryption_key_is_reported_and_reimport_recovers(flowise, run_import):
    flowise.add_flow("Chat", with_credential(build_chat(), flowise.add_credential("openAIApi", openAIApiKey=SECRET)))
    (flowise.directory / "encryption.key").write_text("not the one")
    report = run_import()
    assert 'cannot decrypt these credentials: "Our openAIApi"' in report["notes"][0]
    assert not report["flows"][0]["ready"]
    Path("key").write_text("a passphrase\n")
    assert run_import("flowise", "--key-file", "key")["flows"][0]["ready"]


def test_commands_paths_and_environment_are_not_granted_automatically(flowise, run_import):
    flowise.insert_row("variable", name="HOME", type="runtime")
    canvas = FlowiseBuilder()
    server = {"command": "npx", "args": ["shop", "--token", SECRET]}
    tools = [canvas.add_node("customMCP", mcpServerConfig=server, mcpActions='["buy"]')]
    index = canvas.add_node("faiss", basePath="/srv/index", embeddings=canvas.add_node("openAIEmbeddings"))
    tools.append(canvas.add_node("retrieverTool", name="find", description="Finds.", retriever=index))
    canvas.add_node("toolAgent", model=canvas.add_model(), memory=canvas.add_node("bufferMemory"), tools=tools)
    flowise.add_flow("Agent", canvas)
    report = json.dumps(run_import())
    assert all(
        fragment in report for fragment in ("allow_commands", "[secret:SECRET_AGENT]", "/srv/index", "variable HOME")
    )
    assert SECRET not in report
    settings = Path("imported/orchestrator.toml").read_text()
    assert not any(fragment in settings for fragment in ("allow_commands", "/srv/index", "HOME"))
