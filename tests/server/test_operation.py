import json
import signal
import subprocess
import sys

import httpx
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from orchestrator import FlowError
from orchestrator.server.app import create_app
from tests.support.flowise import (
    FlowiseBuilder,
    SequentialBuilder,
    build_chat,
    build_routing_rules,
    build_team,
    get_request_text,
)
from tests.support.server import iter_events, join_token_events, save_flows, serve_flows, wait_until


def test_directory_serves_flows_by_name_and_id_despite_other_files():
    directory = save_flows(
        "flows",
        plain=build_chat(),
        record={"id": "in-file", "flowData": json.dumps(build_chat().to_export())},
        notes=[1],
    )
    save_flows(directory / "nested", flow=build_chat())
    (directory / "broken.json").write_text("{")
    with serve_flows(
        directory, settings={"flow": {"plain": {"server": {"id": "in-settings"}}}}, dry_run=True
    ) as server:
        for name in ("plain", "in-settings", "record", "in-file", "nested"):
            assert server.post_prediction(name).status_code == 200
        assert server.post_prediction("notes").status_code == 404
        assert "not JSON" in server.post_prediction("broken").json()["message"]
        listed = {model["id"]: bool(model["error"]) for model in server.get("/api/v1/models").json()["data"]}
    assert listed == {"broken": True, "plain": False, "record": False, "nested": False}


def test_single_file_that_is_broken_is_not_served():
    with pytest.raises(FlowError, match="cannot be read"):
        create_app("absent.json")


def test_edited_flow_reloads_and_invalid_edit_retains_last_version(model, caplog):
    with serve_flows({"chat": build_chat()}) as server:
        server.post_prediction("chat", "Before", chatId="a")
        edited = build_chat()
        edited.nodes["chatOpenAI_0"]["data"]["inputs"]["modelName"] = "edited"
        path = save_flows("flows", chat=edited, added=build_chat()) / "chat.json"
        assert "notices" not in server.post_prediction("chat", chatId="a").json()

        for broken in ("{", "{}"):
            path.write_text(broken)
            assert "the version before it runs" in server.post_prediction("chat", chatId="a").json()["notices"][0]
        assert [request["model"] for request in model.requests[1:]] == ["edited"] * 3
        assert "Before" in get_request_text(model.requests[-1])
        assert "the version before it runs" in caplog.text

        path.unlink()
        assert [server.post_prediction(name).status_code for name in ("chat", "added")] == [404, 200]


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [False, True])
def test_client_disconnect_cancels_the_run(model, streaming):
    with serve_flows({"chat": build_chat()}) as server:
        server.post_prediction("chat", "Kept", chatId="a")
        model.set_rules({"text": "Never.", "delay": 20})
        with pytest.raises(httpx.ReadTimeout):
            server.post("/api/v1/prediction/chat", json={"chatId": "a", "streaming": streaming}, timeout=0.3)
        wait_until(lambda: 'runs_total{flow="chat",outcome="cancelled"} 1' in server.get("/metrics").text, 10)
        assert len(server.get("/api/v1/chatmessage/chat").json()) == 2


def test_run_has_metrics_and_spans(model):
    model.set_rules(*build_routing_rules("writer"), {"text": "Done."})
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with serve_flows({"team": build_team("Writer")}, tracer_provider=provider) as server:
        server.post_prediction("team")
        metrics = server.get("/metrics").text
    assert 'orchestrator_model_calls_total{flow="team"} 3' in metrics
    assert 'orchestrator_tokens_total{direction="input",flow="team"} 30' in metrics
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    tree = [(spans[span.parent.span_id].name, span.name) for span in spans.values() if span.parent]
    assert [parent for parent, name in tree if name.startswith("chat")] == ["node Boss", "node Writer", "node Boss"]
    assert [parent for parent, name in tree if name.startswith("node")] == ["run team"] * 3
    assert ("POST /api/v1/prediction/{flow}", "run team") in tree


@pytest.mark.slow
def test_serve_command_logs_json_and_finishes_runs_on_sigterm(model):
    model.set_rules({"text": "one two three four", "gap": 0.2})
    command = [
        sys.executable,
        "-m",
        "orchestrator",
        "serve",
        save_flows("flows", chat=build_chat()),
        "--port",
        "0",
        "--db",
        "x.db",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = map(json.loads, process.stderr)
            url = next(line["message"].split()[-1] for line in lines if line["message"].startswith("Listening"))
            body = {"question": "Private words", "streaming": True}
            with httpx.stream("POST", f"{url}/api/v1/prediction/chat", json=body, timeout=60, trust_env=False) as reply:
                process.send_signal(signal.SIGTERM)
                assert join_token_events(iter_events(reply)) == "one two three four"
            [line] = lines
        finally:
            process.kill()
    assert (line["flow"], line["outcome"], line["model_calls"]) == ("chat", "answered", 1)
    assert "Private" not in str(line)


def build_constant_flow(text):
    canvas = FlowiseBuilder()
    canvas.add_node("customFunction", output="EndingNode", javascriptFunction=f"return '{text}'")
    return canvas


def build_caller_flow(flow_id):
    flow = SequentialBuilder()
    return flow.add_end(
        flow.add_node("seqExecuteFlow", sequentialNode=[flow.start], seqExecuteFlowName="Call", selectedFlow=flow_id)
    )


@pytest.mark.slow
def test_edited_subflow_reloads_unless_invalid(model):
    save_flows("parts", middle=build_caller_flow("leaf-id"), leaf=build_constant_flow("old"))
    settings = {"subflows": {"middle-id": "parts/middle.json", "leaf-id": "parts/leaf.json"}}
    with serve_flows(
        {"top": build_caller_flow("middle-id"), "other": build_constant_flow("own")}, settings=settings
    ) as server:
        assert server.post_prediction("top").json()["text"] == "old"
        leaf = save_flows("parts", leaf=build_constant_flow("newer")) / "leaf.json"
        assert server.post_prediction("top").json()["text"] == "newer"
        leaf.write_text("{")
        answer = server.post_prediction("top").json()
        assert (answer["text"], "leaf.json is not JSON" in answer["notices"][0]) == ("newer", True)
        assert "notices" not in server.post_prediction("other").json()


@pytest.mark.slow
@pytest.mark.parametrize("served", ["flows", "flows/all.json"])
@pytest.mark.parametrize("wrap", [list, lambda records: {"ChatFlow": records}])
def test_each_flow_of_a_workspace_is_served_by_name_and_id(served, wrap):
    records = [
        {"id": f"id-{n}", "name": f"Flow {n}", "flowData": json.dumps(build_constant_flow(n).to_export())} for n in "ab"
    ]
    path = save_flows("flows", all=wrap(records)) / "all.json"
    with serve_flows(served) as server:
        assert [server.post_prediction(name, chatId="c").json()["text"] for name in ("id-a", "Flow b")] == ["a", "b"]
        assert len(server.get("/api/v1/chatmessage/Flow a").json()) == 2
        path.write_text("{")
        assert "the version before it runs" in server.post_prediction("id-b").json()["notices"][0]


def test_file_name_takes_precedence_over_workspace_flow_name():
    records = [
        {"id": f"id-{n}", "name": n, "flowData": json.dumps(build_constant_flow("old").to_export())}
        for n in ("shop", "desk")
    ]
    with serve_flows({"all": records, "shop": build_constant_flow("new")}) as server:
        assert server.post_prediction("shop").json()["text"] == "new"
        assert [server.post_prediction(name).status_code for name in ("id-shop", "id-desk")] == [404, 200]


@pytest.mark.parametrize("dry_run", [False, True])
def test_missing_key_is_logged_before_the_first_request(caplog, dry_run):
    create_app(save_flows("flows", chat=build_chat()), dry_run=dry_run)
    assert ("chat still needs OPENAI_API_KEY" in caplog.text) != dry_run
