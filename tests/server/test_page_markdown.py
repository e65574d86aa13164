import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.server.page.markdown import IncrementalMarkdown, render_markdown

BLOCKS = [
    "# A title",
    "Plain words with **bold** and `code`.",
    "1. one\n\n2. two\n\n10. ten",
    "- a\n  - b\n- c",
    "```py\nx = 1\n\ny = 2\n```",
    "> quoted\nand lazily so",
    "| a | b |\n|---|---|\n| 1 | 2 |",
    "Underlined\n---",
]


@pytest.mark.parametrize(
    ("text", "forbidden"),
    [
        ("<script>go()</script>", "<script"),
        ("<img src=x onerror=go()>", "<img"),
        ("[here](javascript:go())", "href"),
        ("[here](data:text/html,x)", "href"),
        ("![chart](https://example.com/c.png)", "<img"),
        ("![chart](/api/v1/ping)", "<img"),
        ('```"><b>\nx\n```', "<b>"),
        ("| a |\n|--:|\n| 1 |", "style"),
    ],
)
def test_html_has_no_scripts_or_remote_resources(text, forbidden):
    assert forbidden not in render_markdown(text)


def test_image_becomes_a_link_unless_it_is_a_data_url():
    assert ">Image: chart</a>" in render_markdown("![chart](https://example.com/c.png)")
    assert '<img src="data:image/png;base64,AAAA"' in render_markdown("![chart](data:image/png;base64,AAAA)")


def test_json_is_rendered_as_code():
    assert render_markdown('{"glob": "*a*", "path": "C:\\\\<b>"}').strip() == (
        '<pre><code>{"glob": "*a*", "path": "C:\\\\&lt;b&gt;"}</code></pre>'
    )


def test_lone_surrogate_is_replaced():
    assert render_markdown("cut \ud83d").strip() == "<p>cut ?</p>"


@pytest.mark.slow
@given(st.lists(st.sampled_from(BLOCKS), max_size=6), st.integers(1, 12))
def test_incremental_updates_equal_the_full_render(blocks, size):
    text, renderer = "\n\n".join(blocks) + "\n", IncrementalMarkdown()
    updates = [renderer.append_text(text[start : start + size]) for start in range(0, len(text), size)]
    assert "".join(update.get("closed", "") for update in updates) + updates[-1]["open"] == render_markdown(text)


@pytest.mark.slow
@pytest.mark.parametrize("words", [["word "], ["- ", "an item of a list that goes on and on\n"], ["A ", "line.\n\n"]])
def test_update_size_is_linear_in_text_length(words):
    def measure_sent_length(repeat_count):
        renderer = IncrementalMarkdown()
        return sum(len("".join(renderer.append_text(word).values())) for word in words * repeat_count)

    assert measure_sent_length(2000) < 12 * measure_sent_length(200)
