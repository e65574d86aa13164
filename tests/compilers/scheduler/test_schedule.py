import pytest

from orchestrator.compilers.scheduler import BlockedNode, Budget, Edge, ExecutionPlan, Schedule
from orchestrator.core.types.errors import FlowError, LimitError
from tests.compilers.scheduler.driver import Simulation, parse_plan


def create_started_schedule(edges, *, budget=500, concurrency=10):
    schedule = Schedule(parse_plan(edges), Budget(budget), concurrency)
    assert schedule.start_ready_nodes() == ["S"]
    schedule.finish_node("S")
    return schedule


def test_skip_propagates_and_stops_at_a_join_with_an_active_edge():
    schedule = create_started_schedule("S>X S>Slow X>A:no A>B B>J X>J:yes")
    schedule.start_ready_nodes()
    changes = schedule.finish_node("X", ["yes"])
    assert changes.active == [Edge("X", "J", "yes")]
    assert changes.skipped == [Edge("X", "A", "no"), Edge("A", "B"), Edge("B", "J")]
    assert changes.skipped_nodes == ["A", "B"]
    assert schedule.start_ready_nodes() == ["J"]
    assert (schedule.budget.runs, schedule.budget.skips) == (4, 2)


def test_edges_go_back_to_waiting_when_their_target_has_run():
    schedule = create_started_schedule("S>X X>J:a X>J:b")
    edges = schedule.plan.edges
    schedule.finish_node(*schedule.start_ready_nodes(), ["b"])
    assert [schedule.get_edge_state(edge) for edge in edges] == ["waiting", "skipped", "active"]
    schedule.finish_node(*schedule.start_ready_nodes())
    assert {schedule.get_edge_state(edge) for edge in edges} == {"waiting"}
    assert schedule.done


@pytest.mark.parametrize(
    ("outcome", "ready"), [({"decline": ["error"]}, ("B",)), ({"take": ["error"]}, ("H",)), ({"take": []}, ())]
)
def test_catch_exit_is_a_handle(outcome, ready):
    schedule = create_started_schedule("S>A A>B A>H:error")
    schedule.finish_node(*schedule.start_ready_nodes(), **outcome)
    assert schedule.ready == ready


def test_cycle_starts_without_waiting_for_a_later_entrance():
    assert create_started_schedule("S>A S>P A>J P>J J>A:again").start_ready_nodes() == ["A", "P"]


def test_pause_releases_concurrency_slot_and_leaves_edges_waiting():
    schedule = create_started_schedule("S>A S>B S>C A>J B>J C>J", concurrency=2)
    assert schedule.start_ready_nodes() == ["A", "B"]
    assert schedule.start_ready_nodes() == []
    schedule.pause_node("A")
    schedule.pause_node("B")
    schedule.finish_node(*schedule.start_ready_nodes())
    assert not schedule.done
    assert schedule.list_blocked_nodes() == [BlockedNode("J", True, {"A": "paused", "B": "paused"})]


def test_exhausted_budget_raises_after_running_nodes_finish():
    schedule = create_started_schedule("S>A S>B", budget=2)
    assert schedule.start_ready_nodes() == ["A"]
    assert schedule.start_ready_nodes() == []
    schedule.finish_node("A")
    with pytest.raises(LimitError, match=r"budget of 2 .* raise `budget`"):
        schedule.start_ready_nodes()


@pytest.mark.parametrize(("skips", "end"), [(9, "drained"), (10, "budget")])
def test_ten_skips_cost_one_run(skips, end):
    plan = parse_plan("S>E:yes " + " ".join(f"S>{i}:no" for i in range(skips)))
    assert Simulation(plan, {"S": ["yes"]}, budget=2).end == end


def test_nested_run_has_its_own_edges_and_shares_the_budget():
    outer = create_started_schedule("S>Loop First>Last Last>Loop", budget=3)
    inner = Schedule(ExecutionPlan(["First", "Last"], outer.plan.edges, ["First"]), outer.budget, 10)
    for node in ("First", "Last"):
        assert inner.start_ready_nodes() == [node]
        inner.finish_node(node)
    assert inner.done
    assert inner.list_blocked_nodes() == []
    assert outer.budget.exhausted


def test_run_may_start_at_a_node_with_incoming_edges():
    assert Simulation(parse_plan("S>A A>B", "A")).runs == {"A": 1, "B": 1}


def test_repeated_and_dangling_edges_are_dropped():
    edges = [Edge("S", "A"), Edge("S", "A"), Edge("gone", "A"), Edge("A", "gone")]
    assert Simulation(ExecutionPlan("SA", edges, "S")).runs == {"S": 1, "A": 1}


def test_step_runs_one_whole_layer_even_if_wider_than_the_limit():
    schedule = create_started_schedule("S>A S>B A>C C>D", concurrency=1)
    schedule.allow_next_layer()
    while started := schedule.start_ready_nodes():
        schedule.finish_node(*started)
    assert schedule.ready == ("C",)


def test_unknown_entry_is_refused():
    with pytest.raises(FlowError, match="cannot start at Z"):
        parse_plan("S>A", "Z")


def test_blocked_nodes_report_their_reason():
    schedule = create_started_schedule("S>A O>A A>J S>J")
    assert schedule.done
    first, second = schedule.list_blocked_nodes()
    assert str(first.to_problem({"A": "Answer", "O": "Old"})).startswith(
        '"Answer" (A): It still waits for "Old", which no start node leads to. Connect'
    )
    assert second == BlockedNode("J", True, {"A": "unfinished"})


def test_join_reports_blocking_cycle():
    assert create_started_schedule("S>X X>X:again X>J:done S>J").list_blocked_nodes() == [
        BlockedNode("J", True, {"X": "cycle"})
    ]


def test_replay_skips_finished_nodes_and_queues_the_rest():
    schedule = Schedule(parse_plan("S>A S>B A>J B>J"), Budget(9), 10)
    schedule.replay_finished_nodes(lambda node: node in "SA" and schedule.finish_node(node))
    assert schedule.start_ready_nodes() == ["B"]
    schedule.finish_node("B")
    assert schedule.start_ready_nodes() == ["J"]


def test_long_chain_is_skipped_without_recursion():
    schedule = Schedule(parse_plan(" ".join(f"{i}>{i + 1}" for i in range(5000)), "0"), Budget(9), 10)
    assert len(schedule.finish_node(*schedule.start_ready_nodes(), []).skipped_nodes) == 5000
