"""Tests the page in Chromium with FastGPT workflows and Agentflow V2."""

import pytest
from playwright.sync_api import expect

from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder, get_variable_ref
from tests.support.page import open_chat_page

pytestmark = pytest.mark.slow


def test_choice_and_form_pauses_are_answered(browser):
    builder = FastGPTBuilder()
    choice = builder.add_user_select("Eat **here**?", ["Here", "Away"], builder.start, id="where")
    builder.add_answer("Goodbye", choice.select_handle("Away"), id="bye")
    sides = [{"value": "Rice"}, {"value": "Beans"}]
    fields = [
        {"key": "guests", "label": "Guests", "type": "numberInput", "valueType": "number", "required": True},
        {"key": "sides", "label": "Sides", "type": "multipleSelect", "valueType": "arrayString", "list": sides},
        {"key": "pin", "label": "PIN", "type": "password"},
    ]
    form = builder.add_form("Your order", fields, choice.select_handle("Here"), id="order", outputs=["guests", "sides"])
    builder.add_answer(f"{form['guests']} with {form['sides']}", form, id="confirm")
    with open_chat_page(browser, {"diner": builder}) as chat:
        chat.send_question("Lunch")
        expect(chat.page.get_by_role("group", name="where")).to_be_focused()
        expect(chat.page.locator(".pause strong")).to_have_text("here")
        chat.page.keyboard.press("Tab")
        chat.page.keyboard.press("Enter")

        expect(chat.page.get_by_label("Guests")).to_be_focused()
        assert (
            chat.get_states().items() >= {"where > order": "active", "where > bye": "skipped", "bye": "skipped"}.items()
        )
        chat.get_button("Submit").click()  # Nothing is sent while a required field is empty.
        chat.page.get_by_label("Guests").fill("3")
        chat.page.get_by_label("Beans").check()
        chat.page.get_by_label("PIN").press_sequentially("top secret\n")
        expect(chat.answer).to_have_text('3 with ["Beans"]')
        chat.wait_for_state("finished")

        chat.page.reload()
        expect(chat.page.locator(".question")).to_have_text(["Lunch", "Here", "Guests: 3 Sides: Beans PIN: ••••"])
        expect(chat.page.locator(".row .name")).to_have_text(["start", "where", "order", "confirm"])
        chat.get_node("confirm").click()
        expect(chat.inspector).to_contain_text('3 with ["Beans"]')
        session = chat.page.url.partition("session=")[2]
        assert "top secret" not in chat.server.get(f"/page/flows/diner/turns?session={session}").raise_for_status().text


def test_single_steps_accumulate_in_one_turn(browser):
    builder = FastGPTBuilder()
    builder.add_answer(
        "Three", builder.add_answer("Two", builder.add_answer("One", builder.start, id="a"), id="b"), id="c"
    )
    with open_chat_page(browser, {"count": builder}) as chat:
        chat.page.get_by_label("Step", exact=True).check()
        chat.send_question("Go")
        expect(chat.get_button("Next step")).to_be_focused()
        assert chat.get_states().items() >= {"start": "finished", "a": "paused", "b": "idle"}.items()
        chat.page.keyboard.press("Enter")
        expect(chat.page.locator(".pause")).to_contain_text("Next: b")
        expect(chat.answer).to_have_text("One")

        chat.page.reload()
        chat.get_button("Run to the end").click()
        chat.wait_for_state("finished")
        expect(chat.page.locator(".turn")).to_have_count(1)
        expect(chat.answer).to_have_text("One Two Three")
        expect(chat.page.locator(".row .name")).to_have_text(["start", "a", "b", "c"])


def test_variables_are_sent_when_the_user_changes_them(browser):
    builder = FastGPTBuilder(
        {"key": "name", "label": "Name", "required": True},
        {"key": "visits", "label": "Visits", "type": "numberInput", "valueType": "number", "defaultValue": 0},
        {"key": "token", "label": "Token", "type": "password", "defaultValue": "swordfish"},
    )
    builder.add_answer(
        f"{get_variable_ref('name')} {get_variable_ref('visits')}", builder.add_increment("visits", builder.start)
    )
    export = builder.to_export()
    export["chatConfig"]["welcomeText"] = "Welcome *back*"
    with open_chat_page(browser, {"door": export}) as chat:
        expect(chat.page.locator(".welcome em")).to_have_text("back")
        assert "swordfish" not in chat.server.get("/page/flows/door").text
        chat.page.get_by_label("Name").fill("Ada")
        chat.page.get_by_label("Visits").fill("5")
        for expected_answer in ("Ada 6", "Ada 7"):
            chat.send_question("Hello")
            expect(chat.answer).to_have_text(expected_answer)
            chat.wait_for_state("finished")


def test_agentflow_submits_start_form_iterates_and_pauses(browser):
    fields = [{"name": "cities", "label": "Cities"}]
    flow = AgentflowBuilder(startInputType="formInput", formTitle="Plan a trip", formInputTypes=fields)
    iteration = flow.add_iteration("{{ $form.cities }}", flow.start)
    flow.add_reply("Visit {{ $iteration }}", inside=iteration, label="Stop")
    human_input = flow.add_human_input(iteration, label="Traveller")
    flow.add_reply("Booked", human_input[0], label="Book")
    flow.add_reply("Dropped", human_input[1], label="Drop")
    with open_chat_page(browser, {"trip": flow}) as chat:
        expect(chat.page.locator(".welcome")).to_contain_text("Plan a trip")
        chat.page.get_by_label("Cities").press_sequentially('["Oslo", "Rome"]\n')
        chat.get_button("Proceed").click()
        expect(chat.answer).to_have_text("Booked")
        chat.wait_for_state("finished")
        assert chat.get_states().items() >= {"Traveller > Book": "active", "Traveller > Drop": "skipped"}.items()

        container_box, card_box = chat.get_node("iteration").bounding_box(), chat.get_node("Stop").bounding_box()
        for start, size in (("x", "width"), ("y", "height")):
            assert (
                container_box[start]
                < card_box[start]
                < card_box[start] + card_box[size]
                < container_box[start] + container_box[size]
            )
        chat.get_node("Stop").click()
        expect(chat.inspector).to_contain_text("Visit Rome")
        chat.inspector.get_by_label("Run").select_option("Run 1 of 2")
        expect(chat.inspector).to_contain_text("Visit Oslo")


def test_viewport_follows_running_node_in_wide_flow(browser):
    builder = FastGPTBuilder()
    last_node = builder.start
    for index in range(30):
        last_node = builder.add_text("On", last_node, id=f"n{index}")
    with open_chat_page(browser, {"wide": builder}) as chat:
        expect(chat.get_node("start")).to_be_in_viewport()
        expect(chat.get_node("n29")).not_to_be_in_viewport()
        chat.send_question("Go")
        expect(chat.get_node("n29")).to_be_in_viewport(ratio=1)
        chat.get_button("Fit the flow").click()
        expect(chat.get_node("start")).to_be_in_viewport()
        expect(chat.get_node("n29")).to_be_in_viewport()
