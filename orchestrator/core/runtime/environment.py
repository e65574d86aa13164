"""The settings and external dependencies of one loaded flow."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from orchestrator.core.config.credentials import Credentials
from orchestrator.core.config.limits import Limits, apply_limit_overrides
from orchestrator.core.config.settings import EnvironmentVariable, Settings
from orchestrator.core.runtime.execution_policy import ExecutionPolicy, StubPolicy
from orchestrator.core.types.errors import LimitError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.request import Request
from orchestrator.core.types.result import Result

type CallKind = Literal["model", "http", "tool", "function", "search", "upsert", "tools", "documents"]
SECRET_PLACEHOLDER = "<secret>"
"""Replaces a secret in a recording and in its replay."""


class CallInterceptor(Protocol):
    """Records the results of external calls, or replays them."""

    replaying: bool

    async def intercept_call[T](
        self, env: Environment, kind: CallKind, request: dict[str, Any], work: Callable[[], Awaitable[T]]
    ) -> T: ...


@dataclass
class Environment:
    settings: Settings = field(default_factory=Settings)
    identity: str | Callable[[], str] = ""
    """`flow_id`, or a function that returns it on first use."""
    policy: ExecutionPolicy = field(default_factory=ExecutionPolicy)
    model: str | None = None
    """`PROVIDER:NAME` for every model node."""
    replace: Mapping[str, Any] = field(default_factory=dict)
    """User-supplied objects that replace nodes, by node id or label."""
    call_flow: Callable[[Path, Request, Any], Awaitable[Result]] | None = None
    """Runs a sub-flow within an operation of this flow. It is None while a flow is only checked.

    The last argument is the operation's `Context`, which this module cannot import because `Context` depends on it.
    """
    interceptor: CallInterceptor | None = None
    chat_model: Model | None = None
    """The user's model object for every model node that is not in `replace`."""

    @property
    def limits(self) -> Limits:
        """The limits of the current run. A resource that runs share uses `settings.limits` instead."""
        return apply_limit_overrides(self.settings.limits)

    @property
    def dry_run(self) -> bool:
        """Whether the flow was loaded with `dry_run`, for entry points to report. Nodes and compilers use `policy`."""
        return isinstance(self.policy, StubPolicy)

    @cached_property
    def flow_id(self) -> str:
        return self.identity if isinstance(self.identity, str) else self.identity()

    @property
    def replaying(self) -> bool:
        return self.interceptor is not None and self.interceptor.replaying

    def call_external[T](self, kind: CallKind, work: Callable[[], Awaitable[T]], /, **request: Any) -> Awaitable[T]:
        """Run the external call `work` through the interceptor. A recording identifies the call by `request`."""
        return self.interceptor.intercept_call(self, kind, request, work) if self.interceptor else work()

    @asynccontextmanager
    async def limit_run_time(self, elapsed_seconds: float = 0) -> AsyncIterator[None]:
        """Raise `LimitError` when a run that has used `elapsed_seconds` before the block reaches `run_seconds`."""
        limit = self.limits.run_seconds
        try:
            async with asyncio.timeout(limit - elapsed_seconds):
                yield
        except TimeoutError:
            raise LimitError.from_limit("run_seconds", f"The run took more than {limit:g} seconds.") from None

    @cached_property
    def shared_cache(self) -> dict[object, Any]:
        """Objects that nodes build on first use and share between runs, such as the index of a document store."""
        return {}

    @cached_property
    def credentials(self) -> Credentials:
        return Credentials(self.settings)

    def resolve_variables(self) -> dict[str, Any]:
        return {
            name: self._read_variable(value) if isinstance(value, EnvironmentVariable) else value
            for name, value in self.settings.variables.items()
        }

    def _read_variable(self, variable: EnvironmentVariable) -> str:
        if not variable.secret:
            return self.credentials.read_variable(variable.env) or ""
        return self.credentials.read_secret(variable.env) or (SECRET_PLACEHOLDER if self.replaying else "")

    def get_replacement(self, node: NodeSpec) -> Any | None:
        return next((self.replace[name] for name in node.names if name in self.replace), None)

    def rewrite_host(self, url: str) -> str:
        """Return `url` with its host replaced according to `[hosts]`, matching by `host:port` or by host name.

        The port and the scheme are preserved, unless the replacement specifies them.
        """
        parts, hosts = urlsplit(url), self.settings.hosts
        for old_host in (parts.netloc, parts.hostname):
            if old_host and old_host in hosts:
                scheme, _, new_host = hosts[old_host].rstrip("/").rpartition("://")
                user, separator, authority = parts.netloc.rpartition("@")
                replaces_port = scheme or new_host.rpartition(":")[2].isdigit() or old_host == parts.netloc
                netloc = (
                    user + separator + (new_host if replaces_port else authority.lower().replace(old_host, new_host, 1))
                )
                return parts._replace(scheme=scheme or parts.scheme, netloc=netloc).geturl()
        return url
