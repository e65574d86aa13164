"""Run FastGPT and Agentflow V2 flows on the scheduler, with no barrier between steps. See docs/workflows.md."""
