"""The inputs that FastGPT's node types have without a declaration, each with its value type."""

from collections.abc import Mapping
from typing import Any

from orchestrator.nodes.fastgpt.definition import VARIABLE_NODE_ID, InputPort


def _declare_inputs(**keys_by_type: str) -> dict[str, str]:
    return {key: value_type for value_type, keys in keys_by_type.items() for key in keys.split()}


_MODEL_INPUTS = _declare_inputs(string="model modelId", chatHistory="history")
_CHAT_INPUTS = _MODEL_INPUTS | _declare_inputs(
    string="systemPrompt userChatInput stringQuoteText aiChatStopSign aiChatResponseFormat aiChatJsonSchema "
    "aiChatReasoningEffort",
    number="temperature maxToken aiChatTopP",
    boolean="isResponseAnswerText aiChatVision aiChatReasoning",
    arrayString="fileUrlList",
)
_LOOP_INPUTS = _declare_inputs(arrayAny="loopInputArray", arrayString="childrenNodeIdList")

BUILTIN_INPUTS: Mapping[str, Mapping[str, str]] = {
    "workflowStart": _declare_inputs(string="userChatInput"),
    "answerNode": _declare_inputs(any="text"),
    "chatNode": _CHAT_INPUTS
    | _declare_inputs(string="quoteTemplate quotePrompt aiChatQuoteRole", datasetQuote="quoteQA"),
    "tools": _CHAT_INPUTS,
    "classifyQuestion": _MODEL_INPUTS | _declare_inputs(string="systemPrompt userChatInput", any="agents"),
    "contentExtract": _MODEL_INPUTS | _declare_inputs(string="description content", any="extractKeys"),
    "cfr": _MODEL_INPUTS | _declare_inputs(string="systemPrompt userChatInput"),
    "datasetSearchNode": _declare_inputs(
        selectDataset="datasets",
        string="userChatInput searchMode rerankModel datasetSearchExtensionModel datasetSearchExtensionBg "
        "collectionFilterMatch",
        number="similarity limit embeddingWeight rerankWeight",
        boolean="usingReRank datasetSearchUsingExtensionQuery authTmbId",
        arrayString="datasetSearchInput",
    ),
    "ifElseNode": _declare_inputs(any="ifElseList"),
    "userSelect": _declare_inputs(string="description", any="userSelectOptions"),
    "formInput": _declare_inputs(string="description", any="userInputForms"),
    "variableUpdate": _declare_inputs(any="updateList"),
    "readFiles": _declare_inputs(arrayString="fileUrlList"),
    "loop": _LOOP_INPUTS,
    "parallelRun": _LOOP_INPUTS | _declare_inputs(number="parallelRunMaxConcurrency parallelRunMaxRetryTimes"),
    "loopEnd": _declare_inputs(any="loopEndInput"),
    "code": _declare_inputs(string="code codeType"),
    "textEditor": _declare_inputs(string="system_textareaInput"),
    "httpRequest468": _declare_inputs(
        string="system_httpMethod system_httpReqUrl system_httpContentType",
        number="system_httpTimeout",
        any="system_httpHeader system_httpParams system_httpJsonBody system_httpFormBody system_header_secret",
    ),
}
EXTENSIBLE_TYPES = frozenset(
    {"code", "textEditor", "httpRequest468", "datasetConcatNode", "pluginInput", "pluginOutput", "toolParams"}
)
"""The types on which any other input is one that the author added."""


def build_default_port(node_type: str, key: str, value: Any, *, is_reference: bool) -> InputPort:
    """Return the port of the input `key` as it is without an entry under `ports`."""
    builtin_inputs = BUILTIN_INPUTS.get(node_type, {})
    return InputPort(
        key,
        value,
        builtin_inputs.get(key, "any"),
        "reference" if is_reference else "",
        is_custom=node_type in EXTENSIBLE_TYPES and key not in builtin_inputs and not key.startswith("system_"),
        required=False,
        default=None,
        tool_description=None,
        choices=(),
        is_tool_output=True,
    )


def to_reference_pair(value: Any) -> list[str] | None:
    """Return the `[node id, output id]` pair of `{ref, output}` or `{variable}`, or None for any other `value`."""
    match value:
        case {"ref": str() | int() as node_id, "output": str() | int() as output} if len(value) == 2:
            return [str(node_id), str(output)]
        case {"variable": str(key)} if len(value) == 1:
            return [VARIABLE_NODE_ID, key]
    return None
