"""Ollama models, through Ollama's native API because its OpenAI-compatible API cannot set the context size."""

import os
from collections.abc import Collection
from typing import Any

from pydantic import Field

from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import Model, split_commas
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.models.base import ChatModel

_OPTIONS = {
    *("top_k", "mirostat", "mirostat_eta", "mirostat_tau", "num_ctx", "num_gpu", "num_thread"),
    *("repeat_last_n", "repeat_penalty", "tfs_z", "keep_alive"),
}


class Ollama(ChatModel, export=("chatOllama", "ollama", "chatOllamaFunction")):
    """A model on an Ollama server. Only ollama.com needs the key."""

    provider = "ollama"
    service = Service("https://ollama.com", "OLLAMA_API_KEY", extra="ollama", module="langchain_ollama")

    base_url: str = Field(default_factory=lambda: os.environ.get("OLLAMA_HOST") or "http://localhost:11434")
    """The URL of the Ollama server. The default is `OLLAMA_HOST`, or else `http://localhost:11434`."""
    think: bool = False
    """Whether the model thinks before it replies."""
    json_mode: bool = False
    """Whether replies are constrained to JSON."""
    stop: str = ""
    """The stop sequences, separated by commas."""
    keep_alive: int | str | None = Field(None, union_mode="left_to_right")
    """How long the server keeps the model loaded: seconds, or a duration such as `5m`."""
    top_k: int | None = None
    """The number of most likely tokens to sample from."""
    mirostat: int | None = None
    """The version of Mirostat sampling, 1 or 2. Zero disables it."""
    mirostat_eta: float | None = None
    """The learning rate of Mirostat."""
    mirostat_tau: float | None = None
    """The target entropy of Mirostat."""
    num_ctx: int | None = None
    """The size of the context window in tokens."""
    num_gpu: int | None = None
    """The number of layers that are offloaded to the GPU."""
    num_thread: int | None = None
    """The number of CPU threads."""
    repeat_last_n: int | None = None
    """The number of recent tokens to which `repeatPenalty` applies."""
    repeat_penalty: float | None = None
    """The penalty for repeated tokens."""
    tfs_z: float | None = None
    """The parameter of tail-free sampling."""

    def connect(self, url: str, key: str) -> Model:
        from orchestrator.nodes.models.adapters.ollama import StrictChatOllama

        options = self.get_common_options() | self.model_dump(include=_OPTIONS)
        # Without an Authorization header, the client sends OLLAMA_API_KEY to any host.
        # A keep-alive connection would outlive its event loop.
        headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
        options |= {
            "num_predict": options.pop("max_tokens", None),
            "reasoning": self.think,
            "format": "json" if self.json_mode else None,
            "stop": split_commas(self.stop) or None,
        }
        options |= self._convert_request_fields(StrictChatOllama.model_fields)
        return StrictChatOllama(base_url=url, client_kwargs={"headers": headers}, **options)

    def _convert_request_fields(self, known_names: Collection[str]) -> dict[str, Any]:
        """Return `request_fields` as constructor arguments, because Ollama's client sends no other fields."""
        fields = self.request_fields
        fields |= fields.pop("options", {})
        if "think" in fields:
            fields["reasoning"] = fields.pop("think")
        if unknown_names := sorted(fields.keys() - known_names):
            raise FlowError(
                f"Ollama's client cannot send {', '.join(unknown_names)}.",
                f'Correct the table [model_options."{self.model_name}"] in the settings file.',
            )
        return fields
