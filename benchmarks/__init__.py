"""These benchmarks run the orchestrator and its alternatives on the same workloads: `python -m benchmarks`."""
