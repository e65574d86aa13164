"""Drives a schedule on a simulated clock, with nodes that follow a script."""

import random
from collections import Counter, defaultdict, deque

from orchestrator.compilers.scheduler import Budget, Edge, ExecutionPlan, Schedule
from orchestrator.core.types.errors import LimitError


def parse_plan(text, entries="S"):
    """`S>A A>B:yes` is an edge from S to A, and one from A's handle `yes` to B."""
    edges = [Edge(*word.replace(":", ">").split(">")) for word in text.split()]
    return ExecutionPlan(dict.fromkeys(node for edge in edges for node in edge[:2]), edges, entries.split())


class Simulation:
    """`script` maps a node to the handle that it takes on each run; the last repeats. Other nodes take them all."""

    def __init__(self, plan, script=None, *, seed=0, budget=500, concurrency=10, pausing=(), reload=False):
        self.script = script or {}
        self.rng = random.Random(seed)
        self.pausing = pausing
        self.reload = reload
        self.budget = Budget(budget)
        self.concurrency = concurrency
        self.runs = Counter()
        self.skips = Counter()
        self.log = []
        try:
            self.schedule = self.run_plan(plan)
            self.end = "drained"
        except LimitError:
            self.end = "budget"

    def select_handles(self, node, visit):
        """Return the handles that `node` takes on its run number `visit`."""
        handles = self.script.get(node)
        return handles and [handles[min(visit, len(handles)) - 1]]

    def run_plan(self, plan):
        schedule = Schedule(plan, self.budget, self.concurrency)
        due, begun, paused, taken, now = {}, set(), set(), [], 0
        started = set()  # by this schedule: those of them that are cut off are not charged twice
        while not schedule.done:
            for node in schedule.start_ready_nodes():
                assert node not in due, "a node runs beside itself"
                started.add(node)
                due[node] = now + self.rng.expovariate(1) ** 3
                if node not in begun:
                    begun.add(node)
                    self.runs[node] += 1
                    self.log.append(("start", f"{node}#{self.runs[node]}"))
            assert len(due) <= self.concurrency
            node = min(due, key=due.get, default=None)
            now = due.pop(node, now)
            if node and node in self.pausing and node not in paused:
                paused.add(node)
                schedule.pause_node(node)
            elif node:
                paused.discard(node)
                begun.remove(node)
                taken.append((node, self.select_handles(node, self.runs[node])))
                self.skips.update(schedule.finish_node(*taken[-1]).skipped_nodes)
                self.log.append(("end", f"{node}#{self.runs[node]}"))
            if self.reload or not node:
                self.budget.runs -= len(begun & started)
                started.clear()
                schedule = self.restore_schedule(plan, taken)
                due.clear()
        return schedule

    def restore_schedule(self, plan, taken):
        """Return a new schedule that is restored only from the handles in `taken`."""
        schedule, record = Schedule(plan, Budget(0), self.concurrency), defaultdict(deque)
        for node, handles in taken:
            record[node].append(handles)
        schedule.replay_finished_nodes(lambda node: record[node] and schedule.finish_node(node, record[node].popleft()))
        assert not any(record.values()), "a node that had finished was not reached"
        schedule.budget = self.budget
        return schedule

    def ends_before(self, first, second):
        return self.log.index(("end", first)) < self.log.index(("start", second))
