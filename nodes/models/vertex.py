"""Gemini and Claude models on Google Cloud's Vertex AI."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from orchestrator.core.llm.capabilities import Capabilities
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import Model, drop_none_values
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.models.google import Gemini

_KEY_PATH, _KEY_JSON = "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_APPLICATION_CREDENTIALS_JSON"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class VertexService(Service):
    """Vertex AI, whose host follows from the region. A flow cannot choose it, because it receives an access token."""

    def needs(self, node: Node, base_url: str | None = None) -> Iterable[Need]:
        node.env.credentials.get_secret(_KEY_JSON, node.spec)  # Reading registers it for redaction.
        yield from super().needs(node)
        if isinstance(node, VertexChat) and node.is_claude:
            yield node.get_extra_requirement("vertex", "langchain_anthropic")

    def resolve_endpoint(self, node: Node, base_url: str | None = None) -> tuple[str, str]:
        assert isinstance(node, VertexConnection)
        hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
        host = hosts.get(node.location, f"{node.location}-aiplatform")
        return node.env.rewrite_host(self.get_base_url() or f"https://{host}.googleapis.com"), "none"


VERTEX = VertexService("", url_variable="GOOGLE_VERTEX_BASE_URL", extra="vertex", module="langchain_google_genai")


class VertexConnection(Node):
    """The inputs and credentials that locate Vertex AI, which chat and embedding nodes share."""

    region: Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]*$")] | None = None
    """The Google Cloud location. The default is `GOOGLE_CLOUD_LOCATION`, or else `us-central1`."""

    @property
    def location(self) -> str:
        return self.region or self.read_credential_field("GOOGLE_CLOUD_LOCATION") or "us-central1"

    def load_credentials(self) -> tuple[Any, str]:
        """Return the node's service account, or else the Application Default Credentials, and the project ID."""
        import google.auth
        from google.auth.exceptions import DefaultCredentialsError
        from google.oauth2.service_account import Credentials

        key_json, key_path = (
            self.env.credentials.get_secret(_KEY_JSON, self.spec),
            self.read_credential_field(_KEY_PATH),
        )
        try:
            if key_json or (key_path and key_path != os.environ.get(_KEY_PATH)):
                key = json.loads(key_json or Path(key_path or "").read_bytes())
                credentials = Credentials.from_service_account_info(key, scopes=_SCOPES)  # type: ignore[no-untyped-call]
                project = credentials.project_id
            else:
                credentials, project = google.auth.default(_SCOPES)
        except (DefaultCredentialsError, OSError, ValueError, AttributeError) as error:
            fix = f"Set {_KEY_PATH} to a service account's key file, or {_KEY_JSON} to its content."
            raise self._create_credential_error(
                f"The Google Cloud credentials cannot be loaded: {error}", fix
            ) from None
        if not (project := self.read_credential_field("GOOGLE_CLOUD_PROJECT") or project):
            raise self._create_credential_error(
                "The Google Cloud credentials name no project.", "Set GOOGLE_CLOUD_PROJECT."
            )
        return credentials, project

    def _create_credential_error(self, cause: str, fix: str) -> FlowError:
        return FlowError(cause, fix, code="missing-credential").attach_node(self.spec.id, self.title)

    def build_genai_options(self, url: str) -> dict[str, Any]:
        """Return the arguments that direct a class of `langchain_google_genai` to Vertex AI at `url`."""
        credentials, project = self.load_credentials()
        return {
            "vertexai": True,
            "credentials": credentials,
            "project": project,
            "location": self.location,
            "base_url": url,
        }


class VertexChat(VertexConnection, Gemini, export="chatGoogleVertexAI"):
    """Gemini and Claude models on Vertex AI."""

    provider, service = "vertex", VERTEX

    @property
    def is_claude(self) -> bool:
        return self.model_name.startswith("claude")

    def get_capabilities(self, model: Model) -> Capabilities:
        return replace(super().get_capabilities(model), cache_markers=self.is_claude, json_mode=not self.is_claude)

    def get_price_provider(self) -> str:
        return "google"

    def get_call_params(self) -> dict[str, Any]:
        return drop_none_values(extra_body=self.request_fields or None) if self.is_claude else super().get_call_params()

    def connect(self, url: str, key: str) -> Model:
        options = self.get_common_options() | drop_none_values(top_k=self.top_k)
        if self.is_claude:
            return self._connect_claude(url, options)
        from orchestrator.nodes.models.adapters.google import StrictChatGemini

        options |= self._build_thinking_options() | self.build_genai_options(url)
        return StrictChatGemini(retries=self.max_retries, **options)

    def _connect_claude(self, url: str, options: dict[str, Any]) -> Model:
        from anthropic import AsyncAnthropicVertex

        from orchestrator.nodes.models.adapters.anthropic import StrictChatAnthropic

        if self.top_p is not None:  # Claude takes only one of the two.
            options.pop("temperature", None)
        elif self.temperature:
            options["temperature"] = min(self.temperature, 1)
        credentials, project = self.load_credentials()
        client = AsyncAnthropicVertex(
            region=self.location,
            project_id=project,
            credentials=credentials,
            base_url=f"{url.rstrip('/')}/v1",
            max_retries=self.max_retries,
        )
        return StrictChatAnthropic(async_client=client, **options)
