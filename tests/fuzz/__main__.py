"""Coverage-guided fuzzing with atheris: `python -m tests.fuzz [--seconds N] [TARGET...]`.

A target continues after a failure, so one run can find several. Each failure's first input and traceback are saved.
"""

import argparse
import logging
import re
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path


def run_fuzzer(name, seconds, output_directory):
    """Fuzz the target `name` for `seconds`. The call never returns, because libFuzzer exits the process."""
    import atheris

    with atheris.instrument_imports(include=["orchestrator"], enable_loader_override=False):
        from orchestrator.nodes.base.node import registry
        from tests.fuzz.targets import TARGETS

        if name in ("checking", "running", "settings"):
            for origin in ("flowise", "fastgpt"):
                registry.load_all_types(origin)
            for seed in TARGETS["checking"][1]:  # Compilers are imported when a flow first needs them.
                record_failures(TARGETS["checking"][0], output_directory)(seed)

    target, seeds = TARGETS[name]
    (corpus := output_directory / "corpus").mkdir(exist_ok=True)
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    flags = [
        f"-max_total_time={seconds}",
        "-timeout=60",
        "-print_final_stats=1",
        f"-artifact_prefix={output_directory}/failure-",
    ]
    atheris.Setup([name, str(corpus), *flags], record_failures(target, output_directory))
    atheris.Fuzz()


def record_failures(target, output_directory):
    def run_input(data):
        try:
            target(data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            project_frames = [
                frame for frame in frames if "site-packages" not in frame.filename and "/lib/" not in frame.filename
            ]
            failure_path = (
                output_directory
                / f"failure-{type(error).__name__}-{Path(project_frames[-1].filename).stem}-{project_frames[-1].lineno}"
            )
            if not failure_path.exists():
                failure_path.write_bytes(data)
                Path(f"{failure_path}.txt").write_text(traceback.format_exc(), errors="backslashreplace")

    return run_input


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="The targets to run. The default is all targets.")
    parser.add_argument("--seconds", type=int, default=60, help="The duration of each target's run.")
    parser.add_argument(
        "--output-directory",
        type=Path,
        help="The directory for corpora and failures. The default is a new temporary directory.",
    )
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        logging.disable()
        warnings.simplefilter("ignore")
        run_fuzzer(options.targets[0], options.seconds, options.output_directory)

    from tests.fuzz.targets import TARGETS

    root, failed = options.output_directory or Path(tempfile.mkdtemp(prefix="fuzz-")), False
    for name in options.targets or TARGETS:
        (output_directory := root / name).mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "tests.fuzz", name, "--child", f"--seconds={options.seconds}"]
        child = subprocess.run(
            [*command, f"--output-directory={output_directory}"], capture_output=True, text=True, errors="replace"
        )
        count = re.search(r"number_of_executed_units: (\d+)", child.stderr)
        failures = [f"\n  {path}" for path in sorted(output_directory.glob("failure-*")) if path.suffix != ".txt"]
        print(f"{name}: {count[1] if count else 0} executions, {len(failures)} failures", *failures, flush=True)
        if child.returncode:
            print(child.stderr[-2000:], flush=True)
        failed = failed or bool(failures or child.returncode)
    return int(failed)


sys.exit(main())
