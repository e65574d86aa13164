import json

import pytest

from orchestrator.compilers.scheduler import Edge, ExecutionPlan
from tests.compilers.scheduler.driver import Simulation


class CaseSimulation(Simulation):
    def __init__(self, case, **options):
        self.kinds = case["nodes"]
        edges = [Edge(*edge) for edge in case["edges"] if edge[2:] != ["tool"]]
        self.plan = ExecutionPlan(self.kinds, edges, [node for node, kind in self.kinds.items() if kind == "start"])
        pausing_nodes = [node for node, kind in self.kinds.items() if kind == "ask"]
        super().__init__(
            self.plan, case.get("visits"), budget=case.get("budget", 500), pausing=pausing_nodes, **options
        )

    def select_handles(self, node, visit):
        (action,) = super().select_handles(node, visit) or ["ok"]
        if self.kinds[node] in ("branch", "ask"):
            return [action]
        if self.kinds[node] == "agent":
            for tool in action:
                self.run_plan(ExecutionPlan(self.plan.nodes, self.plan.edges, [tool]))
        return ["error" if action == "fail" else ""]


@pytest.mark.slow
def test_every_case_has_expected_result_under_any_timing(shared):
    cases = json.loads((shared / "reference/scheduler-cases.json").read_text())["cases"]
    assert cases
    for case in cases:
        expected = case["expect"] | case.get("fault", {}).get("intended", {})
        for seed in range(60):
            run = CaseSimulation(case, seed=seed, concurrency=(1, 2, 10)[seed % 3], reload=seed % 4 == 0)
            label = (case["id"], seed)
            assert {node: run.runs[node] for node in case["nodes"]} == expected["runs"], label
            assert all(run.ends_before(*pair) for pair in expected["before"]), label
            assert run.end == expected["end"], label
