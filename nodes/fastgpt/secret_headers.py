"""The authentication headers of FastGPT's HTTP node and MCP tools."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from orchestrator.core.http.request_builder import RequestBuilder
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.fastgpt.references import ReferenceResolver


@dataclass(frozen=True)
class SecretHeaders:
    node: Node
    secrets: Mapping[str, Mapping[str, Any]]
    """For each header or authorization scheme, a plain `value`, a `ref` to a variable, or an encrypted `secret`."""

    def iter_requirements(self) -> Iterator[Need]:
        for name, secret in self.secrets.items():
            if not (secret.get("value") or secret.get("ref")):
                yield self.node.get_secret_requirement(self._get_variable_name(name))

    def _get_variable_name(self, header: str) -> str:
        """Return the environment variable for `header`. An export holds the secret only in encrypted form."""
        return re.sub(r"\W", "_", f"FASTGPT_{self.node.spec.id}_{header}").upper()

    def add_to_request(self, request: RequestBuilder, resolver: ReferenceResolver) -> None:
        env = self.node.env
        for name, secret in self.secrets.items():
            if reference := secret.get("ref"):
                if not isinstance(value := resolver.resolve_reference(reference), str):
                    raise RunError(
                        f"The reference of the secret header {name!r} does not resolve to a string.",
                        "Check the value that it references.",
                    )
                if not value:
                    continue
            else:
                value = secret.get("value") or env.policy.call_service(
                    partial(self.node.require_secret, self._get_variable_name(name)), stub=lambda: ""
                )
            env.credentials.register_secret(value)
            if name == "Basic" and ":" in value:
                request.set_basic_auth(value)
            elif name in ("Bearer", "Basic"):
                request.set_authorization(name, value)
            else:
                request.add_headers([(name, value)])
