"""The private names of LangChain that the project uses. `pyproject.toml` bounds it to tested minor versions."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_openai import ChatOpenAI


def get_parent_config() -> RunnableConfig | None:
    """Return the config of the calling runnable. The public `ensure_config` copies it, and never returns None."""
    return var_child_runnable_config.get()


def set_parent_config(config: RunnableConfig) -> AbstractContextManager[object]:
    """Make runnables inherit `config` within the context manager. `set_config_context` would also reset tracing."""
    return var_child_runnable_config.set(config)


def can_stream(model: BaseChatModel, tools: Sequence[object]) -> bool:
    """Return whether `model` implements streaming and has it enabled for a request with `tools`."""
    return model._should_stream(async_api=True, stream=True, tools=tools)


def uses_responses_api(model: ChatOpenAI, payload: dict[str, Any]) -> bool:
    """Return whether `model` sends the request fields `payload` to OpenAI's Responses API."""
    return model._use_responses_api(payload)
