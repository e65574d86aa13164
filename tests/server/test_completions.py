import json

import openai
import pytest

from tests.support.fastgpt import FastGPTBuilder, create_custom_input
from tests.support.flowise import build_chat, build_routing_rules, build_team, get_request_text
from tests.support.retrieval import to_data_url
from tests.support.server import build_approval_flow, serve_flows

URL = "/api/v1/chat/completions"
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def server(model, monkeypatch):
    monkeypatch.setenv("ALL", "key-all")
    monkeypatch.setenv("ONE", "key-one")
    keys = {"all": {"env": "ALL"}, "one": {"env": "ONE", "flows": ["chat"]}}
    with serve_flows(
        {"chat": build_chat(), "team": build_team("Writer"), "pay": build_approval_flow()},
        settings={"server": {"keys": keys}},
    ) as server:
        server.headers["Authorization"] = "Bearer key-all"
        yield server


def create_client(server, key="key-all"):
    """Return an OpenAI client that borrows the connections of `server`, which closes them."""
    return openai.OpenAI(base_url=f"{server.url}/api/v1", api_key=key, http_client=server)


def parse_named_events(response):
    frames = [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in response.text.strip().split("\n\n")]
    assert frames.pop() == {"event": "answer", "data": "[DONE]"}
    return [(frame["event"], json.loads(frame["data"])) for frame in frames]


def test_openai_client_lists_and_runs_flows(server, model):
    client = create_client(server)
    assert [flow.id for flow in client.models.list()] == ["chat", "pay", "team"]
    model.set_rules(*build_routing_rules("writer"), {"text": "A short piece."})
    reply = client.chat.completions.create(model="team", messages=HI, temperature=2)
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == ("A short piece.", 45)

    with client.chat.completions.stream(model="chat", messages=HI, stream_options={"include_usage": True}) as stream:
        assert [event.delta for event in stream if event.type == "content.delta"] == ["", "A ", "short ", "piece."]
        assert stream.get_final_completion().usage.total_tokens == 15


def test_messages_are_the_history_only_without_chat_id(server, model):
    model.set_rules({"text": "Noted."})
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    earlier = [{"role": "user", "content": "Mine"}, {"role": "assistant", "content": "Yours"}]
    messages = [*earlier, {"role": "user", "content": [{"type": "text", "text": "Now"}, picture]}]
    server.post(URL, json={"model": "chat", "messages": messages})
    assert [message["content"] for message in model.requests[0]["messages"][1:]] == [m["content"] for m in messages]
    assert server.get("/api/v1/chatmessage/chat").json() == []

    for _ in range(2):
        assert server.post(URL, json={"appId": "chat", "chatId": "c", "messages": earlier + HI}).json()["id"] == "c"
    assert get_request_text(model.requests[-1]).endswith("\nHi\nNoted.\nHi")
    assert "Mine" not in get_request_text(model.requests[-1])


@pytest.mark.slow
@pytest.mark.parametrize("key", ["key-one", "key-all-chat"])
def test_key_selects_the_flow(server, key):
    assert create_client(server, key).chat.completions.create(model="gpt-4o", messages=HI).model == "chat"


def test_errors_map_to_openai_exceptions_without_retries(server, model):
    create = create_client(server).chat.completions.create
    with pytest.raises(openai.AuthenticationError):
        create_client(server, "wrong").models.list()
    with pytest.raises(openai.PermissionDeniedError):
        create_client(server, "key-one").chat.completions.create(model="team", messages=HI)
    with pytest.raises(openai.NotFoundError, match="chat, pay, team"):
        create(model="absent", messages=HI)
    with pytest.raises(openai.BadRequestError, match="messages"):
        create(model="chat", messages=[])
    with pytest.raises(openai.BadRequestError, match="file_url"):
        create(model="chat", messages=[{"role": "user", "content": [{"type": "file_url", "url": "a.pdf"}]}])
    model.set_rules({"status": 400})
    with pytest.raises(openai.InternalServerError, match="conversationChain_0"):
        create(model="chat", messages=HI)
    assert len(model.requests) == 1
    with pytest.raises(openai.APIError, match="conversationChain_0"):
        list(create(model="chat", messages=HI, stream=True))
    detailed = server.post(URL, json={"model": "chat", "messages": HI, "detail": True}).json()
    assert detailed["responseData"][0]["errorText"] in detailed["error"]["message"]


def test_with_detail_an_approval_is_a_choice_and_tools_are_events(server, model):
    model.set_rules({"last": "42", "text": "Paid."}, {"calls": [{"name": "calculator", "args": {"input": "6*7"}}]})
    paused = server.post(URL, json={"model": "pay", "messages": HI, "detail": True}).json()
    interactive = paused["choices"][0]["message"]["content"][-1]["interactive"]
    assert interactive["type"] == "userSelect"

    yes = [{"role": "user", "content": interactive["params"]["userSelectOptions"][0]["value"]}]
    body = {"model": "pay", "chatId": paused["chatId"], "messages": yes, "detail": True, "stream": True}
    events = parse_named_events(server.post(URL, json=body))
    assert (
        "".join(data["choices"][0]["delta"].get("content", "") for name, data in events if name == "answer") == "Paid."
    )
    assert dict(events)["toolResponse"]["tool"]["response"] == "42"
    assert events[-1][0] == "flowResponses"
    assert events[-1][1][0]["moduleName"] == "Payer"


def test_fastgpt_workflow_accepts_variables_choice_and_form():
    builder = FastGPTBuilder({"key": "city", "type": "input", "valueType": "string"})
    choice = builder.add_user_select("Which?", ["Tea", "Coffee"], builder.add_answer("In {{city}}.", builder.start))
    form = builder.add_form(
        "How many?", [{"key": "cups", "label": "cups", "type": "numberInput"}], choice.select_handle("Tea")
    )
    builder.add_answer(f"Cups: {form['cups']}", form)
    with serve_flows({"cafe": builder}) as server:

        def send_message(text, **fields):
            body = {"chatId": "c", "detail": True, "messages": [{"role": "user", "content": text}], **fields}
            return server.post(URL, json=body)

        first = send_message("Hi", variables={"city": "Oslo"}).json()
        text, paused = first["choices"][0]["message"]["content"]
        assert (text["text"]["content"].strip(), paused["interactive"]["type"]) == ("In Oslo.", "userSelect")
        assert first["newVariables"] == {"city": "Oslo"}
        assert (
            dict(parse_named_events(send_message("Tea", stream=True)))["interactive"]["interactive"]["type"]
            == "userInput"
        )
        answer_chunk = dict(parse_named_events(send_message('{"cups": 2}', stream=True)))["fastAnswer"]
    assert answer_chunk["choices"][0]["delta"]["content"].strip() == "Cups: 2"


def test_plugin_needs_no_messages_and_always_returns_detail():
    builder = FastGPTBuilder(start="pluginInput", word=create_custom_input(value_type="string"))
    builder.add_node("pluginOutput", builder.start, echo=create_custom_input(builder.start["word"]))
    with serve_flows({"echo": builder}) as server:
        reply = server.post(URL, json={"variables": {"word": "hello"}}).json()
    assert reply["responseData"][-1]["pluginOutput"] == {"echo": "hello"}


def test_response_chat_item_id_is_a_reusable_message_id(server, model):
    for text in ("First.", "Second."):
        model.set_rules({"text": text})
        body = {"model": "chat", "chatId": "c", "responseChatItemId": "mine", "messages": HI}
        assert server.post(URL, json=body).json()["choices"][0]["message"]["content"] == text
    server.post("/api/v1/feedback/chat", json={"chatId": "c", "messageId": "mine", "rating": "THUMBS_UP"})
    listed = server.get("/api/v1/chatmessage/chat", params={"messageId": "mine"}).json()
    assert [(m["id"], m["content"], bool(m["feedback"])) for m in listed] == [
        ("mine", "First.", False),
        ("mine", "Second.", True),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("flow", "expected_reasoning"), [("chat", "Hm."), ("open", "Hm."), ("closed", "")])
def test_reasoning_is_returned_unless_the_node_disables_it(model, flow, expected_reasoning, stream):
    message = {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}
    reply = json.dumps({"choices": [{"index": 0, "delta" if stream else "message": message, "finish_reason": "stop"}]})
    model.set_rules({"raw": [f"data: {reply}\n\n", "data: [DONE]\n\n"] if stream else [reply]})
    flows = {"chat": build_chat(), "open": FastGPTBuilder(), "closed": FastGPTBuilder()}
    for name in ("open", "closed"):
        flows[name].add_chat(flows[name].start, aiChatReasoning=name == "open")
    with serve_flows(flows) as server:
        reply = create_client(server).chat.completions.create(model=flow, messages=HI, stream=stream)
        parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    assert "".join(getattr(part, "reasoning_content", "") for part in parts) == expected_reasoning
    assert "".join(part.content or "" for part in parts) == "Yes."


def test_fastgpt_flow_reads_the_files_in_the_history_that_a_caller_sends(model):
    builder, picture = FastGPTBuilder(), "data:image/png;base64,AAAA"
    builder.add_chat(builder.start, fileUrlList=[builder.start["userFiles"]], aiChatVision=True)
    files = [
        {"type": "file_url", "name": "note.txt", "url": to_data_url("Otters")},
        {"type": "image_url", "image_url": {"url": picture}},
    ]
    messages = [{"role": "user", "content": files}, {"role": "assistant", "content": "Seen."}, *HI]
    with serve_flows({"reader": builder, "chat": build_chat()}) as server:
        for flow in ("reader", "chat"):
            assert server.post(URL, json={"model": flow, "messages": messages}).status_code == 200
    reader, other = (request["messages"] for request in model.requests)
    assert ("Otters" in reader[0]["content"], picture in str(reader[1])) == (True, True)
    assert [message["content"] for message in other[1:]] == ["Seen.", "Hi"]
