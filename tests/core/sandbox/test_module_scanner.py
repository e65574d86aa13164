import pytest

from orchestrator.core.sandbox.module_scanner import find_missing_modules
from orchestrator.core.sandbox.quickjs_worker.module_registry import MODULES


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("require('pg'); require ( \"pg\" ); require(`mysql2/promise`)", ["pg", "mysql2/promise"]),
        ("require('node-fetch'); require('node:crypto'); require('node:fs')", ["fs"]),
        (
            "import a, {\n b as c\n} from '@octokit/core'\nimport 'fs'\nawait import('pg')",
            ["@octokit/core", "fs", "pg"],
        ),
        ("import * as a from 'a'; import b from 'b'; import{c}from'c'", ["a", "b", "c"]),
        ("// require('pg')\n/* require('fs')\n*/", []),
        ("const url = 'http://a'; require('pg')", ["pg"]),
        ("""const help = "call require('pg')", more = `import 'fs'`""", []),
        ("text.replace(/[`'/]\\/*/g, ''); require('pg')", ["pg"]),
        ("const half = a / 2; require('pg'); b / 2", ["pg"]),
        ("thing.require('pg'); require(name)", []),
    ],
)
def test_scanner_finds_missing_modules(source, expected):
    assert find_missing_modules(source) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
async def test_registered_module_can_be_required(run_js, name):
    assert await run_js("return typeof require($name)", {"$name": name}) in ("object", "function")
