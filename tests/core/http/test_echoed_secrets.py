"""A secret that a service echoes reaches no caller, model or file, and a link that holds it can be followed."""

import html
import json
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

import pytest
from langchain_core.documents import Document
from langchain_core.tools import tool

from orchestrator import RunError, Settings, load
from orchestrator.recording import record, replay
from tests.support.agentflow import AgentflowBuilder, build_rows
from tests.support.durable import load_turns
from tests.support.fastgpt import FastGPTBuilder, get_variable_ref
from tests.support.server import serve_flows
from tests.support.vendor import build_tool_agent

SECRET = "Ab9/xY+z81=Qw&e7TrUnique"
ENCODED_SECRET = quote(SECRET, safe="")
BASIC_CREDENTIALS = b64encode(f"me:{SECRET}".encode()).decode()
SETTINGS = Settings(variables={"token": {"env": "SERVICE_TOKEN"}})


class EchoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.queries.append(dict(parse_qsl(url.query)))
        if url.path == "/redirect":
            return self.send_reply(302, "", {"Location": f"/?key={ENCODED_SECRET}"})
        if url.path == "/error":
            return self.send_reply(401, "x" * 280 + html.escape(SECRET))
        body = {
            "total": 7,
            "error": f"Invalid key {SECRET}",
            "next": f"{self.server.url}/?key={ENCODED_SECRET}&page=2",
            "page": f"<p>{html.escape(SECRET)}</p>",
            "authorization": f"Basic {BASIC_CREDENTIALS}",
            "nested": json.dumps({"url": quote(ENCODED_SECRET)}),
        }
        return self.send_reply(200, json.dumps(body).replace("/", r"\/"), {"X-Api-Key": SECRET})

    def send_reply(self, status, body, headers=None):
        self.send_response(status, f"Key {SECRET}")
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def start_service(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    servers = []

    def start_server():
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), EchoHandler))
        server.url, server.queries = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def service(start_service):
    return start_service()


def assert_no_secret(*values):
    stored = [path.read_bytes() for path in Path().glob("sessions.db*")]
    text = repr([*values, *stored])
    assert [part for part in ("e7TrUnique", "Ab9", BASIC_CREDENTIALS[8:24]) if part in text] == []


def add_fetch(flow, url):
    return flow.add_node("http", flow.start, method="GET", url=url, queryParams=build_rows(key="{{ $vars.token }}"))


def build_agentflow_export(url):
    flow = AgentflowBuilder()
    add_fetch(flow, url)
    return flow.to_export()


def build_fastgpt_export(url):
    builder = FastGPTBuilder({"key": "token"})
    response = builder.add_http(url, builder.start, method="GET", system_httpParams=build_rows(key="{{token}}"))
    builder.add_answer(str(response["httpRawResponse"]), response)
    return builder.to_export()


def build_function_export(code):
    flow = AgentflowBuilder()
    flow.add_function(code, flow.start)
    return flow.to_export()


def build_fetch_export(url):
    return build_function_export(
        f"const r = await fetch('{url}'); return {{...await r.json(), meta: [r.url, r.statusText, ...r.headers]}}"
    )


def build_axios_export(url):
    return build_function_export(
        f"const r = await require('axios').get('{url}'); return {{...r.data, meta: r.headers}}"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "build_export", [build_agentflow_export, build_fastgpt_export, build_fetch_export, build_axios_export]
)
def test_echo_reaches_no_event_or_database(service, build_export):
    flow = load(build_export(f"{service.url}/redirect"), db="sessions.db", settings=SETTINGS)

    events = list(flow.stream("Go", session="s"))

    answer = json.loads(events[-1].result.text)
    assert (answer["total"], answer["error"]) == (7, "Invalid key [secret]")
    assert_no_secret(events)


@pytest.mark.slow
def test_echo_does_not_reach_a_caller_of_the_prediction_api(service):
    with serve_flows({"fetch": build_agentflow_export(service.url)}, settings=SETTINGS) as server:
        response = server.post("/api/v1/prediction/fetch", json={"question": "Go"})

    assert (response.status_code, service.queries) == (200, [{"key": SECRET}])
    assert_no_secret(response.text)


def test_truncated_error_holds_no_part_of_a_secret(service):
    builder = FastGPTBuilder()
    builder.add_http(f"{service.url}/error", builder.start, method="GET", node={"catchError": False})

    with pytest.raises(RunError, match=r"401: x+\[secret\]") as failure:
        load(builder.to_export(), settings=SETTINGS).run("Go")

    assert_no_secret(failure.value.problems, failure.value.result)


def test_echo_to_a_tool_does_not_reach_the_model(service, model):
    model.set_rules({"times": 1, "calls": [{"name": "requests_get", "args": {}}]}, {"text": "Done."})
    export = build_tool_agent("requestsGet", requestsGetUrl=service.url, requestsGetName="requests_get")

    result = load(export, settings=SETTINGS).run("Go")

    assert "Invalid key [secret]" in result.tools[0].output
    assert_no_secret(result, model.requests)


@pytest.mark.slow
def test_echo_in_the_sources_and_artifacts_of_a_tool_is_masked(model, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)

    @tool(response_format="content_and_artifact")
    def search():
        """Search the service."""
        document = Document(f"Basic {BASIC_CREDENTIALS}", metadata={"source": f"/?key={ENCODED_SECRET}"})
        return "Found.", [document, {"type": "html", "data": html.escape(SECRET)}]

    model.set_rules({"times": 1, "calls": [{"name": "search", "args": {}}]}, {"text": "Done."})
    flow = load(
        build_tool_agent("calculator", label="Search"), db="sessions.db", settings=SETTINGS, replace={"Search": search}
    )

    result = flow.run("Go", session="s")

    assert [source.metadata for source in result.sources] == [{"source": "/?key=[secret]"}]
    assert_no_secret(result)


@pytest.mark.slow
@pytest.mark.parametrize("expression", ["encodeURIComponent($vars.token)", "btoa('me:' + $vars.token)"])
def test_secret_that_a_function_encodes_is_not_stored(monkeypatch, expression):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    flow = load(build_function_export(f"return {expression}"), db="sessions.db", settings=SETTINGS)

    flow.run("Go", session="s")

    assert load_turns(flow, "s")[0].result.text.endswith("[secret]")
    assert_no_secret()


def test_error_of_a_model_masks_its_encoded_key(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    model.set_rules({"status": 401, "raw": json.dumps({"error": {"message": f"Bad key {ENCODED_SECRET}"}})})
    flow = AgentflowBuilder()
    flow.add_llm("Writer", flow.start)

    with pytest.raises(RunError, match=r"Bad key \[secret\]") as failure:
        load(flow.to_export()).run("Go")

    assert_no_secret(failure.value.problems, failure.value.result)


@pytest.mark.slow
def test_echoed_password_is_masked(service):
    builder = FastGPTBuilder({"key": "pin", "type": "password"})
    response = builder.add_http(
        service.url, builder.start, method="GET", system_httpParams=build_rows(key=str(get_variable_ref("pin")))
    )
    builder.add_answer(str(response["httpRawResponse"]), response)

    events = list(load(builder.to_export(), db="sessions.db").stream("Go", session="s", vars={"pin": SECRET}))

    assert service.queries == [{"key": SECRET}]
    assert_no_secret(events)


def test_masked_link_is_followed_after_a_pause(service):
    flow = AgentflowBuilder()
    first_page = add_fetch(flow, service.url)
    flow.add_node(
        "http",
        flow.add_human_input(first_page)[0],
        method="GET",
        url=f"{{{{ {first_page.id}.output.http.data.next }}}}",
    )

    def load_flow():
        settings = SETTINGS.model_copy(update={"allow_hosts": [urlsplit(service.url).netloc]})
        return load(flow.to_export(), db="sessions.db", settings=settings)

    load_flow().run("Go", session="s")
    assert_no_secret()
    result = load_flow().resume("approve", session="s")

    assert service.queries == [{"key": SECRET}, {"key": SECRET, "page": "2"}]
    assert_no_secret(result)


def test_typed_mask_moves_no_secret_to_another_field_or_origin(service, start_service):
    other_service = start_service()
    code = f"""
        await fetch('{service.url}/?key=' + encodeURIComponent($vars.token));
        await fetch('{service.url}/?message=' + $flow.input);
        await fetch('{other_service.url}/?key=' + $flow.input);
        return 'Done';
    """

    load(build_function_export(code), settings=SETTINGS).run("[secret]")

    assert (service.queries[1:], other_service.queries) == ([{"message": "[secret]"}], [{"key": "[secret]"}])


@pytest.mark.slow
def test_recording_holds_no_echo_and_replays_without_the_secret(service, monkeypatch):
    Path("flow.json").write_text(json.dumps(build_agentflow_export(service.url)))
    recorded = record("flow.json", "run.yaml", settings=SETTINGS).run("Go")
    monkeypatch.delenv("SERVICE_TOKEN")

    [replayed] = replay("run.yaml", settings=SETTINGS)

    assert json.loads(replayed.text)["next"] == json.loads(recorded.text)["next"]
    assert_no_secret(Path("run.yaml").read_text())
