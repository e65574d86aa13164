"""What a model accepts: its LangChain profile, overridden by `[model_options]` and by its server's rejections."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from orchestrator.core.config.settings import ModelOptions
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.types.fields import Model

type ForcedCallForm = Literal["named", "required", "auto", "schema"]

SAMPLING_FIELDS = frozenset({"temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty"})
OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")
_CHARACTERS_PER_TOKEN = 4
_DESCRIPTOR_KEY = "_orchestrator_descriptor"


@dataclass(frozen=True, slots=True)
class Capabilities:
    """The request forms that a model accepts. The defaults describe a model that accepts every form."""

    omitted_fields: frozenset[str] = frozenset()
    """The optional request fields that the model rejects."""
    forced_call: ForcedCallForm = "named"
    """How a call of one tool is obtained: by a form of `tool_choice`, or as JSON text that matches its schema."""
    structured_output: bool = True
    """Whether the server accepts a JSON Schema in `response_format`."""
    json_mode: bool = True
    """Whether the server accepts the type `json_object` in `response_format`."""
    use_responses_api: bool | None = None
    """Whether to use OpenAI's Responses API. None decides for each request."""
    tools_need_responses_api: bool = False
    token_limit_field: str | None = None
    """The name of the output limit in a Chat Completions request, if it is not the node's default."""
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    streaming: Literal["optional", "required", "unsupported"] = "optional"
    system_role: bool = True
    message_names: bool = True
    consecutive_roles: bool = True
    """Whether two messages in a row may have the same role."""
    cache_markers: bool = False
    """Whether requests carry Anthropic's `cache_control` markers."""

    @classmethod
    def from_profile(cls, profile: Mapping[str, Any] | None) -> Capabilities:
        """Convert a LangChain model `profile`. A capability that it does not mention is assumed to exist."""
        profile = profile or {}
        return cls(
            omitted_fields=SAMPLING_FIELDS if profile.get("temperature") is False else frozenset(),
            forced_call="auto" if profile.get("tool_choice") is False else "named",
            max_input_tokens=profile.get("max_input_tokens") or None,
            max_output_tokens=profile.get("max_output_tokens") or None,
        )

    def apply_options(self, options: ModelOptions | None) -> Capabilities:
        """Return these capabilities with the corrections in `options`."""
        if options is None:
            return self
        changes = options.model_dump(include=set(self.__dataclass_fields__), exclude_none=True)
        omitted_fields = self.omitted_fields
        for value, names in ((options.temperature, SAMPLING_FIELDS), (options.stop, {"stop"})):
            if isinstance(value, bool):
                omitted_fields = omitted_fields - names if value else omitted_fields | names
        if options.tool_choice is not None:
            changes["forced_call"] = "named" if options.tool_choice else "auto"
        if options.tool_calling is False:
            changes["forced_call"] = "schema"
        return replace(self, omitted_fields=omitted_fields, **changes)


@dataclass(slots=True)
class ModelMemory:
    """What earlier calls revealed about one model on one server. The nodes and runs of a loaded flow share it."""

    corrections: dict[str, Any] = field(default_factory=dict)
    """Values of `Capabilities` fields."""
    prefix_hashes: dict[str, dict[int, None]] = field(default_factory=dict)
    """By node, the hashes of the prefixes of recent prompts, oldest first."""
    unavailable_run_id: str | None = None
    """The latest run in which the model was unavailable."""


@dataclass(slots=True)
class ModelDescriptor:
    """The facts about a LangChain model that a model call needs and that the model itself does not hold."""

    name: str
    declared_capabilities: Capabilities
    memory: ModelMemory
    provider: str = ""
    """The provider whose prices apply, or an empty string to infer it from `name`."""
    node_type: str = ""
    """The type of the node that created the model, which determines its built-in tools."""
    params: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for every call."""
    get_responses_model: Callable[[], Model] | None = None
    """Returns the same model on the Responses API, if the provider has that API."""
    fallbacks: Sequence[Callable[[], Model]] = ()
    """Functions that return the models of `[fallback_models]`."""
    copies: dict[str, Model] = field(default_factory=dict)
    """Copies of the model with changed fields, which are cached because each can own an HTTP client."""

    @property
    def request_size_limit(self) -> int:
        """The estimated size of the context window in characters, or 0 if it is unknown."""
        return (self.declared_capabilities.max_input_tokens or 0) * _CHARACTERS_PER_TOKEN

    def get_capabilities(self, corrections: Mapping[str, Any] | None = None) -> Capabilities:
        """Return the declared capabilities, with the remembered corrections and then `corrections` applied."""
        if not (self.memory.corrections or corrections):
            return self.declared_capabilities
        changes = {**self.memory.corrections, **(corrections or {})}
        omitted_fields = self.declared_capabilities.omitted_fields.union(changes.pop("omitted_fields", ()))
        return replace(self.declared_capabilities, omitted_fields=omitted_fields, **changes)

    def attach_to(self, model: Model) -> None:
        """Store this descriptor in `model`, outside its pydantic fields, as `functools.cached_property` would."""
        vars(model)[_DESCRIPTOR_KEY] = self


def get_model_name(model: object) -> str:
    """Return the name that the LangChain `model` sends to its provider, or an empty string."""
    names = (getattr(model, attribute, None) for attribute in ("model_name", "model", "model_id"))
    return next((name for name in names if name and isinstance(name, str)), "")


def get_model_memory(env: Environment, server: object, name: str) -> ModelMemory:
    memory: ModelMemory = env.shared_cache.setdefault((ModelMemory, server, name), ModelMemory())
    return memory


def get_descriptor(env: Environment, model: Model) -> ModelDescriptor:
    """Return the descriptor that a node attached to `model`, or else derive one from the user's object."""
    descriptor: ModelDescriptor | None = vars(model).get(_DESCRIPTOR_KEY)
    if descriptor:
        return descriptor
    name = get_model_name(model)
    capabilities = Capabilities.from_profile(getattr(model, "profile", None))
    memory = get_model_memory(env, (type(model), getattr(model, "openai_api_base", None)), name)
    return ModelDescriptor(name, capabilities.apply_options(env.settings.model_options.get(name)), memory)
