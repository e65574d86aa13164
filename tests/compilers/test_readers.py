import json

import pytest

from orchestrator import FlowError, Limits, Settings, check, load
from tests.support.flowise import FlowiseBuilder, build_chat


def build_greeting_flow(greeting="héllo 你好"):
    canvas = FlowiseBuilder()
    canvas.add_node(
        "customFunction", javascriptFunction=f"return '{greeting}' + ($vars.mark ?? '')", output="EndingNode"
    )
    return canvas.to_export()


TEXT = json.dumps(build_greeting_flow(), ensure_ascii=False, indent=2)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        json.dumps(build_greeting_flow(), sort_keys=True).encode(),
        json.dumps({"name": "Record", "flowData": TEXT}).encode(),
        json.dumps({"flowData": build_greeting_flow()}).encode(),
        json.dumps([{"flowData": TEXT}]).encode(),
        json.dumps({"ChatFlow": [{"flowData": TEXT}], "AgentFlow": [], "Tool": []}).encode(),
    ],
    ids=["plain", "bom", "utf-16", "crlf", "sorted", "record", "record-object", "rows", "workspace"],
)
def test_export_variants_give_the_same_result(tmp_path, content):
    (tmp_path / "flow.json").write_bytes(content)
    assert load("flow.json").run("hi").text == "héllo 你好"


def test_workspace_provides_variables_and_requires_name_for_several_flows():
    rows = [{"id": name.lower(), "name": name, "flowData": build_greeting_flow(name)} for name in ("One", "Two")]
    workspace = {"ChatFlow": rows, "Variable": [{"name": "mark", "value": "!", "type": "static"}]}
    with pytest.raises(FlowError, match=r'2 flows.*"One".*"Two"'):
        load(workspace)
    assert load(workspace, name="Two").run("hi").text == "Two!"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# My flow\n{}", "line 1, column 1"),
        (b"", "not JSON"),
        (b'{"nodes": [{"id": "\xe9"}]}', "not UTF-8"),
        (b"[" * 100_000, "too deep"),
        (b'{"hello": 1}', "holds no flow"),
        (b"3", "holds no flow"),
        (b'{"name": "t", "func": "return 1"}', "a tool, not a flow"),
        (b'{"nodes": [{"id": "a"}], "edges": []}', "nodes.0.data"),
        (b'{"flowData": "{oops"}', "not valid JSON"),
        (b'{"nodes": [], "edges": []}', "no ending"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_non_flow_file_error_states_the_cause(tmp_path, content, cause):
    (tmp_path / "flow.json").write_bytes(content)
    with pytest.raises(FlowError, match=cause):
        load("flow.json")


def test_edge_to_a_missing_node_and_a_repeated_id_name_the_node():
    export = build_chat().to_export()
    lost = {**export, "edges": [*export["edges"], {"source": "gone_0", "target": "conversationChain_0"}]}
    twice = {**export, "nodes": [*export["nodes"], export["nodes"][0]]}
    assert [problem.node for problem in check(lost).problems] == ["conversationChain_0"]
    assert [problem.node for problem in check(twice).problems] == ["chatOpenAI_0"]


@pytest.mark.parametrize(("limit", "value"), [("file_mb", 0.0001), ("nodes", 2)])
def test_file_past_a_limit_is_refused_with_the_limits_name(limit, value):
    with pytest.raises(FlowError, match=f"`{limit}`"):
        load(json.dumps(build_chat().to_export()), settings=Settings(limits=Limits(**{limit: value})))


@pytest.mark.parametrize(
    ("types", "kind"), [(["llmChain"], "chain"), (["llmChain", "worker"], "team"), (["worker", "seqEnd"], "sequential")]
)
def test_sequential_node_decides_the_kind_before_a_teams(types, kind):
    canvas = FlowiseBuilder()
    for type_ in types:
        canvas.add_node(type_)
    assert check(canvas.to_export()).kind == kind
