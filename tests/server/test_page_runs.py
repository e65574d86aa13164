"""Tests in Chromium that a run belongs to its conversation, and that the page follows the server."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support import flowise
from tests.support.fastgpt import FastGPTBuilder
from tests.support.page import open_chat_page, serve_gate
from tests.support.server import build_approval_flow, save_flows, serve_flows, wait_until


@pytest.fixture
def gate():
    with serve_gate() as server:
        yield server


def build_gated_flow(gate):
    builder = FastGPTBuilder()
    request = builder.add_http(gate.url, builder.add_answer("Before", builder.start), method="GET", id="call")
    builder.add_answer(f"After {builder.question}", request)
    return builder


def build_echo_flow(prefix="You said", **options):
    builder = FastGPTBuilder()
    builder.add_answer(f"{prefix} {builder.question}", builder.start, **options)
    return builder


def test_run_continues_through_reload_new_conversation_and_flow_picker(browser, gate):
    with open_chat_page(browser, {"gated": build_gated_flow(gate), "other": build_echo_flow()}) as chat:

        def expect_running_turn():
            expect(chat.page.locator(".question")).to_have_text("Slow")
            expect(chat.turn.locator("li[data-state=running]")).to_contain_text("call")
            expect(chat.answer).to_have_text("Before")

        chat.send_question("Slow")
        expect_running_turn()
        chat.page.reload()
        expect_running_turn()

        chat.page.get_by_label("Flow", exact=True).press("ArrowDown")
        expect(chat.page.locator(".welcome h2")).to_have_text("other")
        chat.page.keyboard.press("ArrowUp")
        expect_running_turn()

        chat.get_button("New conversation").click()
        chat.get_button("Conversations").click()
        expect(chat.page.locator("#history small")).to_contain_text("running")
        chat.page.locator("#history .open", has_text="Slow").click()
        expect_running_turn()
        gate.is_open.set()
        chat.wait_for_state("finished")
        expect(chat.answer).to_have_text("Before After Slow")
        assert gate.request_count == 1


def test_double_click_does_not_stop_and_stopped_turn_resumes_after_reload(browser, gate):
    with open_chat_page(browser, {"gated": build_gated_flow(gate)}) as chat:
        stop_requests = []
        chat.page.on("request", lambda request: "/stop" in request.url and stop_requests.append(request))
        chat.message_box.fill("Slow")
        chat.get_button("Send").dblclick(delay=50)
        expect(chat.turn.locator("li[data-state=running]")).to_contain_text("call")
        assert not stop_requests

        chat.get_button("Stop").click()
        expect(chat.turn).to_contain_text("Stopped. The model will not see this message")
        chat.page.reload()
        expect(chat.turn).to_contain_text("Stopped. The model will not see this message")
        expect(chat.turn.locator(".steps")).to_contain_text("call")
        gate.is_open.set()
        chat.get_button("Try again").click()
        chat.wait_for_state("finished")
        expect(chat.page.locator(".question")).to_have_text("Slow")
        expect(chat.turn).not_to_contain_text("will not see")


def test_answered_approval_stays_closed_and_shows_its_note(browser, model):
    call = {"times": 1, "offered": "calculator", "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}
    model.set_rules(call, {"text": "May I?"})
    with open_chat_page(browser, {"pay": build_approval_flow()}) as chat:
        chat.send_question("Pay")
        chat.page.get_by_label("Note").fill("<b>Just once</b>")
        model.set_rules({"delay": 60, "text": "Late.", "times": 1}, {"text": "Paid."})
        chat.get_button("Yes").click()
        wait_until(lambda: model.requests)
        chat.page.reload()
        expect(chat.turn.locator("li[data-state=running]")).to_contain_text("Payer")
        expect(chat.page.locator(".pause")).to_have_count(0)
        expect(chat.turn.locator(".feedback")).to_have_text("Note: <b>Just once</b>")

        chat.get_button("Stop").click()
        chat.get_button("Try again").click()
        chat.wait_for_state("finished")
        chat.page.reload()
        expect(chat.page.locator(".question")).to_have_text(["Pay", "Yes"])
        expect(chat.turn.locator(".feedback")).to_have_text("Note: <b>Just once</b>")


def test_retry_neither_repeats_a_turn_nor_shows_another_answer(browser, model):
    model.set_rules({"last": "Fail", "status": 400}, {"last": "Lost", "text": "Found."}, {"text": "Other."})
    with open_chat_page(browser, {"chat": flowise.build_chat()}) as chat:
        chat.page.route("**/revisions?*", lambda route: route.abort())

        def drop_response(route):
            route.fetch()
            route.abort()

        chat.page.route("**/turns?*", drop_response, times=1)
        chat.send_question("Lost")
        chat.get_button("Try again").click()
        expect(chat.answer).to_have_text("Found.")
        assert len(model.requests) == 1

        chat.page.route("**/turns?*", lambda route: route.abort(), times=1)
        chat.send_question("Fail")
        chat.wait_for_state("disconnected")
        chat.get_button("Try again").click()
        chat.wait_for_state("failed")

        chat.server.post_prediction("chat", "Second", chatId=chat.session)
        chat.get_button("Try again").click()
        expect(chat.page.locator(".question")).to_have_text(["Lost", "Fail", "Second"])
        expect(chat.page.locator(".answer")).to_have_text(["Found.", "", "Other."])

        chat.server.post_prediction("chat", "Third", chatId=chat.session)
        chat.send_question("Unseen")
        expect(chat.page.locator("#refusal")).to_contain_text("was not sent")
        expect(chat.message_box).to_have_value("Unseen")
        expect(chat.turn.locator(".question")).to_have_text("Third")


def test_refused_message_returns_to_the_message_box(browser):
    with open_chat_page(browser, {"chat": flowise.build_chat()}) as chat:
        chat.send_question("No key")
        expect(chat.page.locator("#refusal")).to_contain_text("OPENAI_API_KEY")
        chat.page.reload()
        expect(chat.message_box).to_have_value("No key")


def test_run_of_an_api_client_is_shown_and_can_be_stopped(browser, gate):
    with open_chat_page(browser, {"gated": build_gated_flow(gate)}) as chat, ThreadPoolExecutor() as pool:
        chat.open_session("gated", "api")
        prediction = pool.submit(chat.server.post_prediction, "gated", "From a script", chatId="api")
        expect(chat.turn).to_contain_text("From a scriptWorking for another client")
        chat.get_button("Stop").click()
        chat.wait_for_state("stopped")
        assert prediction.result().status_code == 409


def test_run_that_a_crash_interrupted_can_be_resumed(browser, gate):
    flows = {"gated": build_gated_flow(gate)}
    with serve_flows(flows) as server:
        with server.stream("POST", "/page/flows/gated/turns", json={"question": "Slow", "session": "s"}):
            wait_until(lambda: server.get("/page/flows/gated/sessions").json()["sessions"])
        with closing(sqlite3.connect("server.db")) as source, closing(sqlite3.connect("crashed.db")) as copy:
            source.backup(copy)
        gate.is_open.set()
    with open_chat_page(browser, flows, db="crashed.db") as chat:
        chat.open_session("gated", "s")
        expect(chat.turn.get_by_role("alert")).to_contain_text("interrupted")
        chat.get_button("Try again").click()
        expect(chat.answer).to_contain_text("After Slow")
        expect(chat.page.locator(".question")).to_have_text("Slow")


def test_page_follows_edits_of_the_flow_and_the_connection(browser):
    with open_chat_page(browser, {"echo": build_echo_flow(id="first")}) as chat:
        alert, outdated_notes = chat.page.locator("#alert"), chat.page.locator(".outdated")
        chat.send_question("One")
        chat.wait_for_state("finished")
        chat.message_box.fill("Two")
        (save_flows("flows") / "echo.json").write_text("{")
        expect(alert).to_contain_text("the version before it runs")
        expect(outdated_notes).to_have_count(0)

        save_flows("flows", echo=build_echo_flow("I heard", id="second"), new=build_echo_flow())
        expect(chat.get_node("second")).to_be_visible()
        expect(alert).to_be_hidden()
        expect(chat.page.locator("#flows option")).to_have_text(["echo", "new"])
        chat.message_box.press("Enter")
        expect(chat.answer).to_have_text("I heard Two")
        chat.wait_for_state("finished")
        expect(outdated_notes).to_have_count(1)
        expect(chat.page.locator(".turn").first).to_contain_text("another version")

        chat.page.context.set_offline(True)
        expect(alert).to_contain_text("cannot be reached")
        chat.page.context.set_offline(False)
        expect(alert).to_be_hidden()


def test_older_conversations_are_listed_once(browser):
    with open_chat_page(browser, {"echo": build_echo_flow()}) as chat:
        for number in range(53):
            chat.server.post_prediction("echo", f"Q{number}", chatId=str(number))
        chat.get_button("Conversations").click()
        expect(chat.page.locator("#history li")).to_have_count(50)
        chat.server.post_prediction("echo", "Newer", chatId="newer")
        chat.get_button("Show older ones").dblclick()
        expect(chat.page.locator("#history strong")).to_have_text([f"Q{number}" for number in range(52, -1, -1)])


def test_api_key_can_be_changed_and_forgotten(browser, monkeypatch):
    monkeypatch.setenv("ADA_KEY", "for-ada")
    monkeypatch.setenv("BOB_KEY", "for-bob")
    keys = {"ada": {"env": "ADA_KEY", "flows": ["ada"]}, "bob": {"env": "BOB_KEY", "flows": ["bob"]}}
    flows = {"ada": build_echo_flow(), "bob": build_echo_flow()}
    with open_chat_page(browser, flows, settings={"server": {"keys": keys}}) as chat:
        key_input, title = chat.page.get_by_label("API key", exact=True), chat.page.locator(".welcome h2")
        key_input.press_sequentially("for-ada\n")
        chat.get_button("Change or forget the key").click()
        chat.get_button("Cancel").click()
        expect(title).to_have_text("ada")
        chat.get_button("Change or forget the key").click()
        key_input.press_sequentially("for-bob\n")
        expect(title).to_have_text("bob")
        chat.get_button("Change or forget the key").click()
        chat.get_button("Forget the key").click()
        expect(title).to_have_count(0)
        expect(chat.page.get_by_text("This server asks for an API key")).to_be_visible()


def test_canvas_is_near_the_message_box_after_a_large_run(browser):
    builder = FastGPTBuilder()
    last_node = builder.start
    for index in range(47):
        last_node = builder.add_text("On", last_node, id=f"n{index}")
    with open_chat_page(browser, {"wide": builder}) as chat:
        chat.send_question("Go")
        chat.wait_for_state("finished")
        for key in ("Shift+Tab", "Shift+Tab", "End", "ArrowUp"):
            chat.page.keyboard.press(key)
        expect(chat.turn.locator(".agent:focus strong")).to_have_text("n45")
        expect(chat.turn.locator(".agent[tabindex='0']")).to_have_count(1)
        for key in ("/", "Shift+Tab", "Enter"):
            chat.page.keyboard.press(key)
        expect(chat.page.locator("#canvas .node:focus")).to_have_count(1)


def test_dry_run_conversations_survive_a_restart():
    flows = {"chat": flowise.build_chat()}
    with serve_flows(flows, db=None, dry_run=True) as server:
        server.post_prediction("chat", "Remember me", chatId="s")
    with closing(sqlite3.connect("orchestrator.db.dry-run")) as database:
        assert database.execute("SELECT session FROM canvas_turns").fetchall() == [("s",)]
    with serve_flows(flows, db=None, dry_run=True) as server:
        assert server.get("/page/flows/chat/turns?session=s").json()[0]["question"] == "Remember me"


def test_second_turn_and_excess_run_are_refused_and_deletion_stops_the_run(gate):
    with serve_flows({"gated": build_gated_flow(gate)}, settings={"server": {"runs": 1}}) as server:
        path = "/page/flows/gated/turns"
        with server.stream("POST", path, json={"question": "Slow", "session": "s"}) as response:
            wait_until(lambda: gate.request_count)
            assert [server.post(path, json={"session": name}).status_code for name in "st"] == [409, 429]
            assert server.get("/page/flows/gated/stream?session=s&after=1").status_code == 404
            server.delete(f"{path}?session=s")
            assert "aborted" in json.loads(response.read().rpartition(b"data:")[2])["message"]
        assert server.get("/page/flows/gated/sessions").json()["sessions"] == []
