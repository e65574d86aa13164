"""Mapping of Flowise credentials to environment variables, by credential id and by destination origin."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from pydantic.alias_generators import to_snake

from orchestrator.core.config.credentials import get_url_origin
from orchestrator.importing.credentials import decrypt_credential, map_to_default_variables
from orchestrator.importing.secret_extraction import SecretExtractor, build_variable_name, is_secret
from orchestrator.importing.source import Row, parse_object_column

_URL_INPUT = re.compile(r"basepath|.*(?:base|server|api|chroma|proj)_?url|.*endpoint|url", re.IGNORECASE)
_ORIGIN = re.compile(r"""(?:<p>)?\s*(https?://[\w.:\[\]-]+)(?:[/?#<\s]|$)""", re.IGNORECASE)


class CredentialBindings:
    def __init__(
        self, rows: list[Row], passphrase: bytes | None, extractor: SecretExtractor, add_note: Callable[[str], None]
    ) -> None:
        self.by_id: dict[str, dict[str, str]] = {}
        """For each credential id, a mapping from default variable names to the names that replace them."""
        undecrypted_names = []
        # A manually saved key file may have a trailing newline.
        self._passphrases = (passphrase, passphrase.strip()) if passphrase else ()
        for row in rows:
            id, title, kind = str(row["id"]), row.get("name"), str(row.get("credentialName"))
            if (fields := self.decrypt_fields(str(row.get("encryptedData")))) is None:
                undecrypted_names.append(f'"{title}"')
                continue
            defaults = map_to_default_variables(kind, fields)
            values = (
                {build_variable_name(to_snake(name)): str(value) for name, value in fields.items() if value}
                if defaults is None
                else defaults
            )
            names = {
                name: extractor.add_secret(
                    build_variable_name(name, id[:8]), value, redact_in_text=is_secret(name, value)
                )
                for name, value in values.items()
            }
            if defaults:
                self.by_id[id] = names
            elif names:
                add_note(
                    f'No node type uses the credential "{title}" ({kind}). Saved it as {", ".join(names.values())}.'
                )
        if undecrypted_names:
            cause = "The encryption key cannot decrypt" if passphrase else "No encryption key was found for"
            add_note(f"{cause} these credentials: {', '.join(undecrypted_names)}. Import again with --key-file.")

    def decrypt_fields(self, ciphertext: str) -> Row | None:
        """Return the fields in `ciphertext`, or None if the encryption key is missing or wrong."""
        decrypted = (decrypt_credential(ciphertext, passphrase) for passphrase in self._passphrases)
        return next((fields for fields in decrypted if fields is not None), None)

    def bind_by_origin(self, configs: list[Any], add_note: Callable[[str], None]) -> dict[str, dict[str, str]]:
        """Return a binding for each origin in `configs` to which Flowise sent a credential.

        A URL in a flow receives a credential only if the settings bind the credential to its origin.
        """
        bindings: dict[str, dict[str, str]] = {}
        for id, origin in dict.fromkeys(pair for config in configs for pair in _iter_credential_origins(config)):
            names, table = self.by_id.get(id, {}), bindings.setdefault(origin, {})
            if not names:
                add_note(f"The credential for {origin} is not in the source. Bind that origin under [credentials].")
            if any(table.get(default_name, name) != name for default_name, name in names.items()):
                add_note(f"The flow's nodes had different credentials for {origin}. All now use the first.")
            bindings[origin] = names | table
        return {origin: names for origin, names in bindings.items() if names}


def _iter_credential_origins(value: Any) -> Iterator[tuple[str, str]]:
    """Yield each credential id and origin that occur together in a node or in a nested model or tool config."""
    if isinstance(value, dict):
        inputs = parse_object_column(value.get("inputs")) | {name: item for name, item in value.items() if item}
        if id := inputs.get("FLOWISE_CREDENTIAL_ID") or inputs.get("credential"):
            yield from ((str(id), origin) for origin in _iter_origins(inputs))
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _iter_credential_origins(item)


def _get_host_inputs(inputs: Row) -> dict[str, bool]:
    """Return the inputs that accept a host without a scheme, each with whether its default scheme is HTTPS."""
    connection_type = inputs.get("weaviateConnectionType")
    is_custom = connection_type == "custom"
    is_https = connection_type == "cloud" if connection_type else inputs.get("weaviateScheme") == "https"
    return {
        "milvusServerUrl": False,
        "weaviateHost": bool(inputs.get("weaviateHttpSecure")) if is_custom else is_https,
        **({"weaviateGrpcHost": bool(inputs.get("weaviateGrpcSecure"))} if is_custom else {}),
    }


def _iter_origins(inputs: Row) -> Iterator[str]:
    if str(inputs.get("name") or inputs.get("type") or "postgres").startswith("postgres") and inputs.get("host"):
        yield f"postgresql://{inputs['host']}:{inputs.get('port') or 5432}"
    for name, is_secure in _get_host_inputs(inputs).items():
        if address := str(inputs.get(name) or "").strip():
            yield get_url_origin(address if "://" in address else f"{'https' if is_secure else 'http'}://{address}")
    for name, value in inputs.items():
        if _URL_INPUT.fullmatch(name) and (match := _ORIGIN.match(str(value))):
            yield get_url_origin(match[1])
