"""FastAPI dependencies that provide the server's components, the caller and access to a flow."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import Depends, Path
from fastapi import Request as HttpRequest

from orchestrator.core.types.request import Request
from orchestrator.server.auth import ANONYMOUS_CALLER, ApiKeyAuthenticator, Caller, check_origin, is_origin_allowed
from orchestrator.server.errors import ApiError
from orchestrator.server.executor import TurnExecutor
from orchestrator.server.flow_registry import FlowRegistry, ServedFlow
from orchestrator.server.http_turn import HttpTurn
from orchestrator.server.overrides import filter_permitted_overrides
from orchestrator.server.rate_limit import RateLimiter
from orchestrator.server.request_bodies import UploadedFile
from orchestrator.server.telemetry import Telemetry
from orchestrator.server.uploads import attach_files
from orchestrator.storage.backend import Backend
from orchestrator.storage.sessions import Session, encode_flow_key
from orchestrator.storage.transfer import has_imported_turns

_DEFAULT_ANONYMOUS_RATE = 120


@dataclass(frozen=True)
class ServerContext:
    flow_registry: FlowRegistry
    authenticator: ApiKeyAuthenticator
    executor: TurnExecutor
    rate_limiter: RateLimiter
    telemetry: Telemetry
    dry_run: bool
    speech_abort_events: WeakValueDictionary[tuple[str, ...], asyncio.Event] = field(
        default_factory=WeakValueDictionary
    )
    """The event that aborts each active stream of speech."""

    @staticmethod
    def from_request(http_request: HttpRequest) -> ServerContext:
        context: ServerContext = http_request.app.state.context
        return context

    def list_flows(self, caller: Caller) -> list[ServedFlow]:
        self.flow_registry.refresh_flows()
        return [served for served in self.flow_registry if caller.can_call(served)]

    def find_flow(self, http_request: HttpRequest, name: str) -> ServedFlow:
        """Return the flow `name` without authorization, for the routes that Flowise's clients call without a key."""
        if (served := self.flow_registry.find_by_name(name)) is None:
            raise ApiError(404, f"Chatflow {name} not found. /api/v1/models lists the flows.", code="model_not_found")
        check_origin(http_request.headers, served.settings.server.origins)
        return served

    def authorize_flow(self, http_request: HttpRequest, caller: Caller, name: str) -> FlowAccess:
        served = self.find_flow(http_request, name)
        if not caller.can_call(served):
            caller.require_key()
            raise ApiError(403, f"This API key may not call the flow {name!r}.", code="forbidden")
        return FlowAccess(self, http_request, caller, served)

    def authorize_flows(self, http_request: HttpRequest, caller: Caller) -> list[FlowAccess]:
        """Return access to each loaded flow that `caller` may call from the request's origin. A key is required."""
        caller.require_key()
        return [
            FlowAccess(self, http_request, caller, served)
            for served in self.list_flows(caller)
            if served.loaded_flow and is_origin_allowed(http_request.headers, served.settings.server.origins)
        ]


@dataclass(frozen=True)
class FlowAccess:
    """A caller's authorized access to one flow during one request."""

    context: ServerContext
    http_request: HttpRequest
    caller: Caller
    served: ServedFlow

    async def enforce_rate_limit(self, weight: int = 1) -> None:
        """Count an expensive request as `weight` requests against the caller's rate limit."""
        settings, client_id = self.served.settings.server, self.caller.owner
        max_requests = settings.rate
        if self.caller is ANONYMOUS_CALLER:
            client_id += self.http_request.client.host if self.http_request.client else ""
            max_requests = max_requests or _DEFAULT_ANONYMOUS_RATE
        if max_requests:
            await self.context.rate_limiter.count_request(
                self.served.flow, client_id, max_requests, settings.rate_seconds, weight
            )

    @property
    def flow_keys(self) -> list[str]:
        """The storage keys under which the caller may list and delete."""
        return [encode_flow_key(self.served.flow.id, owner) for owner in self.caller.owners]

    @property
    def addressable_flow_keys(self) -> list[str]:
        return [encode_flow_key(self.served.flow.id, owner) for owner in self.addressable_owners]

    @property
    def addressable_owners(self) -> list[str]:
        """The owners whose conversations the caller may rate or abort by id, including public conversations."""
        return list(dict.fromkeys(self.caller.owners + [ANONYMOUS_CALLER.owner] * self.served.settings.server.public))

    async def resolve_owner(self, session: str | None, *, for_new_turn: bool = True) -> str:
        """Return the owner of `session`: the caller, unless only another accessible owner has that session.

        A key never continues a public conversation that started on this server. Anyone could start one under an id that
        the key will use, and then read the key's messages. A conversation imported from Flowise continues as it did
        there.
        """
        owners = self.addressable_owners if for_new_turn else self.caller.owners
        if session is None or len(owners) == 1:
            return self.caller.owner
        flow = self.served.flow

        def has_session(backend: Backend, owner: str) -> bool:
            candidate = Session.from_flow(flow.id, session, owner)
            return (
                has_imported_turns(backend, candidate)
                if for_new_turn and owner == ANONYMOUS_CALLER.owner
                else candidate.is_stored(backend)
            )

        return await flow.get_database().read(
            lambda backend: next((owner for owner in owners if has_session(backend, owner)), self.caller.owner)
        )

    async def prepare_turn(self, request: Request, files: Sequence[UploadedFile] = ()) -> HttpTurn:
        """Apply the rate limit, override permissions and ownership to `request`, and return the turn to run."""
        await self.enforce_rate_limit()
        flow, context = self.served.flow, self.context
        if flow.info.webhook and request.webhook is None:  # Any other route would bypass the webhook's signature.
            fix = f"Call /api/v1/webhook/{self.served.name} instead."
            raise ApiError(400, f"The flow {self.served.name} starts from a webhook. {fix}", code="bad-request")
        request, notices = filter_permitted_overrides(request, self.served)
        if files:
            request = await attach_files(request, files, self.served)
        owner = await self.resolve_owner(request.session or flow.get_default_session(request) or request.chat_id)
        if owner != request.owner:
            request = request.model_copy(update={"owner": owner})
        notices += self.served.notices
        return HttpTurn(
            flow,
            request,
            notices,
            self.http_request.receive,
            context.executor,
            context.rate_limiter,
            context.telemetry,
            self.caller.operator,
        )


async def _authenticate_caller(http_request: HttpRequest) -> Caller:
    return ServerContext.from_request(http_request).authenticator.authenticate_request(http_request.headers)[0]


_FlowName = Annotated[str, Path(description="The flow's name or exported id.")]


async def _create_flow_authorizer(http_request: HttpRequest) -> Callable[[str], FlowAccess]:
    caller = await _authenticate_caller(http_request)
    return partial(ServerContext.from_request(http_request).authorize_flow, http_request, caller)


async def _authorize_flow(http_request: HttpRequest, flow: _FlowName) -> FlowAccess:
    authorize_flow = await _create_flow_authorizer(http_request)
    return authorize_flow(flow)


async def _authorize_flows(http_request: HttpRequest) -> list[FlowAccess]:
    return ServerContext.from_request(http_request).authorize_flows(
        http_request, await _authenticate_caller(http_request)
    )


async def _find_flow(http_request: HttpRequest, flow: _FlowName) -> ServedFlow:
    return ServerContext.from_request(http_request).find_flow(http_request, flow)


CallerDependency = Annotated[Caller, Depends(_authenticate_caller)]
FlowAccessDependency = Annotated[FlowAccess, Depends(_authorize_flow)]
"""Authorized access to the flow in the `{flow}` path parameter."""
FlowAuthorizerDependency = Annotated[Callable[[str], FlowAccess], Depends(_create_flow_authorizer)]
"""A function that returns authorized access to a flow, for a route that has the flow's name in its body or query."""
CallerFlowsDependency = Annotated[list[FlowAccess], Depends(_authorize_flows)]
"""Authorized access to all flows of a caller who has a key."""
ServedFlowDependency = Annotated[ServedFlow, Depends(_find_flow)]
"""The flow in the `{flow}` path parameter, without authorization."""
