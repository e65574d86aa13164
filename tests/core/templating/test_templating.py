import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.templating import placeholders, prompt_template
from orchestrator.core.types.javascript_values import get_by_path

DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(exclude_characters="{}")),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", max_size=3), inner, max_size=3),
)
BRACES = st.text('{}ab $.\\"\n')


@given(DATA, st.sampled_from([None, 2]), BRACES)
def test_template_preserves_embedded_json(data, indent, value):
    example = json.dumps({"example": data}, indent=indent)
    template = f"{{before}} {example} {{after}}"
    assert prompt_template.find_template_variables(template) == ["before", "after"]
    assert prompt_template.render_template(template, {"before": value, "after": 1}) == f"{value} {example} 1"


@pytest.mark.parametrize(
    ("template", "rendered"),
    [
        ("{{x}}", "{x}"),
        ('{{"a": {{"b": "{x}"}}}}', '{"a": {"b": "1"}}'),
        ('{"a": {x}}', '{"a": 1}'),
        ("{{{x}}}", "{1}"),
        ("{ answer: yes } {} {other} } {", "{ answer: yes } {} {other} } {"),
    ],
)
def test_template_unescapes_double_braces(template, rendered):
    assert prompt_template.render_template(template, {"x": 1}) == rendered


@given(BRACES)
def test_inserted_text_is_not_expanded(value):
    assert placeholders.fill_placeholders("<{{a}}|{{b}}>", lambda name: value) == f"<{value}|{value}>"


@given(BRACES)
def test_unknown_placeholder_is_unchanged(template):
    assert placeholders.fill_placeholders(template, lambda name: placeholders.UNKNOWN) == template


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a[0]", 0),
        ("a[-1].b", "x"),
        ("a.length", 2),
        ("a[1]['b'].length", 1),
        ("text.n", 5),
        ("a[2]", None),
        ("a.b.c", None),
    ],
)
def test_get_by_path_resolves_keys_and_indexes(path, expected):
    assert get_by_path({"a": [0, {"b": "x"}], "text": '{"n": 5}'}, path) == expected
