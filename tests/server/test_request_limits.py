"""Large request shapes are refused before they are validated, and a stream's backlog stays linear."""

import json

import pytest

from orchestrator.server.page.markdown import render_markdown
from tests.support.agentflow import AgentflowBuilder
from tests.support.server import iter_events, serve_flows

MESSAGES = [{"role": "user", "content": "Hi"}] * 11
KEYS = dict.fromkeys("abcdefghijk", 1)


@pytest.fixture
def server():
    flow = AgentflowBuilder()
    flow.add_reply("Done", flow.start)
    with serve_flows({"reply": flow}, settings={"limits": {"request_items": 10, "request_values": 100}}) as server:
        yield server


def test_requests_past_a_limit_are_refused(server):
    bodies = [
        ("request_items", {"history": MESSAGES}),
        ("request_items", {"history": json.dumps(MESSAGES)}),
        ("request_items", {"history": [{"role": "user", "uploads": [{}] * 11}]}),
        ("request_items", {"uploads": [{}] * 11}),
        ("request_items", {"overrideConfig": KEYS}),
        ("request_items", {"overrideConfig": {"vars": KEYS}}),
        ("request_values", {"variables": {"numbers": [1] * 101}}),
        ("request_values", {"variables": {"texts": ["a"] * 500}}),
        ("request_values", {"question": json.dumps([1] * 101)}),
    ]
    for limit_name, body in bodies:
        response = server.post_prediction("reply", **body)
        assert (response.status_code, f"`{limit_name}`" in response.text) == (413, True), body
    assert server.post("/api/v1/prediction/reply", content="a=1&" * 101).status_code == 413
    for messages in (MESSAGES, [{"role": "user", "content": [{"type": "text"}] * 11}]):
        assert server.post("/api/v1/chat/completions", json={"messages": messages}).status_code == 413


def test_punctuation_in_text_does_not_count_as_values(server):
    assert server.post_prediction("reply", 'a, "b\\", [{\\' * 1000, history=MESSAGES[:10]).json()["text"] == "Done"


@pytest.mark.slow
def test_long_iteration_streams_every_status_and_the_complete_list():
    flow = AgentflowBuilder()
    flow.add_reply("ok", inside=flow.add_iteration("{{ question }}", flow.start))

    with serve_flows({"items": flow}) as server:
        response = server.post_prediction("items", json.dumps(list(range(600))), streaming=True)

    events = list(iter_events(response))
    snapshots = [data for name, data in events if name == "agentFlowExecutedData"]
    assert sum(name == "nextAgentFlow" and data["status"] == "FINISHED" for name, data in events) == 602
    assert len(snapshots[-1]) == 602
    assert all(snapshot == snapshots[-1][: len(snapshot)] for snapshot in snapshots)
    assert len(snapshots) < 300


@pytest.mark.parametrize(
    "text",
    ["[" * 30_000, "|a" * 200 + "\n" + "|-" * 200 + "\nx" * 200, "[a]: http://a/" + "a" * 5000 + "\n\n" + "[a] " * 200],
    ids=["brackets", "table", "references"],
)
def test_page_shows_expensive_markdown_as_code(text):
    assert render_markdown(text) == f"<pre><code>{text}</code></pre>\n"
