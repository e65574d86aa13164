"""Every kind of external call is recorded, and no secret is written to the recording."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from orchestrator import Settings
from orchestrator.recording import Changed
from tests.nodes.tools import mcp_server
from tests.support.agentflow import AgentflowBuilder, build_rows
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import FlowiseBuilder, build_chat, build_team
from tests.support.retrieval import KEEPER, build_qa_flow, write_documents
from tests.support.vendor import VendorResponse, build_tool_agent

KEY = "key/0123456789+abcdef"


def build_tool_call_rules(name, **arguments):
    return {"times": 1, "calls": [{"name": name, "args": arguments}]}, {"text": "Done."}


def test_anthropic_model_call_is_replayed(vendor, record_flow, replay_offline, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    content, usage = [{"type": "text", "text": "Bonjour."}], {"input_tokens": 1, "output_tokens": 1}
    vendor.set_responses(
        {"id": "m", "type": "message", "role": "assistant", "model": "c", "content": content, "usage": usage}
    )
    record_flow(build_chat(), model="anthropic:claude", settings=vendor.build_host_settings("api.anthropic.com")).run(
        "Hi"
    )
    assert replay_offline()[0].text == "Bonjour."


def test_structured_output_fallback_is_replayed(model, record_flow, replay_offline):
    finish = json.dumps({"reasoning": "Enough.", "next": "FINISH", "instructions": "Bye."})
    model.set_rules({"times": 1, "text": "Hm."}, {"times": 1, "status": 400}, {"text": finish})
    recorded = record_flow(build_team("Scout")).run("Go")
    assert len(model.requests) == 3
    assert replay_offline()[0].text == recorded.text


def test_retrieval_is_replayed_without_embeddings(model, record_flow, replay_offline):
    settings = Settings(files={"/corpus": write_documents()})
    record_flow(build_qa_flow(), settings=settings).run("Who is the lighthouse keeper?")
    assert [source.text for source in replay_offline(settings=settings)[0].sources] == [KEEPER]
    with pytest.raises(Changed, match=r"the search call.*\n.*\n- k: 1\n\+ k: 2"):
        replay_offline('"topK": 1', '"topK": 2', settings=settings)


def test_replay_does_not_fetch_scraped_page(model, vendor, record_flow, replay_offline):
    vendor.set_responses(VendorResponse(f"<p>{KEEPER}</p>", content_type="text/html"))
    canvas = FlowiseBuilder()
    flow = record_flow(build_qa_flow(canvas=canvas, document=canvas.add_node("cheerioWebScraper", url=vendor.url)))
    flow.run("Who?")
    flow.run("Who again?")
    assert [result.sources[0].text for result in replay_offline()] == [KEEPER, KEEPER]
    assert len(vendor.requests) == 1


@pytest.mark.slow
def test_replay_does_not_start_mcp_server(model, record_flow, replay_offline):
    model.set_rules(*build_tool_call_rules("add", a=2, b=3))
    config = {"command": sys.executable, "args": [mcp_server.__file__]}
    allowed = Settings(allow_commands=[shlex.join([sys.executable, mcp_server.__file__])])
    record_flow(build_tool_agent("customMCP", mcpServerConfig=config, mcpActions='["add"]'), settings=allowed).run(
        "Add"
    )
    assert replay_offline()[0].tools[0].output == "5"


def test_replay_does_not_call_python_functions(model, record_flow, replay_offline):
    payments = []

    def record_payment(amount: int) -> str:
        payments.append(amount)
        return "Paid."

    model.set_rules(*build_tool_call_rules("record_payment", amount=3))
    settings = Settings(tools={"t": record_payment}, code={"Books": lambda: record_payment(4)})
    record_flow(build_tool_agent("customTool", selectedTool="t"), settings=settings).run("Pay")
    assert replay_offline(settings=settings)[0].tools[0].output == "Paid."
    builder = FastGPTBuilder()
    builder.add_plugin_call("t", builder.start, amount=5)
    record_flow(builder, settings=settings).run("Pay")
    replay_offline(settings=settings)
    flow = AgentflowBuilder()
    flow.add_function("return 1", flow.start, label="Books")
    record_flow(flow, settings=settings).run("Pay")
    assert replay_offline(settings=settings)[0].text == "Paid."
    assert payments == [3, 5, 4]


def test_script_reruns_on_recorded_responses_and_secrets_are_redacted(vendor, record_flow, replay_offline, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    monkeypatch.setenv("PIN_API_KEY", "x7y7")
    vendor.set_responses({"access_token": "granted-12345"}, lambda request: {"total": 20, "echo": [request.query["k"]]})
    code = f"""
        const login = {{method: 'POST', body: JSON.stringify({{password: 'typed in the flow', pin: $vars.pin}})}};
        const grant = await (await fetch('{vendor.url}/login?key=written-key', login)).json();
        const headers = {{Authorization: `Bearer ${{grant.access_token}}`, Other: 'header-value'}};
        const answer = await fetch('{vendor.url}/sum?k=' + encodeURIComponent($vars.shop), {{headers}});
        return String((await answer.json()).total * 2);
    """
    flow = AgentflowBuilder()
    flow.add_function(code, flow.start)
    settings = Settings(variables={"shop": {"env": "SHOP_API_KEY"}, "pin": {"env": "PIN_API_KEY"}})
    assert record_flow(flow, settings=settings).run("Go").text == "40"
    text = Path("run.yaml").read_text()
    for secret in ("0123456789", "x7y7", "granted", "typed in", "written-key", "header-value"):
        assert secret not in text
    assert replay_offline(settings=settings)[0].text == "40"
    with pytest.raises(Changed, match=r"- 40\n\+ 60"):
        replay_offline("* 2", "* 3", settings=settings)


def test_binary_response_is_replayed(vendor, record_flow, replay_offline):
    vendor.set_responses(VendorResponse(bytes(range(256)), content_type="image/png"))
    flow = AgentflowBuilder()
    flow.add_node(
        "http", flow.start, method="GET", url=vendor.url, responseType="base64", queryParams=build_rows(a="1")
    )
    assert record_flow(flow).run("Go").text == replay_offline()[0].text
    with pytest.raises(Changed, match=r"\+ to: GET .*\?a=2"):
        replay_offline('"value": "1"', '"value": "2"')


def test_subflow_calls_are_replayed(model, record_flow, replay_offline):
    model.set_rules(*build_tool_call_rules("ask_flow", input="Hi"))
    Path("child.json").write_text(json.dumps(build_chat().to_export()))
    settings = Settings(subflows={"c": "child.json"})
    record_flow(build_tool_agent("ChatflowTool", selectedChatflow="c"), settings=settings).run("Go")
    assert replay_offline(settings=settings)[0].tools[0].output == "Done."
    assert len(model.requests) == 3
