"""A short, seeded fuzzing run, and a regression test for each kind of failure that fuzzing has found."""

import json
import random

import pytest

from orchestrator import FlowError, Settings, check, load
from orchestrator.core.templating.quoting import fill_json
from orchestrator.core.templating.zod import parse_zod_schema
from orchestrator.nodes.agentflow.rich_text import to_markdown
from orchestrator.nodes.fastgpt.conversion import to_js_number
from tests.fuzz import exports
from tests.fuzz.targets import TARGETS
from tests.support.flowise import FlowiseBuilder, build_chat, build_team
from tests.support.retrieval import build_qa_flow

MEGABYTE = 2**20


@pytest.mark.slow
def test_mutated_exports_are_rejected_or_run():
    verdicts = [exports.try_export(exports.generate_mutant(random.Random(seed))) for seed in range(300)]
    assert 50 < sum(verdicts) < 250


@pytest.mark.parametrize("name", TARGETS)
def test_target_accepts_its_seeds(name):
    target, seeds = TARGETS[name]
    assert seeds
    for seed in seeds[:5]:  # A target asserts its own properties.
        target(seed)


@pytest.mark.parametrize(
    ("export", "name", "value"),
    [
        (build_chat().to_export(), "model", {"modelName": "gpt-4o"}),
        (build_team("Scout").to_export(), "supervisor", "Boss"),
        (build_qa_flow(), "embeddings", "{{openAIEmbeddings_0.data."),
        (build_qa_flow(), "document", ["{{folderFiles_0.data.instance}}", None]),
    ],
)
def test_literal_value_in_connection_input_is_reported(export, name, value):
    node = next(node for node in export["nodes"] if name in node["data"]["inputs"])
    node["data"]["inputs"][name] = value
    [problem] = check(export).problems
    assert (problem.node, problem.cause) == (node["id"], f"Its input {name} holds a value in place of a connection.")


@pytest.mark.parametrize(("input_name", "expected"), [("model", "a model"), ("tools", "a tool")])
def test_connection_of_wrong_type_reports_expected_type(input_name, expected):
    builder = FlowiseBuilder()
    builder.add_node("toolAgent", **{"model": builder.add_model(), input_name: builder.add_node("bufferMemory")})
    with pytest.raises(FlowError, match=f"toolAgent_0.*where it needs {expected}"):
        load(builder.to_export(), dry_run=True).run("Hi")


def test_loader_rejects_connection_that_is_not_a_splitter():
    builder = FlowiseBuilder()
    export = build_qa_flow(
        canvas=builder, document=builder.add_node("plainText", text="Hi", textSplitter=builder.add_model())
    )
    with pytest.raises(FlowError, match=r"plainText_0.*where it needs a splitter"):
        load(export, dry_run=True).run("Hi")


def test_export_with_lone_surrogate_runs(model):
    load(json.dumps(build_team({"workerName": "Scout", "workerPrompt": "Look 👀 \ud83d"}).to_export())).run("Hi")
    assert "Look 👀 ?" in str(model.requests)


def test_export_with_null_position_is_valid():
    export = json.loads((exports.EXAMPLES / "fastgpt/booking.json").read_text("utf-8"))
    export["nodes"][0]["position"]["y"] = None
    assert check(export).ok


def test_path_with_unknown_tilde_prefix_is_not_expanded():
    assert str(Settings().resolve_path("~no-such-user.env")) == "~no-such-user.env"


def test_input_past_library_limits_raises_descriptive_error():
    with pytest.raises(ValueError, match="neither"):
        parse_zod_schema("z.string().regex(/a{99999999999999}/)")
    with pytest.raises(ValueError, match="calls in a row"):
        parse_zod_schema("z.string()" + ".array()" * 5000)
    with pytest.raises(ValueError, match="too deeply"):
        fill_json("[" * 500 + "'a'", str)
    with pytest.raises(FlowError, match="too deeply"):
        to_markdown("<p>" + "<b>" * 5000)


# Each of these would take an hour or more if the run time were quadratic.
@pytest.mark.parametrize("fragment", ['\\"', "\\'", "/[", "/* "])
def test_unterminated_zod_source_is_rejected_in_linear_time(fragment):
    with pytest.raises(ValueError, match="not closed"):
        parse_zod_schema(fragment * (MEGABYTE // 2))


@pytest.mark.slow
def test_long_incomplete_number_or_tag_is_parsed_in_linear_time():
    assert str(to_js_number("1" * MEGABYTE + "!")) == "nan"
    assert to_markdown("<p>" + (text := "<a" * (MEGABYTE // 4))) == text


def test_long_ordered_list_is_numbered_from_start_attribute():
    assert to_markdown('<ol start="3">' + "<li>a</li>" * 3000 + "</ol>").endswith("\n3001.  a\n3002.  a")
