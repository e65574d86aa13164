import json

import pytest

from orchestrator import RunError, Settings, load
from tests.core.http.servers import serve_site
from tests.support.agentflow import AgentflowBuilder, build_rows

SPECIAL_CHARACTERS = 'a", "admin": true, "x": "\n&b=/../?#{{question}}'


def build_single_node_flow(kind, **inputs):
    flow = AgentflowBuilder()
    flow.add_node(kind, flow.start, **inputs)
    return flow.to_export()


def build_arguments(**values):
    return [{"inputArgName": name, "inputArgValue": value} for name, value in values.items()]


def test_variable_is_not_evaluated_as_code():
    flow = AgentflowBuilder()
    flow.add_function("return $text + '{{question}}'", flow.start, variables={"text": "{{question}}"})
    assert load(flow.to_export()).run("'; throw 1; '").text == "'; throw 1; '{{question}}"


@pytest.mark.parametrize("name", ["selectedTool", "toolAgentflowSelectedTool"])
def test_tool_runs_under_either_name(name):
    export = build_single_node_flow(
        "tool", **{name: "calculator"}, toolInputArgs=build_arguments(input="<p>{{question}}*2</p>")
    )
    assert load(export).run("21").text == "42"


def test_tool_arguments_are_converted_to_schema_types():
    def create_order(note: str, count: int, tags: list[str]) -> str:
        return repr((note, count, tags))

    tool_arguments = build_arguments(note="{{question}}", count="3", tags='["{{question}}"]')
    export = build_single_node_flow(
        "tool", selectedTool="customTool", selectedToolConfig={"selectedTool": "t"}, toolInputArgs=tool_arguments
    )
    assert load(export, settings=Settings(tools={"t": create_order})).run('["a"]').text == repr(('["a"]', 3, ['["a"]']))
    del tool_arguments[1]
    with pytest.raises(RunError, match=r"toolAgentflow_0.*count"):
        load(export, settings=Settings(tools={"t": create_order})).run("Q")


def test_subflow_receives_overrides(tmp_path):
    child = AgentflowBuilder()
    child.add_reply("{{question}}/{{$vars.who}}", child.start)
    (tmp_path / "child.json").write_text(json.dumps(child.to_export()))
    inputs = {"SelectedFlow": "c", "Input": "Ask", "OverrideConfig": '{"vars": {"who": "{{question}}"}}'}
    export = build_single_node_flow("executeFlow", **{f"executeFlow{key}": value for key, value in inputs.items()})
    assert (
        load(export, settings=Settings(subflows={"c": "child.json"})).run(SPECIAL_CHARACTERS).text
        == f"Ask/{SPECIAL_CHARACTERS}"
    )


@pytest.fixture
async def server():
    async with serve_site() as server:
        yield server


async def fetch_echo(question=SPECIAL_CHARACTERS, settings=None, **inputs):
    return json.loads((await load(build_single_node_flow("http", **inputs), settings=settings).arun(question)).text)


async def test_user_text_is_escaped_in_url(server):
    echo = await fetch_echo(
        url=server.url + "/find/{{question}}?q={{question}}", queryParams=build_rows(r="{{question}}")
    )
    assert (server.requested_paths, echo["query"]) == (
        [f"/find/{SPECIAL_CHARACTERS}"],
        [["q", SPECIAL_CHARACTERS], ["r", SPECIAL_CHARACTERS]],
    )
    with pytest.raises(RunError, match="path of an address"):
        await fetch_echo("..", url=server.url + "/users/{{question}}/name")


@pytest.mark.parametrize("body", ['{"q": "{{question}}"}', "<p>{q: {{ question }},}</p>"])
async def test_user_text_is_escaped_in_json(server, body):
    echo = await fetch_echo(url=server.url, method="POST", bodyType="json", body=body)
    assert json.loads(echo["body"]) == {"q": SPECIAL_CHARACTERS}


@pytest.mark.parametrize(
    ("kind", "body", "field", "expected"),
    [
        ("raw", "Say {{question}}", "body", "Say a&b"),
        ("xWwwFormUrlencoded", build_rows(q="{{question}}"), "body", "q=a%26b"),
        ("xWwwFormUrlencoded", "q={{question}}&n=1", "body", "q=a%26b&n=1"),
        ("formData", build_rows(q="{{question}}"), "form", {"q": "a&b"}),
    ],
)
async def test_body_is_encoded_by_type(server, kind, body, field, expected):
    assert (await fetch_echo("a&b", url=server.url, method="PUT", bodyType=kind, body=body))[field] == expected


async def test_http_error_status_is_returned_as_output(server):
    flow = AgentflowBuilder()
    flow.add_reply(
        "{{ httpAgentflow_0.output.http.status }}", flow.add_node("http", flow.start, url=server.url + "/missing")
    )
    result = await load(flow.to_export()).arun("Q")
    assert (result.text, "status 404" in result.notices[0]) == ("404", True)


async def test_private_address_is_blocked_unless_in_export(server):
    with pytest.raises(RunError, match="httpAgentflow_0"):
        await fetch_echo(server.url, url="{{question}}")
    assert server.requested_paths == []


async def test_only_a_token_that_is_bound_to_the_address_is_sent(server, monkeypatch):
    monkeypatch.setenv("HTTP_BEARER_TOKEN", "unbound")
    monkeypatch.setenv("SHOP", "bound")
    assert "authorization" not in (await fetch_echo(url=server.url))["headers"]
    echo = await fetch_echo(url=server.url, settings=Settings(credentials={server.url: "SHOP"}))
    assert echo["headers"]["authorization"] == "Bearer [secret]"
    monkeypatch.setenv("SHOP", "own")  # This value is too short to be redacted.
    echo = await fetch_echo(url=server.url, settings=Settings(credentials={server.url: "SHOP"}))
    assert echo["headers"]["authorization"] == "Bearer own"


async def test_override_does_not_open_a_private_address_to_a_tool(server):
    def build_fetch_flow(url):
        return load(
            build_single_node_flow("tool", selectedTool="requestsGet", selectedToolConfig={"requestsGetUrl": url})
        )

    await build_fetch_flow(f"<p>{server.url}/{{{{question}}}}</p>").arun("written")
    overrides = {"selectedToolConfig": {"requestsGetUrl": f"{server.url}/overridden"}}
    with pytest.raises(RunError, match=r"toolAgentflow_0.*The tool requests_get failed.*private"):
        await build_fetch_flow("https://shop.invalid").arun("Q", overrides=overrides)
    assert server.requested_paths == ["/written"]


async def test_url_password_is_absent_from_steps_and_notices(server):
    result = await load(build_single_node_flow("http", url=f"http://ada:opensesame@{server.entry}/missing")).arun("Q")
    assert result.steps[-1].input["http"]["url"] == server.url
    assert [notice.partition(": ")[2] for notice in result.notices] == [f"{server.url} answered with status 404."]
