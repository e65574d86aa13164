"""OpenAI's models in an Azure resource."""

import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar
from urllib.parse import quote

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.models.openai import ResponsesProtocol

type ClientOptions = dict[str, Any]
_ENDPOINT, _INSTANCE = "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_INSTANCE_NAME"


def _read_credential_field(node: Node, default_variable: str) -> str | None:
    """Read a non-secret field of the node's credential, without registering it for redaction."""
    credentials = node.env.credentials
    return credentials.read_variable(credentials.resolve_variable_name(default_variable, node.spec) or default_variable)


class AzureService(Service):
    """Reads the resource from the user's credential and never from the flow, because anyone can own a resource."""

    def _resolve_resource(self, node: Node) -> Service:
        url = _read_credential_field(node, _ENDPOINT) or ""
        if not url and (instance := _read_credential_field(node, _INSTANCE)):
            if not re.fullmatch(r"[A-Za-z0-9-]+", instance):
                raise FlowError(
                    f"{_INSTANCE} is {instance!r}, which is not an Azure resource name.", f"Set {_ENDPOINT} to the URL."
                )
            url = f"https://{instance}.openai.azure.com"
        return Service(url, self.key)

    def needs(self, node: Node, base_url: str | None = None) -> Iterable[Need]:
        yield from self._resolve_resource(node).needs(node, base_url)
        if not (base_url or _read_credential_field(node, _INSTANCE)):
            yield node.get_secret_requirement(_ENDPOINT)

    def resolve_endpoint(self, node: Node, base_url: str | None = None) -> tuple[str, str]:
        return self._resolve_resource(node).resolve_endpoint(node, base_url)


AZURE = AzureService("", "AZURE_OPENAI_API_KEY")


def get_deployment_name(node: Node, *variables: str) -> str | None:
    """Return the first value set among `variables` and `AZURE_OPENAI_API_DEPLOYMENT_NAME`."""
    return next(
        filter(None, (_read_credential_field(node, name) for name in (*variables, "AZURE_OPENAI_API_DEPLOYMENT_NAME"))),
        None,
    )


def build_deployment_options(
    node: Node,
    deployment: str,
    url: str,
    key: str,
    build_options: Callable[[str, str], ClientOptions],
    *,
    use_v1: bool = False,
) -> ClientOptions:
    """Return the OpenAI client options from `build_options`, adapted to `deployment` in the resource at `url`."""
    version = None if use_v1 else _read_credential_field(node, "AZURE_OPENAI_API_VERSION")
    resource = re.sub(r"(/openai(/deployments|/v1)?)?/*$", "", url, count=1)
    route = f"deployments/{quote(deployment, safe='')}" if version else "v1"
    base_options = build_options(f"{resource}/openai/{route}", key)
    return base_options | {
        "model": deployment,
        "default_query": {"api-version": version} if version else None,
        "default_headers": {**(base_options["default_headers"] or {}), "api-key": key},
    }


class AzureChat(ResponsesProtocol, export=("azureChatOpenAI", "azureOpenAI")):
    """A deployment of an OpenAI chat model on Azure."""

    provider, service = "azure", AZURE
    unhonoured: ClassVar = {
        "reasoningSummary": "Summaries are not requested.",
        "bestOf": "The chat API has no such field.",
        "azureOpenAIApiInstanceName": f"A flow file cannot choose the host that receives a key. Set {_ENDPOINT}.",
    }

    def build_client_options(self, url: str, key: str) -> ClientOptions:
        deployment = get_deployment_name(self) or self.model_name
        return build_deployment_options(self, deployment, url, key, super().build_client_options)

    def build_responses_options(self, url: str, key: str) -> ClientOptions:
        """Use the v1 API, because the route of a deployment does not serve the Responses API."""
        deployment = get_deployment_name(self) or self.model_name
        return build_deployment_options(self, deployment, url, key, super().build_client_options, use_v1=True)
