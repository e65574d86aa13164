"""Runs the interpreter once, granting only standard input, standard output, clocks and random bytes.

Usage: host.py RUNTIME_PATH MEMORY_BYTES TIMEOUT_SECONDS
"""

import os
import sys
import threading

from wasmtime import Engine, Store, WasiConfig
from wasmtime.component import Component, Linker


def run_interpreter(runtime_path: str, memory_bytes: int, timeout_seconds: float) -> None:
    # The parent enforces the timeout. This timer ends the process if the parent has been killed.
    threading.Timer(timeout_seconds, os._exit, [1]).start()

    engine = Engine()
    wasi_config = WasiConfig()
    wasi_config.inherit_stdin()
    wasi_config.inherit_stdout()
    store = Store(engine)
    store.set_wasi(wasi_config)
    store.set_limits(memory_size=memory_bytes)
    linker = Linker(engine)
    linker.add_wasip2()
    entry_point = linker.instantiate(store, Component.deserialize_file(engine, runtime_path)).get_func(store, "run")
    assert entry_point
    entry_point(store)


if __name__ == "__main__":
    try:
        run_interpreter(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
    finally:
        os.close(1)  # The process then waits to be killed, because exiting would race with the parent's kill.
