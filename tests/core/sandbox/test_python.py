import asyncio
import base64
import hmac
import json
from urllib.parse import quote

import pytest

from orchestrator.core.types.errors import LimitError, RunError

pytestmark = pytest.mark.slow

STANDARD_LIBRARY_SOURCE = """
import csv, datetime, decimal, hashlib, io, re, string, urllib.parse
import xml.etree.ElementTree as tree
from dataclasses import asdict, dataclass

class Refused(Exception): ...

@dataclass
class Row:
    words: list

    @staticmethod
    def split(text):
        yield from re.findall(r"(?<=\\s)\\w+", text)

def main():
    print("not part of the result")
    row = asdict(Row(list(Row.split("a b 你")))) | {"gone": 1}
    del row["gone"]
    return [row, datetime.datetime.strptime("5 Jan 2024", "%d %b %Y").date(), decimal.Decimal("0.1") * 3, math.nan,
            next(csv.reader(io.StringIO('a,"b,c"'))), tree.fromstring("<a>x</a>").text, "你".encode("gbk").hex()]
"""


async def test_standard_library_code_runs(run_py):
    assert await run_py(STANDARD_LIBRARY_SOURCE) == [
        {"words": ["b", "你"]},
        "2024-01-05",
        "0.3",
        None,
        ["a", "b,c"],
        "x",
        "c4e3",
    ]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def main(b, a, c=3): return [a, b, c]", [1, 2, 3]),
        ("def main(a): return a", 1),
        ("def main(everything): return everything", {"a": 1, "b": 2}),
        ("def main(a, **rest): return rest", {"b": 2}),
        ("def main(): return [a, variables['b']]", [1, 2]),
    ],
)
async def test_main_is_called_by_parameter_name(run_py, source, expected):
    assert await run_py(source, {"a": 1, "b": 2}) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def main(a, b): ...", "missing 2 required"),
        ("x = 1", "no function named main"),
        ("def main():\n  key = 'hunter2'; 1 / 0", "at line 2: ZeroDivisionError"),
        ("\nkey = 'hunter2' oops", "at line 2: SyntaxError"),
        ("import numpy", "at line 1: ModuleNotFoundError: No module named 'numpy'"),
        ("import os; os._exit(3)", "ended without a result"),
    ],
)
async def test_error_reports_line_number_without_source(run_py, source, message):
    with pytest.raises(RunError, match=message) as exc_info:
        await run_py(source)
    assert "hunter2" not in str(exc_info.value)


async def test_files_environment_processes_and_sockets_are_inaccessible(run_py, site, tmp_path):
    (tmp_path / "secret").write_text("x")
    source = """
import _socket, os
def is_permitted(attempt):
    try:
        attempt()
    except (OSError, AttributeError):
        return False
    return True
def main(directory, port):
    attempts = [lambda: open(directory + "/secret"), lambda: open(directory + "/new", "w"),
                lambda: os.listdir(directory), lambda: os.system("true"),
                lambda: _socket.socket().connect(("127.0.0.1", port))]
    return [dict(os.environ), any(map(is_permitted, attempts))]
"""
    assert await run_py(source, {"directory": str(tmp_path), "port": site.port}) == [{}, False]


async def test_runs_do_not_share_state_or_random_seed(run_py):
    source = (
        "import random\ndef main():\n  json.runs = getattr(json, 'runs', 0) + 1\n  return json.runs, random.random()"
    )
    first, second = await run_py(source), await run_py(source)
    assert first[0] == second[0] == 1
    assert first[1] != second[1]


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("while True: pass", {"code_seconds": 0.2}),
        ("time.sleep(100)", {"code_seconds": 0.2}),
        ("buffer = bytearray(32 * 2**20)", {"code_memory_mb": 16}),
        ("buffer = []\nwhile True: buffer = [buffer, 'x' * 50 + str(id(buffer))]", {"code_memory_mb": 8}),
        ("def main(): return 'x' * 2**21", {"code_output_mb": 1}),
    ],
)
async def test_exceeded_limit_raises_limit_error(run_py, source, limit):
    with pytest.raises(LimitError, match=next(iter(limit))):
        await run_py(source, **limit)


async def test_cancellation_stops_running_code(run_py, site):
    task = asyncio.create_task(run_py("while True: http_request(url); delay(5)", {"url": site.url}))
    while not (site.requested_paths or task.done()):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_fastgpt_helper_functions_are_available(run_py, site):
    source = """
def main(url):
    answer = SystemHelper.httpRequest(url, method="POST", body={"a": "é"})
    return answer, count_token("hello"), str_to_base64("é", "data:"), create_hmac("sha256", "k")
"""
    response, tokens, encoded, signed = await run_py(source, {"url": site.url})
    assert (response["status"], json.loads(response["data"])["body"]) == (200, '{"a": "é"}')
    assert (tokens, encoded) == (2, "data:w6k=")
    assert signed["sign"] == quote(base64.b64encode(hmac.digest(b"k", f"{signed['timestamp']}\nk".encode(), "sha256")))


async def test_request_to_private_address_is_rejected(run_py, site):
    with pytest.raises(RunError, match=r"at line 1: .*allow_hosts"):
        await run_py("http_request(url)", {"url": site.url}, allow=())
