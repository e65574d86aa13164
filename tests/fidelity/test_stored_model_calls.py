"""For each recorded case, the stored model calls equal the requests that the model received."""

import json
from contextlib import suppress

import pytest

from orchestrator import FlowError, RunError, load
from tests.fidelity.test_recorded_results import CASES, run_prediction
from tests.support.trace import list_model_calls, rebuild_request


@pytest.mark.parametrize(("draw_flow", "case"), CASES)
def test_stored_model_calls_equal_the_request_log(model, draw_flow, case):
    export, response = draw_flow().to_export(), {}
    model.set_rules(*case["script"])
    for turn in case["turns"]:
        body = {"chatId": "chat"} | turn["request"]
        if body.get("action") == "$previous":
            body["action"] = response["action"]
        with suppress(FlowError, RunError):
            response = run_prediction(export, body)

    sessions = load(export, db="sessions.db").sessions
    turns = [turn for summary in sessions.list() for turn in sessions.get(summary.id).turns]
    calls = list_model_calls(turns)

    def sort_requests(requests):
        return sorted(requests, key=lambda request: json.dumps(request, sort_keys=True))

    assert sort_requests(map(rebuild_request, calls)) == sort_requests(model.requests)
    assert sum(turn.result.usage.calls for turn in turns) == sum(call.reply is not None for call in calls)
