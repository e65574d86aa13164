"""The passwords that a caller passes to a run. They are masked in all output and stored only encrypted."""

import base64
import hashlib
import json
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any

from orchestrator.core.config.credentials import MIN_SECRET_LENGTH, Credentials, SecretSource
from orchestrator.core.config.redaction import MatchScope, Redactor
from orchestrator.core.types.errors import StorageError

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

_KEY_VARIABLE = "ORCHESTRATOR_SECRET_KEY"
_ENCRYPTED_PREFIX = "sealed:"


class PasswordRedactor(SecretSource):
    """A flow's shared credentials plus one turn's passwords. A password's reference is its encrypted form."""

    def __init__(self, shared: Credentials) -> None:
        self._shared = shared
        self.registered: dict[str, str] = {}
        """A mapping from each password to its encrypted form, which is empty until it is first needed."""
        self._shared_redactor = self._redactor = shared.redactor

    def register_password(self, password: Any) -> None:
        """Mask `password` from now on, wherever it occurs."""
        if isinstance(password, str) and len(password) >= MIN_SECRET_LENGTH:
            # A form's reply is JSON text, as a node's output can be, so the escaped forms are masked too.
            for text in (password, json.dumps(password)[1:-1], json.dumps(password, ensure_ascii=False)[1:-1]):
                self.registered.setdefault(text, "")
            self._rebuild_redactor()

    def copy_passwords(self, source: PasswordRedactor) -> None:
        """Mask the passwords of `source` from now on."""
        if source.registered.keys() - self.registered.keys():
            self.registered.update(source.registered)
            self._rebuild_redactor()

    @property
    def redactor(self) -> Redactor:
        if self._shared_redactor is not self._shared.redactor:
            self._rebuild_redactor()
        return self._redactor

    def _rebuild_redactor(self) -> None:
        shared = self._shared_redactor = self._shared.redactor
        scopes = dict.fromkeys(self.registered, MatchScope.ANYWHERE)
        self._redactor = Redactor({**shared.scopes, **scopes}) if scopes else shared

    def encrypt_password(self, password: str) -> str:
        return _ENCRYPTED_PREFIX + self._cipher.encrypt(password.encode(errors="replace")).decode()

    @property
    def known_secrets(self) -> Mapping[str, str]:
        if not self.registered:
            return self._shared.known_secrets
        self.registered = {
            password: encrypted or self.encrypt_password(password) for password, encrypted in self.registered.items()
        }
        return {**self.registered, **self._shared.known_secrets}

    def read_secret(self, variable: str) -> str | None:
        if not variable.startswith(_ENCRYPTED_PREFIX):
            return self._shared.read_secret(variable)
        self.register_password(password := self.decrypt_password(variable))
        return password

    def decrypt_password(self, text: str) -> str:
        """Decrypt `text` if `encrypt_password` produced it, and otherwise return it unchanged."""
        if not text.startswith(_ENCRYPTED_PREFIX):
            return text
        from cryptography.fernet import InvalidToken

        try:
            return self._cipher.decrypt(text.removeprefix(_ENCRYPTED_PREFIX)).decode()
        except InvalidToken:
            fix = f"Set {_KEY_VARIABLE} to the original key, or start a new session."
            raise StorageError(
                "The session contains a password that was encrypted with a different key.", fix
            ) from None

    @cached_property
    def _cipher(self) -> Fernet:
        from cryptography.fernet import Fernet

        key = self._shared.read_variable(_KEY_VARIABLE) or _load_user_key()
        return Fernet(base64.urlsafe_b64encode(hashlib.sha256(key.encode()).digest()))


def _load_user_key() -> str:
    """Return the key in the user's configuration directory, separate from any database. Create it on first use."""
    from platformdirs import user_config_path

    try:
        path = user_config_path("canvas-orchestrator", ensure_exists=True) / "secret.key"
        if not path.exists():
            # Linking is atomic, preserves the owner-only mode, and never replaces another process's key.
            with NamedTemporaryFile("w", dir=path.parent) as temporary_file, suppress(FileExistsError):
                print(secrets.token_hex(32), end="", file=temporary_file, flush=True)
                os.link(temporary_file.name, path)
        return path.read_text().strip()
    except OSError as error:
        fix = f"Set {_KEY_VARIABLE} to a long random string."
        raise StorageError(f"The key for stored passwords cannot be read or created: {error}.", fix) from None
