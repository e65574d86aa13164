"""Tests the page's inspector and its rerun dialog in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.support import flowise
from tests.support.page import open_chat_page
from tests.support.page_debugging import format_request, open_flow, read_model_calls
from tests.support.page_flows import PROMPT, build_clerk_flows
from tests.support.server import build_approval_flow

pytestmark = pytest.mark.slow

RULES = [
    {"when": "[boss]", "last": "Who acts", "offered": "route", "times": 1, "data": {"next": "clerk"}},
    {"offered": "route", "data": {"next": "FINISH"}},
    {"when": "Be brief.", "text": "Short."},
    {"when": "Fail.", "status": 400},
    {"text": "Long."},
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("inspector")


@pytest.fixture(scope="module")
def chat(browser, directory, _model_server):
    flows = build_clerk_flows() | {"saved": build_clerk_flows()["agentflow"], "approval": build_approval_flow()}
    flows["parallel"] = flowise.build_team("Head Cook", "Baker", "Idler")
    settings = {"flow": {"parallel": {"parallel_workers": True}}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", _model_server.url)
        patch.setenv("OPENAI_API_KEY", "sk-scripted-0123456789")
        patch.chdir(directory)
        with open_chat_page(browser, flows, db=directory / "server.db", settings=settings, allow_edits=True) as chat:
            yield chat


def inspect_clerk(chat, flow_name):
    open_flow(chat, flow_name)
    chat.send_question("Hello")
    chat.wait_for_state("finished")
    chat.get_node("Clerk").click()


def fill_prompt(chat, text):
    chat.get_button("Edit and rerun").click()
    dialog = chat.page.get_by_role("dialog", name="Edit and rerun Clerk")
    expect(dialog.locator(":focus")).to_have_value(PROMPT)
    dialog.locator(":focus").fill(text)
    return dialog


def test_inspector_shows_each_model_call_exactly(chat, model):
    calculator_rule = {"offered": "calculator", "times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}
    model.set_rules(calculator_rule, {"text": "It is 42."})
    inspect_clerk(chat, "sequential")

    assert read_model_calls(chat) == list(map(format_request, model.requests[1:]))
    expect(chat.inspector.get_by_role("list", name="Reply")).to_contain_text(["6*7", "It is 42."])
    expect(chat.inspector.locator(".model-call > summary").first).to_contain_text("10 in · 5 out · $0.0000045 · ")
    expect(chat.inspector.locator("b")).to_have_count(0)


def test_model_calls_before_an_approval_stay_visible_after_it(chat, model):
    model.set_rules({"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}, {"text": "Noted."})
    open_flow(chat, "approval")
    chat.send_question("Hello")
    chat.wait_for_state("paused")
    chat.get_button("Yes").click()
    chat.wait_for_state("finished")
    chat.get_node("Payer").click()
    later_calls = read_model_calls(chat)
    chat.inspector.get_by_label("Run", exact=True).select_option("Run 1 of 2 · paused")
    assert read_model_calls(chat) + later_calls == list(map(format_request, model.requests))
    expect(chat.page.locator("#timeline .totals")).to_contain_text(f"{15 * len(model.requests)} tokens")


@pytest.mark.parametrize("kind", ["sequential", "team"])
def test_retry_keeps_the_edges_tokens_and_model_calls_from_before_the_failure(chat, model, kind):
    tool_call = {"when": PROMPT, "times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}
    model.set_rules(tool_call, {"when": PROMPT, "times": 1, "status": 400})
    open_flow(chat, kind)
    chat.send_question("Hello")
    chat.get_button("Try again").click()
    chat.wait_for_state("finished")
    assert not {"idle", "skipped"} & set(chat.get_states().values())
    expected_tokens = f"{15 * (len(model.requests) - 1)} tokens"
    expect(chat.page.locator("#timeline .totals")).to_contain_text(expected_tokens)
    expect(chat.turn.locator("summary").first).to_contain_text(expected_tokens)

    chat.get_node("Clerk").click()
    later_calls = read_model_calls(chat)
    chat.inspector.get_by_label("Run", exact=True).select_option("Run 1 of 2 · failed")
    clerk_requests = [request for request in model.requests if PROMPT in flowise.get_request_text(request)]
    assert read_model_calls(chat) + later_calls == list(map(format_request, clerk_requests))


def test_parallel_workers_are_named_and_keep_their_equal_replies(chat, model):
    decisions = (["head_cook", "baker"], ["FINISH"])
    model.set_rules(*({"when": "[boss]", "times": 1, "data": {"next": names}} for names in decisions), {"text": "Yes."})
    open_flow(chat, "parallel")
    chat.send_question("Hello")
    chat.wait_for_state("finished")
    expect(chat.turn.locator(".next")).to_have_text(["→ Head Cook, Baker", "→ Finish"])
    expect(chat.turn.get_by_text("Yes.")).to_have_count(2)  # The last reply is shown only as the answer.
    expected_states = {"Boss > Head Cook": "active", "Boss > Baker": "active", "Boss > Idler": "skipped"}
    assert chat.get_states().items() >= expected_states.items()


def test_model_calls_of_an_old_turn_are_loaded_on_demand(chat, model):
    for _ in range(21):
        chat.server.post_prediction("chain", chatId="long").raise_for_status()
    open_flow(chat, "chain", "long")
    chat.page.locator(".step-details > summary").first.click()
    chat.get_node("Clerk").click()
    expect(chat.inspector.locator(".model-call")).to_have_count(1)
    assert read_model_calls(chat) == [format_request(model.requests[0])]


@pytest.mark.parametrize("kind", build_clerk_flows())
def test_edited_step_is_rerun_in_a_fork_beside_the_original(chat, model, kind):
    model.set_rules(*RULES)
    inspect_clerk(chat, kind)
    original_url, request_count = chat.page.url, len(model.requests)
    dialog = fill_prompt(chat, "Be brief.")
    chat.get_button("Rerun in a fork").click()

    expect(dialog.get_by_role("region", name="Rerun").locator(".markdown").first).to_have_text("Short.")
    expect(dialog.get_by_role("region", name="Original").locator(".markdown").first).to_have_text("Long.")
    first_request, *later_requests = model.requests[request_count:]
    assert "Be brief." in flowise.get_request_text(first_request)
    assert PROMPT not in flowise.get_request_text(first_request)
    assert len(later_requests) == (kind == "team")

    dialog.get_by_role("link", name="Open the fork").click()
    expect(chat.answer).to_have_text("Short.")
    assert not {"idle", "skipped"} & {state for name, state in chat.get_states().items() if "calculator" not in name}
    chat.page.go_back()
    expect(chat.answer).to_have_text("Long.")
    assert chat.page.url == original_url


@pytest.mark.parametrize("kind", ["sequential", "agentflow", "workflow"])
def test_changed_question_repeats_the_turn_from_its_first_step(chat, model, kind):
    inspect_clerk(chat, kind)
    model.set_rules({"text": "Farewell."})
    chat.get_button("Edit and rerun").click()
    question = chat.page.get_by_role("textbox", name="Question", exact=True)
    expect(question).to_have_value("Hello")
    question.fill("Goodbye")
    chat.get_button("Rerun in a fork").click()
    chat.page.get_by_role("link", name="Open the fork").click()
    expect(chat.page.locator(".question")).to_have_text("Goodbye")
    expect(chat.answer).to_have_text("Farewell.")
    assert ["Goodbye" in flowise.get_request_text(request) for request in model.requests] == [True, True]


def test_failed_rerun_shows_its_error(chat, model):
    model.set_rules(*RULES)
    inspect_clerk(chat, "chain")
    dialog = fill_prompt(chat, "Fail.")
    chat.get_button("Rerun in a fork").click()
    expect(dialog.get_by_role("region", name="Rerun").locator(".error")).to_contain_text('"Clerk"')
    chat.page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)


def test_edit_is_saved_unless_the_file_has_changed(chat, model, directory):
    path = directory / "flows/saved.json"
    expected_export = json.loads(path.read_text().replace(PROMPT, "Be brief."))
    model.set_rules(*RULES)
    inspect_clerk(chat, "saved")
    dialog = fill_prompt(chat, "Be brief.")
    chat.get_button("Save to the file").click()
    expect(dialog.get_by_role("status")).to_have_text("Saved to the flow's file.")
    assert json.loads(path.read_text()) == expected_export
    assert chat.server.post_prediction("saved").json()["text"] == "Short."

    path.write_text(external_text := path.read_text().replace("Be brief.", "Be kind."))
    dialog.locator("textarea.prompt").first.fill("Be rude.")
    chat.get_button("Save to the file").click()
    expect(dialog.get_by_role("alert")).to_contain_text("has changed since the editor opened")
    expect(dialog.locator("textarea.prompt").first).to_have_value("Be rude.")
    assert path.read_text() == external_text
    chat.page.keyboard.press("Escape")


def test_key_without_operator_role_sees_no_prompt(browser, model, monkeypatch):
    monkeypatch.setenv("ADA_KEY", "for-ada")
    settings = {"server": {"keys": {"ada": {"env": "ADA_KEY"}}}}
    with open_chat_page(browser, {"agentflow": build_clerk_flows()["agentflow"]}, settings=settings) as chat:
        chat.page.get_by_label("API key", exact=True).first.press_sequentially("for-ada\n")
        inspect_clerk(chat, "agentflow")
        expect(chat.inspector).to_contain_text("Prompts are shown only to an operator.")
        expect(chat.inspector).not_to_contain_text("at length")
        expect(chat.get_button("Edit and rerun")).to_have_count(0)
