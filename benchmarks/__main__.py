"""Print each benchmark table in Markdown, and exit with status 1 if a target is missed."""

import argparse
import os
import platform
import sys
import time
from functools import partial

from benchmarks import command_line, cost, features, paging, python_api, retrieval, scheduler, server


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("table_names", nargs="*", metavar="TABLE", help="the tables to measure; by default all")
    parser.add_argument("--flowise", metavar="LAUNCHER", help="a script that starts Flowise: see docs/performance.md")
    options = parser.parse_args()
    tables = {
        "team": python_api.measure_team_runs,
        "plain": python_api.measure_plain_runs,
        "streamed": python_api.measure_streamed_runs,
        "latency": python_api.measure_token_latency,
        "long-session": python_api.measure_long_session,
        "crowd": python_api.measure_throughput,
        "memory": python_api.measure_memory_growth,
        "scheduler": scheduler.measure_scheduler,
        "branches": scheduler.measure_uneven_branches,
        "parallel": scheduler.measure_parallel_workers,
        "paging": paging.measure_paging,
        "features": features.measure_features,
        "retrieval": retrieval.measure_retrieval,
        "cost": cost.measure_cost,
        "commands": command_line.measure_command_line,
        "server": partial(server.measure_server, options.flowise),
    }
    if unknown_names := set(options.table_names) - set(tables):
        parser.error(f"Unknown table: {', '.join(unknown_names)}. The tables are: {', '.join(tables)}.")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores\n")
    target_missed = False
    for name in options.table_names or tables:
        start_time = time.monotonic()
        text = tables[name]().to_markdown()
        print(f"The table {name} took {time.monotonic() - start_time:.0f} s.", file=sys.stderr)
        target_missed |= "MISSED" in text
        print(text, flush=True)
    return int(target_missed)


if __name__ == "__main__":
    sys.exit(main())
