"""FastGPT's MCP tool sets and tools, against a real MCP server."""

import pytest

from orchestrator import FlowError, RunError, check
from tests.nodes.tools import mcp_server
from tests.nodes.tools.test_mcp import serve_app
from tests.support.fastgpt import VARIABLES, FastGPTBuilder

ADD_SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
ADD = {"name": "add", "description": "Adds."}


@pytest.fixture(scope="module")
def served():
    with serve_app(mcp_server.server.streamable_http_app()) as (url, authorizations):
        yield f"{url}/mcp", authorizations


@pytest.fixture
def url(served):
    return served[0]


def build_agent(tool_config, *variables, **inputs):
    builder = FastGPTBuilder(*variables)
    tool_set = builder.add_node("toolSet", id="set", node={"pluginId": "68c1", "toolConfig": tool_config}, **inputs)
    builder.attach_tool(builder.add_chat(builder.start, type_="tools"), tool_set)
    return builder


def build_tool_flow(config, **inputs):
    builder = FastGPTBuilder()
    node = {"toolConfig": {"mcpTool": config}}
    tool = builder.add_node("tool", builder.start, id="sum", outputs=["system_rawResponse"], node=node, **inputs)
    builder.add_answer(f"{tool['system_rawResponse']}", tool)
    return builder


def run_call(model, flow, name="add", arguments=None, **options):
    call = {"name": name, "args": {"a": 2, "b": 3} if arguments is None else arguments}
    model.set_rules({"times": 1, "calls": [call]}, {"text": "Done."})
    return flow.run("Go", **options)


def list_offered_tools(model):
    return {tool["function"]["name"]: tool["function"] for tool in model.requests[-1]["tools"]}


@pytest.mark.parametrize("tool", [ADD, ADD | {"inputSchema": ADD_SCHEMA}])
def test_tool_set_offers_only_listed_tools(model, url, tool):
    result = run_call(model, build_agent({"mcpToolSet": {"url": url, "toolList": [tool]}}).load())
    assert (result.text, model.requests[-1]["messages"][-1]["content"]) == ("Done.", "5")
    assert {name: [*tool["parameters"]["properties"]] for name, tool in list_offered_tools(model).items()} == {
        "add": ["a", "b"]
    }
    [step] = [step for step in result.steps if step.node == "set"]
    assert step.output["system_rawResponse"]["structuredContent"] == {"result": 5}


def test_legacy_tool_set_is_read_from_first_input(model, served):
    url, authorizations = served
    config = {
        "url": url,
        "toolList": [ADD, {"name": "removed"}],
        "headerSecret": {"value": "Token t-123", "secret": ""},
    }
    result = run_call(model, build_agent({}, toolSetData=config).load())
    assert (result.tools[0].output, authorizations[-1]) == ("5", "Token t-123")
    assert any("no tool removed" in notice for notice in result.notices)


def test_referenced_tool_set_is_bound_to_url_and_token(model, served, monkeypatch):
    url, authorizations = served
    monkeypatch.setenv("TOOLS_TOKEN", "bound-token")
    builder = build_agent({"mcpToolSet": {"toolId": "68c1"}})
    assert [need.name for need in check(builder.to_export()).needs if not need.met] == ["tools.68c1"]
    with pytest.raises(FlowError, match=r'\[tools\] "68c1"'):
        run_call(model, builder.load())
    result = run_call(model, builder.load(tools={"68c1": url}, credentials={url: "TOOLS_TOKEN"}))
    assert (result.tools[0].output, authorizations[-1]) == ("5", "Bearer bound-token")
    assert list_offered_tools(model).keys() == {"add", "environment", "draw", "fail"}


@pytest.mark.parametrize("secret", [{"secret": "encrypted"}, {"ref": [VARIABLES, "token"]}])
def test_header_secret_comes_from_environment_or_variable(model, served, monkeypatch, secret):
    url, authorizations = served
    monkeypatch.setenv("FASTGPT_SET_BEARER", "header-token")
    config = {"url": url, "toolList": [ADD], "headerSecret": {"Bearer": secret}}
    run_call(model, build_agent({"mcpToolSet": config}, {"key": "token"}).load(), vars={"token": "header-token"})
    assert authorizations[-1] == "Bearer header-token"


def test_error_result_is_sent_to_model(model, url):
    result = run_call(model, build_agent({"mcpToolSet": {"url": url}}).load(), "fail", {})
    assert result.text == "Done." and "no such record" in model.requests[-1]["messages"][-1]["content"]


def test_unreachable_server_fails_with_name_of_tool_set(model, url):
    with pytest.raises(RunError, match=r"\(set\): The MCP server at"):
        run_call(model, build_agent({"mcpToolSet": {"url": f"{url}/missing"}}).load())


def test_dry_run_contacts_no_server(served):
    url, authorizations = served
    authorizations.clear()
    config = {"url": url, "headerSecret": {"Bearer": {"value": "header-token"}}}
    build_agent({"mcpToolSet": config}).load(dry_run=True).run("Go")
    assert "stand-in for the MCP tool add" in build_tool_flow(config | ADD).load(dry_run=True).run("Go").text
    assert not authorizations


@pytest.mark.parametrize(
    ("tool_config", "message"),
    [({"systemToolSet": {"toolId": "x"}}, "Only MCP tool sets"), ({"mcpToolSet": {"toolList": 1}}, "toolList")],
)
def test_unusable_tool_set_is_reported(tool_config, message):
    [problem] = check(build_agent(tool_config).to_export()).problems
    assert problem.node == "set" and message in problem.cause


@pytest.mark.parametrize("form", ["inline", "reference", "legacy"])
def test_tool_node_outputs_raw_response(url, form):
    config = {"inline": ADD | {"url": url}, "reference": {"toolId": "mcp-68c1/add"}}.get(form)
    inputs = {} if config else {"toolData": ADD | {"url": url}}
    flow = build_tool_flow(config, a=2, b=3, **inputs).load(tools={"68c1": url})
    assert '"structuredContent":{"result":5}' in "".join(flow.run("Go").text.split())


def test_function_replaces_mcp_tool():
    builder = build_tool_flow({"toolId": "mcp-68c1/add"}, a=2, b=3)

    def add_numbers(a: int, b: int) -> int:
        """Adds."""
        return a + b

    assert builder.load(tools={"mcp-68c1/add": add_numbers}).run("Go").text == "5"
