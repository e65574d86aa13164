import hmac
import json

from orchestrator import check, load
from tests.server.flowise_exchanges import WEBHOOK_SECRET, build_webhook_flow, sign_body
from tests.support.agentflow import AgentflowBuilder, format_mention
from tests.support.server import iter_events, join_token_events, serve_flows, wait_until
from tests.support.vendor import VendorResponse, serve_vendor

WEBHOOK = "/api/v1/webhook/hook"


def build_approval_webhook(**start):
    flow = AgentflowBuilder(startInputType="webhookTrigger", webhookMethod="PUT", **start)
    flow.add_reply("Shipped {{ $webhook.body.order }}", flow.add_human_input(flow.start)[0])
    return flow


def test_payload_fills_placeholders_once_in_each_input_mode():
    template = f"<p>For {format_mention('$webhook.body.items[0]')}</p>"
    flows = {
        "text": build_webhook_flow("{{ question }} / {{ $webhook.headers.x-shop }}", webhookDefaultInput=template),
        "payload": build_webhook_flow("{{ question }}", webhookInputMode="payload", webhookResponseMode="stream"),
        "none": build_webhook_flow("[{{ question }}] {{ $webhook.body.a }}", webhookInputMode="none"),
    }
    headers = {"X-Shop": "Oslo", "Cookie": "id=1"}
    with serve_flows(flows) as server:
        response = server.post("/api/v1/webhook/text", json={"items": ["{{ $webhook.headers }}"]}, headers=headers)
        assert response.json()["text"] == "For {{ $webhook.headers }} / Oslo"
        response = server.post("/api/v1/webhook/payload?page=2", json=[1, 2], headers=headers)
        payload = json.loads(join_token_events(iter_events(response)))
        assert (payload["body"], payload["query"], payload["headers"]["cookie"]) == (
            [1, 2],
            {"page": "2"},
            "[REDACTED]",
        )
        for form in ({"a": "1"}, {"payload": '{"a": 1}'}):
            assert server.post("/api/v1/webhook/none", data=form).json()["text"] == "[ ] 1"
        assert server.post("/api/v1/webhook/none", content="{broken").status_code == 400


def test_signature_is_required_and_cannot_be_bypassed(monkeypatch):
    flows = {
        "hook": build_webhook_flow(webhookEnableAuth=True),
        "token": build_webhook_flow(
            "{{ $webhook.headers }}", webhookEnableAuth=True, webhookSignatureType="plain-token"
        ),
    }
    body = b'{"order": 7}'
    with serve_flows(flows) as server:

        def post_signed(flow, signature):
            return server.post(f"/api/v1/webhook/{flow}", content=body, headers={"X-Webhook-Signature": signature})

        assert "Set WEBHOOK_SECRET" in post_signed("token", "").json()["message"]
        monkeypatch.setenv("WEBHOOK_SECRET", WEBHOOK_SECRET)
        sha1 = f"sha1={hmac.new(WEBHOOK_SECRET.encode(), body, 'sha1').hexdigest()}"
        signatures = [sign_body(body), sha1, sign_body(b"{}"), WEBHOOK_SECRET, "", b"\xe9"]
        assert [post_signed("hook", value).status_code for value in signatures] == [200, 200, 401, 401, 401, 401]
        accepted, refused = post_signed("token", WEBHOOK_SECRET), post_signed("token", "other")
        assert (accepted.status_code, refused.status_code, WEBHOOK_SECRET in accepted.text) == (200, 401, False)
        completion = {"model": "hook", "messages": [{"role": "user", "content": "Hi"}]}
        assert server.post("/api/v1/chat/completions", json=completion).status_code == 400
        assert server.post_prediction("hook", webhook={"body": {}}).status_code == 400


def test_declared_body_parameters_are_type_checked():
    valid = {"string": "a", "number": "1.5", "boolean": "true", "object": {}, "array[number]": [1, 2.5]}
    invalid = {"string": 1, "number": True, "boolean": "yes", "object": [], "array[number]": ["1"]}
    parameters = [{"name": name, "type": name} for name in valid]
    flow = build_webhook_flow(
        webhookEnableValidation=True,
        webhookBodyParams=parameters,
        webhookHeaderParams=[{"name": "X-Shop", "required": True}],
    )
    with serve_flows({"hook": flow}) as server:
        assert "lacks the headers X-Shop" in server.post(WEBHOOK, json=valid).json()["message"]
        assert server.post(WEBHOOK, json=valid, headers={"x-shop": "a"}).status_code == 200
        for name, value in invalid.items():
            message = server.post(WEBHOOK, json={name: value}, headers={"x-shop": "a"}).json()["message"]
            assert f"{name} is not of type {name}" in message


def test_asynchronous_run_reports_each_outcome_to_its_signed_callback(monkeypatch):
    monkeypatch.setattr("orchestrator.server.webhook_callbacks.compute_backoff", lambda _: 0)
    with serve_vendor() as receiver:
        receiver.set_responses(VendorResponse({}, 503), {})
        flow = build_approval_webhook(webhookResponseMode="async", callbackUrl=receiver.url, callbackSecret="signing")
        with serve_flows({"hook": flow}) as server:
            chat = server.put(WEBHOOK, json={"order": 7}, headers={"Connection": "close"}).json()["chatId"]
            wait_until(lambda: len(receiver.requests) == 2)
            for request_count in (3, 4):
                assert server.post(WEBHOOK, json={"chatId": chat, "humanInput": {"type": "proceed"}}).status_code == 202
                wait_until(lambda count=request_count: len(receiver.requests) == count)
    callbacks = [request.json for request in receiver.requests]
    assert [callback["status"] for callback in callbacks] == ["STOPPED", "STOPPED", "SUCCESS", "ERROR"]
    assert (callbacks[2]["chatId"], callbacks[2]["data"]["text"]) == (chat, "Shipped 7")
    assert receiver.requests[2].headers["x-flowise-signature"] == sign_body(receiver.requests[2].body, "signing")


def test_refusal_names_the_method_or_content_type_before_the_body():
    with serve_flows({"hook": build_webhook_flow(webhookContentType="application/json")}) as server:
        responses = [
            server.request(method, WEBHOOK, content="<order/>", headers={"Content-Type": content_type})
            for method, content_type in [("PUT", "text/xml"), ("POST", "text/xml"), ("POST", "application/json")]
        ]
    assert [response.status_code for response in responses] == [405, 415, 400]


def test_run_with_an_invalid_callback_url_is_not_accepted():
    with serve_flows({"hook": build_webhook_flow(webhookResponseMode="async", callbackUrl="shop/done")}) as server:
        response = server.post(WEBHOOK, json={})
    assert (response.status_code, "callbackUrl" in response.json()["message"]) == (400, True)


def test_json_question_is_the_body_outside_the_server():
    flow = load(build_webhook_flow("{{ $webhook.body.order }}").to_export(), db=":memory:")
    assert flow.run('{"order": 7}').text == "7"


def test_invalid_trigger_input_is_reported():
    [problem] = check(build_webhook_flow(webhookResponseMode="later").to_export()).problems
    assert (problem.label, "webhookResponseMode" in problem.cause) == ("Start", True)
