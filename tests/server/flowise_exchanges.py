"""The requests whose statuses and shapes `flowise_responses.json` records for Flowise 3.1.4."""

import hmac
import json

from tests.support.agentflow import AgentflowBuilder

PNG = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
IMAGE_UPLOAD = {"type": "file", "name": "dot.png", "mime": "image/png", "data": PNG}
WEBHOOK_SECRET = "webhook-secret-0123"
UNKNOWN_ID = "00000000-0000-4000-8000-000000000000"
CHAT_ID = "11111111-1111-4111-8111-111111111111"


def build_reply_flow(text="Hello.", **start):
    flow = AgentflowBuilder(**start)
    flow.add_reply(text, flow.start)
    for node in flow.nodes.values():
        for parameter in node["data"]["inputParams"]:
            parameter.update(label=parameter["name"].title(), type="string")
    return flow


def build_webhook_flow(text="Order {{ $webhook.body.order }}: {{ question }}", **start):
    defaults = {"webhookMethod": "POST", "webhookDefaultInput": "From {{ $webhook.query.shop }}"}
    return build_reply_flow(text, startInputType="webhookTrigger", **defaults | start)


def build_flows():
    validation = {
        "webhookEnableValidation": True,
        "webhookContentType": "application/json",
        "webhookBodyParams": [{"name": "order", "type": "number", "required": True}],
        "webhookQueryParams": [{"name": "shop", "required": True}],
    }
    return {
        "public": build_reply_flow(),
        "private": build_reply_flow(),
        "hook": build_webhook_flow(**validation),
        "signed": build_webhook_flow(webhookEnableAuth=True),
        "queued": build_webhook_flow(webhookResponseMode="async"),
        "streamed": build_webhook_flow(webhookResponseMode="stream"),
    }


def sign_body(body, secret=WEBHOOK_SECRET):
    return f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}"


def describe_shape(value):
    """Return `value` with a type name for each scalar, and only the first item of each list."""
    if isinstance(value, dict):
        return {key: describe_shape(item) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [describe_shape(item) for item in value[:1]]
    return {str: "string", bool: "boolean", int: "number", float: "number"}.get(type(value))


def describe_response(response):
    media_type = response.headers.get("content-type", "").partition(";")[0]
    description = {"status": response.status_code}
    if response.is_success and media_type == "application/json":
        description["body"] = describe_shape(response.json())
    elif media_type == "text/event-stream":
        events = (json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:"))
        shapes = {event["event"]: describe_shape(event["data"]) for event in events}
        description["events"] = {name: shape for name, shape in shapes.items() if name.startswith(("tts", "meta"))}
    return description


def collect_responses(client, key, ids):
    """Send each request and describe its response. `ids` has the flows of `build_flows`, a `tool` and a `store`."""
    descriptions = {}

    def send_request(line, note="", *, keyed=True, headers=None, **options):
        method, path = line.split()
        headers = (headers or {}) | ({"Authorization": f"Bearer {key}"} if keyed else {})
        url = "/api/v1/" + path.format(unknown=UNKNOWN_ID, chat=CHAT_ID, **ids)
        response = client.request(method, url, headers=headers, **options)
        descriptions[" ".join(filter(None, [line, note, "" if keyed else "without a key"]))] = describe_response(
            response
        )
        return response

    question = {"question": "Hi", "chatId": CHAT_ID, "uploads": [IMAGE_UPLOAD]}
    ids = ids | {
        "execution": send_request("POST prediction/{public}", keyed=False, json=question).json()["executionId"]
    }
    send_request("POST prediction/{public}", "streamed", keyed=False, json={"question": "Hi", "streaming": True})
    lead = {"chatflowid": ids["public"], "chatId": CHAT_ID, "name": "Ada", "email": "ada@example.com", "phone": "1"}
    send_request("POST leads", keyed=False, json=lead)
    send_request(
        "POST leads", "with only an email", keyed=False, json={"chatflowid": ids["public"], "email": "b@example.com"}
    )
    for path in (
        *("chatflows", "chatflows?page=1&limit=2", "chatflows?type=CHATFLOW", "chatflows/{public}"),
        *("flow-config/{public}", "variables", "variables?page=1&limit=2", "tools", "tools?page=1&limit=2"),
        *("tools/{tool}", "executions", "executions?state=ERROR", "executions/{execution}", "stats/{public}"),
        *("stats/{public}?feedbackType=THUMBS_UP", "leads/{public}"),
    ):
        send_request(f"GET {path}")
        if "?" not in path:
            send_request(f"GET {path}", keyed=False)
    for path in ("chatflows", "tools", "executions", "leads", "stats", "flow-config", "document-store/store"):
        send_request(f"GET {path}/{{unknown}}")
    send_request("GET chatflows?page=-1&limit=2")
    for flow in ("public", "private", "unknown"):
        send_request(f"GET public-chatflows/{{{flow}}}", keyed=False)
    for name in ("dot.png", "other.png"):
        send_request(f"GET get-upload-file?chatflowId={{public}}&chatId={{chat}}&fileName={name}", keyed=False)

    speech = {"chatflowId": ids["public"], "chatId": CHAT_ID, "chatMessageId": "m"}
    send_request("POST text-to-speech/generate", keyed=False, json=speech | {"text": "Hello."})
    send_request("POST text-to-speech/generate", "with no text", keyed=False, json=speech)
    send_request("POST text-to-speech/abort", keyed=False, json=speech)

    document = {"loader": {"name": "plainText", "config": {"text": "Bees dance."}}, **ids.get("store_config", {})}
    document_id = send_request("POST document-store/upsert/{store}", json=document).json()["docId"]
    form = {"docId": document_id, "replaceExisting": "true", "loader": '{"name": "textFile", "config": {}}'}
    files = {"files": ("bees.txt", b"Bees make honey.", "text/plain")}
    send_request("POST document-store/upsert/{store}", "with a file", data=form, files=files)
    send_request("POST document-store/refresh/{store}", json={})
    send_request("POST document-store/vectorstore/query", json={"storeId": ids["store"], "query": "bees"})
    for path in ("store", "store?page=1&limit=2", "store/{store}"):
        send_request(f"GET document-store/{path}")
    send_request("GET document-store/store", keyed=False)
    send_request("POST document-store/refresh/{store}", keyed=False, json={})

    send_request("POST webhook/{hook}?shop=s", keyed=False, json={"order": 7})
    send_request("POST webhook/{hook}?shop=s", "with a missing field", keyed=False, json={"other": 7})
    send_request("POST webhook/{hook}?shop=s", "with a wrong type", keyed=False, json={"order": "seven"})
    send_request("POST webhook/{hook}?shop=s", "with a form", keyed=False, data={"order": "7"})
    for line in ("POST webhook/{hook}", "PUT webhook/{hook}", "POST webhook/{public}", "POST prediction/{hook}"):
        send_request(line, keyed=False, json={"order": 7, "question": "Hi"})
    for flow in ("queued", "streamed", "signed", "unknown"):
        send_request(f"POST webhook/{{{flow}}}", keyed=False, json={"order": 7})
    body = b'{"order": 7}'
    for note, secret in (("with a signature", ids["secret"]), ("with a wrong signature", "other")):
        headers = {"content-type": "application/json", "x-webhook-signature": sign_body(body, secret)}
        send_request("POST webhook/{signed}", note, keyed=False, content=body, headers=headers)
    return descriptions
