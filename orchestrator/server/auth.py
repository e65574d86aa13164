"""API key authentication and origin checks."""

import hashlib
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from orchestrator.core.config.credentials import Credentials, get_url_origin
from orchestrator.core.config.settings import ApiKey, Settings
from orchestrator.core.types.errors import FlowError
from orchestrator.server.errors import ApiError
from orchestrator.server.flow_registry import ServedFlow
from orchestrator.storage.sessions import PUBLIC_OWNER


@dataclass(frozen=True)
class Caller:
    owner: str
    """The owner of the conversations that this caller starts."""
    flows: frozenset[str] | None = None
    """The names and ids of the flows that the caller may call, or None for all flows."""
    operator: bool = False
    """Whether the caller can also access conversations that were started without a key."""

    @property
    def owners(self) -> list[str]:
        """The owners whose conversations the caller can access."""
        return [self.owner, "", PUBLIC_OWNER] if self.operator and self.owner else [self.owner]

    def can_call(self, served: ServedFlow) -> bool:
        # The id inside an export is ignored, because a flow file must not grant access.
        is_listed = self.flows is None or not self.flows.isdisjoint((served.name, served.settings.server.id or None))
        return is_listed or served.settings.server.public

    def require_key(self) -> None:
        """Reject an anonymous caller, for operations such as listing a public flow's conversations."""
        if self is ANONYMOUS_CALLER:
            raise create_unauthorized_error("The request requires an API key.")

    def require_operator(self) -> None:
        self.require_key()
        if not self.operator:
            raise ApiError(403, "The request requires a key that has `operator = true`.", code="forbidden")


LOCAL_CALLER = Caller("", operator=True)
"""The caller of every request to a server without API keys."""
ANONYMOUS_CALLER = Caller(PUBLIC_OWNER, frozenset())
"""A caller without a key. The conversation id is the only secret that protects its conversation."""


class ApiKeyAuthenticator:
    def __init__(self, settings: Settings) -> None:
        self._callers_by_digest: dict[str, Caller] = {}
        self._is_key_required = bool(settings.server.keys)
        for name, key in settings.server.keys.items():
            if key.revoked:
                continue
            caller = Caller(name, None if key.flows is None else frozenset(key.flows), key.operator)
            if name in (LOCAL_CALLER.owner, ANONYMOUS_CALLER.owner):
                raise FlowError(f'The API key name "{name}" is reserved.', "Rename the key.", code="settings")
            if (
                existing := self._callers_by_digest.setdefault(_get_key_digest(name, key, settings), caller)
            ) is not caller:
                cause = f"The API keys {existing.owner} and {name} have the same secret."
                raise FlowError(cause, "Give each key a different secret.", code="settings")

    def authenticate_request(self, headers: Headers) -> tuple[Caller, str]:
        """Return the caller, and the flow name in a FastGPT-style `KEY-APP_ID` token."""
        return self.authenticate_token(get_bearer_token(headers))

    def authenticate_token(self, token: str) -> tuple[Caller, str]:
        if not self._is_key_required:
            return LOCAL_CALLER, ""
        if not token:
            return ANONYMOUS_CALLER, ""
        parts = token.split("-", 16)
        for length in range(len(parts), 0, -1):
            if caller := self._callers_by_digest.get(hash_secret("-".join(parts[:length]))):
                return caller, "-".join(parts[length:])
        raise create_unauthorized_error("The API key is not valid.")


def get_bearer_token(headers: Headers) -> str:
    """Return the token in the Authorization header, or an empty string if it has none."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def hash_secret(secret: str) -> str:
    """Return the digest by which keys are looked up, so that lookup time reveals nothing about `secret`."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _get_key_digest(name: str, key: ApiKey, settings: Settings) -> str:
    if key.sha256:
        return key.sha256.lower()
    if key.env and (secret := (Credentials(settings).read_variable(key.env) or "").strip()):
        return hash_secret(secret)
    fix = f"Set {key.env}." if key.env else "Set the key's `env` or `sha256`."
    raise FlowError(f"The API key {name} has no secret.", fix, code="settings")


def create_unauthorized_error(cause: str) -> ApiError:
    message = f"{cause} Send a key as `Authorization: Bearer KEY`."
    return ApiError(401, message, code="unauthorized", headers={"WWW-Authenticate": "Bearer"})


def is_origin_allowed(headers: Headers, allowed_origins: list[str]) -> bool:
    """Return whether the Origin header is absent, the server's own origin or in `allowed_origins`."""
    origin = headers.get("origin")
    if origin is None or "*" in allowed_origins or origin.partition("://")[2] == headers.get("host"):
        return True
    return origin.lower() in map(get_url_origin, allowed_origins)


def check_origin(headers: Headers, allowed_origins: list[str]) -> None:
    if not is_origin_allowed(headers, allowed_origins):
        fix = "Add the origin to `origins` under [server] in the settings file."
        raise ApiError(403, f"The origin {headers['origin']!r} is not allowed. {fix}", code="origin")


def get_request_host(headers: Headers) -> str:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""
