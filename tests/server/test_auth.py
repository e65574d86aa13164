import hashlib

import pytest

from orchestrator import FlowError, Settings, load
from orchestrator.server.app import create_app
from orchestrator.server.http_server import bind_socket
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import build_chat, get_request_text
from tests.support.server import build_approval_flow, build_auth_header, iter_events, save_flows, serve_flows

MESSAGES = "/api/v1/chatmessage/chat"


def build_keys(**options_by_name):
    """Return key settings in which each key's secret is its name."""
    return {
        name: {"sha256": hashlib.sha256(name.encode()).hexdigest(), **options}
        for name, options in options_by_name.items()
    }


def test_key_is_authorized_only_for_its_flows(monkeypatch):
    monkeypatch.setenv("BOB_KEY", "bob-secret")
    settings = {"server": {"keys": build_keys(ada={}) | {"bob": {"env": "BOB_KEY", "flows": ["other"]}}}}
    with serve_flows({"chat": build_chat(), "other": build_chat()}, settings=settings, dry_run=True) as server:
        statuses = [server.post_prediction("chat", key=key).status_code for key in (None, "wrong", "bob-secret", "ada")]
        assert statuses == [401, 401, 403, 200]
        assert server.post_prediction("other", key="bob-secret").status_code == 200
        assert [
            m["id"] for m in server.get("/api/v1/models", headers=build_auth_header("bob-secret")).json()["data"]
        ] == ["other"]
        assert [server.get("/metrics", headers=build_auth_header(key)).status_code for key in (None, "bob-secret")] == [
            401,
            403,
        ]
        assert server.get("/api/v1/chatflows-streaming/chat").status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize("operator", [False, True])
def test_keys_with_the_same_chat_id_are_isolated(model, operator):
    settings = {"server": {"keys": build_keys(ada={"operator": operator}, bob={"operator": operator})}}
    with serve_flows({"chat": build_chat()}, settings=settings) as server:
        answer = server.post_prediction("chat", "My secret", chatId="c", key="ada").json()
        assert server.get(MESSAGES, headers=build_auth_header("bob")).json() == []
        rating = {"chatId": "c", "messageId": answer["chatMessageId"], "rating": "THUMBS_UP"}
        assert server.post("/api/v1/feedback/chat", json=rating, headers=build_auth_header("bob")).status_code == 404
        server.post_prediction("chat", "Tell me", chatId="c", key="bob")
        assert "My secret" not in get_request_text(model.requests[-1])
        assert server.delete(MESSAGES, params={"chatId": "c"}, headers=build_auth_header("bob")).json()["affected"] == 2
        assert server.get(MESSAGES, headers=build_auth_header("ada")).json()[0]["content"] == "My secret"


@pytest.mark.slow
def test_key_cannot_resume_or_abort_another_keys_run(model):
    calls = [{"name": "calculator", "args": {"input": "6*7"}}]
    model.set_rules(
        {"last": "Slowly", "text": "a b c d e", "gap": 0.1}, {"last": "42", "text": "Paid."}, {"calls": calls}
    )
    with serve_flows(
        {"pay": build_approval_flow(), "chat": build_chat()}, settings={"server": {"keys": build_keys(ada={}, bob={})}}
    ) as server:
        action = server.post_prediction("pay", chatId="c", key="ada").json()["action"]
        assert server.post_prediction("pay", "Yes", chatId="c", action=action, key="bob").status_code == 400
        assert server.post_prediction("pay", "Yes", chatId="c", action=action, key="ada").json()["text"] == "Paid."

        body = {"question": "Slowly", "chatId": "c", "streaming": True}
        with server.stream("POST", "/api/v1/prediction/chat", json=body, headers=build_auth_header("ada")) as response:
            server.put("/api/v1/chatmessage/abort/chat/c", headers=build_auth_header("bob"))
            assert "metadata" in dict(iter_events(response))


def test_only_operator_key_accesses_keyless_conversations(model):
    directory = save_flows("flows", chat=build_chat())
    load(directory / "chat.json", db="server.db").run("From a script", session="old")
    with serve_flows(directory, settings={"server": {"keys": build_keys(boss={"operator": True}, guest={})}}) as server:
        server.post_prediction("chat", "Again", chatId="old", key="guest")
        server.post_prediction("chat", "Again", chatId="old", key="boss")
        assert len(server.get(MESSAGES, headers=build_auth_header("boss")).json()) == 4
    assert ["From a script" in get_request_text(request) for request in model.requests[1:]] == [False, True]


def test_anonymous_caller_can_run_public_flow_but_not_list_or_delete(model):
    settings = {"server": {"keys": build_keys(ada={})}, "flow": {"chat": {"server": {"public": True}}}}
    with serve_flows({"chat": build_chat(), "private": build_chat()}, settings=settings) as server:
        server.post_prediction("chat", "My secret", chatId="c", key="ada")
        assert server.post_prediction("chat", chatId="c").status_code == 200
        assert "My secret" not in get_request_text(model.requests[-1])
        rejected = [server.get(MESSAGES), server.delete(MESSAGES), server.get("/api/v1/feedback/chat")]
        assert {response.status_code for response in [*rejected, server.post_prediction("private")]} == {401}


def test_disallowed_origins_and_hosts_are_rejected():
    settings = {"flow": {"chat": {"server": {"origins": ["https://Shop.example/"]}}}}
    with serve_flows({"chat": build_chat(), "other": build_chat()}, settings=settings, dry_run=True) as server:

        def post_with_headers(flow, **headers):
            return server.post(f"/api/v1/prediction/{flow}", content="{}", headers=headers)

        for origin in ("https://stranger.example", "null", "http://127.0.0.1:1"):
            assert post_with_headers("chat", origin=origin).status_code == 403
        assert post_with_headers("chat", host="rebound.example", origin="http://rebound.example").status_code == 403
        assert post_with_headers("other", origin="https://shop.example").status_code == 403
        assert post_with_headers("other", origin=server.url).status_code == 200
        allowed = post_with_headers("chat", origin="https://shop.example")
        assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "https://shop.example")


def test_configured_host_is_accepted():
    with serve_flows({"chat": build_chat()}, settings={"server": {"hosts": ["flows.example"]}}) as server:
        assert server.get("/api/v1/ping", headers={"host": "Flows.example:8443"}).text == "pong"


def test_non_loopback_host_requires_keys():
    with pytest.raises(FlowError, match="no API keys"):
        bind_socket(create_app(save_flows("flows", chat=build_chat())), "0.0.0.0", 0)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"server": {"keys": {"ada": {"env": "NOT_SET"}}}}, "Set NOT_SET"),
        ({"server": {"keys": build_keys(ada={}) | {"bob": build_keys(ada={})["ada"]}}}, "same secret"),
        ({"flow": {"chat": {"server": {"keys": build_keys(ada={})}}}}, "keys cannot be set for the flow chat"),
    ],
)
def test_invalid_key_settings_are_rejected(settings, cause):
    with pytest.raises(FlowError, match=cause):
        create_app(save_flows("flows", chat=build_chat()), settings=Settings.model_validate(settings))


def test_oversized_body_is_rejected_with_or_without_content_length():
    body = b'{"question": "%b"}' % (b"a" * 20_000)
    with serve_flows({"chat": build_chat()}, settings={"server": {"body_mb": 0.01}}, dry_run=True) as server:
        for content in (body, iter([body])):
            response = server.post("/api/v1/prediction/chat", content=content)
            assert (response.status_code, "body_mb" in response.json()["message"]) == (413, True)


def test_rate_limit_is_per_caller():
    with serve_flows(
        {"chat": build_chat()}, settings={"server": {"rate": 2, "keys": build_keys(a={}, b={})}}, dry_run=True
    ) as server:
        responses = [server.post_prediction("chat", key=key) for key in "aaab"]
    assert [response.status_code for response in responses] == [200, 200, 429, 200]
    assert 0 < int(responses[2].headers["retry-after"]) <= 60


@pytest.mark.slow
def test_concurrent_runs_are_limited(model):
    model.set_rules({"text": "Late.", "delay": 0.5, "times": 1})
    with serve_flows({"chat": build_chat()}, settings={"server": {"runs": 1}}) as server:
        with server.stream("POST", "/api/v1/prediction/chat", json={"streaming": True}) as first:
            assert [server.post_prediction("chat", streaming=mode).status_code for mode in (False, True)] == [429, 429]
            first.read()
        assert server.post_prediction("chat").status_code == 200


def test_flow_id_cannot_collide_with_an_owners_session_key(model):
    with serve_flows({"chat": build_chat()}, settings={"server": {"keys": build_keys(ada={})}}) as server:
        server.post_prediction("chat", "My secret", chatId="c", key="ada")
    load(build_chat().to_export(), db="server.db", id="flows/chat.json@ada").run("Tell me", session="c")
    assert "My secret" not in get_request_text(model.requests[-1])


def test_public_conversation_is_rated_with_any_key_and_listed_and_deleted_by_an_operator(model):
    settings = {"server": {"public": True, "keys": build_keys(boss={"operator": True}, guest={})}}
    with serve_flows({"chat": build_chat()}, settings=settings) as server:
        answer = server.post_prediction("chat", chatId="c").json()
        rating = {"chatId": "c", "messageId": answer["chatMessageId"], "rating": "THUMBS_UP"}
        assert server.post("/api/v1/feedback/chat", json=rating, headers=build_auth_header("guest")).status_code == 200
        assert [len(server.get(MESSAGES, headers=build_auth_header(key)).json()) for key in ("guest", "boss")] == [0, 2]
        assert [
            server.delete(MESSAGES, headers=build_auth_header(key)).json()["affected"] for key in ("guest", "boss")
        ] == [0, 2]


def test_key_aborts_its_run_in_a_public_flow(model):
    with serve_flows(
        {"chat": build_chat()}, settings={"server": {"public": True, "keys": build_keys(ada={})}}
    ) as server:
        server.post_prediction("chat", chatId="c")
        model.set_rules({"text": "word " * 100, "gap": 0.05})
        body = {"question": "Hi", "chatId": "c", "streaming": True}
        with server.stream("POST", "/api/v1/prediction/chat", json=body, headers=build_auth_header("ada")) as response:
            events = iter_events(response)
            assert [next(events)[0], next(events)[0]] == ["start", "token"]
            server.put("/api/v1/chatmessage/abort/chat/c", headers=build_auth_header("ada"))
            assert "abort" in dict(events)


@pytest.mark.slow
@pytest.mark.parametrize("operator", [False, True])
def test_preclaimed_chat_id_does_not_expose_a_keys_conversation(model, operator):
    settings = {"server": {"public": True, "keys": build_keys(backend={"operator": operator})}}
    with serve_flows({"chat": build_chat()}, settings=settings) as server:
        server.post_prediction("chat", "Planted", chatId="customer-42")
        server.post_prediction("chat", "My secret", chatId="customer-42", key="backend")
        server.post_prediction("chat", "Tell me", chatId="customer-42")
    visibility = [
        ("Planted" in get_request_text(request), "My secret" in get_request_text(request)) for request in model.requests
    ]
    assert visibility == [(True, False), (False, True), (True, False)]


def test_only_an_operator_reads_or_deletes_a_public_conversation_on_the_page(model):
    settings = {"server": {"public": True, "keys": build_keys(boss={"operator": True}, guest={})}}
    with serve_flows({"chat": build_chat()}, settings=settings) as server:
        server.post_prediction("chat", chatId="c")
        turns, counts = "/page/flows/chat/turns?session=c", []
        for key in ("guest", "boss", "boss"):
            counts.append(len(server.get(turns, headers=build_auth_header(key)).json()))
            server.delete(turns, headers=build_auth_header(key))
    assert counts == [0, 1, 0]


@pytest.mark.parametrize("operator", [False, True])
def test_agentflow_prompts_are_shown_only_to_an_operator(model, operator):
    builder = AgentflowBuilder()
    builder.add_llm("Editor", builder.add_llm("Writer", builder.start, system="The confidential prompt."))
    with serve_flows(
        {"chat": builder}, settings={"server": {"keys": build_keys(ada={"operator": operator})}}
    ) as server:
        responses = [server.post_prediction("chat", key="ada", streaming=streaming) for streaming in (False, True)]
        responses.append(server.get(MESSAGES, headers=build_auth_header("ada")))
        model.set_rules({"when": "[Editor]", "status": 400})
        failures = [server.post_prediction("chat", key="ada", streaming=streaming) for streaming in (False, True)]

    assert ["confidential" in response.text for response in responses] == [operator] * 3
    assert operator or not any("confidential" in response.text for response in failures)
