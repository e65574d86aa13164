"""Every route, called with the ids of another key's data."""

import base64
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from fastapi.routing import iter_route_contexts

from orchestrator import load
from tests.server.flowise_exchanges import build_webhook_flow
from tests.server.test_auth import build_keys
from tests.storage.conftest import db  # noqa: F401
from tests.support.agentflow import AgentflowBuilder
from tests.support.durable import query_database
from tests.support.server import build_auth_header, serve_flows

pytestmark = pytest.mark.slow

MARKER = "ada-confidential"
"""Each kind of data that the key `ada` stores contains this text."""
ENCODED_MARKER = base64.b64encode(MARKER.encode()).decode()
CHAT, SESSION = {"chatId": "c"}, {"session": "c"}
RATING = {"messageId": "{message}", "rating": "THUMBS_DOWN", "content": "Changed", **CHAT}
SPEECH = {"chatflowId": "agent", "chatMessageId": "{message}", **CHAT}
TOOL_CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "agent", "arguments": {"question": "proceed", **SESSION}},
}
SESSION_TABLES = ("sessions", "turns", "files", "executions", "leads")


@dataclass
class Row:
    status: int
    """The status that a key gets which is neither the owner nor an operator."""
    body: dict | None = None
    query: dict = field(default_factory=dict)
    flow: str = "agent"
    shows_data: bool = False
    """Whether the same request returns `MARKER` to its owner, which proves that it addresses the data."""


ROWS = {
    "GET /api/v1/chatmessage/{flow}": Row(200, query=CHAT, shows_data=True),
    "GET /api/v1/feedback/{flow}": Row(200, shows_data=True),
    "GET /api/v1/leads/{flow}": Row(200, shows_data=True),
    "GET /api/v1/executions": Row(200, query={"sessionId": "c"}, shows_data=True),
    "GET /api/v1/executions/{execution}": Row(404, shows_data=True),
    "GET /api/v1/get-upload-file": Row(
        404, query={"chatflowId": "agent", "fileName": "a.png", **CHAT}, shows_data=True
    ),
    "GET /api/v1/stats/{flow}": Row(200),
    "GET /page/flows/{flow}/sessions": Row(200, shows_data=True),
    "GET /page/flows/{flow}/turns": Row(200, query=SESSION, shows_data=True),
    "GET /page/flows/{flow}/conversation": Row(200, query=SESSION, shows_data=True),
    "GET /page/flows/{flow}/image": Row(404, query={"turn": 1, "index": 0, **SESSION}, shows_data=True),
    "GET /page/flows/{flow}/revisions": Row(200, query=SESSION),
    "GET /page/flows/{flow}/stream": Row(404, query={"after": 3, **SESSION}),
    "POST /page/flows/{flow}/stop": Row(204, query=SESSION),
    "POST /page/flows/{flow}/abandon": Row(204, query=SESSION),
    "GET /page/flows/{flow}/step": Row(403, query={"step": "{step}", **SESSION}),
    "GET /page/flows/{flow}/inputs": Row(403, query={"node": "startAgentflow_0"}),
    "PATCH /page/flows/{flow}/inputs": Row(403, {"revision": "{revision}"}),
    "POST /page/flows/{flow}/reruns": Row(403, {"step": "{step}", "revision": "{revision}", **SESSION}),
    "GET /api/v1/prediction/{flow}/{chat:path}": Row(404),
    "POST /api/v1/feedback": Row(404, RATING | {"chatflowid": "agent"}),
    "POST /api/v1/feedback/{flow}": Row(404, RATING),
    "PUT /api/v1/feedback/{feedback}": Row(404, RATING),
    "PUT /api/v1/chatmessage/abort/{flow}/{chat:path}": Row(200),
    "POST /api/v1/prediction/{flow}": Row(400, {"humanInput": {"type": "proceed"}, **CHAT}),
    "POST /mcp": Row(200, TOOL_CALL),
    "POST /api/v1/mcp/{flow}": Row(200, TOOL_CALL),
    "POST /api/v1/ag-ui/{flow}": Row(
        200, {"threadId": "c", "runId": "1", "messages": [{"id": "1", "role": "user", "content": "proceed"}]}
    ),
    "POST /api/v1/chat/completions": Row(
        200, {"model": "agent", "messages": [{"role": "user", "content": "proceed"}], **CHAT}
    ),
    "POST /page/flows/{flow}/turns": Row(200, {"session": "c", "question": "proceed"}),
    **{
        f"{method} /api/v1/webhook/{{flow}}": Row(200, CHAT, flow="hook")
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
    },
    "POST /api/v1/leads": Row(200, {"chatflowid": "agent", "name": "Bob", **CHAT}),
    "POST /api/v1/attachments/{flow}/{chat}": Row(400),
    "POST /api/v1/vector/upsert/{flow}": Row(403, CHAT),
    "POST /api/v1/text-to-speech/generate": Row(200, SPEECH),
    "POST /api/v1/text-to-speech/abort": Row(200, SPEECH),
    "DELETE /api/v1/leads/{flow}": Row(200, query=CHAT),
    "DELETE /api/v1/chatmessage/{flow}": Row(200, query=CHAT),
    "DELETE /page/flows/{flow}/turns": Row(204, query=SESSION),
    # The remaining routes address configuration, which no key owns.
    "POST /api/v1/document-store/upsert/{store}": Row(403),
    "POST /api/v1/document-store/refresh/{store}": Row(403),
    "POST /api/v1/document-store/vectorstore/query": Row(403, {"storeId": "docs", "query": "Hi"}),
    **{f"{method} /api/v1/{{path:omitted_path}}": Row(404) for method in ("GET", "POST", "PUT", "PATCH", "DELETE")},
    **{
        f"GET /api/v1/{path}": Row(200)
        for path in (
            *("ping", "models", "models/{flow}", "chatflows", "chatflows/{flow}", "public-chatflows/{flow}"),
            *("chatflows-streaming/{flow}", "chatflows-uploads/{flow}", "public-chatbotConfig/{flow}"),
            *("flow-config/{flow}", "variables", "tools", "tools/{tool}"),
            *("document-store/store", "document-store/store/{store}"),
        )
    },
    "GET /api/v1/chatflows/apikey/{key}": Row(401),
    "GET /page/static/{name}": Row(404),
    "MOUNT /static-offline-docs": Row(307),
    **{f"GET {path}": Row(200) for path in ("/docs", "/docs/oauth2-redirect")},
    **{f"GET {path}": Row(200) for path in ("/", "/metrics", "/page/flows", "/page/flows/{flow}", "/openapi.json")},
}


def build_agent_flow():
    flow = AgentflowBuilder()
    flow.add_reply("{{ chat_history }} {{ question }}", flow.add_human_input(flow.start)[0])
    return flow


def list_routes(app):
    return {
        f"{method} {route.path}"
        for route in iter_route_contexts(app.routes)
        for method in route.methods or ["MOUNT"]
        if method != "HEAD"
    }


def store_owner_data(server):
    """Store a finished run, a paused run, a file, a rating and a lead as `ada`, and return their ids."""
    headers = build_auth_header("ada")
    upload = {"name": "a.png", "mime": "image/png", "data": f"data:image/png;base64,{ENCODED_MARKER}"}
    server.post_prediction("agent", MARKER, key="ada", uploads=[upload], **CHAT)
    answer = server.post_prediction("agent", "proceed", key="ada", **CHAT).json()
    server.post_prediction("agent", MARKER, key="ada", **CHAT)
    server.post("/api/v1/webhook/hook", json={"note": MARKER, **CHAT}, headers=headers)
    server.post("/api/v1/leads", json={"chatflowid": "agent", "name": MARKER, **CHAT}, headers=headers)
    rating = RATING | {"messageId": answer["chatMessageId"], "content": MARKER}
    feedback = server.post("/api/v1/feedback/agent", json=rating, headers=headers).json()
    [turn, *_] = server.get("/page/flows/agent/turns", params=SESSION, headers=headers).json()
    return {
        "message": answer["chatMessageId"],
        "execution": answer["executionId"],
        "feedback": feedback["id"],
        "step": turn["result"]["steps"][0]["id"],
        "revision": server.get("/page/flows/agent", headers=headers).json()["revision"],
    }


def send_request(server, route, key, ids):
    row, (method, path) = ROWS[route], route.split()
    ids = ids | {"flow": row.flow, "chat": "c", "store": "docs", "tool": "lookup", "path": "credentials", "name": "x"}
    path = path.replace("{key}", "unknown").replace(":path", "").replace(":omitted_path", "").format(**ids)
    query, body = (
        fields and {name: value.format(**ids) if isinstance(value, str) else value for name, value in fields.items()}
        for fields in (row.query, row.body)
    )
    return server.request(method.replace("MOUNT", "GET"), path, params=query, json=body, headers=build_auth_header(key))


def has_marker(response):
    return MARKER in response.text or ENCODED_MARKER in response.text


def read_owner_rows(flow):
    queries = [f"SELECT * FROM canvas_{name} WHERE flow LIKE '%@ada'" for name in SESSION_TABLES]
    queries.append("SELECT * FROM canvas_journal WHERE thread_id LIKE '%@ada%'")
    return query_database(flow, lambda backend: [sorted(backend.execute(sql), key=repr) for sql in queries])


def test_no_caller_reads_or_changes_another_keys_data(db):  # noqa: F811
    Path("docs.jsonl").touch()
    settings = {
        "server": {"keys": build_keys(ada={}, bob={}, root={"operator": True}), "public": True, "speech_output": True},
        "tools": {"lookup": {"name": "lookup"}},
        "stores": {"docs": "docs.jsonl"},
    }
    flows = {
        "agent": build_agent_flow(),
        "hook": build_webhook_flow("{{ chat_history }}", webhookMethod="", webhookInputMode="payload"),
    }
    with serve_flows(flows, settings=settings, db=db) as server:
        routes = list_routes(server.app)
        assert routes - ROWS.keys() == set(), "Add a row for each new route."
        assert ROWS.keys() - routes <= ({"GET /api/v1/prediction/{flow}/{chat:path}"} if "://" not in db else set())
        ids, flow = store_owner_data(server), load("flows/agent.json", db=db)
        owner_rows = read_owner_rows(flow)
        assert all(owner_rows)
        assert send_request(server, "GET /api/v1/stats/{flow}", "bob", ids).json()["totalMessages"] == 0
        for route in (route for route in ROWS if route in routes):
            if ROWS[route].shows_data:
                assert has_marker(send_request(server, route, "ada", ids)), route
            responses = {key: send_request(server, route, key, ids) for key in ("bob", "root", None)}
            assert responses["bob"].status_code == ROWS[route].status, (route, responses["bob"].text)
            assert [key for key, response in responses.items() if has_marker(response)] == [], route
            assert read_owner_rows(flow) == owner_rows, route
        # The requests that answer a pause do reach the run when its owner sends them.
        for route in (route for route in ROWS if "proceed" in str(ROWS[route].body)):
            assert has_marker(send_request(server, route, "ada", ids)), route
            server.post_prediction("agent", MARKER, key="ada", **CHAT)
