"""The ASGI application."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from opentelemetry.trace import TracerProvider
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from orchestrator.core.config.credentials import get_url_origin
from orchestrator.core.config.settings import Settings
from orchestrator.core.types.errors import FlowError
from orchestrator.engine.loader import SettingsSource, read_settings, resolve_database_location
from orchestrator.server.ag_ui.routes import router as ag_ui_router
from orchestrator.server.auth import ApiKeyAuthenticator
from orchestrator.server.dependencies import ServerContext
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.errors import handle_exception
from orchestrator.server.executor import TurnExecutor
from orchestrator.server.flow_registry import FlowRegistry
from orchestrator.server.mcp.routes import router as mcp_router
from orchestrator.server.middleware import RequestValidationMiddleware
from orchestrator.server.openapi import ERROR_RESPONSES, add_security_scheme
from orchestrator.server.page import router as page_router
from orchestrator.server.rate_limit import RateLimiter
from orchestrator.server.routes import completions, feedback, files, integrations, messages, metadata, predictions
from orchestrator.server.telemetry import Telemetry
from orchestrator.storage.database import is_postgres, require_cluster_extra

_API_PREFIX = "/api/v1"
_RELOAD_INTERVAL_SECONDS = 2
_SERVER_WIDE_KEYS = {"keys", "hosts", "body_mb", "runs", "shutdown_seconds"}


def create_app(
    path: str | os.PathLike[str],
    *,
    db: str | os.PathLike[str] | None = None,
    settings: SettingsSource = None,
    model: str | None = None,
    dry_run: bool = False,
    allow_overrides: bool = False,
    allow_edits: bool = False,
    tracer_provider: TracerProvider | None = None,
) -> FastAPI:
    """Return an ASGI application that serves a flow file or a directory of flows.

    Args:
        path: An export, or a directory of `NAME.json` and `NAME/flow.json` files.
        db: The SQLite path or PostgreSQL URL, as for `load`. With PostgreSQL, turns run through a shared queue.
        settings: The settings or the path of a settings file, as for `load`.
        model: The model that replaces the flows' models, as for `load`.
        dry_run: Whether to replace models and external services with stubs.
        allow_overrides: Whether requests may override every input and variable.
        allow_edits: Whether an operator may save changed inputs from the page to a flow's file.
        tracer_provider: The OpenTelemetry provider that receives spans. The default is the global provider.

    Returns:
        The FastAPI application.

    Raises:
        FlowError: If the settings are invalid, or `path` is a file from which no flow loads.
        StorageError: If the PostgreSQL database is unreachable.
    """
    base_settings = _validate_settings(read_settings(settings))
    if allow_overrides:
        base_settings = _allow_all_overrides(base_settings)
    authenticator, telemetry = ApiKeyAuthenticator(base_settings), Telemetry(tracer_provider)
    flow_registry = FlowRegistry(Path(path), base_settings, db, model, dry_run=dry_run)

    app = FastAPIOffline(
        title="canvas-orchestrator",
        version=version("canvas-orchestrator"),
        lifespan=_run_lifespan,
        swagger_ui_parameters={"validatorUrl": None},
        responses=ERROR_RESPONSES,
        redoc_url=None,
        default_response_class=JsonResponse,
        exception_handlers={HTTPException: handle_exception, RequestValidationError: handle_exception},
        telemetry={"tracer_provider": tracer_provider, "metrics": False, "logs": False, "operation_spans": False},
    )
    app.state.settings = base_settings
    app.state.allow_edits = allow_edits
    app.include_router(mcp_router)
    app.include_router(ag_ui_router, prefix=_API_PREFIX)
    executor = TurnExecutor()
    if not dry_run and is_postgres(location := resolve_database_location(db, base_settings)):
        with require_cluster_extra():
            from orchestrator.server.cluster.executor import QueueExecutor
            from orchestrator.server.cluster.routes import router
        executor = QueueExecutor(location, base_settings)
        app.include_router(router, prefix=_API_PREFIX)
    app.state.context = ServerContext(
        flow_registry, authenticator, executor, RateLimiter(base_settings.server.runs), telemetry, dry_run
    )
    for routes in (predictions, completions, messages, feedback, files, metadata, integrations):
        app.include_router(routes.router, prefix=_API_PREFIX)
    app.include_router(metadata.operations_router)
    add_security_scheme(app)
    app.include_router(page_router)

    # The middleware accepts an origin that any flow allows. Each route then checks its flow's origins.
    allowed_origins = {
        origin for name in ("", *base_settings.flow) for origin in base_settings.resolve_for_flow(name).server.origins
    }
    origins = [origin if origin == "*" else get_url_origin(origin) for origin in allowed_origins]
    app.add_middleware(RequestValidationMiddleware, settings=base_settings.server, origins=origins, telemetry=telemetry)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After"],
        )
    return app


def _validate_settings(settings: Settings) -> Settings:
    if settings.server.id:
        raise FlowError(
            f"`server.id` is {settings.server.id!r}, but an id identifies a single flow.",
            "Move `id` under [flow.NAME.server].",
            code="settings",
        )
    for name, flow_settings in settings.flow.items():
        if misplaced := ", ".join(sorted(_SERVER_WIDE_KEYS & dict(flow_settings.get("server", {})).keys())):
            raise FlowError(
                f"{misplaced} cannot be set for the flow {name}.", "Move the setting under [server].", code="settings"
            )
    return settings


def _allow_all_overrides(settings: Settings) -> Settings:
    wildcard = {"overrides": ["*"]}
    flows = {
        name: flow_settings | {"server": dict(flow_settings.get("server", {})) | wildcard}
        for name, flow_settings in settings.flow.items()
    }
    return settings.model_copy(update={"server": settings.server.model_copy(update=wildcard), "flow": flows})


@asynccontextmanager
async def _run_lifespan(app: FastAPI) -> AsyncIterator[None]:
    context: ServerContext = app.state.context
    await context.executor.open(context.flow_registry)
    watch_task = asyncio.create_task(_watch_flow_files(context.flow_registry))
    try:
        yield
    finally:
        watch_task.cancel()
        await context.executor.close()


async def _watch_flow_files(flow_registry: FlowRegistry) -> None:
    """Reload edited flows periodically, so that a load error is logged without waiting for a request."""
    while True:
        await asyncio.sleep(_RELOAD_INTERVAL_SECONDS)
        flow_registry.refresh_flows()
