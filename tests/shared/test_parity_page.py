"""For each parity case, the page shows the requests that the model received, and lights the nodes that ran."""

import json
import runpy
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.shared.test_parity_http import CASE_NAMES
from tests.support.page import open_chat_page
from tests.support.page_debugging import format_request, open_flow, read_turn_trace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def parity_runner(shared):
    return SimpleNamespace(**runpy.run_path(str(shared / "tools/parity.py")))


@pytest.fixture(scope="module")
def chat(browser, shared, tmp_path_factory, _model_server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", _model_server.url)
        patch.setenv("OPENAI_API_KEY", "sk-scripted-0123456789")
        patch.chdir(directory := tmp_path_factory.mktemp("parity"))
        with open_chat_page(browser, shared / "parity", db=directory / "server.db", allow_overrides=True) as chat:
            yield chat


def sort_calls(calls):
    return sorted(calls, key=lambda call: json.dumps(call, sort_keys=True))


@pytest.mark.parametrize("case_name", CASE_NAMES)
def test_page_shows_the_model_log_and_lights_the_steps_that_ran(shared, parity_runner, chat, model, case_name):
    case = parity_runner.load(shared / "parity" / case_name / "case.json")
    case["turns"] = [turn | {"request": {"chatId": "chat"} | turn["request"]} for turn in case["turns"]]
    url = f"{chat.server.url}/api/v1/prediction/{case_name}"
    list(parity_runner.play(case, lambda body: parity_runner.ask_http(url, body), model.url))
    sessions = chat.server.app.state.context.flow_registry.find_by_name(case_name).flow.sessions

    displayed_calls = []
    for summary in sessions.list():
        turns = sessions.get(summary.id).turns
        open_flow(chat, case_name, summary.id)
        expect(chat.page.locator(".turn")).to_have_count(len(turns))
        for turn, element in zip(turns, chat.page.locator(".turn").all(), strict=True):
            # The page shows a turn with the finished steps of the paused turns that precede it in its run.
            earlier_turns = [other for other in turns[: turn.number - 1] if other.result.run == turn.result.run]
            earlier_steps = [step for other in earlier_turns for step in other.result.steps if step.status != "paused"]
            trace = read_turn_trace(element)
            paused_ids = {step.node for step in turn.result.steps if step.status == "paused"}
            expected_ids = {step.node for step in earlier_steps + turn.result.steps} - paused_ids
            assert set(trace["lit_node_ids"]) == expected_ids
            displayed_calls += [call for calls in trace["calls_by_row"][len(earlier_steps) :] for call in calls]

    assert sort_calls(displayed_calls) == sort_calls(map(format_request, model.requests))
