"""Every value that the codec encodes decodes to an equal value."""

import json
import math

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from orchestrator import Settings, StorageError
from orchestrator.core.config.credentials import Credentials
from orchestrator.core.types.json_codec import decode_json, encode_json
from orchestrator.storage.codec import (
    decode_deduplicated,
    decode_pages,
    decode_record,
    encode_deduplicated,
    encode_page,
    encode_record,
    encode_redacted,
)

SECRET = "sk-" + "a1" * 24
# JSON reads a high surrogate that precedes a low one as one character, so the lone ones here cannot pair up.
FRAGMENTS = [SECRET, "\ud83d.", ".\ude00", "\0", "\x010\x01", "\x02KEY\x02", "\x03", '"', "\\", "long text " * 2000]
texts = st.lists(st.text(max_size=8) | st.sampled_from(FRAGMENTS), max_size=4).map("".join)
scalars = st.none() | st.booleans() | st.floats() | st.integers() | st.integers(-(10**40), 10**40) | texts
values = st.recursive(scalars, lambda members: st.lists(members) | st.dictionaries(texts, members), max_leaves=12)


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    path = tmp_path_factory.mktemp("codec") / "secrets.env"
    path.write_text(f"KEY={SECRET}")
    credentials = Credentials(Settings(secrets_file=path))
    assert credentials.read_secret("KEY") == SECRET
    return credentials


@seed(12)
@settings(max_examples=200, deadline=None, database=None)
@given(value=values, messages=st.lists(texts, max_size=3))
@pytest.mark.slow
def test_generated_value_reads_back_equal(credentials, value, messages):
    value = [value, messages]
    expected = json.dumps(value)  # Unlike `==`, the text distinguishes 1 from 1.0 and equates two NaNs.
    stored_messages = decode_record(encode_redacted(messages, credentials))

    assert json.dumps(decode_record(encode_record(value))) == expected
    assert json.dumps(decode_record(encode_redacted(value, credentials), credentials)) == expected
    trace = decode_deduplicated(encode_deduplicated(value, messages, credentials), stored_messages)
    assert json.dumps(trace) == expected.replace(SECRET, "[secret]")


@pytest.mark.parametrize("sibling", ["", "\ud83d"])
def test_integer_above_the_interpreters_digit_limit_reads_back_equal(sibling):
    value = [7**9000, -(7**9000), sibling]
    assert decode_record(encode_record(value)) == value
    assert decode_json(encode_json(value)) == value


def test_deeply_nested_value_with_a_secret_reads_back_equal(credentials):
    value = SECRET
    for _ in range(1500):
        value = {"next": [value]}
    assert json.dumps(decode_record(encode_redacted(value, credentials))) == json.dumps(value).replace(
        SECRET, "[secret]"
    )


def test_circular_value_is_refused():
    value = []
    value.append(value)
    with pytest.raises(ValueError, match="list that contains itself"):
        encode_record(value)


def test_standard_json_keeps_large_integers_and_has_no_nan():
    value = {1: 2**70, None: [math.nan, -math.inf, "\ud83d"]}
    assert encode_json(value) == b'{"1":1180591620717411303424,"null":[null,null,"\\ud83d"]}'


def test_format_1_record_whose_shared_text_was_shortened_by_masking_is_readable():
    messages, trace = b'["Valid? \x02K\x02"]', b'{"question":\x010\x01}'
    assert decode_deduplicated(trace, decode_record(messages)) == {"question": "Valid? [secret]"}


@pytest.mark.parametrize("record", [b"[{", b"\x017\x01", b"\x03AAAA", b"\x03A", b"\xff"])
def test_damaged_record_is_reported(record):
    with pytest.raises(StorageError, match="damaged"):
        decode_deduplicated(record, ["text"])


@pytest.mark.parametrize("encode_state", [str, list], ids=["text", "structure"])
def test_repeated_value_is_stored_once(encode_state):
    state = encode_state([hash((index, 1)) for index in range(5000)])
    steps = [{"index": index, "state": state} for index in range(100)]
    record = encode_redacted(steps, None)
    assert len(record) < 1.2 * len(encode_record(state))
    assert decode_record(record) == steps


@pytest.mark.parametrize("item_count", [2000, 100_000])
@pytest.mark.slow
def test_journal_pages_do_not_repeat_a_value(credentials, item_count):
    state = [hash((index, 1)) for index in range(item_count)]
    entries = [{"key": SECRET, "state": state if number % 2 else None} for number in range(12)]
    pages, base = {}, None
    for number, entry in enumerate(entries):
        pages[number], base = encode_page(number, entry, credentials, base)
    assert sum(map(len, pages.values())) < len(encode_record(state))
    assert list(decode_pages(pages, credentials)) == entries
