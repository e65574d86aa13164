"""Load, split and embed a flow's documents into its vector store."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from orchestrator.compilers.classic.upsert import UpsertFlow, find_store_nodes
from orchestrator.compilers.model.canvas import Canvas
from orchestrator.compilers.readers import FlowSource
from orchestrator.core.http.host_access import validate_override_urls
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.execution_policy import ExecutionPolicy, StubPolicy
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.result import Result
from orchestrator.engine import loader, sync
from orchestrator.engine.flow import Flow
from orchestrator.engine.requests import build_request, check_upload_size
from orchestrator.nodes.retrieval.stores.base import ProgressCallback

log = logging.getLogger("orchestrator")


class UpsertOptions(TypedDict, total=False):
    """The keyword arguments of `upsert` and `aupsert`. A `Flow` source ignores those that `load` also takes."""

    stop_node: str | None
    """The id or label of one of the flow's stores, or an id under `[stores]` for any kind of flow."""
    overrides: Mapping[str, Any]
    vars: Mapping[str, Any]
    uploads: Sequence[Any]
    """`{"name", "data"}` dicts with data URLs, which are loaded instead of the flow's documents."""
    session: str | None
    """The only session that can retrieve the uploads."""
    owner: str
    """The server caller who owns `session`."""
    progress: ProgressCallback | None
    """Called with the number of finished chunks and the total number."""
    settings: loader.SettingsSource
    name: str | None
    id: str | None
    replace: Mapping[str, Any]
    dry_run: bool


def upsert(source: FlowSource | Flow, **options: Unpack[UpsertOptions]) -> dict[str, Any]:
    """Update a vector store from the flow's documents, embedding only the chunks that changed.

    Args:
        source: A path, JSON text, a dict or a loaded flow. The flow needs no terminal node.
        **options: The store, uploads, settings and other `UpsertOptions`.

    Returns:
        Flowise's response: `numAdded`, `numDeleted`, `numUpdated`, `numSkipped` and `addedDocs`.

    Raises:
        FlowError: If the flow or the options are invalid, a requirement is unmet, or no single store is selected.
        RunError: If a loader, the embedding model or the store fails.
    """
    return sync.run_sync(aupsert(source, **options))


async def aupsert(source: FlowSource | Flow, **options: Unpack[UpsertOptions]) -> dict[str, Any]:
    """Run `upsert` on the current event loop.

    Args:
        source: A path, JSON text, a dict or a loaded flow. The flow needs no terminal node.
        **options: The store, uploads, settings and other `UpsertOptions`.

    Returns:
        Flowise's response: `numAdded`, `numDeleted`, `numUpdated`, `numSkipped` and `addedDocs`.

    Raises:
        FlowError: If the flow or the options are invalid, a requirement is unmet, or no single store is selected.
        RunError: If a loader, the embedding model or the store fails.
    """
    canvas, env = (
        (source._compiled_flow.canvas, source.environment)
        if isinstance(source, Flow)
        else _read_canvas(source, options)
    )
    request = build_request(
        **{name: options.get(name) for name in ("overrides", "vars", "uploads", "session", "owner")}
    )
    check_upload_size(request.upload_bytes, env.settings.limits)
    await validate_override_urls(env, request.overrides, canvas.nodes.values())
    store = _select_store(canvas, env, options.get("stop_node"))
    if store.id not in canvas.nodes:
        canvas = replace(canvas, nodes={store.id: store}, connections=[])
    upsert_flow = UpsertFlow(canvas, env, store.id, request.uploads)
    run = Run(env, request, Result(session=request.session or ""))
    summary = await upsert_flow.load_and_upsert(run, options.get("progress"))
    stub_notices = env.policy.list_stubbed(upsert_flow.list_stub_notices)
    for notice in (*upsert_flow.problems, *stub_notices, *run.result.notices):
        log.warning("%s", notice)
    return summary.to_flowise_dict()


def _read_canvas(source: FlowSource, options: UpsertOptions) -> tuple[Canvas, Environment]:
    name = options.get("name")
    canvas, _, settings = loader.read_flow(source, loader.read_settings(options.get("settings")), name)
    flow_id = options.get("id") or loader.compute_flow_id(
        source, loader.resolve_database_location(None, settings), name
    )
    env = Environment(
        settings,
        flow_id,
        StubPolicy() if options.get("dry_run") else ExecutionPolicy(),
        replace=options.get("replace") or {},
    )
    return loader.restore_inline_secrets(canvas, env), env


def _select_store(canvas: Canvas, env: Environment, stop_node: str | None) -> NodeSpec:
    if stop_node and stop_node in env.settings.stores and stop_node not in canvas.nodes:
        return NodeSpec(stop_node, "documentStoreVS", stop_node, {"selectedStore": stop_node})
    stores = find_store_nodes(canvas, prefer_with_loader=not stop_node)
    matches = [spec for spec in stores if not stop_node or stop_node in spec.names]
    if len(matches) > 1:
        matches = [spec for spec in matches if spec.inputs.get("fileUpload") is True] or matches
    if len(matches) == 1:
        return matches[0]
    if not stores:
        fix = "Add one on the canvas, or name a store that is bound under [stores] with --stop-node."
        raise FlowError("The flow has no vector store.", fix, code="no-store")
    cause = (
        f'The stop node "{stop_node}" does not match exactly one vector store.'
        if stop_node
        else "The flow has several vector stores."
    )
    choices = ", ".join(f'"{spec.label}" ({spec.id})' for spec in stores)
    raise FlowError(cause, f"Pick one with --stop-node or stopNodeId: {choices}.", code="which-store")
