"""Resolves secrets from environment variables, and restricts the endpoints that receive them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from threading import RLock
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakSet

from orchestrator.core.config.redaction import Redactor, infer_scope
from orchestrator.core.config.settings import Settings
from orchestrator.core.types.node_spec import NodeSpec

MIN_SECRET_LENGTH = 4
"""The minimum length of a masked secret. Masking a shorter string would corrupt ordinary text."""

_live_credentials: WeakSet[Credentials] = WeakSet()


def mask_process_secrets(value: Any) -> Any:
    """Mask in the JSON data `value` the secrets of every flow that this process has loaded."""
    for credentials in list(_live_credentials):
        value = credentials.redact_value(value)
    return value


def get_url_origin(url: str) -> str:
    """Return the scheme, host and port of `url`, which determine the recipient of a request."""
    parts = urlsplit(url.strip().lower())
    return f"{parts.scheme}://{parts.netloc}"


def format_secret_marker(variable: str) -> str:
    """Return the placeholder for `variable` in a file. It needs no escaping in JSON, HTML or a string literal."""
    return f"[secret:{variable}]"


class SecretSource(ABC):
    """Secrets that can be masked for display, and stored as references that `read_secret` resolves."""

    @property
    @abstractmethod
    def redactor(self) -> Redactor:
        """The redactor of the secrets that are known so far."""

    @property
    @abstractmethod
    def known_secrets(self) -> Mapping[str, str]:
        """A mapping from each secret to its reference."""

    @abstractmethod
    def read_secret(self, variable: str) -> str | None:
        """Return the secret that the reference `variable` names, and mask it from now on."""

    def redact_text(self, text: str) -> str:
        """Return `text` with `[secret]` in place of each secret, in any encoding."""
        return self.redactor.redact_text(text)

    def redact_value(self, value: Any) -> Any:
        """Return the JSON data `value` with `[secret]` in place of each secret, in any encoding."""
        return self.redactor.redact_data(value)

    def replace_secrets(self, value: Any, by: Callable[[str], str], name: str = "", *, keys: bool = False) -> Any:
        """Return the JSON data `value` of the field `name` with `by(secret)` in place of each unencoded secret."""
        if isinstance(value, dict):
            return {
                self.replace_secrets(key, by) if keys else key: self.replace_secrets(item, by, str(key), keys=keys)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.replace_secrets(item, by, name, keys=keys) for item in value]
        return self.redactor.replace_literals(value, by, name) if isinstance(value, str) else value


class Credentials(SecretSource):
    """A flow's secrets, each identified by its default environment variable, such as `OPENAI_API_KEY`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # These two attributes are replaced and never mutated, so threads may read them without the lock.
        self._variables_by_secret: Mapping[str, str] = {}
        self._redactor = Redactor({})
        self._lock = RLock()

    @property
    def redactor(self) -> Redactor:
        return self._redactor

    @property
    def known_secrets(self) -> Mapping[str, str]:
        return self._variables_by_secret

    def resolve_variable_name(self, default_variable: str, node: NodeSpec, endpoint: str | None = None) -> str | None:
        """Return the variable that holds the secret of `node`, which is `default_variable` unless settings rebind it.

        `endpoint` is a URL that the flow file specifies. Only a variable that the user bound to its origin is returned,
        so that an untrusted flow cannot send a key to an arbitrary host.
        """
        bindings = self._settings.credentials
        if endpoint:
            entry = next(
                (bindings[key] for key in bindings if "://" in key and get_url_origin(key) == get_url_origin(endpoint)),
                None,
            )
            return entry.get(default_variable) if isinstance(entry, dict) else entry
        for key in (*node.names, node.credential, default_variable):
            entry = bindings.get(key)
            if variable := entry.get(default_variable) if isinstance(entry, dict) else entry:
                return variable
        return default_variable

    def get_secret(self, default_variable: str, node: NodeSpec, endpoint: str | None = None) -> str | None:
        variable = self.resolve_variable_name(default_variable, node, endpoint)
        return self.read_secret(variable) if variable else None

    def read_secret(self, variable: str) -> str | None:
        value = self.read_variable(variable)
        if value and len(value) >= MIN_SECRET_LENGTH and value not in self._variables_by_secret:
            with self._lock:
                self.register_secret(value)
                self._variables_by_secret = {**self._variables_by_secret, value: variable}
        return value

    def register_secret(self, secret: str) -> None:
        """Mask `secret` in all later output, even if no variable holds it."""
        if len(secret) >= MIN_SECRET_LENGTH and secret not in self._redactor.scopes:
            with self._lock:
                self._redactor = Redactor({**self._redactor.scopes, secret: infer_scope(secret)})
                _live_credentials.add(self)

    def read_variable(self, variable: str) -> str | None:
        return os.environ.get(variable) or self._file_variables.get(variable)

    def restore_secrets(self, value: Any) -> Any:
        """Return `value` with the marker of each variable in `inline_secrets` replaced by that variable's value."""
        if isinstance(value, Mapping):
            return {key: self.restore_secrets(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.restore_secrets(item) for item in value]
        for variable in self._settings.inline_secrets if isinstance(value, str) else ():
            if format_secret_marker(variable) in value and (secret := self.read_secret(variable)):
                value = value.replace(format_secret_marker(variable), secret)
        return value

    @cached_property
    def _file_variables(self) -> Mapping[str, str | None]:
        if self._settings.secrets_file is None:
            return {}
        from dotenv import dotenv_values

        return dotenv_values(self._settings.resolve_path(self._settings.secrets_file), interpolate=False)
