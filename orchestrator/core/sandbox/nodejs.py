"""Runs JavaScript that needs npm modules on the user's Node.js. This is not sandboxed, so it is opt-in."""

import asyncio
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from orchestrator.core.config.settings import Settings
from orchestrator.core.sandbox.limits import (
    MB,
    build_minimal_environment,
    create_code_error,
    create_limit_error,
    decode_sandbox_json,
    encode_sandbox_json,
    enforce_timeout,
)
from orchestrator.core.types.errors import FlowError

_BUILTIN_MODULES = """assert async_hooks child_process dgram dns events fs http http2 https net os path perf_hooks
    process readline stream string_decoder timers tls util worker_threads zlib"""
_IMPORT_PATTERN = re.compile(r"""(?<![\w$.])import\s+(?:([\w$*{][\w$\s,{}*]*?)\s+from\s*)?(['"][\w@/.:~-]+['"]);?""")

# The outcome is written to a file, because the code and its modules may write to stdout.
_RUNNER_SCRIPT = """(async (require) => {
  const fs = require("fs"), { body, variables, outcomePath } = JSON.parse(fs.readFileSync(0, "utf8"));
  const writeOutcome = (outcome) => { fs.writeFileSync(outcomePath, JSON.stringify(outcome)); process.exit(0); };
  const writeError = (error) => writeOutcome({
    error: String(error).split("\\n")[0], line: /<anonymous>:(\\d+)/.exec(error?.stack)?.[1] - 2,
  });
  process.on("uncaughtException", writeError);
  const loadModule = (name) => {
    try { return require(name); } catch (error) { if (name === "node-fetch") return fetch; throw error; }
  };
  Object.assign(globalThis, variables, { require: loadModule });
  try { writeOutcome({ value: await new (async () => {}).constructor(body)() }); }
  catch (error) { writeError(error); }
})(require)"""


def has_module(name: str, directory: Path) -> bool:
    """Return whether Node.js resolves the module `name` when it is started in `directory`."""
    package = "/".join(name.split("/")[: 2 if name.startswith("@") else 1])
    search_paths = [path / "node_modules" for path in (directory.resolve(), *directory.resolve().parents)]
    search_paths += map(Path, filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep)))
    return package in _BUILTIN_MODULES.split() or any((path / package).exists() for path in search_paths)


async def run_on_nodejs(body: str, variables: Mapping[str, Any], settings: Settings) -> Any:
    """Run `body` as `run_javascript` does, but on Node.js.

    Modules are resolved from `settings.folder`, and the environment contains no API key.
    """
    limits, configured_program = settings.limits, settings.nodejs or "node"
    executable = shutil.which(
        configured_program
        if Path(configured_program).name == configured_program
        else settings.resolve_path(configured_program).absolute()
    )
    if executable is None:
        raise FlowError(
            f"The Node.js executable {configured_program!r} was not found.",
            "Install Node.js, or correct `nodejs` in the settings.",
        )
    with TemporaryDirectory() as directory:
        outcome_path = Path(directory, "outcome.json")
        process = await asyncio.create_subprocess_exec(
            *(executable, f"--max-old-space-size={limits.code_memory_mb}", "--eval", _RUNNER_SCRIPT),
            cwd=settings.folder,
            env=build_minimal_environment()
            | {name: os.environ[name] for name in ("PATH", "NODE_PATH") if name in os.environ},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
        )
        try:
            async with enforce_timeout(limits):
                await process.communicate(
                    encode_sandbox_json(
                        {
                            "body": _IMPORT_PATTERN.sub(_rewrite_import, body),
                            "variables": variables,
                            "outcomePath": outcome_path,
                        }
                    )
                )
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        return _read_outcome(outcome_path, process.returncode, settings)


def _read_outcome(outcome_path: Path, exit_status: int | None, settings: Settings) -> Any:
    if not outcome_path.exists():
        raise create_code_error("JavaScript", f"Node.js ended with status {exit_status} before the code returned")
    if outcome_path.stat().st_size > settings.limits.code_output_mb * MB:
        raise create_limit_error("code_output_mb", settings.limits)
    outcome = decode_sandbox_json(outcome_path.read_bytes())
    if "error" in outcome:
        raise create_code_error("JavaScript", outcome["error"], outcome["line"])
    return outcome.get("value")


def _rewrite_import(statement: re.Match[str]) -> str:
    """Convert an `import` `statement` to a dynamic import, which is allowed in a function body."""
    clause, import_call = statement[1] or "", f"await import({statement[2]})"
    if namespace_import := re.fullmatch(r"\*\s*as\s+([\w$]+)", clause):
        return f"const {namespace_import[1]} = {import_call};"
    default_import, _, named_imports = clause.partition("{")
    bindings = [f"default: {default_import.strip(' ,')}"] if default_import.strip(" ,") else []
    bindings.append(re.sub(r"\s+as\s+", ": ", named_imports.rstrip("}")))
    return f"const {{{', '.join(bindings)}}} = {import_call};"
