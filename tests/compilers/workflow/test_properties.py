"""Generated graphs, run whole: the executor, the journal and storage together."""

from collections import Counter
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import LimitError
from tests.support.fastgpt import FastGPTBuilder, NodeHandle, get_variable_ref, list_finished_nodes

pytestmark = pytest.mark.slow


def generate_graph(rng, *, cycles):
    """For each node, its edges in as (source, handle). A handle is None unless the source is a branch."""
    size = rng.randint(2, 9)
    branches = {f"n{i}": rng.randint(1, 3) for i in range(size) if rng.random() < 0.4}
    names = ["start", *(f"n{i}" for i in range(size))]
    sources = {name: rng.sample(names[:i], rng.randint(1, min(i, 3))) for i, name in enumerate(names) if i}
    for _ in range(cycles):
        sources[rng.choice(names[1:])].append(rng.choice(names[1:]))
    handle = lambda source: rng.choice(["IF", "ELSE"]) if source in branches else None  # noqa: E731
    return {name: [(source, handle(source)) for source in found] for name, found in sources.items()}, branches


def build_flow(graph, branches, rng, pausing=()):
    """Build a flow whose nodes count their runs, and whose branches take IF from their nth run."""
    builder = FastGPTBuilder(*({"key": name, "valueType": "number", "defaultValue": 0} for name in graph))
    exits = {"start": builder.start}
    for name in graph:
        last = builder.add_delay(rng.choice([0, 0, 2]), builder.add_increment(name, id=name))
        if name in pausing:
            last = builder.add_user_select("Go?", ["go"], last).select_handle("go")
        exits[name] = (
            builder.add_if_else(get_variable_ref(name), "greaterThanOrEqualTo", branches[name], last)
            if name in branches
            else last
        )
    for name, edges in graph.items():
        for source, handle in edges:
            builder.connect_nodes(exits[source].select_handle(handle) if handle else exits[source], NodeHandle(name))
    return builder


@settings(max_examples=30, deadline=None)
@given(st.randoms(use_true_random=False))
def test_on_an_acyclic_graph_a_node_runs_once_if_an_edge_to_it_was_taken(rng):
    graph, branches = generate_graph(rng, cycles=0)
    runs = {"start": 1}
    for name, edges in graph.items():
        runs[name] = int(any(runs[s] and h in (None, "IF" if branches.get(s) == 1 else "ELSE") for s, h in edges))
    assert build_flow(graph, branches, rng).load().run().state | {"start": 1} == runs


@settings(max_examples=40, deadline=None)
@given(st.randoms(use_true_random=False))
def test_every_run_ends_and_pausing_or_stepping_anywhere_changes_nothing(rng):
    graph, branches = generate_graph(rng, cycles=rng.randint(0, 2))
    try:
        expected = build_flow(graph, branches, rng).load(limits={"budget": 100}).run()
    except LimitError as error:
        assert "budget" in str(error)
        assert (
            build_flow(graph, branches, rng).load(dry_run=True).run().notices[0].startswith("The dry run ended a cycle")
        )
        return
    builder = build_flow(graph, branches, rng, pausing=rng.sample(list(graph), 2))
    session = uuid4().hex  # Examples share one database.
    turns = [builder.load().run(session=session, single_step=True)]
    while pauses := turns[-1].pauses:
        turns.append(
            builder.load().resume("go", session=session, to=rng.choice(pauses).id, single_step=rng.random() < 0.5)
        )
    assert turns[-1].state == expected.state
    assert Counter(node for turn in turns for node in list_finished_nodes(turn) if node in graph) == +Counter(
        expected.state
    )
