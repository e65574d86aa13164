"""Declares tools to Gemini in JSON Schema, which LangChain would reduce to a subset of OpenAPI."""

import warnings
from collections.abc import Sequence
from typing import Any

from google.genai import types
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_google_genai import ChatGoogleGenerativeAI

_BUILTIN_TOOLS = frozenset({"googleSearch", "urlContext", "codeExecution"})


class JsonSchemaChatGemini(ChatGoogleGenerativeAI):
    def bind_tools(
        self, tools: Sequence[Any], tool_config: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        builtin_tools, declarations = [], []
        for tool in tools:
            if isinstance(tool, dict) and tool.keys() <= _BUILTIN_TOOLS:
                builtin_tools.append(types.Tool.model_validate(tool))
            else:
                declarations.append(_build_declaration(convert_to_openai_tool(tool)["function"]))
        if builtin_tools:
            # LangChain issues this warning for every reply that executed code.
            warnings.filterwarnings("ignore", r"\s*Warning: Output may vary each run")
        if builtin_tools and declarations:  # Gemini rejects the combination without this flag.
            tool_config = tool_config or {"include_server_side_tool_invocations": True}
        function_tools = [types.Tool(function_declarations=declarations)] if declarations else []
        return self.bind(tools=[*builtin_tools, *function_tools], tool_config=tool_config, **kwargs)


def _build_declaration(function: dict[str, Any]) -> types.FunctionDeclaration:
    return types.FunctionDeclaration(
        name=function["name"],
        description=function.get("description"),
        parameters_json_schema={"type": "object", **function.get("parameters", {})},
    )
