import asyncio
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.sandbox import worker_process
from orchestrator.core.types.errors import LimitError, RunError

pytestmark = pytest.mark.slow

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e15, 1e15) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def get_worker_process():
    return worker_process._pool._workers[0].process


@given(value=JSON_VALUES)
def test_json_values_round_trip(run_js, value):
    assert asyncio.run(run_js("return $value", {"$value": value})) == value


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("", None),
        ("return 6 / 2 // no newline after this", 3),
        ("return await Promise.resolve([undefined, NaN, new Date(0)])", [None, None, "1970-01-01T00:00:00.000Z"]),
        ("return ['😀'.slice(0, 1), '\\\\ud83d']", ["\ufffd", "\\ud83d"]),
        ("const $city = 'mine', fetch = 1; console.table($city); return $city", "mine"),
        ("undeclared = 2; return undeclared", 2),
    ],
)
async def test_results_are_plain_data(run_js, body, expected):
    assert repr(await run_js(body, {"$city": "Oslo"})) == repr(expected)


async def test_variable_name_need_not_be_an_identifier(run_js):
    variables = {"$my name": 1, "a){throw 1}//": 2, "undefined": 3, "JSON": 4, "__proto__": 5, "$ok": 6}
    assert await run_js("return [globalThis['$my name'], undefined, $ok]", variables) == [1, None, 6]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("const key = 'hunter2'\nnull.x", "at line 2: TypeError: cannot read property 'x' of null"),
        ("\n\nconst key = 'hunter2' oops", "at line 3: SyntaxError"),
        ("await delay(1)\nthrow new Error('no')", "at line 2: Error: no"),
        ("\nJSON.parse('[\\n\\n\\n\\noops')", "at line 2: SyntaxError"),
        ("Object.prototype.toJSON = () => 1; await fetch('x')", "modified a built-in"),
        ("throw {status: 5}", '{"status":5}'),
        ("\nrequire('fs')", 'at line 2: Error: The module "fs" is not available'),
        ("\nimport axios from 'axios'", "at line 2: SyntaxError.*require"),
        ("await import('os')", "could not load module"),
        ("setTimeout(() => null.x); await delay(50)", "at line 1: TypeError"),
        ("await new Promise(() => {})", "nothing can settle"),
        ("const f = () => f(); f()", "call stack"),
        ("const a = {}; a.a = a; return a", "circular"),
    ],
)
async def test_error_reports_line_number_without_source(run_js, body, message):
    with pytest.raises(RunError, match=message) as exc_info:
        await run_js(body)
    assert "hunter2" not in str(exc_info.value)


async def test_host_objects_and_environment_are_inaccessible(run_js, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    body = "return [process, typeof std, typeof os, typeof bridge, typeof host, Function('return typeof loadModule')()]"
    assert await run_js(body) == [{"env": {}}, *["undefined"] * 5]


async def test_runs_do_not_share_state(run_js):
    await run_js("Object.prototype.x = globalThis.y = require('axios').z = 1; JSON.stringify = null")
    assert await run_js("return JSON.stringify([{}.x, globalThis.y, require('axios').z])") == "[null,null,null]"


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("while (true) {}", {"code_seconds": 0.1}),
        ("await delay(1); while (true) try { for (;;) {} } catch {}", {"code_seconds": 0.1}),
        ("while (true) await 0", {"code_seconds": 0.1}),
        ("await delay(1e12)", {"code_seconds": 0.1}),
        ("/(a+)+$/.test('a'.repeat(60) + '!')", {"code_seconds": 0.1}),
        ("const all = []; for (;;) all.push({})", {"code_memory_mb": 8}),
        ("globalThis.all = []; await delay(1); for (;;) all = [all]", {"code_memory_mb": 8}),
        ("new ArrayBuffer(2 ** 30)", {"code_memory_mb": 8}),
        ("return 'x'.repeat(2 ** 21)", {"code_output_mb": 1}),
    ],
)
async def test_exceeded_limit_raises_limit_error_and_next_script_runs(run_js, body, limit):
    with pytest.raises(LimitError, match=next(iter(limit))):
        await run_js(body, **limit)
    assert await run_js("return 1") == 1


async def test_cancellation_kills_worker_after_other_scripts_finish(run_js):
    await run_js("")
    process = get_worker_process()
    looping_task = asyncio.create_task(run_js("while (true) {}"))
    other_task = asyncio.create_task(run_js("await delay(200); return 'unharmed'"))
    assert await run_js("await delay(20); return 'not held up'") == "not held up"
    looping_task.cancel()
    assert await other_task == "unharmed"
    assert await asyncio.to_thread(process.wait, 5) != 0


async def test_worker_crash_raises_run_error_and_worker_is_replaced(run_js):
    pending_task = asyncio.create_task(run_js("await delay(9000)"))
    await run_js("")
    get_worker_process().kill()
    with pytest.raises(RunError, match="ended unexpectedly"):
        await pending_task
    assert await run_js("return 1") == 1


async def test_500_scripts_fetch_concurrently(run_js, site):
    body = "return (await (await fetch(`${$url}/slow?seconds=0.2&n=${$n}`)).json()).query[1][1]"
    results = await asyncio.gather(*(run_js(body, {"$url": site.url, "$n": n}) for n in range(500)))
    assert results == [str(n) for n in range(500)]


def test_program_exits_cleanly_during_infinite_loop(tmp_path):
    (tmp_path / "types.py").write_text("")  # A user's file must not shadow the standard library in the worker.
    (tmp_path / "program.py").write_text(
        "import asyncio, sys, threading, time\n"
        "from orchestrator.core.config.limits import Limits\n"
        "from orchestrator.core.sandbox.javascript import run_javascript\n"
        f"sys.path.insert(0, {str(tmp_path)!r})\n"
        "run = lambda body: asyncio.run(run_javascript(body, {}, http=None, limits=Limits()))\n"
        "threading.Thread(target=run, args=['for (;;) {}'], daemon=True).start()\n"
        "print(run('await delay(50); return 1'))\n"
    )
    command = [sys.executable, "-P", "-X", "dev", tmp_path / "program.py"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (process.returncode, process.stdout, process.stderr) == (0, "1\n", "")
