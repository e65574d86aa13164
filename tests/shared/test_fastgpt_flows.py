"""Public FastGPT exports, in dry runs or against loopback mocks, and the scheduler's cases as whole flows."""

import json
import random
from collections import Counter

import pytest
from aiohttp import web

from orchestrator import LimitError, RunError, Settings, check, load
from tests.support.fastgpt import FastGPTBuilder, NodeHandle, get_variable_ref, join_answer_tokens, list_finished_nodes

NODES_REQUIRING_RESPONSE = {"app-github-issue-digest": "gALvyJcXPoep"}
LANGUAGES = {"source_lang": "English", "target_lang": "简体中文"}


@pytest.fixture
def flows(shared):
    return shared / "flows/fastgpt"


def test_every_export_completes_dry_run_or_names_node_requiring_response(flows):
    paths = [path for path in flows.glob("*.json") if not path.stem.startswith("v1-")]
    assert len(paths) >= 36
    for path in paths:
        flow = load(path, dry_run=True)
        if path.stem in NODES_REQUIRING_RESPONSE:
            with pytest.raises(RunError, match=NODES_REQUIRING_RESPONSE[path.stem]):
                flow.run("Hello")
        else:
            events = list(flow.stream("Hello"))
            assert join_answer_tokens(events) == events[-1].result.text != "", path.name


def test_every_v1_export_is_rejected(flows):
    assert {check(path).problems[0].code for path in flows.glob("v1-*.json")} == {"too-old"}


@pytest.fixture
async def mock_url():
    """Yield the URL of a server that returns an issue list or web search results."""

    async def handle_request(request):
        item = {"title": "Tides", "body": "b", "html_url": "u", "link": "l", "snippet": "s"}
        return web.json_response([item] if "issues" in request.path else {"items": [item]})

    runner = web.ServerRunner(web.Server(handle_request))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


def redirect_requests(mock_url, path):
    """Return the export at `path` with every request URL redirected to `mock_url`."""
    document = json.loads(path.read_bytes())
    for node in document.get("workflow", document)["nodes"]:
        for item in (item for item in node["inputs"] if item["key"] == "system_httpReqUrl"):
            item["value"] = f"{mock_url}/{item['value'].split('/', 3)[3]}"
    return document


async def test_issue_digest_runs_against_mock(flows, mock_url, model):
    model.set_rules({"when": "Tides", "text": "One new issue."})
    sent = []
    settings = Settings(tools={"feishu": lambda content, hook_url: sent.append(content)})
    await load(redirect_requests(mock_url, flows / "app-github-issue-digest.json"), settings=settings).arun("Go")
    assert sent == ["One new issue."]


async def test_search_tool_runs_against_mock(flows, mock_url, model):
    call = {"name": "GMELVPxHfpg5", "args": {"query": "tides"}}
    model.set_rules({"times": 1, "calls": [call]}, {"last": "Tides", "text": "Found."})
    result = await load(redirect_requests(mock_url, flows / "app-google-search-tool.json")).arun("Tides?")
    assert (result.text, result.notices) == ("Found.", [])


def test_subtitle_translation_cycle_terminates(flows, model):
    model.set_rules({"text": "```译文```"})
    subtitles = "\n".join(f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\nLine {n}\n" for n in range(1, 51))
    result = load(flows / "app-srt-translate-cycles.json").run(subtitles, vars=LANGUAGES)
    assert (len(model.requests), result.text.count("译文"), result.notices) == (2, 2, [])
    assert list_finished_nodes(result)[-1].startswith("izsN")


def test_long_translation_cycle_terminates(flows, model, tmp_path):
    model.set_rules({"text": "```译文```"})
    (tmp_path / "terms.txt").write_text("Tide: 潮汐")
    path = flows / "app-long-translate-cycles.json"
    store_names = [need.name.removeprefix("stores.") for need in check(path).needs if need.name.startswith("stores.")]
    stores = {name: {"path": "terms.txt", "embeddings": "openAIEmbeddings"} for name in store_names}
    text = "\n\n".join(f"Paragraph {n}. " + "The tide comes in. " * 40 for n in range(12))
    result = load(path, settings=Settings(stores=stores)).run(text, vars=LANGUAGES)
    assert result.text.count("译文") > 1
    assert (result.notices, list_finished_nodes(result)[-1][:4]) == ([], "bdjA")


def build_case_flow(case, rng):
    """Build a flow in which each node of `case` counts its visit, sleeps briefly and takes the scripted branch."""
    builder, last_nodes = FastGPTBuilder(), {}
    for name, kind in case["nodes"].items():
        visits = case.get("visits", {}).get(name, [])
        last = builder.add_delay(rng.choice([0, 1, 3]), builder.add_increment(name, id=name))
        if kind == "start":
            builder.connect_nodes(builder.start, NodeHandle(name))
        if kind == "ask":
            last = builder.add_user_select("Go?", ["go"], last).select_handle("go")
        cases = [
            {
                "branchId": handle,
                "list": [{"variable": get_variable_ref(name), "condition": "greaterThanOrEqualTo", "value": n}],
            }
            for n, handle in reversed(list(enumerate(visits, 1)))
        ]
        last_nodes[name] = builder.add_node("ifElseNode", last, ifElseList=cases) if kind in ("branch", "ask") else last
    for source, target, *handle in case["edges"]:
        builder.connect_nodes(
            last_nodes[source].select_handle(handle[0]) if handle else last_nodes[source], NodeHandle(target)
        )
    return builder


@pytest.mark.slow
def test_scheduler_cases_hold_for_complete_flows(shared):
    cases = json.loads((shared / "reference/scheduler-cases.json").read_text())["cases"]
    supported_cases = [c for c in cases if "agent" not in c["nodes"].values() and not {"catch", "budget"} & set(c)]
    supported_cases = [case for case in supported_cases if "fail" not in str(case.get("visits"))]
    assert len(supported_cases) > 20
    for case in supported_cases:
        expected = case["expect"] | case.get("fault", {}).get("intended", {})
        flow = build_case_flow(case, random.Random(0)).load()
        if expected["end"] == "budget":
            with pytest.raises(LimitError):
                flow.run()
            continue
        turns = [flow.run(session=case["id"])]
        while turns[-1].pending:
            turns.append(flow.resume("go", session=case["id"]))
        runs = Counter(node for turn in turns for node in list_finished_nodes(turn))
        assert {name: runs[name] for name in case["nodes"]} == expected["runs"], case["id"]
