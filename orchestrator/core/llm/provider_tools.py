"""The definitions of the tools that OpenAI, Anthropic and Gemini execute during a model call."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class ProviderTool(NamedTuple):
    name: str
    """The tool's name in a flow, and in the result."""
    kind: str
    """The tool's function, which is named the same for all providers."""
    definition: dict[str, Any]


_TOOLS_BY_MODEL_TYPE = {
    "chatOpenAI": [
        ProviderTool("web_search_preview", "web_search", {"type": "web_search_preview"}),
        ProviderTool(
            "code_interpreter", "code_interpreter", {"type": "code_interpreter", "container": {"type": "auto"}}
        ),
        ProviderTool("image_generation", "image_generation", {"type": "image_generation"}),
    ],
    "chatAnthropic": [
        ProviderTool("web_search_20250305", "web_search", {"type": "web_search_20250305", "name": "web_search"}),
        ProviderTool("web_fetch_20250910", "web_fetch", {"type": "web_fetch_20250910", "name": "web_fetch"}),
    ],
    "chatGoogleGenerativeAI": [
        ProviderTool("googleSearch", "web_search", {"googleSearch": {}}),
        ProviderTool("urlContext", "web_fetch", {"urlContext": {}}),
        ProviderTool("codeExecution", "code_interpreter", {"codeExecution": {}}),
    ],
}


def get_provider_tools(model_type: str) -> dict[str, ProviderTool]:
    """Return the built-in tools of the node type `model_type`, by kind."""
    return {tool.kind: tool for tool in _TOOLS_BY_MODEL_TYPE.get(model_type, ())}


def convert_provider_tools(
    definitions: Iterable[dict[str, Any]], model_type: str
) -> tuple[list[dict[str, Any]], list[str]]:
    """Replace each built-in tool in `definitions` with the tool of the same kind that `model_type` has.

    Returns:
        The definitions to send, and the names of the built-in tools that have no equivalent.
    """
    known_tools = [tool for tools in _TOOLS_BY_MODEL_TYPE.values() for tool in tools]
    available, converted, missing_names = get_provider_tools(model_type), [], []
    for definition in definitions:
        tool = next((tool for tool in known_tools if tool.definition == definition), None)
        if tool is None:
            converted.append(definition)
        elif tool.kind in available:
            converted.append(available[tool.kind].definition)
        else:
            missing_names.append(tool.name)
    return converted, missing_names
