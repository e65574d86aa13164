from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.core.types.errors import FlowError
from tests.compilers.scheduler.driver import Simulation, parse_plan

TWICE = ["again", "done"]
THRICE = ["again", "again", "done"]

# Each case: the edges, the script, every run, and pairs of runs of which the first ends ends_before the second starts.
CASES = {
    "two ways in": (
        "S>W W>A:a W>B:b A>B B>X X>A:again X>E:done",
        {"W": ["b"], "X": TWICE},
        "SWBXABXE",
        ["B#1 A#1"],
    ),
    "several back edges": ("S>A A>X X>A:a X>B:b B>A X>E:done", {"X": ["a", "b", "done"]}, "SAXAXBAXE", ["B#1 A#3"]),
    "parallel back edges make one round": (
        "S>X X>A:again X>B:again A>X B>X X>E:done",
        {"X": THRICE},
        "SXABXABXE",
        ["A#1 X#2", "B#1 X#2"],
    ),
    "a join behind the exit": ("S>A S>P A>X X>A:again X>J:done P>J", {"X": THRICE}, "SPAXAXAXJ", ["X#3 J#1"]),
    "a join of the body and the exit": ("S>A A>X A>J X>A:again X>J:done", {"X": TWICE}, "SAXAXJ", ["X#2 J#1"]),
    "a join behind a cycle never entered": (
        "S>W W>A:a W>J:b A>X X>A:again X>J:done",
        {"W": ["b"]},
        "SWJ",
        [],
    ),
    "a jump back into one branch of a join": (
        "S>A S>B A>J B>J J>L L>A:again",
        {"L": THRICE},
        "SBAJLAJLAJL",
        ["B#1 J#1", "A#3 J#3"],
    ),
    "an inner cycle beside a parallel branch": (
        "S>A A>B A>P B>X X>B:again X>J:done P>J J>Y Y>A:again Y>E:done",
        {"X": [*TWICE, *THRICE], "Y": TWICE},
        "SAPBXBXJYAPBXBXBXJYE",
        ["X#2 J#1", "X#5 J#2", "P#2 J#2"],
    ),
    "two cycles that meet": (
        "S>X S>Y X>X:again Y>Y:again X>J:done Y>J:done",
        {"X": TWICE, "Y": THRICE},
        "SXXYYYJ",
        ["X#2 J#1", "Y#3 J#1"],
    ),
    "a side branch runs in every round": ("S>A A>R A>X X>A:again", {"X": THRICE}, "SARXARXARX", ["R#1 A#2"]),
    "a side join runs in every round": (
        "S>X X>A:a X>B:b A>X B>X A>R B>R",
        {"X": ["a", "b", "done"]},
        "SXARXBRX",
        ["R#1 B#1"],
    ),
    "an exit beside a parallel branch runs each time": (
        "S>A A>F A>P F>J:ok F>H:error P>J J>X X>A:again X>E:done",
        {"F": ["error"], "X": TWICE},
        "SAFHPJXAFHPJXE",
        ["H#1 A#2"],
    ),
    "a jump back to the entry": ("S>L L>S:again", {"L": TWICE}, "SLSL", []),
    "a stray node does not block a cycle": ("S>A O>B A>B B>A:again B>E:done", {"B": TWICE}, "SABABE", []),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("pausing", ["", "XYL"], ids=["straight", "deciding nodes pause"])
@settings(max_examples=20, deadline=None)
@given(seed=st.integers(0, 2**16), reload=st.booleans())
def test_cycle_runs_nodes_in_expected_order(name, pausing, seed, reload):
    edges, script, runs, order = CASES[name]
    run = Simulation(parse_plan(edges), script, seed=seed, pausing=pausing, reload=reload)
    assert run.runs == Counter(runs)
    assert all(run.ends_before(*pair.split()) for pair in order)
    assert run.schedule.list_blocked_nodes() == []


def test_nodes_behind_the_exit_are_not_skipped_round_after_round():
    assert not Simulation(parse_plan("S>X X>X:again X>E:done E>F"), {"X": THRICE}).skips


def test_cycles_in_a_row_do_not_nest():
    plan = parse_plan(" ".join(f"{i}>{i}:again {i}>{i + 1}:done" for i in range(200)), "0")
    assert Simulation(plan, {str(i): TWICE for i in range(200)}).runs.total() == 401


def test_cycles_nested_past_the_limit_are_refused():
    with pytest.raises(FlowError, match="More than 50 cycles"):
        parse_plan(" ".join(f"{i}>{i + 1}:next {i + 1}>{i}:back" for i in range(51)), "0")
