"""Input over a size limit is rejected without being read. Other limits are tested with the code that enforces them."""

import json
import socket
import subprocess
import sys
import threading
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from orchestrator import LimitError, Limits, Settings, load
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import build_chat
from tests.support.vendor import build_tool_agent

MEMORY_LIMITED_MAIN = """
import os, resource, sys
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
from orchestrator.cli import main
sys.exit(main())
"""
requires_rlimit = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")


def run_with_memory_limit(flow, *arguments):
    """Return the stderr of `orchestrator run` with the default limits and 1 GB of address space."""
    if not isinstance(flow, str):
        Path("flow.json").write_text(json.dumps(flow.to_export()))
    command = [
        sys.executable,
        "-c",
        MEMORY_LIMITED_MAIN,
        "run",
        flow if isinstance(flow, str) else "flow.json",
        "Hi",
        *arguments,
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stderr


@pytest.fixture
def sparse_file():
    """Yield the name of a sparse 8 GB file."""
    with Path("huge.txt").open("wb") as file:
        file.truncate(2**33)
    yield "huge.txt"
    Path("huge.txt").unlink()


@pytest.fixture
def start_endless_server():
    """Yield a function that starts a server with one infinite response and returns its URL."""

    def stream_response(compressed):
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(2**16)
            connection.sendall(b"HTTP/1.1 200 OK\r\n" + b"Content-Encoding: gzip\r\n" * compressed + b"\r\n")
            compressor, chunk = zlib.compressobj(wbits=31), b"a" * 2**20
            while True:
                connection.sendall(
                    compressor.compress(chunk) + compressor.flush(zlib.Z_SYNC_FLUSH) if compressed else chunk
                )

    def start_server(compressed=False):
        threading.Thread(target=stream_response, args=(compressed,), daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield start_server


@pytest.mark.slow
@requires_rlimit
def test_oversized_flow_file_is_rejected(sparse_file):
    assert "`file_mb`" in run_with_memory_limit(sparse_file)


@pytest.mark.slow
@requires_rlimit
def test_oversized_upload_is_rejected(sparse_file):
    assert "`upload_mb`" in run_with_memory_limit(build_chat(), "--upload", sparse_file, "--dry-run")


@pytest.mark.slow
@requires_rlimit
@pytest.mark.parametrize("compressed", [False, True])
def test_infinite_http_response_is_rejected(start_endless_server, compressed):
    flow = AgentflowBuilder()
    flow.add_node("http", flow.start, method="GET", url=start_endless_server(compressed))
    assert "`response_mb`" in run_with_memory_limit(flow)


@pytest.mark.slow
@requires_rlimit
def test_script_over_memory_limit_is_stopped():
    flow = AgentflowBuilder()
    flow.add_function("const all = []; for (;;) all.push(new Uint8Array(1 << 24).fill(1))", flow.start)
    assert "`code_memory_mb`" in run_with_memory_limit(flow)


def test_unresponsive_mcp_server_times_out(model):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}
        export = build_tool_agent("customMCP", mcpServerConfig=config, mcpActions='["add"]')
        with pytest.raises(LimitError, match=r"customMCP_0.*`mcp_seconds`"):
            load(export, settings=Settings(limits=Limits(mcp_seconds=0.2))).run("Hi")
