"""A flow that Flowise served over MCP keeps its address, token and tool name."""

from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from orchestrator.importing.mcp_settings import translate_mcp_config
from tests.support.flowise import build_chat
from tests.support.server import build_auth_header

TOKEN = "5f2b8c1d9e0a47b3a6c4d7e8f9012345"
CONFIG = {"enabled": True, "token": TOKEN, "toolName": "ask_support", "description": "Answers customers."}


async def test_client_of_flowise_keeps_working(flowise, run_import, serve_imported, model):
    model.set_rules({"text": "Hello."})
    flowise.db.execute("ALTER TABLE chat_flow ADD COLUMN mcpServerConfig")
    flow_id = flowise.add_flow("Support", build_chat(), mcpServerConfig=CONFIG)
    run_import()
    with serve_imported() as server:
        path = f"/api/v1/mcp/{flow_id}"
        async with (
            httpx2.AsyncClient(headers=build_auth_header(TOKEN), trust_env=False) as http_client,
            Client(streamable_http_client(server.url + path, http_client=http_client), mode="legacy") as client,
        ):
            [tool] = (await client.list_tools()).tools
            result = await client.call_tool("ask_support", {"question": "Hi"})
        assert [server.post(path, headers=build_auth_header(key)).status_code for key in (None, "bad")] == [401, 401]
    assert (tool.name, tool.description, result.content[0].text) == ("ask_support", "Answers customers.", "Hello.")
    assert list_files_with_token() == []


def list_files_with_token():
    return [path for path in Path("imported").rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_disabled_server_revokes_its_token():
    entries = translate_mcp_config({"mcpServerConfig": CONFIG | {"enabled": False}})
    assert dict(entries) == {("server", "mcp_token_sha256"): ""}


def test_tool_name_defaults_to_the_flows_name():
    entries = translate_mcp_config({"name": "My __ Q&A-bot!", "mcpServerConfig": {"enabled": True, "token": TOKEN}})
    assert dict(entries)["server", "mcp_tool"] == "my_q_a-bot"
