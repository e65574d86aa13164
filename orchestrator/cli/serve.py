"""The `serve` command, which starts the HTTP server."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.extras import require_extra


def serve_flows(
    path: Annotated[Path, Argument(metavar="PATH", help="A flow, or a directory of NAME.json and NAME/flow.json.")],
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port; 0 selects a free one.")] = 3000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to bind. A non-loopback address requires API keys.")
    ] = "127.0.0.1",
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    model: options.ModelOption = None,
    dry_run: options.DryRunOption = False,
    allow_overrides: Annotated[bool, Option("--allow-overrides", help="Allow requests to override any input.")] = False,
    edit: Annotated[bool, Option("--edit", help="Allow an operator to save changed inputs from the page.")] = False,
) -> None:
    """Serve flows behind Flowise's, FastGPT's and OpenAI's APIs."""
    with require_extra("server", command="serve"):
        from orchestrator.server import app, http_server, logs

    logs.log_to_stderr()
    asgi_app = app.create_app(
        path, db=db, settings=settings, model=model, dry_run=dry_run, allow_overrides=allow_overrides, allow_edits=edit
    )
    with http_server.bind_socket(asgi_app, host, port) as socket:
        http_server.import_runtime_modules()
        gc.freeze()  # Objects loaded so far are permanent, so exclude them from garbage collection.
        http_server.create_uvicorn_server(asgi_app).run([socket])
