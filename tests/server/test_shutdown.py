"""Tests that a shutdown treats a run that no request waits for like any other."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.engine.run_records import STOPPED_MESSAGE
from tests.support.fastgpt import FastGPTBuilder
from tests.support.page import serve_gate
from tests.support.server import serve_flows, wait_until


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(("shutdown_seconds", "expected_error"), [(60, None), (1, STOPPED_MESSAGE)])
def test_unwatched_run_has_shutdown_seconds_to_finish(shutdown_seconds, expected_error):
    def open_gate_during_shutdown(port):
        wait_until(lambda: not is_listening(port))
        gate.is_open.set()

    with serve_gate() as gate, ThreadPoolExecutor() as pool:
        flow = FastGPTBuilder()
        flow.add_answer("Done", flow.add_delay(300, flow.add_http(gate.url, flow.start, method="GET")))
        with serve_flows({"slow": flow}, settings={"server": {"shutdown_seconds": shutdown_seconds}}) as server:
            with server.stream("POST", "/page/flows/slow/turns", json={"question": "Hi", "session": "s"}):
                wait_until(lambda: gate.request_count)
            if expected_error is None:
                pool.submit(open_gate_during_shutdown, server.base_url.port)
    with serve_flows({"slow": flow}) as server:
        assert [turn["error"] for turn in server.get("/page/flows/slow/turns?session=s").json()] == [expected_error]
