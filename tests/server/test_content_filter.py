"""A content filter's refusal is the caller's error."""

import json

import pytest

from tests.support.flowise import build_chat
from tests.support.server import serve_flows

REJECTION = json.dumps({"error": {"code": "content_filter", "message": "The prompt was filtered."}})


@pytest.mark.parametrize("rule", [{"text": "", "finish": "content_filter"}, {"status": 400, "raw": REJECTION}])
def test_refusal_has_status_400(model, rule):
    model.set_rules(rule)
    completion = {"messages": [{"role": "user", "content": "Hi"}]}
    with serve_flows({"chat": build_chat()}) as server:
        responses = [
            server.post_prediction("chat"),
            *(server.post("/api/v1/chat/completions", json=completion | {"detail": flag}) for flag in (False, True)),
        ]
    assert [response.status_code for response in responses] == [400, 400, 400]
    assert responses[-1].json()["error"]["code"] == "refusal"
