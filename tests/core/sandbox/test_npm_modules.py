"""Tests the two ways to run JavaScript that needs npm modules, and in-place changes to `$flow.state`."""

import json
import shutil

import pytest

from orchestrator import FlowError, LimitError, Limits, RunError, Settings, check, load
from tests.support.flowise import FlowiseBuilder, SequentialBuilder

pytestmark = pytest.mark.slow
requires_nodejs = pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
QUERY_CODE = "const { query } = require('driver'); return query($input)"


def build_function_flow(code, **inputs):
    builder = FlowiseBuilder()
    builder.add_node("customFunction", label="Look up", output="EndingNode", javascriptFunction=code, **inputs)
    return builder.to_export()


def run_flow(export, **settings):
    return load(export, db=":memory:", settings=Settings(**settings)).run("tides").text


@pytest.fixture
def driver_module(tmp_path):
    (module_directory := tmp_path / "node_modules" / "driver").mkdir(parents=True)
    (module_directory / "index.js").write_text(
        "console.log('noise'); exports.query = async (text) => `rows for ${text}`"
    )


def test_check_suggests_nodejs_and_python_override_for_missing_module():
    [requirement] = check(build_function_flow(QUERY_CODE)).needs
    assert (requirement.name, requirement.met) == ("driver", False)
    assert 'nodejs = "node"' in requirement.fix and '[code] "customFunction_0"' in requirement.fix
    [requirement] = check(build_function_flow(QUERY_CODE), settings=Settings(nodejs="node")).needs
    assert not requirement.met and "npm install driver" in requirement.fix


@requires_nodejs
@pytest.mark.parametrize(
    "code",
    [
        QUERY_CODE,
        "import { query as ask } from 'driver';\nreturn ask($input)",
        "import driver from 'driver'\nimport * as fs from 'node:fs'\nreturn fs.existsSync('.') && driver.query($input)",
    ],
)
def test_nodejs_runs_code_that_imports_npm_module(driver_module, code):
    assert run_flow(build_function_flow(code), nodejs="node") == "rows for tides"


@requires_nodejs
def test_nodejs_setting_applies_per_flow_and_only_to_code_with_npm_imports(driver_module, tmp_path):
    for name in ("mine", "other"):
        (tmp_path / f"{name}.json").write_text(json.dumps(build_function_flow(QUERY_CODE)))
    (tmp_path / "orchestrator.toml").write_text('[flow.mine]\nnodejs = "node"')
    assert load("mine.json").run("tides").text == "rows for tides"
    with pytest.raises(FlowError, match="driver"):
        load("other.json").run("tides")
    assert run_flow(build_function_flow("return typeof globalThis.process?.pid"), nodejs="node") == "undefined"


@requires_nodejs
def test_nodejs_has_no_api_key_and_enforces_limits(driver_module, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    assert (
        run_flow(build_function_flow("require('driver'); return typeof process.env.OPENAI_API_KEY"), nodejs="node")
        == "undefined"
    )
    with pytest.raises(RunError, match=r"Look up.*at line 2: Error: no table"):
        run_flow(build_function_flow("require('driver');\nthrow new Error('no table')"), nodejs="node")
    with pytest.raises(LimitError, match="code_seconds"):
        run_flow(build_function_flow("require('driver'); for (;;);"), nodejs="node", limits=Limits(code_seconds=0.3))


def test_python_override_replaces_code_and_receives_declared_arguments(tmp_path, monkeypatch):
    (tmp_path / "own_queries.py").write_text("def look_up(input, table: Unknown):\n return f'{input} in {table}'")
    monkeypatch.syspath_prepend(tmp_path)
    export = build_function_flow(QUERY_CODE, functionInputVariables={"table": "notes"})
    assert run_flow(export, code={"Look up": "own_queries:look_up"}) == "tides in notes"

    async def list_argument_names(**values):
        return sorted(values)

    assert run_flow(export, code={"customFunction_0": list_argument_names}) == '["flow","input","table","vars"]'
    with pytest.raises(FlowError, match=r"own_queries:lost cannot be imported.*\[code\]"):
        run_flow(export, code={"Look up": "own_queries:lost"})


@pytest.mark.parametrize(
    ("return_value_as", "code", "expected_city"), [("stateObj", "{}", "Oslo"), ("aiMessage", "'Hi'", "Rome")]
)
def test_state_assignment_persists_as_in_flowise(model, return_value_as, code, expected_city):
    rows = [{"key": "city", "type": "Replace", "defaultValue": "Rome"}]
    builder = SequentialBuilder(state={"stateMemoryUI": rows})
    update_node = builder.add_function(
        "move", f"$flow.state.city = 'Oslo'; return {code} // Done", returnValueAs=return_value_as
    )
    builder.add_end(builder.add_function("tell", "return $flow.state.city", update_node))
    assert load(builder.to_export(), db=":memory:").run("Go").text == expected_city
