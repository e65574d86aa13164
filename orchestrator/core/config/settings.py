"""The settings models, which supply the configuration that an export omits."""

import os
import pkgutil
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, StrictBool, model_validator

from orchestrator.core.config.limits import Limits
from orchestrator.core.types.errors import FlowError

ENVIRONMENT_PREFIX = "ORCHESTRATOR_"
"""`ORCHESTRATOR_LIMITS__STEPS=50` sets `steps` under `[limits]`."""


class SettingsSection(BaseModel):
    """A table of the settings file. An unknown key is an error, because it could be a misspelt restriction."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class EnvironmentVariable(SettingsSection):
    env: str
    secret: bool = True
    """Whether the value is masked in output and storage."""


class SpeechSettings(SettingsSection):
    """Speech recognition and synthesis through the OpenAI audio API."""

    to_text: str = "whisper-1"
    """The model that transcribes an audio upload into the question."""
    from_text: str | None = None
    """The model that synthesizes speech for each answer. With None, no speech is synthesized."""
    voice: str = "alloy"
    language: str | None = None


class FollowUpSettings(SettingsSection):
    """The questions that a model suggests after each answer, which Flowise calls follow-up prompts."""

    model: str | None = None
    """The model, as `PROVIDER:NAME`. With None, no questions are suggested."""
    prompt: str = "Suggest three short questions that the user may ask next, after reading this answer:\n\n{history}"
    """The model's prompt, in which `{history}` stands for the answer."""
    temperature: float | None = None


class ApiKey(SettingsSection):
    """A caller of the server. Sessions belong to the key's name, so its secret can be rotated."""

    env: str | None = None
    """The environment variable that holds the secret."""
    sha256: str | None = Field(default=None, pattern="^[0-9a-fA-F]{64}$")
    """The SHA-256 digest of the secret, as an alternative to `env`."""
    flows: list[str] | None = None
    """The names or ids of the flows that the key may call. None allows all flows."""
    operator: bool = False
    """Whether the key may also access sessions that were imported or created without a key, and upsert to stores."""
    revoked: bool = False
    """Whether the key is rejected. Its name, and therefore its sessions, remain reserved."""


class ServerSettings(SettingsSection):
    """The settings of `orchestrator serve`. `id` and the later fields can be set under `[flow.NAME.server]`."""

    keys: dict[str, ApiKey] = {}
    hosts: list[str] = []
    """The host names that callers may use for the server, in addition to the loopback names."""
    body_mb: PositiveFloat = 100
    runs: PositiveInt = 500
    """The maximum number of concurrent runs."""
    shutdown_seconds: PositiveInt = 60
    """The time that a shutdown waits for active runs."""
    id: str = ""
    """The flow's id in Flowise or FastGPT, which the server accepts in addition to its name."""
    public: bool = False
    """Whether the flow can be called without a key on a server that has keys."""
    overrides: list[str] = []
    """The values that a request may override: `INPUT`, `NODE_ID.INPUT`, `vars.NAME`, `vars` or `*`."""
    origins: list[str] = []
    """The browser origins that may call the flow, such as `https://example.com` or `*`."""
    rate: PositiveInt | None = None
    """The maximum requests per key or IP address in `rate_seconds`. None limits only callers without a key."""
    rate_seconds: PositiveFloat = 60
    chatbot: dict[str, Any] = {}
    """Flowise's `chatbotConfig` for the embedded widget. It overrides the export's and is publicly readable."""
    speech_input: bool = False
    """Whether the widget shows its microphone button."""
    speech_output: bool = False
    """Whether callers may have text read aloud, and the widget shows its button for that."""
    mcp_description: str = ""
    """The description of the flow's MCP tool, from which a model decides when to call it."""
    mcp_tool: str = ""
    """The name of the tool at `/api/v1/mcp/FLOW`. The default is the flow's name."""
    mcp_token_sha256: str = Field(default="", pattern="^([0-9a-fA-F]{64})?$")
    """The SHA-256 digest of a token that is valid only at `/api/v1/mcp/FLOW`."""


class AssistantSettings(SettingsSection):
    model: str
    instructions: str = ""


class ModelOptions(SettingsSection):
    """Corrections to one model's capabilities. Any other key is a field to add to its requests."""

    model_config = ConfigDict(extra="allow")

    temperature: StrictBool | float | None = None
    """Whether the model accepts the sampling fields, or else the temperature to send."""
    stop: StrictBool | str | list[str] | None = None
    """Whether the model accepts stop sequences, or else the sequences to send."""
    tool_choice: bool | None = None
    """Whether a request can force the call of a named tool."""
    tool_calling: bool | None = None
    """With False, routing and structured output use JSON text instead of a tool call."""
    structured_output: bool | None = None
    """Whether the server accepts a JSON Schema in `response_format`."""
    reasoning_output: bool | None = None
    """Whether the model takes the request fields of OpenAI's reasoning models."""
    use_responses_api: bool | None = None
    max_input_tokens: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    cache_markers: bool | None = None
    """Whether requests carry Anthropic's `cache_control` markers."""
    extra_body: dict[str, Any] = {}
    """Request fields, including those whose names are capabilities."""

    @property
    def request_fields(self) -> dict[str, Any]:
        values = {"temperature": self.temperature, "stop": self.stop}
        values = {name: value for name, value in values.items() if not isinstance(value, bool | None)}
        return values | (self.model_extra or {}) | self.extra_body

    @model_validator(mode="after")
    def _validate_request_fields(self) -> Self:
        for name in self.request_fields:
            if name in ("model", "messages", "stream"):
                raise ValueError(f"the request field {name!r} cannot be set, because each call determines it")
            if name[:1].isdigit():
                raise ValueError('a model name that contains a dot needs quotes, as in [model_options."gpt-4.1"]')
        return self


class StoreSettings(SettingsSection):
    """A document store. A node is given as a type name, or as a table of `type` and Flowise's input names."""

    path: Path | None = None
    """A document, a directory of documents, or a JSON Lines file of chunks. A populated vector store needs none."""
    embeddings: str | dict[str, Any] = {"type": "openAIEmbeddings", "modelName": "text-embedding-3-small"}
    """A node, or `local:MODEL`."""
    vector_store: str | dict[str, Any] = "memoryVectorStore"
    splitter: str | dict[str, Any] = "recursiveCharacterTextSplitter"


class ClusterSettings(SettingsSection):
    """How `serve` and `worker` share runs when the database is PostgreSQL."""

    worker_runs: PositiveInt = 100
    """The maximum concurrent runs per process. The value of the most recently started process applies to all."""
    servers_work: bool = True
    """Whether a server also executes runs from the queue."""


class Settings(SettingsSection):
    """The configuration that an export omits: the contents of `orchestrator.toml`.

    Pass an instance to `load` or `check` as `settings`. Instances are immutable. Each keyword argument sets the field
    of the same name, and a nested section also accepts a dictionary.

    Raises:
        pydantic.ValidationError: A key is unknown or a value is invalid.
    """

    folder: Path = Path()
    """The base directory for relative paths. Loading a settings file sets it to that file's directory."""
    db: str | None = None
    """The database to use when the call specifies none."""
    secrets_file: Path | None = None
    """A file of `NAME=value` lines that supplement the environment variables."""
    inline_secrets: list[str] = []
    """The variables whose values replace `[secret:NAME]` in a flow, its tools and its stores."""
    credentials: dict[str, str | dict[str, str]] = {}
    """The variable that holds each key, by default variable name, node, credential id or base URL."""
    variables: dict[str, EnvironmentVariable | str | bool | int | float] = {}
    """The global variables that flows read as `$vars`."""
    tools: dict[str, Any] = {}
    """Tools by id: a tool exported from Flowise, `module:name`, or in Python a function or LangChain tool."""
    stores: dict[str, Any] = {}
    """Document stores by id: a `StoreSettings` table or only its `path`, a LangChain retriever, or `module:name`."""
    files: dict[str, Path] = {}
    """Local paths, by the path or file name in a flow, or by the id of a node whose upload was not exported."""
    subflows: dict[str, Path] = {}
    """The files of the flows that other flows call, by id."""
    models: dict[str, str] = {}
    """Model replacements, from a model name to `NAME` or `PROVIDER:NAME`."""
    fallback_models: dict[str, list[str]] = {}
    """By model name, the `PROVIDER:NAME` of each model to try, in order, when that model is unavailable."""
    model_options: dict[str, ModelOptions] = {}
    """By model name, corrections to its capabilities and fields to add to its requests."""
    hosts: dict[str, str] = {}
    """Host replacements, from a host in a flow to the host to connect to."""
    allow_hosts: list[str] = []
    """The private hosts and networks that a URL chosen by a model or a caller may reach."""
    allow_commands: list[str] = []
    """The exact command lines that a flow may start as MCP servers."""
    nodejs: str | None = None
    """The Node.js executable for JavaScript that needs npm modules. That code runs without a sandbox."""
    code: dict[str, Any] = {}
    """Replacements for a node's JavaScript, by node id or label: `module:name`, or in Python a function."""
    assistants: dict[str, AssistantSettings] = {}
    """The configuration of each OpenAI assistant, by id."""
    post_processing: str | None = None
    """JavaScript that computes the final answer from `$flow.rawOutput`."""
    speech: SpeechSettings = Field(default_factory=SpeechSettings)
    """The speech recognition and synthesis settings."""
    follow_ups: FollowUpSettings = Field(default_factory=FollowUpSettings)
    """The settings for suggested follow-up questions."""
    share_instructions: bool = True
    """Whether a worker's prompt includes its supervisor's instructions."""
    parallel_workers: bool = False
    """Whether a supervisor may select several workers at once, which then run concurrently."""
    on_tool_error: Literal["report", "fail"] = "report"
    """Whether a tool's error is reported to the calling agent or fails the run."""
    limits: Limits = Field(default_factory=Limits)
    """The resource limits of a flow and its runs."""
    server: ServerSettings = Field(default_factory=ServerSettings)
    """The settings of `orchestrator serve`."""
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)
    """The settings for distributing runs across processes."""
    flow: dict[str, dict[str, Any]] = {}
    """Overrides of any of these settings for one flow, by flow name."""

    @property
    def secret_variables(self) -> list[str]:
        """The names of the `variables` whose values are masked."""
        return [
            name for name, value in self.variables.items() if isinstance(value, EnvironmentVariable) and value.secret
        ]

    def resolve_for_flow(self, name: str) -> Self:
        """Merge a flow's overrides into these settings.

        Args:
            name: The flow's key in `flow`. Each of its tables is merged into the shared table key by key.

        Returns:
            The merged settings, or this instance if the flow has no overrides.

        Raises:
            pydantic.ValidationError: An override has an unknown key or an invalid value.
        """
        if name not in self.flow:
            return self
        merged = {key: getattr(self, key) for key in self.model_fields_set - {"flow"}}
        for key, value in self.flow[name].items():
            merged[key] = _convert_to_dict(merged.get(key, {})) | value if isinstance(value, dict) else value
        return self.model_validate(merged)

    def resolve_path(self, path: str | Path) -> Path:
        """Resolve a path from the settings.

        Args:
            path: An absolute path, a path that starts with `~`, or a path relative to `folder`.

        Returns:
            The path with `~` expanded, joined to `folder`.
        """
        return self.folder / os.path.expanduser(path)  # noqa: PTH111  Path.expanduser raises for ~draft.txt.


def _convert_to_dict(value: Any) -> dict[str, Any]:
    # `dict(section)` would call a field named `keys`.
    return dict(iter(value) if isinstance(value, SettingsSection) else value)


def import_binding(binding: Any, table: str) -> Any:
    """Import `binding` if it is a `module:name` string, or else return it. `table` is named in the error."""
    if not isinstance(binding, str):
        return binding
    try:
        return pkgutil.resolve_name(binding)
    except (ImportError, AttributeError, ValueError) as error:
        fix = f"Correct the reference under [{table}] in the settings, or add the module's directory to PYTHONPATH."
        raise FlowError(f"{binding} cannot be imported: {error}.", fix) from None
