"""Flowise's templates and its users' own exports, as they were published."""

import json
import socket

import pytest

from orchestrator import FlowError, OrchestratorError, Settings, check, load
from orchestrator.compilers.readers.flowise import list_flow_records
from tests.support.vendor import build_tool_agent

QUESTION = "Tell me about tide pools."


@pytest.fixture(autouse=True)
def _no_network(monkeypatch, request):
    """Block every address except the scripted model's, and fail even if the flow suppresses the error."""
    model = request.getfixturevalue("model") if "model" in request.fixturenames else None
    blocked_addresses = []

    def guard_socket_call(original, get_address):
        def call_if_allowed(*args, **kwargs):
            host, port, *_ = get_address(args)
            if not (model and model.url.startswith(f"http://{host}:{port}/")):
                blocked_addresses.append((host, port))
                raise OSError("The network is closed in this test.")
            return original(*args, **kwargs)

        return call_if_allowed

    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, guard_socket_call(getattr(socket.socket, name), lambda args: args[1]))
    monkeypatch.setattr(socket, "getaddrinfo", guard_socket_call(socket.getaddrinfo, lambda args: args))
    yield
    assert not blocked_addresses


@pytest.fixture(scope="module")
def graph_paths(shared):
    entries = [path for kind in ("team", "seq") for path in (shared / "flows/flowise-templates").glob(f"{kind}-*.json")]
    assert len(entries) == 14
    return sorted(entries)


def iter_flows(directory):
    """Yield `(path, name)` for each flow in `directory`. The name is None unless the file has several flows."""
    for path in sorted(directory.glob("*.json")):
        entries = list_flow_records(json.loads(path.read_bytes()))
        for record in entries:
            if not (directory.name == "flowise-templates" and "LlamaIndex" in json.dumps(record["flowData"])):
                yield path, (record.get("id") or record["name"] if len(entries) > 1 else None)


def run_approved_turn(flow):
    """Run one turn of `flow`, approving every pause, and return the result."""
    result = flow.run(QUESTION, session="ada")
    for _ in range(20):
        if not result.pending:
            return result
        result = flow.resume("approve", session="ada")
    pytest.fail(f"{flow} is still paused after 20 approvals.")


@pytest.mark.slow
def test_every_team_and_sequential_flow_completes_dry_run(graph_paths):
    for path in graph_paths:
        result = run_approved_turn(load(path, dry_run=True))
        assert result.text and result.usage.calls, path.name
        assert any(notice.startswith("Stand-in for the model") for notice in result.notices), path.name


def test_flows_requiring_only_a_model_run_against_scripted_model(graph_paths, model):
    options = {"model": "openai:gpt-4o-mini"}
    ready = [path for path in graph_paths if all(need.met for need in check(path, **options).needs)]
    assert len(ready) >= 4
    for path in ready:
        model.set_rules()
        result = run_approved_turn(load(path, db=":memory:", **options))
        assert result.text and len(model.requests) >= result.usage.calls > 0, path.name


def test_every_tool_loads_or_names_its_module(shared):
    paths = sorted(shared.glob("flows/flowise-*/tool-*.json"))
    assert len(paths) == 23
    export = build_tool_agent("customTool", selectedTool="t")
    for path in paths:
        settings, saved = Settings(tools={"t": path}), json.loads(path.read_bytes())
        report = check(export, settings=settings)
        assert report.ok, path.name
        modules = [need.name for need in report.needs if need.kind == "module"]
        assert all(module in saved["func"] for module in modules), path.name
        try:
            [used] = load(export, settings=settings, dry_run=True).run(QUESTION).tools
        except OrchestratorError as error:  # The code ran, but requires more than a stub response.
            assert not modules and "JavaScript code failed" in str(error) and "SyntaxError" not in str(error), path.name
        else:
            assert all(module in used.output for module in modules), path.name


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["flowise-users", "flowise-templates"])
def test_ninety_percent_complete_dry_run_and_failures_name_a_node(shared, directory):
    flows, failures = list(iter_flows(shared / "flows" / directory)), {}
    for path, name in flows:
        try:
            run_approved_turn(load(path, name=name, dry_run=True))
        except OrchestratorError as error:
            failures[f"{path.name} {name or ''}"] = error
    report = "\n".join(f"{flow}: {error}" for flow, error in failures.items())
    print(f"{directory}: {len(flows) - len(failures)} of {len(flows)} run dry.\n{report}")
    assert all(problem.node for error in failures.values() for problem in error.problems), report
    assert len(failures) <= len(flows) / 10, report


@pytest.mark.slow
def test_llamaindex_templates_are_rejected(shared):
    paths = [path for path in shared.glob("flows/flowise-templates/*.json") if b"LlamaIndex" in path.read_bytes()]
    assert len(paths) == 4
    for path in paths:
        with pytest.raises(FlowError, match="LlamaIndex nodes, which are not supported"):
            load(path, dry_run=True)
