import json
import re

import pytest

from tests.support import flowise
from tests.support.server import build_auth_header, serve_flows

KEYS = {"ada": {"env": "ADA_KEY"}, "bob": {"env": "BOB_KEY", "flows": ["chat"]}}


def run_turn(server, flow="chat", key=None, **request):
    response = server.post(f"/page/flows/{flow}/turns", json=request, headers=build_auth_header(key))
    return [json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:")]


def test_page_assets_are_served_under_a_strict_policy():
    with serve_flows({"chat": flowise.build_chat()}) as server:
        page = server.get("/")
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        asset_paths = re.findall(r'(?:src|href)="([^"]+)"', page.text)
        assert {server.get(f"/{path}").status_code for path in asset_paths} == {200}
        assert server.get("/page/static/routes.py").status_code == 404


def test_canvas_omits_node_inputs():
    canvas = flowise.build_team({"workerName": "Writer", "workerPrompt": "The password is swordfish."})
    with serve_flows({"team": canvas}) as server:
        response = server.get("/page/flows/team")
    assert "swordfish" not in response.text
    assert ("supervisor_0", "worker_0") in [(edge["source"], edge["target"]) for edge in response.json()["edges"]]
    passive = {node["title"]: node["passive"] for node in response.json()["nodes"]}
    assert passive == {"agentMemory": True, "chatOpenAI": True, "Boss": False, "Writer": False}


def test_page_api_isolates_flows_and_conversations_by_key(model, monkeypatch):
    monkeypatch.setenv("ADA_KEY", "for-ada")
    monkeypatch.setenv("BOB_KEY", "for-bob")
    settings = {"server": {"keys": KEYS}, "flow": {"chat": {"server": {"public": True}}}}
    with serve_flows({"chat": flowise.build_chat(), "team": flowise.build_team("Writer")}, settings=settings) as server:

        def get_page_api(path, key):
            return server.get(f"/page/flows{path}", headers=build_auth_header(key))

        run_turn(server, key="for-ada", question="Mine", session="s")
        run_turn(server, key="for-bob", question="Sneaked in", session="s", owner="ada")
        server.delete("/page/flows/chat/turns?session=s", headers=build_auth_header("for-bob"))

        assert {
            get_page_api(path, None).status_code for path in ("", "/chat", "/chat/sessions", "/chat/turns?session=s")
        } == {401}
        assert get_page_api("", "for-bob").json() == ["chat"]
        assert get_page_api("/team", "for-bob").status_code == 403
        assert (
            get_page_api("/chat/sessions", "for-bob").json()["sessions"]
            == get_page_api("/chat/turns?session=s", "for-bob").json()
            == []
        )
        assert [turn["question"] for turn in get_page_api("/chat/turns?session=s", "for-ada").json()] == ["Mine"]


@pytest.mark.slow
def test_sessions_are_paginated_with_their_first_question(model):
    with serve_flows({"chat": flowise.build_chat()}) as server:
        for number in [*range(52), 0]:
            run_turn(server, question=f"Question {len(model.requests)}", session=str(number))
        first, rest = (server.get(f"/page/flows/chat/sessions?skip={skip}").json() for skip in (0, 50))
    assert (first["more"], rest["more"]) == (True, False)
    questions = [row["question"] for row in first["sessions"] + rest["sessions"]]
    assert questions == [f"Question {number}" for number in [0, *range(51, 0, -1)]]


def test_invalid_request_is_rejected_and_run_failure_is_an_event(model):
    model.set_rules({"status": 400})
    with serve_flows({"chat": flowise.build_chat()}) as server:
        rejected = server.post("/page/flows/chat/turns", json={"vars": 3})
        *_, step, error = run_turn(server, question="Hi")
    assert rejected.status_code == 400
    assert "vars" in rejected.json()["message"]
    assert step["step"]["status"] == "failed"
    assert error["type"] == "error"
    assert '"Chat"' in error["message"]
