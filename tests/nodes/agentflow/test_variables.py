import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import load
from orchestrator.core.templating.quoting import fill_json
from tests.support.agentflow import AgentflowBuilder, format_mention, get_request_messages


def render_reply(template, question="Hi", state=None, **options):
    flow = AgentflowBuilder(state)
    flow.add_reply(template, flow.start)
    return load(flow.to_export()).run(question, **options).text


def test_editors_html_reaches_the_model_as_markdown_with_no_backslashes(model):
    flow = AgentflowBuilder()
    html = (
        f"<p>Use snake_case, 2*3 and [x] for <strong>{format_mention('question')}</strong> &lt;now&gt;.</p>"
        "<ul><li><p><em>one</em></p><ol start='3'><li>x</li><li><code>a_b</code></li></ol></li></ul>"
    )
    flow.add_llm("a", flow.start, system=html)
    load(flow.to_export()).run("Ada")
    assert get_request_messages(model.requests[0])[0][1] == (
        "Use snake_case, 2*3 and [x] for **Ada** <now>.\n\n*   _one_\n    \n    3.  x\n    4.  `a_b`"
    )


@pytest.mark.parametrize("tag", ["prompt", "context", "pre-amble"])
def test_plain_text_keeps_its_authors_tags(tag):
    assert render_reply(f"<{tag}>\n  {{{{question}}}}\n</{tag}>") == f"<{tag}>\n  Hi\n</{tag}>"


def test_users_text_is_inserted_literally_and_once():
    text = "<p>$$5 and $& {{ $vars.key }} \\1</p>"
    assert render_reply("<p>{{ question }}!</p>", text, vars={"key": "x"}) == text + "!"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("$vars.firm", "Nordlys"),
        ("$vars.list", "[1,2]"),
        ("$flow.sessionId", "ada"),
        ("$flow.state.count", "0"),
        ("$flow.state", '{"count":0}'),
        ("startAgentflow\\_0.output.question", "Hi"),
        ("runtime_messages_length", "0"),
        ("loop_count", "0"),
        *((name, "{{ " + name + " }}") for name in ("$vars.none", "$vars", "$iteration", "output", "llmAgentflow_9")),
    ],
)
def test_known_placeholder_resolves_and_unknown_is_preserved(name, value):
    options = {"vars": {"firm": "Nordlys", "list": [1, 2]}, "session": "ada"}
    assert render_reply("{{ " + name + " }}", state={"count": 0}, **options) == value


def test_current_date_time_is_iso_8601():
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", render_reply("{{current_date_time}}"))


def test_uploads_precede_text_that_references_the_question():
    uploads = [{"type": "file:full", "name": "a.txt", "data": "Oats"}]
    assert render_reply("Q: {{question}}", uploads=uploads) == "<doc name='a.txt'>Oats</doc>\n\n\n\nQ: Hi"


def test_chat_history_holds_earlier_turns():
    render_reply("{{chat_history}}|", "One", session="ada")
    assert render_reply("{{chat_history}}|", "Two", session="ada") == "Human: One\nAssistant: ||"


def test_update_preserves_output_type_and_reads_previous_state():
    flow = AgentflowBuilder({"old": "a"})
    update = {
        "n": f"<p>{format_mention('output.n')} </p>",
        "old": "{{ $flow.state.old }}+{{ output.tags }}",
        "all": "{{output}}",
    }
    flow.add_function("return {n: 0, tags: ['x']}", flow.start, update=update)
    result = load(flow.to_export()).run("Hi")
    assert result.state == {"n": 0, "old": 'a+["x"]', "all": result.text}
    assert result.text == json.dumps({"n": 0, "tags": ["x"]}, indent=2)


@given(st.text())
def test_inserted_text_preserves_json_structure(text):
    filled = fill_json(
        """{"a": "<{{ x }}>", b: ['{{x}}',], "c": {"d": {{ n }}}}""", lambda name: 1 if "n" in name else text
    )
    assert filled == {"a": f"<{text}>", "b": [text], "c": {"d": 1}}
