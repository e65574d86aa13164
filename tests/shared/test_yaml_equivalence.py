"""Every public export converts to YAML that has the same problems, sends the same requests and answers the same."""

import json
import re
import runpy
import statistics
from functools import partial
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from orchestrator import Limits, OrchestratorError, check, load
from orchestrator.compilers.readers.flowise import list_flow_records
from orchestrator.compilers.readers.yaml_parser import parse_yaml
from orchestrator.engine.authoring.schema import build_flow_schema
from orchestrator.engine.conversion import convert_to_yaml
from tests.support.server import serve_flows

VOLATILE_TEXT = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\d|\d\d:\d\d:[\d.]+|\b\d{10,13}\b")
SAMPLE_STRIDE = 12


@pytest.fixture(scope="module")
def conversions(shared, tmp_path_factory):
    """Return `(export, flow name, report, YAML file)` for each flow that loads."""
    directory, entries = tmp_path_factory.mktemp("converted"), []
    for path in sorted([*shared.glob("flows/*/*.json"), *shared.glob("parity/*/flow.json")]):
        records = list_flow_records(json.loads(path.read_bytes()))
        for name in [record.get("id") or record["name"] for record in records] if len(records) > 1 else [None]:
            if (report := check(path, name=name)).ok:
                target = directory / f"{len(entries)}.yaml"
                target.write_text(convert_to_yaml(path, Limits(), name), "utf-8")
                entries.append((path, name, report, target))
    assert len(entries) >= 170
    return entries


def summarize_report(report):
    """Return the findings of `report`, without stale references, which are not converted."""
    problems = {(problem.code, problem.node) for problem in report.problems}
    ignored_codes = ("dangling", "unknown-output")
    return (
        report.kind,
        report.ok,
        {problem for problem in problems if problem[0] not in ignored_codes},
        {(need.kind, need.name) for need in report.needs},
    )


def record_dry_run(source, name=None):
    """Return the answers and each node's model requests in two turns, approving every pause."""
    flow, outcomes = load(source, name=name, dry_run=True, id="flow"), []
    for question in ("Tell me about tide pools.", "And in winter?"):
        try:
            results = [flow.run(question, session="ada")]
            while results[-1].pending and results[-1].pending.kind == "approval" and len(results) < 5:
                results.append(flow.resume("approve", session="ada"))
        except OrchestratorError as error:
            outcomes.append([(problem.code, problem.node) for problem in error.problems])
            continue
        for result in results:
            calls = [(step.node, call) for step in result.steps for call in step.model_calls]
            requests = sorted(repr((node, call.model, call.messages, call.tools)) for node, call in calls)
            outcomes.append([result.text, result.state, sorted(step.node for step in result.steps), requests])
    return VOLATILE_TEXT.sub("", repr(outcomes))


@pytest.mark.slow
def test_every_conversion_has_same_report(conversions):
    for path, _, report, target in conversions:
        assert summarize_report(check(target)) == summarize_report(report), path


@pytest.mark.slow
def test_median_conversion_has_at_most_a_fifth_of_the_lines(conversions):
    ratios = [
        target.read_bytes().count(b"\n") / json.dumps(json.loads(path.read_bytes()), indent=2).count("\n")
        for path, name, _, target in conversions
        if name is None
    ]
    assert statistics.median(ratios) <= 0.2


@pytest.mark.slow
def test_sampled_conversions_send_same_requests(conversions):
    for path, name, _, target in conversions[::SAMPLE_STRIDE]:
        assert record_dry_run(target) == record_dry_run(path, name), path


@pytest.mark.slow
def test_converted_parity_cases_give_the_results_recorded_from_flowise(shared, conversions, model):
    runner = runpy.run_path(str(shared / "tools/parity.py"))
    cases = {path.parent: target for path, _, _, target in conversions if path.parent.parent.name == "parity"}
    Path("flows").mkdir()
    for directory, target in cases.items():
        target.copy(f"flows/{directory.name}.yaml")
    with serve_flows(Path("flows"), allow_overrides=True) as server:
        for directory in cases:
            url = f"{server.url}/api/v1/prediction/{directory.name}"
            send_request = partial(lambda url, body: runner["ask_http"](url, body, False), url)
            assert runner["run_case"](runner["load"](directory / "case.json"), send_request, model.url) == [], url


@pytest.mark.slow
def test_design_example_and_every_conversion_conform_to_schema(shared, conversions):
    validator = Draft7Validator(build_flow_schema())
    [example] = re.findall(r"(?s)```yaml\n(flow: 1\n.*?)```", (shared / "design.md").read_text("utf-8"))
    for source, text in [
        ("design.md", example),
        *((path, target.read_text("utf-8")) for path, *_, target in conversions),
    ]:
        assert [error.json_path for error in validator.iter_errors(parse_yaml(text)[0])] == [], source
