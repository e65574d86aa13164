"""Conversations that started in Flowise can be continued after an import."""

from contextlib import chdir
from pathlib import Path

import pytest

from orchestrator import load
from orchestrator.cli import main
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import SequentialBuilder, build_chat, build_team, get_request_text
from tests.support.server import build_approval_flow, build_auth_header

KEY = "the-key-of-the-web-site"


def get_conversation(request):
    return [(m["role"], m["content"]) for m in request["messages"] if m["role"] != "system"]


def list_questions(server, flow):
    return [m["content"] for m in server.get(f"/api/v1/chatmessage/{flow}").json() if m["role"] == "userMessage"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "protected", "request_key"), [(0, 0, None), (1, 1, KEY), (1, 0, None), (1, 0, KEY)], ids=str
)
def test_imported_session_is_accessible_with_same_api_key(
    flowise, run_import, serve_imported, model, keys, protected, request_key
):
    key = flowise.insert_row("apikey", keyName="Web", apiKey=KEY) if keys else None
    flow = flowise.add_flow("Chat", build_chat(), apikeyid=key if protected else None)
    flowise.add_turn(flow, "My cat is Mons", "Noted.")
    flowise.add_turn(flow, "Another's secret", "Noted.", chat="other")
    run_import()
    with serve_imported() as server:
        server.post_prediction(flow, "Its name?", chatId="c", key=request_key).raise_for_status()
    expected = [("user", "My cat is Mons"), ("assistant", "Noted."), ("user", "Its name?")]
    assert get_conversation(model.requests[-1]) == expected


def test_api_key_grants_access_only_to_its_flows(flowise, run_import, serve_imported, model):
    first_key, second_key = (
        flowise.insert_row("apikey", keyName="Same", apiKey=secret) for secret in (KEY, "another-key")
    )
    flow = flowise.add_flow("Chat", build_chat(), apikeyid=first_key)
    flowise.add_flow("Chat", build_chat(), apikeyid=second_key)
    run_import()
    with serve_imported() as server:
        assert [server.post_prediction(flow, key=key).status_code for key in (KEY, "another-key", None)] == [
            200,
            403,
            401,
        ]


@pytest.mark.slow
def test_messages_preserve_session_id_date_tools_and_rating(flowise, run_import, serve_imported):
    flow = flowise.add_flow("Chat", build_chat(), apikeyid=flowise.insert_row("apikey", keyName="Web", apiKey=KEY))
    used_tools = [{"tool": "clock", "toolInput": {}, "toolOutput": "ten"}]
    answer = flowise.add_turn(flow, "When?", "At ten.", sessionId="ada", usedTools=used_tools)
    flowise.insert_row("chat_message_feedback", chatflowid=flow, messageId=answer, rating="THUMBS_UP", content="Right")
    run_import()
    with serve_imported() as server:
        message = server.get(f"/api/v1/chatmessage/{flow}?chatId=c", headers=build_auth_header(KEY)).json()[-1]
        [feedback] = server.get(f"/api/v1/feedback/{flow}", headers=build_auth_header(KEY)).json()
    assert (message["id"], message["sessionId"], message["usedTools"]) == (answer, "ada", used_tools)
    assert message["createdDate"].startswith("2026-03-01T10:00:00")
    assert (feedback["rating"], feedback["content"]) == ("THUMBS_UP", "Right")


@pytest.mark.slow
def test_unanswered_question_is_listed_but_not_sent_to_model(flowise, run_import, serve_imported, model):
    flow = flowise.add_flow("Chat", build_chat())
    flowise.insert_row("chat_message", chatflowid=flow, chatId="c", role="userMessage", content="Lost")
    flowise.add_turn(flow, "One", "1")
    run_import()
    with serve_imported() as server:
        server.post_prediction(flow, "Two", chatId="c")
        assert sorted(list_questions(server, flow)) == ["Lost", "One", "Two"]
    assert get_conversation(model.requests[-1]) == [("user", "One"), ("assistant", "1"), ("user", "Two")]


@pytest.mark.slow
def test_team_history_includes_each_worker_message(flowise, run_import, serve_imported, model):
    flow = flowise.add_flow("Team", build_team("Scout", "Writer"))
    reasoning = [
        {"agentName": "Boss", "messages": [], "next": "scout", "instructions": "Go", "nodeId": ""},
        {"agentName": "Scout", "messages": ["Found a cat."], "usedTools": [None], "nodeId": "worker_0"},
        {"agentName": "Writer", "messages": ["A poem."], "nodeId": "worker_1"},
    ]
    flowise.add_turn(flow, "Write", "A poem.", agentReasoning=reasoning)
    run_import()
    with serve_imported() as server:
        server.post_prediction(flow, "Again", chatId="c").raise_for_status()
    messages = [(m.get("name"), m["content"]) for m in model.requests[0]["messages"][1:5]]
    assert messages == [(None, "Write"), ("scout", "Found a cat."), ("writer", "A poem."), (None, "Again")]


@pytest.mark.slow
def test_sequential_flow_restores_state_from_last_checkpoint(flowise, run_import, serve_imported, model):
    canvas = SequentialBuilder(state={"stateMemoryUI": [{"key": "mood", "type": "Replace", "defaultValue": "calm"}]})
    step = canvas.add_llm("Reader", systemMessagePrompt="mood={m}", promptValues={"m": "$flow.state.mood"})
    flow = flowise.add_flow("Pipeline", canvas.add_end(step))
    reasoning = [{"agentName": "Reader", "messages": ["Read."], "nodeName": "seqLLMNode", "nodeId": step.id}]
    flowise.add_turn(flow, "Hi", "Read.", agentReasoning=reasoning)
    for number, mood in (("2", "glad"), ("1", "cross")):
        checkpoint = {"channel_values": {"mood": mood, "messages": [], "reader": "reader"}}
        flowise.insert_row("checkpoints", thread_id="c", checkpoint_id=number, checkpoint=checkpoint)
    run_import()
    with serve_imported() as server:
        server.post_prediction(flow, "Again", chatId="c").raise_for_status()
    assert get_request_text(model.requests[0]) == "mood=glad\nHi\nRead.\nAgain"


@pytest.mark.slow
def test_agentflow_restores_state_from_last_execution(flowise, run_import, serve_imported, model):
    canvas = AgentflowBuilder({"mood": "calm"}, startPersistState=True)
    canvas.add_llm("Reader", canvas.start, system="mood={{ $flow.state.mood }}")
    flow = flowise.add_flow("V2", canvas)
    steps = [{"data": {"state": {"mood": mood}}} for mood in ("calm", "glad")]
    flowise.add_turn(flow, "Hi", "Read.", executionId=flowise.insert_row("execution", executionData=steps))
    run_import()
    with serve_imported() as server:
        server.post_prediction(flow, "Again", chatId="c").raise_for_status()
    assert get_request_text(model.requests[0]).endswith("mood=glad\nHi\nRead.\nAgain")


@pytest.mark.slow
def test_reimport_adds_only_new_turns(flowise, run_import, serve_imported, model):
    flow = flowise.add_flow("Chat", build_chat())
    flowise.add_turn(flow, "There 1", "Yes")
    flowise.add_turn(flow, "Forget me", "Yes", chat="gone")
    assert run_import()["flows"][0]["turns_added"] == 2
    with serve_imported() as server:
        server.post_prediction(flow, "Here", chatId="c").raise_for_status()
        server.delete(f"/api/v1/chatmessage/{flow}?chatId=gone").raise_for_status()
        flowise.add_turn(flow, "There 2", "Yes")
        flowise.update_row("chat_flow", flow, name="Renamed")
        assert [run_import()["flows"][0]["turns_added"] for _ in range(2)] == [1, 0]
        assert sorted(list_questions(server, flow)) == ["Here", "There 1", "There 2"]


@pytest.mark.slow
def test_reimport_skips_paused_session(flowise, run_import, serve_imported, model):
    flow = flowise.add_flow("Payer", build_approval_flow())
    run_import()
    model.set_rules({"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}, {"text": "Paid."})
    with serve_imported() as server:
        assert server.post_prediction(flow, "Pay", chatId="c").json()["action"]
        flowise.add_turn(flow, "There", "Yes")
        [report] = run_import()["flows"]
        assert report["turns_added"] == 0 and "have an unfinished run" in report["notes"][0]
        assert server.post_prediction(flow, "Yes", chatId="c").json()["text"] == "Paid."
    assert run_import()["flows"][0]["turns_added"] == 1


@pytest.mark.parametrize("copied", [False, True], ids=["directly", "after a copy"])
def test_turns_are_imported_into_postgresql_once(flowise, run_import, model, postgres, copied):
    flow, source, settings = (
        flowise.add_flow("Chat", build_chat()),
        flowise.directory.resolve(),
        Path("imported/orchestrator.toml"),
    )
    flowise.add_turn(flow, "One", "1")
    settings.parent.mkdir()
    if copied:
        run_import()
        with chdir("imported"):
            assert main(["sessions", "copy", "--to", postgres]) == 0
    settings.write_text(settings.read_text().replace("orchestrator.db", postgres) if copied else f'db = "{postgres}"')
    flowise.add_turn(flow, "Two", "2")
    reports = [run_import(source), run_import(source)]
    assert [(report["flows"][0]["turns_added"], report["notes"]) for report in reports] == [
        (1 if copied else 2, []),
        (0, []),
    ]
    with chdir("imported"):
        load("chat.json").run("Three", session="c")
    assert [text for _, text in get_conversation(model.requests[-1])] == ["One", "1", "Two", "2", "Three"]
