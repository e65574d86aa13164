"""Requests generated from the OpenAPI document, valid and invalid."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.flowise_exchanges import build_webhook_flow
from tests.support.flowise import build_chat
from tests.support.retrieval import write_documents
from tests.support.server import serve_flows

CONFIG = """
[parameters]
"path.flow" = "chat"
"path.store" = "docs"
"path.tool" = "lookup"
"query.chatflowId" = "chat"

[[operations]]
include-path = "/api/v1/webhook/{flow}"
parameters = { "path.flow" = "hook" }
"""


@pytest.mark.slow
def test_schemathesis_finds_no_server_error():
    Path("schemathesis.toml").write_text(CONFIG)
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--checks", "not_a_server_error", "--seed", "1"]
    limit_options = ["--max-examples", "15", "--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all"]
    flows = {"chat": build_chat(), "hook": build_webhook_flow()}
    settings = {"stores": {"docs": write_documents()}, "tools": {"lookup": {"name": "lookup"}}, "variables": {"a": 1}}
    with serve_flows(flows, settings=settings, dry_run=True, allow_overrides=True) as server:
        process = subprocess.run(
            [*command, *limit_options, f"{server.url}/openapi.json"], capture_output=True, text=True
        )
        metrics = server.get("/metrics").text
    assert process.returncode == 0, process.stdout[-5000:] + process.stderr
    assert 'outcome="answered"' in metrics
    assert 'status="5' not in metrics


def test_operation_ids_are_stable():
    """Generated clients derive their method names from the operation ids."""
    with serve_flows({"chat": build_chat()}, dry_run=True) as server:
        paths = server.get("/openapi.json").json()["paths"]
    operation_ids = [operation["operationId"] for methods in paths.values() for operation in methods.values()]
    assert {operation_id.partition("_api_v1_")[0] for operation_id in operation_ids} == {
        *("predict", "complete", "models", "model", "list_messages", "delete_messages", "abort", "list_feedback"),
        "add_flow_feedback",
        *("add_feedback", "change_feedback", "upsert", "attach", "ping", "can_stream", "uploads", "chatbot_config"),
        *("get_upload_file", "receive_webhook", "create_lead", "list_leads", "delete_leads", "generate_speech"),
        *("abort_speech", "list_chatflows", "get_chatflow", "get_public_chatflow", "get_flow_config", "list_variables"),
        *("list_tools", "get_tool", "list_executions", "get_execution", "get_stats", "list_stores", "get_store"),
        *("upsert_store_document", "refresh_store", "query_store", "run_agent", "list_key_chatflows"),
        "metrics_metrics_get",
    }
