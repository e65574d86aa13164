import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.types.events import ModelCallEnded, Token
from orchestrator.core.types.result import Usage
from orchestrator.engine.answer_stream import MAX_BUFFERED_CHARACTERS, AnswerStream, StreamedAnswer

token_lists = st.lists(st.text(min_size=1, max_size=30).map(lambda text: text * 4), max_size=8)
parts = st.sampled_from(["answer", "draft", "aside"])


def stream_replies(preambles, reply, part):
    """Return the stream after the replies, and the text that it forwarded as the answer and as asides."""
    events = []
    stream = AnswerStream(events.append)
    for texts in [*preambles, reply]:
        for text in texts:
            stream(Token("n", "N", text, part if texts is reply else "draft"))
        stream(ModelCallEnded("n", "N", Usage(), "", 0, calls_tools=texts is not reply))
    tokens = [event for event in events if event.type == "token"]
    return stream, *("".join(token.text for token in tokens if token.part == name) for name in ("answer", "aside"))


@pytest.mark.slow
@given(st.lists(token_lists, max_size=3), token_lists, parts, st.text())
def test_long_preambles_join_the_answer_and_short_ones_become_asides(preambles, reply, part, unstreamed):
    stream, sent, asides = stream_replies(preambles, reply, part)
    preambles, reply = list(map("".join, preambles)), "".join(reply)
    long = "".join(f"{preamble}\n\n" for preamble in preambles if len(preamble) > MAX_BUFFERED_CHARACTERS)
    short = "".join(preamble for preamble in preambles if len(preamble) <= MAX_BUFFERED_CHARACTERS)
    assert (sent, asides) == ((long, short + reply) if part == "aside" else (long + reply, short))
    assert stream.merge_final_answer(reply + unstreamed) == long + reply + unstreamed


@given(st.lists(token_lists, max_size=3), token_lists, parts, st.text())
def test_merged_answer_starts_with_the_sent_text(preambles, reply, part, answer):
    stream, sent, _ = stream_replies(preambles, reply, part)
    assert stream.merge_final_answer(answer).startswith(sent)
    assert answer.strip() in stream.merge_final_answer(answer)


@pytest.mark.parametrize(
    ("answer", "is_ahead", "continuation", "unsent_text"),
    [
        ("One", True, "\n\nOne", "\n\nOne"),
        ("One two", False, "", ""),
        ("One two three", False, " three", " three"),
        ("two", False, "\n\ntwo", ""),
        ("Four", False, "\n\nFour", "\n\nFour"),
    ],
)
def test_buffer_reconciles_the_sent_text_with_an_answer(answer, is_ahead, continuation, unsent_text):
    buffer = StreamedAnswer()
    buffer.append_token("One")
    buffer.append_token(" two")
    assert buffer.is_ahead_of(answer) == is_ahead
    assert buffer.get_continuation(answer) == continuation
    assert buffer.get_unsent_text(answer) == unsent_text
