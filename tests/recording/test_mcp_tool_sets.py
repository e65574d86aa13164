"""A recording of a FastGPT tool set holds its tool definitions and results."""

from tests.nodes.tools import mcp_server
from tests.nodes.tools.test_fastgpt_mcp import build_agent
from tests.nodes.tools.test_mcp import serve_app
from tests.recording.test_external_calls import build_tool_call_rules


def test_fastgpt_tool_set_is_replayed_without_server(model, record_flow, replay_offline):
    with serve_app(mcp_server.server.streamable_http_app()) as (url, _):
        model.set_rules(*build_tool_call_rules("add", a=2, b=3))
        record_flow(build_agent({"mcpToolSet": {"url": f"{url}/mcp"}})).run("Add")
    assert replay_offline()[0].tools[0].output == "5"
