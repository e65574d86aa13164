"""YAML text and JSON values convert into each other without changing a value."""

import io
import random

import pytest
import yaml

from orchestrator import FlowError
from orchestrator.compilers.readers.yaml_emitter import create_round_trip_yaml, format_yaml
from orchestrator.compilers.readers.yaml_parser import parse_yaml

AMBIGUOUS_TEXTS = ["no", "on", "Yes", "y", "1:30", "007", "0o7", "0x1F", "1_000", "+47", "2027-01-08", ".inf", "1e999"]
FRAGMENTS = [*" \n\n\t\r#:-'\"\\{[,|>&*!%?", "word ", "é😀", "\x85", "\u2028", "\xa0", "---", "<<", "long text " * 12]


@pytest.mark.parametrize("text", AMBIGUOUS_TEXTS)
def test_ambiguous_scalar_stays_text(text):
    assert parse_yaml(f"{text}: {text}")[0] == {text: text}
    document = {"nodes": {text: text}}
    assert yaml.safe_load(format_yaml(document)) == create_round_trip_yaml().load(format_yaml(document)) == document


def test_json_scalars_have_their_types():
    values = parse_yaml("[true, False, null, ~, -3, 0.70, 1e3, '1', !!str 2]")[0]
    assert repr(values) == repr([True, False, None, None, -3, 0.7, 1000.0, "1", "2"])


def test_byte_order_mark_and_crlf_are_ignored():
    document, source_map = parse_yaml("\ufeffa: |\r\n  one\r\n  two\r\nb: [x]\r\n")
    assert (document, source_map.find_line(("b", 0, "missing"))) == ({"a": "one\ntwo\n", "b": ["x"]}, 4)


def test_merge_key_gives_precedence_to_own_and_earlier_keys():
    document = parse_yaml("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}")[0]
    assert document["c"] == {"x": 3, "y": 1, "z": 2}


def build_alias_chain(template, length):
    return "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} {template.replace('*', f'*a{n}')}\n" for n in range(length))


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("a: 1\nb: 2\na: 3", 3, "already on line 1"),
        ("a:\n\tb: 1", 2, "Indent it with spaces"),
        ("a: 1\nb: {c: 1\nd: 2", 2, "Close the bracket"),
        ("a: 1\nb: Note: this", 2, "Put quotes around"),
        ("a: 1\nb: {{question}}", 2, "starts with a placeholder"),
        ("a: !!python/object/apply:os.getcwd []", 1, "is not supported"),
        ("a: 1\n---\nb: 2", 2, "second document"),
        ("é: 1\nb: \x1b", 2, "control characters"),
        ("a: &a [*a]", 1, "no complete anchor"),
        ("a: {<<: 1}", 1, "not a mapping"),
        pytest.param("[" * 100_000, 1, "levels deep|nesting depth", id="nesting"),
        pytest.param(build_alias_chain("[*]", 300), 201, "levels deep", id="nested aliases"),
        pytest.param(build_alias_chain("[*, *, *, *, *, *, *, *, *, *]", 20), 7, "aliases expand", id="expansion"),
    ],
)
def test_invalid_yaml_names_line_and_fix(text, line, expected):
    with pytest.raises(FlowError, match=expected) as raised:
        parse_yaml(text)
    assert (raised.value.problems[0].line, bool(raised.value.problems[0].fix)) == (line, True)


def test_any_text_survives_formatting_and_a_round_trip():
    generator = random.Random(0)
    for _ in range(400):
        text = "".join(generator.choices(FRAGMENTS, k=generator.randint(0, 6)))
        document = {"nodes": {"a": {"prompt": text, "rows": [text, {text[:20]: 1e-7}]}}, "name": text}
        formatted, stream, round_trip_yaml = format_yaml(document), io.StringIO(), create_round_trip_yaml()
        assert parse_yaml(formatted)[0] == document, formatted
        round_trip_yaml.dump(round_trip_yaml.load(formatted), stream)
        assert stream.getvalue() == formatted


def test_prompt_with_trailing_spaces_is_block_text():
    assert format_yaml({"nodes": {"prompt": "One. \nTwo."}}) == "nodes:\n  prompt: |-\n    One. \n    Two.\n"
