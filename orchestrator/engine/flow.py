"""The `Flow` class and the `load` function that creates it."""

import logging
import os
from collections.abc import AsyncGenerator, Generator, Mapping
from functools import cached_property, partial
from pathlib import Path
from queue import SimpleQueue
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Unpack

from orchestrator.compilers.model.compiled_flow import CompiledFlow
from orchestrator.compilers.readers import FlowSource
from orchestrator.core.config.settings import Settings
from orchestrator.core.runtime.callback_stream import iterate_callback_items
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.environment import CallInterceptor, Environment
from orchestrator.core.runtime.execution_policy import ExecutionPolicy, StubPolicy
from orchestrator.core.runtime.run import Listener
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.events import Event
from orchestrator.core.types.field_uploads import count_upload_bytes
from orchestrator.core.types.node_spec import FlowKind, NodeSpec
from orchestrator.core.types.pause import list_violations
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result
from orchestrator.engine import loader, sync
from orchestrator.engine.bound_source import SupportsBinding, bind_source
from orchestrator.engine.flow_info import FlowInfo
from orchestrator.engine.options import CallOptions, ResumeOptions, RunOptions
from orchestrator.engine.requests import build_request, check_upload_size, parse_resume_arguments, parse_run_arguments

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.graph.state import CompiledStateGraph
    from langgraph.types import Checkpointer

    from orchestrator.engine.graph import FlowGraphBuilder
    from orchestrator.engine.session_deletion import DeletionTargets
    from orchestrator.engine.sessions import Sessions
    from orchestrator.storage.database import Database

log = logging.getLogger("orchestrator")


class Flow:
    """A runnable flow, created by `load`. Only sessions persist between runs, so threads and tasks can share it.

    Attributes:
        name: The name that selects the flow's `[flow.NAME]` settings.
        location: The path or URL of the session database, or `:memory:`.
    """

    def __init__(self, compiled_flow: CompiledFlow, name: str, location: str) -> None:
        self.name = name
        self.location = location
        self._compiled_flow = compiled_flow
        self._requirements_met = False
        self._database: tuple[int, Database] | None = None
        """The id of the process that opened the database, and the database."""

    @property
    def id(self) -> str:
        """The identity that the flow's sessions are stored under."""
        return self._compiled_flow.env.flow_id

    @property
    def kind(self) -> FlowKind:
        """`chain`, `team`, `sequential`, `workflow` or `agentflow`."""
        return self._compiled_flow.canvas.kind

    @property
    def settings(self) -> Settings:
        """The settings of this flow, with its `[flow.NAME]` table applied."""
        return self._compiled_flow.env.settings

    @property
    def environment(self) -> Environment:
        """The state that the flow's nodes share, which includes its credentials and the `dry_run` flag."""
        return self._compiled_flow.env

    @cached_property
    def info(self) -> FlowInfo:
        """The flow's nodes, connections, capabilities and requirements."""
        return FlowInfo(self._compiled_flow)

    @cached_property
    def _graph_builder(self) -> FlowGraphBuilder:
        from orchestrator.engine.graph import FlowGraphBuilder

        return FlowGraphBuilder(self._compiled_flow, self.get_database, self._validate_request)

    @property
    def checkpointer(self) -> BaseCheckpointSaver[int]:
        """The LangGraph checkpointer on the flow's database. Each of its threads is the session of that name."""
        return self._graph_builder.checkpointer

    @cached_property
    def graph(self) -> CompiledStateGraph[Any, Any, Any, Any]:
        """The flow's graph with no checkpointer, to draw, to call without a session, or to nest in another graph."""
        return self.compile(checkpointer=None)

    def compile(
        self, checkpointer: Checkpointer | EllipsisType = ..., **options: Any
    ) -> CompiledStateGraph[Any, Any, Any, Any]:
        """Compile the flow as a LangGraph with the state keys `messages`, `state` and, for a team, `next`.

        Args:
            checkpointer: The graph's checkpointer. With the default, `self.checkpointer`, each call is a turn of the
                session that `thread_id` names.
            **options: The other options of `StateGraph.compile`, such as `interrupt_before` and `store`.

        Returns:
            The compiled graph.
        """
        options.setdefault("name", self._display_name)
        return self._graph_builder.compile(self.checkpointer if checkpointer is ... else checkpointer, **options)

    @property
    def sessions(self) -> Sessions:
        """The flow's stored sessions, to list, read, fork and delete."""
        from orchestrator.engine.sessions import Sessions, extract_flow_state

        return Sessions(self.get_database, self.id, self.delete_sessions, partial(extract_flow_state, self.kind))

    def __repr__(self) -> str:
        return f"<Flow {self.name or self.id} ({self.kind})>"

    def run[T = Any](self, question: str = "", **options: Unpack[RunOptions[T]]) -> Result[T]:
        """Run one turn.

        Args:
            question: The user's message. If the session is paused, it is the answer to the pause.
            **options: The session, context, output type and other `RunOptions`.

        Returns:
            The result of the turn. Its `pending` is set if the run paused.

        Raises:
            FlowError: If the request is invalid or a requirement is unmet.
            RunError: If a node fails or the answer does not fit `output_type`. Its subclasses `LimitError` and
                `StorageError` report limits and the database.
        """
        return sync.run_sync(self.arun(question, **options))

    async def arun[T = Any](self, question: str = "", **options: Unpack[RunOptions[T]]) -> Result[T]:
        """Run one turn on the current event loop. See `run`."""
        request, call_options = parse_run_arguments(question, options)
        return await self.execute_request(request, **call_options)

    def stream(self, question: str = "", **options: Unpack[RunOptions]) -> Generator[Event]:
        """Run one turn as `run` does, and yield its events. Closing the generator cancels the run.

        Yields:
            The events of the turn. The last is `Done`, which has the result, or `Failed`, which precedes the error.
        """
        request, call_options = parse_run_arguments(question, options)
        yield from self.stream_request(request, **call_options)

    def astream(self, question: str = "", **options: Unpack[RunOptions]) -> AsyncGenerator[Event]:
        """Run one turn on the current event loop, and yield its events. See `stream`."""
        request, call_options = parse_run_arguments(question, options)
        return iterate_callback_items(partial(self.execute_request, request, **call_options))

    def resume[T = Any](self, answer: Any = None, *, session: str, **options: Unpack[ResumeOptions[T]]) -> Result[T]:
        """Answer a pause, or continue an unfinished run.

        Args:
            answer: The answer to `Result.pending`, or None to continue a run that failed or was interrupted.
            session: The session of the run.
            **options: The feedback, context, output type and other `ResumeOptions`.

        Returns:
            The result of the turn. Its `pending` is set if the run paused again or `answer` was invalid.

        Raises:
            FlowError: If the session has no matching pause or unfinished run.
            RunError: If the run fails, as in `run`.
        """
        return sync.run_sync(self.aresume(answer, session=session, **options))

    async def aresume[T = Any](
        self, answer: Any = None, *, session: str, **options: Unpack[ResumeOptions[T]]
    ) -> Result[T]:
        """Answer a pause, or continue an unfinished run, on the current event loop. See `resume`."""
        request, call_options = parse_resume_arguments(answer, session, options)
        return await self.execute_request(request, **call_options)

    def stream_resume(self, answer: Any = None, *, session: str, **options: Unpack[ResumeOptions]) -> Generator[Event]:
        """Continue a run as `resume` does, and yield its events as `stream` does."""
        request, call_options = parse_resume_arguments(answer, session, options)
        yield from self.stream_request(request, **call_options)

    def astream_resume(
        self, answer: Any = None, *, session: str, **options: Unpack[ResumeOptions]
    ) -> AsyncGenerator[Event]:
        """Continue a run on the current event loop, and yield its events. See `stream_resume`."""
        request, call_options = parse_resume_arguments(answer, session, options)
        return iterate_callback_items(partial(self.execute_request, request, **call_options))

    def as_tool(self, name: str | None = None, description: str | None = None) -> BaseTool:
        """Return a LangChain tool that runs the flow with its argument `question` and returns the answer's text.

        Each call is a turn without a session, which inherits the context and the callbacks of the calling agent. If
        the flow pauses, the tool raises a `RunError` with the code `paused`, whose `result` has the session to resume.

        Args:
            name: The tool's name. The default is the flow's name.
            description: The text from which a model decides when to call the tool.
        """
        from orchestrator.engine.flow_tool import create_flow_tool

        name = name or self._display_name
        return create_flow_tool(self.arun, name, description or f'Ask the flow "{self._display_name}" a question.')

    @property
    def _display_name(self) -> str:
        return self.name or self.kind

    def stream_request(self, request: Request, **options: Unpack[CallOptions]) -> Generator[Event]:
        """Run `request` as `execute_request` does, and yield its events as `stream` does."""
        events = SimpleQueue[Event | None]()
        future = sync.submit_coroutine(self.execute_request(request, events.put, **options))
        future.add_done_callback(lambda _: events.put(None))
        try:
            while event := events.get():
                yield event
            future.result()
        finally:
            future.cancel()

    def rerun[T = Any](
        self,
        *,
        session: str,
        step: str,
        to: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        **options: Unpack[CallOptions[T]],
    ) -> Result[T]:
        """Repeat a stored turn from one step, in a new session. Earlier steps call no model and no tool.

        Args:
            session: The session that has the turn. It is not changed.
            step: The `id` of the first step to execute again.
            to: The id of the new session, which gets a copy of the earlier turns. By default it is generated.
            overrides: Node inputs, as for `run`, in addition to those of the stored request.
            **options: The `CallOptions`.

        Raises:
            FlowError: If `session` or `step` is unknown, `to` exists, or an override is invalid. Nothing is then
                stored.
            RunError: If a node fails or a limit is reached.
        """
        return sync.run_sync(self.arerun(session=session, step=step, to=to, overrides=overrides, **options))

    async def arerun[T = Any](
        self,
        *,
        session: str,
        step: str,
        to: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        **options: Unpack[CallOptions[T]],
    ) -> Result[T]:
        """Repeat a stored turn from one step, on the current event loop. See `rerun`."""
        from orchestrator.engine.rerun import prepare_rerun

        changes = build_request(overrides=overrides).overrides
        request = await prepare_rerun(self, session, step, to=to, overrides=changes)
        try:
            return await self.execute_request(request, **options)
        except FlowError:
            await self.sessions.adelete(str(request.session))
            raise

    async def execute_request(
        self, request: Request, listener: Listener | None = None, *, tokens: bool = True, **options: Unpack[CallOptions]
    ) -> Result:
        """Run `request`, with the result and the errors of `run`. Every other method that runs a turn calls this one.

        Args:
            request: A question, or an answer to a pause.
            listener: A function that receives each event. It must not block.
            tokens: Whether `listener` receives token events.
            **options: The `CallOptions`.
        """
        from orchestrator.engine.callbacks import enter_invocation, trace_turn
        from orchestrator.engine.turn import Turn

        with enter_invocation(options, listener) as invocation:
            await self._validate_request(request)
            streaming = tokens and bool(listener)
            turn = Turn(
                self._compiled_flow, self.get_database, request, listener, streaming=streaming, invocation=invocation
            )
            if not invocation.is_traced:
                return await turn.execute_turn()
            session = request.session or self.get_default_session(request) or request.chat_id
            return await trace_turn(turn.execute_turn(), request, self._display_name, session, options.get("config"))

    def check_requirements(self) -> None:
        """Check that every credential, extra and setting that a run needs is available.

        Raises:
            FlowError: With one problem for each unmet need.
        """
        self._compiled_flow.check_requirements({})

    def get_default_session(self, request: Request) -> str | None:
        """Return the session that the flow itself specifies.

        Args:
            request: A request without a session. Its overrides can change the result.

        Returns:
            The session name, or None if the flow specifies none.
        """
        return self._compiled_flow.get_default_session(request)

    def set_interceptor(self, interceptor: CallInterceptor) -> None:
        """Route the external calls of this flow and its sub-flows through `interceptor`.

        Args:
            interceptor: A recorder or a replayer. Set it before the first run.
        """
        self._compiled_flow.env.interceptor = interceptor

    async def delete_sessions(self, targets: DeletionTargets) -> None:
        """Delete the sessions or turns in `targets`, and their uploads in the flow's vector stores.

        Args:
            targets: The turns to delete from each session, or None for a whole session.

        Raises:
            RunError: If a vector store or the database is unavailable. The deletion can be retried.
        """
        from orchestrator.engine.session_deletion import delete_flow_sessions

        await delete_flow_sessions(self.get_database(), self._compiled_flow, targets)

    async def _execute_nested(self, request: Request, ctx: Context) -> Result:
        """Run `request` as a sub-flow of the operation `ctx`."""
        from orchestrator.engine.callbacks import propagate_callbacks, trace_turn
        from orchestrator.engine.subflows import SubflowCall

        await self._validate_request(request)
        with propagate_callbacks(None):
            call = SubflowCall(self._compiled_flow, request, ctx).execute_call()
            return await (trace_turn(call, request, self._display_name) if ctx.run.invocation.is_traced else call)

    async def _validate_request(self, request: Request) -> None:
        """Reject unmet requirements, oversized uploads, invalid variables and forbidden URLs before any paid call."""
        from orchestrator.core.http.host_access import validate_override_urls

        if not self._requirements_met:
            self._requirements_met = self._compiled_flow.check_requirements(request.overrides)
        check_upload_size(count_upload_bytes(request), self._compiled_flow.env.limits)
        if request.vars and (violations := list_violations(self.info.start_screen.variables, request.vars)):
            cause = " ".join(f"The variable {violation}" for violation in violations)
            raise FlowError(cause, "Correct the value, and send the request again.", code="bad-request")
        await validate_override_urls(
            self._compiled_flow.env, request.overrides, self._compiled_flow.canvas.nodes.values()
        )

    def get_database(self) -> Database:
        """Return the session database, which each process opens on first use.

        Raises:
            FlowError: If `location` is an unsupported URL, or the PostgreSQL driver is not installed.
        """
        if self._database is None or self._database[0] != os.getpid():
            from orchestrator.storage.database import open_database
            from orchestrator.storage.upload_stores import UploadStores, record_upload_stores

            self._database = os.getpid(), open_database(self.location)
            if specs := self._list_upload_stores():
                record_upload_stores(
                    self._database[1], self.id, UploadStores(self.name, specs), self.environment.credentials
                )
        return self._database[1]

    def _list_upload_stores(self) -> list[NodeSpec]:
        """Return the vector stores in which a real run stores uploads."""
        nodes = () if self.environment.dry_run else self._compiled_flow.nodes.values()
        # `getattr`, because importing `VectorStore` would slow the start of every flow.
        return [node.spec for node in nodes if getattr(node, "stores_uploads", False) and not node.is_replaced]


class FlowWrapper(Flow):
    """A base for classes that extend the turns of a loaded flow. It shares that flow's nodes and database."""

    def __init__(self, flow: Flow) -> None:
        super().__init__(flow._compiled_flow, flow.name, flow.location)


def load(
    source: FlowSource | SupportsBinding,
    *,
    db: str | os.PathLike[str] | None = None,
    id: str | None = None,
    settings: loader.SettingsSource = None,
    replace: Mapping[str, Any] | None = None,
    model: loader.ModelSource = None,
    dry_run: bool = False,
    name: str | None = None,
) -> Flow:
    """Read, check and compile an export, without running a node or opening a connection.

    Args:
        source: A path, JSON or YAML text, a dict or a `FlowSpec`.
        db: The session database, created on first use. The default is `orchestrator.db`; `:memory:` writes no file.
        id: The identity that sessions are stored under. The default is the file's path, relative to the database.
        settings: A `Settings` or the path of a settings file. The default is `./orchestrator.toml`, if it exists.
        replace: LangChain models, tools, retrievers or agents that replace nodes, keyed by node id or label, or by
            the name of an agent.
        model: `PROVIDER:NAME` or a LangChain chat model that replaces every model of the flow.
        dry_run: Whether to replace every external call with a stub.
        name: The name or id of the flow to load from a file that contains several.

    Returns:
        The flow. Non-fatal problems are logged as warnings.

    Raises:
        FlowError: If the export or the settings are invalid. It lists every fatal problem.
    """
    base_settings = loader.read_settings(settings)
    bound = bind_source(source, name)
    canvas, flow_name, flow_settings = loader.read_bound_flow(bound, base_settings)
    location = loader.resolve_database_location(db, flow_settings)
    subflows: dict[Path, Flow] = {}

    async def call_subflow(path: Path, request: Request, ctx: Context) -> Result:
        if path not in subflows:
            subflows[path] = load(path, db=location, settings=base_settings, model=model, dry_run=dry_run)
            subflows[path].environment.interceptor = compiled_flow.env.interceptor
        return await subflows[path]._execute_nested(request, ctx)

    identity = id or loader.create_identity_resolver(bound.origin, location, bound.selected_name)
    policy = StubPolicy() if dry_run else ExecutionPolicy()
    replacements = {**bound.replacements, **(replace or {})}
    env = Environment(
        flow_settings, identity, policy, replace=replacements, call_flow=call_subflow, **loader.select_model(model)
    )
    compiled_flow, _ = loader.compile_flow(canvas, env)
    if fatal := [problem for problem in compiled_flow.problems if problem.fatal]:
        raise FlowError.from_problems(fatal)
    for problem in compiled_flow.problems:
        log.warning("%s", problem, extra={"flow": flow_name})
    if dry_run:  # A dry run must not add turns to a real session.
        return Flow(
            compiled_flow, flow_name, f"{location}.dry-run" if db and Path(location).is_absolute() else ":memory:"
        )
    return Flow(compiled_flow, flow_name, location)
