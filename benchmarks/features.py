"""This benchmark times each feature through each interface, on a usual input and on one ten times as large."""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
import urllib.request
from functools import partial
from pathlib import Path

from benchmarks import flows, model_server
from benchmarks.command_line import EXECUTABLE
from benchmarks.measurement import Table, build_environment, format_ratio, require_correct
from benchmarks.server import start_orchestrator

SCALES = (1, 10)
_NODE_COUNT, _TURN_COUNT, _WORKER_COUNT, _ROW_COUNT = 100, 10, 3, 10_000
_MCP_HEADERS = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-06-18"}
_names = map("copy{}".format, itertools.count())


def _fetch_text(url, body=None, headers=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"content-type": "application/json", **(headers or {})})
    with urllib.request.urlopen(request) as response:
        return response.read().decode()


class Workspace:
    """The files, the stored session and the server of one scale. Each operation returns text that can be checked."""

    def __init__(self, scale, stack, model_url):
        from orchestrator import FlowSpec, Settings, load

        self._directory = directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._database = directory / "memory.db"
        exports = {
            "pipeline": flows.build_sequential(_NODE_COUNT * scale),
            "team": flows.build_team(),
            "crew": flows.build_team(_WORKER_COUNT * scale),
        }
        for name, export in exports.items():
            (directory / f"{name}.json").write_text(json.dumps(export, indent=2))
        self._export, self._yaml = directory / "pipeline.json", directory / "yaml" / "pipeline.yaml"
        self._yaml.parent.mkdir()
        FlowSpec.read(self._export).save(self._yaml)
        self._team = load(directory / "team.json", db=self._database)
        for _ in range(_TURN_COUNT * scale):
            self._step_id = self._team.run("ask", session="ada").steps[-1].id
        self._table = directory / "yaml" / "sales.csv"
        self._create_table_flow = partial(
            load, flows.build_table_agent(), settings=Settings(files={"csvAgent_0": self._table})
        )
        self._row_count = _ROW_COUNT * scale
        server = stack.enter_context(start_orchestrator([self._export], model_url))
        self._url = server.urls[0].partition("/api/")[0]
        self._last_reply = f"done-w{_WORKER_COUNT * scale}"

    def _run_command(self, *arguments):
        return subprocess.check_output([EXECUTABLE, *arguments], stderr=subprocess.STDOUT, text=True)

    def _edit_yaml(self):
        from orchestrator import FlowSpec

        spec = FlowSpec.read(self._yaml)
        spec.get_node("w1").inputs["systemMessagePrompt"] = f"[w1] {next(_names)}"
        spec.save(self._yaml)
        return self._yaml.read_text()

    def _convert_export(self):
        target = self._yaml.with_stem(next(_names))
        self._run_command("convert", self._export, "--to", target)
        return target.read_text()

    def _query_new_table(self):
        rows = (f'{next(_names)};"1.{index % 1000:03},50";{index % 28 + 1}.01.2026' for index in range(self._row_count))
        self._table.write_text("\n".join(["Sales", "", "item;price;day", *rows]))
        return self._create_table_flow().run("ask").tools[0].output

    def _call_mcp_tool(self):
        parameters = {"name": "crew", "arguments": {"question": "ask"}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters}
        return _fetch_text(f"{self._url}/mcp", body, _MCP_HEADERS)

    def _run_ag_ui_agent(self):
        body = {"threadId": next(_names), "runId": "1", "messages": [{"id": "1", "role": "user", "content": "ask"}]}
        return _fetch_text(f"{self._url}/api/v1/ag-ui/crew", body)

    def list_operations(self):
        """Return, by name, each operation and a text that its result must contain."""
        from orchestrator import load

        team, step, page_url = self._team, self._step_id, f"{self._url}/page/flows"
        revision = json.loads(_fetch_text(f"{page_url}/team/inputs?node=supervisor_0"))["revision"]
        database_options, rerun_body = ("--db", self._database), {"session": "ada", "step": step, "revision": revision}
        rerun_arguments = "rerun", self._directory / "team.json", "--session", "ada", "--step", step
        return {
            "Nodes: `load` YAML": (lambda: load(self._yaml).kind, "sequential"),
            "Nodes: `FlowSpec` read, edit and save": (self._edit_yaml, "[w1] copy"),
            "Nodes: `check` JSON": (partial(self._run_command, "check", self._export), "sequential"),
            "Nodes: `check` YAML": (partial(self._run_command, "check", self._yaml), "sequential"),
            "Nodes: `convert`": (self._convert_export, "seqEnd"),
            "Nodes: `diff`": (partial(self._run_command, "diff", self._export, self._yaml), "[w1] copy"),
            "Nodes: the page's canvas": (partial(_fetch_text, f"{page_url}/pipeline"), "seqEnd"),
            "Turns: `sessions.get` with traces": (lambda: team.sessions.get("ada").turns[-1].result.text, "done-w3"),
            "Turns: `sessions.fork`": (lambda: team.sessions.fork("ada").turns[-1].result.text, "done-w3"),
            "Turns: `flow.rerun`": (lambda: team.rerun(session="ada", step=step).text, "done-w3"),
            "Turns: `sessions show`": (
                partial(self._run_command, "sessions", "show", "ada", *database_options),
                "done-w3",
            ),
            "Turns: `rerun`": (partial(self._run_command, *rerun_arguments, *database_options), "done-w3"),
            "Turns: the page's conversation": (
                partial(_fetch_text, f"{page_url}/team/conversation?session=ada"),
                "done-w3",
            ),
            "Turns: the page's inspector": (
                partial(_fetch_text, f"{page_url}/team/step?session=ada&step={step}"),
                "[boss",
            ),
            "Turns: the page's rerun": (partial(_fetch_text, f"{page_url}/team/reruns", rerun_body), "done-w3"),
            "Workers: MCP call": (self._call_mcp_tool, self._last_reply),
            "Workers: AG-UI run": (self._run_ag_ui_agent, "RUN_FINISHED"),
            "Rows: question on a new CSV file": (self._query_new_table, str(self._row_count)),
        }


def _time_operation(operation, expected):
    start_time = time.perf_counter()
    text = operation()
    milliseconds = (time.perf_counter() - start_time) * 1000
    require_correct(expected in text, text)
    return milliseconds


def measure_features():
    with model_server.start_model_server(token_interval=0) as url, contextlib.ExitStack() as stack:
        os.environ |= build_environment(url, stack.enter_context(tempfile.TemporaryDirectory()))
        operations = [Workspace(scale, stack, url).list_operations() for scale in SCALES]
        times = {}
        for name in operations[0]:
            samples = [[_time_operation(*by_name[name]) for by_name in operations] for _ in range(3)]
            times[name] = [*map(statistics.median, zip(*samples, strict=True))]
    rows = [[name, small, large, format_ratio(large / small, maximum=12)] for name, (small, large) in times.items()]
    yaml_ratio = times["Nodes: `check` YAML"][1] / times["Nodes: `check` JSON"][1]
    rows.append(["`check` YAML / JSON", None, format_ratio(yaml_ratio, maximum=2), None])
    sizes = f"{_NODE_COUNT} nodes, {_TURN_COUNT} team turns, {_WORKER_COUNT} workers or {_ROW_COUNT:,} rows"
    return Table(f"Milliseconds for {sizes}, and for ten times as many", ["Size: work", "Usual", "10x", "Growth"], rows)
