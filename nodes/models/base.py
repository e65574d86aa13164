"""The base class of model nodes, which handles model replacement, API keys and dry-run stubs."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar

from pydantic import AliasChoices, Field

from orchestrator.core.config.settings import ModelOptions
from orchestrator.core.llm.capabilities import Capabilities, ModelDescriptor, get_model_memory
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import Model, Wired, drop_none_values
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Component, Node, registry
from orchestrator.nodes.base.service import MAX_RETRIES, Service

MODEL_NAME_ALIASES = AliasChoices("customModelName", "modelName", "model")


def build_header_overrides(variable: str, replacements: Mapping[str, str]) -> dict[str, str]:
    """Return headers that override those an SDK reads from `variable`, for a request to a third-party host.

    Each header takes its value from `replacements`, whose keys are lowercase, or is blank.
    """
    names = (line.partition(":")[0].strip() for line in os.environ.get(variable, "").splitlines() if ":" in line)
    return {name: replacements.get(name.lower(), "") for name in names}


class ChatModel(Component):
    """The base class of nodes that build a chat model. A subclass sets `service` and implements `connect`."""

    provider: ClassVar[str | None] = None
    """The `PROVIDER` that selects this node type in `PROVIDER:NAME`."""
    service: ClassVar[Service]
    tested = "wire"

    model_name: str = Field(validation_alias=MODEL_NAME_ALIASES)
    """The provider's name of the model."""
    base_url: str | None = Field(
        None,
        validation_alias=AliasChoices("basepath", "basePath", "baseUrl", "baseURL", "overrideEndpoint", "endpoint"),
    )
    """The base URL of the API. Another host receives only the key that `[credentials]` binds to it."""
    temperature: float | None = None
    """The sampling temperature. Higher values make replies more random."""
    max_tokens: int | None = Field(
        None, validation_alias=AliasChoices("maxTokens", "maxTokensToSample", "maxOutputTokens")
    )
    """The maximum number of tokens in a reply."""
    top_p: float | None = None
    """The cumulative probability of the tokens to sample from."""
    streaming: bool = True
    """Whether replies may be streamed."""
    allow_image_uploads: bool = False
    """Whether the model receives uploaded images."""
    cache: Wired[Any] = None
    """A cache node, which answers repeated prompts."""

    @abstractmethod
    def connect(self, url: str, key: str) -> Model:
        """Create the LangChain model without opening a connection.

        Args:
            url: The base URL of the API.
            key: The API key that may be sent to `url`, or `"none"` if there is none.

        Returns:
            The LangChain chat model.
        """

    def get_replacement(self) -> Any | None:
        return self.env.chat_model if (replacement := super().get_replacement()) is None else replacement

    @cached_property
    def effective_node(self) -> ChatModel:
        """The node that `--model` or the `models` setting substitutes for this one, or else this node."""
        replacement = self.env.model or self.env.settings.models.get(self.model_name)
        if not replacement:
            return self
        return self._create_substitute(replacement, requires_provider=bool(self.env.model))

    @cached_property
    def fallback_nodes(self) -> list[ChatModel]:
        """The nodes for the models that `[fallback_models]` lists for this node's model."""
        node, table = self.effective_node, self.env.settings.fallback_models
        names = node._find_setting(table) or self._find_setting(table) or ()
        # With a role, a fallback does not receive a key that is bound to this node.
        return [node._create_substitute(name, requires_provider=True, role="fallback") for name in names]

    def _create_substitute(self, reference: str, *, requires_provider: bool, role: str = "") -> ChatModel:
        """Return a node with this node's common inputs for the model `reference`: `PROVIDER:NAME` or `NAME`."""
        if not (requires_provider or _find_model_type(reference)):
            return self.model_copy(update={"model_name": reference})
        inherited_inputs = self.model_dump(include={"temperature", "max_tokens", "streaming"})
        return create_model_node(self, reference, {**inherited_inputs, "cache": self.cache}, role)

    def _find_setting[T](self, table: Mapping[str, T]) -> T | None:
        return table.get(f"{self.provider}:{self.model_name}", table.get(self.model_name))

    @property
    def model_options(self) -> ModelOptions | None:
        return self._find_setting(self.env.settings.model_options)

    @property
    def request_fields(self) -> dict[str, Any]:
        """The fields that `[model_options]` adds to each request."""
        return options.request_fields if (options := self.model_options) else {}

    @property
    def max_retries(self) -> int:
        """The number of retries after a transient failure, which is low if a fallback model can answer instead."""
        return 1 if self._find_setting(self.env.settings.fallback_models) else MAX_RETRIES

    def needs(self) -> Iterable[Need]:
        for node in (self.effective_node, *self.fallback_nodes):
            yield from node.service.needs(node, node.base_url)

    @property
    def stand_in(self) -> str:
        return f"the model {self.effective_node.model_name}"

    async def build(self, ctx: Context) -> Model:
        if self.env.replaying:
            return await self.build_stub(ctx)
        return self.effective_node._create_model([cache(node._create_model) for node in self.fallback_nodes])

    def _create_model(self, fallbacks: Sequence[Callable[[], Model]] = ()) -> Model:
        url, key = self.service.resolve_endpoint(self, self.base_url)
        model = self.connect(url, key)
        descriptor = ModelDescriptor(
            self.model_name,
            self.get_capabilities(model).apply_options(self.model_options),
            get_model_memory(self.env, url, self.model_name),
            provider=self.get_price_provider(),
            node_type=self.spec.type,
            params=self.get_call_params(),
            get_responses_model=self.create_responses_factory(url, key),
            fallbacks=fallbacks,
        )
        descriptor.attach_to(model)
        return model

    def get_capabilities(self, model: Model) -> Capabilities:
        """Return the capabilities of `model`, which `connect` created, before `[model_options]` corrects them."""
        return Capabilities.from_profile(getattr(model, "profile", None))

    def get_price_provider(self) -> str:
        """Return the provider's name in the price table, or an empty string to infer it from the model's name."""
        return self.provider or ""

    def get_call_params(self) -> dict[str, Any]:
        """Return the keyword arguments to pass in every call of the model."""
        return {}

    def create_responses_factory(self, url: str, key: str) -> Callable[[], Model] | None:
        """Return a function that returns the model on OpenAI's Responses API, or None if the provider lacks it."""
        return None

    async def create_instance(self, ctx: Context) -> Any:
        model = await super().create_instance(ctx)
        if not self.is_replaced:
            model.profile = {**(model.profile or {}), "image_inputs": self.allow_image_uploads}
        return model

    async def build_stub(self, ctx: Context) -> Model:
        from orchestrator.core.llm.stub_model import StubChatModel

        return StubChatModel(replaces=self.effective_node.model_name)

    def get_common_options(self) -> dict[str, Any]:
        """Return the constructor arguments that LangChain's chat models share, omitting those that are None."""
        options = drop_none_values(
            temperature=self.temperature, max_tokens=self.max_tokens, top_p=self.top_p, cache=self.cache
        )
        return {"model": self.model_name, "disable_streaming": not self.streaming, **options}


def create_model_node(parent: Node, reference: str, inputs: Mapping[str, Any], role: str = "") -> ChatModel:
    """Return a node with `inputs`, embedded in `parent`, for the model `reference`, which is `PROVIDER:NAME`."""
    type_name, model_name = parse_model_reference(reference)
    node = parent.create_embedded_component(type_name, {**inputs, "model_name": model_name}, role)
    assert isinstance(node, ChatModel)
    return node


def parse_model_reference(reference: str) -> tuple[str, str]:
    """Return the node type and the model name that `PROVIDER:NAME` selects, or raise `FlowError`."""
    if not (type_name := _find_model_type(reference)):
        providers = ", ".join(sorted({*map(_get_provider_name, registry.load_all_types("flowise").values())} - {""}))
        raise FlowError(
            f"The model {reference!r} does not name a known provider.", f"Write PROVIDER:NAME with one of: {providers}."
        )
    return type_name, reference.partition(":")[2]


def _find_model_type(reference: str) -> str | None:
    provider, _, name = reference.partition(":")
    # An Ollama model name also contains a colon, as in `llama3.2:1b`.
    return registry.find_provider_type_name(provider, _get_provider_name) if name else None


def _get_provider_name(node_type: type[Node]) -> str:
    return vars(node_type).get("provider") or "" if issubclass(node_type, ChatModel) else ""
