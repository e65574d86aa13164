from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.llm.openai_transport.sse import SseDecoder

line = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=8)
ignored_lines = st.sampled_from(["", ": ping\n", "event: message\n", "id: 7\n", "retry: 5\n", "database: no\n"])


def decode_events(chunks):
    decoder = SseDecoder()
    return [data for chunk in chunks for data in decoder.decode_chunk(chunk)]


@pytest.mark.slow
@given(
    events=st.lists(st.tuples(ignored_lines, st.lists(line, max_size=3)), max_size=5),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    split_offsets=st.sets(st.integers(0, 150)),
)
def test_events_are_decoded_for_any_line_ending_and_chunking(events, line_end, encoding, split_offsets):
    text = "".join(prefix + "".join(f"data: {data}\n" for data in lines) + "\n" for prefix, lines in events)
    raw = text.replace("\n", line_end).encode(encoding)
    expected = ["\n".join(lines).encode() for _, lines in events if lines]
    for boundaries in ([0, len(raw)], sorted({0, *split_offsets, len(raw)}), range(len(raw) + 1)):
        assert decode_events(filter(None, (raw[start:end] for start, end in pairwise(boundaries)))) == expected


def test_space_after_colon_is_optional_and_incomplete_event_is_dropped():
    assert decode_events([b"data:a\n\ndata:  b\n\ndata\n\ndata: cut\n"]) == [b"a", b" b", b""]
