import json
import threading

import pytest

from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import (
    FlowiseBuilder,
    SequentialBuilder,
    build_chat,
    build_routing_rules,
    build_team,
    get_request_text,
)
from tests.support.server import build_approval_flow, iter_events, join_token_events, serve_flows, wait_until

CALCULATOR_CALL = {"name": "calculator", "args": {"input": "6*7"}}


def build_agent_flow():
    canvas = FlowiseBuilder()
    tools = [canvas.add_node("calculator")]
    canvas.add_node(
        "toolAgent", label="Agent", model=canvas.add_model(), memory=canvas.add_node("bufferMemory"), tools=tools
    )
    return canvas


def build_function_flow(code):
    canvas = FlowiseBuilder()
    canvas.add_node("customFunction", output="EndingNode", javascriptFunction=code)
    return canvas


def list_event_names(events):
    return [name for name, _ in events]


def build_preamble_rule(text):
    """Return a rule for one model reply that streams `text` and then calls the calculator."""
    call = {"index": 0, "id": "c", "function": {"name": "calculator", "arguments": json.dumps(CALCULATOR_CALL["args"])}}
    deltas = [({"content": text}, None), ({"tool_calls": [call]}, None), ({}, "tool_calls")]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]
    return {"times": 1, "raw": [*(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]}


def test_chat_combines_request_history_with_stored_history(model):
    model.set_rules({"text": "Noted."})
    with serve_flows({"chat": build_chat()}) as server:
        first = server.post_prediction("chat", "I keep bees").json()
        server.post_prediction(
            "chat", "What?", chatId=first["chatId"], history=[{"role": "apiMessage", "content": "Earlier"}]
        )
    assert (first["text"], first["sessionId"]) == ("Noted.", first["chatId"])
    assert get_request_text(model.requests[-1]).endswith("Earlier\nI keep bees\nNoted.\nWhat?")


def test_chain_stream_uses_flowise_framing(model):
    model.set_rules({"text": "Bees hum."})
    with serve_flows({"chat": build_chat()}) as server:
        response = server.post_prediction("chat", streaming=True)
    assert response.text.startswith('message:\ndata:{"event":"start","data":""}\n\nmessage:\ndata:{"event":"token"')
    assert list_event_names(iter_events(response)) == ["start", "token", "token", "metadata", "end"]


def test_team_streams_worker_tokens_separately_from_the_answer(model):
    model.set_rules(
        *build_routing_rules("finder", "writer"), {"when": "[Writer]", "text": "A piece."}, {"text": "Some facts."}
    )
    with serve_flows({"team": build_team("Finder", "Writer")}) as server:
        events = server.stream_prediction("team")
    assert join_token_events(events) == "A piece."
    assert [data for name, data in events if name == "nextAgent"] == ["Finder", "Writer"]
    finder = [data["token"] for name, data in events if name == "agentToken" and data["agentName"] == "Finder"]
    assert finder == ["Some ", "facts."]
    assert len(dict(events)["agentReasoning"]) == 5


def test_tool_call_preamble_is_excluded_from_the_answer(model):
    long_answer = "word " * 100 + "end."
    model.set_rules(build_preamble_rule("Let me see."), {"text": long_answer})
    with serve_flows({"agent": build_agent_flow()}) as server:
        events = server.stream_prediction("agent")
    assert join_token_events(events) == long_answer
    assert list_event_names(events).count("token") > 50
    assert dict(events)["agentToken"]["token"] == "Let me see."
    assert dict(events)["usedTools"][0]["toolOutput"] == "42"
    assert list_event_names(events).count("end") == 1


def test_preamble_above_the_buffer_limit_is_included_in_the_answer(model):
    model.set_rules(build_preamble_rule("hm " * 100), {"text": "It is 42."})
    with serve_flows({"agent": build_agent_flow()}) as server:
        events = server.stream_prediction("agent")
        stored = server.get("/api/v1/chatmessage/agent").json()[-1]
    assert join_token_events(events) == stored["content"] == "hm " * 100 + "\n\nIt is 42."
    assert "text" not in dict(events)["metadata"]


def test_tool_node_preamble_is_excluded_from_the_answer(model):
    model.set_rules(build_preamble_rule("Let me see."), {"text": "It is 42."})
    flow = SequentialBuilder()
    tools = flow.add_node(
        "seqToolNode", toolNodeName="Sums", llmNode=flow.add_llm("Asker"), tools=[flow.add_node("calculator")]
    )
    with serve_flows({"seq": flow.add_end(flow.add_llm("Teller", tools))}) as server:
        events = server.stream_prediction("seq")
    assert (join_token_events(events), dict(events)["agentToken"]["token"]) == ("It is 42.", "Let me see.")


def test_long_preamble_precedes_the_approval_prompt(model):
    model.set_rules(build_preamble_rule("hm " * 100), {"text": "May I?"})
    with serve_flows({"pay": build_approval_flow()}) as server:
        events = server.stream_prediction("pay")
        stored = server.get("/api/v1/chatmessage/pay").json()[-1]
    assert join_token_events(events) == stored["content"] == "hm " * 100 + "\n\nMay I?"


def test_structured_answer_is_not_streamed():
    with serve_flows({"data": build_function_flow("return {a: [1]}")}) as server:
        assert server.get("/api/v1/chatflows-streaming/data").json() == {"isStreaming": False}
        assert server.post_prediction("data", streaming=True).json()["json"] == {"a": [1]}


def test_approval_is_answered_once(model):
    model.set_rules({"last": "42", "text": "It is 42."}, {"calls": [CALCULATOR_CALL]})
    with serve_flows({"pay": build_approval_flow()}) as server:
        action = dict(server.stream_prediction("pay", chatId="a"))["action"]
        assert server.post_prediction("pay", "Yes", chatId="a", action=action).json()["text"] == "It is 42."
        again = server.post_prediction("pay", "Yes", chatId="a", action=action)
    assert (again.status_code, again.json()["success"]) == (400, False)


def test_failure_is_reported_in_plain_and_streamed_responses(model):
    model.set_rules({"status": 400})
    with serve_flows({"chat": build_chat()}) as server:
        body = server.post_prediction("chat").json()
        model.set_rules({"text": "one two three four five six", "cut": True})
        events = server.stream_prediction("chat")
    assert body | {"message": ""} == {"statusCode": 500, "success": False, "message": "", "stack": {}}
    assert '"Chat" (conversationChain_0)' in body["message"]
    assert list_event_names(events)[-3:] == ["token", "error", "end"]


def test_missing_provider_key_returns_500():
    with serve_flows({"chat": build_chat()}) as server:
        response = server.post_prediction("chat")
    assert response.status_code == 500
    assert "OPENAI_API_KEY" in response.json()["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not JSON"),
        (b"\xff\xfe", "not JSON"),
        (b'{"question": "\\ud800"}', "not JSON"),
        (b"[]", "not a JSON object"),
        (b'{"question": {}}', "question"),
        (b'{"question": "a", "form": {"b": 1}}', "both"),
        (b'{"history": [{"role": "dog"}]}', "history"),
        (b'{"overrideConfig": {"vars": 3}}', "vars"),
        (b'{"form": {"a": %b}}' % (b"[" * 300 + b"]" * 300), "nested"),
    ],
)
def test_invalid_body_is_rejected_with_its_cause(body, cause):
    with serve_flows({"chat": build_chat()}, dry_run=True) as server:
        response = server.post("/api/v1/prediction/chat", content=body)
    assert response.status_code == 400
    assert cause in response.json()["message"]


def test_integer_above_64_bits_keeps_its_digits():
    flow, order_id = AgentflowBuilder(), 2**80 + 1
    flow.add_node("directReply", flow.start, directReplyMessage="{{ $form.order }}")
    with serve_flows({"order": flow.to_export()}) as server:
        assert server.post_prediction("order", question="", form={"order": order_id}).json()["text"] == str(order_id)


def test_multipart_form_supplies_fields_overrides_and_files(model):
    files = [("files", ("nötes.txt", b"Bees dance.", "text/plain"))]
    with serve_flows({"chat": build_chat()}, settings={"server": {"overrides": ["temperature"]}}) as server:
        fields = {"question": "Summarise", "sessionId": "12", "temperature": "0.25", "topP": "0.5"}
        body = server.post("/api/v1/prediction/chat", data=fields, files=files).json()
    assert "<doc name='nötes.txt'>Bees dance.</doc>" in get_request_text(model.requests[0])
    assert (body["sessionId"], model.requests[0]["temperature"]) == ("12", 0.25)
    assert [notice.split()[2] for notice in body["notices"]] == ["topP"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("allowed", "overrides", "temperature", "rejected"),
    [
        ([], {"temperature": 0.25}, None, ["temperature"]),
        (["temperature"], {"temperature": 0.25, "vars": {"a": 1}}, 0.25, ["vars.a"]),
        (["chatOpenAI_0.temperature", "vars.a"], {"temperature": 0.25, "vars": {"a": 1, "b": 2}}, 0.25, ["vars.b"]),
        (["chatOpenAI_0.temperature"], {"temperature": {"chatOpenAI_0": 0.25}}, 0.25, []),
        (["bufferMemory_0.temperature"], {"temperature": {"chatOpenAI_0": 0.25}}, None, ["chatOpenAI_0.temperature"]),
        (["*"], {"temperature": 0.25, "vars": {"a": 1}}, 0.25, []),
    ],
)
def test_only_permitted_overrides_apply_and_the_rest_are_reported(model, allowed, overrides, temperature, rejected):
    with serve_flows({"chat": build_chat()}, settings={"flow": {"chat": {"server": {"overrides": allowed}}}}) as server:
        metadata = dict(server.stream_prediction("chat", overrideConfig=overrides | {"sessionId": "s"}))["metadata"]
        server.post_prediction("chat")
    assert [request.get("temperature") for request in model.requests] == [temperature, None]
    assert [notice.split()[2] for notice in metadata.get("notices", [])] == rejected
    assert metadata["sessionId"] == "s"


def test_variables_cannot_bypass_override_permissions():
    with serve_flows(
        {"f": build_function_flow("return $vars.role")}, settings={"variables": {"role": "guest"}}
    ) as server:
        assert server.post_prediction("f", variables={"role": "admin"}).json()["text"] == "guest"
        body = {"messages": [{"role": "user", "content": "Hi"}], "variables": {"role": "admin"}}
        reply = server.post("/api/v1/chat/completions", json=body).json()
    assert reply["choices"][0]["message"]["content"] == "guest"
    assert "vars.role" in reply["notices"][0]


def test_tokens_stream_during_generation_until_abort(model):
    model.set_rules({"text": "word " * 600, "gap": 0.05})
    flow = SequentialBuilder()
    with serve_flows({"seq": flow.add_end(flow.add_llm("Writer"))}) as server:
        body = {"question": "Hi", "chatId": "a/b", "streaming": True}
        with server.stream("POST", "/api/v1/prediction/seq", json=body) as response:
            events = iter_events(response)
            assert [next(events)[0], next(events)] == ["start", ("token", "word ")]
            assert server.put("/api/v1/chatmessage/abort/seq/a/b").json()["status"] == 200
            assert list_event_names(events)[-2:] == ["abort", "end"]
        assert server.get("/api/v1/chatmessage/seq").json() == []


@pytest.mark.slow
def test_idle_stream_sends_heartbeats(model, monkeypatch):
    monkeypatch.setattr("orchestrator.server.http_turn.HEARTBEAT_SECONDS", 0.05)
    model.set_rules({"text": "Late.", "delay": 0.3})
    with serve_flows({"chat": build_chat()}) as server:
        assert ":heartbeat\n\n" in server.post_prediction("chat", streaming=True).text


@pytest.mark.slow
def test_concurrent_runs_are_isolated(model):
    answers = {}
    with serve_flows({"team": build_team("Writer")}) as server:

        def post_question(index):
            answers[index] = server.post_prediction("team", f"Q{index}", chatId=f"c{index % 10}").status_code

        threads = [threading.Thread(target=post_question, args=(index,)) for index in range(30)]
        for thread in threads:
            thread.start()
        wait_until(lambda: len(answers) == 30)
        questions = server.get("/api/v1/chatmessage/team", params={"chatId": "c3"}).json()[::2]
    assert set(answers.values()) == {200}
    assert {message["content"] for message in questions} == {"Q3", "Q13", "Q23"}


def test_trailing_slash_and_url_encoded_body_are_accepted(model):
    with serve_flows({"chat": build_chat()}) as server:
        body = server.post("/api/v1/prediction/chat/", data={"question": "Tea & café?", "chatId": "c"}).json()
        nested = server.post("/api/v1/prediction/chat", data={"question": "Hi", "overrideConfig[sessionId]": "s"})
    assert (body["question"], body["chatId"], nested.status_code) == ("Tea & café?", "c", 400)
