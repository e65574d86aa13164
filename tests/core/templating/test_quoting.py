import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import RunError
from orchestrator.core.templating.quoting import fill_json, fill_url
from orchestrator.core.types.javascript_values import to_json_text, to_text


@pytest.mark.parametrize(
    ("value", "plain", "encoded"),
    [("a/b c", "a%2Fb%20c?q=a%2Fb%20c", "a/b%20c?q=a%2Fb%20c"), ("%2B?", "%252B%3F?q=%252B%3F", "%2B%3F?q=%2B%3F")],
)
def test_url_values_are_percent_encoded(value, plain, encoded):
    lookup = {"base": "http://h:1/v1", "x": value}.get
    assert fill_url("{{base}}/{{x}}?q={{x}}", lookup) == f"http://h:1/v1/{plain}"
    assert fill_url("{{base}}/{{x}}?q={{x}}", lookup, encoded=True) == f"http://h:1/v1/{encoded}"


@pytest.mark.parametrize("value", ["..", "a/../..", "%2e%2E"])
def test_parent_path_segment_raises_run_error(value):
    with pytest.raises(RunError, match="path of an address"):
        fill_url("http://h/items/{{x}}/show", lambda _: value, encoded=True)


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ('{"ms": {{x}}000, "less": -{{x}}}', 5, {"ms": 5000, "less": -5}),
        ("[{{x}}]", "NaN", ["NaN"]),
        ("[{{x}}]", "", [""]),
        ("[{{x}}]", None, [None]),
        ("{{x}}", '{"a": "{{x}}"}', {"a": "{{x}}"}),
        ('{"long": "{{x}}",}', "a b" * 50_000, {"long": "a b" * 50_000}),
    ],
    ids=range(6),
)
def test_unquoted_placeholder_inserts_json_value(template, value, expected):
    assert fill_json(template, lambda _: value) == expected


def test_numbers_print_as_in_javascript():
    numbers = [10.0, -0.0, 1.05, 0.00001, 1e-7, 1e20, 1e21]
    expected = ["10", "0", "1.05", "0.00001", "1e-7", "100000000000000000000", "1e+21"]
    assert list(map(to_text, [*numbers, math.nan])) == [*expected, "NaN"]
    assert to_json_text([*numbers, math.nan, -math.inf, "1.0 NaN"]) == f'[{",".join(expected)},null,null,"1.0 NaN"]'


@given(st.lists(st.text('1.0e+\\"NaN') | st.integers() | st.floats(allow_nan=False, allow_infinity=False)))
def test_json_text_round_trips(values):
    decoded = json.loads(to_json_text(values))
    assert [type(value)(item) for value, item in zip(values, decoded, strict=True)] == values
