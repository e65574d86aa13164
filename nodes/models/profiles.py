"""Finds LangChain's profile of an OpenAI model, whichever provider serves it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import SecretStr

_SNAPSHOT_DATE = re.compile(r"-\d{4}-\d\d-\d\d$")
_DEPRECATED_PROFILES = {
    name: {"reasoning_output": True, "temperature": False}
    for name in (
        *("o1", "o1-mini", "o1-preview", "o1-pro", "o3", "o3-mini", "o3-pro", "o4-mini"),
        *("gpt-5", "gpt-5-mini", "gpt-5-nano", "gpt-5-pro", "gpt-5-codex", "gpt-5.1-codex", "gpt-5.2-codex"),
    )
}
"""The reasoning models that flows still name, but that LangChain's data no longer lists."""


@lru_cache(maxsize=256)
def find_openai_profile(model_name: str) -> Mapping[str, Any]:
    """Return the profile of `model_name`, or of the model that it is a dated snapshot of, or an empty mapping."""
    from orchestrator.core.llm.openai_transport.chat_model import FastChatOpenAI

    for name in dict.fromkeys((model_name, _SNAPSHOT_DATE.sub("", model_name))):
        model = FastChatOpenAI(model=name, api_key=SecretStr("none"), base_url="http://unused.invalid")
        if profile := model.profile or _DEPRECATED_PROFILES.get(name):
            return profile
    return {}
