"""The `worker` command, which executes queued runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.core.types.errors import FlowError


def run_worker(
    path: Annotated[Path, Argument(metavar="PATH", help="The same flow path that the servers use.")],
    db: Annotated[str | None, Option("--db", metavar="URL", help="The servers' postgresql:// URL.")] = None,
    settings: options.SettingsOption = None,
    model: options.ModelOption = None,
) -> None:
    """Execute the runs that servers queue in PostgreSQL."""
    import asyncio
    import signal

    from orchestrator.engine import loader
    from orchestrator.storage.database import is_postgres, require_cluster_extra

    base_settings = loader.read_settings(settings)
    if not is_postgres(url := loader.resolve_database_location(db, base_settings)):
        raise FlowError(
            "The worker command requires a PostgreSQL database.", "Pass --db postgresql://...", code="settings"
        )
    with require_cluster_extra():
        from orchestrator.server import http_server, logs
        from orchestrator.server.cluster.worker import QueueWorker
        from orchestrator.server.flow_registry import FlowRegistry

    logs.log_to_stderr()
    registry = FlowRegistry(path, base_settings, db, model, dry_run=False)
    http_server.import_runtime_modules()

    async def consume_until_signal() -> None:
        stop_event, loop = asyncio.Event(), asyncio.get_running_loop()
        async with QueueWorker(url, base_settings, registry.find_by_flow_id).consume_queue():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop_event.set))
            await stop_event.wait()

    asyncio.run(consume_until_signal())
