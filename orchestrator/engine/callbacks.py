"""Application of a caller's options to a turn, and the turn's span for LangChain's callbacks."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables.config import (
    RunnableConfig,
    ensure_config,
    get_async_callback_manager_for_config,
)

from orchestrator.core.config.limits import Limits, limit_overrides, redirect_limit_fix
from orchestrator.core.runtime.invocation import Invocation
from orchestrator.core.runtime.private_api import get_parent_config, set_parent_config
from orchestrator.core.runtime.run import Listener
from orchestrator.core.runtime.spans import run_in_span
from orchestrator.core.types.errors import FlowError, OrchestratorError
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine.options import CallOptions
from orchestrator.engine.typed_output import create_output_type

_SESSION_KEYS = ("session_id", "langfuse_session_id")
"""The metadata keys by which LangSmith and Langfuse group traces."""


@contextmanager
def propagate_callbacks(config: RunnableConfig | None) -> Iterator[None]:
    """Pass on the callbacks, tags and metadata of `config`, but not a calling graph's thread or checkpointer."""
    if config is None and get_parent_config() is None:
        yield
        return
    merged = ensure_config(config)
    with set_parent_config({"callbacks": merged["callbacks"], "tags": merged["tags"], "metadata": merged["metadata"]}):
        yield


@contextmanager
def enter_invocation(options: CallOptions, listener: Listener | None) -> Iterator[Invocation]:
    """Apply the limits and the callbacks of `options` within the block, and yield its other objects."""
    config, limits, annotation = options.get("config"), options.get("limits"), options.get("output_type")
    if not isinstance(limits, Limits | None):
        cause = f"`limits` must be a `Limits`, but it is a {type(limits).__name__}."
        raise FlowError(cause, "Pass one such as `Limits(run_seconds=30)`.", code="bad-request")
    overrides = limits.model_dump(exclude_unset=True) if limits else None
    output_type = None if annotation is None else create_output_type(annotation)
    store = _get_graph_store()
    with limit_overrides.set(overrides), propagate_callbacks(config):
        entries, is_traced = _select_user_entries(config), _has_callback_handlers()
        try:
            yield Invocation(options.get("context"), store, entries, listener, output_type, is_traced)
        except OrchestratorError as error:
            error.problems = list(map(redirect_limit_fix, error.problems))
            raise


def _get_graph_store() -> Any:
    if get_parent_config() is None:
        return None
    from orchestrator.core.llm.tool_runtime import get_graph_runtime

    return get_graph_runtime().store


def _select_user_entries(config: RunnableConfig | None) -> dict[str, Any]:
    """Return the `configurable` entries of `config`, without those that tie a call to a LangGraph thread."""
    entries = (config or {}).get("configurable") or {}
    return {key: value for key, value in entries.items() if not key.startswith(("__", "checkpoint_", "thread_id"))}


def _has_callback_handlers() -> bool:
    """Return whether the current configuration, an environment variable or a context manager adds a handler."""
    return bool(get_async_callback_manager_for_config(get_parent_config() or {}).handlers)


def trace_turn(
    turn: Awaitable[Result],
    request: Request,
    name: str,
    session: str | None = None,
    config: RunnableConfig | None = None,
) -> Awaitable[Result]:
    """Return `turn` in a span. The name, id and metadata in `config` take precedence over the defaults."""
    config = config or {}
    defaults = dict.fromkeys(_SESSION_KEYS, session) if session else {}
    span_config: RunnableConfig = {
        "run_name": config.get("run_name") or name,
        "run_id": config.get("run_id"),
        "metadata": defaults | ensure_config()["metadata"],
    }
    return run_in_span(turn, span_config, _describe_request(request), _describe_result)


def _describe_request(request: Request) -> dict[str, Any]:
    """Return the inputs of a turn's span. A form is reduced to its field names, because it may hold a password."""
    if reply := request.reply:
        answer = list(reply.answer) if isinstance(reply.answer, dict) else reply.answer
        return {"resume": answer} | ({"feedback": reply.feedback} if reply.feedback else {})
    return {"question": request.question} | ({"form": list(request.form)} if request.form else {})


def _describe_result(result: Result) -> dict[str, Any]:
    return {"answer": result.text} | ({"paused": True} if result.pauses else {})
