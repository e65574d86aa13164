"""Properties of the scheduler on generated graphs."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.compilers.scheduler import Edge, ExecutionPlan
from tests.compilers.scheduler.driver import Simulation

pytestmark = pytest.mark.slow

HANDLES = st.sampled_from("ab")
TIMING_SEEDS = st.integers(0, 2**16)


@st.composite
def generate_graphs(draw, *, cyclic):
    """Draw nodes that are all reachable from the first, their edges, and a script whose last handles have no edge."""
    nodes = [f"n{index}" for index in range(draw(st.integers(2, 12)))]
    any_node, handle_lists = st.sampled_from(nodes), st.lists(HANDLES, min_size=1, max_size=4)
    branches = draw(st.lists(st.sampled_from(nodes[1:]), min_size=int(cyclic), unique=True))
    script = {node: [*draw(handle_lists), "none"] for node in branches}
    pairs = [(draw(st.sampled_from(nodes[:index])), node) for index, node in enumerate(nodes) if index]
    extra_pairs = draw(st.lists(st.tuples(any_node, any_node), max_size=8))
    pairs += [sorted(pair, key=nodes.index) for pair in extra_pairs if pair[0] != pair[1]]
    if cyclic:
        pairs += draw(st.lists(st.tuples(st.sampled_from(branches), any_node), min_size=1, max_size=5))
    edges = [Edge(source, target, draw(HANDLES) if source in script else "") for source, target in pairs]
    return nodes, draw(st.permutations(edges)), script


def is_taken(edge, script, visit):
    handles = script.get(edge.source, [""])
    return edge.handle == handles[min(visit, len(handles)) - 1]


@settings(max_examples=100, deadline=None)
@given(generate_graphs(cyclic=False), TIMING_SEEDS)
def test_node_of_acyclic_graph_runs_once_if_an_incoming_edge_is_taken(graph, seed):
    nodes, edges, script = graph
    expected = ["n0"]
    for node in nodes:
        if any(edge.target == node and edge.source in expected and is_taken(edge, script, 1) for edge in edges):
            expected.append(node)
    run = Simulation(ExecutionPlan(nodes, edges, ["n0"]), script, seed=seed)
    assert run.runs == Counter(expected)
    assert run.skips == Counter(set(nodes) - set(expected))
    assert all(run.ends_before(f"{a}#1", f"{b}#1") for a, b, _ in edges if a in expected and b in expected)


@settings(max_examples=150, deadline=None)
@given(generate_graphs(cyclic=True), TIMING_SEEDS)
def test_run_terminates_and_executes_exactly_the_targets_of_taken_edges(graph, seed):
    nodes, edges, script = graph
    run = Simulation(ExecutionPlan(nodes, edges, ["n0"]), script, seed=seed)
    assert run.end == "drained"
    assert run.schedule.list_blocked_nodes() == []
    pending, activation_counts = {"n0"}, Counter(["n0"])
    for event, name in run.log:
        node, visit = name.split("#")
        if event == "start":
            assert int(visit) <= activation_counts[node]
            pending.discard(node)
        else:
            targets = {edge.target for edge in edges if edge.source == node and is_taken(edge, script, int(visit))}
            pending |= targets
            activation_counts.update(targets)
    assert not pending


@settings(max_examples=100, deadline=None)
@given(generate_graphs(cyclic=True), TIMING_SEEDS)
def test_result_is_independent_of_timing_concurrency_pauses_and_reloads(graph, seed):
    nodes, edges, script = graph
    plan = ExecutionPlan(nodes, edges, ["n0"])
    expected = Simulation(plan, script)
    for options in ({}, {"concurrency": 1}, {"reload": True}, {"pausing": nodes, "reload": True}):
        run = Simulation(plan, script, seed=seed, **options)
        assert (run.runs, run.skips, run.budget) == (expected.runs, expected.skips, expected.budget), options
