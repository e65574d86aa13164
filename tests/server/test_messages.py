import pytest

from tests.support.flowise import build_chat, build_team, get_request_text
from tests.support.server import serve_flows

MESSAGES, FEEDBACK = "/api/v1/chatmessage/chat", "/api/v1/feedback/chat"


@pytest.fixture
def server(model):
    model.set_rules({"unless": "[boss]", "text": "Noted."})
    with serve_flows({"chat": build_chat(), "team": build_team("Writer")}) as server:
        server.first = server.post_prediction("chat", "one", chatId="a").json()["chatMessageId"]
        server.post_prediction("chat", "two", chatId="b", overrideConfig={"sessionId": "s"})
        server.post_prediction("chat", "three", chatId="c", overrideConfig={"sessionId": "s"})
        yield server


def list_questions(server, **params):
    return [m["content"] for m in server.get(MESSAGES, params=params).json() if m["role"] == "userMessage"]


@pytest.mark.slow
def test_messages_are_found_by_flowises_filters(server):
    assert list_questions(server) == list_questions(server, chatType='["EXTERNAL"]') == ["one", "two", "three"]
    assert list_questions(server, chatId="a") == list_questions(server, sessionId="a") == ["one"]
    assert list_questions(server, chatId="b") == list_questions(server, page=2, limit=2) == ["two"]
    assert list_questions(server, sessionId="s", order="desc") == ["three", "two"]
    assert list_questions(server, endDate="2001-01-01") == list_questions(server, chatType="INTERNAL") == []
    assert [m["content"] for m in server.get(MESSAGES, params={"messageId": server.first}).json()] == ["Noted."]
    assert server.get(MESSAGES, params={"startDate": "soon"}).status_code == 400


@pytest.mark.slow
def test_stored_answer_includes_agent_reasoning(server):
    answer = server.post_prediction("team").json()
    stored = server.get("/api/v1/chatmessage/team").json()[1]
    assert (stored["id"], stored["agentReasoning"]) == (answer["chatMessageId"], answer["agentReasoning"])


def test_delete_removes_only_matching_turns_from_history(server, model):
    assert server.delete(MESSAGES, params={"chatId": "b"}).json()["affected"] == 2
    assert list_questions(server) == ["one", "three"]
    server.post_prediction("chat", "four", chatId="s")
    assert get_request_text(model.requests[-1]).endswith("\nthree\nNoted.\nfour")
    assert "two" not in get_request_text(model.requests[-1])
    server.delete(MESSAGES)
    assert list_questions(server) == []


def test_feedback_is_added_changed_listed_and_deleted_with_its_message(server):
    added = server.post(FEEDBACK, json={"chatId": "a", "messageId": server.first, "rating": "THUMBS_DOWN"}).json()
    changed = server.put(f"/api/v1/feedback/{added['id']}", json={"content": "Too short"}).json()
    assert changed == added | {"content": "Too short"}
    assert server.get(FEEDBACK).json() == [changed]
    assert list_questions(server, feedbackType="THUMBS_DOWN") == ["one"]
    assert list_questions(server, feedbackType="THUMBS_UP") == []
    server.delete(MESSAGES, params={"chatId": "a"})
    assert server.get(FEEDBACK).json() == []
    assert server.put("/api/v1/feedback/nonsense", json={}).status_code == 404


def test_feedback_accepts_the_flow_id_in_the_body(server):
    body = {"chatId": "a", "messageId": server.first, "rating": "THUMBS_UP"}
    added = server.post("/api/v1/feedback", json=body | {"chatflowid": FEEDBACK.rpartition("/")[2]}).json()
    assert server.get(FEEDBACK).json() == [added]
    assert server.post("/api/v1/feedback", json=body | {"chatflowid": "unknown"}).status_code == 404
    assert server.post("/api/v1/feedback", json=body).status_code == 400


def test_empty_id_does_not_delete_every_conversation(model):
    with serve_flows({"chat": build_chat()}) as server:
        server.post_prediction("chat")
        assert server.delete("/api/v1/chatmessage/chat", params={"chatId": ""}).status_code == 400
        assert len(server.get("/api/v1/chatmessage/chat").json()) == 2
