"""The program that runs inside WebAssembly: it reads a job, calls the job's `main` and writes the outcome.

Each message is one line of JSON. This module is not a security boundary: user code has the same capabilities.
"""

import base64
import encodings
import hmac
import inspect
import io
import json
import math
import os
import pkgutil
import random
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any
from urllib.parse import quote

_FILENAME = "<code>"

# The build snapshots the interpreter's memory, and there is no file system at run time. Every module that user code may
# import must therefore be imported here.
_PRELOADED_MODULES = """
    _pydecimal _pylong _strptime abc array ast base64 binascii bisect calendar cmath collections collections.abc
    colorsys contextlib copy csv dataclasses datetime decimal difflib email.header email.parser email.policy
    email.utils enum fnmatch fractions functools graphlib gzip hashlib heapq hmac html html.parser io ipaddress
    itertools json logging math mimetypes numbers operator pathlib pprint queue random re secrets shlex statistics
    string struct textwrap time tomllib types typing unicodedata urllib.parse uuid warnings weakref
    xml.dom.expatbuilder xml.dom.minidom xml.etree.ElementTree zlib
"""
for _name in _PRELOADED_MODULES.split():
    import_module(_name)
for _codec in pkgutil.iter_modules(encodings.__path__, "encodings."):
    with suppress(ImportError, LookupError):  # Some codecs exist only on Windows.
        import_module(_codec.name)


def _send_message(kind: str, data: Any) -> None:
    line = json.dumps({kind: data}, ensure_ascii=False, default=str, separators=(",", ":"))
    with io.FileIO(1, "w", closefd=False) as raw, io.BufferedWriter(raw) as pipe:
        pipe.write(line.encode(errors="replace") + b"\n")


def _receive_message() -> Any:
    with io.FileIO(0, closefd=False) as raw:
        return json.loads(io.BufferedReader(raw).readline())


def count_token(text: object) -> int:
    return math.ceil(len(str(text)) / 4)


def str_to_base64(text: str, prefix: str = "") -> str:
    return prefix + base64.b64encode(text.encode()).decode()


def create_hmac(algorithm: str, secret: str) -> dict[str, str]:
    timestamp = str(time.time_ns() // 10**6)
    digest = hmac.digest(secret.encode(), f"{timestamp}\n{secret}".encode(), algorithm)
    return {"timestamp": timestamp, "sign": quote(base64.b64encode(digest))}


def delay(ms: float) -> None:
    time.sleep(ms / 1000)


def http_request(
    url: str,
    method: str = "GET",
    headers: dict[str, Any] | None = None,
    body: Any = None,
    timeout: float | None = None,
    timeout_ms: float | None = None,
) -> dict[str, Any]:
    request_headers = {name.lower(): value for name, value in (headers or {}).items()}
    if body is not None:
        request_headers.setdefault("content-type", "application/json")
        body = str_to_base64(body if isinstance(body, str) else json.dumps(body, ensure_ascii=False))
    timeout_seconds = timeout_ms / 1000 if timeout_ms else timeout
    _send_message(
        "request", {"url": url, "method": method, "headers": request_headers, "body": body, "seconds": timeout_seconds}
    )
    reply = _receive_message()
    if "error" in reply:
        raise RuntimeError(reply["error"])
    response = reply["response"]
    data = base64.b64decode(response["body"]).decode(errors="replace")
    return {name: response[name] for name in ("status", "statusText", "headers")} | {"data": data}


def _build_globals(arguments: dict[str, Any]) -> dict[str, Any]:
    helper = SimpleNamespace(httpRequest=http_request, http_request=http_request)
    functions = (count_token, str_to_base64, create_hmac, delay, http_request)
    return {
        **arguments,
        **{function.__name__: function for function in functions},
        "SystemHelper": helper,
        "system_helper": helper,
        "variables": arguments,
        "json": json,
        "math": math,
        "time": time,
    }


def _call_main(main: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    parameters = inspect.signature(main).parameters.values()
    parameter_names = [
        parameter.name
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return main(**arguments)
    if len(parameter_names) == 1 and parameter_names[0] not in arguments:
        return main(arguments)
    return main(**{name: arguments[name] for name in parameter_names if name in arguments})


def _evaluate_source(source: str, arguments: dict[str, Any]) -> Any:
    module = sys.modules["code_node"] = ModuleType("code_node")  # `dataclasses` looks the module up.
    namespace = vars(module)
    namespace.update(_build_globals(arguments))
    exec(compile(source, _FILENAME, "exec"), namespace)
    if not callable(namespace.get("main")):
        raise NameError("the code defines no function named main")
    return _call_main(namespace["main"], arguments)


def _serialize_error(error: BaseException) -> dict[str, Any]:
    if isinstance(error, SyntaxError) and error.filename == _FILENAME:
        return {"message": f"{type(error).__name__}: {error.msg}", "line": error.lineno}
    line_numbers = [
        line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == _FILENAME
    ]
    return {"message": f"{type(error).__name__}: {error}", "line": line_numbers[-1] if line_numbers else None}


class _NullWriter(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


class WitWorld:
    """The entry point. componentize-py requires this class name."""

    def run(self) -> None:
        random.seed()  # Otherwise every run would start from the random state in the snapshot.
        sys.stdin, sys.stdout, sys.stderr = io.StringIO(), _NullWriter(), _NullWriter()
        try:
            _send_message("value", _evaluate_source(**_receive_message()))
        except MemoryError:
            os.write(1, b'{"limit":"code_memory_mb"}\n')  # `_send_message` may need more memory than is left.
        except BaseException as error:
            _send_message("error", _serialize_error(error))
