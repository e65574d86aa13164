"""Tests the page's canvas in Chromium: its node and edge states, its layout and its viewport."""

import itertools
import random

import pytest
from playwright.sync_api import expect

from tests.support import agentflow, flowise
from tests.support.durable import build_subflow_caller
from tests.support.fastgpt import FastGPTBuilder
from tests.support.page import open_chat_page
from tests.support.page_debugging import open_flow

pytestmark = pytest.mark.slow

FIND_CROSSED_CARDS_SCRIPT = """() => {
    const cards = [...document.querySelectorAll(".node:not(.container)")].map((card) => ({
        id: card.dataset.node,
        x: card.offsetLeft, y: card.offsetTop, width: card.offsetWidth, height: card.offsetHeight,
    }));
    return [...document.querySelectorAll(".edge")].flatMap((edge) => {
        const path = edge.querySelector(".line");
        const length = path.getTotalLength() / 20;
        const points = Array.from({ length }, (_, index) => path.getPointAtLength(20 * index));
        const isCrossed = (card) => points.some(({ x, y }) =>
            x > card.x + 1 && x < card.x + card.width - 1 && y > card.y && y < card.y + card.height);
        return cards.filter(isCrossed).map((card) => [edge.dataset.source, edge.dataset.target, card.id]);
    });
}"""


def add_chain(canvas, name, template="{question}", output=None, **values):
    prompt = canvas.add_node("promptTemplate", label=f"{name} prompt", template=template, promptValues=values)
    model = canvas.add_model(label=f"{name} model")
    return canvas.add_node("llmChain", chainName=name, model=model, prompt=prompt, output=output)


def build_tool_agent():
    canvas = flowise.FlowiseBuilder()
    chain_tools = [
        canvas.add_node("chainTool", label=f"{name} tool", name=name.lower(), baseChain=add_chain(canvas, name))
        for name in ("Flights", "Hotels")
    ]
    tools = [*chain_tools, canvas.add_node("calculator")]
    canvas.add_node("toolAgent", model=canvas.add_model(), memory=canvas.add_node("bufferMemory"), tools=tools)
    return canvas


def build_if_else():
    canvas = flowise.FlowiseBuilder()
    branch = canvas.add_node("ifElseFunction", functionName="Gate", ifFunction="return 'a'", elseFunction="return 'b'")
    add_chain(canvas, "Fast", "{value}", value=branch["returnTrue"])
    add_chain(canvas, "Slow", "{value}", value=branch["returnFalse"])
    return canvas


def build_sequential_loop():
    flow = flowise.SequentialBuilder()
    writer = flow.add_llm("Writer", model=flow.add_model(label="Own model"))
    code = "return $flow.state.messages.length > 2 ? 'Done' : 'Again'"
    tab = {"selectedConditionFunctionTab": "conditionFunction"}
    condition = flow.add_condition("Gate", writer, conditionFunction=code, **tab)
    flow.add_loop("Writer", condition["Again"])
    return flow.add_end(condition["Done"])


def build_scattered_team():
    rng, canvas = random.Random(0), flowise.build_team(*(f"W{index}" for index in range(20)))
    for node in canvas.nodes.values():
        node["position"] = {axis: rng.randrange(-1500, 1500) for axis in "xy"}
        node["width"], node["height"] = 300, rng.randrange(150, 900)
    return canvas


def build_flow_without_positions():
    flow = agentflow.build_supervisor_flow("coder", "tester")
    for node in flow.nodes.values():
        del node["position"]
    return flow


def build_flow_that_starts_on_the_right():
    flow = agentflow.AgentflowBuilder()
    last_node = flow.start
    for index in range(30):
        last_node = flow.add_reply("On", last_node, label=f"n{index}")
    for node in flow.nodes.values():
        node["position"]["x"] *= -1
    return flow


def build_fastgpt_flow(*, is_parent):
    """Build a flow with the node `reply`, which only the child flow reaches."""
    builder = FastGPTBuilder()
    builder.add_answer("Hello", *([] if is_parent else [builder.start]), id="reply")
    if is_parent:
        builder.add_node("appModule", builder.start, node={"pluginId": "child"}, userChatInput=builder.question)
    return builder


@pytest.fixture(scope="module")
def chat(browser, tmp_path_factory, _model_server):
    flows = {
        "agent": build_tool_agent(),
        "branch": build_if_else(),
        "caller": build_subflow_caller("loop"),
        "child": build_fastgpt_flow(is_parent=False),
        "parent": build_fastgpt_flow(is_parent=True),
        "loop": build_sequential_loop(),
        "scattered": build_scattered_team(),
        "unpositioned": build_flow_without_positions(),
        "wide": build_flow_that_starts_on_the_right(),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", _model_server.url)
        patch.setenv("OPENAI_API_KEY", "sk-scripted-0123456789")
        patch.chdir(directory := tmp_path_factory.mktemp("canvas"))
        settings = {"subflows": {name: str(directory / f"flows/{name}.json") for name in ("child", "loop")}}
        with open_chat_page(browser, flows, db=directory / "server.db", settings=settings) as chat:
            yield chat


def run_turn(chat, flow_name):
    """Run a turn, and return the states, which must be the same after a reload."""
    open_flow(chat, flow_name)
    chat.send_question("Go")
    chat.wait_for_state("finished")
    states = chat.get_states()
    chat.page.reload()
    chat.wait_for_state("finished")
    assert chat.get_states() == states
    return states


def test_only_the_tools_that_were_called_are_lit_with_their_chains(chat, model):
    model.set_rules({"times": 1, "calls": [{"name": "flights", "args": {"input": "Oslo"}}]}, {"text": "Booked."})
    states = run_turn(chat, "agent")
    assert {name: state for name, state in states.items() if ">" not in name and state != "skipped"} == {
        "toolAgent": "finished",
        "Flights": "finished",
        **dict.fromkeys(["Flights tool", "Flights model", "Flights prompt", "chatOpenAI", "bufferMemory"], "used"),
    }
    assert (states["calculator > toolAgent"], states["Flights tool > toolAgent"]) == ("skipped", "used")


def test_if_else_lights_one_branch(chat, model):
    expected_states = {"Gate > Fast prompt": "active", "Fast": "finished", "Fast prompt": "used"}
    expected_states |= dict.fromkeys(["Gate > Slow prompt", "Slow", "Slow prompt", "Slow model"], "skipped")
    assert run_turn(chat, "branch").items() >= expected_states.items()


def test_loop_return_is_drawn_and_an_uncalled_model_is_not_lit(chat, model):
    expected_states = {"seqLoop > Writer": "active", "seqLoop": "used", "Own model": "used", "chatOpenAI": "skipped"}
    assert run_turn(chat, "loop").items() >= expected_states.items()
    expect(chat.page.locator(".edge[data-kind=return]")).to_have_count(1)


def test_steps_of_another_flow_do_not_light_nodes_with_the_same_id(chat, model):
    assert run_turn(chat, "parent")["reply"] == "skipped"
    chat.page.locator(".row", has_text="reply").click()
    expect(chat.inspector).to_contain_text("In a child flow")

    assert run_turn(chat, "caller")["chatOpenAI"] == "skipped"
    expect(chat.page.locator(".row", has_text="Start")).to_have_count(2)
    expect(chat.get_node("Start")).not_to_contain_text("×2")


@pytest.mark.parametrize("flow_name", ["agent", "loop", "scattered", "unpositioned"])
def test_no_edge_crosses_a_card(chat, flow_name):
    open_flow(chat, flow_name)
    assert chat.page.evaluate(FIND_CROSSED_CARDS_SCRIPT) == []


def test_flow_without_positions_is_laid_out_from_left_to_right(chat):
    open_flow(chat, "unpositioned")
    boxes = [chat.get_node(title).bounding_box() for title in ("Start", "boss", "condition", "coder")]
    assert all(left["x"] + left["width"] < right["x"] for left, right in itertools.pairwise(boxes))
    assert chat.get_node("tester").bounding_box()["x"] == boxes[-1]["x"]
    assert abs(chat.get_node("tester").bounding_box()["y"] - boxes[-1]["y"]) > boxes[-1]["height"]
    expect(chat.page.locator(".edge[data-kind=return][data-target=llmAgentflow_0]")).to_have_count(2)


def test_canvas_opens_on_the_start_node_and_is_panned_and_zoomed(chat):
    open_flow(chat, "wide")
    start, mouse = chat.get_node("Start"), chat.page.mouse
    expect(start).to_be_in_viewport(ratio=1)
    expect(chat.get_node("n29")).not_to_be_in_viewport()

    box = start.bounding_box()
    mouse.move(box["x"] + 10, box["y"] + 10)
    mouse.down()
    mouse.move(box["x"] - 90, box["y"] + 60, steps=2)
    mouse.up()
    assert start.bounding_box() == pytest.approx(box | {"x": box["x"] - 100, "y": box["y"] + 50}, abs=1)
    expect(chat.inspector).to_be_hidden()
    mouse.wheel(0, 500)
    expect(chat.page.locator(".graph")).to_contain_class("zoomed-out")


def test_canvas_fills_a_phone_screen_and_is_pinched(chat):
    with chat.page.context.browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True) as context:
        page = context.new_page()
        page.goto(f"{chat.server.url}/#flow=wide")
        card, button = page.locator(".node").first, page.get_by_role("button", name="Fill the screen")
        width = card.bounding_box()["width"]
        button.tap()
        assert page.locator("#canvas").bounding_box() == {"x": 0, "y": 0, "width": 390, "height": 800}

        devtools = context.new_cdp_session(page)
        for event_type, offsets in (("touchStart", [-40, 40]), ("touchMove", [-80, 80]), ("touchEnd", [])):
            points = [{"x": 195 + offset, "y": 200, "id": index} for index, offset in enumerate(offsets)]
            devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
        assert card.bounding_box()["width"] == pytest.approx(2 * width, abs=1)
        button.press("Escape")
        assert page.locator("#canvas").bounding_box()["height"] < 400
