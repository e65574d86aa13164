"""Tests in Chromium the page's uploads, forms, variables and stepping."""

import base64
from pathlib import Path

from playwright.sync_api import expect

from tests.support import flowise
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder, get_variable_ref
from tests.support.page import open_chat_page
from tests.support.server import serve_flows

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
PNG_URL = f"data:image/png;base64,{PNG}"
TRANSFER_SCRIPT = """(target, [eventType, name, type, content]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(content), (byte) => byte.charCodeAt(0))], name, {type}));
    const options = {bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer};
    target.dispatchEvent(new (eventType === "paste" ? ClipboardEvent : DragEvent)(eventType, options));
}"""


def build_text_file(name, text):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode()}


def add_file_reader(builder, urls, after):
    reader = builder.add_node("readFiles", after, fileUrlList=urls, outputs=["system_text"])
    return builder.add_answer(f"{reader['system_text']}", reader)


def test_attached_pasted_and_dropped_files_reach_the_model_and_stay_visible(browser, model):
    with open_chat_page(browser, {"chat": flowise.build_chat()}) as chat:
        with chat.page.expect_file_chooser() as chooser:
            chat.get_button("Attach files").click()
        chooser.value.set_files([build_text_file("<b>notes.txt", "Otters"), build_text_file("empty.txt", "")])
        chat.message_box.evaluate(TRANSFER_SCRIPT, ["paste", "dot.png", "image/png", PNG])
        chat.page.locator(".turns").evaluate(TRANSFER_SCRIPT, ["drop", "more.md", "", "QmVhdmVycw=="])
        chat.page.locator(".turns").evaluate(TRANSFER_SCRIPT, ["drop", "setup.exe", "", "AA=="])
        expect(chat.page.locator("#attachments .error")).to_contain_text("setup.exe was not attached")

        chat.send_question("Read these")
        expect(chat.page.locator("#refusal")).to_contain_text("empty.txt")
        expect(chat.message_box).to_have_value("Read these")
        chat.get_button("Remove empty.txt").click()
        chat.page.keyboard.press("Enter")
        chat.wait_for_state("finished")
        [request] = model.requests
        assert all(text in str(request["messages"]) for text in ("Otters", "Beavers", PNG_URL))

        remote_image = {"type": "url", "mime": "image/png", "data": "https://example.com/a.png"}
        uploads = [{"name": "api.png", "mime": "image/png", "data": PNG_URL}, remote_image]
        chat.server.post_prediction("chat", "And these", chatId=chat.session, uploads=uploads)
        chat.page.reload()
        expected_names = ["<b>notes.txt", "dot.png", "more.md", "api.png", "https://example.com/a.png"]
        expect(chat.page.locator(".turn .upload")).to_have_text(expected_names)
        for name in ("dot.png", "api.png"):
            expect(chat.page.get_by_role("img", name=name)).to_have_js_property("naturalWidth", 1)


def test_fastgpt_files_are_read_from_a_message_a_variable_and_a_form(browser):
    builder = FastGPTBuilder({"key": "notes", "label": "Notes", "type": "file", "valueType": "arrayString"})
    last_node = add_file_reader(builder, builder.start["userFiles"], builder.start)
    last_node = add_file_reader(builder, get_variable_ref("notes"), last_node)
    field = {"key": "cv", "label": "CV", "type": "fileSelect", "required": True, "maxFiles": 1}
    form = builder.add_form("Attach", [field], last_node, outputs=["cv"])
    add_file_reader(builder, form["cv"], form)
    export = builder.to_export()
    export["chatConfig"]["fileSelectConfig"] = {"canSelectFile": True, "maxFiles": 2}
    with open_chat_page(browser, {"files": export}) as chat:
        chat.page.get_by_text("Variables", exact=True).click()
        chat.page.get_by_label("Notes").set_input_files(build_text_file("my notes.txt", "Variable text"))
        expect(chat.get_button("Remove my notes.txt")).to_be_visible()
        chat.page.locator("#attachments input").set_input_files(build_text_file("mail.txt", "Message text"))
        chat.send_question("")
        expect(chat.answer.locator("p")).to_have_text(["Message text", "Variable text"])

        chat.page.get_by_label("CV").set_input_files(
            [build_text_file(name, "Form text") for name in ("a.txt", "b.txt")]
        )
        expect(chat.turn.get_by_role("alert")).to_contain_text("b.txt was not attached: the limit is 1 file")
        chat.get_button("Submit").click()
        expect(chat.answer).to_contain_text("Form text")
        chat.page.reload()
        expect(chat.page.locator(".turn .upload")).to_have_text(["mail.txt", "my notes.txt", "a.txt"])
        expect(chat.page.locator("#variables .upload")).to_have_text("my notes.txt")


def test_server_refuses_files_that_the_flow_does_not_accept():
    builder = FastGPTBuilder()
    builder.add_answer("Hello", builder.start)
    exports = {"none": builder.to_export(), "one": builder.to_export()}
    exports["one"]["chatConfig"]["fileSelectConfig"] = {"canSelectImg": True, "maxFiles": 1}
    image = {"name": "a.png", "mime": "image/png", "data": PNG_URL}
    document = {"name": "a.txt", "data": f"data:text/plain;base64,{base64.b64encode(b'Text').decode()}"}
    with serve_flows(exports) as server:
        for flow, uploads, expected_message in [
            ("none", [image], "Send only text"),
            ("one", [document], "Attach one of: image/*"),
            ("one", [image, image], "the flow accepts 1"),
        ]:
            response = server.post(f"/page/flows/{flow}/turns", json={"uploads": uploads})
            assert (response.status_code, expected_message in response.json()["message"]) == (400, True)
        assert server.get("/page/flows/one/image?session=s&turn=1&index=0").status_code == 404


def test_form_checks_its_limits_and_keeps_entries_that_the_server_refuses(browser):
    june = {"timeRangeStart": "2030-06-01T00:00:00Z", "timeRangeEnd": "2030-06-30T00:00:00Z"}
    fields = [
        {"key": "name", "label": "Name", "required": True, "maxLength": 5, "description": "As on the card"},
        {"key": "guests", "label": "Guests", "type": "numberInput", "valueType": "number", "min": 1, "max": 8},
        {"key": "day", "label": "Day", "type": "timePointSelect", "timeGranularity": "day", **june},
        {"key": "stay", "label": "Stay", "type": "timeRangeSelect", "timeGranularity": "minute"},
        {"key": "wish", "label": "Wish", "defaultValue": "Window"},
    ]
    builder = FastGPTBuilder()
    form = builder.add_form("Book", fields, builder.start, outputs=["day", "stay", "wish"])
    builder.add_answer(f"{form['day']} ({form['wish']}) {form['stay']}", form)
    with open_chat_page(browser, {"booking": builder}) as chat:
        chat.send_question("Table")
        card = chat.page.locator(".pause")
        expect(card.get_by_label("Name")).to_have_accessible_description("As on the card · At most 5 characters")
        card.get_by_label("From").fill("2030-06-02T18:00")
        for label, invalid_values, valid_value in [
            ("Name", ["  ", "Adelheid"], "Ada"),
            ("Guests", ["0", "9"], "2"),
            ("Day", ["2030-07-01"], "2030-06-30"),
        ]:
            for value in invalid_values:
                card.get_by_label(label).fill(value)
                assert not card.get_by_label(label).evaluate("input => input.validity.valid"), value
            card.get_by_label(label).fill(valid_value)
        for end_time in ("", "2030-06-01T18:00"):
            card.get_by_label("To", exact=True).fill(end_time)
            assert not card.locator("form").evaluate("form => form.checkValidity()")
        card.get_by_label("To", exact=True).fill("2030-06-03T09:30")
        card.get_by_label("Wish").clear()

        card.get_by_label("Guests").evaluate("input => input.removeAttribute('max')")
        card.get_by_label("Guests").fill("9")
        chat.get_button("Submit").click()
        expect(chat.page.locator("#refusal p")).to_have_text('"Guests" must be at most 8.')
        expect(card.get_by_label("Name")).to_have_value("Ada")
        expect(chat.page.locator(".question")).to_have_text("Table")

        chat.send_question("Never mind")
        expect(chat.page.locator("#refusal")).to_contain_text("was not sent")
        card.get_by_label("Guests").fill("8")
        chat.get_button("Submit").click()
        chat.wait_for_state("finished")
        expect(chat.answer).to_contain_text("2030-06-30T00:00:00.000")
        expect(chat.answer).to_contain_text('() ["2030-06-02T18:00:00.000')
        expect(chat.message_box).to_have_value("Never mind")


def test_second_click_on_submit_does_not_answer_the_next_card(browser):
    with open_chat_page(browser, Path(__file__).parents[2] / "examples/fastgpt/booking.json", dry_run=True) as chat:
        chat.send_question("A table, please")
        chat.page.get_by_label("Name").fill("Ada")
        chat.get_button("Submit").click()
        chat.page.locator(".pause.choice button").first.hover()
        chat.page.mouse.down(click_count=2)
        chat.page.mouse.up(click_count=2)
        assert chat.page.locator(".question").count() == 2

        chat.send_question("Neither")
        expect(chat.page.locator("#refusal")).to_contain_text("Reply with one of")
        expect(chat.message_box).to_have_value("Neither")


def test_variables_show_stored_values_and_can_be_cleared(browser):
    builder = FastGPTBuilder(
        {"key": "city", "label": "City", "defaultValue": "Oslo"},
        {"key": "age", "label": "Years", "type": "numberInput", "valueType": "number", "max": 120},
        {"key": "visits", "label": "Visits", "type": "numberInput", "valueType": "number", "defaultValue": 0},
        {"key": "token", "label": "Token", "type": "password", "required": True},
    )
    text = "({}) ({}) {}".format(*map(get_variable_ref, ("city", "age", "visits")))
    builder.add_answer(text, builder.add_increment("visits", builder.start))
    export = builder.to_export()
    export["chatConfig"]["welcomeConfig"] = {"welcomeText": "Ask:\n[Who?]\n[Why?]()", "welcomeQuestions": ["How?"]}
    with open_chat_page(browser, {"door": export}) as chat:
        city, age, visits, token = (chat.page.get_by_label(label) for label in ("City", "Years", "Visits", "Token"))
        expect(chat.page.locator(".quick-question")).to_have_text(["Who?", "Why?", "How?"])
        city.fill("Rome")
        token.fill("swordfish")
        age.fill("121")
        chat.send_question("Hello")
        expect(age).to_be_focused()
        age.fill("36")
        chat.get_button("Who?").click()
        expect(chat.answer).to_have_text("(Rome) (36) 1")
        expect(chat.turn.locator(".question")).to_have_text("Who?")
        expect(visits).to_have_value("1")

        chat.page.reload()
        expect(city).to_have_value("Rome")
        expect(token).to_have_attribute("placeholder", "Stored")
        chat.page.get_by_text("Variables", exact=True).click()
        city.clear()
        age.clear()
        chat.send_question("Again")
        expect(chat.answer).to_have_text("() (null) 2")  # FastGPT formats an empty number as null.
        chat.page.reload()
        expect(visits).to_have_value("2")
        expect(city).to_have_value("")


def test_stepping_shows_variables_and_every_next_node_and_keeps_a_message(browser):
    builder = FastGPTBuilder({"key": "count", "type": "numberInput", "valueType": "number", "defaultValue": 0})
    increment = builder.add_increment("count", builder.start)
    for name in ("left", "right"):
        builder.add_answer(name, increment, id=name)
    agentflow = AgentflowBuilder(state={"stage": "new"})
    agentflow.add_reply("Done", agentflow.add_function("return 1", agentflow.start, update={"stage": "checked"}))
    with open_chat_page(browser, {"fork": builder, "staged": agentflow}) as chat:
        state = chat.page.locator(".pause .state > *")
        chat.page.get_by_label("Step", exact=True).check()
        chat.send_question("Go")
        expect(state).to_have_text(["count", "0"])
        chat.get_button("Next step").click()
        expect(state).to_have_text(["count", "1"])
        chat.page.reload()
        expect(state).to_have_text(["count", "1"])
        assert chat.get_states().items() >= {"left": "paused", "right": "paused"}.items()

        chat.send_question("Something else")
        expect(chat.message_box).to_have_value("Something else")
        chat.get_button("Abandon the run and send").click()
        chat.wait_for_state("finished")
        chat.page.reload()
        expect(chat.page.locator(".question")).to_have_text(["Go", "Something else"])
        expect(chat.page.locator(".turn").first).to_contain_text("Abandoned.")

        chat.page.get_by_label("Flow", exact=True).select_option("staged")
        expect(chat.page.locator(".welcome h2")).to_have_text("staged")
        chat.page.get_by_label("Step", exact=True).check()
        chat.send_question("Go")
        expect(state).to_have_text(["stage", "new"])
        chat.get_button("Next step").click()
        expect(state).to_have_text(["stage", "checked"])
