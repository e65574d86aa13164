"""Tests the page in Chromium with chatflows, teams and sequential flows."""

import itertools
import random

import pytest
from playwright.sync_api import expect

from tests.support import flowise
from tests.support.page import open_chat_page
from tests.support.server import save_flows

pytestmark = pytest.mark.slow

CALCULATOR_RULE = {"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}


def build_counting_team():
    canvas = flowise.FlowiseBuilder()
    counter = {"workerName": "Head Counter", "tools": [canvas.add_node("calculator")]}
    return flowise.build_team(counter, "Writer", "Idler", canvas=canvas)


def build_approval_flow():
    flow = flowise.SequentialBuilder()
    return flow.add_end(flow.add_agent("Clerk", tools=[flow.add_node("calculator")], interrupt=True))


def test_team_run_updates_canvas_states_and_streams_text(browser, model):
    writer_rule = {"when": "[Writer]", "text": "It is **42**, " + "truly " * 100 + "so.", "gap": 0.3}
    counter_rules = [CALCULATOR_RULE | {"when": "[Head Counter]"}, {"when": "[Head Counter]", "text": "I make it 42."}]
    model.set_rules(*flowise.build_routing_rules("head_counter", "writer"), *counter_rules, writer_rule)
    with open_chat_page(browser, {"team": build_counting_team()}) as chat:
        chat.send_question("What is six times seven?")
        expect(chat.turn.locator("li[data-state=running] .markdown strong")).to_have_text("42")
        assert chat.get_states().items() >= {"Writer": "running", "Boss > Writer": "flowing", "Idler": "idle"}.items()
        expect(chat.turn.locator(".steps > li").first).to_contain_text("Now head_counter.")

        model.rules[-1]["gap"] = 0
        chat.wait_for_state("finished")
        expect(chat.answer).to_contain_text("truly so.")
        expect(chat.turn.locator(".next")).to_have_text(["→ Head Counter", "→ Writer", "→ Finish"])
        expect(chat.page.locator(".row .name")).to_have_text(["Boss", "Head Counter", "Boss", "Writer", "Boss"])
        expected_states = {
            "Boss > Writer": "active",
            "Boss > Idler": "skipped",
            "Idler": "skipped",
            "chatOpenAI": "used",
        }
        assert chat.get_states().items() >= expected_states.items()

        chat.get_node("Head Counter").click()
        expect(chat.inspector.locator("dd")).to_contain_text(["finished", "s", "20", "10"])
        expected_values = ["[Head Counter]", "What is six times seven?", "Go, head_counter.", "6*7", "42"]
        expect(chat.inspector.locator(".model-call pre")).to_contain_text(expected_values)
        expect(chat.inspector.locator(".markdown")).to_have_text("I make it 42.")


@pytest.mark.parametrize(("label", "expected_tool_output"), [("Yes", "42"), ("No", "Too dear")])
def test_pending_approval_is_restored_after_reload(browser, model, label, expected_tool_output):
    model.set_rules(
        CALCULATOR_RULE | {"offered": "calculator"}, {"when": "[Clerk]", "text": "Noted."}, {"text": "May I?"}
    )
    with open_chat_page(browser, {"steps": build_approval_flow()}) as chat:
        chat.send_question("Add it up")
        chat.wait_for_state("paused")
        chat.page.reload()
        expect(chat.page.get_by_role("group", name="Clerk asks for approval")).to_contain_text("6*7")
        assert chat.get_states()["Clerk"] == "paused"

        chat.page.get_by_label("Note").fill("Too dear")
        chat.get_button(label).click()
        expect(chat.answer).to_have_text("Noted.")
        chat.wait_for_state("finished")
        assert chat.get_states().items() >= {"Start > Clerk": "active", "Clerk > End": "active"}.items()
        expect(chat.page.locator(".pause")).to_have_count(0)
    assert expected_tool_output in flowise.get_request_text(model.requests[-1])


def test_reopened_conversation_restores_traces_and_can_be_deleted(browser, model):
    flow = flowise.SequentialBuilder()
    condition = flow.add_condition(
        "Gate",
        flow.add_llm("Sorter"),
        selectedConditionFunctionTab="conditionFunction",
        conditionFunction="return $flow.input === 'Long' ? 'Far' : 'Near'",
    )
    flow.add_end(flow.add_llm("Closer", condition["Near"]), flow.add_llm("Detour", condition["Far"]))
    with open_chat_page(browser, {"steps": flow}) as chat:
        states_by_turn = []
        for turn_count, question in enumerate(["Long", "Short"], 1):
            chat.send_question(question)
            expect(chat.page.locator(".turn[data-state=finished]")).to_have_count(turn_count)
            states_by_turn.append(chat.get_states())
        assert [(states["Gate > Detour"], states["Gate > Closer"]) for states in states_by_turn] == [
            ("active", "skipped"),
            ("skipped", "active"),
        ]

        chat.get_button("New conversation").click()
        expect(chat.page.locator(".turn")).to_have_count(0)
        chat.get_button("Conversations").click()
        chat.page.locator("#history .open", has_text="Long").click()
        expect(chat.page.locator(".question")).to_have_text(["Long", "Short"])
        assert chat.get_states() == states_by_turn[1]
        chat.page.locator(".step-details > summary").first.click()
        assert chat.get_states() == states_by_turn[0]

        chat.page.on("dialog", lambda dialog: dialog.accept())
        chat.get_button("Conversations").click()
        chat.get_button('Delete "Long"').click()
        expect(chat.page.locator(".turn")).to_have_count(0)
        assert chat.server.get("/page/flows/steps/sessions").json()["sessions"] == []


def test_html_from_user_model_and_export_is_escaped(browser, model):
    html = '<img src="x" onerror="document.title=1"><script>document.title=1</script>'
    model.set_rules(*flowise.build_routing_rules("writer"), {"text": f"{html} *but* ![a chart](/chart.png)"})
    with open_chat_page(browser, {"team": flowise.build_team("Writer", supervisorName=html)}) as chat:
        chat.send_question(html)
        chat.wait_for_state("finished")
        chat.get_node(html).click()
        expect(chat.answer).to_have_text(f"{html} but Image: a chart")
        expect(chat.answer.locator("em")).to_have_text("but")
        expect(chat.turn.locator(".question")).to_have_text(html)
        expect(chat.inspector.locator("h2")).to_have_text(html)
        expect(chat.page.locator("main img, main script")).to_have_count(0)


def test_streamed_text_preserves_spaces_and_run_can_be_stopped(browser, model):
    text = " ".join(f"w{index}" for index in range(2000))
    model.set_rules({"text": text, "gap": 0.02, "times": 1}, {"text": "Whole."})
    with open_chat_page(browser, {"chat": flowise.build_chat()}) as chat:
        chat.send_question("Count")
        expect(chat.answer).to_contain_text("w40")
        chat.get_button("Stop").click()
        chat.wait_for_state("stopped")
        assert text.startswith(chat.answer.inner_text().strip())
        chat.get_button("Try again").click()
        expect(chat.answer).to_have_text("Whole.")


def test_failed_node_is_marked_and_run_can_be_retried(browser, model):
    model.set_rules(*flowise.build_routing_rules("writer"), {"status": 400, "times": 1}, {"text": "Better."})
    with open_chat_page(browser, {"team": flowise.build_team("Writer")}) as chat:
        chat.send_question("Write")
        expect(chat.turn.get_by_role("alert")).to_contain_text('"Writer"')
        assert chat.get_states()["Writer"] == "failed"
        chat.page.reload()
        expect(chat.turn.get_by_role("alert")).to_contain_text('"Writer"')
        chat.get_button("Try again").click()
        expect(chat.answer).to_have_text("Better.")
        expect(chat.page.locator(".row .name")).to_have_text(["Boss", "Writer", "Boss"])
        chat.page.reload()
        expect(chat.page.locator(".question")).to_have_text("Write")


def test_dry_run_is_operable_by_keyboard(browser):
    with open_chat_page(browser, {"team": flowise.build_team("Writer")}, dry_run=True) as chat:
        keyboard = chat.page.keyboard
        expect(chat.page.get_by_text("Dry run", exact=True)).to_be_visible()
        expect(chat.page.get_by_label("Message")).to_be_focused()
        keyboard.type("Hello\n")
        chat.wait_for_state("finished")
        expect(chat.answer).to_contain_text("stand-in")

        chat.get_button("Switch between light and dark").press("Enter")
        expect(chat.page.locator("html")).to_have_css("color-scheme", "dark")
        for key in ("Tab", "ArrowRight", "ArrowLeft", "Enter"):
            keyboard.press(key)
        expect(chat.inspector).to_be_focused()
        expect(chat.inspector.locator("h2")).to_have_text("Boss")
        chat.inspector.get_by_label("Run").press("ArrowUp")
        expect(chat.inspector).to_contain_text("→ writer")
        keyboard.press("Escape")
        expect(chat.get_node("Boss")).to_be_focused()
        keyboard.press("/")
        expect(chat.page.get_by_label("Message")).to_be_focused()


def test_api_key_dialog_repeats_until_key_is_valid(browser, model, monkeypatch):
    monkeypatch.setenv("ADA_KEY", "for-ada")
    with open_chat_page(
        browser, {"chat": flowise.build_chat()}, settings={"server": {"keys": {"ada": {"env": "ADA_KEY"}}}}
    ) as chat:
        key = chat.page.get_by_label("API key", exact=True)
        key.press_sequentially("wrong\n")
        expect(chat.page.get_by_text("not accepted")).to_be_visible()
        key.press_sequentially("for-ada\n")
        chat.send_question("Hi")
        chat.wait_for_state("finished")


def test_invalid_flow_file_shows_alert(browser):
    with open_chat_page(browser, {"chat": flowise.build_chat()}) as chat:
        expect(chat.get_node("Chat")).to_be_visible()
        (save_flows("flows") / "chat.json").write_text("{")
        chat.page.reload()
        expect(chat.page.locator("#alert")).to_contain_text("the version before it runs")
        expect(chat.get_node("Chat")).to_be_visible()

        (save_flows("flows") / "torn.json").write_text('{"nodes": [{"id": "a", "data": {"name": "worker"}}]}')
        chat.page.goto(f"{chat.server.url}/#flow=torn")
        expect(chat.page.locator("#alert")).to_contain_text("torn cannot be loaded")
        expect(chat.page.get_by_label("Message")).to_be_hidden()


def test_layout_preserves_node_order_without_overlap(browser):
    flows = {}
    for seed in range(5):
        rng, canvas = random.Random(seed), flowise.build_team(*(f"W{index}" for index in range(25)))
        for node in canvas.nodes.values():
            node["position"] = {axis: rng.randrange(-30, 30) * 10**seed for axis in "xy"}
            node["width"], node["height"] = 300, rng.randrange(150, 900)
        flows[f"seed{seed}"] = canvas
    with open_chat_page(browser, flows) as chat:
        for name, canvas in flows.items():
            if name != "seed0":
                chat.page.get_by_label("Flow", exact=True).select_option(name)
            expect(chat.page.locator(".welcome h2")).to_have_text(name)
            read_boxes_script = "all => all.map((card) => [card.dataset.node, card.getBoundingClientRect().toJSON()])"
            for (first_id, first_box), (second_id, second_box) in itertools.permutations(
                chat.page.locator(".node").evaluate_all(read_boxes_script), 2
            ):
                assert (
                    max(
                        first_box["left"] - second_box["right"],
                        second_box["left"] - first_box["right"],
                        first_box["top"] - second_box["bottom"],
                        second_box["top"] - first_box["bottom"],
                    )
                    > 0
                )
                for axis in "xy":
                    assert (
                        first_box[axis] <= second_box[axis]
                        or canvas.nodes[first_id]["position"][axis] >= canvas.nodes[second_id]["position"][axis]
                    )
