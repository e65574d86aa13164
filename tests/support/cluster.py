"""Real `orchestrator serve` and `orchestrator worker` processes that share a directory of flows and settings."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tests.support.durable import ROOT, TOOLS
from tests.support.server import save_flows, wait_until


class CommandProcess(subprocess.Popen):
    def __init__(self, arguments, log, **options):
        self.log = log
        with log.open("w") as output:
            super().__init__([sys.executable, "-m", "orchestrator", *arguments], stderr=output, **options)

    def wait_for_log(self, pattern):
        def search_log():
            assert self.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        wait_until(search_log, 180)
        return search_log()

    @cached_property
    def url(self):
        return self.wait_for_log(r"Listening on (http://[\d.:]+)")[1]

    @cached_property
    def name(self):
        """The worker's name, which is available once the worker accepts runs."""
        return self.wait_for_log(r"Taking runs as ([\w-]+)")[1]

    def kill_and_wait(self):
        self.kill()
        self.wait()


class Deployment(ExitStack):
    """A context manager that starts processes and kills them on exit."""

    def __init__(self, directory, db, model, flows, settings=""):
        super().__init__()
        self.directory, self.db, self._process_count = Path(directory), db, 0
        save_flows(self.directory / "flows", **flows)
        (self.directory / "orchestrator.toml").write_text(f'[tools]\npay = "{TOOLS["pay"]}"\n{settings}')
        self._environment = os.environ | {
            "PYTHONPATH": ROOT,
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "scripted",
        }

    def start_server(self):
        return self._start_process("serve", "--port", "0")

    def start_worker(self):
        return self._start_process("worker")

    def read_payments(self):
        path = self.directory / "payments"
        return path.read_text().split() if path.exists() else []

    def _start_process(self, command, *options):
        self._process_count += 1
        log = self.directory / f"{command}-{self._process_count}.log"
        process = CommandProcess(
            [command, "flows", "--db", self.db, *options], log, cwd=self.directory, env=self._environment
        )
        self.callback(process.kill_and_wait)
        return process
