import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from orchestrator.cli.progress import ProgressRenderer
from orchestrator.core.types import events
from orchestrator.core.types.result import Source, Step
from tests.support.flowise import FlowiseBuilder, build_routing_rules, build_team


def render_events(*run_events):
    renderer = ProgressRenderer(console := Console(file=io.StringIO(), width=30))
    with renderer.open_live_display():
        for event in [*(events.StepStarted(name, name) for name in "abc"), *run_events]:
            renderer.handle_event(event)
    return console.file.getvalue()


def build_step_ended(name, **fields):
    return events.StepEnded(name, name, Step(name, name, "any", "finished", **fields))


@pytest.mark.slow
def test_team_steps_are_rendered_in_order(cli, model, save_flow):
    canvas = FlowiseBuilder()
    flow = save_flow(build_team({"workerName": "Adder", "tools": [canvas.add_node("calculator")]}, canvas=canvas))
    call = {"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}
    model.set_rules(*build_routing_rules("adder"), call, {"text": "It is [/bold] 42."})
    result = cli("run", flow, "Add", "--progress")
    assert result.stdout == "It is [/bold] 42.\n"
    expected = [
        "● Boss",
        "Now adder.",
        "→ Adder  Go, adder.",
        "▸ calculator",
        "◂ calculator 42",
        "[/bold] 42.",
        "FINISH",
    ]
    indexes = [result.stderr.index(text) for text in [*expected, "4 model calls"]]
    assert indexes == sorted(indexes)


def test_concurrent_token_streams_are_not_interleaved():
    tokens = [events.Token(name, name, f"{name}{n} ") for n in (1, 2) for name in "abc"]
    output = render_events(*tokens, build_step_ended("b"), build_step_ended("a"))
    assert [line.strip() for line in output.splitlines() if line.startswith("│")] == ["│ a1 a2", "│ b1 b2", "│ c1 c2"]


def test_token_after_step_end_is_not_duplicated():
    assert render_events(build_step_ended("a", messages=["Hello"]), events.Token("a", "a", "Hello")).count("Hello") == 1


def test_sources_and_state_are_rendered():
    sources = [Source("Tides turn.", {"source": "sea.md"})] * 7
    output = render_events(events.SourcesRetrieved("a", "a", sources), build_step_ended("a", state={"mood": "calm"}))
    assert (output.count("§ sea.md Tides turn."), "and 2 more" in output, "mood calm" in output) == (5, True, True)


@pytest.mark.slow
@given(st.lists(st.text("ab 潮\n\t", max_size=50), max_size=20))
def test_wrapping_preserves_characters_and_respects_width(tokens):
    lines = render_events(*(events.Token("a", "a", text) for text in tokens)).splitlines()
    assert "".join("".join(line[1:] for line in lines[1:]).split()) == "".join("".join(tokens).split())
    assert all(cell_len(line) <= 30 for line in lines)


def test_wrapping_preserves_word_boundaries_across_tokens():
    text = " ".join("w" * (n % 9 + 1) for n in range(300))
    lines = render_events(*(events.Token("a", "a", character) for character in text)).splitlines()
    assert [word for line in lines[1:] for word in line[1:].split()] == text.split()
