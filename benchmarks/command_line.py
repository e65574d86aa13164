"""These benchmarks measure the wall time of CLI commands, from process start to exit."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import flows, model_server
from benchmarks.measurement import Table, build_environment, format_ratio, require_correct
from benchmarks.python_api import CASES

EXECUTABLE = str(Path(sys.executable).with_name("orchestrator"))


def _measure_commands(commands, env, expected=""):
    """Return the mean seconds of each of `commands`, run interleaved after one warm-up round."""

    def measure_command(command):
        start_time = time.perf_counter()
        process = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True)
        require_correct(expected in process.stdout, process.stdout)
        return time.perf_counter() - start_time

    _warm_up, *samples = ([*map(measure_command, commands)] for _ in range(5))
    return [*map(statistics.fmean, zip(*samples, strict=True))]


def measure_command_line():
    with model_server.start_model_server() as url, tempfile.TemporaryDirectory() as directory:
        env = build_environment(url, directory)

        def save_flow(workload, **options):
            path = Path(directory, f"{workload}{len(options)}.json")
            path.write_text(json.dumps(getattr(flows, f"build_{workload}")(**options)))
            return path

        offline_commands = {
            "`--help`": ["--help"],
            "`check`, team of 3": ["check", save_flow("team")],
            "`check`, pipeline of 30": ["check", save_flow("sequential", step_count=30)],
            "`check`, retrieval": ["check", save_flow("retrieval")],
            "`check`, FastGPT workflow": ["check", save_flow("workflow")],
        }
        import_command = [sys.executable, "-c", "import langgraph.graph, langchain_openai"]
        import_seconds, *durations = _measure_commands(
            [import_command, *([EXECUTABLE, *arguments] for arguments in offline_commands.values())], env
        )
        rows = [
            [name, seconds, import_seconds, format_ratio(import_seconds / seconds, minimum=3)]
            for name, seconds in zip(offline_commands, durations, strict=True)
        ]
        for case in CASES[:7]:
            answer = model_server.build_reply(case.final_agent)
            path = save_flow(case.workload)
            run_command = [EXECUTABLE, "run", path, "ask", "--db", f"{directory}/orchestrator.db", "--json"]
            baseline_database = f"{directory}/langgraph.db"
            baseline_command = [sys.executable, "-m", "benchmarks.implementations", case.workload, baseline_database]
            seconds, baseline_seconds = _measure_commands([run_command, baseline_command], env, answer)
            rows.append([f"`run`, {case.name}", seconds, baseline_seconds, format_ratio(baseline_seconds / seconds, 2)])
    columns = ["Command", "ours", "Importing LangGraph and ChatOpenAI, or the hand-written script", "Ratio"]
    return Table("Seconds on the command line", columns, rows)
