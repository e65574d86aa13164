"""Flowise's own clients, unchanged. `NPM_CLIENTS` names the directory of the npm packages."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from flowise import Flowise, IMessage, PredictionData

from tests.server.flowise_exchanges import PNG
from tests.support.browser import browser  # noqa: F401
from tests.support.flowise import build_chat, build_routing_rules, build_team, get_request_text
from tests.support.server import build_approval_flow, serve_flows, wait_until

pytestmark = pytest.mark.slow

SDK_SCRIPT = """
const [path, baseUrl] = process.argv.slice(1);
const client = new (require(path).FlowiseClient)({baseUrl, apiKey: "secret"});
(async () => {
  const plain = await client.createPrediction({chatflowId: "chat", question: "Hi"});
  const events = [];
  for await (const event of await client.createPrediction({chatflowId: "team", question: "Hi", streaming: true}))
    events.push(event);
  console.log(JSON.stringify({plain, events}));
})();
"""


@pytest.fixture(scope="module")
def node_modules():
    directory = Path(os.environ.get("NPM_CLIENTS", Path(__file__).parents[2] / "build/npm")) / "node_modules"
    if not (shutil.which("node") and (directory / "flowise-sdk").is_dir() and (directory / "flowise-embed").is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Flowise's npm packages are not installed: see .ci/run")
    return directory


@pytest.fixture
def keyed_server(model, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    model.set_rules(*build_routing_rules("writer"), {"text": "The data: 42 bées."})
    with serve_flows(
        {"chat": build_chat(), "team": build_team("Writer")}, settings={"server": {"keys": {"a": {"env": "KEY"}}}}
    ) as server:
        yield server


def join_tokens(events):
    return "".join(event["data"] for event in events if event["event"] == "token")


def test_python_sdk_receives_plain_and_streamed_answers(keyed_server, model):
    client = Flowise(keyed_server.url, "secret")
    [reply] = client.create_prediction(PredictionData("chat", "Hi", history=[IMessage("Earlier", "userMessage")]))
    assert reply["text"] == "The data: 42 bées."
    assert get_request_text(model.requests[0]).endswith("Earlier\nHi")
    events = client.create_prediction(PredictionData("team", "Hi", streaming=True))
    assert join_tokens(map(json.loads, events)) == "The data: 42 bées."


def test_javascript_sdk_receives_plain_and_streamed_answers(node_modules, keyed_server):
    output = json.loads(
        subprocess.check_output(["node", "-e", SDK_SCRIPT, node_modules / "flowise-sdk", keyed_server.url], timeout=60)
    )
    assert output["plain"]["text"] == join_tokens(output["events"]) == "The data: 42 bées."


@pytest.fixture
def widget(node_modules, browser, model):  # noqa: F811
    """Yield a function that embeds a flow in a page from another origin, and the flow's server."""
    with serve_flows({"unused": build_chat()}) as shop, browser.new_context() as context:
        chatbot = {"chatFeedback": {"status": True}, "fullFileUpload": {"status": True}}
        sales = {
            "server": {"chatbot": {"leads": {"status": True, "email": True}}},
            "follow_ups": {"model": "openai:gpt-4o-mini", "prompt": "[suggest] {history}"},
        }
        settings = {"server": {"origins": [shop.url], "chatbot": chatbot}, "flow": {"sales": sales}}
        flows = {"chat": build_chat(), "pay": build_approval_flow(), "sales": build_chat()}
        with serve_flows(flows, settings=settings) as server:

            def embed_flow(flow):
                page = context.new_page()
                # Block the widget's web fonts.
                context.route(lambda url: url.startswith("https:"), lambda route: route.abort())
                page.goto(f"{shop.url}/api/v1/ping")
                page.evaluate("document.body.innerHTML = ''")
                page.add_script_tag(path=node_modules / "flowise-embed/dist/web.umd.js")
                with page.expect_response("**/public-chatbotConfig/*"):
                    page.evaluate("options => Chatbot.initFull(options)", {"chatflowid": flow, "apiHost": server.url})
                return page

            yield embed_flow, server


def send_message(page, text):
    page.locator("textarea").fill(text)
    page.locator("textarea").press("Enter")


def test_widget_sends_a_file_streams_the_answer_and_rates_it(widget, model):
    embed_flow, server = widget
    model.set_rules({"text": "They dance in circles."})
    page = embed_flow("chat")
    notes = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Bees dance."}
    page.locator("input[type=file]").last.set_input_files(notes)
    page.get_by_text("notes.txt").wait_for()
    send_message(page, "What do they do?")
    page.get_by_text("They dance in circles.").wait_for()
    assert model.requests[0]["stream"]
    assert "<doc name='notes.txt'>Bees dance.</doc>" in get_request_text(model.requests[0])

    # The widget learns the answer's id at the end of the stream, and then enables its input again.
    page.locator("textarea:enabled").wait_for()
    page.get_by_title("Thumbs Up").last.click()
    wait_until(lambda: server.get("/api/v1/feedback/chat").json())
    assert server.get("/api/v1/feedback/chat").json()[0]["rating"] == "THUMBS_UP"


def test_widget_answers_an_approval(widget, model):
    model.set_rules(
        {"last": "42", "text": "Paid in full."}, {"calls": [{"name": "calculator", "args": {"input": "6*7"}}]}
    )
    page = widget[0]("pay")
    send_message(page, "Pay")
    page.get_by_role("button", name="Yes").click()
    page.get_by_text("Paid in full.").last.wait_for()
    assert model.requests[-1]["messages"][-1]["content"] == "42"


def test_widget_collects_a_lead_suggests_follow_ups_and_reloads_an_image(widget, model):
    embed_flow, server = widget
    model.set_rules({"when": "[suggest]", "data": {"questions": ["Why do they dance?"]}}, {"text": "They are bees."})
    page = embed_flow("sales")
    page.get_by_placeholder("Email Address").fill("ada@example.com")
    with page.expect_response("**/leads/"):
        page.locator("form button[type=submit]").first.click()
    [lead] = server.get("/api/v1/leads/sales").json()
    assert lead["email"] == "ada@example.com"

    image = {"name": "dot.png", "mimeType": "image/png", "buffer": base64.b64decode(PNG.partition(",")[2])}
    page.locator("textarea:enabled").wait_for()
    page.locator("input[type=file]").first.set_input_files(image)
    page.locator("img[src^='data:image/png'], img[src^='blob:']").first.wait_for()
    send_message(page, "What are these?")
    page.get_by_text("Why do they dance?").click()
    wait_until(lambda: len(server.get("/api/v1/chatmessage/sales").json()) == 4)
    messages = server.get("/api/v1/chatmessage/sales", params={"chatId": lead["chatId"]}).json()
    assert [message["content"] for message in messages[::2]] == ["What are these?", "Why do they dance?"]

    # The widget's stored history has no file contents, so a new page requests them from the server.
    restored_image = embed_flow("sales").locator("img[src*='get-upload-file']")
    assert restored_image.evaluate("image => image.decode().then(() => image.naturalWidth)") == 1


def test_api_docs_make_no_external_requests(browser):  # noqa: F811
    with serve_flows({"chat": build_chat()}) as server, browser.new_context() as context:
        page, external_requests = context.new_page(), []
        context.route(
            lambda url: not url.startswith(server.url), lambda route: (external_requests.append(route), route.abort())
        )
        page.goto(f"{server.url}/docs")
        page.get_by_text("/api/v1/prediction/{flow}").wait_for()
    assert external_requests == []
