"""Chat models on Amazon Bedrock, through the Converse API."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AliasChoices, Field, SecretStr

from orchestrator.core.llm.capabilities import Capabilities
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import Model, drop_none_values
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.base.service import MAX_RETRIES, Service
from orchestrator.nodes.models.base import ChatModel

_SECRET_VARIABLES = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "api_key": "AWS_BEARER_TOKEN_BEDROCK",
}
_AWS_HOST = re.compile(r"(vpce-[a-z0-9-]+\.)?bedrock-runtime(-fips)?\.[a-z]{2}(-[a-z]+)+-\d+(\.vpce)?\.amazonaws\.com")
_GEOGRAPHIES_BY_REGION = {
    "eu-": ["eu"],
    "ap-northeast-1": ["jp", "apac"],
    "ap-northeast-3": ["jp", "apac"],
    "ap-southeast-2": ["au", "apac"],
    "ap-": ["apac"],
    "ca-": ["ca", "us"],
    "sa-": [],
    "us-gov-": ["us-gov"],
    "": ["us"],
}
"""The prefixes of the inference profiles that serve a region, by the first matching prefix of the region's name."""
_READ_TIMEOUT_SECONDS = 600


class BedrockService(Service):
    """Bedrock, whose credentials come from the node's variables or else from the AWS SDK's default chain."""

    def needs(self, node: Node, base_url: str | None = None) -> Iterable[Need]:
        _read_secrets(node)  # Reading registers them for redaction.
        yield from super().needs(node)
        if isinstance(node, BedrockConnection) and node.custom_host:
            yield node.get_host_requirement()

    def resolve_endpoint(self, node: Node, base_url: str | None = None) -> tuple[str, str]:
        assert isinstance(node, BedrockConnection)
        return node.env.rewrite_host(node.runtime_url), "none"


BEDROCK = BedrockService("", extra="bedrock", module="langchain_aws")


def _read_secrets(node: Node) -> dict[str, Any]:
    secrets = {
        name: node.env.credentials.get_secret(variable, node.spec) for name, variable in _SECRET_VARIABLES.items()
    }
    return {name: SecretStr(secret) for name, secret in secrets.items() if secret}


class BedrockConnection(Node):
    """The inputs that locate Bedrock, which chat and embedding nodes share."""

    region: Annotated[str, Field(pattern=r"^[a-z]{2}(-[a-z]+)+-[0-9]+$")] | None = None
    """The AWS region. The default is `AWS_REGION`, or else `us-east-1`."""
    endpoint_host: str = ""
    """A custom host of the Bedrock runtime. A host outside AWS must be listed under `[hosts]`."""

    @property
    def region_name(self) -> str:
        return self.region or self.read_credential_field("AWS_REGION") or "us-east-1"

    @property
    def custom_host(self) -> str:
        """The host in `endpoint_host`, which may also hold a URL or, in older flows, a model's ARN."""
        text = self.endpoint_host.strip()
        return "" if text.startswith("arn:") else urlsplit(text if "://" in text else f"//{text}").netloc

    @property
    def runtime_url(self) -> str:
        return f"https://{self.custom_host or f'bedrock-runtime.{self.region_name}.amazonaws.com'}"

    def get_host_requirement(self) -> Need:
        """Require the user's approval of a host outside AWS, because it receives the credentials."""
        host = self.custom_host
        is_trusted = bool(_AWS_HOST.fullmatch(host)) or host in self.env.settings.hosts
        return self.get_setting_requirement("hosts", host, f"https://{host}", met=is_trusted)

    def create_client(self, service_name: str = "bedrock-runtime", max_retries: int = MAX_RETRIES) -> Any:
        """Return a boto3 client for `service_name`, which is `bedrock-runtime` or the control plane, `bedrock`."""
        import boto3  # type: ignore[import-untyped]
        from botocore.config import Config  # type: ignore[import-untyped]
        from langchain_aws.utils import create_aws_client

        if self.custom_host and not (permission := self.get_host_requirement()).met:
            raise FlowError.from_problems([permission.to_problem()]).attach_node(self.spec.id, self.title)
        if not ((secrets := _read_secrets(self)) or boto3.Session().get_credentials()):
            fix = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_BEARER_TOKEN_BEDROCK, or AWS_PROFILE."
            error = FlowError("There are no AWS credentials.", fix, code="missing-credential")
            raise error.attach_node(self.spec.id, self.title)
        default_url, is_runtime = f"https://{service_name}.{self.region_name}.amazonaws.com", service_name != "bedrock"
        url = self.env.rewrite_host(self.runtime_url if is_runtime else default_url)
        retries = {"mode": "standard", "max_attempts": max_retries if is_runtime else 0}
        config = Config(retries=retries, connect_timeout=5, read_timeout=_READ_TIMEOUT_SECONDS if is_runtime else 10)
        # Without `endpoint_url`, the SDK applies AWS_ENDPOINT_URL and its FIPS settings.
        return create_aws_client(
            service_name, self.region_name, endpoint_url=None if url == default_url else url, config=config, **secrets
        )


class BedrockChat(BedrockConnection, ChatModel, export="awsChatBedrock"):
    """Models on Amazon Bedrock, through a cross-region inference profile if the model has one."""

    provider, service = "bedrock", BEDROCK

    model_name: str = Field(
        "anthropic.claude-haiku-4-5-20251001-v1:0", validation_alias=AliasChoices("customModel", "model")
    )
    """The id or ARN of the model. It takes precedence over `model`."""
    base_model: str = Field("anthropic.claude-haiku-4-5-20251001-v1:0", validation_alias="model")
    """The id of the foundation model, whose request format also applies if `customModel` is an ARN."""
    max_tokens: int | None = Field(None, validation_alias="max_tokens_to_sample")
    latency_optimized: bool = False
    """Whether latency-optimized inference is requested."""
    use_global_endpoint: bool = False
    """Whether the global inference profile is preferred to a regional one."""

    def get_capabilities(self, model: Model) -> Capabilities:
        return replace(super().get_capabilities(model), json_mode=False)

    def get_price_provider(self) -> str:
        return "aws"

    def connect(self, url: str, key: str) -> Model:
        from orchestrator.nodes.models.adapters.bedrock import StrictChatBedrock

        client, control_client = self.create_client(max_retries=self.max_retries), self.create_client("bedrock")
        arn = next((text for text in (self.endpoint_host.strip(), self.model_name) if text.startswith("arn:")), None)
        get_model_id = cache(lambda: arn or self._find_inference_profile(control_client))
        # The hook runs in the thread of the first call, so building the model opens no connection.
        client.meta.events.register(
            "before-parameter-build.bedrock-runtime", lambda params, **_: params.update(modelId=get_model_id())
        )
        options = self.get_common_options() | drop_none_values(
            model=self.base_model if arn else None,
            temperature=self.temperature and min(self.temperature, 1),  # A replaced model's temperature can be 2.
            additional_model_request_fields=self.request_fields or None,
            performance_config={"latency": "optimized"} if self.latency_optimized else None,
        )
        if self.streaming:
            del options["disable_streaming"]  # LangChain knows which models cannot stream tool calls.
        return StrictChatBedrock(client=client, bedrock_client=control_client, region_name=self.region_name, **options)

    def _find_inference_profile(self, control_client: Any) -> str:
        """Return the ID of the model's inference profile, or `model_name` if the account lists none for it."""
        from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

        profile_ids: set[str] = set()
        with suppress(BotoCoreError, ClientError):  # The credentials may permit only inference.
            pages = control_client.get_paginator("list_inference_profiles").paginate(typeEquals="SYSTEM_DEFINED")
            profile_ids.update(pages.search("inferenceProfileSummaries[].inferenceProfileId"))
        local = next(names for prefix, names in _GEOGRAPHIES_BY_REGION.items() if self.region_name.startswith(prefix))
        geographies = ["global", *local] if self.use_global_endpoint else [*local, "global"]
        candidates = (f"{geography}.{self.model_name}" for geography in geographies)
        return next((candidate for candidate in candidates if candidate in profile_ids), self.model_name)
