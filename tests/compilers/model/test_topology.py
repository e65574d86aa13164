import random

import pytest

from orchestrator.compilers.model.topology import (
    compute_depths,
    find_back_edges,
    find_reachable,
    find_strong_components,
    reverse_edges,
)


def generate_graph(seed):
    rng = random.Random(seed)
    nodes = [f"n{i}" for i in range(rng.randint(1, 10))]
    return {node: rng.choices(nodes, k=rng.randint(0, 3)) for node in nodes}


def test_target_needs_no_key():
    graph = {"a": ["b", "c"], "b": ["c"]}
    assert reverse_edges(graph) == {"a": [], "b": ["a"], "c": ["a", "b"]}
    assert find_reachable(graph, ["b"]) == {"b", "c"}
    assert find_strong_components(graph) == [["c"], ["b"], ["a"]]
    assert find_back_edges(graph, ["a"]) == set()


@pytest.mark.parametrize(("root", "closing"), [("a", ("b", "a")), ("b", ("a", "b"))])
def test_root_decides_which_edge_closes_a_cycle(root, closing):
    assert find_back_edges({"a": ["b"], "b": ["a"]}, [root]) == {closing}


def test_components_are_the_mutually_reachable_nodes_in_dependency_order():
    for graph in map(generate_graph, range(300)):
        reach = {node: find_reachable(graph, [node]) for node in graph}
        listed = []
        for component in find_strong_components(graph):
            first = component[0]
            listed += component
            assert set(component) == {node for node in reach[first] if first in reach[node]}
            assert reach[first] <= set(listed)
        assert sorted(listed) == sorted(graph)


def test_back_edges_lie_on_cycles_and_break_them_all():
    for graph in map(generate_graph, range(300)):
        back = find_back_edges(graph, ["n0"])
        forward = {node: [target for target in graph[node] if (node, target) not in back] for node in graph}
        assert all(source in find_reachable(forward, [target]) for source, target in back)
        assert all(node not in find_reachable(forward, forward[node]) for node in forward)


def test_depth_follows_the_longest_path():
    found = compute_depths({"end": ["start", "middle"], "middle": ["start"]})
    assert list(found.items()) == [("start", 1), ("middle", 2), ("end", 3)]


def test_long_cycle_needs_no_recursion():
    ring = {str(i): [str((i + 1) % 5000)] for i in range(5000)}
    assert [len(component) for component in find_strong_components(ring)] == [5000]
    assert find_back_edges(ring, ["0"]) == {("4999", "0")}
