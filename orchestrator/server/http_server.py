"""Runs the application on a socket with uvicorn."""

import logging
import socket
from importlib import import_module
from typing import override

import uvicorn
from fastapi import FastAPI

from orchestrator.core.config.settings import ServerSettings
from orchestrator.core.types.errors import FlowError
from orchestrator.server.executor import TurnExecutor
from orchestrator.server.middleware import is_loopback

log = logging.getLogger("orchestrator.server")


def bind_socket(app: FastAPI, host: str, port: int) -> socket.socket:
    if not (is_loopback(host) or app.state.settings.server.keys):
        cause = f"The host {host!r} is reachable from other machines, but there are no API keys."
        raise FlowError(cause, "Add a key under [server.keys] in the settings file.", code="settings")
    try:
        server_socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise FlowError(f"{host}:{port} cannot be used: {error.strerror}.", "Choose another address or port.") from None
    log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, server_socket.getsockname()[1])
    return server_socket


def import_runtime_modules() -> None:
    """Import the modules that every run needs, so that the first request does not block the event loop."""
    for module in (
        "orchestrator.engine.turn",
        "orchestrator.core.llm.openai_transport.invocation",
        "orchestrator.core.llm.openai_transport.chat_model",
    ):
        import_module(module)


class _Server(uvicorn.Server):
    """A server whose graceful shutdown also waits for the turns that outlive their requests."""

    def __init__(self, config: uvicorn.Config, executor: TurnExecutor) -> None:
        super().__init__(config)
        self._executor = executor

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for stream in self._executor.detached_streams.values():
            self.server_state.tasks.add(stream.task)
            stream.task.add_done_callback(self.server_state.tasks.discard)
        await super().shutdown(sockets)


def create_uvicorn_server(app: FastAPI) -> uvicorn.Server:
    """Return a server that, on shutdown, stops accepting connections and lets requests and runs finish."""
    settings: ServerSettings = app.state.settings.server
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # Exceeds the idle timeout of proxies and clients, so that they close first.
        timeout_graceful_shutdown=settings.shutdown_seconds,
    )
    return _Server(config, app.state.context.executor)
