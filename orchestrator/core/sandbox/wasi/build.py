"""Builds the interpreter on first use, from the CPython that componentize-py ships, and caches it."""

import hashlib
import platform
import shutil
import subprocess
import sys
import threading
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.core.sandbox.limits import build_minimal_environment
from orchestrator.core.types.errors import FlowError, RunError

_PROGRAM_PATH = Path(__file__).with_name("program.py")
_WIT_WORLD = "package orchestrator:sandbox; world sandbox { export run: func(); }"
_COMPONENTIZE_SCRIPT = "import componentize_py; componentize_py.script()"
_build_lock = threading.Lock()


def ensure_runtime_built() -> Path:
    """Return the path of the compiled interpreter. If it is not cached, building it blocks for several seconds."""
    try:
        versions = version("componentize-py"), version("wasmtime"), version("platformdirs")
    except PackageNotFoundError:
        fix = 'Install it from the project directory: pip install ".[python-code]"'
        raise FlowError("Python code needs an extra that is not installed.", fix, code="missing-extra") from None
    from platformdirs import user_cache_path

    cache_key = hashlib.sha256(repr((versions, platform.machine(), _PROGRAM_PATH.read_bytes())).encode()).hexdigest()
    runtime_path = user_cache_path("canvas-orchestrator") / f"python-{cache_key[:16]}.cwasm"
    try:
        with _build_lock:
            if not runtime_path.exists():
                _build_runtime(runtime_path)
    except OSError as error:
        cause = f"The Python sandbox could not be saved in {runtime_path.parent}: {error.strerror}."
        raise RunError(cause, "Make that directory writable, or set XDG_CACHE_HOME to another directory.") from error
    return runtime_path


def _build_runtime(runtime_path: Path) -> None:
    from wasmtime import Engine
    from wasmtime.component import Component

    runtime_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=runtime_path.parent) as directory_name:
        build_directory = Path(directory_name)
        shutil.copy(_PROGRAM_PATH, build_directory)
        (build_directory / "world.wit").write_text(_WIT_WORLD)
        arguments = ["-d", "world.wit", "-w", "sandbox", "componentize", "program", "-o", "python.wasm"]
        process = subprocess.run(
            [sys.executable, "-P", "-c", _COMPONENTIZE_SCRIPT, *arguments],
            cwd=build_directory,
            env=build_minimal_environment(),
            capture_output=True,
            text=True,
            check=False,
        )
        if process.returncode:
            raise RunError(f"The Python sandbox could not be built: {process.stderr[-500:]}")
        compiled_path = build_directory / runtime_path.name
        compiled_path.write_bytes(Component.from_file(Engine(), str(build_directory / "python.wasm")).serialize())
        compiled_path.replace(runtime_path)  # The rename is atomic, so other processes never read a partial file.
