import json
import os
import shlex
import socket
import sys
import threading
import tomllib
from contextlib import contextmanager

import pytest
import uvicorn

from orchestrator import FlowError, RunError, Settings, check, load
from tests.nodes.tools import mcp_server
from tests.support.vendor import build_tool_agent, call_tool

STDIO_CONFIG = {"command": sys.executable, "args": [mcp_server.__file__]}
COMMAND_LINE = shlex.join([sys.executable, mcp_server.__file__])


def build_mcp_agent(config, *actions):
    return build_tool_agent("customMCP", mcpServerConfig=config, mcpActions=json.dumps(actions))


@contextmanager
def serve_app(app):
    """Serve `app` on loopback, and yield its URL and the list of received Authorization headers."""
    authorizations = []

    async def record_authorization(scope, receive, send):
        authorizations.extend(value.decode() for name, value in scope.get("headers", ()) if name == b"authorization")
        await app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(record_authorization, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", authorizations
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def http_server():
    with serve_app(mcp_server.server.streamable_http_app()) as served:
        yield served


@pytest.mark.slow
def test_stdio_server_receives_only_configured_variables(model):
    export = build_mcp_agent(STDIO_CONFIG | {"env": {"CITY": "{{$vars.city}}"}}, "environment")
    settings = Settings(allow_commands=[f"CITY=* {COMMAND_LINE}"], variables={"city": "Oslo"})
    output = call_tool(model, export, "environment", {}, settings)
    assert "CITY=Oslo" in output and "OPENAI" not in output


@pytest.mark.parametrize(
    "change", [{"args": [mcp_server.__file__, "--more"]}, {"env": {"PYTHONSTARTUP": "x.py"}}, {"command": "python"}]
)
def test_only_exact_command_is_allowed_and_error_suggests_setting(model, change):
    export = build_mcp_agent(STDIO_CONFIG | change, "add")
    with pytest.raises(FlowError, match=r"customMCP_0.*allow_commands") as error_info:
        load(export, db=":memory:", settings=Settings(allow_commands=[COMMAND_LINE])).run("Go")
    assert not model.requests
    suggested_settings = tomllib.loads(error_info.value.problems[0].fix.partition("settings file: ")[2])
    assert all(need.met for need in check(export, settings=Settings(**suggested_settings)).needs)


def test_caller_cannot_override_allowed_command(model):
    export = build_mcp_agent(STDIO_CONFIG | {"args": ["{{$vars.script}}"]}, "add")
    settings = Settings(allow_commands=[COMMAND_LINE], variables={"script": mcp_server.__file__})
    with pytest.raises(FlowError, match="allow_commands"):
        load(export, db=":memory:", settings=settings).run("Go", vars={"script": "other.py"})


def test_secret_argument_is_allowed_by_variable_name(monkeypatch):
    monkeypatch.setenv("DATABASE", "postgres://ada:pw@db")
    export = build_mcp_agent({"command": "pg-mcp", "args": ["--url={{$vars.db}}"]}, "query")
    variables, line = {"db": {"env": "DATABASE"}}, "pg-mcp '--url={{$vars.db}}'"
    needs = check(export, settings=Settings(variables=variables)).needs
    assert "ada:pw" not in str(needs) and any(line in need.fix and not need.met for need in needs)
    needs = check(export, settings=Settings(variables=variables, allow_commands=[line])).needs
    assert all(need.met for need in needs if need.kind == "setting")


@pytest.mark.slow
def test_stdio_server_failure_includes_stderr(model):
    args = ["-c", "raise SystemExit('no licence')"]
    settings = Settings(allow_commands=[shlex.join([sys.executable, *args])])
    with pytest.raises(RunError, match=r"customMCP_0.*no licence"):
        load(build_mcp_agent(STDIO_CONFIG | {"args": args}, "add"), db=":memory:", settings=settings).run("Go")


def test_http_server_exposes_only_selected_tools(model, http_server):
    url, authorizations = http_server
    export = build_mcp_agent(f"{{url: '{url}/mcp', headers: {{Authorization: 'Bearer {{{{$vars.token}}}}'}},}}", "add")
    assert call_tool(model, export, "add", {"a": 2, "b": 3}, Settings(variables={"token": "t1"})) == "5"
    [definition] = model.requests[0]["tools"]
    assert definition["function"]["description"] == "Adds two numbers."
    assert authorizations[-1] == "Bearer t1"


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/sse", "/events"])
def test_sse_transport_is_detected_for_any_path(model, path):
    with serve_app(mcp_server.server.sse_app(sse_path=path)) as (url, _):
        assert call_tool(model, build_mcp_agent({"url": url + path}, "add"), "add", {"a": 2, "b": 3}) == "5"


def test_tool_error_image_and_missing_tool_are_reported(model, http_server):
    model.set_rules(
        {"times": 1, "calls": [{"name": "fail", "args": {}}, {"name": "draw", "args": {}}]}, {"text": "Done."}
    )
    result = load(build_mcp_agent({"url": f"{http_server[0]}/mcp"}, "fail", "draw", "gone"), db=":memory:").run("Go")
    assert "no such record" in result.tools[0].output
    assert result.tools[1].artifacts == [{"type": "png", "data": "data:image/png;base64,cGljdHVyZQ=="}]
    assert "has no tool gone" in result.notices[0]


def test_caller_cannot_choose_private_address(model, http_server):
    with pytest.raises(RunError, match="private or local address"):
        load(build_mcp_agent({"url": "{{$vars.url}}"}, "add"), db=":memory:").run(
            "Go", vars={"url": f"{http_server[0]}/mcp"}
        )


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_connection_uses_only_validated_address(model, monkeypatch, path):
    """The host name resolves only for the address guard's resolver."""
    from aiohttp import ThreadedResolver

    resolve, lookup = ThreadedResolver.resolve, socket.getaddrinfo

    def reject_localhost(host, *rest, **options):
        if host in ("localhost", b"localhost"):
            raise socket.gaierror
        return lookup(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", reject_localhost)
    monkeypatch.setattr(ThreadedResolver, "resolve", lambda self, _, *rest: resolve(self, "127.0.0.1", *rest))
    with serve_app(
        mcp_server.server.sse_app() if path == "/sse" else mcp_server.server.streamable_http_app()
    ) as served:
        export = build_mcp_agent({"url": served[0].replace("127.0.0.1", "localhost") + path}, "add")
        assert call_tool(model, export, "add", {"a": 2, "b": 3}) == "5"


def test_github_token_is_not_sent_to_enterprise_host(model, http_server, monkeypatch):
    url, authorizations = http_server
    monkeypatch.setenv("GITHUB_TOKEN", "ghp-0123456789")
    settings = Settings(hosts={"api.githubcopilot.com": url, "copilot-api.acme.example": url})
    for inputs, expected_token in (({}, "ghp-0123456789"), ({"githubEnterpriseUrl": "https://acme.example/"}, "none")):
        export = build_tool_agent("githubMCP", mcpActions='["add"]', **inputs)
        assert call_tool(model, export, "add", {"a": 1, "b": 1}, settings) == "2"
        assert authorizations[-1] == f"Bearer {expected_token}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("type_", "line"),
    [
        ("sequentialThinkingMCP", "npx -y @modelcontextprotocol/server-sequential-thinking"),
        ("slackMCP", "SLACK_BOT_TOKEN=* SLACK_TEAM_ID=* npx -y @modelcontextprotocol/server-slack"),
        ("braveSearchMCP", "BRAVE_API_KEY=* npx -y @brave/brave-search-mcp-server"),
    ],
)
def test_npm_server_receives_only_its_credentials(model, monkeypatch, tmp_path, type_, line):
    (tmp_path / "npx").write_text(f"#!/bin/sh\nexec {COMMAND_LINE}\n")
    (tmp_path / "npx").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name in ("SLACK_BOT_TOKEN", "SLACK_TEAM_ID", "BRAVE_SEARCH_API_KEY"):
        monkeypatch.setenv(name, "own")  # Too short to be masked.
    export = build_tool_agent(type_, mcpActions='["environment"]')
    assert not all(need.met for need in check(export).needs)
    assert call_tool(model, export, "environment", {}, Settings(allow_commands=[line])).count("=own") == line.count(
        "=*"
    )


def test_dry_run_starts_no_server():
    result = load(build_mcp_agent({"command": "no-such-program"}, "add"), dry_run=True).run("Go")
    assert result.tools[0].tool == "add" and any("an MCP server" in notice for notice in result.notices)
