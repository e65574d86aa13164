"""Decides which workflow nodes run, skip or wait. It does no I/O and knows no export format: see docs/scheduler.md."""

from orchestrator.compilers.scheduler.blocked_nodes import BlockedNode
from orchestrator.compilers.scheduler.budget import Budget
from orchestrator.compilers.scheduler.cycles import Edge
from orchestrator.compilers.scheduler.plan import ExecutionPlan
from orchestrator.compilers.scheduler.schedule import Schedule, ScheduleChanges

__all__ = ["BlockedNode", "Budget", "Edge", "ExecutionPlan", "Schedule", "ScheduleChanges"]
