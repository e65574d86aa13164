"""python -m benchmarks.soak [kills] [faults] [crossing] [cluster] [scaling] [--scale 0.1]"""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
import time

from benchmarks.soak.cluster import measure_worker_scaling, run_cluster_failures
from benchmarks.soak.single_host import run_model_faults, run_server_kills, run_session_isolation

SOAK_TESTS = {
    "kills": (run_server_kills, 100),
    "faults": (run_model_faults, 1000),
    "crossing": (run_session_isolation, 1000),
    "cluster": (run_cluster_failures, 400),
    "scaling": (measure_worker_scaling, 96),
}

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("test_names", nargs="*", metavar="TEST", help="the soak tests to run; by default all")
parser.add_argument("--scale", type=float, default=1, help="multiplies every count")
options = parser.parse_args()
if unknown_names := set(options.test_names) - set(SOAK_TESTS):
    parser.error(f"Unknown soak test: {', '.join(unknown_names)}. The tests are: {', '.join(SOAK_TESTS)}.")

print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}", flush=True)
target_missed = False
for name in options.test_names or SOAK_TESTS:
    run_test, count = SOAK_TESTS[name]
    start_time = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="soak-") as directory, contextlib.chdir(directory):
        metrics, target_met = asyncio.run(run_test(max(1, round(count * options.scale))))
    target_missed |= not target_met
    summary = ", ".join(f"{key} {value}" for key, value in metrics.items())
    print(
        f"{name}: {'met' if target_met else 'MISSED'} in {time.monotonic() - start_time:.0f} s: {summary}", flush=True
    )
sys.exit(target_missed)
