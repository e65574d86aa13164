"""Tests of value coercion, conditions, templates and variable updates."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.templating.quoting import fill_json, fill_source
from orchestrator.nodes.fastgpt.conditions import evaluate_condition
from orchestrator.nodes.fastgpt.conversion import UNDEFINED, coerce_value
from tests.support.fastgpt import FastGPTBuilder, create_custom_input, create_typed_input, get_variable_ref


@pytest.mark.parametrize(
    ("value", "value_type", "expected"),
    [
        ({"a": [1, True]}, "string", '{"a":[1,true]}'),
        (1.0, "string", "1"),
        (None, "string", None),
        ("", "number", None),
        (" 1e3 ", "number", 1000),
        ("0x1f", "number", 31),
        (True, "number", 1),
        ([7], "number", 7),
        ("TRUE", "boolean", True),
        ("1", "boolean", False),
        ([], "boolean", True),
        (math.nan, "boolean", False),
        ([1], "object", [1]),
        (" {a: 'b',} ", "object", {"a": "b"}),
        ("text", "object", {}),
        ("[1, 2]", "arrayString", [1, 2]),
        ("[broken", "arrayAny", ["[broken"]),
        ('{"a": 1}', "arrayObject", [{"a": 1}]),
        (3, "arrayNumber", [3]),
        (3, "chatHistory", 3),
        ("text", "datasetQuote", []),
    ],
)
def test_value_is_coerced_to_declared_type(value, value_type, expected):
    assert repr(coerce_value(value, value_type)) == repr(expected)


@pytest.mark.parametrize("text", ["1_000", "12px", "nan", "١"])
def test_python_only_number_syntax_coerces_to_nan(text):
    assert math.isnan(coerce_value(text, "number"))


@pytest.mark.parametrize(
    ("operator", "true_cases", "false_cases"),
    [
        ("isEmpty", [(v, "") for v in (UNDEFINED, None, " ", math.nan, [], {})], [(0, ""), (False, "")]),
        ("isNotEmpty", [(0, "")], [("", "")]),
        ("equalTo", [(True, " true"), ([1, 2], "1,2"), (UNDEFINED, "undefined"), (1.0, "1")], [(None, "")]),
        ("notEqual", [("a", "A")], [(1, "1")]),
        ("greaterThan", [("10", "9")], [("x", "1"), (UNDEFINED, "-1")]),
        ("greaterThanOrEqualTo", [(None, "0")], [("1", "2")]),
        ("lessThan", [("", "1")], [(1, "1")]),
        ("lessThanOrEqualTo", [(1, "1")], [(2, "1")]),
        ("include", [([1, 2], "2"), ("abc", "b"), (12, "2")], [([12], "2"), (["undefined"], UNDEFINED)]),
        ("notInclude", [(12, "3")], [("abc", "b")]),
        ("startWith", [(" abc", "a"), (404, "4")], [(UNDEFINED, "")]),
        ("endWith", [("abc ", "c"), (True, "ue")], [("abc", "b")]),
        ("lengthEqualTo", [("😀", "2"), ([0], 1)], [(5, "1")]),
        ("lengthNotEqualTo", [(5, "1")], [("a", "1")]),
        ("lengthGreaterThan", [("ab", "1")], [("a", "1")]),
        ("lengthGreaterThanOrEqualTo", [("a", "1")], [(None, "0")]),
        ("lengthLessThan", [("", "1")], [(UNDEFINED, "1")]),
        ("lengthLessThanOrEqualTo", [("a", "1")], [("ab", "1")]),
        ("unknownOperator", [], [("a", "a")]),
    ],
)
def test_operator_follows_javascript_semantics(operator, true_cases, false_cases):
    results = [evaluate_condition(left, operator, right) for left, right in true_cases + false_cases]
    assert results == [True] * len(true_cases) + [False] * len(false_cases)


@pytest.mark.parametrize(
    ("question", "expected_branch"), [("a", "IF"), ("b12", "ELSE IF 1"), ("c", "ELSE IF 2"), ("d", "ELSE")]
)
def test_first_true_case_selects_branch(question, expected_branch):
    builder = FastGPTBuilder()

    def build_condition(operator, value):
        return {"variable": builder.question, "condition": operator, "value": value}

    cases = [
        {"condition": "AND", "list": [build_condition("isNotEmpty", ""), build_condition("equalTo", "a")]},
        {"condition": "OR", "list": [build_condition("equalTo", "a"), build_condition("reg", r"/^b(?<n>\d+)$/")]},
        {"condition": "AND", "branchId": "third", "list": [build_condition("equalTo", "c")]},
    ]
    node = builder.add_node("ifElseNode", builder.start, ifElseList=cases)
    for handle, name in {"IF": "IF", "ELSE IF 1": "ELSE IF 1", "third": "ELSE IF 2", "ELSE": "ELSE"}.items():
        builder.add_answer(f"{name}={node['ifElseResult']}", node.select_handle(handle))
    assert builder.load().run(question).text == f"{expected_branch}={expected_branch}"


def test_templates_format_values_like_javascript():
    builder = FastGPTBuilder({"key": "unset"}, {"key": "k1", "label": "Size", "valueType": "number"})
    builder.add_answer(
        "{{unset}}|{{unknown}}|{{ k1 }}|{{k1}}|{{none}}|{{list}}|{{$gone.x$}}|" + str(get_variable_ref("k1")),
        builder.start,
    )
    result = builder.load().run(vars={"Size": "2.0", "none": None, "list": [True, "é"]})
    assert result.text == '|{{unknown}}|{{ k1 }}|2|null|[true,"é"]||2'


def test_placeholders_in_user_input_are_not_expanded():
    builder = FastGPTBuilder({"key": "secret", "defaultValue": "hidden"})
    text = builder.add_text(
        f"{builder.question} {{{{custom}}}}", builder.start, custom=create_custom_input(builder.question)
    )
    plugin = builder.add_plugin_call(
        "community-textEditor", text, system_addInputParam="", 文本="{{q}}", q=create_custom_input(builder.question)
    )
    builder.add_answer(f"{text['system_text']} {plugin['text']}", plugin)
    user_input = "{{secret}}{{custom}}{{q}}{{$VARIABLE_NODE_ID.secret$}}"
    assert builder.load().run(user_input).text == " ".join([user_input] * 3)


def test_reference_list_is_flattened_without_undefined_values():
    builder = FastGPTBuilder({"key": "list", "valueType": "arrayNumber", "defaultValue": "[1, 2]"})
    builder.add_answer(
        create_typed_input([get_variable_ref("list"), get_variable_ref("unset"), builder.question], "string"),
        builder.start,
    )
    assert builder.load().run("q").text == '[1,2,"q"]'


@pytest.mark.slow
@given(st.text())
def test_inserted_text_is_escaped_in_json_and_python(text):
    def lookup_name(name):
        return text

    assert fill_json("""{"a": "<{{x}}>", /* it's */ b: '{{x}}'}""", lookup_name) == {"a": f"<{text}>", "b": text}
    assert list(fill_json('{"a": {{x}}}', lookup_name)) == ["a"]
    assert eval(fill_source("""('{{x}}', "{{x}}", '''{{x}}''')""", "py", lookup_name)) == (text,) * 3


@pytest.mark.parametrize(
    ("start", "value", "options", "expected"),
    [
        (6, "2", {"value_type": "number", "numberOperator": "/"}, 3),
        (6, "0", {"value_type": "number", "numberOperator": "/"}, 6),
        (6, "2", {"value_type": "number", "numberOperator": "clear"}, None),
        ("x", "2", {"value_type": "number", "numberOperator": "-"}, -2),
        (True, "", {"value_type": "boolean", "booleanMode": "negate"}, False),
        ([1], "2", {"value_type": "arrayNumber", "arrayMode": "append"}, [1, 2]),
        ([1], "2", {"value_type": "arrayNumber", "arrayMode": "clear"}, []),
        ([1], "[{{v}}]", {"value_type": "arrayAny"}, [[1]]),
    ],
)
def test_variable_update_applies_operator(start, value, options, expected):
    builder = FastGPTBuilder({"key": "v", "defaultValue": start})
    builder.add_variable_update(get_variable_ref("v"), value, builder.start, **options)
    assert builder.load().run().state == {"v": expected}


def test_variable_update_can_change_node_output():
    builder = FastGPTBuilder()
    builder.add_answer(
        builder.question, builder.add_variable_update(builder.question, f"{builder.question}!", builder.start)
    )
    assert builder.load().run("Hi").text == "Hi!"


def test_session_persists_variables_and_omits_passwords_from_state():
    builder = FastGPTBuilder({"key": "n", "valueType": "number", "defaultValue": 0}, {"key": "pin", "type": "password"})
    if_else = builder.add_if_else(get_variable_ref("pin"), "isEmpty", "", builder.add_increment("n", builder.start))
    builder.add_answer("{{n}} locked", if_else.select_handle("IF"))
    builder.add_answer("{{n}} open", if_else.select_handle("ELSE"))
    flow = builder.load()
    first = flow.run(session="s", vars={"pin": "open-sesame"})
    assert (first.text, first.state) == ("1 open", {"n": 1})
    assert flow.run(session="s").text == "2 open"
    assert flow.run(session="s", vars={"n": 10}).text == "11 open"
    assert flow.run(session="other").text == "1 locked"


def test_empty_answer_adds_line_break(model):
    model.set_rules({"text": "Said"})
    builder = FastGPTBuilder()
    builder.add_chat(builder.add_answer("", builder.add_answer("Title", builder.add_answer("", builder.start))))
    assert builder.load().run("q").text == "Title\nSaid"
